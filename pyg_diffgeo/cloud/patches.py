"""The neighbourhood of each point: its principal axes, and a polynomial surface through it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.cloud.polynomials import LocalFit, recipe, term_count
from pyg_diffgeo.cloud.rows import squared_norm, take
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric.dimension import effective_dimension, widest_gap

_Result = TypeVar("_Result")

THIN = 0.25  # of a patch's first axis: the points do not spread along a shorter one
_FUSED = 8  # coordinates up to which the compiled loops are the faster
_CHUNK_ENTRIES = 2**17  # neighbour coordinates at once: small enough to stay in the cache
_FEW_POINTS = 600  # up to which trying all pairs is faster than a tree
_QUERY_EDGES, _MOST_RANKED = 2**23, 256
_MARGIN = 1.1  # of squared radii: keeps the farthest neighbour's weight above zero
_GAP_FLOOR = 0.25  # added to lengths, so that gaps among the small ones do not count
_LAST_LENGTH = 0.15  # stands after the last axis: no real normal is as thin as a missing one
_CLEAR_GAP = 1.35  # sampling noise alone gives gaps up to about this


def in_chunks(work: Callable[[Tensor], _Result], rows: int, width: int) -> list[_Result]:
    """``work`` on the row numbers, in parts of a bounded size at ``width`` entries a row."""
    return each(work, _chunks(torch.arange(rows), width))


def by_dimension(work: Callable[[int, Tensor], None], dimension: Tensor, width: int) -> None:
    """``work(dim, rows)`` on such parts of the points that have one dimension."""
    for dim in dimension.unique().tolist():
        each(functools.partial(work, dim), _chunks((dimension == dim).nonzero()[:, 0], width))


def _chunks(rows: Tensor, width: int) -> tuple[Tensor, ...]:
    return rows.split(max(1, _CHUNK_ENTRIES // max(width, 1)))


def loops() -> Any:
    from pyg_diffgeo.cloud import _fused

    return _fused


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [x.contiguous().numpy() for x in tensors]


def taper(length2: Tensor, valid: Tensor) -> Tensor:
    """Weights that fall smoothly to the edge of a neighbourhood, and sum to 1.

    They start at the second neighbour, since noise in many dimensions adds to all distances.
    """
    nearest = length2[:, :2].amax(1, keepdim=True)
    span = _MARGIN * length2.amax(1, keepdim=True) - nearest
    weight = valid * (1 - (length2 - nearest).clamp(min=0) / span.clamp(min=1e-300))
    return weight / weight.sum(1, keepdim=True)


@dataclass(frozen=True)
class SurfaceFit:
    """A polynomial surface over the tangent plane of m points in R^r."""

    frames: Tensor  # [m, r, d], orthonormal
    shift: Tensor  # [m, r], from each point to the surface
    bending: Tensor  # [m, d, d, r], the second fundamental form
    residual: Tensor  # [m], the neighbours' root mean square distance from the surface
    extent: Tensor  # [m], and from their mean


@dataclass(frozen=True)
class Patches:
    """Neighbours ``[m, k]`` of the ``centers`` among ``support``, nearest first.

    Entries that are not ``valid`` pad a small neighbourhood with copies of its centre.
    """

    centers: Tensor
    support: Tensor
    neighbors: Tensor
    valid: Tensor

    @classmethod
    def nearest(cls, centers: Tensor, support: Tensor, k: int) -> Patches:
        """The k nearest points."""
        k = min(k, len(support))
        table = torch.empty(len(centers), k, dtype=torch.long)
        valid = torch.ones(1, 1, dtype=torch.bool).expand_as(table)
        if support.shape[1] <= _FUSED and len(support) <= _FEW_POINTS:
            loops().nearest(*_arrays(table, centers, support.T))
            return cls(centers, support, table, valid)
        whole = centers is support and k * len(centers) <= _QUERY_EDGES
        for part in torch.arange(len(centers)).split(max(1, _QUERY_EDGES // k)):
            edges = knn_graph(support, k, query=None if whole else centers[part])
            table[part] = edges[0].view(-1, k)

        def sort(rows: Tensor) -> None:
            if support.shape[1] <= _FUSED and k <= _MOST_RANKED:
                return loops().sort(*_arrays(table, rows, centers, support))
            near = table[rows]
            length2 = squared_norm(take(support, near) - centers[rows, None])
            table[rows] = near.gather(1, length2.argsort(dim=1, stable=True))

        in_chunks(sort, len(centers), k * support.shape[1])
        return cls(centers, support, table, valid)

    def at(self, rows: Tensor) -> Patches:
        """Those about some of the centres."""
        return Patches(self.centers[rows], self.support, self.neighbors[rows], self.valid[rows])

    def first(self, k: int) -> Patches:
        """With the nearest k alone."""
        return replace(self, neighbors=self.neighbors[:, :k], valid=self.valid[:, :k])

    @classmethod
    def along(cls, points: Tensor, graph: sparse.csr_matrix, k: int) -> Patches:
        """The point itself and up to k − 1 others: fewest hops first, and then the nearest."""
        table = torch.arange(len(points))[:, None].repeat(1, k)
        sizes, edges = torch.ones(len(points), dtype=torch.long), graph != 0
        starts, ends = edges.indptr.astype(np.int64), edges.indices.astype(np.int64)
        loops().rings(*_arrays(table, sizes, points), starts, ends)
        width = int(sizes.max())
        valid = torch.arange(width) < sizes[:, None]
        return cls(points, points, table[:, :width].contiguous(), valid)

    @property
    def width(self) -> int:
        """Coordinates in one neighbourhood."""
        return self.neighbors.shape[1] * self.support.shape[1]

    @property
    def fused(self) -> bool:
        return self.support.shape[1] <= _FUSED

    @functools.cached_property
    def _tables(self) -> list[np.ndarray]:
        return _arrays(self.centers, self.support, self.neighbors)

    def _given(self, rows: Tensor) -> tuple[Any, ...]:
        return *_arrays(rows), *self._tables, *_arrays(self.valid[rows]), _MARGIN

    def distances(self) -> Tensor:
        """To the neighbours, ``[m, k]``."""
        out = self.centers.new_empty(self.neighbors.shape)
        loops().distances(out.numpy(), *self._tables)
        return out

    def graph(self, weights: np.ndarray) -> sparse.csr_matrix:
        """Edges to the neighbours after the first, with ``weights`` ``[n, k − 1]``."""
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        columns = self.neighbors[:, 1:].numpy().ravel()
        return sparse.csr_matrix((weights.ravel(), columns, starts), (len(weights),) * 2)

    def offsets(self, rows: Tensor, axes: Tensor) -> Tensor:
        """The steps along the ``axes`` ``[m, r, d]``, if the centres are the support."""
        if not self.fused:
            return (take(self.support, self.neighbors[rows]) - self.centers[rows, None]) @ axes
        out = axes.new_empty(len(rows), self.neighbors.shape[1], axes.shape[2])
        loops().offsets(*_arrays(out, rows), *self._tables[1:], *_arrays(axes))
        return out

    def slopes(self, rows: Tensor, axes: Tensor, degree: int) -> Tensor:
        """The weights ``[m, d, k]`` of a fit's derivatives along them. Only if ``fused``."""
        out = axes.new_empty(len(rows), axes.shape[2], self.neighbors.shape[1])
        which, _, *given = self._given(rows)
        loops().slopes(
            out.numpy(), which, *given, *_arrays(axes.mT), *recipe(axes.shape[2], degree)
        )
        return out

    def steps(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors to the neighbours ``[m, k, r]``, and their weights ``[m, k]``."""
        steps = take(self.support, self.neighbors[rows]) - self.centers[rows, None]
        return steps, taper(squared_norm(steps), self.valid[rows])

    def radius(self) -> Tensor:
        """The distance to the last neighbour."""
        return (self.support[self.neighbors[:, -1]] - self.centers).norm(dim=1)

    def lengths(self) -> Tensor:
        """Standard deviations along the principal axes, over the largest: ``[m, min(k, r)]``."""

        def of(rows: Tensor) -> Tensor:
            if self.fused:
                out = self.centers.new_empty(
                    len(rows), min(self.neighbors.shape[1], self.support.shape[1])
                )
                loops().variances(out.numpy(), *self._given(rows))
                return out.clamp(min=0).sqrt()
            factor = _spread(*self.steps(rows))
            small = factor.mT @ factor if factor.shape[2] <= factor.shape[1] else factor @ factor.mT
            return torch.linalg.eigvalsh(small).flip(1).clamp(min=0).sqrt()

        lengths = torch.cat(in_chunks(of, len(self.centers), self.width))
        return lengths / lengths[:, :1].clamp(min=1e-300)

    def dimension(self, lengths: Tensor) -> Tensor:
        """The number of axes before the widest relative gap in ``lengths``.

        Where no gap stands out, it is the effective number of axes, (Σ l²)² / Σ l⁴.
        """
        k, ambient = self.neighbors.shape[1], self.support.shape[1]
        most = k - 2 if 2 < k <= ambient else None  # the lengths end because the neighbours do
        count, gap = widest_gap(lengths, _GAP_FLOOR, _LAST_LENGTH, most)
        effective = effective_dimension(lengths.square().sum(1), lengths.pow(4).sum(1).clamp(min=1))
        return torch.where(gap > _CLEAR_GAP, count, effective.round().long().clamp(min=1))

    def fit(self, rows: Tensor, dim: int, degree: int, bent: bool = True) -> SurfaceFit:
        """Fit over the principal plane; the fit's own slope then corrects that plane.

        Unless ``bent`` is set, the bending may be left empty.
        """
        if self.fused and not bent:
            count, ambient = len(rows), self.support.shape[1]
            frames, shift, sizes = (
                self.centers.new_empty(count, *shape)
                for shape in ((ambient, dim), (ambient,), (2,))
            )
            loops().surfaces(
                *_arrays(frames, shift, sizes), *self._given(rows), *recipe(dim, degree)
            )
            return SurfaceFit(frames, shift, sizes[:, :0], *sizes.sqrt().T)
        steps, weight = self.steps(rows)
        factor = _spread(steps, weight)
        plane, extent = _principal_axes(factor, dim), factor.square().sum((1, 2)).sqrt()
        offsets = steps @ plane
        heights = steps - offsets @ plane.mT
        local = LocalFit(offsets, weight, degree)
        coefficients = local.coefficients(heights)
        misfit = squared_norm(heights - local.design.mT @ coefficients)
        freedom = (1 - term_count(dim, degree) * weight.square().sum(1)).clamp(min=0.2)
        residual = ((weight * misfit).sum(1) / freedom).sqrt()
        frames, stretch = torch.linalg.qr(plane + local.first(coefficients).mT)
        # From the new frame's coordinates to the plane's.
        change = torch.linalg.solve_triangular(stretch, torch.eye(dim).to(stretch), upper=True)
        bending = torch.einsum("mabr,mac,mbd->mcdr", local.second(coefficients), change, change)
        bending = bending - (bending.flatten(1, 2) @ frames @ frames.mT).view_as(bending)
        return SurfaceFit(frames, coefficients[:, 0], bending, residual, extent)


def _spread(steps: Tensor, weight: Tensor) -> Tensor:
    """A factor ``[m, k, r]`` of Γ about the local mean."""
    return weight.sqrt()[..., None] * (steps - weight[:, None] @ steps)


def _principal_axes(factor: Tensor, dim: int) -> Tensor:
    """The top right singular vectors ``[m, r, dim]``, from the smaller Gram matrix."""
    _, k, ambient = factor.shape
    if ambient <= k or dim > k:
        return torch.linalg.eigh(factor.mT @ factor)[1][..., -dim:].flip(2)
    mixing = torch.linalg.eigh(factor @ factor.mT)[1][..., -dim:].flip(2)
    return torch.linalg.qr(factor.mT @ mixing).Q
