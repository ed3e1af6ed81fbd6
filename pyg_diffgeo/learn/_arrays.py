"""Training data as the user has it: tensors, arrays on disk, or datasets. Nothing is copied."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pyg_diffgeo._inputs import as_tensor
from pyg_diffgeo.errors import InputError

_CHECKED_ENTRIES = 2**22  # numbers read at once while looking for NaN


class Rows:
    """Rows that are made on request, and indexed like an array's."""

    def __init__(self, count: int, fetch: Callable[[np.ndarray], Tensor]) -> None:
        self.count, self.fetch = count, fetch
        self.shape = (count, *fetch(np.zeros(1, np.int64)).shape[1:])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice | np.ndarray) -> Tensor:
        return self.fetch(np.arange(*rows.indices(self.count)) if isinstance(rows, slice) else rows)


def _point(item: Any) -> Tensor:
    """A dataset's item: a point, a tuple that starts with one, or PyG ``Data`` with ``pos``."""
    item = item[0] if isinstance(item, tuple) else item
    return as_tensor(getattr(item, "pos", item), "A dataset's item")


def rows_of(items: Any) -> Rows:
    def fetch(rows: np.ndarray) -> Tensor:
        points = [_point(items[int(row)]) for row in rows]
        if len({point.shape for point in points}) > 1:
            raise InputError(
                "The dataset's items differ in shape, and must be points of one space."
            )
        return torch.stack(points)

    return Rows(len(items), fetch)


def as_array(value: Any, name: str) -> Any:
    if isinstance(value, Dataset):
        return rows_of(value)
    return value if isinstance(value, Tensor | np.ndarray | Rows) else as_tensor(value, name)


def mapped(run: Any, function: Callable[[Tensor], Tensor]) -> Rows:
    """A run as it looks through a map."""

    @torch.no_grad()
    def fetch(rows: np.ndarray) -> Tensor:
        return function(as_tensor(run[rows], "runs"))

    return Rows(len(run), fetch)


def as_runs(runs: Any, name: str, shape: tuple[int, ...] | None = None) -> list[Any]:
    """Finite runs of one frame shape. A bare array or dataset is one run."""
    given = [runs] if isinstance(runs, Tensor | np.ndarray | Dataset) else list(runs)
    arrays = [as_array(run, name) for run in given]
    if not arrays:
        raise InputError(f"{name} is empty; give at least one array.")
    for number, run in enumerate(arrays):
        shape = shape or tuple(run.shape[1:])
        if len(run.shape) < 2 or tuple(run.shape[1:]) != shape or 0 in shape:
            raise InputError(
                f"Each of {name} must have shape [frames, ...] with frames of one shape, but run "
                f"{number} has shape {list(run.shape)}. For one coordinate use run[:, None]."
            )
        rows = max(1, _CHECKED_ENTRIES // int(np.prod(shape)))
        for start in range(0, len(run), rows):
            bad = (~as_tensor(run[start : start + rows], name).isfinite()).nonzero()
            if len(bad):
                raise InputError(
                    f"Run {number} of {name} holds NaN or infinity, first in frame "
                    f"{start + int(bad[0, 0])}. Cut the run there."
                )
    return arrays


def as_steps(values: Any, name: str, counts: Sequence[int]) -> list[np.ndarray]:
    """One array of numbers per run, with one number per frame."""
    single = len(counts) == 1 and np.ndim(values[0]) == 0
    parts = [values] if single else values
    arrays = [as_tensor(part, name).detach().cpu().double().numpy() for part in parts]
    if [array.shape for array in arrays] != [(count,) for count in counts]:
        raise InputError(f"{name} must hold one number for each row: {list(counts)} of them.")
    return arrays
