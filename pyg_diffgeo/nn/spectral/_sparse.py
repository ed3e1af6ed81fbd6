"""Block-diagonal sparse matrices in torch, with differentiable products and linear solves."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.kernel.unfused import transformed

# Conjugate gradients:
_TOLERANCE = 1e-9  # on the preconditioned residual, relative to its initial norm
_MOST_ITERATIONS = 20_000
_CHECK_INTERVAL = 8  # iterations between tests for convergence


def _csr_tensor(row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """Build a compressed sparse row (CSR) tensor from entries that are sorted by row."""
    starts = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return torch.sparse_csr_tensor(
            starts, column, values.contiguous(), shape, check_invariants=False
        )


def _csr_product(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply a CSR matrix by ``[n, C]``. In CPU float32, ``embedding_bag`` is twice as fast."""
    if not (x.is_cpu and x.dtype == torch.float32 and x.numel()):
        return matrix @ x
    return torch.nn.functional.embedding_bag(
        matrix.col_indices(),
        x.detach(),
        matrix.crow_indices(),
        mode="sum",
        per_sample_weights=matrix.values(),
        include_last_offset=True,
    )


@dataclass(frozen=True)
class SparseMatrix:
    """A stack of sparse matrices with one sparsity pattern, such as the components of a gradient.

    Attributes:
        row: the row of each entry, in ascending order.
        column: the column of each entry.
        values: ``[entries, A]``, with one column for each of the A matrices.
        shape: the size (m, n) of each matrix.
    """

    row: Tensor
    column: Tensor
    values: Tensor
    shape: tuple[int, int]
    _cache: dict[Any, Any] = field(default_factory=dict)

    def times_each(self, x: Tensor) -> Tensor:
        """Multiply ``[n, C]`` by each matrix, which gives ``[A, m, C]``."""
        return torch.stack([self.times(x, index=index) for index in range(self.values.shape[1])])

    def times_summed(self, x: Tensor, *, transposed: bool = False) -> Tensor:
        """Multiply each matrix by its own slice of ``[A, n, C]``, and sum the products."""
        products = [
            self.times(part, transposed=transposed, index=index) for index, part in enumerate(x)
        ]
        return sum(products[1:], products[0])

    def times(self, x: Tensor, *, transposed: bool = False, index: int = 0) -> Tensor:
        """Multiply ``[n, C]`` by the matrix at ``index`` of the stack, or by its transpose."""
        if not transformed():
            return _Product.apply(x, self, transposed, index)
        # Under torch.func transforms, the product is made of ordinary dense operations.
        row, column = (self.column, self.row) if transposed else (self.row, self.column)
        num_rows = self.shape[1] if transposed else self.shape[0]
        terms = self.values[:, index, None].to(x.dtype) * x[column]
        return x.new_zeros(num_rows, x.shape[1]).index_add(0, row, terms)

    def _as_csr(self, transposed: bool, index: int, dtype: torch.dtype) -> Tensor:
        key = transposed, index, dtype
        if key not in self._cache:
            values = self.values[:, index].to(dtype)
            if transposed:
                order = self._transpose_order()
                entries = (x.index_select(0, order) for x in (self.column, self.row, values))
                row, column, values = entries
                self._cache[key] = _csr_tensor(row, column, values, self.shape[::-1])
            else:
                self._cache[key] = _csr_tensor(self.row, self.column, values, self.shape)
        return self._cache[key]

    def _transpose_order(self) -> Tensor:
        """The order of the entries in the transpose."""
        if "order" not in self._cache:
            self._cache["order"] = self.column.int().argsort(stable=True)
        return self._cache["order"]

    def solve(self, b: Tensor, diagonal: Tensor, block: Tensor) -> Tensor:
        """Solve (M + diag(d)) x = b for the first matrix M and each column of ``b`` ``[n, C]``.

        Each column has its own d in ``diagonal``, and the sum must be positive definite.
        ``block`` ``[n]`` numbers the independent systems.
        """
        return _Solve.apply(
            b, diagonal.expand_as(b), self.row, self.column, self.values[:, 0], block
        )


