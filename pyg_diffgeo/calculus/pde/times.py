"""Times are numbers, or tensors where a gradient must reach them."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_float
from pyg_diffgeo._options import as_positive
from pyg_diffgeo.errors import InputError

Time: TypeAlias = float | Tensor


def plain(time: Time) -> float:
    return float(time.detach()) if isinstance(time, Tensor) else time


def _tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def as_time(value: Any, name: str, zero: bool = False) -> Time:
    number = as_positive(value.detach() if isinstance(value, Tensor) else value, name, zero)
    return value.cpu().double().reshape(()) if _tracked(value) else number


def as_times(value: Any, signed: bool = False) -> list[Time]:
    """One time or several, in any order."""
    if isinstance(value, list | tuple) and any(map(_tracked, value)):
        value = torch.stack(
            [torch.as_tensor(t, dtype=torch.float64).cpu().squeeze() for t in value]
        )
    times = torch.atleast_1d(as_float(value, "times"))
    if times.dim() != 1 or len(times) == 0 or (not signed and bool((times < 0).any())):
        raise InputError(f"times must be a list of numbers{'' if signed else ' from 0 on'}.")
    return [*times.cpu().double()] if _tracked(times) else times.tolist()
