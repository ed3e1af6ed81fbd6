"""Charts of points that come with edges or faces."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.cloud.charts import Charts, fit_surface, local_dimensions
from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.rows import squared_norm, take

_FOLDED = 0.7  # squared cosine: a vertex this far off a tangent plane lies round a bend
_SMOOTH = 0.005  # singularity of a mesh that samples a smooth surface
_GRAPH_PATCH = 20  # three rings of a mesh; a graph has no sampling gaps to bridge


def from_graph(points: Tensor, graph: sparse.csr_matrix, dim: int | None) -> Charts:
    """Charts whose neighbourhoods follow the user's edges."""
    degree = int(np.quantile(np.diff(graph.indptr), 0.95))
    near = Patches.along(points, graph, max(_GRAPH_PATCH, min(degree + 1, 64)))
    dimension = local_dimensions(near, near, dim)[0]
    frames, _, singularity = fit_surface(near, dimension, noisy=True)
    return Charts(near, dimension, frames, frames, singularity, near, False, graph)


def from_mesh(points: Tensor, graph: sparse.csr_matrix, faces: np.ndarray) -> Charts:
    """The faces give the planes. Where the mesh is fine, a fitted surface sharpens them."""
    near, frames = Patches.along(points, graph, _GRAPH_PATCH), _planes(points, faces)
    steps = take(points, near.neighbors) - points[:, None]
    level = squared_norm(steps @ frames) >= _FOLDED * squared_norm(steps)
    kept = near.valid & (
        level | (torch.arange(level.shape[1]) <= torch.from_numpy(np.diff(graph.indptr))[:, None])
    )
    own = torch.arange(len(points))[:, None]
    near, dimension = (
        Patches(points, points, torch.where(kept, near.neighbors, own), kept),
        torch.full((len(points),), 2),
    )
    fitted, _, singularity = fit_surface(near, dimension, noisy=False)
    gentle = (level.all(1) & near.valid.all(1) & (singularity < _SMOOTH))[:, None, None]
    frames = torch.where(gentle & (level.shape[1] == _GRAPH_PATCH), fitted, frames)
    return Charts(near, dimension, frames, frames, singularity, near, False, graph)


def _planes(points: Tensor, faces: np.ndarray) -> Tensor:
    """At each vertex, the plane ``[n, r, 2]`` that is nearest to those of its faces, by angle."""
    corners = torch.from_numpy(faces)
    a, b = (points[corners.roll(shift, 1)] - points[corners] for shift in (-1, 1))
    a, b = (torch.nn.functional.normalize(side, dim=2, eps=1e-300) for side in (a, b))
    cosine = (a * b).sum(2, keepdim=True).clamp(-1, 1)
    across = torch.nn.functional.normalize(b - cosine * a, dim=2, eps=1e-6)
    axes = torch.stack([a, across], 3).flatten(0, 1) * cosine.acos().sqrt().view(-1, 1, 1)
    total = points.new_zeros(len(points), *[points.shape[1]] * 2).index_add_(
        0, corners.flatten(), axes @ axes.mT
    )
    return torch.linalg.eigh(total)[1][..., -2:].flip(2)