class _Product(torch.autograd.Function):
    """A sparse product whose backward pass reuses the transpose, which torch's would rebuild."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, transposed: bool, index: int) -> Tensor:
        ctx.matrix = matrix
        ctx.transposed = transposed
        ctx.index = index
        with torch.autocast(x.device.type, enabled=False):
            return _csr_product(matrix._as_csr(transposed, index, x.dtype), x.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = ctx.matrix.times(grad, transposed=not ctx.transposed, index=ctx.index)
        return grad_x, None, None, None


class _Solve(torch.autograd.Function):
    """A linear solve with implicit differentiation.

    Its derivatives are further solves with the same matrix, so no iterate is kept.
    """

    @staticmethod
    def forward(
        b: Tensor, diagonal: Tensor, row: Tensor, column: Tensor, values: Tensor, block: Tensor
    ) -> Tensor:
        matrix = _csr_tensor(row, column, values.double(), (len(b), len(b)))
        matrix_diagonal = values.new_zeros(len(b)).index_add(0, row, values * (row == column))
        return _conjugate_gradients(
            matrix, diagonal.double(), matrix_diagonal, b.double(), block
        ).to(b.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(output, *inputs[1:])
        ctx.save_for_forward(output, *inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *system = ctx.saved_tensors
        y = _Solve.apply(grad, *system)
        return y, -x * y, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, b: Tensor, diagonal: Tensor, *_: Any) -> Tensor:
        x, *system = ctx.saved_tensors
        return _Solve.apply(b - diagonal * x, *system)

    @staticmethod
    def vmap(info: Any, axes: Any, *inputs: Tensor) -> tuple[Tensor, int]:
        b, diagonal = (
            x[..., None].expand(-1, -1, info.batch_size) if axis is None else x.movedim(axis, 2)
            for x, axis in zip(inputs[:2], axes, strict=False)
        )
        return _Solve.apply(b.flatten(1), diagonal.flatten(1), *inputs[2:]).view(b.shape), 2


def _conjugate_gradients(
    matrix: Tensor, shift: Tensor, matrix_diagonal: Tensor, b: Tensor, block: Tensor
) -> Tensor:
    """Solve (matrix + diag(shift)) x = b by conjugate gradients with a Jacobi preconditioner.

    Each block and column has its own step sizes, so a batch gives what its shapes give alone.
    """
    size = len(b)
    num_blocks = int(block.max()) + 1 if size else 0
    rows = torch.arange(size, device=b.device)
    block_sum = _csr_tensor(block, rows, b.new_ones(size), (num_blocks, size))
    preconditioner = 1 / (shift + matrix_diagonal[:, None])
    tiny = torch.finfo(b.dtype).tiny

    x = torch.zeros_like(b)
    residual = b.clone()
    direction = preconditioner * b
    norm2 = block_sum @ (residual * direction)  # of the preconditioned residual, [blocks, C]
    goal = _TOLERANCE**2 * norm2
    for iteration in range(_MOST_ITERATIONS):
        if iteration % _CHECK_INTERVAL == 0 and not bool((norm2 > goal).any()):
            return x + 0 * norm2[block]  # so that NaN in gives NaN out
        image = torch.addmm(shift * direction, matrix, direction)
        curvature = (block_sum @ (direction * image)).clamp(min=tiny)
        is_unconverged = norm2 > goal
        step = (is_unconverged * norm2 / curvature)[block]
        x.addcmul_(step, direction)
        residual.addcmul_(step, image, value=-1)
        preconditioned = preconditioner * residual
        previous_norm2 = norm2
        norm2 = block_sum @ (residual * preconditioned)
        ratio = (norm2 / previous_norm2.clamp(min=tiny))[block]
        direction = preconditioned.addcmul_(ratio, direction)
    raise ConvergenceError("A layer's linear solve did not converge. Use method='spectral'.")
