"""Checks training data and gives it one array-like interface, without copying it.

The data may be tensors, NumPy arrays (also memory-mapped ones), or torch datasets.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pyg_diffgeo._inputs import as_tensor
from pyg_diffgeo.errors import InputError

_CHECKED_ENTRIES = 2**22  # numbers read at once while looking for NaN


class LazyArray:
    """An array whose rows are computed on request, by ``fetch`` from their indices."""

    def __init__(self, count: int, fetch: Callable[[np.ndarray], Tensor]) -> None:
        self.count = count
        self.fetch = fetch
        self.shape = (count, *fetch(np.zeros(1, np.int64)).shape[1:])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice | np.ndarray) -> Tensor:
        return self.fetch(np.arange(*rows.indices(self.count)) if isinstance(rows, slice) else rows)


def _point_of_item(item: Any) -> Tensor:
    """Read a dataset's item: a point, a tuple that starts with one, or ``Data`` with ``pos``."""
    item = item[0] if isinstance(item, tuple) else item
    return as_tensor(getattr(item, "pos", item), "A dataset's item")


def dataset_as_array(items: Any) -> LazyArray:
    """View a dataset, or a list of its items, as an array with one point in each row."""

    def fetch(rows: np.ndarray) -> Tensor:
        points = [_point_of_item(items[int(row)]) for row in rows]
        if len({point.shape for point in points}) > 1:
            raise InputError(
                "The dataset's items differ in shape, and must be points of one space."
            )
        return torch.stack(points)

    return LazyArray(len(items), fetch)


def as_array(value: Any, name: str) -> Any:
    if isinstance(value, Dataset):
        return dataset_as_array(value)
    return value if isinstance(value, Tensor | np.ndarray | LazyArray) else as_tensor(value, name)


def mapped(run: Any, function: Callable[[Tensor], Tensor]) -> LazyArray:
    """View a run through a function of a batch of its frames."""

    @torch.no_grad()
    def fetch(rows: np.ndarray) -> Tensor:
        return function(as_tensor(run[rows], "runs"))

    return LazyArray(len(run), fetch)


def as_runs(runs: Any, name: str, shape: tuple[int, ...] | None = None) -> list[Any]:
    """Return a list of runs, checked to be finite and to have frames of one ``shape``.

    A bare array or dataset is one run. By default the first run sets the shape.
    """
    if isinstance(runs, Tensor | np.ndarray | Dataset):
        runs = [runs]
    arrays = [as_array(run, name) for run in runs]
    if not arrays:
        raise InputError(f"{name} is empty; give at least one array.")
    for number, run in enumerate(arrays):
        shape = shape or tuple(run.shape[1:])
        if len(run.shape) < 2 or tuple(run.shape[1:]) != shape or 0 in shape:
            raise InputError(
                f"Each of {name} must have shape [frames, ...] with frames of one shape, but run "
                f"{number} has shape {list(run.shape)}. For one coordinate use run[:, None]."
            )
        _check_finite(run, number, name)
    return arrays


def _check_finite(run: Any, number: int, name: str) -> None:
    chunk_frames = max(1, _CHECKED_ENTRIES // int(np.prod(run.shape[1:])))
    for start in range(0, len(run), chunk_frames):
        non_finite = (~as_tensor(run[start : start + chunk_frames], name).isfinite()).nonzero()
        if len(non_finite):
            raise InputError(
                f"Run {number} of {name} holds NaN or infinity, first in frame "
                f"{start + int(non_finite[0, 0])}. Cut the run there."
            )


def as_row_values(values: Any, name: str, counts: Sequence[int]) -> list[np.ndarray]:
    """Return one float64 array for each run, checked to have ``counts`` numbers, one for a row."""
    is_single_run = len(counts) == 1 and np.ndim(values[0]) == 0
    parts = [values] if is_single_run else values
    arrays = [as_tensor(part, name).detach().cpu().double().numpy() for part in parts]
    if [array.shape for array in arrays] != [(count,) for count in counts]:
        raise InputError(f"{name} must hold one number for each row: {list(counts)} of them.")
    return arrays
