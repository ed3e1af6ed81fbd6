"""Consistently oriented unit normals of a hypersurface."""

import warnings

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import in_chunks
from pyg_diffgeo.cloud.polynomials import LocalFit, usable_degree
from pyg_diffgeo.cloud.rows import take
from pyg_diffgeo.errors import DiffGeoWarning, InputError

# Refining the normals of a noisy cloud
_WIDENING = 4  # the wide fit takes so many times the points of the charts' own fit
_WIDEST = 800  # points; more are not worth their time
_LEAST_PATCHES = 8  # the wide fit takes at most one in so many of all points
_NARROWING = 3  # the quadratic takes one in so many of those, and so stays on one side of a limb
_TAPER_END = 1.05  # the squared distance, over the last neighbour's, at which a weight would be 0
_TURN_SCALE = 0.12  # of 1 − |cosine|: a neighbour's weight fades as its normal turns
_HEIGHT_SCALE = 0.35  # of the patch's radius: it also fades as it leaves the tangent plane

# Orienting them
_LEAST_COST = 1.001  # above 1, since a sparse graph has no edges of cost 0
_SURE = 0.9  # an edge is sure if its cost is below 1 minus this
_ONE_SIDED = 0.002  # share of the sure edges that disagree on a Möbius band, and on no scan


def oriented_normals(ops: Operators) -> np.ndarray:
    """Normals ``[n, D]``: by a mesh's winding if it has one, and else out of each component."""
    charts, space = ops.charts, ops.space
    ambient_dim = space.pos.shape[1]
    dim = int(charts.dimension.bincount().argmax())
    if dim != ambient_dim - 1:
        raise InputError(
            f"Normals need a surface in 3-D, or a curve in the plane, but this space has dimension "
            f"{dim} in {ambient_dim} coordinates. Give dim if that is wrong, or use "
            "second_fundamental_form."
        )
    points = space.to_ambient(charts.points).numpy()
    frames = space.to_ambient(charts.frames[..., :dim].mT).mT
    normals = torch.linalg.svd(frames).U[..., -1].numpy()
    if charts.noisy and space.basis is None:
        normals = _refined(charts, space.points, frames, torch.from_numpy(normals)).numpy()
    if ops.faces is not None and meshes.is_oriented(ops.faces):
        along_winding = (normals * meshes.vector_areas(points, ops.faces)).sum(1)
        return normals * np.where(along_winding < 0, -1, 1)[:, None]
    edges = sparse.triu(ops.laplacian.stiffness, 1).tocoo()
    normals = normals * _consistent_signs(normals, points, edges.row, edges.col)[:, None]
    return normals * _outward_signs(normals, points, ops.laplacian)[:, None]


