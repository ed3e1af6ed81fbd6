"""The cometric Γ at a set of points, stored as a low-rank plus a block-diagonal matrix.

Γ is the carré du champ of the coordinates: the covariance of a small step of a diffusion, divided
by twice the step's duration. On a manifold it tends to the projector onto the tangent space.

Public methods take several vectors as columns ``[M, D, S]``. Private ones take them as rows
``[M, S, D]``, and call B + cI the local part of Γ.
"""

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
from pyg_diffgeo.metric.eigen import eigh_descending, fix_signs, is_few, leading_subspace

_DENSE_EIGEN_DIM = 128  # up to here a dense eigensolver beats iteration
_GROUP_ENTRIES = 2**22  # entries of the indicator vectors that Γ is applied to at once
_DENSE_ENTRIES = 2**24  # matrix entries formed at once when a dense eigensolver is needed
_RANK_TOLERANCE = 4  # times √D·eps: an eigenvalue below this share of the top one is rounding
_DEFINITE_MARGIN = 8  # times eps and a block's trace: its eigenvalues must be above this


@dataclass(frozen=True, eq=False, repr=False)
class Cometric:
    r"""The cometric Γ at M points of $R^D$, stored in factors and not as D×D matrices.

    $$
    \Gamma = P (U^T U + B + c I) P, \qquad P = I - Q^T Q
    $$

    Args:
        factor: U, ``[M, r, D]``.
        floor: c, ``[M]``, not negative.
        blocks: the positive semi-definite diagonal blocks of B, ``[M, n, b, b]`` with n·b = D.
        null: Q, ``[M, q, D]``: directions that Γ annihilates. Rows are orthonormal, or zero.

    Examples:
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
        self._check_shapes()

    def _check_shapes(self) -> None:
        if self.factor.dim() != 3:
            raise InputError(f"factor must have shape [M, r, D], not {list(self.factor.shape)}.")
        points, dim = self.shape
        size = 1 if self.blocks is None else self.blocks.shape[-1]
        # If the blocks cannot tile D, no shape matches, and the message shows the fraction.
        block_count = dim // size if dim % size == 0 else dim / size
        null_count = () if self.null is None else self.null.shape[1:2]
        expected = {
            "floor": [points],
            "blocks": [points, block_count, size, size],
            "null": [points, *null_count, dim],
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
        scales = self._as_scales(scale)
        floor = None if self.floor is None else self.floor * scales
        blocks = None if self.blocks is None else self.blocks * scales[:, None, None, None]
        return Cometric(self.factor * scales.sqrt()[:, None, None], floor, blocks, self.null)

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={list(part.shape)}" for name, part in self._parts().items())
        return f"Cometric({parts})"

    def to(self, target: torch.dtype | torch.device | str) -> Cometric:
        """The same Γ in another precision or on another device."""
        return Cometric(**{name: part.to(target) for name, part in self._parts().items()})

    @full_precision
    def dense(self) -> Tensor:
        """Γ as dense matrices, ``[M, D, D]``."""
        points, dim = self.shape
        check_size((points, dim, dim), "Γ as matrices", "Use apply, spectrum or tangents")
        matrix = self.factor.mT @ self.factor
        if self.blocks is not None:
            on_diagonal = torch.eye(self.blocks.shape[1]).to(matrix)[:, None, :, None]
            matrix = matrix + (self.blocks[:, :, :, None] * on_diagonal).reshape(points, dim, dim)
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
        """Solve for (Γ + damping·P)⁺v, with shapes as in ``apply``.

        Without damping this is the pseudo-inverse: the part of v outside Γ's range is dropped.
        """
        rows, single = self._as_rows(v)
        damped = self.to(rows.dtype)._damped(as_positive(damping, "damping", zero=True))
        if damped._is_definite():
            solution, _ = damped.to(torch.float64)._woodbury(rows.double())
            result = solution.to(rows.dtype)
        else:
            result = damped._pseudo_inverse(rows, precision=self.factor.dtype)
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
        """Estimate the intrinsic dimension at each point, ``[M]``.

        It is the number of eigenvalues before the widest gap in their square roots. Square roots
        are step lengths, which sampling noise spreads less than it does variances. The answer is 0
        where Γ vanishes. It warns if the spectrum has no gap at most points.
        """
        spectrum = self.spectrum().detach()
        before_gap, _ = widest_gap(spectrum.sqrt())
        dimension = before_gap * (spectrum[:, 0] > 0)
        gapless = spectrum[~has_gap(spectrum, dimension)]
        if 2 * len(gapless) > len(self):
            effective = effective_dimension(gapless.sum(1), gapless.square().sum(1)).median()
            warnings.warn(
                f"Γ's spectrum has no gap at {len(gapless)} of {len(self)} points, so the "
                f"dimension there means little. About {float(effective):.0f} directions share the "
                "variance. Look at spectrum(), or try another scale.",
                DiffGeoWarning,
                stacklevel=2,
            )
        return dimension

    def diagonal(self) -> Tensor:
        """The variance of each coordinate, ``[M, D]``."""
        return self.diagonal_blocks().flatten(1)

    @full_precision
    def diagonal_blocks(self, size: int = 1) -> Tensor:
        """Γ's diagonal blocks, ``[M, D / size, size, size]``.

        For a molecule and ``size=3``, each block is the covariance of one atom's step.
        """
        points, dim = self.shape
        if dim % as_count(size, "size"):
            raise InputError(f"size must divide the {dim} coordinates, but is {size}.")

        factor = self._project(self.factor)
        result = _diagonal_blocks_of_product(factor, factor, size)
        if self.floor is not None:
            result = result + self.floor[:, None, None, None] * torch.eye(size).to(result)
        if self.blocks is not None:
            result = result + _resized_blocks(self.blocks, size)
        if self.null is not None:
            # With L the local part, P L P = L − QᵀW − WᵀQ, where W = QL − (Q L Qᵀ)Q / 2.
            image = self._multiply_local(self.null)
            w = image - image @ self.null.mT @ self.null / 2
            cross = _diagonal_blocks_of_product(self.null, w, size)
            result = result - cross - cross.mT
        return result.reshape(points, -1, size, size)

    @full_precision
    def squared_norm(self) -> Tensor:
        """The squared Frobenius norm of Γ, ``[M]``, at a cost linear in D."""
        factor = self._project(self.factor)
        total = (factor @ factor.mT).square().sum((1, 2))
        if self.blocks is None and self.floor is None:
            return total
        total = total + 2 * (factor * self._multiply_local(factor)).sum((1, 2))
        total = total + self._local_blocks().square().sum((1, 2, 3))
        if self.null is not None:
            image = self._multiply_local(self.null)
            total = total - 2 * image.square().sum((1, 2))
            total = total + (image @ self.null.mT).square().sum((1, 2))
        return total

    @full_precision
    def gaussian_nll(self, v: Array, damping: float = 0.0) -> Tensor:
        """The Gaussian negative log-likelihood ``[M]`` of one vector per point, ``[M, D]``.

        It is ½ log det C + ½ vᵀC⁻¹v for C = Γ + damping·I, outside the ``null`` directions. The
        cost is linear in D.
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
        """The constructor's arguments that are not None, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def _concatenate(self, others: Sequence[Cometric]) -> Cometric:
        parts = [piece._parts() for piece in (self, *others)]
        return Cometric(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    def _group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        """Compute ``group_traces`` by applying Γ to each group's indicator along each axis."""
        group_count = int(groups.max()) + 1
        dim = self.shape[1]
        membership = self.factor.new_zeros(dim // 3, group_count)
        membership.index_put_((points, groups), membership.new_ones(()), accumulate=True)
        sums = []
        for chunk in membership.split(max(1, _GROUP_ENTRIES // (3 * dim)), 1):
            indicators = torch.kron(chunk.contiguous(), torch.eye(3).to(chunk))
            image = self.apply(indicators[None])[0].reshape(dim // 3, 3, -1, 3)
            traces = image.diagonal(dim1=1, dim2=3).sum(2)[points]
            sums.append(traces.new_zeros(group_count, chunk.shape[1]).index_add_(0, groups, traces))
        return torch.cat(sums, 1)

    def _as_scales(self, scale: float | Tensor) -> Tensor:
        """A number as a tensor ``[1]``, or one number per point as ``[M]``."""
        return torch.as_tensor(scale, dtype=self.factor.dtype, device=self.factor.device).view(-1)

    def _as_rows(self, v: Array) -> tuple[Tensor, bool]:
        """A caller's vectors as rows ``[M, S, D]``, and whether they had the shape ``[M, D]``."""
        vectors = as_float(v, "v").to(self.factor.device)
        shape = list(self.shape)
        if vectors.dim() not in (2, 3) or list(vectors.shape[:2]) != shape:
            raise InputError(
                f"v must have shape {shape}, or that with columns behind it, but has shape "
                f"{list(vectors.shape)}. Flatten each point's vector."
            )
        single = vectors.dim() == 2
        rows = vectors[:, None] if single else vectors.mT
        return rows, single

    def _damped(self, damping: float) -> Cometric:
        """Γ + damping·P."""
        if damping == 0:
            return self
        floor = self.factor.new_zeros(len(self)) if self.floor is None else self.floor
        return replace(self, floor=floor + damping)

    def _project(self, rows: Tensor) -> Tensor:
        """Apply P, which removes the null directions."""
        return rows if self.null is None else rows - rows @ self.null.mT @ self.null

    def _local_blocks(self) -> Tensor:
        """B + cI as blocks ``[M, n, b, b]``."""
        points, dim = self.shape
        blocks = self.factor.new_zeros(points, dim, 1, 1) if self.blocks is None else self.blocks
        if self.floor is None:
            return blocks
        return blocks + self.floor[:, None, None, None] * torch.eye(blocks.shape[-1]).to(blocks)

    def _multiply_local(self, rows: Tensor) -> Tensor:
        """Apply B + cI."""
        result = 0 * rows if self.blocks is None else _times_blocks(rows, self.blocks)
        return result if self.floor is None else result + self.floor[:, None, None] * rows

    def _multiply(self, rows: Tensor) -> Tensor:
        """Apply Γ."""
        rows = self._project(rows)
        return self._project(rows @ self.factor.mT @ self.factor + self._multiply_local(rows))

    def _is_definite(self) -> bool:
        """Whether B + cI is safely invertible, as ``_woodbury`` needs."""
        if self.blocks is None:
            return self.floor is not None and bool((self.floor > 0).all())
        blocks = self._local_blocks().detach()
        traces = blocks.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
        identity = torch.eye(blocks.shape[-1]).to(blocks)
        margin = _DEFINITE_MARGIN * torch.finfo(blocks.dtype).eps * traces * identity
        return not bool(torch.linalg.cholesky_ex(blocks - margin).info.any())

    def _woodbury(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Γ⁺ applied to rows, and log det Γ on its range, by the Woodbury identity.

        A null direction acts as a row of the factor with infinite variance, so it enters the
        capacitance matrix without the 1 on the diagonal.
        """
        blocks = self._local_blocks()
        if blocks.shape[-1] == 1:  # LAPACK would take these scalars one at a time
            local_root = blocks.sqrt()
            local_inverse = 1 / blocks
        else:
            local_root = torch.linalg.cholesky(blocks)
            local_inverse = torch.cholesky_inverse(local_root)

        low_rank = self.factor
        diagonal = torch.ones_like(self.factor[..., 0])
        if self.null is not None:
            low_rank = torch.cat([low_rank, self.null], 1)
            diagonal = torch.cat([diagonal, is_zero_row(self.null).to(diagonal)], 1)

        scaled = _times_blocks(low_rank, local_inverse)
        capacitance_root = torch.linalg.cholesky(torch.diag_embed(diagonal) + scaled @ low_rank.mT)
        correction = torch.cholesky_solve(scaled @ rows.mT, capacitance_root).mT @ scaled
        roots = (local_root, capacitance_root)
        pivots = torch.cat([root.diagonal(dim1=-2, dim2=-1).flatten(1) for root in roots], 1)
        return _times_blocks(rows, local_inverse) - correction, 2 * pivots.log().sum(1)

    def _pseudo_inverse(self, rows: Tensor, precision: torch.dtype) -> Tensor:
        """Apply Γ⁺ through its eigenpairs, without those that are rounding in ``precision``."""
        _, rank, dim = self.factor.shape
        is_low_rank = self.blocks is None and self.floor is None
        count = min(rank, dim) if is_low_rank else dim
        values, vectors = self._eigen(max(1, count))
        rounding = _RANK_TOLERANCE * dim**0.5 * torch.finfo(precision).eps
        in_range = values > rounding * values[:, :1]
        inverse = in_range / torch.where(in_range, values, 1.0)
        return (rows @ vectors * inverse[:, None]) @ vectors.mT

    def _eigen(self, count: int, vectors: bool = True) -> tuple[Tensor, Tensor]:
        """Top eigenvalues ``[M, count]`` and vectors ``[M, D, count]``, by the cheapest route.

        Without ``vectors``, the second result may be empty.
        """
        _, rank, dim = self.factor.shape
        if self.blocks is None and (self.floor is None or self.null is None) and rank < dim:
            return self._eigen_from_gram(count, vectors)
        if dim > _DENSE_EIGEN_DIM and is_few(count, dim):
            return self._eigen_by_iteration(count)
        return self._eigen_from_dense(count, vectors)

    def _eigen_from_gram(self, count: int, vectors: bool) -> tuple[Tensor, Tensor]:
        """Use the r×r Gram matrix UUᵀ, which has the same nonzero eigenvalues as UᵀU."""
        factor = self._project(self.factor)
        values, coefficients = eigh_descending(factor @ factor.mT)
        beyond_rank = max(0, count - factor.shape[1])
        values = torch.nn.functional.pad(values[:, :count].clamp(min=0), (0, beyond_rank))
        shifted = values if self.floor is None else values + self.floor[:, None]
        if not vectors:
            return shifted, factor[:, :0].mT
        # Beyond Γ's rank any orthonormal completion will do; fixed random columns give one.
        columns = torch.nn.functional.pad(factor.mT @ coefficients[..., :count], (0, beyond_rank))
        filler = torch.randn(columns.shape[1:], generator=torch.Generator().manual_seed(0))
        in_range = values > torch.finfo(values.dtype).eps * values[:, :1]
        completed = torch.where(in_range[:, None], columns, filler.to(columns))
        return shifted, torch.linalg.qr(completed).Q

    def _eigen_by_iteration(self, count: int) -> tuple[Tensor, Tensor]:
        """Find the leading subspace without gradients, and diagonalise Γ in it (Rayleigh–Ritz)."""
        dim = self.shape[1]
        basis = leading_subspace(self._multiply, self.factor, dim, count, self.factor.dtype)
        values, coefficients = eigh_descending(basis @ self._multiply(basis).mT)
        return values[:, :count].clamp(min=0), basis.mT @ coefficients[..., :count]

    def _eigen_from_dense(self, count: int, vectors: bool) -> tuple[Tensor, Tensor]:
        """Diagonalise the dense matrices, a bounded number of points at a time."""
        step = max(1, _DENSE_ENTRIES // self.shape[1] ** 2)
        vector_count = count if vectors else 0
        top_values = []
        top_vectors = []
        for start in range(0, max(len(self), 1), step):
            values, columns = eigh_descending(self[start : start + step].dense())
            top_values.append(values[:, :count])
            top_vectors.append(columns[..., :vector_count].clone())  # a view would keep them all
        return torch.cat(top_values).clamp(min=0), torch.cat(top_vectors)


def concatenate(pieces: list[Cometric]) -> Cometric:
    """Join cometrics of one form along their points."""
    return pieces[0] if len(pieces) == 1 else pieces[0]._concatenate(pieces[1:])


def group_traces(gamma: Cometric, atoms: Tensor, groups: Tensor) -> Tensor:
    """Coarse-grain Γ at one conformation to a matrix ``[R, R]`` over R groups of atoms.

    Entry (r, s) sums the traces of the 3×3 blocks Γ(a, b) over the atoms a of group r and b of
    group s. ``atoms[i]`` belongs to ``groups[i]``, and an atom counts as often as it is listed.
    """
    return gamma._group_traces(atoms.to(gamma.factor.device), groups.to(gamma.factor.device))


def is_zero_row(null: Tensor) -> Tensor:
    """A mask ``[M, q]`` of the rows of Q ``[M, q, D]`` that are zero. The others have length 1."""
    return null.detach().square().sum(-1) < 0.5


def _times_blocks(rows: Tensor, blocks: Tensor) -> Tensor:
    """Rows ``[M, S, D]`` times the block-diagonal matrices with ``blocks`` ``[M, n, b, b]``."""
    if blocks.shape[-1] == 1:
        return rows * blocks[:, None, :, 0, 0]
    by_block = rows.unflatten(2, blocks.shape[1:3]).transpose(1, 2)
    return (by_block @ blocks).transpose(1, 2).flatten(2)


def _diagonal_blocks_of_product(left: Tensor, right: Tensor, size: int) -> Tensor:
    """The diagonal blocks ``[M, D / size, size, size]`` of leftᵀ right, for two ``[M, r, D]``."""
    shape = (left.shape[2] // size, size)
    return torch.einsum("mrai,mraj->maij", left.unflatten(2, shape), right.unflatten(2, shape))


def _resized_blocks(blocks: Tensor, size: int) -> Tensor:
    """The diagonal blocks of another ``size`` of the block-diagonal matrices with ``blocks``."""
    _, count, width, _ = blocks.shape
    coordinates = torch.arange(count * width, device=blocks.device).view(-1, size)
    row = coordinates[:, :, None]
    column = coordinates[:, None, :]
    in_same_block = row // width == column // width
    return blocks[:, row // width, row % width, column % width] * in_same_block


@runtime_checkable
class CometricField(Protocol):
    """Anything that gives Γ at any points: a kernel, a trained model or an exact answer."""

    def cometric(self, x: Array, /) -> Cometric:
        """Γ at the points ``x``, one per row."""
        ...
