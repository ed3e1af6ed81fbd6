"""Points that are no part of the shape. Each function gives their numbers.

``near`` has each point's nearest neighbours, and ``gaps`` ``[n, k − 1]`` the distances to them.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.neighborhoods import probe_rows
from pyg_diffgeo.cloud.patches import THIN, Patches, in_chunks
from pyg_diffgeo.cloud.rows import take

_MOST_FAR = 16  # more such points are a second shape
_FAR_OUT = 1000.0  # times the extent of the rest, whose variance is then lost in theirs
_FOURTH = 3  # a point's spacing is its gap to this neighbour, so that strays may come in fours
_ISOLATED = 30.0  # times the gaps about it: no tail of a density thins out so fast
_LONELY = 1.15  # times its neighbours' spacing: only such a point is tested against their plane
_ALONE = 2.5  # times the usual spacing, which random points of a surface do not reach
_SIGMAS = 3


def far_out(points: Tensor) -> np.ndarray:
    """A few points so far from the rest that they alone would set the axes."""
    if len(points) < 4 * _MOST_FAR:
        return np.zeros(0, int)
    distance = (points - points[probe_rows(len(points))].median(0).values).norm(dim=1)
    return np.flatnonzero(distance > _FAR_OUT * distance.topk(_MOST_FAR + 1).values[-1])


def isolated(near: Patches, gaps: np.ndarray) -> np.ndarray:
    """Points that are far from the bulk, by its own measure and by that of their neighbours."""
    rows = np.flatnonzero(gaps[:, _FOURTH] > _ISOLATED * np.quantile(gaps[:, -1], 0.9))
    of_neighbors = np.median(gaps[near.neighbors.numpy()[rows, 1:], -1], 1)
    return rows[gaps[rows, _FOURTH] > _ISOLATED * of_neighbors]


def scattered(near: Patches, gaps: np.ndarray, dim: int | None) -> np.ndarray:
    """Lonely points off a curve or surface that most points lie on closely."""
    table, points = near.neighbors, near.centers
    probes = near.at(probe_rows(len(points)))
    lengths = probes.lengths()
    usual = dim or int(probes.dimension(lengths).median())
    if usual > 2 or usual >= points.shape[1] or lengths[:, usual].quantile(0.7) > THIN:
        return np.zeros(0, int)
    spacing = gaps[:, _FOURTH]
    relative = spacing / np.median(spacing[table[:, 1:].numpy()], 1)
    is_alone = (relative > _ALONE) | (spacing > _ALONE * np.median(spacing))
    tested = np.flatnonzero((relative > _LONELY) | is_alone)
    if len(tested) == 0:
        return tested

    def is_off(part: Tensor) -> Tensor:
        """Far from the neighbours' plane, or alone among neighbours that lie on none."""
        rows = tested[part.numpy()]
        around = take(points, table[rows, 1:])
        center = around.mean(1, keepdim=True)
        factor = (around - center) / around.shape[1] ** 0.5
        _, sizes, axes = torch.linalg.svd(factor, full_matrices=False)
        step, plane = points[rows, None] - center, axes[:, :usual]
        height = (step - step @ plane.mT @ plane).norm(dim=(1, 2))
        spread, roughness = sizes[:, 0], sizes[:, usual:].norm(dim=1)
        is_thick = sizes[:, min(2, sizes.shape[1] - 1)] > THIN * spread
        is_far = height > _SIGMAS * roughness + spread / 2
        return is_far | (torch.from_numpy(is_alone[rows]) & is_thick)

    return tested[torch.cat(in_chunks(is_off, len(tested), near.width)).numpy()]
