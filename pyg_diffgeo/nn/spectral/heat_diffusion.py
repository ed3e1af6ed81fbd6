"""Heat flow over a whole shape, for a learned time in each channel."""

from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo._options import check_choice
from pyg_diffgeo.nn._graph import at_least_float
from pyg_diffgeo.nn.spectral._graph_heat import graph_heat
from pyg_diffgeo.nn.spectral._modes import decay
from pyg_diffgeo.nn.spectral._timed import METHODS, LearnedTimes
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes


class HeatDiffusion(LearnedTimes):
    r"""Heat flow for a learned time τ_c in each channel, at any range and any sampling.

    $$
    x'_c = e^{-\tau_c \Delta} x_c
    $$

    Learned times on precomputed operators follow DiffusionNet (Sharp et al., 2022).

    Args:
        channels: the width of the input and of the output.
        initial_times: τ starts spread between these, evenly on a log scale.
        relative: measure τ in the ``time_unit`` of each shape, or of each of its connected
            components, so that its size does not matter.
        method: ``"spectral"`` is fast, and exact for what the eigenbasis resolves. On a graph with
            no positions, a Chebyshev series adds all other modes. ``"implicit"`` is
            ``Geometry.heat_step`` on any input, at the cost of 13 iterative solves.

    Shapes:
        - **input:** ``x`` ``[N, channels]``; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** ``[N, channels]``.
    """

    def __init__(
        self,
        channels: int,
        initial_times: tuple[float, float] = (3e-4, 0.1),
        relative: bool = True,
        method: str = "spectral",
    ) -> None:
        check_choice(method, "method", METHODS)
        super().__init__(channels, initial_times, relative)
        self.method = method
        self.register_buffer("all_graph_modes", torch.ones(()))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Weights that lack it were trained on the eigenbasis alone, and keep their outputs.
        state.setdefault(prefix + "all_graph_modes", torch.zeros(()))
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Tensor, operators: Shapes) -> Tensor:
        """Compute the diffused features."""
        shapes = Operators.of(operators)
        self._check_channels(x)
        times = self._times(shapes)
        if self.method != "spectral":
            return self._implicit_flow(x, shapes, times).to(x.dtype)
        # A pickled module may predate the buffer.
        if not shapes._stored.has("projector") and getattr(self, "all_graph_modes", False):
            return graph_heat(shapes, x, self.log_time.exp(), self.relative).to(x.dtype)

        def response(values: Tensor) -> Tensor:
            return decay(values * times[:, None])

        return shapes.filter(x, response, relative=self.relative).to(x.dtype)

    def _implicit_flow(self, x: Tensor, shapes: Operators, times: Tensor) -> Tensor:
        """Approximate the flow by a series in the resolvent, as ``Geometry.heat_step`` does."""
        from pyg_diffgeo.calculus.pde.stepping import STEP_DEGREE, STEP_RATIO, resolvent_series

        def resolve(u: Tensor) -> Tensor:
            return shapes.resolvent(u, times / STEP_RATIO, self.relative)

        u = at_least_float(x)
        return u + resolvent_series(resolve(u) - u, resolve, [STEP_RATIO], STEP_DEGREE)[0]
