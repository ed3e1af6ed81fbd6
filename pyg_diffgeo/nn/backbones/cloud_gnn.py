"""An equivariant network from the points about a query to Γ there."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from pyg_diffgeo._options import as_count
from pyg_diffgeo.metric import Cometric

NEIGHBORS = 128
_MOST_DIM = 3  # of the fitted patches; beyond it the weighted covariance stands alone
_RIDGE = 1e-4


class CloudGNN(nn.Module):
    r"""Γ at a query, from its neighbours in any cloud of any size, scale and ambient dimension.

    Each round sends invariant messages from the neighbours to the query, which answers with a
    weight for each. The weights fit a curve, a surface and a solid of degree 2, whose residuals
    feed the next round. Γ is a learned mix of those fits' projectors and of the weighted
    covariance, so it turns and reflects with the cloud.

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
        edge, node = 2 + 2 * _MOST_DIM, channels + 2 * _MOST_DIM + 2
        self.messages = nn.ModuleList(nn.Linear(edge, channels) for _ in range(layers + 1))
        self.queries = nn.ModuleList(nn.Linear(node, channels) for _ in range(layers + 1))
        self.answers = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers))
        self.weights = nn.ModuleList(nn.Linear(channels, 1) for _ in range(layers))
        self.widths = nn.ModuleList(nn.Linear(channels, 1) for _ in range(layers))
        self.readout = nn.Linear(channels, 2 * _MOST_DIM + 3)

    def forward(self, steps: Tensor, present: Tensor | None = None) -> tuple[Cometric, Tensor]:
        """Γ and the shift at each query."""
        absent = torch.zeros_like(steps[..., 0]) if present is None else 1e4 * ~present
        length2 = steps.square().sum(2)
        reach2 = (length2 * (absent == 0)).amax(1, keepdim=True) + 1e-12
        base = (1.001 - length2 / reach2).clamp(min=1e-3).log() - absent  # fades at the last one
        logits = base - length2 / (4 + length2.masked_fill(absent > 0, torch.inf).amin(1)[:, None])
        for layer, (message, query) in enumerate(zip(self.messages, self.queries, strict=True)):
            weight = logits.softmax(1)[..., None]
            rows, frames, shifts, residuals, across = _fits(steps, weight)
            edge = torch.cat(
                [length2[..., None] / 4, 4 * (length2 / reach2)[..., None], residuals, across], 2
            )
            heard = message(edge.log1p())
            spread = torch.cat([weight.mT @ residuals, weight.mT @ across], 2)[:, 0]
            sizes = torch.cat([spread, weight.square().sum(1), reach2], 1)
            state = silu(
                query(torch.cat([(weight.mT @ silu(heard))[:, 0], (sizes + 1e-4).log() / 2], 1))
            )
            if layer < len(self.weights):
                own = self.weights[layer](silu(heard + self.answers[layer](state)[:, None]))[..., 0]
                logits = base + 3 * own - length2 * (self.widths[layer](state) - 2).exp()
        gains, choice, floor = self.readout(state).split([_MOST_DIM + 1, _MOST_DIM + 1, 1], 1)
        gains = softplus(3 * gains - 1).add(1e-8).sqrt()[..., None, None]
        parts = [
            gains[:, 0] * rows / 2,
            *(gains[:, n + 1] * frame for n, frame in enumerate(frames)),
        ]
        shift = (3 * choice[:, None, : shifts.shape[1]]).softmax(2) @ shifts
        return Cometric(torch.cat(parts, 1), softplus(3 * floor[:, 0] - 3)), shift[:, 0]


def _fits(steps: Tensor, weight: Tensor) -> tuple[Tensor, list[Tensor], Tensor, Tensor, Tensor]:
    """A factor of the covariance, and for each dimension the tangents as rows, the shift to the
    fit, and the neighbours' squared distances from it and from the principal axes.

    The principal axes only lay out the coordinates, so no gradient passes through them.
    """
    mean, ambient = weight.mT @ steps, steps.shape[2]
    centered, frames, shifts, residuals, across = steps - mean, [], [mean], [], []
    rows = centered * (weight + 1e-20).sqrt()
    with torch.no_grad():
        narrow = ambient <= steps.shape[1]
        axes = (
            torch.linalg.eigh(rows.mT @ rows)[1].flip(2)
            if narrow
            else torch.linalg.svd(rows, False).Vh.mT
        )
    for dim in range(1, min(_MOST_DIM, ambient - 1, axes.shape[2]) + 1):
        u, (a, b) = steps @ axes[..., :dim] / 2, torch.triu_indices(dim, dim, device=steps.device)
        products = u[..., a] * u[..., b] * torch.where(a == b, 1.0, 2**0.5)
        terms = torch.cat([torch.ones_like(weight), u, products], 2)
        gram = terms.mT @ (weight * terms)
        ridge = _RIDGE * (1 + gram.diagonal(dim1=1, dim2=2).mean(1))[:, None, None]
        height = centered - centered @ axes[..., :dim] @ axes[..., :dim].mT
        fit = torch.linalg.solve(
            gram + ridge * torch.eye(gram.shape[1]).to(gram), (weight * terms).mT @ height
        )
        frames.append(axes[..., :dim].mT + fit[:, 1 : dim + 1] / 2)
        shifts.append(mean - mean @ axes[..., :dim] @ axes[..., :dim].mT + fit[:, :1])
        residuals.append((height - terms @ fit).square().sum(2))
        across.append(height.square().sum(2))
    missing = [torch.zeros_like(weight[..., 0])] * (_MOST_DIM - len(frames))
    frames += [torch.eye(ambient).to(steps).expand(len(steps), -1, -1)] * (ambient <= _MOST_DIM)
    if narrow:
        rows = torch.linalg.cholesky(rows.mT @ rows + _RIDGE * torch.eye(ambient).to(rows)).mT
    return (
        rows,
        frames,
        torch.cat(shifts, 1),
        *(16 * torch.stack(x + missing, 2) for x in (residuals, across)),
    )  # type: ignore[return-value]
