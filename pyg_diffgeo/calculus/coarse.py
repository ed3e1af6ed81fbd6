"""Surfaces with too few points for any neighbourhood to look flat, as a simplified mesh's are.

A limb may have four points round it. What tells such a cloud from a solid is that few of its points
are surrounded by their neighbours.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.calculus import _cells
from pyg_diffgeo.calculus.linear import take
from pyg_diffgeo.calculus.patches import Patches

NEIGHBORS = 10  # one ring and a half; more reach across limbs
_LEAST_POINTS, MOST_POINTS = 100, 5000
_AROUND, _DIRECTIONS = 16, 200
_COVERED = 0.35  # cosine: a point is surrounded if every direction has a neighbour this close
_THIN = 0.3  # a patch whose last axis is below this share of the second is flat
_REACH = 0.6  # of the neighbourhood's radius: where a cell ends if nothing cuts it


def surrounded_share(points: Tensor) -> float | None:
    """Over that of a solid with as many points. None if the patches are flat, or not in space."""
    n = len(points)
    if points.shape[1] != 3 or n < _LEAST_POINTS:
        return None
    probes = points[:: 1 + n // 400]
    patches = Patches.nearest(probes, points, _AROUND + 1)
    lengths = patches.lengths()
    if float((lengths[:, 2] / lengths[:, 1].clamp(min=1e-300)).median()) < _THIN:
        return None
    steps = take(points, patches.neighbors[:, 1:]) - probes[:, None]
    cover = (torch.nn.functional.normalize(steps, dim=2, eps=1e-300).float() @ _rays()).amax(1)
    solid = 0.9 * (1 - 1.2 * n ** (-1 / 3)) ** 3  # fitted to random points in a cube
    return float((cover.amin(1) > _COVERED).double().mean()) / solid


@functools.cache
def _rays() -> Tensor:
    return torch.from_numpy(_cells.rays(3, _DIRECTIONS).T).float()


def planes(near: Patches) -> Tensor:
    """The top two axes of Γ about each point, ``[n, 3, 2]``; the local mean lies inside a limb."""
    steps, weight = near.steps(torch.arange(len(near.centers)))
    return torch.linalg.eigh((steps * weight[..., None]).mT @ steps)[1][..., 1:].flip(2)


def cell_faces(flat: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For offsets in those planes, and true lengths, both over the radius: ``[m, k]``.

    A neighbour that lies steeply off the plane is probably across a limb, so it counts as farther.
    """
    along = np.linalg.norm(flat, axis=2)
    normal = flat / along.clip(min=1e-300)[..., None]
    bound = np.where(along > 1e-9, lengths**2 / along.clip(min=1e-9) / 2, np.inf)
    angles = np.arange(8) * np.pi / 4
    fence = np.broadcast_to(np.c_[np.cos(angles), np.sin(angles)], (len(flat), 8, 2))
    bounds = np.pad(bound, ((0, 0), (0, 8)), constant_values=_REACH)
    return _cells.measure(np.concatenate([normal, fence], 1), bounds)[0][:, :-8]
