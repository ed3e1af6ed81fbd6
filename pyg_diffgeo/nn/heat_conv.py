"""Diffusion for a learned time."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_diffgeo._inputs import as_count, as_positive
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.nn._graph import at_least_float, prepare_graph


class HeatConv(nn.Module):
    r"""A linear map, and then heat flow for a learned time τ_c in each channel.

    .. math:: x'_c \approx e^{-\tau_c \Delta} (W x)_c, \qquad \Delta = (I - \hat P) / t

    The flow takes ``steps`` explicit steps. None is allowed to outlast the kernel's own time t,
    so the layer is stable for any τ, and diffuses for at most ``steps``·t.

    Args:
        in_channels: the input's width; −1 to take it from the first input.
        out_channels: the output's width.
        steps: message passing steps.
        initial_times: τ starts spread between these, evenly on a log scale.
        bias: whether to add a learned bias.

    Shapes:
        - **input:** as for :class:`CDCConv`, but not bipartite.
        - **output:** ``[N, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        steps: int = 8,
        initial_times: tuple[float, float] = (1e-3, 1.0),
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, as_count(out_channels, "out_channels")
        self.steps = as_count(steps, "steps")
        self.initial_times = tuple(as_positive(time, "initial_times") for time in initial_times)
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.log_time = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights again, and spread the times."""
        self.lin.reset_parameters()
        low, high = map(math.log, self.initial_times)
        with torch.no_grad():
            self.log_time.copy_(torch.linspace(low, high, self.out_channels))

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
    ) -> Tensor:
        """The diffused features."""
        mapped = self.lin(x)
        u = at_least_float(mapped)
        edges, weight, time = prepare_graph(edge_index, edge_weight, diffusion_time, u)
        weight = normalize_rows(weight, edges, u.shape[0], u.shape[0])
        # r / √(1 + r²) for r = τ / (steps · t): r itself when small, and never above 1.
        log_ratio = self.log_time - (self.steps * time).log()[:, None]
        share = torch.sigmoid(2 * log_ratio).clamp(min=1e-30).sqrt()
        for _ in range(self.steps):
            u = u + share * ops.mean_step(edges, weight, u, u)
        return u.to(mapped.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, steps={self.steps})"
