"""A sparse metric G on the displacements of points in 3-D, as a sum of local terms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


@dataclass(frozen=True, eq=False)
class Stiffness:
    """δᵀGδ for M sets of N points is the sum of four kinds of term.

    - A spring to each neighbour j, with direction u: k₁(u·(δ_j − δ_i))² + k₂|δ_j − δ_i|².
    - For each of H heads, the residual of an affine fit of δ over the first c neighbours, which is
      Γ(δ,δ) − Γ(δ,x) Γ(x,x)⁻¹ Γ(x,δ) of a kernel with weights w. It is measured by a matrix A. A
      finite turn of a group stretches every spring, but leaves no such residual.
    - For each of R strains, (Σ_j v_j·(δ_j − δ_i))² over those neighbours. The changes of an angle
      and of a torsion have this form.
    - A tether k₀|δ_i|², which makes G definite.

    Attributes:
        pos: ``[M, N, 3]``.
        neighbors: ``[M, N, k]``, each point itself first.
        springs: k₁ and k₂, ``[M, N, k, 2]``.
        weights: w, ``[M, N, H, c]``.
        ridge: added to the variance of the neighbours' offsets in the fit, ``[M, N, H]``.
        measure: A, which is positive definite, ``[M, N, H, 3, 3]``.
        strains: v, ``[M, N, R, c − 1, 3]``.
        tether: k₀, ``[M, N]``.
    """

    pos: Tensor
    neighbors: Tensor
    springs: Tensor
    weights: Tensor
    ridge: Tensor
    measure: Tensor
    strains: Tensor
    tether: Tensor

    def parts(self) -> list[Tensor]:
        return [getattr(self, part.name) for part in fields(self)]

    def map(self, function: Callable[[Tensor], Tensor]) -> Stiffness:
        return Stiffness(*map(function, self.parts()))

    def to(self, target: torch.dtype | torch.device | str) -> Stiffness:
        kept = isinstance(target, torch.dtype)
        return self.map(lambda x: x if kept and not x.is_floating_point() else x.to(target))

    def times(self, scale: Tensor) -> Stiffness:
        """G times one number for each set, or one for all."""
        each = scale[:, None, None, None]
        springs, weights = self.springs * each, self.weights * each
        strains, tether = self.strains * each[..., None].sqrt(), self.tether * scale[:, None]
        return replace(self, springs=springs, weights=weights, strains=strains, tether=tether)

    def among(self, pos: Tensor, points: Tensor, tether: Tensor) -> Stiffness:
        """As the ``points`` of a larger set, whose others are held by their ``tether`` alone."""

        def placed(part: Tensor, filler: Tensor) -> Tensor:
            whole = filler.to(part).expand(*pos.shape[:2], *part.shape[2:])
            return whole.index_copy(1, points, part)

        own, zero = torch.arange(pos.shape[1])[:, None], torch.zeros(())
        return Stiffness(
            pos.to(self.pos),
            placed(points[self.neighbors], own),
            placed(self.springs, zero),
            placed(self.weights, zero),
            placed(self.ridge, zero + 1),
            placed(self.measure, torch.eye(3)),
            placed(self.strains, zero),
            placed(self.tether, tether),
        )

    @functools.cached_property
    def _rows(self) -> Tensor:
        """The neighbours numbered across the sets, ``[M·N, k]``."""
        sets, points, _ = self.neighbors.shape
        first = points * torch.arange(sets, device=self.pos.device)
        return (self.neighbors + first[:, None, None]).flatten(0, 1)

    @functools.cached_property
    def _offsets(self) -> Tensor:
        flat = self.pos.flatten(0, 1)
        return _gather(flat, self._rows) - flat[:, None]

    @functools.cached_property
    def _springs(self) -> Tensor:
        """k₁uuᵀ + k₂I for the neighbours after the first, ``[M·N, k − 1, 3, 3]``."""
        step, springs = self._offsets[:, 1:], self.springs.flatten(0, 1)[:, 1:]
        along = springs[..., :1] / (step.square().sum(2, keepdim=True) + 1e-12) * step
        even = torch.diag_embed(springs[..., 1:].expand_as(step))
        return along[..., None] * step[..., None, :] + even

    @functools.cached_property
    def _patches(self) -> Tensor:
        """Σ K ⊗ A + Σ vvᵀ, ``[M·N, 3c, 3c]``, with K = W − Wr (rᵀWr + λ)⁻¹ rᵀW."""
        w, measure = self.weights.flatten(0, 1), self.measure.flatten(0, 1)
        size, total = w.shape[2], w.sum(2, keepdim=True) + 1e-30
        share, r = w / total, self._offsets[:, :size]
        r = r[:, None] - (share @ r)[:, :, None]
        weighted = share[..., None] * r
        ridge = self.ridge.flatten(0, 1)[..., None, None] * torch.eye(3).to(w)
        fitted = weighted @ _inverse(r.mT @ weighted + ridge) @ weighted.mT
        kernel = torch.diag_embed(share) - share[..., None] * share[..., None, :] - fitted
        mixing = (measure + measure.mT).flatten(2) * (total / 2)
        fits = (kernel.flatten(2).mT @ mixing).view(-1, size, size, 3, 3).transpose(2, 3)
        v = self.strains.flatten(0, 1)
        v = torch.cat([-v.sum(2, keepdim=True), v], 2).flatten(2)
        return torch.baddbmm(fits.reshape(len(v), 3 * size, -1), v.mT, v)

    def blocks(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, columns and values of G's 3×3 blocks. Repeats add up; rows run across sets."""
        size, points = self.weights.shape[3], self.pos.shape[1]
        patch, own, other = self._rows[:, :size], self._rows[:, :1], self._rows[:, 1:]
        springs = self._springs
        diagonal = springs.sum(1).index_add(0, other.flatten(), springs.flatten(0, 1))
        diagonal = diagonal + self.tether.reshape(-1, 1, 1) * torch.eye(3).to(springs)
        terms = (
            (
                patch[:, :, None],
                patch[:, None],
                self._patches.view(-1, size, 3, size, 3).transpose(2, 3),
            ),
            (own, other, -springs),
            (other, own, -springs),
            (own, own, diagonal[:, None]),
        )
        keys = torch.cat([(i * points + j % points).flatten() for i, j, _ in terms])
        return keys // points, keys % points, torch.cat([x.reshape(-1, 3, 3) for *_, x in terms])

    def dense(self, once: bool = False) -> Tensor:
        """``[M, 3N, 3N]``. It is faster if its gradient is taken only ``once``, or not at all."""
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in self.parts())
        if _compiles(self.pos) and (not tracked or (once and not self.pos.requires_grad)):
            return _Assembled.apply(*self.parts())
        (rows, columns, values), (sets, points, _) = self.blocks(), self.pos.shape
        total = values.new_zeros(sets * points * points, 9)
        total.index_add_(0, rows * points + columns, values.flatten(1))
        return total.view(sets, points, points, 3, 3).transpose(2, 3).reshape(sets, 3 * points, -1)

    def multiply(self, rows: Tensor) -> Tensor:
        """G applied to ``[M, s, 3N]``."""
        size, count = self.weights.shape[3], rows.shape[1]
        x = rows.mT.reshape(-1, 3, count)
        near = _gather(x, self._rows)
        bent = self._patches @ near[:, :size].flatten(1, 2)
        pulled = self._springs @ (near[:, 1:] - x[:, None])
        total = self.tether.reshape(-1, 1, 1) * x - pulled.sum(1)
        total = total.index_add(0, self._rows[:, 1:].flatten(), pulled.flatten(0, 1))
        total = total.index_add(0, self._rows[:, :size].flatten(), bent.view(-1, 3, count))
        return total.view(len(rows), -1, count).mT


