"""Several runs as one sequence of frames."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_tensor

_CHUNK_ENTRIES = 2**20


class Frames:
    """Several runs under one numbering of frames. Nothing is copied until it is asked for."""

    def __init__(self, runs: Sequence[Any]) -> None:
        self.runs = runs
        self.starts = np.cumsum([0, *map(len, runs)])
        self.shape = tuple(runs[0].shape[1:])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def run_of(self, index: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, index, side="right") - 1

    def take(self, index: np.ndarray) -> Tensor:
        """Frames in float64, in which steps far from the origin keep their digits."""
        result = torch.empty((len(index), *self.shape), dtype=torch.float64)
        run = self.run_of(index)
        for number in np.unique(run):
            rows = np.flatnonzero(run == number)
            frames = self.runs[number][index[rows] - self.starts[number]]
            result[rows] = as_tensor(frames, "runs").detach().to(result)
        return result

    def map(self, function: Callable[[Tensor], Tensor], index: np.ndarray) -> np.ndarray:
        """``function`` of these frames, which are read in pieces of a bounded size."""
        parts = np.array_split(index, 1 + len(index) * int(np.prod(self.shape)) // _CHUNK_ENTRIES)
        return np.concatenate([function(self.take(rows)).numpy() for rows in parts])


class Atoms:
    """Some atoms of a run, which are copied only from the frames that are asked for."""

    def __init__(self, run: np.ndarray, atoms: np.ndarray) -> None:
        self.run, self.atoms, self.shape = run, atoms, (len(run), len(atoms), *run.shape[2:])

    def __len__(self) -> int:
        return len(self.run)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.run[rows][..., self.atoms, :]
