"""What training needs of a ``SparseCometric``, at about the cost of one factorisation.

A small molecule's terms are exact. For a large one the factors carry no gradient: with samples z
of G⁻¹, d log det G = E zᵀ dG z, and z − ½ G⁻¹ dG z is a sample of (G + dG)⁻¹.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.metric.sparse._cholesky import DenseFactor, cholesky, log_det
from pyg_diffgeo.metric.sparse._compliance import Compliance, Inverse
from pyg_diffgeo.metric.sparse.cometric import DENSE_POINTS, SparseCometric

_EXACT_POINTS, _SAMPLES = 100, 16
_EXACT_MOBILITY_POINTS, _MOBILITY_SAMPLES = 300, 48


@dataclass(frozen=True)
class Match:
    """Means over the steps δ: of the NLL and of ‖Γ − δδᵀ‖², ``[M]``. And Γ's traces ``[M, N]``."""

    nll: Tensor
    distance: Tensor
    mobility: Tensor


def match(gamma: SparseCometric, steps: Tensor, damping: float, seed: int) -> Match:
    """For ``steps`` ``[M, K, D]``. A large molecule's likelihood takes no ``damping``."""
    points, steps = gamma.shape[1] // 3, steps.double()
    fourth = steps.square().sum(2).square().mean(1)
    if points <= _EXACT_POINTS:
        return _exact(
            Compliance(gamma.stiffness, gamma.factor, gamma.null, True), steps, damping, fourth
        )
    if points > DENSE_POINTS and len(gamma) > 1:
        parts = [match(gamma._rows([i]), steps[[i]], damping, seed + i) for i in range(len(gamma))]
        return Match(*(torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])))
    live = Compliance(gamma.stiffness, gamma.factor, gamma.null, False)
    low, count = live.factor, steps.shape[1]
    with torch.no_grad():
        fixed = gamma.stiffness.map(Tensor.detach)
        inverse = Compliance(fixed, low, gamma.null, points <= DENSE_POINTS).local
        noise = torch.randn(
            len(low), _SAMPLES, 3 * points, generator=torch.Generator().manual_seed(seed)
        )
        z, image = inverse.sample(noise.to(low)), inverse(steps)
    rows = torch.cat([low, steps, z, image], 1)
    sizes = [low.shape[1], count, _SAMPLES, count]
    of_low, of_steps, of_z, of_image = live.metric(rows).split(sizes, 1)
    root = cholesky(torch.eye(sizes[0]).to(low) + of_low @ low.mT)
    relief = torch.linalg.solve_triangular(root, of_low @ steps.mT, upper=False).square().sum(1)
    volume = inverse.log_det + log_det(root) - _change((z * of_z).sum(2).mean(1))
    nll = (volume + ((steps * of_steps).sum(2) - relief).mean(1)) / 2
    along = (steps * image).sum(2) - _change((image * of_image).sum(2))
    along = (along + (steps @ low.mT).square().sum(2)).mean(1)
    factor = torch.cat([low, (z - _Apply.apply(_change(of_z), inverse) / 2) / _SAMPLES**0.5], 1)
    with torch.no_grad():
        moved = inverse(factor) + factor @ low.mT @ low
    norm = (factor * moved).sum((1, 2))
    norm = norm + 3 * _change(norm)  # only one of the four factors in tr Γ² carries a gradient
    mobility = factor.square().sum(1).unflatten(1, (-1, 3)).sum(2)
    return Match(nll, norm - 2 * along + fourth, mobility)


