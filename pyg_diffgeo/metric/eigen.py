"""Batched symmetric eigenproblems whose derivatives stay finite at equal eigenvalues."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError

_GUARD_VECTORS = 8  # extra vectors, so that a small gap after the last wanted one does not stall
_KRYLOV_DEPTH = 4  # blocks V, AV, A²V, ... in the Krylov space of one restart
_MAX_RESTARTS = 200
_TOLERANCE_EXPONENT = 0.6  # residuals must fall to eps to this power, times the top eigenvalue
_TINY_NORM = 1e-30  # keeps the normalisation of a zero vector finite
_DEGENERATE_GAP = 100  # times eps and the largest eigenvalue; smaller gaps are rounding
_DIM_PER_VECTOR = 16  # iteration is used for at most one eigenvector in so many


class _SafeEigh(torch.autograd.Function):
    """``eigh`` in descending order, with a gradient that is finite at repeated eigenvalues.

    The usual gradient divides by the gaps between eigenvalues. This one leaves out the pairs that
    have no gap.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(matrix)
        values, vectors = values.flip(-1), vectors.flip(-1)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        values, vectors = ctx.saved_tensors
        grad_values, grad_vectors = grads
        scale = values.detach().abs().amax(-1)[..., None, None]
        scale = torch.where(scale > 0, scale, 1.0)
        gaps = (values[..., None, :] - values[..., :, None]) / scale
        distinct = gaps.abs() > _DEGENERATE_GAP * torch.finfo(values.dtype).eps
        inverse_gaps = distinct / torch.where(distinct, gaps, 1.0) / scale
        off_diagonal = inverse_gaps * (vectors.mT @ grad_vectors)
        grad = vectors @ (off_diagonal + torch.diag_embed(grad_values)) @ vectors.mT
        return (grad + grad.mT) / 2


def eigh_descending(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues ``[..., n]``, largest first, and eigenvectors as columns."""
    return _SafeEigh.apply(matrix)


def fix_signs(vectors: Tensor) -> Tensor:
    """Flip each column so that its entry of largest size is positive."""
    peak = vectors.gather(-2, vectors.detach().abs().argmax(-2, keepdim=True))
    return torch.where(peak < 0, -vectors, vectors)


def is_few(count: int, dim: int) -> bool:
    """Whether ``count`` eigenvectors out of ``dim`` are few enough for ``leading_subspace``."""
    return count <= dim // _DIM_PER_VECTOR


@torch.no_grad()
def leading_subspace(
    multiply: Callable[[Tensor], Tensor], like: Tensor, dim: int, count: int, precision: torch.dtype
) -> Tensor:
    """Find the span of the top eigenvectors of M matrices, by restarted block Krylov iteration.

    Args:
        multiply: applies the M symmetric matrices to rows ``[M, s, dim]``.
        like: a tensor ``[M, ...]`` with the device and dtype to work in.
        dim: the size of the matrices.
        count: the number of eigenvectors that must converge.
        precision: the dtype that sets the tolerance.

    Returns:
        Orthonormal rows ``[M, s, dim]``, with s ≥ count.
    """
    width = count + _GUARD_VECTORS
    start = torch.randn(width, dim, generator=torch.Generator().manual_seed(0), dtype=like.dtype)
    rows = start.to(like.device).expand(len(like), -1, -1)
    tolerance = torch.finfo(precision).eps ** _TOLERANCE_EXPONENT
    for _ in range(_MAX_RESTARTS):
        powers = [rows]
        for _ in range(_KRYLOV_DEPTH - 1):
            product = multiply(powers[-1])
            powers.append(torch.nn.functional.normalize(product, dim=-1, eps=_TINY_NORM))
        basis = torch.linalg.qr(torch.cat(powers, 1).mT).Q.mT
        image = multiply(basis)
        values, coefficients = eigh_descending(basis @ image.mT)
        rows = coefficients[..., :width].mT @ basis
        residual = coefficients[..., :count].mT @ image - values[:, :count, None] * rows[:, :count]
        if bool((residual.norm(dim=-1) <= tolerance * values[:, :1]).all()):
            return rows
    raise ConvergenceError(
        f"The top {count} eigenvectors did not converge. Ask for the whole spectrum instead."
    )
