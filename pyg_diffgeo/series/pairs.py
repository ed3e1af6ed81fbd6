"""Time-lagged pairs of frames, which never cross runs, and the increments between them.

They are the training data of intrinsic geometry matching (IGM), which fits Γ at a frame X to the
outer product of the step to the frame Y that is observed a time t later.
"""

from __future__ import annotations

import itertools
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
_LEAST_LAGS_PER_BLOCK = 4  # there are fewer blocks, if each would be shorter than so many lags


@dataclass(frozen=True)
class Steps:
    """A batch of B observed steps. Γ at each start is matched to δδᵀ, for δ = increment / √(2t).

    Attributes:
        at: the points at which Γ is evaluated, ``[B, ...]``.
        increment: the flattened steps, ``[B, D]``.
        t: their durations, ``[B]``.
        weight: the weight of each step, if they were not drawn evenly.
        back: δ of a second step from each of the same points, if there is one, ``[B, D]``.
    """

    at: Tensor
    increment: Tensor
    t: Tensor
    weight: Tensor | None = None
    back: Tensor | None = None

    @property
    def delta(self) -> Tensor:
        """δ, ``[B, D]``."""
        return self.increment / (2 * self.t[:, None]).sqrt()

    @property
    def deltas(self) -> Tensor:
        """δ of all K steps from each point, ``[B, K, D]``. K is 2 if there is ``back``, else 1."""
        return torch.stack([self.delta] if self.back is None else [self.delta, self.back], 1)

    def halves(self) -> list[Steps]:
        """Cut the batch in two."""
        tensors = {name: tensor for name, tensor in vars(self).items() if tensor is not None}
        return [
            Steps(**{name: tensor[rows] for name, tensor in tensors.items()})
            for rows in torch.arange(len(self.at)).chunk(2)
        ]


@dataclass(frozen=True)
class LaggedPairs:
    """Pairs of frames (X, Y), in which Y is observed a time t after X.

    Attributes:
        frames: all the frames.
        first: the number of each pair's X among them, ``[pairs]``.
        second: the number of each pair's Y, ``[pairs]``.
        t: the time from X to Y, ``[pairs]``.
        lag: how many frames one pair spans, or 0 if the pairs do not come from runs.
        rigid: whether frames are molecules, whose rigid motion is taken out of the increments.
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
        run_bounds = itertools.pairwise(frames.starts)
        first = np.concatenate([np.arange(start, stop - lag) for start, stop in run_bounds])
        second = first + lag
        if isinstance(dt, np.ndarray):
            t = dt[second] - dt[first]
        else:
            t = np.full(len(first), max(lag, 1) * dt)
        return cls(frames, first, second, t, lag=lag, rigid=rigid)

    @classmethod
    def explicit(cls, ends: Sequence[Any], t: float | np.ndarray, rigid: bool) -> LaggedPairs:
        """Pairs from two arrays ``ends`` = (X, Y), with one time ``t`` for all or one for each."""
        if len(ends) != 2 or len(ends[0]) != len(ends[1]):
            raise InputError("pairs must be two arrays of one length: the starts and the ends.")
        count = len(ends[0])
        first = np.arange(count)
        return cls(Frames(ends), first, first + count, t + np.zeros(count), lag=0, rigid=rigid)

    def __len__(self) -> int:
        return len(self.first)

    def spaced(self, most: int) -> LaggedPairs:
        """Up to ``most`` of the pairs, evenly spaced."""
        return self._take(spaced(len(self), most))

    def joined(self, other: LaggedPairs) -> LaggedPairs:
        """These pairs followed by those of ``other``, whose lag the result has."""
        offset = len(self.frames)
        return LaggedPairs(
            frames=Frames([*self.frames.runs, *other.frames.runs]),
            first=np.r_[self.first, other.first + offset],
            second=np.r_[self.second, other.second + offset],
            t=np.r_[self.t, other.t],
            lag=other.lag,
            rigid=self.rigid,
        )

    def steps(self, samples: np.ndarray, rng: np.random.Generator | None = None) -> Steps:
        """The steps of the pairs with these numbers. Nothing is random, so ``rng`` is unused."""
        start = self.frames.take(self.first[samples])
        end = self.frames.take(self.second[samples])
        increment = internal_increment(start, end) if self.rigid else (end - start).flatten(1)
        return Steps(start, increment, torch.from_numpy(self.t[samples]))

    def back(self, samples: np.ndarray) -> Steps:
        """The steps backward in time from the starts of these pairs.

        Each reverses the pair that ends at that frame. Where none does, it is the forward step.
        """
        start = self.first[samples]
        previous = np.searchsorted(self.second, start).clip(max=len(self) - 1)
        has_previous = self.second[previous] == start
        end = np.where(has_previous, self.first[previous], self.second[samples])
        t = self.t[np.where(has_previous, previous, samples)]
        return replace(self, first=start, second=end, t=t).steps(np.arange(len(start)))

    def split(self, share: float) -> tuple[LaggedPairs, LaggedPairs]:
        """Split into pairs to train on, and this ``share`` of them to hold out.

        The held-out pairs are evenly spaced blocks of time, and no training pair overlaps one.
        """
        shortest_block = _LEAST_LAGS_PER_BLOCK * max(self.lag, 1)
        blocks = max(1, min(_BLOCKS_HELD_OUT, int(len(self) * share) // shortest_block))
        is_held_out = held_blocks(len(self), share, blocks)
        is_training = ~is_held_out & ~self._overlaps(self.first[is_held_out])
        if not is_training.any() or not is_held_out.any():
            raise InputError(
                f"{len(self)} pairs of frames {self.lag} apart are too few to train on and hold "
                "some out. Give longer runs or a shorter lag."
            )
        return self._take(is_training), self._take(is_held_out)

    def _overlaps(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the pairs that begin less than a lag from one of the sorted ``starts``."""
        following = np.searchsorted(starts, self.first - self.lag, side="right")
        beyond_all = len(self.frames) + self.lag
        return np.append(starts, beyond_all)[following] < self.first + self.lag

    def _take(self, rows: np.ndarray) -> LaggedPairs:
        return replace(self, first=self.first[rows], second=self.second[rows], t=self.t[rows])


def held_blocks(total: int, share: float, blocks: int) -> np.ndarray:
    """A mask ``[total]`` of evenly spaced blocks to hold out, which cover this ``share``.

    The items are cut into ``blocks`` equal stretches, and the end of each stretch is marked.
    """
    position_in_stretch = (np.arange(total) + 0.5) * blocks / total % 1
    return position_in_stretch >= 1 - max(share, 1 / total)
