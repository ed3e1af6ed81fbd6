"""The carré du champ of the coordinates at a set of points."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_tensor, check_size, full_precision
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.metric.dimension import effective_dimension, has_gap, widest_gap
from pyg_diffgeo.metric.eigen import eigh_descending, fix_signs, leading_subspace

_DENSE_EIGEN_DIM = 128  # up to here a dense eigensolver beats iteration
_GROUP_ENTRIES = 2**22  # of the vectors that Γ is applied to at once
_DENSE_ENTRIES = 2**24  # matrix entries formed at once when a dense eigensolver is needed


@dataclass(frozen=True, eq=False, repr=False)
class Cometric:
    r"""Γ at M points of $R^D$, without D×D matrices.

    $$
    \Gamma = P (U^T U + B + c I) P, \qquad P = I - Q^T Q
    $$

    Args:
        factor: U, ``[M, r, D]``.
        floor: c, ``[M]``, not negative.
        blocks: the positive semi-definite diagonal blocks of B, ``[M, n, b, b]`` with n·b = D.
        null: Q, ``[M, q, D]``: directions that Γ annihilates. Rows are orthonormal, or zero.

    Example:
        >>> gamma = Cometric(torch.tensor([[[2.0, 0.0, 0.0], [0.0, 1.5, 0.0]]]))
        >>> gamma.spectrum(), gamma.dimension()
        (tensor([[4.0000, 2.2500, 0.0000]]), tensor([2]))
    """

    factor: Tensor
    floor: Tensor | None = None
    blocks: Tensor | None = None
    null: Tensor | None = None

    def __post_init__(self) -> None:
        for name, part in self._parts().items():
            object.__setattr__(self, name, as_tensor(part, name))
        if self.factor.dim() != 3:
            raise InputError(f"factor must have shape [M, r, D], not {list(self.factor.shape)}.")
        points, dim = self.shape
        size = 1 if self.blocks is None else self.blocks.shape[-1]
        expected = {
            "floor": [points],
            "blocks": [points, dim // size if dim % size == 0 else dim / size, size, size],
            "null": [points, *(() if self.null is None else self.null.shape[1:2]), dim],
        }
        for name, part in self._parts().items():
            if name in expected and list(part.shape) != expected[name]:
                raise InputError(
                    f"{name} must have shape {expected[name]} to match a factor of shape "
                    f"{list(self.factor.shape)}, but has shape {list(part.shape)}."
                )

    @classmethod
    def from_dense(cls, matrices: Array) -> Cometric:
        """Wrap positive semi-definite matrices ``[M, D, D]``; the leanest form when D is small."""
        dense = as_float(matrices, "matrices")
        if dense.dim() != 3 or dense.shape[1] != dense.shape[2]:
            raise InputError(f"matrices must have shape [M, D, D], not {list(dense.shape)}.")
        return cls(dense[:, :0], blocks=dense[:, None])

    @property
    def shape(self) -> tuple[int, int]:
        """The number of points M, and of coordinates D."""
        return len(self.factor), self.factor.shape[2]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | Array) -> Cometric:
        """Γ at some of the points."""
        rows = [index] if isinstance(index, int) else index
        return Cometric(**{name: part[rows] for name, part in self._parts().items()})

    def __mul__(self, scale: float | Tensor) -> Cometric:
        """Γ times a positive number, or times one number per point."""
        each = torch.as_tensor(scale, dtype=self.factor.dtype, device=self.factor.device).view(-1)
        floor = None if self.floor is None else self.floor * each
        blocks = None if self.blocks is None else self.blocks * each[:, None, None, None]
        return Cometric(self.factor * each.sqrt()[:, None, None], floor, blocks, self.null)

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={list(part.shape)}" for name, part in self._parts().items())
        return f"Cometric({parts})"

    def to(self, target: torch.dtype | torch.device | str) -> Cometric:
        """The same Γ in another precision or on another device."""
        return Cometric(**{name: part.to(target) for name, part in self._parts().items()})

    @full_precision
    def dense(self) -> Tensor:
        """The matrices themselves, ``[M, D, D]``."""
        points, dim = self.shape
        check_size((points, dim, dim), "Γ as matrices", "Use apply, spectrum or tangents")
        matrix = self.factor.mT @ self.factor
        if self.blocks is not None:
            place = torch.eye(self.blocks.shape[1]).to(matrix)[:, None, :, None]
            matrix = matrix + (self.blocks[:, :, :, None] * place).reshape(points, dim, dim)
        if self.floor is not None:
            matrix = matrix + self.floor[:, None, None] * torch.eye(dim).to(matrix)
        if self.null is not None:
            matrix = self._project(self._project(matrix).mT)
            matrix = (matrix + matrix.mT) / 2
        return matrix

    @full_precision
    def apply(self, v: Array) -> Tensor:
        """Γv, for one vector per point ``[M, D]`` or several as columns ``[M, D, S]``."""
        rows, single = self._as_rows(v)
        result = self.to(rows.dtype)._multiply(rows)
        return result[:, 0] if single else result.mT

    @full_precision
    def solve(self, v: Array, damping: float = 0.0) -> Tensor:
        """(Γ + damping·P)⁺v, shaped as in ``apply``.

        Without damping this is the pseudo-inverse: the part of v outside Γ's range is dropped.
        """
        rows, single = self._as_rows(v)
        damped = self.to(rows.dtype)._damped(as_positive(damping, "damping", zero=True))
        if damped._is_definite():
            result = damped.to(torch.float64)._woodbury(rows.double())[0].to(rows.dtype)
        else:
            rank = self.factor.shape[1 if self.blocks is None and damped.floor is None else 2]
            values, vectors = damped._eigen(max(1, min(rank, rows.shape[-1])))
            noise = 4 * rows.shape[-1] ** 0.5 * torch.finfo(self.factor.dtype).eps
            kept = values > noise * values[:, :1]
            inverse = kept / torch.where(kept, values, 1.0)
            result = (rows @ vectors * inverse[:, None]) @ vectors.mT
        return result[:, 0] if single else result.mT

    @full_precision
    def spectrum(self, count: int | None = None) -> Tensor:
        """Eigenvalues, largest first: all D of them, or the top ``count``. ``[M, count]``."""
        dim = self.shape[1]
        count = dim if count is None else as_count(count, "count", most=dim)
        return self._eigen(count, vectors=False)[0]

    @full_precision
    def tangents(self, d: int) -> Tensor:
        """The top ``d`` eigenvectors as orthonormal columns, ``[M, D, d]``."""
        return fix_signs(self._eigen(as_count(d, "d", most=self.shape[1]))[1])

    def dimension(self) -> Tensor:
        """The number of eigenvalues before the widest gap in their square roots, ``[M]``.

        Square roots are step lengths, which sampling noise spreads less than it does variances.
        The answer is 0 where Γ vanishes. It warns if the spectrum has no gap at most points.
        """
        spectrum = self.spectrum().detach()
        dimension = widest_gap(spectrum.sqrt())[0] * (spectrum[:, 0] > 0)
        smooth = spectrum[~has_gap(spectrum, dimension)]
        if 2 * len(smooth) > len(self):
            shared = effective_dimension(smooth.sum(1), smooth.square().sum(1)).median()
            warnings.warn(
                f"Γ's spectrum has no gap at {len(smooth)} of {len(self)} points, so the dimension "
                f"there means little. About {float(shared):.0f} directions share the variance. "
                "Look at spectrum(), or try another scale.",
                DiffGeoWarning,
                stacklevel=2,
            )
        return dimension

    def diagonal(self) -> Tensor:
        """The variance of each coordinate, ``[M, D]``."""
        return self.diagonal_blocks().flatten(1)

    @full_precision
    def diagonal_blocks(self, size: int = 1) -> Tensor:
        """Γ's diagonal blocks, ``[M, D / size, size, size]``; with 3, each atom's own motion."""
        points, dim = self.shape
        if dim % as_count(size, "size"):
            raise InputError(f"size must divide the {dim} coordinates, but is {size}.")

        def products(left: Tensor, right: Tensor) -> Tensor:
            shape = (dim // size, size)
            return torch.einsum(
                "mrai,mraj->maij", left.unflatten(2, shape), right.unflatten(2, shape)
            )

        factor = self._project(self.factor)
        result = products(factor, factor)
        if self.floor is not None:
            result = result + self.floor[:, None, None, None] * torch.eye(size).to(result)
        if self.blocks is not None:
            width = self.blocks.shape[-1]
            index = torch.arange(dim, device=result.device).view(-1, size)
            row, column = index[:, :, None], index[:, None, :]
            entries = self.blocks[:, row // width, row % width, column % width]
            result = result + entries * (row // width == column // width)
        if self.null is not None:  # P L P = L − QᵀW − WᵀQ, with W = QL − (Q L Qᵀ)Q / 2
            image = self._local(self.null)
            cross = products(self.null, image - image @ self.null.mT @ self.null / 2)
            result = result - cross - cross.mT
        return result.reshape(points, -1, size, size)

    @full_precision
    def squared_norm(self) -> Tensor:
        """The squared Frobenius norm of Γ, ``[M]``, at a cost linear in D."""
        factor = self._project(self.factor)
        total = (factor @ factor.mT).square().sum((1, 2))
        if self.blocks is None and self.floor is None:
            return total
        total = total + 2 * (factor * self._local(factor)).sum((1, 2))
        total = total + self._local_blocks().square().sum((1, 2, 3))
        if self.null is not None:
            image = self._local(self.null)
            total = total - 2 * image.square().sum((1, 2))
            total = total + (image @ self.null.mT).square().sum((1, 2))
        return total

    @full_precision
    def gaussian_nll(self, v: Array, damping: float = 0.0) -> Tensor:
        """½ log det C + ½ vᵀC⁻¹v for C = Γ + damping·I, outside the ``null`` directions. ``[M]``.

        Takes one vector per point, ``[M, D]``. The cost is linear in D.
        """
        rows, single = self._as_rows(v)
        if not single:
            raise InputError("v must hold one vector per point, shape [M, D].")
        damped = self.to(torch.float64)._damped(as_positive(damping, "damping", zero=True))
        if not damped._is_definite():
            raise InputError(
                "Γ may be singular here, so it has no likelihood. Give a (larger) damping."
            )
        solution, log_det = damped._woodbury(rows.double())
        return ((log_det + (rows * solution).sum((1, 2))) / 2).to(rows.dtype)

    def _parts(self) -> dict[str, Tensor]:
        return {name: part for name, part in vars(self).items() if part is not None}

    def _joined(self, others: Sequence[Cometric]) -> Cometric:
        parts = [piece._parts() for piece in (self, *others)]
        return Cometric(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    def _group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        count, dim, parts = int(groups.max()) + 1, self.shape[1], []
        members = self.factor.new_zeros(dim // 3, count)
        members.index_put_((points, groups), members.new_ones(()), accumulate=True)
        for some in members.split(max(1, _GROUP_ENTRIES // (3 * dim)), 1):
            columns = torch.kron(some.contiguous(), torch.eye(3).to(some))
            image = self.apply(columns[None])[0].reshape(dim // 3, 3, -1, 3)
            traces = image.diagonal(dim1=1, dim2=3).sum(2)[points]
            parts.append(traces.new_zeros(count, some.shape[1]).index_add_(0, groups, traces))
        return torch.cat(parts, 1)

    def _as_rows(self, v: Array) -> tuple[Tensor, bool]:
        vectors = as_float(v, "v").to(self.factor.device)
        shape = list(self.shape)
        if vectors.dim() not in (2, 3) or list(vectors.shape[:2]) != shape:
            raise InputError(
                f"v must have shape {shape}, or that with columns behind it, but has shape "
                f"{list(vectors.shape)}. Flatten each point's vector."
            )
        return (vectors[:, None], True) if vectors.dim() == 2 else (vectors.mT, False)

    def _damped(self, damping: float) -> Cometric:
        if damping == 0:
            return self
        floor = self.factor.new_zeros(len(self)) if self.floor is None else self.floor
        return replace(self, floor=floor + damping)

    def _project(self, rows: Tensor) -> Tensor:
        return rows if self.null is None else rows - rows @ self.null.mT @ self.null

    def _local_blocks(self) -> Tensor:
        """B + cI as blocks."""
        points, dim = self.shape
        blocks = self.factor.new_zeros(points, dim, 1, 1) if self.blocks is None else self.blocks
        if self.floor is None:
            return blocks
        return blocks + self.floor[:, None, None, None] * torch.eye(blocks.shape[-1]).to(blocks)

    def _local(self, rows: Tensor) -> Tensor:
        result = 0 * rows if self.blocks is None else _times_blocks(rows, self.blocks)
        return result if self.floor is None else result + self.floor[:, None, None] * rows

    def _multiply(self, rows: Tensor) -> Tensor:
        rows = self._project(rows)
        return self._project(rows @ self.factor.mT @ self.factor + self._local(rows))

    def _is_definite(self) -> bool:
        """Whether B + cI is safely invertible, as ``_woodbury`` needs."""
        if self.blocks is None:
            return self.floor is not None and bool((self.floor > 0).all())
        blocks = self._local_blocks().detach()
        size = blocks.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
        margin = 8 * torch.finfo(blocks.dtype).eps * size * torch.eye(blocks.shape[-1]).to(blocks)
        return not bool(torch.linalg.cholesky_ex(blocks - margin).info.any())

    def _woodbury(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Γ⁺ applied to rows, and log det Γ on its range.

        A null direction acts as a row of the factor with infinite variance, so it enters the
        capacitance matrix without the 1 on the diagonal.
        """
        blocks = self._local_blocks()
        scalars = blocks.shape[-1] == 1  # LAPACK would take them one at a time
        lower = blocks.sqrt() if scalars else torch.linalg.cholesky(blocks)
        inverse = 1 / blocks if scalars else torch.cholesky_inverse(lower)
        low, ones = self.factor, torch.ones_like(self.factor[..., 0])
        if self.null is not None:
            low = torch.cat([low, self.null], 1)
            ones = torch.cat([ones, (self.null.detach().square().sum(-1) < 0.5).to(ones)], 1)
        scaled = _times_blocks(low, inverse)
        root = torch.linalg.cholesky(torch.diag_embed(ones) + scaled @ low.mT)
        correction = torch.cholesky_solve(scaled @ rows.mT, root).mT @ scaled
        pivots = torch.cat([x.diagonal(dim1=-2, dim2=-1).flatten(1) for x in (lower, root)], 1)
        return _times_blocks(rows, inverse) - correction, 2 * pivots.log().sum(1)

    def _eigen(self, count: int, vectors: bool = True) -> tuple[Tensor, Tensor]:
        """Top eigenvalues ``[M, count]`` and vectors ``[M, D, count]``, by the cheapest route."""
        _, rank, dim = self.factor.shape
        if self.blocks is None and (self.floor is None or self.null is None) and rank < dim:
            return self._eigen_from_gram(count, vectors)
        if dim > _DENSE_EIGEN_DIM and count <= dim // 16:
            basis = leading_subspace(self._multiply, self.factor, dim, count, self.factor.dtype)
            values, mixing = eigh_descending(basis @ self._multiply(basis).mT)
            return values[:, :count].clamp(min=0), basis.mT @ mixing[..., :count]
        step = max(1, _DENSE_ENTRIES // dim**2)
        pieces = []
        for start in range(0, max(len(self), 1), step):
            values, columns = eigh_descending(self[start : start + step].dense())
            pieces.append((values[:, :count], columns[..., : count if vectors else 0].clone()))
        return torch.cat([p[0] for p in pieces]).clamp(min=0), torch.cat([p[1] for p in pieces])

    def _eigen_from_gram(self, count: int, vectors: bool) -> tuple[Tensor, Tensor]:
        factor = self._project(self.factor)
        values, mixing = eigh_descending(factor @ factor.mT)
        missing = max(0, count - factor.shape[1])
        values = torch.nn.functional.pad(values[:, :count].clamp(min=0), (0, missing))
        shifted = values if self.floor is None else values + self.floor[:, None]
        if not vectors:
            return shifted, factor[:, :0].mT
        # Beyond Γ's rank any orthonormal completion will do; fixed random columns give one.
        columns = torch.nn.functional.pad(factor.mT @ mixing[..., :count], (0, missing))
        filler = torch.randn(columns.shape[1:], generator=torch.Generator().manual_seed(0))
        real = values > torch.finfo(values.dtype).eps * values[:, :1]
        return shifted, torch.linalg.qr(torch.where(real[:, None], columns, filler.to(columns))).Q


def concatenate(pieces: list[Cometric]) -> Cometric:
    """Join cometrics of one form along their points."""
    return pieces[0] if len(pieces) == 1 else pieces[0]._joined(pieces[1:])


def group_traces(gamma: Cometric, atoms: Tensor, groups: Tensor) -> Tensor:
    """Σ Γ(a, b) over the atoms of two groups and the three axes, ``[R, R]``, at one conformation.

    Each of ``atoms`` belongs to its one of ``groups``, and counts as often as it is listed.
    """
    return gamma._group_traces(atoms.to(gamma.factor.device), groups.to(gamma.factor.device))


def _times_blocks(rows: Tensor, blocks: Tensor) -> Tensor:
    """Rows ``[M, s, D]`` times a block-diagonal matrix."""
    if blocks.shape[-1] == 1:
        return rows * blocks[:, None, :, 0, 0]
    split = rows.unflatten(2, blocks.shape[1:3]).transpose(1, 2)
    return (split @ blocks).transpose(1, 2).flatten(2)


@runtime_checkable
class CometricField(Protocol):
    """Anything that gives Γ at any points: a kernel, a trained model or an exact answer."""

    def cometric(self, x: Array, /) -> Cometric:
        """Γ at the points ``x``, one per row."""
        ...