def mobility(gamma: SparseCometric, seed: int) -> Tensor:
    """Γ's trace at each point of one set, ``[N]``. A large set's gradient is sampled."""
    points = gamma.shape[1] // 3
    live = Compliance(gamma.stiffness, gamma.factor, gamma.null, False)
    if points <= _EXACT_MOBILITY_POINTS:
        variances = _Variances.apply(live.stiffness.dense(once=True), live.null)
    else:
        with torch.no_grad():
            stiffness = gamma.stiffness.map(Tensor.detach)
            fixed = Compliance(stiffness, live.factor[:, :0], gamma.null, points <= DENSE_POINTS)
            seeded = torch.Generator().manual_seed(seed)
            noise = torch.randn(1, _MOBILITY_SAMPLES, 3 * points, generator=seeded)
            z = fixed.local.sample(noise.to(live.null))
        moved = z - _Apply.apply(_change(live.metric(z)), fixed.local) / 2
        exact = fixed.blocks.diagonal(dim1=2, dim2=3).flatten(1)
        variances = exact + _change(moved.square().mean(1))
    return (variances + live.factor.square().sum(1)).view(-1, 3).sum(1)


class _Variances(torch.autograd.Function):
    """The diagonal of C, the inverse of G outside ``null``."""

    @staticmethod
    def forward(ctx: Any, metric: Tensor, null: Tensor) -> Tensor:
        removed = Inverse(solver := DenseFactor(metric, 0.0), null).removed
        ctx.inverse = solver.inverse.baddbmm_(removed.mT, removed, alpha=-1)
        return ctx.inverse.diagonal(dim1=1, dim2=2).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return (ctx.inverse * -grad[:, None]) @ ctx.inverse, None


def _exact(gamma: Compliance, steps: Tensor, damping: float, fourth: Tensor) -> Match:
    nll, distance, traces = _Exact.apply(
        gamma.stiffness.dense(once=True), gamma.factor, gamma.null, steps, damping
    )
    return Match(nll, distance + fourth, traces.unflatten(1, (-1, 3)).sum(2))


class _Exact(torch.autograd.Function):
    """The terms from G and U. With C the inverse of G, dΓ = −C dG C + d(UᵀU)."""

    @staticmethod
    def forward(
        ctx: Any, metric: Tensor, factor: Tensor, null: Tensor, steps: Tensor, damping: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        local = Inverse(solver := DenseFactor(metric, 0.0), null)
        inverse = solver.inverse.baddbmm_(local.removed.mT, local.removed, alpha=-1).mT
        dense = torch.baddbmm(inverse, factor.mT, factor)
        damped = torch.baddbmm(dense, null.mT, null, alpha=1 - damping)
        damped.diagonal(dim1=1, dim2=2).add_(damping)
        lower = cholesky(damped)
        solved = torch.cholesky_solve(steps.mT, lower).mT
        ctx.kept = inverse, dense, lower, solved, factor.detach(), steps
        nll = (log_det(lower) + (solved * steps).sum(2).mean(1)) / 2
        distance = dense.flatten(1).norm(dim=1) ** 2 - 2 * (steps @ dense * steps).sum(2).mean(1)
        return nll, distance, dense.diagonal(dim1=1, dim2=2).clone()

    @staticmethod
    def backward(ctx: Any, nll: Tensor, distance: Tensor, traces: Tensor) -> tuple[Any, ...]:
        inverse, dense, lower, solved, factor, steps = ctx.kept
        a, b = nll[:, None, None] / 2, 2 * distance[:, None, None]
        grad = torch.cholesky_inverse(lower).mT.mul_(a).addcmul_(dense, b)
        left, right = torch.cat([a * solved, b * steps], 1), torch.cat([solved, steps], 1)
        grad.baddbmm_(left.mT, right, alpha=-1 / steps.shape[1])
        grad.diagonal(dim1=1, dim2=2).add_(traces)
        return (inverse @ grad @ inverse).neg_(), 2 * factor @ grad, None, None, None


def _change(value: Tensor) -> Tensor:
    """Zero, with the gradient of ``value``."""
    return value - value.detach()


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, zeros: Tensor, inverse: Inverse) -> Tensor:
        ctx.inverse = inverse
        return torch.zeros_like(zeros)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.inverse(grad), None
