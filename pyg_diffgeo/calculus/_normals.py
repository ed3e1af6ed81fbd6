"""Unit normals of a hypersurface, turned to one side."""

import warnings

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import in_chunks
from pyg_diffgeo.cloud.polynomials import LocalFit, usable_degree
from pyg_diffgeo.cloud.rows import take
from pyg_diffgeo.errors import DiffGeoWarning, InputError

_ONE_SIDED = 0.002  # share of the sure edges that disagree on a Möbius band, and on no scan
_SURE = 0.9
_WIDER, _WIDEST = 4, 800  # times the points of the first fit; the most that are worth their time
_NARROWER = 3  # the quadratic takes one in so many of them, and so stays on one side of a limb
_TURN, _SLOPE = 0.12, 0.35  # a neighbour fades as its normal turns, and as it leaves the plane


def oriented(ops: Operators) -> np.ndarray:
    """``[n, D]``: by a mesh's winding if it has one, and else away from each component's inside."""
    charts, space, ambient = ops.charts, ops.space, ops.space.pos.shape[1]
    usual = int(charts.dimension.bincount().argmax())
    if usual != ambient - 1:
        raise InputError(
            f"Normals need a surface in 3-D, or a curve in the plane, but this space has dimension "
            f"{usual} in {ambient} coordinates. Give dim if that is wrong, or use "
            "second_fundamental_form."
        )
    frames = space.lifted(charts.frames[..., :usual].mT).mT
    normals, x = torch.linalg.svd(frames).U[..., -1].numpy(), space.lifted(charts.points).numpy()
    if charts.noisy and space.basis is None:
        normals = _sharpened(charts, space.points, frames, torch.from_numpy(normals)).numpy()
    if ops.faces is not None and meshes.is_oriented(ops.faces):
        return (
            normals
            * np.where((normals * meshes.vector_areas(x, ops.faces)).sum(1) < 0, -1, 1)[:, None]
        )
    edges = sparse.triu(ops.laplacian.stiffness, 1).tocoo()
    normals = normals * _agreeing(normals, x, edges.row, edges.col)[:, None]
    part, mass = ops.laplacian.components, ops.laplacian.mass
    centers = (
        np.stack([np.bincount(part, mass * axis) for axis in x.T], 1)
        / np.bincount(part, mass)[:, None]
    )
    volume = np.bincount(part, mass * (normals * (x - centers[part])).sum(1))
    return normals * np.where(volume < 0, -1, 1)[part, None]


def _sharpened(charts: Charts, noisy: Tensor, frames: Tensor, normals: Tensor) -> Tensor:
    """From fits in which only the points of the same sheet count.

    A wide cubic averages out the most noise, and a narrow quadratic follows limbs and creases.
    Their errors are largely independent, so their mean is better than either.
    """
    assert charts.shape is not None
    (n, ambient), points, shape = noisy.shape, charts.points, charts.shape
    size = min(_WIDER * shape.neighbors.shape[1] * n // len(shape.support), _WIDEST, n // 8)
    degree = usable_degree(ambient - 1, size, 3)
    if size < 2 * charts.near.neighbors.shape[1] or degree < 3:
        return normals
    tree = cKDTree(points.numpy())

    def tilt(rows: Tensor, lengths: Tensor, table: Tensor, degree: int) -> Tensor:
        steps, normal = take(points, table) - points[rows, None], normals[rows, :, None]
        turned = 1 - (take(normals, table) @ normal)[..., 0].abs()
        slope = (steps @ normal)[..., 0] / lengths[:, -1:]
        weight = (1.05 - (lengths / lengths[:, -1:]) ** 2) * (
            -turned / _TURN - (slope / _SLOPE) ** 2
        ).exp()
        local = LocalFit(steps @ frames[rows], weight / weight.sum(1, keepdim=True), degree)
        return local.first(local.coefficients((take(noisy, table) - points[rows, None]) @ normal))

    def fit(rows: Tensor) -> Tensor:
        lengths, table = map(torch.from_numpy, tree.query(points[rows].numpy(), size))
        narrow = lengths[:, : size // _NARROWER], table[:, : size // _NARROWER]
        mean = (tilt(rows, lengths, table, degree) + tilt(rows, *narrow, 2)) / 2
        return torch.nn.functional.normalize(normals[rows] - (frames[rows] @ mean)[..., 0], dim=1)

    return torch.cat(in_chunks(fit, n, size * ambient))


def _agreeing(normals: np.ndarray, x: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Signs, passed along the surest edges first.

    Two normals agree if one is the other's mirror image in the plane halfway between their points.
    That holds round a sharp rim and across a thin plate too, where they point apart.
    """
    step, n = x[j] - x[i], len(x)
    step /= np.linalg.norm(step, axis=1, keepdims=True).clip(min=1e-300)
    a, b = (normals[i] * step).sum(1), (normals[j] * step).sum(1)
    match = (normals[i] * normals[j]).sum(1) - 2 * a * b
    doubt = 1.001 - np.abs(match) + np.maximum(a * a, b * b)
    tree = csgraph.minimum_spanning_tree(sparse.csr_matrix((doubt, (i, j)), (n, n))).tocoo()
    flips = np.asarray(sparse.csr_matrix((match, (i, j)), (n, n))[tree.row, tree.col]).ravel() < 0
    # Each point has two copies, one for each sign; the tree joins them into two sides.
    ends = np.r_[tree.row, tree.row + n], np.r_[tree.col + n * flips, tree.col + n * ~flips]
    side = csgraph.connected_components(
        sparse.csr_matrix((np.ones(2 * tree.nnz), ends), (2 * n,) * 2)
    )[1]
    sign, sure = np.where(side[:n] < side[n:], 1, -1), doubt < 1 - _SURE
    if sure.any() and np.mean((match * sign[i] * sign[j])[sure] < 0) > _ONE_SIDED:
        warnings.warn(
            "The normals cannot all be turned to one side, so some neighbours point apart. The "
            "surface is one-sided, crosses itself, or has sheets closer than its noise.",
            DiffGeoWarning,
            stacklevel=5,
        )
    return sign
