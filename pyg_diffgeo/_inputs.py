"""Checks and conversions for arrays and devices where they enter the library.

Each ``as_*`` function returns its argument in a standard form, or raises an ``InputError``. Its
``name`` is what the message calls the argument.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError, LimitError

Array: TypeAlias = Tensor | np.ndarray | Sequence[Any]

_P = ParamSpec("_P")
_R = TypeVar("_R")

MAX_ENTRIES = 2**31  # numbers in one result: 8 GB in float32
_GB_PER_ENTRY = 4e-9  # in float32
_FLOAT32_EXACT = 2**24  # float32 holds every integer up to here


def full_precision(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a function outside autocast: half precision cannot resolve nearby points."""

    @functools.wraps(function)
    def wrapped(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        device = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        with torch.autocast(device, enabled=False):
            return function(*args, **kwargs)

    return wrapped


def as_tensor(value: Array, name: str) -> Tensor:
    """View an array as a tensor, copying only if torch cannot share its memory."""
    if isinstance(value, Tensor):
        return value
    try:
        array = np.asarray(value)
        native_dtype = array.dtype.newbyteorder("=")
        return torch.from_numpy(np.require(array, native_dtype, ["C_CONTIGUOUS", "WRITEABLE"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from error


def as_float(value: Array, name: str) -> Tensor:
    """Convert to a finite tensor in float32 or float64.

    Other types become float32, except for integers that are too large for it to hold exactly.
    """
    tensor = as_tensor(value, name)
    if tensor.is_complex():
        raise InputError(f"{name} is complex; pass its real and imaginary parts as columns.")
    if tensor.dtype not in (torch.float32, torch.float64):
        double = tensor.double()
        too_large = not tensor.is_floating_point() and bool((double.abs() > _FLOAT32_EXACT).any())
        tensor = double if too_large else tensor.float()
    if not torch._C._are_functorch_transforms_active():  # vmap allows no branch on values
        _check_finite(tensor, name)
    return tensor


def _check_finite(tensor: Tensor, name: str) -> None:
    if torch.isfinite(tensor.detach().sum()):  # one cheap pass settles the usual case
        return
    # The sum of finite entries can overflow, so look at the entries themselves.
    not_finite = (~torch.isfinite(torch.atleast_1d(tensor))).nonzero()
    if len(not_finite):
        raise InputError(
            f"{name} holds NaN or infinity, first in row {int(not_finite[0, 0])}. "
            "Remove or fill in such rows."
        )


def as_points(value: Array, name: str, dim: int | None = None) -> Tensor:
    """Convert to a finite, non-empty tensor ``[N, D]``, with D = ``dim`` if that is given."""
    points = as_float(value, name)
    if points.dim() != 2 or (dim is not None and points.shape[1] != dim):
        raise InputError(
            f"{name} must have shape [points, {dim or 'coordinates'}], but has shape "
            f"{list(points.shape)}. Reshape it so that each row is one point."
        )
    if points.numel() == 0:
        raise InputError(f"{name} is empty (shape {list(points.shape)}); give at least one point.")
    return points


def points_of(data: Any) -> Tensor:
    """The node positions ``[N, D]`` of a PyG ``Data``.

    A graph that has edges and no ``pos`` gets an empty tensor ``[N, 0]``, which still carries its
    number of nodes, its device and its precision.
    """
    if getattr(data, "pos", None) is not None:
        return as_points(data.pos, "data.pos")
    if getattr(data, "edge_index", None) is None or not data.num_nodes:
        raise InputError(
            "data needs coordinates in data.pos, shape [nodes, D], or edges in data.edge_index."
        )
    attributes = (getattr(data, name, None) for name in ("edge_weight", "x"))
    is_double = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in attributes)
    dtype = torch.float64 if is_double else torch.float32
    return data.edge_index.new_zeros(data.num_nodes, 0, dtype=dtype)


def as_rows(value: Array, name: str, rows: int) -> Tensor:
    """Convert to a finite tensor ``[rows, ...]``, with one row for each point."""
    tensor = as_float(value, name)
    if tensor.dim() == 0 or len(tensor) != rows:
        raise InputError(
            f"{name} must have one row per point, shape [{rows}, ...], but has shape "
            f"{list(tensor.shape)}."
        )
    return tensor


def as_batch(value: Array | None, name: str, points: Tensor) -> Tensor | None:
    """Convert to a PyG batch vector ``[N]`` on the device of ``points``. It need not be sorted."""
    if value is None:
        return None
    batch = as_tensor(value, name)
    if batch.shape != points.shape[:1] or batch.is_floating_point() or bool((batch < 0).any()):
        raise InputError(
            f"{name} must hold one cloud number (an integer from 0) per point, shape "
            f"[{len(points)}], but has shape {list(batch.shape)} and type {batch.dtype}."
        )
    return batch.to(points.device, torch.long)


def as_edges(value: Array, name: str, nodes: int) -> Tensor:
    """Convert to a PyG ``edge_index`` ``[2, E]``, whose entries must be below ``nodes``."""
    edges = as_tensor(value, name)
    if edges.dim() != 2 or len(edges) != 2 or (edges.is_floating_point() and edges.numel()):
        raise InputError(
            f"{name} must be integers of shape [2, edges], but has shape {list(edges.shape)} "
            f"and type {edges.dtype}."
        )
    if edges.numel() and not 0 <= int(edges.min()) <= int(edges.max()) < nodes:
        raise InputError(f"{name} must number the nodes from 0 to {nodes - 1}.")
    return edges.long()


def as_device(value: str | torch.device) -> torch.device:
    """Convert to a device, and check that it is available.

    Under ``torchrun`` a bare ``"cuda"`` means this process's own GPU.
    """
    try:
        device = torch.device(value)
        if device.type == "mps":
            raise RuntimeError("Apple's GPUs have no float64, in which Γ is factored")
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).split(". ")[0]
        raise InputError(f"device={value!r} is not available ({cause}). Use 'cpu'.") from error


def check_size(shape: Sequence[int], what: str, remedy: str) -> None:
    """Raise a ``LimitError`` if a result of this shape is too large, before it is allocated."""
    entries = math.prod(shape)
    if entries > MAX_ENTRIES:
        raise LimitError(
            f"{what} would have shape {list(shape)} and need at least "
            f"{_GB_PER_ENTRY * entries:.0f} GB, above the limit of "
            f"{_GB_PER_ENTRY * MAX_ENTRIES:.0f} GB. {remedy}."
        )
