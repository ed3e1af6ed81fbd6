"""How far Γ is from δδᵀ, with no D×D matrix."""

import torch
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.metric.sparse.matching import match

DAMPING = 1e-3  # ε of the likelihood, where δ's components have mean square 1
_ROUNDING = 1e-6  # of the trace: keeps a Gram matrix from float32 positive definite

# The Frobenius term is a share of Σ‖δδᵀ‖², the likelihood is in nats per coordinate. At this
# ratio their gradients are of one size.
_FROBENIUS_WEIGHT = 5.0


def frobenius(gamma: Cometric, delta: Tensor) -> Tensor:
    """‖Γ − δδᵀ‖² at each point."""
    return (
        gamma.squared_norm() - 2 * (delta * gamma.apply(delta)).sum(1) + delta.square().sum(1) ** 2
    )


def combined(gamma: Cometric, delta: Tensor, fourth_moment: float) -> Tensor:
    """The Frobenius loss, which finds soft modes, plus the likelihood, which finds stiff ones.

    Both are least at Γ = E[δδᵀ]. ``fourth_moment`` is the mean of |δ|⁴ in the training data. A
    sparse Γ also takes several steps from each point, ``[M, K, D]``.
    """
    if isinstance(gamma, SparseCometric):
        seed = int(delta.detach().abs().sum() * 1e4) % 2**31  # so that a resumed run repeats
        found = match(gamma, delta.view(len(delta), -1, gamma.shape[1]), DAMPING, seed)
        distance, likelihood = found.distance / 2, found.nll  # it has stiff directions to find
    elif not bool(gamma.factor.detach().square().sum() < 1e20):
        raise ConvergenceError("the network's output is no longer finite")
    elif gamma.blocks is None and gamma.null is None:
        distance, likelihood = _from_gram(gamma, delta)
    else:
        distance, likelihood = frobenius(gamma, delta), gamma.gaussian_nll(delta, DAMPING)
    return _FROBENIUS_WEIGHT * distance / fourth_moment + likelihood / gamma.shape[1]


def _from_gram(gamma: Cometric, delta: Tensor) -> tuple[Tensor, Tensor]:
    """Both losses for Γ = UᵀU + cI, from one Gram matrix of the rows of U and δ."""
    rows = torch.cat([gamma.factor, delta[:, None]], 1)
    gram, (rank, dim) = (rows @ rows.mT).double(), gamma.factor.shape[1:]
    inner, image, size = gram[:, :-1, :-1], gram[:, :-1, -1], gram[:, -1, -1]
    floor = 0 * size if gamma.floor is None else gamma.floor.double()
    trace = inner.diagonal(dim1=1, dim2=2).sum(1)
    distance = inner.square().sum((1, 2)) + floor * (2 * trace + dim * floor - 2 * size)
    damped = floor + DAMPING + _ROUNDING * (trace + size).detach()
    # The last pivot of this factorisation is damped · (1 + δᵀΓ⁻¹δ).
    pivots = torch.linalg.cholesky(
        gram + damped[:, None, None] * torch.eye(rank + 1).to(gram)
    ).diagonal(dim1=1, dim2=2)
    log_det = (dim - rank) * damped.log() + 2 * pivots[:, :-1].log().sum(1)
    likelihood = log_det + pivots[:, -1] ** 2 / damped - 1
    return (distance - 2 * image.square().sum(1) + size**2).to(delta), (likelihood / 2).to(delta)
