"""Patches, the neighbourhoods of points: their principal axes, and polynomial surface fits.

Clouds with few coordinates use the compiled loops of ``_fused``; others use batched torch code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.cloud.polynomials import LocalFit, monomial_tables, term_count
from pyg_diffgeo.cloud.rows import squared_norm, take
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric.dimension import effective_dimension, widest_gap

_Result = TypeVar("_Result")

TINY = 1e-300  # the floor on a length or a divisor that may be zero
THIN_AXIS = 0.25  # of a patch's first principal axis: the points do not spread along a shorter one

# Speed and memory.
_MAX_FUSED_COORDINATES = 8  # up to here the compiled loops are the faster
_MAX_BRUTE_FORCE_POINTS = 600  # up to here trying all pairs is faster than a tree
_MAX_FUSED_SORT = 256  # neighbours; the compiled sort compares all pairs of them
_CHUNK_ENTRIES = 2**17  # neighbour coordinates at once: small enough to stay in the cache
_EDGES_PER_SEARCH = 2**23

# Fits.
_TAPER_MARGIN = 1.1  # times the squared radius: keeps the farthest neighbour's weight above zero
_MIN_FREEDOM = 0.2  # the floor on the share of degrees of freedom that a fit leaves its residual

# The dimension of a patch, from the gaps between the lengths of its principal axes.
_GAP_FLOOR = 0.25  # added to lengths, so that gaps among the small ones do not count
_LAST_LENGTH = 0.15  # stands after the last axis: no real normal is as thin as a missing one
_CLEAR_GAP = 1.35  # sampling noise alone gives gaps up to about this


_MAY_FUSE = ContextVar("may_fuse", default=True)


@contextmanager
def unfused() -> Iterator[None]:
    """Patches that are made in this block are fitted by the torch code, in any dimension.

    For a single small cloud that costs a tenth of a second, and compiling the loops takes seconds.
    """
    token = _MAY_FUSE.set(False)
    try:
        yield
    finally:
        _MAY_FUSE.reset(token)


def in_chunks(work: Callable[[Tensor], _Result], rows: int, width: int) -> list[_Result]:
    """Call ``work`` on chunks of the row numbers, in threads. A row takes ``width`` numbers."""
    return parallel_map(work, _chunks(torch.arange(rows), width))


def by_dimension(work: Callable[[int, Tensor], None], dimension: Tensor, width: int) -> None:
    """Call ``work(dim, rows)`` like ``in_chunks``, on rows that share one ``dimension``."""
    for dim in dimension.unique().tolist():
        rows = (dimension == dim).nonzero()[:, 0]
        parallel_map(functools.partial(work, dim), _chunks(rows, width))


def _chunks(rows: Tensor, width: int) -> tuple[Tensor, ...]:
    return rows.split(max(1, _CHUNK_ENTRIES // max(width, 1)))


def _loops() -> Any:
    """The compiled loops, imported on first use."""
    from pyg_diffgeo.cloud import _fused

    return _fused


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [x.contiguous().numpy() for x in tensors]


def taper(length2: Tensor, valid: Tensor) -> Tensor:
    """Weights ``[m, k]`` that sum to 1, and fall linearly in the squared distance ``length2``.

    They start to fall at the second neighbour, since noise in many dimensions adds to all
    distances. They nearly vanish at the edge of the patch.
    """
    nearest = length2[:, :2].amax(1, keepdim=True)
    span = _TAPER_MARGIN * length2.amax(1, keepdim=True) - nearest
    weight = valid * (1 - (length2 - nearest).clamp(min=0) / span.clamp(min=TINY))
    return weight / weight.sum(1, keepdim=True)


@dataclass(frozen=True)
class SurfaceFit:
    """Polynomial surfaces of dimension d through m patches in R^r.

    Attributes:
        frames: orthonormal tangent vectors, ``[m, r, d]``.
        shift: the vector from each centre to its surface, ``[m, r]``.
        bending: the second fundamental form, ``[m, d, d, r]``.
        residual: the neighbours' root mean square distance from the surface, ``[m]``.
        extent: their root mean square distance from their mean, ``[m]``.
    """

    frames: Tensor
    shift: Tensor
    bending: Tensor
    residual: Tensor
    extent: Tensor


@dataclass(frozen=True)
class Patches:
    """The neighbourhoods of m centres among n points.

    Attributes:
        centers: ``[m, r]``.
        support: the points that the neighbours are taken from, ``[n, r]``.
        neighbors: rows of ``support``, ``[m, k]``, nearest first.
        valid: ``[m, k]``, False where a small neighbourhood is padded with copies of its centre.
        may_fuse: False if the patches were made inside ``unfused``.
    """

    centers: Tensor
    support: Tensor
    neighbors: Tensor
    valid: Tensor
    may_fuse: bool = field(default_factory=_MAY_FUSE.get)

    @classmethod
    def nearest(cls, centers: Tensor, support: Tensor, k: int) -> Patches:
        """Patches of the k nearest points, or of all points if there are fewer."""
        k = min(k, len(support))
        table = torch.empty(len(centers), k, dtype=torch.long)
        valid = torch.ones(1, 1, dtype=torch.bool).expand_as(table)
        patches = cls(centers, support, table, valid)
        if patches.fused and len(support) <= _MAX_BRUTE_FORCE_POINTS:
            _loops().nearest(*_arrays(table, centers, support.T))
            return patches
        is_one_self_search = centers is support and k * len(centers) <= _EDGES_PER_SEARCH
        for rows in torch.arange(len(centers)).split(max(1, _EDGES_PER_SEARCH // k)):
            edges = knn_graph(support, k, query=None if is_one_self_search else centers[rows])
            table[rows] = edges[0].view(-1, k)
        in_chunks(patches._sort_by_distance, len(centers), patches.width)
        return patches

    @classmethod
    def along(cls, points: Tensor, graph: sparse.csr_matrix, k: int) -> Patches:
        """Patches that follow a graph's edges: each point, and up to k − 1 others.

        Those with the fewest hops come first, and among them the nearest.
        """
        table = torch.arange(len(points))[:, None].repeat(1, k)
        sizes = torch.ones(len(points), dtype=torch.long)
        edges = graph != 0
        starts, ends = edges.indptr.astype(np.int64), edges.indices.astype(np.int64)
        _loops().rings(*_arrays(table, sizes, points), starts, ends)
        largest = int(sizes.max())
        valid = torch.arange(largest) < sizes[:, None]
        return cls(points, points, table[:, :largest].contiguous(), valid)

    def at(self, rows: Tensor) -> Patches:
        """The patches about the centres that ``rows`` picks."""
        return replace(
            self, centers=self.centers[rows], neighbors=self.neighbors[rows], valid=self.valid[rows]
        )

    def first(self, k: int) -> Patches:
        """The same patches, cut down to their k nearest points."""
        return replace(self, neighbors=self.neighbors[:, :k], valid=self.valid[:, :k])

    @property
    def k(self) -> int:
        """The number of points in a patch, with its padding."""
        return self.neighbors.shape[1]

    @property
    def ambient_dim(self) -> int:
        """The number of coordinates, r."""
        return self.support.shape[1]

    @property
    def width(self) -> int:
        """The number of coordinates in one patch, k·r, by which work is split into chunks."""
        return self.k * self.ambient_dim

    @property
    def fused(self) -> bool:
        """Whether the compiled loops serve. They need few coordinates."""
        return self.may_fuse and self.ambient_dim <= _MAX_FUSED_COORDINATES

    def distances(self) -> Tensor:
        """The distances to the neighbours, ``[m, k]``."""
        out = self.centers.new_empty(self.neighbors.shape)
        _loops().distances(out.numpy(), *self._tables)
        return out

    def radius(self) -> Tensor:
        """The distance to the last neighbour, ``[m]``."""
        return (self.support[self.neighbors[:, -1]] - self.centers).norm(dim=1)

    def graph(self, weights: np.ndarray) -> sparse.csr_matrix:
        """The matrix of edges to the neighbours after the first, of ``weights`` ``[n, k − 1]``."""
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        columns = self.neighbors[:, 1:].numpy().ravel()
        return sparse.csr_matrix((weights.ravel(), columns, starts), (len(weights), len(weights)))

    def steps(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors to the neighbours ``[rows, k, r]``, and tapered weights ``[rows, k]``."""
        steps = self._vectors(rows)
        return steps, taper(squared_norm(steps), self.valid[rows])

    def offsets(self, rows: Tensor, axes: Tensor) -> Tensor:
        """The neighbours' coordinates ``[rows, k, d]`` along the ``axes`` ``[rows, r, d]``.

        The centres must be the support.
        """
        if not self.fused:
            return self._vectors(rows) @ axes
        out = axes.new_empty(len(rows), self.k, axes.shape[2])
        _, points, table = self._tables
        _loops().offsets(*_arrays(out, rows), points, table, *_arrays(axes))
        return out

    def slopes(self, rows: Tensor, axes: Tensor, degree: int) -> Tensor:
        """Stencils ``[rows, d, k]`` for first derivatives along the ``axes`` ``[rows, r, d]``.

        They take the neighbours' values to the slopes of a polynomial fit. The patches must be
        ``fused``, and the centres must be the support.
        """
        dim = axes.shape[2]
        out = axes.new_empty(len(rows), dim, self.k)
        row_array, _, points, table, valid, margin = self._loop_arguments(rows)
        planes = axes.mT.contiguous().numpy()
        monomials = monomial_tables(dim, degree)
        _loops().slopes(out.numpy(), row_array, points, table, valid, margin, planes, *monomials)
        return out

    def axis_lengths(self) -> Tensor:
        """Standard deviations along the principal axes, over the largest: ``[m, min(k, r)]``."""
        lengths = torch.cat(in_chunks(self._standard_deviations, len(self.centers), self.width))
        return lengths / lengths[:, :1].clamp(min=TINY)

    def dimension(self, lengths: Tensor) -> Tensor:
        """The dimension ``[m]``: the number of axes before the widest relative gap in ``lengths``.

        Where no gap stands out, it is the effective number of axes, (Σ l²)² / Σ l⁴.
        """
        # With no more neighbours than coordinates, the lengths end because the neighbours do.
        max_dim = self.k - 2 if 2 < self.k <= self.ambient_dim else None
        count, gap = widest_gap(lengths, _GAP_FLOOR, _LAST_LENGTH, max_dim)
        effective = effective_dimension(lengths.square().sum(1), lengths.pow(4).sum(1).clamp(min=1))
        return torch.where(gap > _CLEAR_GAP, count, effective.round().long().clamp(min=1))

    def fit(self, rows: Tensor, dim: int, degree: int, with_bending: bool = True) -> SurfaceFit:
        """Fit each patch's height over its principal plane by a polynomial of this degree.

        The slope of the fit then corrects that plane. Unless ``with_bending`` is set, the second
        fundamental form may be left empty.
        """
        if self.fused and not with_bending:
            return self._fit_fused(rows, dim, degree)
        steps, weight = self.steps(rows)
        factor = _covariance_factor(steps, weight)
        plane = _principal_axes(factor, dim)
        extent = factor.square().sum((1, 2)).sqrt()

        offsets = steps @ plane
        heights = steps - offsets @ plane.mT
        polynomial = LocalFit(offsets, weight, degree)
        coefficients = polynomial.coefficients(heights)
        misfit = squared_norm(heights - polynomial.design.mT @ coefficients)
        freedom = (1 - term_count(dim, degree) * weight.square().sum(1)).clamp(min=_MIN_FREEDOM)
        residual = ((weight * misfit).sum(1) / freedom).sqrt()

        frames, stretch = torch.linalg.qr(plane + polynomial.first(coefficients).mT)
        # From the new frame's coordinates to the plane's.
        change = torch.linalg.solve_triangular(stretch, torch.eye(dim).to(stretch), upper=True)
        hessian = torch.einsum(
            "mabr,mac,mbd->mcdr", polynomial.second(coefficients), change, change
        )
        tangential = (hessian.flatten(1, 2) @ frames @ frames.mT).view_as(hessian)
        return SurfaceFit(frames, coefficients[:, 0], hessian - tangential, residual, extent)

    def _fit_fused(self, rows: Tensor, dim: int, degree: int) -> SurfaceFit:
        frames = self.centers.new_empty(len(rows), self.ambient_dim, dim)
        shift = self.centers.new_empty(len(rows), self.ambient_dim)
        squares = self.centers.new_empty(len(rows), 2)
        outputs = _arrays(frames, shift, squares)
        _loops().surfaces(*outputs, *self._loop_arguments(rows), *monomial_tables(dim, degree))
        residual, extent = squares.sqrt().T
        return SurfaceFit(frames, shift, bending=squares[:, :0], residual=residual, extent=extent)

    def _standard_deviations(self, rows: Tensor) -> Tensor:
        if self.fused:
            variances = self.centers.new_empty(len(rows), min(self.k, self.ambient_dim))
            _loops().variances(variances.numpy(), *self._loop_arguments(rows))
        else:
            factor = _covariance_factor(*self.steps(rows))
            gram = factor.mT @ factor if self.ambient_dim <= self.k else factor @ factor.mT
            variances = torch.linalg.eigvalsh(gram).flip(1)
        return variances.clamp(min=0).sqrt()

    def _sort_by_distance(self, rows: Tensor) -> None:
        """Sort these rows of ``neighbors`` in place, stably."""
        if self.fused and self.k <= _MAX_FUSED_SORT:
            _loops().sort(*_arrays(self.neighbors, rows, self.centers, self.support))
        else:
            order = squared_norm(self._vectors(rows)).argsort(dim=1, stable=True)
            self.neighbors[rows] = self.neighbors[rows].gather(1, order)

    def _vectors(self, rows: Tensor) -> Tensor:
        return take(self.support, self.neighbors[rows]) - self.centers[rows, None]

    @functools.cached_property
    def _tables(self) -> list[np.ndarray]:
        return _arrays(self.centers, self.support, self.neighbors)

    def _loop_arguments(self, rows: Tensor) -> tuple[Any, ...]:
        """The compiled loops' ``rows, centers, support, table, valid, margin``."""
        return *_arrays(rows), *self._tables, *_arrays(self.valid[rows]), _TAPER_MARGIN


def _covariance_factor(steps: Tensor, weight: Tensor) -> Tensor:
    """A factor L ``[m, k, r]`` of the steps' weighted covariance LᵀL about their mean."""
    return weight.sqrt()[..., None] * (steps - weight[:, None] @ steps)


def _principal_axes(factor: Tensor, dim: int) -> Tensor:
    """The top right singular vectors ``[m, r, dim]``, from the smaller Gram matrix."""
    _, k, ambient = factor.shape
    if ambient <= k or dim > k:
        return torch.linalg.eigh(factor.mT @ factor).eigenvectors[..., -dim:].flip(2)
    left_vectors = torch.linalg.eigh(factor @ factor.mT).eigenvectors[..., -dim:].flip(2)
    return torch.linalg.qr(factor.mT @ left_vectors).Q
