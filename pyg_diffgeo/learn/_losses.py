"""How far Γ is from δδᵀ, with no D×D matrix."""

from torch import Tensor

from pyg_diffgeo.metric import Cometric

DAMPING = 1e-3  # ε of the likelihood, where δ's components have mean square 1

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

    Both are least at Γ = E[δδᵀ]. ``fourth_moment`` is the mean of |δ|⁴ in the training data.
    """
    likelihood = gamma.gaussian_nll(delta, DAMPING) / delta.shape[1]
    return _FROBENIUS_WEIGHT * frobenius(gamma, delta) / fourth_moment + likelihood
