"""Diffusion for a learned time."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn._graph import Diffusing, Features, at_least_float

_USUAL_TIMES = (1e-3, 1.0)
_SUITED, _TYPICAL = (1e-5, 5.0), 0.01  # kernel times that those suit, and the one they suit best


class HeatConv(Diffusing):
    r"""A linear map, and then heat flow for a learned time τ_c in each channel.

    $$
    x'_c \approx e^{-\tau_c \Delta} (W x)_c, \qquad \Delta = (I - \hat P) / t
    $$

    The flow takes ``steps`` explicit steps. None is allowed to outlast the kernel's own time t,
    so the layer is stable for any τ, and diffuses for at most ``steps``·t.

    Args:
        in_channels: the input's width; −1 to take it from the first input.
        out_channels: the output's width.
        steps: message passing steps.
        initial_times: τ starts spread between these, evenly on a log scale. If the defaults are far
            from the times of the input, they are rescaled to it. The first input in training fixes
            that scale, in the buffer ``unit``; evaluation changes no state.
        bias: whether to add a learned bias.
        flow: the direction of the messages, as in PyG.

    Shapes:
        - **input:** as for ``CDCConv``. On a bipartite graph the sources keep their values,
          and targets with no features of the sources' width start from 0.
        - **output:** ``[N, out_channels]``.
    """

    unit: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        steps: int = 8,
        initial_times: tuple[float, float] = _USUAL_TIMES,
        bias: bool = True,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(flow)
        self.in_channels, self.out_channels = in_channels, as_count(out_channels, "out_channels")
        self.steps = as_count(steps, "steps")
        self.initial_times = tuple(as_positive(time, "initial_times") for time in initial_times)
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.log_time = nn.Parameter(torch.empty(out_channels))
        self.register_buffer("unit", torch.ones(()))
        self._usual = initial_times is _USUAL_TIMES
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights again, and spread the times."""
        self.lin.reset_parameters()
        with torch.no_grad():
            self.log_time.copy_(self._initial())
            self.unit.fill_(1)
        self._fresh = self._usual

    def _initial(self) -> Tensor:
        low, high = map(math.log, self.initial_times)
        return torch.linspace(low, high, self.out_channels).to(self.log_time)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(prefix + "unit", torch.ones_like(self.unit))  # weights from before it
        self._fresh = False
        super()._load_from_state_dict(state, prefix, *rest)

    def _unit(self, time: Tensor) -> Tensor:
        if not self._fresh or time.shape[0] == 0:
            return self.unit
        usual = time.detach().log().mean().exp()
        far = (usual < _SUITED[0]) | (usual > _SUITED[1])
        untouched = (self.log_time.detach() - self._initial()).abs().max() < 1e-5
        unit = torch.where(far & untouched, usual / _TYPICAL, self.unit).to(self.unit)
        if self.training and not transformed():
            self.unit.copy_(unit)
            self._fresh = False
        return unit

    def forward(
        self,
        x: Features,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
        size: Size = None,
    ) -> Tensor:
        """The diffused features."""
        source, target, count = self._receivers(x, size)
        mapped = self.lin(source)
        u = sent = at_least_float(mapped)
        if target is None or target.shape[1] != source.shape[1]:
            u = sent.new_zeros(count, self.out_channels)
        elif target is not source:
            u = at_least_float(self.lin(target))
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, u)
        weight = self._masked(normalize_rows(weight, edges, sent.shape[0], count))
        # r / √(1 + r²) for r = τ / (steps · t): r itself when small, and never above 1.
        log_ratio = self.log_time - (time * (self.steps / self._unit(time))).log()[:, None]
        share = torch.sigmoid(2 * log_ratio).clamp(min=1e-30).sqrt()
        for _ in range(self.steps):
            u = torch.addcmul(
                u, share, ops.mean_step(edges, weight, u if target is source else sent, u)
            )
        return u.to(mapped.dtype)

    def __repr__(self) -> str:
        return self._arguments(self.in_channels, self.out_channels, f"steps={self.steps}")
