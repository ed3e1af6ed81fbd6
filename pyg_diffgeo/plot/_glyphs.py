"""Many small shapes as one Plotly trace each: segments, arrows and ellipsoids, in 2-D or 3-D."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.spatial import ConvexHull


def scatter(points: np.ndarray, **options: Any) -> Any:
    """A scatter trace of the points' dimension."""
    kind = go.Scatter3d if points.shape[1] == 3 else go.Scatter
    return kind(**dict(zip("xyz", points.T.astype(np.float32), strict=False)), **options)


def joined(curves: np.ndarray) -> np.ndarray:
    """Curves ``[n, points, D]`` as one line with gaps."""
    gaps = np.full_like(curves[:, :1], np.nan)
    return np.concatenate([curves, gaps], 1).reshape(-1, curves.shape[2])


def lines(curves: np.ndarray, color: str, width: float, **options: Any) -> Any:
    """Curves ``[n, points, D]``."""
    style = {"color": color, "width": width}
    return scatter(joined(curves), mode="lines", line=style, hoverinfo="skip", **options)


def arrows(tails: np.ndarray, vectors: np.ndarray, color: str, **options: Any) -> Any:
    """Arrows with open heads: two barbs in the plane, four in space."""
    tips = tails + vectors
    if vectors.shape[1] == 2:
        sides = [vectors[:, ::-1] * [1, -1]]
    else:
        frame = np.linalg.svd(vectors[:, None])[2] * np.linalg.norm(vectors, axis=1)[:, None, None]
        sides = [frame[:, 1], frame[:, 2]]
    barbs = [tips - 0.3 * vectors + sign * 0.11 * side for side in sides for sign in (1, -1)]
    path = [tails, *(point for barb in barbs for point in (tips, barb))]
    return lines(np.stack(path, 1), color, 1.5 if vectors.shape[1] == 2 else 3.5, **options)


def ellipsoids(centers: np.ndarray, matrices: np.ndarray, color: Any, **options: Any) -> go.Mesh3d:
    """The surfaces vᵀA⁻¹v = 1 about the centres, for matrices A ``[n, 3, 3]``."""
    count = 120 if len(centers) < 400 else 32
    height, angle = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    sphere = np.stack([ring * np.cos(angle), ring * np.sin(angle), height], 1)
    faces = ConvexHull(sphere).simplices
    inward = np.linalg.det(sphere[faces]) < 0
    faces[inward] = faces[inward, ::-1]
    values, axes = np.linalg.eigh(matrices)
    roots = axes * np.sqrt(values.clip(min=0))[:, None] @ axes.transpose(0, 2, 1)
    x, y, z = (centers[:, None] + sphere @ roots).reshape(-1, 3).T.astype(np.float32)
    i, j, k = (faces + count * np.arange(len(centers))[:, None, None]).reshape(-1, 3).T
    return go.Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, color=color, hoverinfo="skip", **options)
