"""Times as arguments: they are numbers, or tensors where a gradient must reach them."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_float
from pyg_diffgeo._options import as_positive
from pyg_diffgeo.errors import InputError

Time: TypeAlias = float | Tensor


def detached(time: Time) -> float:
    """A time as a number, without its gradient."""
    return float(time.detach()) if isinstance(time, Tensor) else time


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def as_time(value: Any, name: str, *, allow_zero: bool = False) -> Time:
    """Check one positive time."""
    number = as_positive(value.detach() if isinstance(value, Tensor) else value, name, allow_zero)
    return value.cpu().double().reshape(()) if _needs_gradient(value) else number


def as_times(value: Any, *, allow_negative: bool = False) -> list[Time]:
    """Check one time or several, which may come in any order."""
    if isinstance(value, list | tuple) and any(map(_needs_gradient, value)):
        value = torch.stack(
            [torch.as_tensor(time, dtype=torch.float64).cpu().squeeze() for time in value]
        )
    times = torch.atleast_1d(as_float(value, "times"))
    if times.dim() != 1 or len(times) == 0 or (not allow_negative and bool((times < 0).any())):
        condition = "" if allow_negative else " from 0 on"
        raise InputError(f"times must be a list of numbers{condition}.")
    return [*times.cpu().double()] if _needs_gradient(times) else times.tolist()
