"""``SparseCometric``: a cometric that is the inverse of a sparse stiffness, plus a low-rank term.

This module checks arguments, cuts the conformations into chunks, and chooses between a dense and a
sparse factorisation. ``Compliance`` does the linear algebra of each chunk.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, check_size, full_precision
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric.cometric import Cometric
from pyg_diffgeo.metric.eigen import is_few
from pyg_diffgeo.metric.sparse._compliance import Compliance
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

DENSE_POINTS = 500  # above so many atoms, a sparse factorisation is the faster one
_CHUNK_ENTRIES = 2**21  # of the dense matrices that are factored at once
_LOCAL_TERM_COLUMNS = 600  # G's local terms cost as much as so many columns of a dense matrix
_DENSE_COPIES = 8  # the number of D×D matrices for which the dense route must have room
_DENSE_EIGEN_DIM = 400  # up to here eigenpairs come from the dense matrix, and not by iteration


def _is_small(dim: int) -> bool:
    return dim <= 3 * DENSE_POINTS


def chunk_points(dim: int) -> int:
    """How many conformations with ``dim`` coordinates are factored at once."""
    if not _is_small(dim):
        return 1
    return max(1, _CHUNK_ENTRIES // (dim * max(dim, _LOCAL_TERM_COLUMNS)))


class SparseCometric(Cometric):
    """Γ = G⁻¹ + P UᵀU P, where G is inverted among the displacements that P keeps.

    A molecule has a few soft directions, which U holds, and hundreds of stiff ones, which G holds.
    Large molecules get no D×D matrix, unless a gradient or the whole spectrum is asked for.

    Args:
        stiffness: G at M conformations of N atoms.
        factor: U, ``[M, r, 3N]``.
        null: the directions that P removes, such as rigid motions, as rows ``[M, q, 3N]``.
    """

    stiffness: Stiffness
    null: Tensor

    def __new__(cls, *arguments: Any, **parts: Any) -> Any:
        """``dataclasses.replace`` passes the parts of a plain ``Cometric``, and gets one."""
        if "blocks" in parts:
            return Cometric(*arguments, **parts)
        return super().__new__(cls)

    def __init__(self, stiffness: Stiffness, factor: Tensor, null: Tensor) -> None:
        # The base class is frozen, so attributes cannot be assigned.
        vars(self).update(stiffness=stiffness, factor=factor, null=null)

    @property
    def blocks(self) -> Tensor:
        """G⁻¹ as one block, so that the parts give Γ by the formula of any ``Cometric``.

        It is made definite along the ``null`` directions, which P takes out again.
        """
        inverse = SparseCometric(self.stiffness, self.factor[:, :0], self.null).dense()
        variance = inverse.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
        return (inverse + variance * self.null.mT @ self.null)[:, None]

    def __getitem__(self, index: int | slice | Array) -> Cometric:
        return self._rows([index] if isinstance(index, int) else index)

    def _rows(self, rows: slice | Array) -> SparseCometric:
        stiffness = self.stiffness.map(lambda part: part[rows])
        return SparseCometric(stiffness, self.factor[rows], self.null[rows])

    def __mul__(self, scale: float | Tensor) -> Cometric:
        scales = self._as_scales(scale)
        factor = self.factor * scales.sqrt()[:, None, None]
        return SparseCometric(self.stiffness.times(1 / scales), factor, self.null)

    def __repr__(self) -> str:
        return f"SparseCometric(shape={list(self.shape)}, rank={self.factor.shape[1]})"

    def to(self, target: torch.dtype | torch.device | str) -> Cometric:
        stiffness = self.stiffness.to(target)
        return SparseCometric(stiffness, self.factor.to(target), self.null.to(target))

    def among(self, pos: Tensor, points: Tensor, variance: Tensor) -> SparseCometric:
        """Embed Γ in a larger system ``pos`` ``[M, atoms, 3]``, as its atoms ``points``.

        The other atoms move independently, with this ``variance`` along each axis.
        """

        def embedded(rows: Tensor) -> Tensor:
            zeros = rows.new_zeros(*rows.shape[:2], pos.shape[1], 3)
            return zeros.index_copy(2, points, rows.unflatten(2, (-1, 3))).flatten(2)

        stiffness = self.stiffness.among(pos, points, 1 / variance)
        return SparseCometric(stiffness, embedded(self.factor), embedded(self.null))

    @full_precision
    def dense(self) -> Tensor:
        check_size((*self.shape, self.shape[1]), "Γ as matrices", "Use apply, spectrum or tangents")
        return self._map(lambda chunk: (chunk.dense + chunk.dense.mT) / 2, needs_dense=True)

    @full_precision
    def apply(self, v: Array) -> Tensor:
        rows, single = self._as_rows(v)
        result = self._map_rows(Compliance.multiply, rows)
        return result[:, 0] if single else result.mT

    @full_precision
    def color(self, noise: Tensor) -> Tensor:
        """Turn white noise ``[M, s, D + rank]`` into samples ``[M, s, D]`` of covariance Γ."""
        return self._map_rows(Compliance.color, noise)

    @full_precision
    def solve(self, v: Array, damping: float = 0.0) -> Tensor:
        rows, single = self._as_rows(v)
        damping = as_positive(damping, "damping", zero=True)
        result = self._map_rows(lambda chunk, vectors: chunk.solve(vectors, damping)[0], rows)
        return result[:, 0] if single else result.mT

    @full_precision
    def gaussian_nll(self, v: Array, damping: float = 0.0) -> Tensor:
        rows, single = self._as_rows(v)
        damping = as_positive(damping, "damping", zero=True)
        if not single:
            raise InputError("v must hold one vector per point, shape [M, D].")
        return self._map_rows(lambda chunk, vectors: chunk.nll(vectors, damping), rows)[:, 0]

    @full_precision
    def diagonal_blocks(self, size: int = 1) -> Tensor:
        if as_count(size, "size") not in (1, 3):
            return Cometric.from_dense(self.dense()).diagonal_blocks(size)
        blocks = self._map(lambda chunk: chunk.blocks)
        if size == 3:
            return blocks
        # A planar molecule of three atoms has variances of 0, which rounding can make negative.
        return blocks.diagonal(dim1=2, dim2=3).reshape(len(self), -1, 1, 1).clamp(min=0)

    @full_precision
    def squared_norm(self) -> Tensor:
        return self._map(Compliance.squared_norm)

    def _parts(self) -> dict[str, Tensor]:
        return {"factor": self.factor, "blocks": self.blocks, "null": self.null}

    def _tensors(self) -> list[Tensor]:
        return [*self.stiffness.parts(), self.factor, self.null]

    def _concatenate(self, others: Sequence[Cometric]) -> Cometric:
        if not all(isinstance(other, SparseCometric) for other in others):
            return super()._concatenate(others)
        tensors = [cast(SparseCometric, piece)._tensors() for piece in (self, *others)]
        *stiffness_parts, factor, null = map(torch.cat, zip(*tensors, strict=True))
        return SparseCometric(Stiffness(*stiffness_parts), factor, null)

    @torch.no_grad()
    def _group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        _, chunk = next(self._chunks(needs_dense=False))
        if chunk.is_dense:
            return super()._group_traces(points, groups)
        return chunk.group_traces(points, groups).to(self.factor.dtype)

    def _eigen(self, count: int, vectors: bool = True) -> tuple[Tensor, Tensor]:
        dim = self.shape[1]
        whole_spectrum = dim <= _DENSE_EIGEN_DIM or not is_few(count, dim)
        vector_rows = dim if vectors else 0

        def values_above_vectors(chunk: Compliance) -> Tensor:
            values, columns = chunk.eigen(dim if whole_spectrum else count, self.factor.dtype)
            return torch.cat([values[:, None, :count], columns[:, :vector_rows, :count]], 1)

        stacked = self._map(values_above_vectors, needs_dense=whole_spectrum)
        return stacked[:, 0].clamp(min=0), stacked[:, 1:]

    @functools.cached_property
    def _cached_compliance(self) -> Compliance:
        return Compliance(self.stiffness, self.factor, self.null, dense=_is_small(self.shape[1]))

    def _chunks(self, needs_dense: bool) -> Iterator[tuple[slice, Compliance]]:
        """Cut the conformations into chunks of bounded memory, and yield each with its slice.

        Only the dense route has a gradient. If there is a single chunk and nothing requires a
        gradient, its factorisation is kept for later calls.
        """
        conformations, dim = self.shape
        step = chunk_points(dim)
        small = _is_small(dim)
        requires_grad = any(tensor.requires_grad for tensor in self._tensors())
        dense = needs_dense or small or (requires_grad and torch.is_grad_enabled())
        if dense:
            shape = (_DENSE_COPIES, dim, dim)
            check_size(shape, "Γ with its gradient or as a matrix", "Select fewer atoms")
        if conformations <= step and not requires_grad and dense == small:
            yield slice(None), self._cached_compliance
            return
        for start in range(0, conformations, step):
            rows = slice(start, start + step)
            part = self._rows(rows)
            yield rows, Compliance(part.stiffness, part.factor, part.null, dense=dense)

    def _map(self, work: Callable[[Compliance], Tensor], needs_dense: bool = False) -> Tensor:
        """Concatenate the results of ``work`` on each chunk."""
        chunks = self._chunks(needs_dense)
        return torch.cat([work(chunk).to(self.factor.dtype) for _, chunk in chunks])

    def _map_rows(self, work: Callable[[Compliance, Tensor], Tensor], rows: Tensor) -> Tensor:
        """Concatenate the results of ``work`` on each chunk and its part of ``rows``."""
        chunks = self._chunks(needs_dense=rows.requires_grad and torch.is_grad_enabled())
        results = [work(chunk, rows[part].double()).to(rows.dtype) for part, chunk in chunks]
        return torch.cat(results)
