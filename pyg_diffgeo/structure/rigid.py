"""Rigid motions of point sets in 3-D, which carry no information about a molecule's shape."""

from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.metric.eigen import eigh_descending

SAME_CONFORMATION = 0.1  # Å of RMSD, which the errors of coordinates explain
_LINEAR = 1e-10  # an axis with less than this share of the inertia is a linear molecule's own
_MEAN_ROUNDS = 4


def centered(x: Tensor) -> Tensor:
    """Structures ``[..., atoms, 3]`` with their centroids at the origin."""
    return x - x.mean(-2, keepdim=True)


def rigid_motions(x: Tensor) -> Tensor:
    """Orthonormal translations and rotations of ``[M, atoms, 3]``, as rows ``[M, 6, 3·atoms]``.

    The rotation of a linear molecule about its own axis moves nothing, and is a zero row.
    """
    frames, atoms, _ = x.shape
    axes = torch.eye(3, dtype=torch.float64, device=x.device)[None, :, None]
    shifts = axes.expand(frames, 3, atoms, 3).flatten(2) / atoms**0.5
    turns = torch.linalg.cross(axes, centered(x.double())[:, None]).flatten(2)
    inertia, principal = eigh_descending(turns @ turns.mT)
    moves = inertia > _LINEAR * inertia[:, :1]
    turns = (moves * torch.where(moves, inertia, 1.0).rsqrt())[..., None] * (principal.mT @ turns)
    return torch.cat([shifts, turns], 1).to(x.dtype)


def best_rotation(moving: Tensor, target: Tensor) -> Tensor:
    """The proper rotations R ``[M, 3, 3]`` for which ``moving @ R`` fits ``target`` (Kabsch)."""
    return _nearest_rotation(centered(moving).mT @ centered(target))


def _nearest_rotation(covariance: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(covariance.double())
    handedness = torch.linalg.det(left @ right).sign()
    left = torch.cat([left[..., :2], left[..., 2:] * handedness[..., None, None]], -1)
    return (left @ right).to(covariance.dtype)


def superpose(moving: Tensor, target: Tensor) -> Tensor:
    """``moving`` fitted on ``target``, both centred at the origin."""
    return centered(moving) @ best_rotation(moving, target)


def superpose_on(moving: Tensor, atoms: Any, target: Tensor) -> Tensor:
    """All of ``moving``, turned and shifted so that its ``atoms`` fit ``target`` at the origin."""
    part = moving[..., atoms, :]
    return (moving - part.mean(-2, keepdim=True)) @ best_rotation(part, target)


def superpose_graphs(moving: Tensor, target: Tensor, batch: Tensor) -> Tensor:
    """Nodes ``[N, 3]``, with each graph of the ``batch`` turned and shifted onto its target."""
    sizes = batch.bincount()

    def means(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(sizes), values.shape[1]).index_add(0, batch, values)
        return sums / sizes.clamp(min=1)[:, None]

    offset, center = moving - means(moving)[batch], means(target)[batch]
    covariance = means((offset[:, :, None] * (target - center)[:, None]).flatten(1))
    return center + (offset[:, None] @ _nearest_rotation(covariance.view(-1, 3, 3))[batch])[:, 0]


def mean_structure(frames: Tensor) -> Tensor:
    """The structure ``[atoms, 3]`` that is the mean of ``frames`` when they are fitted on it."""
    mean = frames[0]
    for _ in range(_MEAN_ROUNDS):
        mean = superpose(frames, mean).mean(0)
    return mean


def internal_increment(start: Tensor, end: Tensor) -> Tensor:
    """The step ``[M, 3·atoms]`` from ``start`` to ``end`` with rigid motion taken out.

    The best fit leaves a step that is orthogonal to all six rigid motions of ``start``: that
    is its condition of optimality.
    """
    return (superpose(end, start) - centered(start)).flatten(1)
