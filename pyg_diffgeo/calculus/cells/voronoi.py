"""The Voronoi cell of each point in its own chart, cut off where the data end.

Each cell lies about the origin, among neighbours whose offsets ``[m, k, d]`` are in units of the
neighbourhood's radius.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError

MAX_EXACT_DIM = 3
MAX_RAY_CAST_DIM = 6

# Only cells that may stick out of the data are cut by their neighbours' convex hull.
_LOPSIDED = 0.27  # inside a cloud, 99% of neighbourhoods have their mean closer than this
_OVERHANG = 0.75  # a corner this far towards the last neighbour in its direction may be outside
_BOUNDARY_DEPTH = 0.3  # a hull that cuts a cell further out than this is a gap in the sampling
_NEGLIGIBLE = 1e-9  # a face or an offset of this size counts as none

_RAYS = 600
_REPULSION_ROUNDS = 30
_REPULSION_POWER = 15  # of the cosine between two rays; it is odd, so opposite rays count too
_REPULSION_STEP = 0.1

_FENCE_SIDES = 8  # a regular polygon ends a coarse cell if nothing else cuts it
_FENCE_DISTANCE = 0.6


@dataclass(frozen=True)
class Cells:
    """The measurements of m cells.

    Attributes:
        faces: the size of the face towards each neighbour, ``[m, k]``.
        rim_volume: the volume of the cones from the point to its faces on the data's edge, ``[m]``.
        on_boundary: whether the data end at the point, ``[m]``.
    """

    faces: np.ndarray
    rim_volume: np.ndarray
    on_boundary: np.ndarray


def unit_ball_volume(dim: int) -> float:
    return math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)


def exact_cells(offsets: np.ndarray, is_adjacent: np.ndarray) -> Cells:
    """Cells in up to three dimensions, as intersections of half-spaces.

    Only neighbours marked in ``is_adjacent`` have a face; all of them count for the convex hull.
    """
    m, k, dim = offsets.shape
    length = np.sqrt(np.einsum("mkd,mkd->mk", offsets, offsets))
    normal = offsets / np.maximum(length, 1e-300)[..., None]
    bound = np.where(is_adjacent & (length > 0), length / 2, np.inf)
    if dim == 1:
        return _intervals(normal[..., 0], bound)
    faces, corner = _measure_faces(normal, bound)

    support = np.einsum("mkd,md->mk", offsets, corner).max(1)
    overhangs = np.square(corner).sum(1) > _OVERHANG * support
    is_lopsided = np.linalg.norm(offsets.mean(1), axis=1) > _LOPSIDED
    rows = np.flatnonzero(is_lopsided | overhangs)
    rim_volume = np.zeros(m)
    on_boundary = np.zeros(m, bool)
    if len(rows):
        hull_normal, hull_bound = _convex_hulls(offsets[rows])
        all_normals = np.concatenate([normal[rows], hull_normal], 1)
        sizes, _ = _measure_faces(all_normals, np.c_[bound[rows], hull_bound])
        faces[rows] = sizes[:, :k]
        rim = sizes[:, k:]
        rim_volume[rows] = (rim * hull_bound.clip(0, 1)).sum(1) / dim
        on_boundary[rows] = ((rim > _NEGLIGIBLE) & (hull_bound < _BOUNDARY_DEPTH)).any(1)
    return Cells(faces, rim_volume, on_boundary)


def ray_cast_cells(offsets: np.ndarray, is_adjacent: np.ndarray) -> Cells:
    """Cells measured by where rays leave them, or pass the last of the neighbours.

    The arguments are those of ``exact_cells``. No point is marked as a boundary.
    """
    from pyg_diffgeo.calculus.cells._facets import exits

    m, k, dim = offsets.shape
    squared_length = np.einsum("mkd,mkd->mk", offsets, offsets)
    inverse = np.where(is_adjacent & (squared_length > 0), 2 / squared_length.clip(min=1e-300), 0)
    cone_volume = np.zeros((m, k + 1))
    exits(offsets, inverse, np.ascontiguousarray(_even_rays(dim).T), cone_volume)
    cone_volume *= unit_ball_volume(dim) / _RAYS
    faces = cone_volume[:, :k] * dim * np.sqrt(2 * inverse)  # a cone is face × height / d
    return Cells(faces, rim_volume=cone_volume[:, k], on_boundary=np.zeros(m, bool))


def coarse_faces(offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The faces ``[m, k]`` of cells on a coarsely sampled surface.

    ``offsets`` are in the tangent planes, and ``lengths`` ``[m, k]`` are the true distances. A
    neighbour that lies steeply off the plane is probably across a limb, so it counts as farther.
    """
    in_plane = np.linalg.norm(offsets, axis=2)
    normal = offsets / in_plane.clip(min=1e-300)[..., None]
    bound = np.where(
        in_plane > _NEGLIGIBLE, lengths**2 / in_plane.clip(min=_NEGLIGIBLE) / 2, np.inf
    )
    angles = np.arange(_FENCE_SIDES) * 2 * np.pi / _FENCE_SIDES
    fence = np.broadcast_to(np.c_[np.cos(angles), np.sin(angles)], (len(offsets), _FENCE_SIDES, 2))
    bound = np.pad(bound, ((0, 0), (0, _FENCE_SIDES)), constant_values=_FENCE_DISTANCE)
    sizes, _ = _measure_faces(np.concatenate([normal, fence], 1), bound)
    return sizes[:, :-_FENCE_SIDES]


