"""An equivariant network that predicts Γ at a query point from its neighbours in a point cloud."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from pyg_diffgeo._options import as_count
from pyg_diffgeo.metric import Cometric

NEIGHBORS = 128
_MOST_DIM = 3  # of the fitted patches; beyond it the weighted covariance stands alone
_RIDGE = 1e-4  # regularises the least-squares fits and the covariance

# The prior weight of a neighbour is a taper that fades at the furthest one.
_TAPER_END = 1.001  # where it reaches 0, as a multiple of that neighbour's squared distance
_LEAST_TAPER = 1e-3
_MASKED_LOGIT = 1e4  # subtracted from the logit of a neighbour that does not count

# Fixed scales of the network's inputs and outputs. Trained weights depend on them.
_LENGTH_SCALE = 2  # in standard deviations of the noise
_RELATIVE_LENGTH_GAIN = 4
_RESIDUAL_GAIN = 16
_LOGIT_GAIN = 3
_PRECISION_BIAS = -2  # of the log of a round's inverse squared bandwidth
_MIX_BIAS = -1
_FLOOR_BIAS = -3

# These keep quotients, logs and the gradients of square roots finite.
_LEAST_SQUARED_RADIUS = 1e-12
_LEAST_STATISTIC = 1e-4
_LEAST_MIX = 1e-8
_LEAST_WEIGHT = 1e-20


class _LocalFits(NamedTuple):
    """Weighted quadratic patches of dimension 1, 2 and 3, fitted to each query's k neighbours."""

    covariance_factor: Tensor  # [M, rows, D]: F with FᵀF the weighted covariance
    tangents: list[Tensor]  # for each patch [M, its dimension, D]
    shifts: Tensor  # [M, 1 + patches, D]: from the query to the weighted mean, and to each patch
    patch_residuals: Tensor  # [M, k, 3]: scaled squared distances from each patch
    plane_residuals: Tensor  # [M, k, 3]: the same from the span of the leading principal axes


