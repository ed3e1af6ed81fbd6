"""Block-diagonal sparse matrices in torch: products, and solves by conjugate gradients."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.kernel.unfused import transformed

_TOLERANCE, _STEPS, _CHECK = 1e-9, 20_000, 8


def _compressed(row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    starts = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return torch.sparse_csr_tensor(
            starts, column, values.contiguous(), shape, check_invariants=False
        )


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    """A CSR matrix times ``[n, C]``. In float32 on a CPU, a bag of embeddings is twice as fast."""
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
class Matrix:
    """A matrices with one pattern: entries sorted by ``row``, and ``values`` ``[nnz, A]``."""

    row: Tensor
    column: Tensor
    values: Tensor
    shape: tuple[int, int]
    _made: dict[Any, Any] = field(default_factory=dict)

    def each(self, x: Tensor, transposed: bool = False) -> Tensor:
        """Each matrix times ``[n, C]``: ``[A, m, C]``."""
        return torch.stack([self.times(x, transposed, a) for a in range(self.values.shape[1])])

    def summed(self, x: Tensor, transposed: bool = False) -> Tensor:
        """The sum of each matrix times its own part of ``[A, n, C]``."""
        products = [self.times(part, transposed, a) for a, part in enumerate(x)]
        return sum(products[1:], products[0])

    def times(self, x: Tensor, transposed: bool = False, part: int = 0) -> Tensor:
        if not transformed():
            return _Product.apply(x, self, transposed, part)
        i, j = (self.column, self.row) if transposed else (self.row, self.column)
        terms = self.values[:, part, None].to(x.dtype) * x[j]
        return x.new_zeros(self.shape[transposed], x.shape[1]).index_add(0, i, terms)

    def _stored(self, transposed: bool, part: int, dtype: torch.dtype) -> Tensor:
        key = transposed, part, dtype
        if key not in self._made:
            row, column, values = self.row, self.column, self.values[:, part].to(dtype)
            if transposed:
                order = self._by_column()
                row, column, values = (x.index_select(0, order) for x in (column, row, values))
            shape = self.shape[::-1] if transposed else self.shape
            self._made[key] = _compressed(row, column, values, shape)
        return self._made[key]

    def _by_column(self) -> Tensor:
        """The order of the entries in the transpose."""
        if "order" not in self._made:
            self._made["order"] = self.column.int().argsort(stable=True)
        return self._made["order"]

    def solve(self, b: Tensor, diagonal: Tensor, block: Tensor) -> Tensor:
        """(this + diagonal)⁻¹ b, for columns ``[n, C]`` that each have a diagonal of their own.

        The sum must be positive definite. ``block`` ``[n]`` numbers the independent systems.
        """
        return _Solve.apply(
            b, diagonal.expand_as(b), self.row, self.column, self.values[:, 0], block
        )


class _Product(torch.autograd.Function):
    """Torch's own backward pass would transpose the matrix every time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Matrix, transposed: bool, part: int) -> Tensor:
        ctx.adjoint = matrix, not transposed, part
        with torch.autocast(x.device.type, enabled=False):
            return _times(matrix._stored(transposed, part, x.dtype), x.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.adjoint[0].times(grad, *ctx.adjoint[1:]), None, None, None


class _Solve(torch.autograd.Function):
    """The derivatives are more solves, so no iterate is kept."""

    @staticmethod
    def forward(
        b: Tensor, diagonal: Tensor, row: Tensor, column: Tensor, values: Tensor, block: Tensor
    ) -> Tensor:
        matrix = _compressed(row, column, values.double(), (len(b), len(b)))
        own = values.new_zeros(len(b)).index_add(0, row, values * (row == column))
        return _conjugate_gradients(matrix, diagonal.double(), own, b.double(), block).to(b.dtype)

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
    matrix: Tensor, diagonal: Tensor, own: Tensor, b: Tensor, block: Tensor
) -> Tensor:
    """Each block and column takes its own steps, so a batch gives what its shapes give alone."""
    rows = torch.arange(len(b), device=b.device)
    summing = _compressed(
        block, rows, b.new_ones(len(b)), (int(block.max()) + 1 if len(b) else 0, len(b))
    )
    inverse, tiny = 1 / (diagonal + own[:, None]), torch.finfo(b.dtype).tiny
    x, residual, direction = torch.zeros_like(b), b.clone(), inverse * b
    size = summing @ (residual * direction)
    goal = _TOLERANCE**2 * size
    for count in range(_STEPS):
        if count % _CHECK == 0 and not bool((size > goal).any()):
            return x + 0 * size[block]  # so that NaN in gives NaN out
        image = torch.addmm(diagonal * direction, matrix, direction)
        step = ((size > goal) * size / (summing @ (direction * image)).clamp(min=tiny))[block]
        x.addcmul_(step, direction)
        scaled, previous = inverse * residual.addcmul_(step, image, value=-1), size
        size = summing @ (residual * scaled)
        direction = scaled.addcmul_((size / previous.clamp(min=tiny))[block], direction)
    raise ConvergenceError("A layer's linear solve did not converge. Use method='spectral'.")
