"""Pairs of frames within runs, and the steps between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import internal_increment

_BLOCKS_HELD_OUT = 8  # several short blocks, so that held-out data sees more than one state


@dataclass(frozen=True)
class Steps:
    """Γ at ``at`` ``[B, ...]`` is matched to δδᵀ, δ = increment / √(2t) ``[B, D]``."""

    at: Tensor
    increment: Tensor
    t: Tensor
    weight: Tensor | None = None  # of each, if they were not drawn evenly
    back: Tensor | None = None  # δ of a second step from the same place

    @property
    def delta(self) -> Tensor:
        return self.increment / (2 * self.t[:, None]).sqrt()

    @property
    def deltas(self) -> Tensor:
        """All from each place, ``[B, K, D]``."""
        return torch.stack([self.delta] if self.back is None else [self.delta, self.back], 1)

    def halves(self) -> list[Steps]:
        rows = torch.arange(len(self.at)).chunk(2)
        given = {name: x for name, x in vars(self).items() if x is not None}
        return [Steps(**{name: x[part] for name, x in given.items()}) for part in rows]


@dataclass(frozen=True)
class LaggedPairs:
    """IGM: the frames that serve as X and as Y, and the time between them.

    ``lag`` is how many frames one pair spans, or 0 if the pairs do not come from runs.
    """

    frames: Frames
    first: np.ndarray
    second: np.ndarray
    t: np.ndarray
    lag: int
    rigid: bool

    def __post_init__(self) -> None:
        if not (np.isfinite(self.t) & (self.t > 0)).all():
            raise InputError("Time must go forward within each pair. Split runs where it does not.")

    @classmethod
    def of(cls, runs: Sequence[Any], lag: int, dt: float | np.ndarray, rigid: bool) -> LaggedPairs:
        """All pairs that lie within one run. ``dt`` is the step, or the time of every frame."""
        frames = Frames(runs)
        spans = zip(frames.starts[:-1], frames.starts[1:] - lag, strict=True)
        first = np.concatenate([np.arange(*span) for span in spans])
        if isinstance(dt, np.ndarray):
            return cls(frames, first, first + lag, dt[first + lag] - dt[first], lag, rigid)
        t = np.full(len(first), max(lag, 1) * dt)
        return cls(frames, first, first + lag, t, lag, rigid)

    @classmethod
    def explicit(cls, ends: Sequence[Any], t: float | np.ndarray, rigid: bool) -> LaggedPairs:
        if len(ends) != 2 or len(ends[0]) != len(ends[1]):
            raise InputError("pairs must be two arrays of one length: the starts and the ends.")
        first = np.arange(len(ends[0]))
        return cls(Frames(ends), first, first + len(first), t + np.zeros(len(first)), 0, rigid)

    def __len__(self) -> int:
        return len(self.first)

    def spaced(self, most: int) -> LaggedPairs:
        """Up to so many of the pairs, evenly spaced."""
        rows = spaced(len(self), most)
        return replace(self, first=self.first[rows], second=self.second[rows], t=self.t[rows])

    def joined(self, other: LaggedPairs) -> LaggedPairs:
        frames, shift = Frames([*self.frames.runs, *other.frames.runs]), len(self.frames)
        first = np.r_[self.first, other.first + shift]
        second = np.r_[self.second, other.second + shift]
        return LaggedPairs(frames, first, second, np.r_[self.t, other.t], other.lag, self.rigid)

    def steps(self, samples: np.ndarray, rng: np.random.Generator | None = None) -> Steps:
        start, end = self.frames.take(self.first[samples]), self.frames.take(self.second[samples])
        increment = internal_increment(start, end) if self.rigid else (end - start).flatten(1)
        return Steps(start, increment, torch.from_numpy(self.t[samples]))

    def back(self, samples: np.ndarray) -> Steps:
        """From the same starts along the pairs that end there, or forward again where none does."""
        start = self.first[samples]
        before = np.searchsorted(self.second, start).clip(max=len(self) - 1)
        found = self.second[before] == start
        end = np.where(found, self.first[before], self.second[samples])
        t = self.t[np.where(found, before, samples)]
        return replace(self, first=start, second=end, t=t).steps(np.arange(len(start)))

    def split(self, share: float) -> tuple[LaggedPairs, LaggedPairs]:
        """Pairs to train on, and evenly spaced time blocks to hold out. No two overlap in time."""
        blocks = max(1, min(_BLOCKS_HELD_OUT, int(len(self) * share) // (4 * max(self.lag, 1))))
        out = held_blocks(len(self), share, blocks)
        held = self.first[out]
        after = np.searchsorted(held, self.first - self.lag, side="right")
        clear = ~out & (
            np.append(held, len(self.frames) + self.lag)[after] >= self.first + self.lag
        )
        if not clear.any() or len(held) == 0:
            raise InputError(
                f"{len(self)} pairs of frames {self.lag} apart are too few to train on and hold "
                "some out. Give longer runs or a shorter lag."
            )
        kept, left_out = (
            replace(self, first=self.first[rows], second=self.second[rows], t=self.t[rows])
            for rows in (clear, out)
        )
        return kept, left_out


def held_blocks(total: int, share: float, blocks: int) -> np.ndarray:
    """A mask of evenly spaced blocks that cover this share."""
    return (np.arange(total) + 0.5) * blocks / total % 1 >= 1 - max(share, 1 / total)
