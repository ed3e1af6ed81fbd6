"""Near copies of one point, as repeated measurements and merged scans leave them."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import cKDTree

from pyg_diffgeo.cloud.patches import Patches

# The distance to j neighbours over that to 2j. It is a half on a curve, and more on anything else.
_CLUMPED = 0.25
# Ratios of two successive neighbours' distances, and the share of the points that must show one.
# Random points of a curve show it a third as often.
_GAPS = ((0.3, 0.8), (0.1, 0.3), (0.03, 0.1), (0.01, 0.04), (1e-3, 0.006))
_CHANCE = 3  # points that may show any ratio by chance
_CLUMP = 0.03  # pieces this small for their distance are copies of one point
_LEAST_CLUMPS = 50  # fewer pieces make no shape together, and are components


def radii(near: Patches, gaps: np.ndarray) -> np.ndarray:
    """For each point, a distance that holds its near copies, or 0.

    ``gaps`` ``[n, k − 1]`` are the distances to the ``near`` points. Copies make them leap: at the
    same neighbour of most points, at any neighbour of many, or only beyond the last.
    """
    growth = np.median(gaps[:, : gaps.shape[1] // 2] / gaps[:, 1::2], 0)
    if growth.min() < _CLUMPED:
        inner, outer = gaps[:, growth.argmin()], gaps[:, 2 * growth.argmin() + 1]
        between = np.minimum(np.maximum(3 * inner, np.sqrt(inner * outer)), outer)
        return np.where(inner < outer / 2, between, 0)
    ratios = gaps[:, :-1] / gaps[:, 1:]
    least = ratios.min(1)
    for ratio, share in _GAPS:
        if np.count_nonzero(least < ratio) > share * len(gaps) + _CHANCE:
            beyond = ratios.shape[1] - (ratios < ratio)[:, ::-1].argmax(1)
            return np.where(least < ratio, gaps[np.arange(len(gaps)), beyond] / 2, 0)
    return _of_clumps(near, gaps)


def _of_clumps(near: Patches, gaps: np.ndarray) -> np.ndarray:
    """Where a point has more copies than neighbours, they are a piece of the neighbour graph."""
    count, piece = csgraph.connected_components(near.graph(gaps), directed=False)
    if count < _LEAST_CLUMPS:
        return np.zeros(len(gaps))
    points = near.centers.numpy()
    firsts, size = points[np.unique(piece, return_index=True)[1]], np.zeros(count)
    np.maximum.at(size, piece, np.linalg.norm(points - firsts[piece], axis=1))
    apart = cKDTree(firsts).query(firsts, 2)[0][:, 1]
    return np.where(size < _CLUMP * np.median(apart), 2 * size, 0)[piece]


def joined(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Labels, in the points' order. Each that is left takes in the others within its radius."""
    active, owner = np.flatnonzero(radius), np.arange(len(points))
    tree, is_free = cKDTree(points[active]), np.ones(len(active), bool)
    for place, point in enumerate(active):
        if is_free[place]:
            within = np.array(tree.query_ball_point(points[point], radius[point]))
            owner[active[within[is_free[within]]]] = point
            is_free[within] = False
    return np.unique(owner, return_inverse=True)[1]
