"""The terms of the training loss of a ``SparseCometric``, at about the cost of one factorisation.

For a small molecule the terms and their gradients are exact. For a large one the factorisation
carries no gradient, and that is estimated from Gaussian samples z of covariance G⁻¹:

- d log det G = E[zᵀ dG z];
- z − ½ G⁻¹ dG z is a sample of covariance (G + dG)⁻¹, to first order.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.metric.sparse._cholesky import DenseFactor, cholesky, log_det
from pyg_diffgeo.metric.sparse._compliance import Compliance, ConstrainedInverse
from pyg_diffgeo.metric.sparse.cometric import DENSE_POINTS, SparseCometric

_EXACT_POINTS = 100  # up to so many atoms, ``match`` is exact
_SAMPLES = 16  # that it draws for more atoms
_EXACT_MOBILITY_POINTS = 300  # up to so many atoms, the gradient of ``mobility`` is exact
_MOBILITY_SAMPLES = 48  # that it draws for more atoms


@dataclass(frozen=True)
class Match:
    """How well Γ at M conformations matches the steps δ that were observed from them.

    Attributes:
        nll: the Gaussian negative log-likelihood, averaged over the steps, ``[M]``.
        distance: the squared Frobenius distance ‖Γ − δδᵀ‖², averaged over the steps, ``[M]``.
        mobility: the trace of each atom's 3×3 block of Γ, ``[M, N]``.
    """

    nll: Tensor
    distance: Tensor
    mobility: Tensor


def match(gamma: SparseCometric, steps: Tensor, damping: float, seed: int) -> Match:
    """Compare Γ with K ``steps`` ``[M, K, D]`` from each conformation.

    ``damping`` is added to Γ in a small molecule's likelihood, and ignored for a large one.
    ``seed`` fixes a large molecule's samples.
    """
    atoms = gamma.shape[1] // 3
    steps = steps.double()
    fourth_moment = steps.square().sum(2).square().mean(1)  # the mean of ‖δδᵀ‖²
    if atoms <= _EXACT_POINTS:
        return _exact_match(gamma, steps, damping, fourth_moment)
    if atoms <= DENSE_POINTS or len(gamma) <= 1:
        return _sampled_match(gamma, steps, fourth_moment, seed)
    # A sparse factorisation takes one conformation at a time.
    parts = [match(gamma._rows([i]), steps[[i]], damping, seed + i) for i in range(len(gamma))]
    return Match(
        nll=torch.cat([part.nll for part in parts]),
        distance=torch.cat([part.distance for part in parts]),
        mobility=torch.cat([part.mobility for part in parts]),
    )


def mobility(gamma: SparseCometric, seed: int) -> Tensor:
    """The trace of each atom's 3×3 block of Γ at one conformation, ``[N]``.

    The values are exact. For a large molecule their gradient is sampled, with this ``seed``.
    """
    tracked = Compliance(gamma.stiffness, gamma.factor, gamma.null, dense=False)
    if gamma.shape[1] // 3 <= _EXACT_MOBILITY_POINTS:
        variances = _ExactVariances.apply(tracked.stiffness.dense(once=True), tracked.null)
    else:
        variances = _variances_with_sampled_gradient(gamma, tracked, seed)
    return (variances + tracked.factor.square().sum(1)).view(-1, 3).sum(1)


def _exact_match(
    gamma: SparseCometric, steps: Tensor, damping: float, fourth_moment: Tensor
) -> Match:
    tracked = Compliance(gamma.stiffness, gamma.factor, gamma.null, dense=True)
    nll, distance, variances = _ExactTerms.apply(
        tracked.stiffness.dense(once=True), tracked.factor, tracked.null, steps, damping
    )
    return Match(nll, distance + fourth_moment, variances.unflatten(1, (-1, 3)).sum(2))


def _sampled_match(gamma: SparseCometric, steps: Tensor, fourth_moment: Tensor, seed: int) -> Match:
    """Estimate the terms from samples z. Gradients reach G only through its products with rows."""
    tracked = Compliance(gamma.stiffness, gamma.factor, gamma.null, dense=False)
    u = tracked.factor
    rank = u.shape[1]
    with torch.no_grad():
        inverse = _detached(gamma, u).inverse
        z = _draw(inverse, _SAMPLES, seed)
        solved = inverse(steps)  # G⁻¹δ

    # One product with G serves all four sets of rows.
    row_sets = [u, steps, z, solved]
    products = tracked.apply_stiffness(torch.cat(row_sets, 1))
    g_u, g_steps, g_z, g_solved = products.split([rows.shape[1] for rows in row_sets], 1)

    # log det Γ and δᵀΓ⁻¹δ, by the Woodbury identity with the capacitance matrix I + UGUᵀ.
    root = cholesky(torch.eye(rank).to(u) + g_u @ u.mT)
    correction = torch.linalg.solve_triangular(root, g_u @ steps.mT, upper=False).square().sum(1)
    log_det_gamma = inverse.log_det + log_det(root) - _gradient_only((z * g_z).sum(2).mean(1))
    mahalanobis = ((steps * g_steps).sum(2) - correction).mean(1)
    nll = (log_det_gamma + mahalanobis) / 2

    # δᵀΓδ, with dG⁻¹ = −G⁻¹ dG G⁻¹.
    stiff_part = (steps * solved).sum(2) - _gradient_only((solved * g_solved).sum(2))
    along_steps = (stiff_part + (steps @ u.mT).square().sum(2)).mean(1)

    # tr Γ², from a factor F whose FᵀF has the expectation Γ.
    factor = torch.cat([u, _reparameterized(z, g_z, inverse) / _SAMPLES**0.5], 1)
    with torch.no_grad():
        gamma_factor = inverse(factor) + factor @ u.mT @ u
    squared_norm = (factor * gamma_factor).sum((1, 2))
    # Only one of the four factors F in tr Γ² carries a gradient, so add that of the other three.
    squared_norm = squared_norm + 3 * _gradient_only(squared_norm)

    traces = factor.square().sum(1).unflatten(1, (-1, 3)).sum(2)
    return Match(nll, squared_norm - 2 * along_steps + fourth_moment, traces)


def _variances_with_sampled_gradient(
    gamma: SparseCometric, tracked: Compliance, seed: int
) -> Tensor:
    """The exact diagonal of G⁻¹, ``[1, D]``, with the gradient of its estimate from samples."""
    with torch.no_grad():
        detached = _detached(gamma, factor=tracked.factor[:, :0])
        z = _draw(detached.inverse, _MOBILITY_SAMPLES, seed)
    samples = _reparameterized(z, tracked.apply_stiffness(z), detached.inverse)
    exact = detached.blocks.diagonal(dim1=2, dim2=3).flatten(1)
    return exact + _gradient_only(samples.square().mean(1))


def _detached(gamma: SparseCometric, factor: Tensor) -> Compliance:
    """A ``Compliance`` of Γ's stiffness without its gradient, on the faster route for its size."""
    stiffness = gamma.stiffness.map(Tensor.detach)
    return Compliance(stiffness, factor, gamma.null, dense=gamma.shape[1] // 3 <= DENSE_POINTS)


def _draw(inverse: ConstrainedInverse, count: int, seed: int) -> Tensor:
    """Gaussian samples ``[M, count, D]`` of covariance G⁻¹."""
    conformations, _, dim = inverse.null.shape
    noise = torch.randn(conformations, count, dim, generator=torch.Generator().manual_seed(seed))
    return inverse.sample(noise.to(inverse.null))


def _reparameterized(z: Tensor, g_z: Tensor, inverse: ConstrainedInverse) -> Tensor:
    """The samples z with the derivative −½ G⁻¹ dG z, given their products ``g_z`` with G."""
    return z - _InverseOfZeros.apply(_gradient_only(g_z), inverse) / 2


def _gradient_only(value: Tensor) -> Tensor:
    """Zero, with the gradient of ``value``."""
    return value - value.detach()


def _dense_inverse(stiffness: Tensor, null: Tensor) -> Tensor:
    """The inverse ``[M, D, D]`` of dense matrices G outside the ``null`` directions."""
    factorization = DenseFactor(stiffness, shift=0.0)
    correction = ConstrainedInverse(factorization, null).correction
    return factorization.inverse.baddbmm_(correction.mT, correction, alpha=-1)


class _InverseOfZeros(torch.autograd.Function):
    """G⁻¹ applied to rows that are known to be zero, so that only the backward pass solves."""

    @staticmethod
    def forward(ctx: Any, zeros: Tensor, inverse: ConstrainedInverse) -> Tensor:
        ctx.inverse = inverse
        return torch.zeros_like(zeros)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.inverse(grad), None


class _ExactVariances(torch.autograd.Function):
    """The diagonal of C, the inverse of G outside ``null``. Its gradient uses dC = −C dG C."""

    @staticmethod
    def forward(ctx: Any, stiffness: Tensor, null: Tensor) -> Tensor:
        ctx.inverse = _dense_inverse(stiffness, null)
        return ctx.inverse.diagonal(dim1=1, dim2=2).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return (ctx.inverse * -grad[:, None]) @ ctx.inverse, None


class _ExactTerms(torch.autograd.Function):
    """The negative log-likelihood, ‖Γ‖² − 2δᵀΓδ and Γ's diagonal, from U and a dense G.

    With C the inverse of G, the backward pass uses dΓ = −C dG C + d(UᵀU).
    """

    @staticmethod
    def forward(
        ctx: Any, stiffness: Tensor, factor: Tensor, null: Tensor, steps: Tensor, damping: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        inverse = _dense_inverse(stiffness, null).mT
        gamma = torch.baddbmm(inverse, factor.mT, factor)
        # Γ + damping·P, with a variance of 1 along the null directions so that it can be factored.
        damped = torch.baddbmm(gamma, null.mT, null, alpha=1 - damping)
        damped.diagonal(dim1=1, dim2=2).add_(damping)
        lower = cholesky(damped)
        solved = torch.cholesky_solve(steps.mT, lower).mT
        ctx.intermediates = inverse, gamma, lower, solved, factor.detach(), steps
        nll = (log_det(lower) + (solved * steps).sum(2).mean(1)) / 2
        distance = gamma.flatten(1).norm(dim=1) ** 2 - 2 * (steps @ gamma * steps).sum(2).mean(1)
        return nll, distance, gamma.diagonal(dim1=1, dim2=2).clone()

    @staticmethod
    def backward(
        ctx: Any, grad_nll: Tensor, grad_distance: Tensor, grad_variances: Tensor
    ) -> tuple[Any, ...]:
        inverse, gamma, lower, solved, factor, steps = ctx.intermediates
        # ∂nll/∂Γ = ½(Γ⁻¹ − mean of Γ⁻¹δδᵀΓ⁻¹), and ∂distance/∂Γ = 2(Γ − mean of δδᵀ).
        nll_weight = grad_nll[:, None, None] / 2
        distance_weight = 2 * grad_distance[:, None, None]
        grad_gamma = torch.cholesky_inverse(lower).mT.mul_(nll_weight)
        grad_gamma.addcmul_(gamma, distance_weight)
        left = torch.cat([nll_weight * solved, distance_weight * steps], 1)
        right = torch.cat([solved, steps], 1)
        grad_gamma.baddbmm_(left.mT, right, alpha=-1 / steps.shape[1])
        grad_gamma.diagonal(dim1=1, dim2=2).add_(grad_variances)
        grad_stiffness = (inverse @ grad_gamma @ inverse).neg_()
        return grad_stiffness, 2 * factor @ grad_gamma, None, None, None
