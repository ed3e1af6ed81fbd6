"""Transition counts: between the two sides of a slow function, and between the cores of states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyg_diffgeo.series.runs import Runs

LEAST_TRANSITIONS = 6  # three there and back; with fewer, a process is poorly sampled
FEW_TRANSITIONS = 20  # a rate from fewer is uncertain by more than 40%
# A side with less than this share of the frames is rare: its mean is lost in the other side's tail.
RARE = 0.1
_BINS = 256  # of a function's histogram, on each side of 0
_MEDIAN_FRAMES = 2000  # about so many frames give the median of a function
_CORE_MARGIN = 0.2  # a core reaches this share of the way from its side's centre to the other's
_END_PARTS = 10  # the end of a run is one part in so many of its length


@dataclass(frozen=True)
class Crossings:
    """How the runs cross a function.

    Attributes:
        count: the transitions from one side to the other, within runs.
        runs: how many runs have one.
        minority: the share of the frames on the smaller side.
    """

    count: int
    runs: int
    minority: float


class _Side(NamedTuple):
    """One side of a centred function, with ``center`` as a distance from 0."""

    center: float
    sum_of_squares: float
    is_rare: bool


def side_centers(function: np.ndarray) -> np.ndarray:
    """The two values between which a centred function mostly moves, the lower first.

    If both sides are rare, the function also mixes in another rare state. The median of all frames
    then stands in for the side with less variance. So it does for a side with almost no variance,
    opposite a rare one.
    """
    extent = max(function.max(), -function.min(), 1e-300)
    bins = ((function + extent) * (_BINS / extent)).astype(np.intp)
    counts = np.bincount(bins, minlength=2 * _BINS + 1)
    levels = (np.arange(_BINS + 1) + 0.5) * extent / _BINS
    lower = _measure_side(np.r_[counts[:_BINS][::-1], 0], levels, len(function))
    upper = _measure_side(counts[_BINS:], levels, len(function))
    centers = np.array([-lower.center, upper.center])

    lower_is_lesser = lower.sum_of_squares <= upper.sum_of_squares
    lesser, greater = (lower, upper) if lower_is_lesser else (upper, lower)
    is_negligible = lesser.sum_of_squares < RARE * (lower.sum_of_squares + upper.sum_of_squares)
    if lesser.is_rare or (greater.is_rare and is_negligible):
        median = np.median(function[:: 1 + len(function) // _MEDIAN_FRAMES])
        centers[0 if lower_is_lesser else 1] = median
    return centers


def _measure_side(counts: np.ndarray, levels: np.ndarray, frames: int) -> _Side:
    """From a histogram of the distances from 0. A rare side lies where half its variance does."""
    cumulative = np.cumsum(counts * levels**2)
    sum_of_squares = cumulative[-1]
    halfway = levels[np.searchsorted(cumulative, sum_of_squares / 2)]
    is_rare = counts[levels > halfway / 2].sum() < RARE * frames
    center = halfway if is_rare else sum_of_squares / (counts @ levels)
    return _Side(center, sum_of_squares, is_rare)


def _cores(function: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the frames in the lower and in the upper core, for sides centred at these values."""
    margin = _CORE_MARGIN * (high - low)
    return function < low + margin, function > high - margin


def core_masks(function: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the frames in a function's two cores, the one with more weight first."""
    low, high = side_centers(function - function.mean()) + function.mean()
    lower, upper = _cores(function, low, high)
    return (lower, upper) if weight @ lower >= weight @ upper else (upper, lower)


def crossings(function: np.ndarray, run: np.ndarray, partial_lag: int = 0) -> Crossings:
    """Count the transitions between the two cores of a centred function.

    ``run`` is that of each frame. Short runs each show only part of a way across. With a
    ``partial_lag`` in frames, such parts are added up: a whole crossing has squared steps that sum
    to the square of the gap between the sides.
    """
    low, high = side_centers(function)
    in_lower, in_upper = _cores(function, low, high)
    core_rows = np.flatnonzero(in_lower | in_upper)
    changes = np.flatnonzero(np.diff(in_upper[core_rows]))
    run_before = run[core_rows[changes]]
    crossing_runs = run_before[run_before == run[core_rows[changes + 1]]]
    count = len(crossing_runs)
    if partial_lag:
        within_run = run[partial_lag:] == run[:-partial_lag]
        steps = (function[partial_lag:] - function[:-partial_lag])[within_run]
        count = max(count, int(steps @ steps / partial_lag / (high - low) ** 2))
    upper_share = np.count_nonzero(function > (low + high) / 2) / len(function)
    return Crossings(
        count=count, runs=len(np.unique(crossing_runs)), minority=min(upper_share, 1 - upper_share)
    )


@dataclass(frozen=True)
class Visits:
    """The runs as sequences of stays, each with its ``state``, ``run``, and first and last row."""

    state: np.ndarray
    run: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def transition_counts(self, states: int) -> np.ndarray:
        """The count matrix ``[states, states]`` of transitions from row to column."""
        counts = np.zeros((states, states), int)
        steps = np.flatnonzero(self.run[:-1] == self.run[1:])
        np.add.at(counts, (self.state[steps], self.state[steps + 1]), 1)
        return counts


def visits(state: np.ndarray, in_core: np.ndarray, runs: Runs, counted: np.ndarray) -> Visits:
    """Cut the runs into stays, by milestoning: one lasts until another state's core is reached.

    An end of a run is a milestone too, so that runs shorter than a transition still count. That is
    not so if a core is visited within a tenth of the run from that end, which then only flickers at
    the core's border. Only the ``counted`` frames are used.
    """
    ends = np.cumsum(runs.lengths)
    starts = ends - runs.lengths
    margin = runs.lengths // _END_PARTS + 1
    core_frames_before = np.r_[0, np.cumsum(in_core & counted)]
    starts_outside = core_frames_before[starts + margin] == core_frames_before[starts]
    ends_outside = core_frames_before[ends - margin] == core_frames_before[ends]
    is_milestone = in_core.copy()
    is_milestone[starts[starts_outside]] = True
    is_milestone[ends[ends_outside] - 1] = True

    rows = np.flatnonzero(is_milestone & counted)
    changes = np.flatnonzero((np.diff(state[rows]) != 0) | (np.diff(runs.run[rows]) != 0))
    first = rows[np.r_[0, changes + 1]]
    last = rows[np.r_[changes, len(rows) - 1]]
    return Visits(state[first], runs.run[first], first, last)