def _refined(charts: Charts, noisy_points: Tensor, frames: Tensor, normals: Tensor) -> Tensor:
    """Better normals of a noisy cloud, from fits in which only points of the same sheet count.

    A wide cubic averages out the most noise, and a narrow quadratic follows limbs and creases.
    Their errors are largely independent, so their mean is better than either.
    """
    assert charts.surface_patches is not None
    n, ambient_dim = noisy_points.shape
    points = charts.points
    widened = (
        _WIDENING
        * charts.surface_patches.neighbors.shape[1]
        * n
        // len(charts.surface_patches.support)
    )
    wide = min(widened, _WIDEST, n // _LEAST_PATCHES)
    narrow = wide // _NARROWING
    if wide < 2 * charts.patches.neighbors.shape[1] or usable_degree(ambient_dim - 1, wide, 3) < 3:
        return normals
    tree = cKDTree(points.numpy())

    def height_gradient(rows: Tensor, lengths: Tensor, neighbors: Tensor, degree: int) -> Tensor:
        """The slope of a polynomial fit to the noisy points' heights above the tangent planes."""
        normal = normals[rows, :, None]
        offsets = take(points, neighbors) - points[rows, None]
        radius = lengths[:, -1:]
        turn = 1 - (take(normals, neighbors) @ normal)[..., 0].abs()
        height = (offsets @ normal)[..., 0] / radius
        same_sheet = (-turn / _TURN_SCALE - (height / _HEIGHT_SCALE) ** 2).exp()
        weight = (_TAPER_END - (lengths / radius) ** 2) * same_sheet
        fit = LocalFit(offsets @ frames[rows], weight / weight.sum(1, keepdim=True), degree)
        noisy_heights = (take(noisy_points, neighbors) - points[rows, None]) @ normal
        return fit.first(fit.coefficients(noisy_heights))

    def refine(rows: Tensor) -> Tensor:
        lengths, neighbors = map(torch.from_numpy, tree.query(points[rows].numpy(), wide))
        cubic = height_gradient(rows, lengths, neighbors, degree=3)
        quadratic = height_gradient(rows, lengths[:, :narrow], neighbors[:, :narrow], degree=2)
        tilt = (frames[rows] @ ((cubic + quadratic) / 2))[..., 0]
        return torch.nn.functional.normalize(normals[rows] - tilt, dim=1)

    return torch.cat(in_chunks(refine, n, wide * ambient_dim))


def _consistent_signs(
    normals: np.ndarray, points: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """Signs ``[n]`` that make the normals agree along a spanning tree of the surest edges (i, j).

    Two normals agree if one is the other's mirror image in the plane halfway between their points.
    That holds round a sharp rim and across a thin plate too, where they point apart.
    """
    shape = (len(points),) * 2
    direction = points[j] - points[i]
    direction /= np.linalg.norm(direction, axis=1, keepdims=True).clip(min=1e-300)
    lean_i = (normals[i] * direction).sum(1)
    lean_j = (normals[j] * direction).sum(1)
    agreement = (normals[i] * normals[j]).sum(1) - 2 * lean_i * lean_j
    cost = _LEAST_COST - np.abs(agreement) + np.maximum(lean_i * lean_i, lean_j * lean_j)

    tree = csgraph.minimum_spanning_tree(sparse.csr_matrix((cost, (i, j)), shape)).tocoo()
    tree_agreement = sparse.csr_matrix((agreement, (i, j)), shape)[tree.row, tree.col]
    sign = _signs_along_tree(tree, flips=np.asarray(tree_agreement).ravel() < 0)

    is_sure = cost < 1 - _SURE
    if is_sure.any() and np.mean((agreement * sign[i] * sign[j])[is_sure] < 0) > _ONE_SIDED:
        warnings.warn(
            "The normals cannot all be turned to one side, so some neighbours point apart. The "
            "surface is one-sided, crosses itself, or has sheets closer than its noise.",
            DiffGeoWarning,
            stacklevel=5,
        )
    return sign


def _signs_along_tree(tree: sparse.coo_matrix, flips: np.ndarray) -> np.ndarray:
    """Signs ``[n]`` that change exactly across the tree's edges marked in ``flips``.

    Each point has two copies, one for each sign, and the tree joins them into two sides.
    """
    n = tree.shape[0]
    sources = np.r_[tree.row, tree.row + n]
    targets = np.r_[tree.col + n * flips, tree.col + n * ~flips]
    double_cover = sparse.csr_matrix((np.ones(2 * tree.nnz), (sources, targets)), (2 * n, 2 * n))
    side = csgraph.connected_components(double_cover)[1]
    return np.where(side[:n] < side[n:], 1, -1)


def _outward_signs(normals: np.ndarray, points: np.ndarray, laplacian: Laplacian) -> np.ndarray:
    """Signs ``[n]``, one for each component, that make the volume which it encloses positive."""
    component, mass = laplacian.components, laplacian.mass
    moments = np.stack([np.bincount(component, mass * axis) for axis in points.T], 1)
    centers = moments / np.bincount(component, mass)[:, None]
    volume = np.bincount(component, mass * (normals * (points - centers[component])).sum(1))
    return np.where(volume < 0, -1, 1)[component]
