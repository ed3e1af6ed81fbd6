"""Checks and conversions for arrays and devices where they enter the library."""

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
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from error


def as_float(value: Array, name: str) -> Tensor:
    """A finite tensor in float32 or float64."""
    tensor = as_tensor(value, name)
    if tensor.is_complex():
        raise InputError(f"{name} is complex; pass its real and imaginary parts as columns.")
    if tensor.dtype not in (torch.float32, torch.float64):
        wide = tensor.double()
        too_large = not tensor.is_floating_point() and bool((wide.abs() > _FLOAT32_EXACT).any())
        tensor = wide if too_large else tensor.float()
    if torch._C._are_functorch_transforms_active():  # vmap allows no branch on values
        return tensor
    if not torch.isfinite(tensor.detach().sum()):  # one cheap pass; overflow is sorted out below
        bad = (~torch.isfinite(torch.atleast_1d(tensor))).nonzero()
        if len(bad):
            raise InputError(
                f"{name} holds NaN or infinity, first in row {int(bad[0, 0])}. "
                "Remove or fill in such rows."
            )
    return tensor


def as_points(value: Array, name: str, dim: int | None = None) -> Tensor:
    """A finite, non-empty ``[N, D]`` tensor."""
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
    """A PyG ``Data``'s ``pos``; for a graph with edges alone, points with no columns."""
    if getattr(data, "pos", None) is not None:
        return as_points(data.pos, "data.pos")
    if getattr(data, "edge_index", None) is None or not data.num_nodes:
        raise InputError(
            "data needs coordinates in data.pos, shape [nodes, D], or edges in data.edge_index."
        )
    known = (getattr(data, name, None) for name in ("edge_weight", "x"))
    wide = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in known)
    return data.edge_index.new_zeros(
        data.num_nodes, 0, dtype=torch.float64 if wide else torch.float32
    )


def as_rows(value: Array, name: str, rows: int) -> Tensor:
    """A finite tensor with one row for each of ``rows`` points."""
    tensor = as_float(value, name)
    if tensor.dim() == 0 or len(tensor) != rows:
        raise InputError(
            f"{name} must have one row per point, shape [{rows}, ...], but has shape "
            f"{list(tensor.shape)}."
        )
    return tensor


def as_batch(value: Array | None, name: str, points: Tensor) -> Tensor | None:
    """A PyG batch vector for ``points``, in any order."""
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
    """A ``[2, E]`` tensor of node numbers below ``nodes``."""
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
    """A device that exists. Under ``torchrun`` a bare ``"cuda"`` is this process's own GPU."""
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
    """Refuse a result that is too large to hold, before any of it is made."""
    if math.prod(shape) > MAX_ENTRIES:
        raise LimitError(
            f"{what} would have shape {list(shape)} and need at least "
            f"{4e-9 * math.prod(shape):.0f} GB, above the limit of {4e-9 * MAX_ENTRIES:.0f} GB. "
            f"{remedy}."
        )
