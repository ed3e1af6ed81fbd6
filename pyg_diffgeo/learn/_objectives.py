"""Objectives: each turns sample numbers into the place, the increment and the time of a step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_tensor
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric._rigid import internal_increment

_BLOCKS_HELD_OUT = 8  # several short blocks, so that held-out data sees more than one state


@dataclass(frozen=True)
class Steps:
    """Γ at ``at`` ``[B, ...]`` is matched to δδᵀ, δ = increment / √(2t) ``[B, D]``."""

    at: Tensor
    increment: Tensor
    t: Tensor

    @property
    def delta(self) -> Tensor:
        return self.increment / (2 * self.t[:, None]).sqrt()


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


@dataclass(frozen=True)
class LaggedPairs:
    """IGM: Y is the frame ``lag`` after X, and ``first`` lists the frames that serve as X."""

    frames: Frames
    first: np.ndarray
    lag: int
    dt: float
    rigid: bool

    @classmethod
    def of(cls, runs: Sequence[Any], lag: int, dt: float, rigid: bool) -> LaggedPairs:
        """All pairs that lie within one run."""
        frames = Frames(runs)
        spans = zip(frames.starts[:-1], frames.starts[1:] - lag, strict=True)
        return cls(frames, np.concatenate([np.arange(*span) for span in spans]), lag, dt, rigid)

    def __len__(self) -> int:
        return len(self.first)

    def steps(self, samples: np.ndarray) -> Steps:
        start = self.frames.take(self.first[samples])
        end = self.frames.take(self.first[samples] + self.lag)
        increment = internal_increment(start, end) if self.rigid else (end - start).flatten(1)
        return Steps(start, increment, start.new_full((len(start),), self.lag * self.dt))

    def split(self, share: float) -> tuple[LaggedPairs, LaggedPairs]:
        """Pairs to train on, and evenly spaced time blocks to hold out. No two overlap in time."""
        blocks = max(1, min(_BLOCKS_HELD_OUT, int(len(self) * share) // (4 * self.lag)))
        phase = (np.arange(len(self)) + 0.5) * blocks / len(self) % 1
        held = self.first[phase >= 1 - max(share, 1 / len(self))]
        after = np.searchsorted(held, self.first - self.lag, side="right")
        clear = np.append(held, len(self.frames) + self.lag)[after] >= self.first + self.lag
        if not clear.any() or len(held) == 0:
            raise InputError(
                f"{len(self)} pairs of frames {self.lag} apart are too few to train on and hold "
                "some out. Give longer runs or a shorter lag."
            )
        kept, left_out = (
            LaggedPairs(self.frames, first, self.lag, self.dt, self.rigid)
            for first in (self.first[clear], held)
        )
        return kept, left_out


def spaced(total: int, most: int) -> np.ndarray:
    """Up to ``most`` evenly spaced numbers below ``total``."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
