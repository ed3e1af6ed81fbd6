"""Lazy views of trajectories: several runs as one sequence, and a selection of a run's atoms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_tensor

_CHUNK_ENTRIES = 2**20  # of the frames that are in memory at once


class Frames:
    """Several runs under one numbering of frames. Nothing is copied until it is asked for.

    Attributes:
        runs: arrays ``[frames, ...]``, or objects that can be indexed like them.
        starts: the number of each run's first frame, and then the total, ``[runs + 1]``.
        shape: the shape of one frame.
    """

    def __init__(self, runs: Sequence[Any]) -> None:
        self.runs = runs
        self.starts = np.cumsum([0, *map(len, runs)])
        self.shape = tuple(runs[0].shape[1:])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def run_of(self, index: np.ndarray) -> np.ndarray:
        """The run that each of these frames belongs to."""
        return np.searchsorted(self.starts, index, side="right") - 1

    def take(self, index: np.ndarray) -> Tensor:
        """Read these frames in float64, in which steps far from the origin keep their digits."""
        result = torch.empty((len(index), *self.shape), dtype=torch.float64)
        run = self.run_of(index)
        for number in np.unique(run):
            rows = np.flatnonzero(run == number)
            frames = self.runs[number][index[rows] - self.starts[number]]
            result[rows] = as_tensor(frames, "runs").detach().to(result)
        return result

    def map(self, function: Callable[[Tensor], Tensor], index: np.ndarray) -> np.ndarray:
        """Apply ``function`` to these frames in chunks of bounded size, and join the results."""
        entries = len(index) * int(np.prod(self.shape))
        chunks = np.array_split(index, 1 + entries // _CHUNK_ENTRIES)
        return np.concatenate([function(self.take(chunk)).numpy() for chunk in chunks])


class Atoms:
    """A view ``run[:, atoms]`` of a run, which copies only the frames that are asked for."""

    def __init__(self, run: np.ndarray, atoms: np.ndarray) -> None:
        self.run = run
        self.atoms = atoms
        self.shape = (len(run), len(atoms), *run.shape[2:])

    def __len__(self) -> int:
        return len(self.run)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.run[rows][..., self.atoms, :]
