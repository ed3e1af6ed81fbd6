"""Batched symmetric eigenproblems whose derivatives stay finite at equal eigenvalues."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError

_GUARD_VECTORS = 8  # extra vectors, so that a small gap after the last wanted one does not stall
_KRYLOV_DEPTH = 4
_MAX_RESTARTS = 200


class _SafeEigh(torch.autograd.Function):
    """``eigh`` whose backward pass leaves out the pairs of equal eigenvalues, not dividing by 0."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(matrix)
        values, vectors = values.flip(-1), vectors.flip(-1)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        values, vectors = ctx.saved_tensors
        size = values.detach().abs().amax(-1)[..., None, None]
        size = torch.where(size > 0, size, 1.0)
        gaps = (values[..., None, :] - values[..., :, None]) / size
        apart = gaps.abs() > 100 * torch.finfo(values.dtype).eps  # smaller gaps are rounding
        inner = apart / torch.where(apart, gaps, 1.0) / size * (vectors.mT @ grads[1])
        grad = vectors @ (inner + torch.diag_embed(grads[0])) @ vectors.mT
        return (grad + grad.mT) / 2


def eigh_descending(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues ``[..., n]``, largest first, and eigenvectors as columns."""
    return _SafeEigh.apply(matrix)


def fix_signs(vectors: Tensor) -> Tensor:
    """Flip each column so that its entry of largest size is positive."""
    peak = vectors.gather(-2, vectors.detach().abs().argmax(-2, keepdim=True))
    return torch.where(peak < 0, -vectors, vectors)


@torch.no_grad()
def leading_subspace(
    multiply: Callable[[Tensor], Tensor], like: Tensor, dim: int, count: int, precision: torch.dtype
) -> Tensor:
    """Orthonormal rows ``[M, s, dim]`` that span the top ``count`` eigenvectors, s ≥ count.

    Restarted block Krylov iteration. ``multiply`` applies the M matrices to rows ``[M, s, dim]``.
    """
    width = count + _GUARD_VECTORS
    start = torch.randn(width, dim, generator=torch.Generator().manual_seed(0), dtype=like.dtype)
    rows = start.to(like.device).expand(len(like), -1, -1)
    tolerance = torch.finfo(precision).eps ** 0.6
    for _ in range(_MAX_RESTARTS):
        powers = [rows]
        for _ in range(_KRYLOV_DEPTH - 1):
            powers.append(torch.nn.functional.normalize(multiply(powers[-1]), dim=-1, eps=1e-30))
        basis = torch.linalg.qr(torch.cat(powers, 1).mT).Q.mT
        image = multiply(basis)
        values, mixing = eigh_descending(basis @ image.mT)
        rows = mixing[..., :width].mT @ basis
        residual = mixing[..., :count].mT @ image - values[:, :count, None] * rows[:, :count]
        if bool((residual.norm(dim=-1) <= tolerance * values[:, :1]).all()):
            return rows
    raise ConvergenceError(
        f"The top {count} eigenvectors did not converge. Ask for the whole spectrum instead."
    )
