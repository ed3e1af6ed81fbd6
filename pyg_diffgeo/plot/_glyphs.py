"""Many small shapes as one Plotly trace each: curves, arrows, ellipses and ellipsoids."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.spatial import ConvexHull

from pyg_diffgeo.plot._style import xyz

_HEAD_LENGTH = 0.3  # of an arrow's length
_HEAD_HALF_WIDTH = 0.11
_ELLIPSE_VERTICES = 33
_ELLIPSOID_VERTICES = 120
_MANY_ELLIPSOIDS = 400  # from so many on, each has fewer vertices
_COARSE_ELLIPSOID_VERTICES = 32


def scatter(points: np.ndarray, **options: Any) -> Any:
    """A scatter trace of points ``[n, 2]`` or ``[n, 3]``."""
    coordinates = points.T.astype(np.float32)
    if len(coordinates) == 3:
        return go.Scatter3d(**xyz(coordinates), **options)
    return go.Scatter(x=coordinates[0], y=coordinates[1], **options)


def lines(curves: np.ndarray, color: str, width: float, **options: Any) -> Any:
    """Curves ``[n, points, D]``, as one line with gaps between them."""
    gaps = np.full_like(curves[:, :1], np.nan)
    points = np.concatenate([curves, gaps], 1).reshape(-1, curves.shape[2])
    style = {"color": color, "width": width}
    return scatter(points, mode="lines", line=style, hoverinfo="skip", **options)


def arrows(tails: np.ndarray, vectors: np.ndarray, color: str, **options: Any) -> Any:
    """Arrows ``[n, D]`` with open heads: two barbs in the plane, and four in space."""
    if vectors.shape[1] == 2:
        perpendiculars = [vectors[:, ::-1] * [1, -1]]
        width = 1.5
    else:
        frames = np.linalg.svd(vectors[:, None]).Vh * np.linalg.norm(vectors, axis=1)[:, None, None]
        perpendiculars = [frames[:, 1], frames[:, 2]]
        width = 3.5
    tips = tails + vectors
    necks = tips - _HEAD_LENGTH * vectors
    path = [tails]
    for side in perpendiculars:
        path += [tips, necks + _HEAD_HALF_WIDTH * side, tips, necks - _HEAD_HALF_WIDTH * side]
    return lines(np.stack(path, 1), color, width, **options)


def ellipses(centers: np.ndarray, axes: np.ndarray, radii: np.ndarray, color: str) -> Any:
    """Ellipses in the plane, with unit ``axes`` as columns ``[n, 2, 2]`` and radii ``[n, 2]``."""
    angle = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES)
    rims = (axes * radii[:, None]) @ np.stack([np.cos(angle), np.sin(angle)])
    return lines(centers[:, None] + rims.transpose(0, 2, 1), color, width=1.5)


def ellipsoids(centers: np.ndarray, matrices: np.ndarray, color: Any, **options: Any) -> go.Mesh3d:
    """The surfaces vᵀA⁻¹v = 1 about the centres, for matrices A ``[n, 3, 3]``."""
    count = _ELLIPSOID_VERTICES if len(centers) < _MANY_ELLIPSOIDS else _COARSE_ELLIPSOID_VERTICES
    sphere, faces = _fibonacci_sphere(count)
    values, axes = np.linalg.eigh(matrices)
    square_roots = axes * np.sqrt(values.clip(min=0))[:, None] @ axes.transpose(0, 2, 1)
    x, y, z = (centers[:, None] + sphere @ square_roots).reshape(-1, 3).T.astype(np.float32)
    i, j, k = (faces + count * np.arange(len(centers))[:, None, None]).reshape(-1, 3).T
    return go.Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, color=color, hoverinfo="skip", **options)


def _fibonacci_sphere(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread vertices of the unit sphere, and its triangles, which face outwards."""
    height = np.linspace(-1, 1, count)
    angle = np.arange(count) * np.pi * (3 - 5**0.5)  # steps of the golden angle
    radius = np.sqrt(1 - height**2)
    vertices = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], 1)
    faces = ConvexHull(vertices).simplices
    inward = np.linalg.det(vertices[faces]) < 0
    faces[inward] = faces[inward, ::-1]
    return vertices, faces
