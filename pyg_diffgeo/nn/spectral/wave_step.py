"""One step of the wave equation over a whole shape, with a learned speed in each channel."""

import torch
from torch import Tensor

from pyg_diffgeo._options import check_choice
from pyg_diffgeo.nn.spectral._timed import METHODS, LearnedTimes
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes


class WaveStep(LearnedTimes):
    r"""A unit of time of the wave equation, with a learned speed s_c in each channel.

    $$
    u_c'' = -s_c^2 \Delta u_c
    $$

    Unlike heat, a wave carries a feature far without smoothing it away. ``log_time`` holds log s,
    since a faster wave is a longer step.

    Args:
        channels: the width of the state and of its velocity.
        initial_speeds: s starts spread between these, evenly on a log scale.
        relative: measure s in the root of each shape's ``time_unit``.
        method: ``"spectral"`` is exact for what the eigenbasis resolves. ``"implicit"`` is
            ``Geometry.wave_step`` on any input: it keeps the energy, and slows short waves.

    Shapes:
        - **input:** ``u`` and ``velocity`` ``[N, channels]``, the latter None for rest; the
          ``Data`` from ``AddOperators``, or its ``Operators``.
        - **output:** the new ``u`` and ``velocity``, each ``[N, channels]``.
    """

    def __init__(
        self,
        channels: int,
        initial_speeds: tuple[float, float] = (0.01, 0.3),
        relative: bool = True,
        method: str = "spectral",
    ) -> None:
        check_choice(method, "method", METHODS)
        super().__init__(channels, initial_speeds, relative)
        self.method = method

    def forward(
        self, u: Tensor, velocity: Tensor | None, operators: Shapes
    ) -> tuple[Tensor, Tensor]:
        """Compute the state and its velocity after the step."""
        shapes = Operators.of(operators)
        v = torch.zeros_like(u) if velocity is None else velocity
        self._check_channels(u)
        self._check_channels(v)
        speed = self._times(shapes, power=0.5)
        if self.method == "implicit":  # the implicit midpoint rule
            midpoint = shapes.resolvent(u + v / 2, speed**2 / 4, self.relative).to(u.dtype)
            return 2 * midpoint - u, 4 * (midpoint - u) - v

        def response(values: Tensor) -> Tensor:
            # A mode of frequency w goes to (u cos w + v sin(w) / w, −u w sin w + v cos w).
            w = values.sqrt() * speed[:, None]
            return torch.cat([w.cos(), -w * w.sin(), (w / torch.pi).sinc(), w.cos()], 2)

        terms = shapes.filter(torch.cat([u, u, v, v], 1), response, relative=self.relative)
        from_u, from_v = terms.to(u.dtype).chunk(2, 1)
        new_u, new_velocity = (from_u + from_v).chunk(2, 1)
        return new_u, new_velocity