class CloudGNN(nn.Module):
    r"""Predicts Γ at a query from its neighbours, in a cloud of any size, scale and dimension.

    Each round sends invariant messages from the neighbours to the query, which answers with a
    weight for each. A weighted least-squares fit gives a quadratic curve, surface and solid, whose
    residuals feed the next round. Γ mixes the weighted covariance C and the projectors $P_d$ on
    the fits' tangents, with learned coefficients, so it rotates and reflects with the cloud:

    $$
    \Gamma = a_0 C + \sum_{d=1}^{3} a_d P_d + c I
    $$

    Args:
        channels: the width of the messages.
        layers: rounds of message passing.
        k: neighbours per query.

    Shapes:
        - **input:** the steps ``[M, k, D]`` from each query to its neighbours, in units of the
          noise's standard deviation, and optionally a mask ``[M, k]`` of those that count.
        - **output:** a ``Cometric``, and the shift ``[M, D]`` to the data in the same units.
    """

    def __init__(self, channels: int = 24, layers: int = 2, k: int = NEIGHBORS) -> None:
        super().__init__()
        self.options = {
            "channels": as_count(channels, "channels"),
            "layers": as_count(layers, "layers"),
            "k": as_count(k, "k", least=4),
        }
        edge_width = 2 + 2 * _MOST_DIM  # two lengths, and two residuals for each patch
        node_width = channels + 2 * _MOST_DIM + 2
        self.messages = nn.ModuleList(nn.Linear(edge_width, channels) for _ in range(layers + 1))
        self.queries = nn.ModuleList(nn.Linear(node_width, channels) for _ in range(layers + 1))
        self.answers = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers))
        self.weights = nn.ModuleList(nn.Linear(channels, 1) for _ in range(layers))
        self.widths = nn.ModuleList(nn.Linear(channels, 1) for _ in range(layers))
        self.readout = nn.Linear(channels, 2 * _MOST_DIM + 3)

    def forward(self, steps: Tensor, present: Tensor | None = None) -> tuple[Cometric, Tensor]:
        """Compute Γ and the shift at each query."""
        penalty = torch.zeros_like(steps[..., 0]) if present is None else _MASKED_LOGIT * ~present
        length2 = steps.square().sum(2)
        radius2 = (length2 * (penalty == 0)).amax(1, keepdim=True) + _LEAST_SQUARED_RADIUS
        prior = (_TAPER_END - length2 / radius2).clamp(min=_LEAST_TAPER).log() - penalty
        nearest2 = length2.masked_fill(penalty > 0, torch.inf).amin(1)[:, None]
        logits = prior - length2 / (_LENGTH_SCALE**2 + nearest2)

        for layer in range(len(self.messages)):
            weight = logits.softmax(1)[..., None]
            fits = _local_fits(steps, weight)
            messages, state = self._aggregate(layer, fits, weight, length2, radius2)
            if layer < len(self.weights):  # the last round only feeds the read-out
                answer = self.answers[layer](state)[:, None]
                scores = self.weights[layer](silu(messages + answer))[..., 0]
                logits = prior + _LOGIT_GAIN * scores
                logits = logits - length2 * (self.widths[layer](state) + _PRECISION_BIAS).exp()
        return self._read_out(state, fits)

    def _aggregate(
        self, layer: int, fits: _LocalFits, weight: Tensor, length2: Tensor, radius2: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the messages ``[M, k, channels]`` and each query's state ``[M, channels]``."""
        edge_features = [
            length2[..., None] / _LENGTH_SCALE**2,
            _RELATIVE_LENGTH_GAIN * (length2 / radius2)[..., None],
            fits.patch_residuals,
            fits.plane_residuals,
        ]
        messages = self.messages[layer](torch.cat(edge_features, 2).log1p())
        mean_residuals = torch.cat(
            [weight.mT @ fits.patch_residuals, weight.mT @ fits.plane_residuals], 2
        )[:, 0]
        statistics = torch.cat([mean_residuals, weight.square().sum(1), radius2], 1)
        mean_message = (weight.mT @ silu(messages))[:, 0]
        inputs = torch.cat([mean_message, (statistics + _LEAST_STATISTIC).log() / 2], 1)
        return messages, silu(self.queries[layer](inputs))

    def _read_out(self, state: Tensor, fits: _LocalFits) -> tuple[Cometric, Tensor]:
        """Mix the fits' tangents into Γ, and their shifts into one."""
        mix, shift_logits, floor = self.readout(state).split([_MOST_DIM + 1, _MOST_DIM + 1, 1], 1)
        gains = softplus(_LOGIT_GAIN * mix + _MIX_BIAS).add(_LEAST_MIX).sqrt()[..., None, None]
        factors = [gains[:, 0] * fits.covariance_factor / _LENGTH_SCALE]
        factors += [gains[:, n] * tangents for n, tangents in enumerate(fits.tangents, 1)]
        shift_weights = (_LOGIT_GAIN * shift_logits[:, None, : fits.shifts.shape[1]]).softmax(2)
        shift = shift_weights @ fits.shifts
        gamma = Cometric(torch.cat(factors, 1), softplus(_LOGIT_GAIN * floor[:, 0] + _FLOOR_BIAS))
        return gamma, shift[:, 0]


def _local_fits(steps: Tensor, weight: Tensor) -> _LocalFits:
    """Fit patches to the neighbours at ``steps`` ``[M, k, D]``, with ``weight`` ``[M, k, 1]``.

    A patch of dimension d gives the height above the d leading principal axes as a quadratic
    function of the coordinates along them.
    """
    _, num_neighbors, ambient = steps.shape
    mean = weight.mT @ steps
    centered = steps - mean
    factor = centered * (weight + _LEAST_WEIGHT).sqrt()
    axes = _principal_axes(factor)

    tangents = []
    shifts = [mean]
    patch_residuals = []
    plane_residuals = []
    for dim in range(1, min(_MOST_DIM, ambient - 1, axes.shape[2]) + 1):
        plane = axes[..., :dim]
        design = _quadratic_terms(steps @ plane / _LENGTH_SCALE)
        gram = design.mT @ (weight * design)
        ridge = _RIDGE * (1 + gram.diagonal(dim1=1, dim2=2).mean(1))[:, None, None]
        height = centered - centered @ plane @ plane.mT
        coefficients = torch.linalg.solve(
            gram + ridge * torch.eye(gram.shape[1]).to(gram), (weight * design).mT @ height
        )
        tangents.append(plane.mT + coefficients[:, 1 : dim + 1] / _LENGTH_SCALE)
        shifts.append(mean - mean @ plane @ plane.mT + coefficients[:, :1])
        patch_residuals.append((height - design @ coefficients).square().sum(2))
        plane_residuals.append(height.square().sum(2))

    padding = [torch.zeros_like(weight[..., 0])] * (_MOST_DIM - len(tangents))
    if ambient <= _MOST_DIM:  # the whole space is a patch too
        tangents.append(torch.eye(ambient).to(steps).expand(len(steps), -1, -1))
    if ambient <= num_neighbors:  # a square factor has fewer rows
        covariance = factor.mT @ factor + _RIDGE * torch.eye(ambient).to(factor)
        factor = torch.linalg.cholesky(covariance).mT
    return _LocalFits(
        covariance_factor=factor,
        tangents=tangents,
        shifts=torch.cat(shifts, 1),
        patch_residuals=_RESIDUAL_GAIN * torch.stack(patch_residuals + padding, 2),
        plane_residuals=_RESIDUAL_GAIN * torch.stack(plane_residuals + padding, 2),
    )


@torch.no_grad()
def _principal_axes(factor: Tensor) -> Tensor:
    """Return the eigenvectors of FᵀF as columns, largest first, for F ``[M, k, D]``.

    They only lay out the coordinates of the fits, so no gradient passes through them.
    """
    if factor.shape[2] <= factor.shape[1]:
        return torch.linalg.eigh(factor.mT @ factor)[1].flip(2)
    return torch.linalg.svd(factor, full_matrices=False).Vh.mT


def _quadratic_terms(u: Tensor) -> Tensor:
    """Return the monomials of ``[M, k, d]`` up to degree 2: 1, then u, then the products."""
    dim = u.shape[2]
    a, b = torch.triu_indices(dim, dim, device=u.device)
    # With √2 on the mixed products, a ridge penalty does not depend on the choice of axes.
    products = u[..., a] * u[..., b] * torch.where(a == b, 1.0, 2**0.5)
    return torch.cat([torch.ones_like(u[..., :1]), u, products], 2)