@functools.cache
def _even_rays(dim: int) -> np.ndarray:
    """Unit vectors ``[rays, d]`` in opposite pairs, pushed apart until they are evenly spread."""
    rays = np.random.default_rng(0).standard_normal((_RAYS // 2, dim))
    step = _REPULSION_STEP * _RAYS ** (-1 / dim)
    for _ in range(_REPULSION_ROUNDS):
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        cosine = rays @ rays.T - np.eye(len(rays))
        crowding = (cosine**_REPULSION_POWER) @ rays
        rays -= step * crowding / np.linalg.norm(crowding, axis=1, keepdims=True)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return np.r_[rays, -rays]


def _intervals(direction: np.ndarray, bound: np.ndarray) -> Cells:
    """Cells on a line: the nearest neighbour on each side has a face of size 1."""
    faces = np.zeros_like(bound)
    rows = np.arange(len(bound))
    for side in (1, -1):
        ahead = np.where(side * direction > 0, bound, np.inf)
        faces[rows, ahead.argmin(1)] += np.isfinite(ahead.min(1))
    return Cells(faces, rim_volume=np.zeros(len(bound)), on_boundary=faces.sum(1) < 2)


def _measure_faces(normal: np.ndarray, bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The face sizes ``[m, planes]`` and furthest corners ``[m, d]`` of the cells n·x ≤ b."""
    from pyg_diffgeo.calculus.cells import _facets

    m, _, dim = normal.shape
    size = np.zeros(bound.shape)
    corner = np.zeros((m, dim))
    loop = _facets.edges if dim == 2 else _facets.polygons
    loop(np.ascontiguousarray(normal), np.ascontiguousarray(bound), size, corner)
    return size.clip(min=0), corner


def _convex_hulls(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normals and bounds of each neighbourhood's hull, padded with infinite bounds."""
    m, _, dim = offsets.shape
    hulls = [_hull_equations(points) for points in offsets]
    equations = np.full((m, max(map(len, hulls)), dim + 1), -np.inf)
    for padded, hull in zip(equations, hulls, strict=True):
        padded[: len(hull)] = hull
    return equations[..., :dim], -equations[..., dim]


def _hull_equations(points: np.ndarray) -> np.ndarray:
    """Rows (n, −b) of the convex hull's planes. A hull with no volume shrinks to a point."""
    try:
        return ConvexHull(points).equations
    except QhullError:
        axes = np.eye(points.shape[1])
        return np.c_[np.r_[axes, -axes], np.zeros(2 * len(axes))]
