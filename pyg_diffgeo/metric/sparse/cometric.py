"""The form of Γ that is known by a sparse inverse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, check_size, full_precision
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric.cometric import Cometric
from pyg_diffgeo.metric.sparse._compliance import Compliance
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

DENSE_POINTS = 500  # above this, a sparse factorisation is the faster one
_CHUNK_ENTRIES = 2**21  # of dense matrices at once
_DENSE_EIGEN_DIM = 400


def chunk_points(dim: int) -> int:
    """How many conformations are factored at once. The local terms cost as 600 more columns do."""
    return max(1, _CHUNK_ENTRIES // (dim * max(dim, 600))) if dim <= 3 * DENSE_POINTS else 1


class SparseCometric(Cometric):
    """Γ = G⁻¹ + P UᵀU P, where G is inverted among the displacements that P keeps.

    A molecule has a few soft directions, which U holds, and hundreds of stiff ones, which G holds.
    Large molecules get no D×D matrix, unless a gradient or the whole spectrum is asked for.
    """

    stiffness: Stiffness
    null: Tensor

    def __new__(cls, *arguments: Any, **parts: Any) -> Any:
        """``dataclasses.replace`` passes the parts of a plain ``Cometric``, and gets one."""
        if "blocks" in parts:
            return Cometric(*arguments, **parts)
        return super().__new__(cls)

    def __init__(self, stiffness: Stiffness, factor: Tensor, null: Tensor) -> None:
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
        each = torch.as_tensor(scale, dtype=self.factor.dtype, device=self.factor.device).view(-1)
        factor = self.factor * each.sqrt()[:, None, None]
        return SparseCometric(self.stiffness.times(1 / each), factor, self.null)

    def __repr__(self) -> str:
        return f"SparseCometric(shape={list(self.shape)}, rank={self.factor.shape[1]})"

    def to(self, target: torch.dtype | torch.device | str) -> Cometric:
        return SparseCometric(*(x.to(target) for x in (self.stiffness, self.factor, self.null)))  # type: ignore[arg-type]

    def among(self, pos: Tensor, points: Tensor, variance: Tensor) -> SparseCometric:
        """As the ``points`` of ``pos``, whose others move alone with this ``variance`` per axis."""

        def placed(rows: Tensor) -> Tensor:
            whole = rows.new_zeros(*rows.shape[:2], pos.shape[1], 3)
            return whole.index_copy(2, points, rows.unflatten(2, (-1, 3))).flatten(2)

        stiffness = self.stiffness.among(pos, points, 1 / variance)
        return SparseCometric(stiffness, placed(self.factor), placed(self.null))

    def _parts(self) -> dict[str, Tensor]:
        return {"factor": self.factor, "blocks": self.blocks, "null": self.null}

    def _joined(self, others: Sequence[Cometric]) -> Cometric:
        if not all(isinstance(other, SparseCometric) for other in others):
            return super()._joined(others)
        rows = [[*x.stiffness.parts(), x.factor, x.null] for x in (self, *others)]  # type: ignore[attr-defined]
        *parts, factor, null = map(torch.cat, zip(*rows, strict=True))
        return SparseCometric(Stiffness(*parts), factor, null)

    @functools.cached_property
    def _kept(self) -> Compliance:
        dense = self.shape[1] <= 3 * DENSE_POINTS
        return Compliance(self.stiffness, self.factor, self.null, dense)

    def _pieces(self, dense: bool) -> Iterator[tuple[slice, Compliance]]:
        """Parts of a bounded size. A single one keeps its factors, unless it has a gradient."""
        points, dim = self.shape
        tracked = any(x.requires_grad for x in (*self.stiffness.parts(), self.factor, self.null))
        small, step = dim <= 3 * DENSE_POINTS, chunk_points(dim)
        dense = dense or small or (tracked and torch.is_grad_enabled())
        if dense:
            check_size((8, dim, dim), "Γ with its gradient or as a matrix", "Select fewer atoms")
        if points <= step and not tracked and dense == small:
            yield slice(None), self._kept
            return
        for start in range(0, points, step):
            part = self._rows(slice(start, start + step))
            yield (
                slice(start, start + step),
                Compliance(part.stiffness, part.factor, part.null, dense),
            )

    def _each(self, work: Callable[[Compliance], Tensor], dense: bool = False) -> Tensor:
        return torch.cat([work(piece).to(self.factor.dtype) for _, piece in self._pieces(dense)])

    def _on_rows(self, work: Callable[[Compliance, Tensor], Tensor], rows: Tensor) -> Tensor:
        pieces = self._pieces(rows.requires_grad and torch.is_grad_enabled())
        return torch.cat([work(piece, rows[at].double()).to(rows.dtype) for at, piece in pieces])

    @full_precision
    def dense(self) -> Tensor:
        check_size((*self.shape, self.shape[1]), "Γ as matrices", "Use apply, spectrum or tangents")
        return self._each(lambda piece: (piece.dense + piece.dense.mT) / 2, dense=True)

    @full_precision
    def apply(self, v: Array) -> Tensor:
        rows, single = self._as_rows(v)
        result = self._on_rows(Compliance.multiply, rows)
        return result[:, 0] if single else result.mT

    @full_precision
    def color(self, noise: Tensor) -> Tensor:
        """White noise ``[M, s, D + rank]`` turned into samples ``[M, s, D]`` of covariance Γ."""
        return self._on_rows(Compliance.color, noise)

    @full_precision
    def solve(self, v: Array, damping: float = 0.0) -> Tensor:
        (rows, single), damping = self._as_rows(v), as_positive(damping, "damping", zero=True)
        result = self._on_rows(lambda piece, part: piece.solve(part, damping)[0], rows)
        return result[:, 0] if single else result.mT

    @full_precision
    def gaussian_nll(self, v: Array, damping: float = 0.0) -> Tensor:
        (rows, single), damping = self._as_rows(v), as_positive(damping, "damping", zero=True)
        if not single:
            raise InputError("v must hold one vector per point, shape [M, D].")
        return self._on_rows(lambda piece, part: piece.nll(part, damping), rows)[:, 0]

    @full_precision
    def diagonal_blocks(self, size: int = 1) -> Tensor:
        if as_count(size, "size") not in (1, 3):
            return Cometric.from_dense(self.dense()).diagonal_blocks(size)
        blocks = self._each(lambda piece: piece.blocks)
        if size == 3:
            return blocks
        # A planar molecule of three atoms has variances of 0, which rounding can make negative.
        return blocks.diagonal(dim1=2, dim2=3).reshape(len(self), -1, 1, 1).clamp(min=0)

    @full_precision
    def squared_norm(self) -> Tensor:
        return self._each(Compliance.squared_norm)

    @torch.no_grad()
    def _group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        _, piece = next(self._pieces(dense=False))
        if piece.is_dense:
            return super()._group_traces(points, groups)
        return piece.group_traces(points, groups).to(self.factor.dtype)

    def _eigen(self, count: int, vectors: bool = True) -> tuple[Tensor, Tensor]:
        dim = self.shape[1]
        whole = dim <= _DENSE_EIGEN_DIM or count > dim // 16

        def pairs(piece: Compliance) -> Tensor:
            """The values as a first row, above the vectors."""
            values, columns = piece.eigen(dim if whole else count, self.factor.dtype)
            return torch.cat([values[:, None, :count], columns[:, : dim * vectors, :count]], 1)

        found = self._each(pairs, whole)
        return found[:, 0].clamp(min=0), found[:, 1:]
