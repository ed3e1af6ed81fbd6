"""Per-sample losses between a cometric Γ and the outer product δδᵀ of a scaled step.

None forms a D×D matrix.
"""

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
# A sparse Γ gives that term less weight, since it has stiff directions to find.
_SPARSE_FROBENIUS_SHARE = 0.5
_MOST_SQUARED_NORM = 1e20  # of the network's output; beyond it training has diverged
_SEED_RESOLUTION = 1e4  # scales a batch's checksum before it is rounded to a seed


def frobenius(gamma: Cometric, delta: Tensor) -> Tensor:
    """Compute ‖Γ − δδᵀ‖² ``[M]`` for the steps ``delta`` ``[M, D]``."""
    return (
        gamma.squared_norm() - 2 * (delta * gamma.apply(delta)).sum(1) + delta.square().sum(1) ** 2
    )


def combined(gamma: Cometric, delta: Tensor, fourth_moment: float) -> Tensor:
    """Compute the training loss ``[M]``: the Frobenius loss plus the negative log-likelihood.

    The first finds the soft modes and the second the stiff ones. Both are least at Γ = E[δδᵀ].

    Args:
        gamma: Γ at M points.
        delta: the steps ``[M, D]``. A sparse Γ also takes several from each point, ``[M, K, D]``.
        fourth_moment: the mean of |δ|⁴ in the training data.
    """
    if isinstance(gamma, SparseCometric):
        # The random samples are seeded from the batch, so that a resumed run repeats.
        seed = int(delta.detach().abs().sum() * _SEED_RESOLUTION) % 2**31
        terms = match(gamma, delta.view(len(delta), -1, gamma.shape[1]), DAMPING, seed)
        distance = terms.distance * _SPARSE_FROBENIUS_SHARE
        nll = terms.nll
    elif not bool(gamma.factor.detach().square().sum() < _MOST_SQUARED_NORM):
        raise ConvergenceError("the network's output is no longer finite")
    elif gamma.blocks is None and gamma.null is None:
        distance, nll = _from_gram(gamma, delta)
    else:
        distance = frobenius(gamma, delta)
        nll = gamma.gaussian_nll(delta, DAMPING)
    return _FROBENIUS_WEIGHT * distance / fourth_moment + nll / gamma.shape[1]


def _from_gram(gamma: Cometric, delta: Tensor) -> tuple[Tensor, Tensor]:
    """Compute both losses for Γ = UᵀU + cI, from one Gram matrix of the rows of U and δ."""
    rank, dim = gamma.factor.shape[1:]
    rows = torch.cat([gamma.factor, delta[:, None]], 1)
    gram = (rows @ rows.mT).double()
    factor_gram = gram[:, :-1, :-1]  # UUᵀ
    projection = gram[:, :-1, -1]  # Uδ
    length2 = gram[:, -1, -1]  # |δ|²
    floor = 0 * length2 if gamma.floor is None else gamma.floor.double()
    trace = factor_gram.diagonal(dim1=1, dim2=2).sum(1)
    # ‖Γ‖² − 2c|δ|². The other terms of the distance are added at the end.
    distance = factor_gram.square().sum((1, 2)) + floor * (2 * trace + dim * floor - 2 * length2)

    damped = floor + DAMPING + _ROUNDING * (trace + length2).detach()
    # The last pivot of this factorisation, squared, is damped · (1 + δᵀΓ⁻¹δ).
    lower = torch.linalg.cholesky(gram + damped[:, None, None] * torch.eye(rank + 1).to(gram))
    pivots = lower.diagonal(dim1=1, dim2=2)
    log_det = (dim - rank) * damped.log() + 2 * pivots[:, :-1].log().sum(1)
    twice_nll = log_det + pivots[:, -1] ** 2 / damped - 1

    distance = distance - 2 * projection.square().sum(1) + length2**2
    return distance.to(delta), (twice_nll / 2).to(delta)
