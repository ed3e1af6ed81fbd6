"""Heat flow on a graph for a learned time in each channel, by explicit message passing steps."""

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
from pyg_diffgeo.nn._graph import DiffusionLayer, Features, at_least_float

_DEFAULT_TIMES = (1e-3, 1.0)
_SUITED_KERNEL_TIMES = (1e-5, 5.0)  # the range of kernel times that the default times suit
_BEST_KERNEL_TIME = 0.01  # the kernel time that they suit best
_UNTRAINED_TOLERANCE = 1e-5  # log times this close to their initial values count as untrained
_LEAST_SQUARED_STEP = 1e-30  # keeps the gradient of the square root finite


class HeatConv(DiffusionLayer):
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
        initial_times: tuple[float, float] = _DEFAULT_TIMES,
        bias: bool = True,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(flow)
        self.in_channels = in_channels
        self.out_channels = as_count(out_channels, "out_channels")
        self.steps = as_count(steps, "steps")
        self.initial_times = tuple(as_positive(time, "initial_times") for time in initial_times)
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.log_time = nn.Parameter(torch.empty(out_channels))
        self.register_buffer("unit", torch.ones(()))
        self._usual = initial_times is _DEFAULT_TIMES
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights again, and spread the times."""
        self.lin.reset_parameters()
        with torch.no_grad():
            self.log_time.copy_(self._initial_log_times())
            self.unit.fill_(1)
        self._fresh = self._usual  # whether the default times may still be rescaled to an input

    def _initial_log_times(self) -> Tensor:
        low, high = map(math.log, self.initial_times)
        return torch.linspace(low, high, self.out_channels).to(self.log_time)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Weights that were saved before this buffer existed were never rescaled.
        state.setdefault(prefix + "unit", torch.ones_like(self.unit))
        self._fresh = False
        super()._load_from_state_dict(state, prefix, *rest)

    def _time_unit(self, time: Tensor) -> Tensor:
        """Return the unit of τ. The first input in training may set it from the kernel's times."""
        if not self._fresh or time.shape[0] == 0:
            return self.unit
        typical_time = time.detach().log().mean().exp()
        shortest, longest = _SUITED_KERNEL_TIMES
        is_unsuited = (typical_time < shortest) | (typical_time > longest)
        change = (self.log_time.detach() - self._initial_log_times()).abs().max()
        needs_rescaling = is_unsuited & (change < _UNTRAINED_TOLERANCE)
        unit = torch.where(needs_rescaling, typical_time / _BEST_KERNEL_TIME, self.unit)
        unit = unit.to(self.unit)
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
        """Compute the diffused features at the target nodes."""
        source, target, num_targets = self._node_features(x, size)
        mapped = self.lin(source)
        at_sources = at_least_float(mapped)
        if target is None or target.shape[1] != source.shape[1]:
            u = at_sources.new_zeros(num_targets, self.out_channels)
        elif target is source:
            u = at_sources
        else:
            u = at_least_float(self.lin(target))
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, u)
        weight = self._masked(normalize_rows(weight, edges, at_sources.shape[0], num_targets))

        # The step size is r / √(1 + r²) for r = τ / (steps · t): r when small, and never above 1.
        log_ratio = self.log_time - (time * (self.steps / self._time_unit(time))).log()[:, None]
        step_size = torch.sigmoid(2 * log_ratio).clamp(min=_LEAST_SQUARED_STEP).sqrt()
        for _ in range(self.steps):
            sent = u if target is source else at_sources
            u = torch.addcmul(u, step_size, ops.mean_step(edges, weight, sent, u))
        return u.to(mapped.dtype)

    def __repr__(self) -> str:
        return self._format_repr(self.in_channels, self.out_channels, f"steps={self.steps}")
