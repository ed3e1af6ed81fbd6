"""The bookkeeping of several runs that are joined end to end.

Runs are joined in a canonical order, which depends on their content and not on how the caller
listed them. ``Runs`` converts between the two orders, and finds the time-lagged pairs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyg_diffgeo.series.spacing import spaced

_KEY_FRAMES = 32  # enough to tell any two runs apart


def canonical_order(runs: Sequence[Any]) -> np.ndarray:
    """The numbers of the runs, sorted by their content.

    Estimators take samples of frames and blocks of time. Working in this order makes those, and
    so every result, the same however the files were listed.
    """
    return np.argsort([_sort_key(run) for run in runs], kind="stable")


def _sort_key(run: Any) -> float:
    """A fingerprint of a run, which rounding barely changes and rigid motion does not change."""
    values = np.asarray(run[spaced(len(run), _KEY_FRAMES)], float)
    if values.ndim == 3:  # conformations: take their squared radii of gyration
        values = values.var(1).sum(1, keepdims=True)
    distinct_weights = np.sqrt(np.arange(2, values.size + 2))
    return float(values.ravel() @ distinct_weights)


@dataclass(frozen=True, eq=False)
class Runs:
    """The frames of several runs, numbered end to end in canonical order.

    Attributes:
        listed_lengths: the number of frames in each run, as the caller listed them.
        order: for each run in canonical order, its place in the caller's list.
        usable: false for a frame that no estimate may use, ``[frames]``.
    """

    listed_lengths: np.ndarray
    order: np.ndarray
    usable: np.ndarray

    @classmethod
    def of(cls, lengths: Sequence[int], order: np.ndarray | None = None) -> Runs:
        """Runs whose frames are all usable. With no ``order`` they stay as they were listed."""
        order = np.arange(len(lengths)) if order is None else order
        return cls(np.array(lengths), order, np.ones(sum(lengths), bool))

    def __len__(self) -> int:
        return len(self.usable)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The number of frames in each run, in canonical order."""
        return self.listed_lengths[self.order]

    @functools.cached_property
    def run(self) -> np.ndarray:
        """The run of each frame."""
        return np.repeat(np.arange(len(self.order)), self.lengths)

    @functools.cached_property
    def listed_row(self) -> np.ndarray:
        """For each frame, its row when the runs are joined as the caller listed them."""
        listed_starts = np.cumsum(self.listed_lengths) - self.listed_lengths
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self)) + (listed_starts[self.order] - starts)[self.run]

    def pairs(self, lag: int) -> np.ndarray:
        """The first frame of each usable pair of frames ``lag`` apart within a run."""
        same_run = self.run[:-lag] == self.run[lag:]
        return np.flatnonzero(same_run & self.usable[:-lag] & self.usable[lag:])

    def counted(self, lag: int) -> np.ndarray:
        """A mask of the usable frames in runs that are longer than the lag."""
        return self.usable & (self.lengths > lag)[self.run]

    def as_listed(self, values: np.ndarray) -> np.ndarray:
        """Reorder an array with one row for each frame, from canonical order to the caller's."""
        listed = np.empty_like(values)
        listed[self.listed_row] = values
        return listed

    def as_canonical(self, values: np.ndarray) -> np.ndarray:
        """The inverse of ``as_listed``."""
        return values[self.listed_row]

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut an array in canonical order into one array for each run of the caller's list."""
        return np.split(self.as_listed(values), np.cumsum(self.listed_lengths)[:-1])
