"""Superposition by the Kabsch algorithm, and the rigid motions of point sets in 3-D.

Translations and rotations say nothing about a molecule's shape, so these functions take them out.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.metric.eigen import eigh_descending

SAME_CONFORMATION = 0.1  # Å: errors of coordinates explain a root mean square deviation this small
_LINEAR_INERTIA = 1e-10  # an axis with less than this share of the inertia is a linear molecule's
_MEAN_ROUNDS = 4  # of fitting the frames on their mean, and averaging them again


def centered(x: Tensor) -> Tensor:
    """Structures ``[..., atoms, 3]`` with their centroids at the origin."""
    return x - x.mean(-2, keepdim=True)


def rigid_motions(x: Tensor) -> Tensor:
    """Orthonormal translations and rotations of ``[M, atoms, 3]``, as rows ``[M, 6, 3·atoms]``.

    The rotation of a linear molecule about its own axis moves nothing, and is a zero row.
    """
    frames, atoms, _ = x.shape
    axes = torch.eye(3, dtype=torch.float64, device=x.device)[None, :, None]
    translations = axes.expand(frames, 3, atoms, 3).flatten(2) / atoms**0.5
    rotations = torch.linalg.cross(axes, centered(x.double())[:, None]).flatten(2)
    # The rotations' Gram matrix is the inertia tensor, so those about its axes are orthogonal.
    inertia, principal_axes = eigh_descending(rotations @ rotations.mT)
    moves = inertia > _LINEAR_INERTIA * inertia[:, :1]
    normalization = moves * torch.where(moves, inertia, 1.0).rsqrt()
    rotations = normalization[..., None] * (principal_axes.mT @ rotations)
    return torch.cat([translations, rotations], 1).to(x.dtype)


def best_rotation(moving: Tensor, target: Tensor) -> Tensor:
    """The proper rotations R ``[M, 3, 3]`` for which ``moving @ R`` fits ``target`` (Kabsch)."""
    return _nearest_rotation(centered(moving).mT @ centered(target))


def _nearest_rotation(covariance: Tensor) -> Tensor:
    """The rotation nearest to a cross-covariance, with its weakest axis flipped if it reflects."""
    left, _, right = torch.linalg.svd(covariance.double())
    handedness = torch.linalg.det(left @ right).sign()
    left = torch.cat([left[..., :2], left[..., 2:] * handedness[..., None, None]], -1)
    return (left @ right).to(covariance.dtype)


def superpose(moving: Tensor, target: Tensor) -> Tensor:
    """Centre ``moving`` ``[..., atoms, 3]``, and rotate it to fit the centred ``target``."""
    return centered(moving) @ best_rotation(moving, target)


def superpose_on(moving: Tensor, atoms: Any, target: Tensor) -> Tensor:
    """Move all of ``moving`` rigidly, so that its ``atoms`` fit the centred ``target``."""
    selection = moving[..., atoms, :]
    return (moving - selection.mean(-2, keepdim=True)) @ best_rotation(selection, target)


def superpose_graphs(moving: Tensor, target: Tensor, batch: Tensor) -> Tensor:
    """Superpose each graph of a PyG batch on its ``target``. Positions are ``[N, 3]``."""
    sizes = batch.bincount()

    def graph_means(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(sizes), values.shape[1]).index_add(0, batch, values)
        return sums / sizes.clamp(min=1)[:, None]

    offset = moving - graph_means(moving)[batch]
    target_center = graph_means(target)[batch]
    products = offset[:, :, None] * (target - target_center)[:, None]
    covariance = graph_means(products.flatten(1)).view(-1, 3, 3)
    return target_center + (offset[:, None] @ _nearest_rotation(covariance)[batch])[:, 0]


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
