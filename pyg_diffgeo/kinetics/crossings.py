"""Transition counts: between the two sides of a slow function, and between the cores of states."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.series.runs import Runs

LEAST_TRANSITIONS = 6  # three there and back; with fewer, a process is poorly sampled
FEW_TRANSITIONS = 20  # a rate from fewer is uncertain by more than 40%
RARE = 0.1  # of the frames: the mean of a smaller side would be lost in the other's tail
_BINS = 256
_CORE = 0.2  # a core starts this far in from the centre of its side, as a share of the gap


@dataclass(frozen=True)
class Crossings:
    """Their ``count`` within runs, how many ``runs`` have one, and the smaller side's share."""

    count: int
    runs: int
    minority: float


def side_centers(function: np.ndarray) -> np.ndarray:
    """The two values between which a centred function mostly moves, the lower first.

    A side of few frames lies where half of its variance does. If both sides are so, then the
    function also mixes in another rare state, and the bulk stands in for the lesser side.
    """
    reach = max(function.max(), -function.min(), 1e-300)
    bins = ((function + reach) * (_BINS / reach)).astype(np.intp)
    counts = np.bincount(bins, minlength=2 * _BINS + 1)
    levels = (np.arange(_BINS + 1) + 0.5) * reach / _BINS
    centers = np.zeros(2)
    variances = np.zeros(2)
    rare = np.zeros(2, bool)
    for side, count in enumerate((np.r_[counts[:_BINS][::-1], 0], counts[_BINS:])):
        cumulative = np.cumsum(count * levels**2)
        variances[side] = cumulative[-1]
        centers[side] = levels[np.searchsorted(cumulative, cumulative[-1] / 2)]
        rare[side] = count[levels > centers[side] / 2].sum() < RARE * len(function)
        if not rare[side]:
            centers[side] = cumulative[-1] / (count @ levels)
    lesser = variances.argmin()
    if rare.any() and (rare[lesser] or variances[lesser] < RARE * variances.sum()):
        centers[lesser] = (2 * lesser - 1) * np.median(function[:: 1 + len(function) // 2000])
    return centers * [-1, 1]


def sides(function: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the frames at a function's two ends, the heavier first."""
    low, high = side_centers(function - function.mean()) + function.mean()
    ends = function < low + _CORE * (high - low), function > high - _CORE * (high - low)
    return ends if weight @ ends[0] >= weight @ ends[1] else ends[::-1]


def crossings(function: np.ndarray, run: np.ndarray, pieced_lag: int = 0) -> Crossings:
    """From one core of a centred function to the other.

    Short runs each show only part of a way across. With a ``pieced_lag``, such parts are added
    up: a whole crossing has squared steps that sum to the square of the gap.
    """
    low, high = side_centers(function)
    above = function > high - _CORE * (high - low)
    inside = np.flatnonzero(above | (function < low + _CORE * (high - low)))
    changes = np.flatnonzero(np.diff(above[inside]))
    upper = np.count_nonzero(function > (low + high) / 2) / len(function)
    crossing_runs = run[inside[changes]][run[inside[changes]] == run[inside[changes + 1]]]
    count = len(crossing_runs)
    if pieced_lag:
        within_run = run[pieced_lag:] == run[:-pieced_lag]
        steps = (function[pieced_lag:] - function[:-pieced_lag])[within_run]
        count = max(count, int(steps @ steps / pieced_lag / (high - low) ** 2))
    return Crossings(count, len(np.unique(crossing_runs)), min(upper, 1 - upper))


@dataclass(frozen=True)
class Visits:
    """The runs as sequences of stays, each with its ``state``, ``run``, and first and last row."""

    state: np.ndarray
    run: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def transition_counts(self, states: int) -> np.ndarray:
        """From row to column, ``[states, states]``."""
        counts = np.zeros((states, states), int)
        steps = np.flatnonzero(self.run[:-1] == self.run[1:])
        np.add.at(counts, (self.state[steps], self.state[steps + 1]), 1)
        return counts


def visits(state: np.ndarray, in_core: np.ndarray, runs: Runs, counted: np.ndarray) -> Visits:
    """By milestoning: a stay lasts until the core of another state is reached.

    An end of a run is a milestone too, so that runs shorter than a transition still count. But one
    that lies within a tenth of its run from a core only flickers at that core's border.
    """
    milestone = in_core.copy()
    ends = np.cumsum(runs.lengths)
    starts, reach = ends - runs.lengths, runs.lengths // 10 + 1
    cores_before = np.r_[0, np.cumsum(in_core & counted)]
    milestone[starts[cores_before[starts + reach] == cores_before[starts]]] = True
    milestone[ends[cores_before[ends - reach] == cores_before[ends]] - 1] = True
    rows = np.flatnonzero(milestone & counted)
    changes = np.flatnonzero((np.diff(state[rows]) != 0) | (np.diff(runs.run[rows]) != 0))
    first = rows[np.r_[0, changes + 1]]
    return Visits(state[first], runs.run[first], first, rows[np.r_[changes, len(rows) - 1]])
