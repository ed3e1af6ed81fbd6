"""The base class of the layers that learn a diffusion time, or a wave speed, for each channel."""

import math

import torch
from torch import Tensor, nn

from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn.spectral.operators import Operators

METHODS = ("spectral", "implicit")


class LearnedTimes(nn.Module):
    """Holds the parameter ``log_time``, which starts evenly spread between the logs of ``initial``.

    With ``relative``, the values are measured in each shape's ``time_unit``.
    """

    def __init__(self, channels: int, initial: tuple[float, float], relative: bool) -> None:
        super().__init__()
        self.channels = as_count(channels, "channels")
        self.relative = relative
        self.initial = tuple(as_positive(value, "The initial values") for value in initial)
        self.log_time = nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Spread the channels' values again."""
        low, high = map(math.log, self.initial)
        with torch.no_grad():
            self.log_time.copy_(torch.linspace(low, high, self.channels, dtype=torch.float64))

    def _check_channels(self, x: Tensor) -> None:
        if x.dim() < 2 or x.shape[1] != self.channels:
            raise InputError(
                f"The features must have {self.channels} channels, but have shape {list(x.shape)}."
            )

    def _times(self, operators: Operators, *, power: float = 1.0) -> Tensor:
        """Return the learned values ``[shapes, channels]``, whose unit is time to the ``power``."""
        exponent = power if self.relative else 0.0
        return self.log_time.exp() * operators.time_unit[:, None] ** exponent

    def extra_repr(self) -> str:
        return f"{self.channels}, relative={self.relative}"
