"""The Voronoi cell of each point in its own chart, cut off where the data end."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError

MAX_DIM, MAX_CAST_DIM = 3, 6  # cells are exact up to the first, and measured by rays to the second
_RAYS = 600
_LOPSIDED = 0.27  # inside a cloud, 99% of neighbourhoods have their mean closer than this
_OVERHANG = 0.75  # a corner this far towards the last neighbour in its direction may be outside
_AT_EDGE = 0.3  # a hull that cuts a cell further out than this is a gap in the sampling
_REACH = 0.6  # of the neighbourhood's radius: where a coarse cell ends if nothing cuts it


@dataclass(frozen=True)
class Cells:
    """The size of the face towards each neighbour ``[m, k]``, and what the data's edge adds."""

    faces: np.ndarray
    rim_volume: np.ndarray  # [m], of the cones from the point to the faces on that edge
    on_boundary: np.ndarray  # [m]


def voronoi(offsets: np.ndarray, cutting: np.ndarray) -> Cells:
    """Cells about the origin, among ``offsets`` ``[m, k, d]`` of length up to 1.

    Only neighbours marked as ``cutting`` have a face; all of them count for the convex hull.
    """
    length = np.sqrt(np.einsum("mkd,mkd->mk", offsets, offsets))
    normal = offsets / np.maximum(length, 1e-300)[..., None]
    bound = np.where(cutting & (length > 0), length / 2, np.inf)
    m, k, dim = offsets.shape
    if dim == 1:
        return _intervals(normal[..., 0], bound)
    faces, corner = measure(normal, bound)
    support = np.einsum("mkd,md->mk", offsets, corner).max(1)
    lopsided = np.linalg.norm(offsets.mean(1), axis=1) > _LOPSIDED
    rows = np.flatnonzero(lopsided | (np.square(corner).sum(1) > _OVERHANG * support))
    rim_volume, on_boundary = np.zeros(m), np.zeros(m, bool)
    if len(rows):
        hulls = [_hull(offsets[row]) for row in rows]
        planes = np.full((len(rows), max(map(len, hulls)), dim + 1), -np.inf)
        for plane, hull in zip(planes, hulls, strict=True):
            plane[: len(hull)] = hull
        depth = -planes[..., dim]
        sizes, _ = measure(
            np.concatenate([normal[rows], planes[..., :dim]], 1), np.c_[bound[rows], depth]
        )
        faces[rows], rim = sizes[:, :k], sizes[:, k:]
        rim_volume[rows] = (rim * depth.clip(0, 1)).sum(1) / dim
        on_boundary[rows] = ((rim > 1e-9) & (depth < _AT_EDGE)).any(1)
    return Cells(faces, rim_volume, on_boundary)


@functools.cache
def rays(dim: int, count: int) -> np.ndarray:
    """Unit vectors in opposite pairs, pushed apart until they are evenly spread."""
    u = np.random.default_rng(0).standard_normal((count // 2, dim))
    for _ in range(30):
        u /= np.linalg.norm(u, axis=1, keepdims=True)
        cosine = u @ u.T - np.eye(len(u))
        push = (cosine**15) @ u
        u -= 0.1 * count ** (-1 / dim) * push / np.linalg.norm(push, axis=1, keepdims=True)
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return np.r_[u, -u]


def cast(offsets: np.ndarray, cutting: np.ndarray) -> Cells:
    """As ``voronoi``, from where rays leave each cell, or pass the last of the neighbours."""
    from pyg_diffgeo.calculus.cells._facets import exits

    m, k, dim = offsets.shape
    square = np.einsum("mkd,mkd->mk", offsets, offsets)
    inverse = np.where(cutting & (square > 0), 2 / square.clip(min=1e-300), 0)
    volume = np.zeros((m, k + 1))
    exits(offsets, inverse, np.ascontiguousarray(rays(dim, _RAYS).T), volume)
    volume *= math.pi ** (dim / 2) / math.gamma(dim / 2 + 1) / _RAYS
    return Cells(volume[:, :k] * dim * np.sqrt(2 * inverse), volume[:, k], np.zeros(m, bool))


def coarse_faces(flat: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The faces ``[m, k]`` of cells on a coarse surface.

    ``flat`` has the offsets in the tangent planes, and ``lengths`` the true ones, both over the
    radius. A neighbour that lies steeply off the plane is probably across a limb, so it counts
    as farther.
    """
    along = np.linalg.norm(flat, axis=2)
    normal = flat / along.clip(min=1e-300)[..., None]
    bound = np.where(along > 1e-9, lengths**2 / along.clip(min=1e-9) / 2, np.inf)
    angles = np.arange(8) * np.pi / 4
    fence = np.broadcast_to(np.c_[np.cos(angles), np.sin(angles)], (len(flat), 8, 2))
    bounds = np.pad(bound, ((0, 0), (0, 8)), constant_values=_REACH)
    return measure(np.concatenate([normal, fence], 1), bounds)[0][:, :-8]


def _intervals(direction: np.ndarray, bound: np.ndarray) -> Cells:
    faces, rows = np.zeros_like(bound), np.arange(len(bound))
    for side in (1, -1):
        ahead = np.where(side * direction > 0, bound, np.inf)
        faces[rows, ahead.argmin(1)] += np.isfinite(ahead.min(1))
    return Cells(faces, np.zeros(len(bound)), faces.sum(1) < 2)


def measure(normal: np.ndarray, bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from pyg_diffgeo.calculus.cells import _facets

    size, corner = np.zeros(bound.shape), np.zeros(normal.shape[::2])
    loop = _facets.edges if normal.shape[2] == 2 else _facets.polygons
    loop(np.ascontiguousarray(normal), np.ascontiguousarray(bound), size, corner)
    return size.clip(min=0), corner


def _hull(points: np.ndarray) -> np.ndarray:
    """Rows (n, −b) of the convex hull's planes. A hull with no volume shrinks to a point."""
    try:
        return ConvexHull(points).equations
    except QhullError:
        axes = np.eye(points.shape[1])
        return np.c_[np.r_[axes, -axes], np.zeros(2 * len(axes))]
