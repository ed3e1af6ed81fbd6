"""Heat flow of vector fields and of 2-forms."""

from torch import Tensor

from pyg_diffgeo._options import as_count
from pyg_diffgeo.nn.spectral._timed import LearnedTimes
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes


class FormDiffusion(LearnedTimes):
    r"""Heat flow by the Hodge Laplacian, for a learned time τ_c in each channel.

    $$
    \omega'_c = e^{-\tau_c (d\delta + \delta d)} \omega_c
    $$

    A long time leaves the harmonic part: the flow round the shape's loops, or its voids' volume
    forms. It is ``Geometry.form_heat`` for what the eigenbasis resolves.

    Args:
        channels: the number of forms.
        degree: 1 or 2, as given to ``AddOperators(forms=...)``.
        initial_times: τ starts spread between these, evenly on a log scale.
        relative: measure τ in the ``time_unit`` of each shape, so that its size does not matter.

    Shapes:
        - **input:** vector fields ``[N, channels, D]``, 2-forms ``[N, channels, D, D]``, or
          cochains ``[simplices, channels]``; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** the same shape.
    """

    def __init__(
        self,
        channels: int,
        degree: int = 1,
        initial_times: tuple[float, float] = (1e-3, 0.1),
        relative: bool = True,
    ) -> None:
        super().__init__(channels, initial_times, relative)
        self.degree = as_count(degree, "degree", most=2)

    def forward(self, x: Tensor, operators: Shapes) -> Tensor:
        """Compute the diffused forms."""
        shapes = Operators.of(operators)
        self._check_channels(x)
        times = self._times(shapes)[:, None]
        return shapes.filter(x, lambda values: (-values * times).exp(), self.degree).to(x.dtype)
