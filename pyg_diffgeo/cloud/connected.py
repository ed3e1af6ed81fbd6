"""Charts of a mesh, or of points that come with edges. Their neighbourhoods follow the edges."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from pyg_diffgeo.cloud.charts import Charts, fit_surface, local_dimensions
from pyg_diffgeo.cloud.patches import TINY, Patches
from pyg_diffgeo.cloud.rows import squared_norm, take

_PATCH_SIZE = 20  # three rings of a mesh; a graph has no sampling gaps to bridge
# In a denser graph, patches grow to hold all the direct neighbours of this share of the nodes.
_DEGREE_QUANTILE = 0.95
_MAX_PATCH_SIZE = 64

_MIN_SQUARED_COSINE = 0.7  # a vertex that is farther off a tangent plane lies round a bend
_MAX_SMOOTH_SINGULARITY = 0.005  # that of a mesh that samples a smooth surface
_DEGENERATE_SINE = 1e-6  # the sides of a corner with a smaller sine span no plane


def from_graph(points: Tensor, graph: sparse.csr_matrix, dim: int | None) -> Charts:
    """Charts whose neighbourhoods follow the user's edges. The points are not moved."""
    degree = int(np.quantile(np.diff(graph.indptr), _DEGREE_QUANTILE))
    patches = Patches.along(points, graph, max(_PATCH_SIZE, min(degree + 1, _MAX_PATCH_SIZE)))
    dimension, _ = local_dimensions(patches, patches, dim)
    frames, _, singularity = fit_surface(patches, dimension, noisy=True)
    return Charts(
        patches, dimension, frames, frames, singularity, surface_patches=patches, graph=graph
    )


def from_mesh(points: Tensor, graph: sparse.csr_matrix, faces: np.ndarray) -> Charts:
    """Charts of a triangle mesh with the edges ``graph`` and the ``faces`` ``[F, 3]``.

    The faces give the tangent planes. Where the mesh is fine, a fitted surface sharpens them.
    """
    rings = Patches.along(points, graph, _PATCH_SIZE)
    frames = _vertex_planes(points, faces)

    # A patch keeps the vertex's own ring, and other vertices only if they are near its plane.
    steps = take(points, rings.neighbors) - points[:, None]
    is_near_plane = squared_norm(steps @ frames) >= _MIN_SQUARED_COSINE * squared_norm(steps)
    degree = torch.from_numpy(np.diff(graph.indptr))
    is_in_first_ring = torch.arange(rings.k) <= degree[:, None]
    is_kept = rings.valid & (is_near_plane | is_in_first_ring)
    own_row = torch.arange(len(points))[:, None]
    patches = Patches(points, points, torch.where(is_kept, rings.neighbors, own_row), is_kept)

    dimension = torch.full((len(points),), 2)
    fitted_frames, _, singularity = fit_surface(patches, dimension, noisy=False)
    if patches.k == _PATCH_SIZE:
        is_smooth = is_near_plane.all(1) & is_kept.all(1) & (singularity < _MAX_SMOOTH_SINGULARITY)
        frames = torch.where(is_smooth[:, None, None], fitted_frames, frames)
    return Charts(
        patches, dimension, frames, frames, singularity, surface_patches=patches, graph=graph
    )


def _vertex_planes(points: Tensor, faces: np.ndarray) -> Tensor:
    """The plane ``[n, r, 2]`` at each vertex that best fits those of its faces.

    It is spanned by the top eigenvectors of the sum of the faces' projectors, each weighted by
    the face's angle at the vertex.
    """
    corners = torch.from_numpy(faces)
    to_next = normalize(points[corners.roll(-1, 1)] - points[corners], dim=2, eps=TINY)
    to_previous = normalize(points[corners.roll(1, 1)] - points[corners], dim=2, eps=TINY)
    cosine = (to_next * to_previous).sum(2, keepdim=True).clamp(-1, 1)
    across = normalize(to_previous - cosine * to_next, dim=2, eps=_DEGENERATE_SINE)
    axes = torch.stack([to_next, across], 3).flatten(0, 1) * cosine.acos().sqrt().view(-1, 1, 1)
    count, ambient = points.shape
    projectors = points.new_zeros(count, ambient, ambient)
    projectors.index_add_(0, corners.flatten(), axes @ axes.mT)
    return torch.linalg.eigh(projectors).eigenvectors[..., -2:].flip(2)