def _compiles(pos: Tensor) -> bool:
    """Whether compiled loops can take it: Numba is there, and nothing traces or batches it."""
    watched = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    plain = type(pos) is Tensor and pos.is_cpu and pos.dtype == torch.float64
    return plain and not (watched or torch.compiler.is_compiling()) and _loops() is not None


@functools.cache
def _loops() -> Any:
    try:
        from pyg_diffgeo.metric.sparse import _assembly
    except ImportError:
        return None
    return _assembly


class _Assembled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.parts = [part.detach().contiguous() for part in parts]
        sets, points, _ = parts[0].shape
        out = parts[0].new_zeros(sets, 3 * points, 3 * points)
        _loops().assemble(out.numpy(), *(part.numpy() for part in ctx.parts))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pos, neighbors, springs, *terms, _ = ctx.parts
        grad, found = (
            ((grad + grad.mT) / 2).contiguous(),
            [*map(torch.zeros_like, (springs, *terms))],
        )
        _loops().pull_back(*(x.numpy() for x in (grad, pos, neighbors, *terms, *found)))
        return None, None, *found, grad.diagonal(dim1=1, dim2=2).unflatten(1, (-1, 3)).sum(2)


def _gather(values: Tensor, table: Tensor) -> Tensor:
    return values.index_select(0, table.flatten()).view(*table.shape, *values.shape[1:])


def _inverse(matrix: Tensor) -> Tensor:
    """Of symmetric 3×3 matrices, by cofactors: LAPACK would take them one at a time."""
    cofactors = torch.linalg.cross(matrix.roll(-1, -2), matrix.roll(-2, -2))
    return cofactors / (cofactors[..., :1, :] * matrix[..., :1, :]).sum(-1, keepdim=True)
