"""Finds and merges near copies of a point, as repeated measurements and merged scans leave them."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import cKDTree

from pyg_diffgeo.cloud.patches import Patches

# The distance to j neighbours over that to 2j. It is a half on a curve, and more on anything else.
_CLUMPED_RATIO = 0.25
_CLUMP_MARGIN = 3  # a merge radius is at least this many times the distance within the clump

# Ratios of two successive neighbours' distances, and the share of the points that must show one.
# Random points of a curve show it a third as often.
_JUMP_RATIOS_AND_SHARES = ((0.3, 0.8), (0.1, 0.3), (0.03, 0.1), (0.01, 0.04), (1e-3, 0.006))
_CHANCE_JUMPS = 3  # points that may show any ratio by chance

# Connected components of the neighbour graph.
_MAX_CLUMP_SIZE = 0.03  # of the distance between them: smaller ones are copies of one point
_MIN_CLUMPS = 50  # fewer make no shape together, and are the shape's own components


def merge_radii(near: Patches, distances: np.ndarray) -> np.ndarray:
    """For each point, a radius that holds its near copies, or 0.

    The distances to the neighbours jump where the copies end. That may be at the same neighbour
    for most points, at any neighbour for many, or only beyond the last neighbour.
    """
    radii = _radii_from_common_jump(distances)
    if radii is None:
        radii = _radii_from_own_jumps(distances)
    if radii is None:
        radii = _radii_from_components(near, distances)
    return radii


def _radii_from_common_jump(distances: np.ndarray) -> np.ndarray | None:
    """The radii if most points have about equally many copies, and otherwise None."""
    ratios = np.median(distances[:, : distances.shape[1] // 2] / distances[:, 1::2], 0)
    if ratios.min() < _CLUMPED_RATIO:
        jump = ratios.argmin()
        inner, outer = distances[:, jump], distances[:, 2 * jump + 1]
        between = np.minimum(np.maximum(_CLUMP_MARGIN * inner, np.sqrt(inner * outer)), outer)
        return np.where(inner < outer / 2, between, 0)
    return None


def _radii_from_own_jumps(distances: np.ndarray) -> np.ndarray | None:
    """Half the distance beyond each point's last jump, or None if chance explains the jumps."""
    ratios = distances[:, :-1] / distances[:, 1:]
    smallest_ratio = ratios.min(1)
    for ratio, share in _JUMP_RATIOS_AND_SHARES:
        has_jump = smallest_ratio < ratio
        if np.count_nonzero(has_jump) > share * len(distances) + _CHANCE_JUMPS:
            beyond = ratios.shape[1] - (ratios < ratio)[:, ::-1].argmax(1)
            return np.where(has_jump, distances[np.arange(len(distances)), beyond] / 2, 0)
    return None


def _radii_from_components(near: Patches, distances: np.ndarray) -> np.ndarray:
    """The radii where copies outnumber the neighbours, and so form a component of their graph."""
    count, component = csgraph.connected_components(near.graph(distances), directed=False)
    if count < _MIN_CLUMPS:
        return np.zeros(len(distances))
    points = near.centers.numpy()
    first_points = points[np.unique(component, return_index=True)[1]]
    size = np.zeros(count)
    np.maximum.at(size, component, np.linalg.norm(points - first_points[component], axis=1))
    separation = cKDTree(first_points).query(first_points, 2)[0][:, 1]
    return np.where(size < _MAX_CLUMP_SIZE * np.median(separation), 2 * size, 0)[component]


def merge_labels(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Labels ``[n]`` from 0 on, which are equal for the points that are to be merged.

    In order, each point that is still free takes in the free ones within its ``radius``. A point
    whose radius is 0 stays alone.
    """
    active = np.flatnonzero(radius)
    tree = cKDTree(points[active])
    is_free = np.ones(len(active), bool)
    owner = np.arange(len(points))
    for place, point in enumerate(active):
        if is_free[place]:
            within = np.array(tree.query_ball_point(points[point], radius[point]))
            owner[active[within[is_free[within]]]] = point
            is_free[within] = False
    return np.unique(owner, return_inverse=True)[1]
