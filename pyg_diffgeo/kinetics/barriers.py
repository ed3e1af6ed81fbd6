"""Finding metastable states as sets of frames with free-energy barriers between them.

The criterion is a statistical test, whose null hypothesis is a single well with the same
correlation time. Along any direction, the density of a single well falls away from its peak. Two
sets of frames are two states if the density dips between them, if they stay apart for longer than
the lag, and if no such well would show that by chance. The test counts independent frames only, so
a slow well that wanders is not taken for several. There are two ways to pass it:

- The dip is 1 kT deep, and both sides hold enough independent frames to show it.
- One side is a visit that lies further out than the other side's well could ever reach. This keeps
  a state that was seen once.

Umbrella windows put frames where they are told, so neither counts nor visits mean anything there.
A dip is then tested against the error of the joined weights.

The frames are split at the slowest barrier, and each part is searched again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, xlogy

from pyg_diffgeo.kinetics.basis import sample_weights, stratified
from pyg_diffgeo.kinetics.crossings import side_centers
from pyg_diffgeo.series.resampling import WindowBlocks
from pyg_diffgeo.series.runs import Runs

MOST_STATES = 20
LEAST_BARRIER = 1.0  # in kT; thermal motion does not feel a lower one
# In standard errors. It allows for the search over directions, widths and places: under 1% of
# single wells pass it, whatever their memory (benchmarks/molecules/states.py).
SIGNIFICANCE = 4.5
_METASTABLE = np.exp(-1)  # the autocorrelation across a barrier whose timescale is one lag
_LEAST_FRAMES = 10  # in a visit; a set with fewer than twice as many is not split
_INEFFICIENCY_FRAMES = 20_000  # the statistical inefficiency is estimated from the first so many
_RCOND = 1e-10  # directions with a smaller share of the largest variance are ignored in a fit

# A dip is a band of a histogram that holds less weight than a band on either side of it.
_BINS = 192
_BAND_BINS = (2, 4, 6, 8, 12, 16, 20, 26, 34, 44, 56)  # the widths of band that are tried
_BAND_EDGES = np.array([-2, -1, -0.5, 0.5, 1, 2])  # of the three bands about a dip, in widths
_NEAR_DIP = 2.5  # in widths from its centre: these frames refine its axis and give its inefficiency
_SEARCHED_FRAMES = 10_000  # a dip is sought in a sample of this size, and then tested on all frames
_DIPS_PER_AXIS = 4

# Two sets are compared in three bands, with these edges on a scale from one median to the other.
_PEAK_EDGES = np.array([-0.25, 0.25, 0.75, 1.25])

# The way to a visit is a histogram on a scale from the well, at 0, to the visit, at 1.
_VISIT_RANGE = (0, 1.7)
_VISIT_BINS = 17
_VISIT_BAND_BINS = 3


@dataclass(frozen=True, eq=False)
class BarrierSearch:
    """The frames in which barriers are sought.

    Attributes:
        reduced: coordinates ``[n, m]``. They are linear in the features, so that they show no dips
            of their own, as an eigenfunction would.
        microstate, weight: each frame's nearest microstate, and its equilibrium weight.
        slow: functions ``[n, r]`` along which to look.
        runs: the frames' order.
        lag: states must outlast so many frames. It is 0 if the frames have no time order.
        windows: the blocks of umbrella windows, if the weights come from joining such.
    """

    reduced: np.ndarray
    microstate: np.ndarray
    weight: np.ndarray
    slow: np.ndarray
    runs: Runs
    lag: int
    windows: WindowBlocks | None = None

    def states(self) -> np.ndarray:
        """The state of each frame, or −1 for a frame with no weight."""
        states = [np.flatnonzero(self.weight > 0)]  # the rows of each
        splits = [self._slowest_split(states[0])]  # the best for each state, or None
        while any(splits) and len(states) < MOST_STATES:
            slowest = int(np.argmax([split.persistence if split else -np.inf for split in splits]))
            rows = states.pop(slowest)
            split = splits.pop(slowest)
            assert split is not None
            for side in (rows[~split.beyond], rows[split.beyond]):
                states.append(side)
                splits.append(self._slowest_split(side))
        if len(states) > 2:
            states = self._rejoined(states)
        labels = np.full(len(self.weight), -1)
        for number, rows in enumerate(states):
            labels[rows] = number
        return labels

    def _slowest_split(self, rows: np.ndarray) -> _Split | None:
        return _Subset(self, rows).slowest_split(self.slow[rows])

    def _rejoined(self, states: list[np.ndarray]) -> list[np.ndarray]:
        """Join the pieces of a state that was sliced by the split between two others."""
        states = sorted(states, key=len)
        for small, large in itertools.combinations(range(len(states)), 2):
            if len(states[small]) and len(states[large]):
                union = np.sort(np.r_[states[small], states[large]], kind="stable")
                if _Subset(self, union).is_one_state(np.isin(union, states[small], kind="table")):
                    states[small] = union[:0]
                    states[large] = union
        return [rows for rows in states if len(rows)]


@dataclass(frozen=True)
class _Split:
    """A possible barrier.

    Attributes:
        beyond: a mask of the frames on one side of it.
        persistence: the autocorrelation, at the lag, of the side that a frame is on.
        is_significant: runs the test against a single well, so that only the slowest are tested.
    """

    beyond: np.ndarray
    persistence: float
    is_significant: Callable[[], bool]


class _Dip(NamedTuple):
    """The centre and the width of a band of low density along an axis."""

    center: float
    width: float


@dataclass(frozen=True, eq=False)
class _Subset:
    """Some frames of a search, by their sorted ``rows``. All masks and values are over those."""

    search: BarrierSearch
    rows: np.ndarray

    @functools.cached_property
    def points(self) -> np.ndarray:
        """The frames' reduced coordinates, centred."""
        points = self.search.reduced[self.rows]
        return points - points.mean(0)

    @functools.cached_property
    def weight(self) -> np.ndarray:
        return self.search.weight[self.rows]

    def slowest_split(self, functions: np.ndarray) -> _Split | None:
        """The most persistent significant barrier along any of the ``functions`` ``[rows, r]``."""
        if len(self.rows) < 2 * _LEAST_FRAMES:
            return None
        splits = list(self._splits_at_dips(functions))
        if self.search.windows is None:
            splits += self._splits_at_visits(functions)
        metastable = [split for split in splits if split.persistence > _METASTABLE]
        metastable.sort(key=lambda split: -split.persistence)
        return next((split for split in metastable if split.is_significant()), None)

    def is_one_state(self, piece: np.ndarray) -> bool:
        """Whether the frames in ``piece`` and the rest mix at once, or are halves of one peak."""
        if self._persistence(piece, starts=(piece, ~piece)) <= _METASTABLE:
            return True
        values = self._discriminant(piece)
        low = np.median(values[~piece])
        high = np.median(values[piece])
        edges = np.sort(low + (high - low) * _PEAK_EDGES)
        bin_weights = np.bincount(np.searchsorted(edges, values), self.weight, len(edges) + 1)
        left, middle, right = bin_weights[1:-1]
        indicator = piece[:, None].astype(float)
        return middle > min(left, right) and self.slowest_split(indicator) is None

    def _splits_at_dips(self, functions: np.ndarray) -> Iterator[_Split]:
        """Splits at the dips in the density along two axes for each function.

        One is the function's linear fit. The other best parts the sides of the clearest dip on it.
        """
        microstate = self.search.microstate[self.rows]
        sample = stratified(microstate, _SEARCHED_FRAMES)
        points = self.points[sample]
        weight = sample_weights(microstate, self.weight, sample)
        frames = sample_weights(microstate, np.ones(len(microstate)), sample)
        for axis in _regression(points, functions[sample], frames).T:
            dips = _clearest_dips(points @ axis, weight, frames)
            if not dips:
                continue
            offsets = (points @ axis - dips[0].center) / dips[0].width
            near = np.abs(offsets) <= _NEAR_DIP
            side = (offsets[near, None] > 0).astype(float)
            refined_axis = _regression(points[near], side, frames[near])[:, 0]
            refined_dips = _clearest_dips(points @ refined_axis, weight, frames)
            for direction, its_dips in ((axis, dips), (refined_axis, refined_dips)):
                values = self.points @ direction
                for dip in its_dips[:_DIPS_PER_AXIS]:
                    yield self._split_at_dip(values, dip)

    def _split_at_dip(self, values: np.ndarray, dip: _Dip) -> _Split:
        beyond = values > dip.center
        distance = np.abs(values - dip.center)
        flanks = (distance > dip.width) & (distance <= 2 * dip.width)  # the two outer bands
        persistence = self._persistence(beyond, starts=(flanks & beyond, flanks & ~beyond))
        test = functools.partial(self._is_significant_dip, values, dip, beyond, flanks)
        return _Split(beyond, persistence, test)

    def _is_significant_dip(
        self, values: np.ndarray, dip: _Dip, beyond: np.ndarray, flanks: np.ndarray
    ) -> bool:
        """Whether a dip's free energy is ``LEAST_BARRIER`` above both flanks, and not by chance."""
        distance = np.abs(values - dip.center)
        in_dip = distance <= dip.width / 2
        dip_weight = self.weight[in_dip].sum()
        for side in (~beyond, beyond):
            flank = self.weight[flanks & side]
            if flank.sum() <= np.exp(LEAST_BARRIER) * dip_weight:
                return False
            if self.search.windows is None:
                near = side & (distance <= _NEAR_DIP * dip.width)
                independent = flank.sum() ** 2 / (flank @ flank) / self._inefficiency(near, values)
                standard_errors = significance(independent, dip_weight / flank.sum())
            else:
                standard_errors = self._significance_in_windows(flanks & side, in_dip)
            if standard_errors < SIGNIFICANCE:
                return False
        return True

    def _significance_in_windows(self, flank: np.ndarray, in_dip: np.ndarray) -> float:
        """The standard errors by which umbrella windows put a dip's free energy above a flank's."""
        assert self.search.windows is not None
        weights = np.c_[flank, in_dip] * self.weight[:, None]
        totals = self.search.windows.sums(self.rows, weights, seed=0)
        height = np.log(totals[:, 0] / totals[:, 1].clip(min=1e-300))
        return float(height[0] / height[1:].std())

    def _splits_at_visits(self, functions: np.ndarray) -> Iterator[_Split]:
        """Split off the smaller side of each function, if it lies far out and beyond a dip."""
        for function in functions.T:
            centered = function - function.mean()
            upper = centered > side_centers(centered).mean()
            visit = upper if 2 * upper.sum() < len(upper) else ~upper
            if visit.sum() < _LEAST_FRAMES:
                continue
            values = self._discriminant(visit)
            well = values[~visit]
            spread = well.std().clip(min=1e-12 * np.ptp(values) + 1e-300)
            z_scores = (values - well.mean()) / spread
            distance = np.median(z_scores[visit])
            if distance > SIGNIFICANCE and _density_rises_again(z_scores / distance):
                persistence = self._persistence(visit, starts=(visit, ~visit))
                test = functools.partial(self._is_out_of_reach, visit, z_scores)
                yield _Split(visit, persistence, test)

    def _is_out_of_reach(self, visit: np.ndarray, z_scores: np.ndarray) -> bool:
        """Student's t-test of whether a visit lies beyond the well that the other frames fill."""
        distance = np.median(z_scores[visit])
        first, second = _pairs_among(self.rows, self.search.runs, lag=1)
        steps = np.abs(z_scores[second] - z_scores[first])
        well_steps = steps[~visit[first] & ~visit[second]]
        visit_steps = steps[visit[first] & visit[second]]
        if len(well_steps) and len(visit_steps) and visit_steps.mean() > well_steps.mean():
            # Longer steps show a stretched coordinate, on which the same energy reaches further.
            distance *= well_steps.mean() / visit_steps.mean()
        independent = np.count_nonzero(~visit) / self._inefficiency(~visit, z_scores)
        tail_probability = stdtr(independent, -distance)
        return bool(-ndtri(tail_probability) >= SIGNIFICANCE)

    @functools.cached_property
    def _inverse_covariance(self) -> np.ndarray:
        return np.linalg.pinv(self.points.T @ self.points, rcond=_RCOND, hermitian=True)

    def _discriminant(self, mask: np.ndarray) -> np.ndarray:
        """Fisher's linear discriminant between the masked frames and the rest, at each frame."""
        return self.points @ (self._inverse_covariance @ (mask @ self.points))

    def _inefficiency(self, mask: np.ndarray, values: np.ndarray) -> float:
        """The statistical inefficiency 1 + 2 Σ ρ(t) of the values at the masked frames.

        The sum takes lags in growing strides, and ends where the autocorrelation ρ reaches 0.
        """
        rows = self.rows[mask][:_INEFFICIENCY_FRAMES]
        values = values[mask][:_INEFFICIENCY_FRAMES]
        values = values - values.mean()
        variance = values @ values
        inefficiency = 1.0
        lag = 1
        while variance > 0 and lag < len(rows):
            first, second = _pairs_among(rows, self.search.runs, lag)
            correlation = values[first] @ values[second] / variance
            if correlation <= 0:
                break
            stride = 1 + lag // 2
            inefficiency += 2 * correlation * stride
            lag += stride
        return inefficiency

    @functools.cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return _pairs_among(self.rows, self.search.runs, self.search.lag)

    def _persistence(self, beyond: np.ndarray, starts: tuple[np.ndarray, np.ndarray]) -> float:
        """1 − p − q, the second eigenvalue of a two-state transition matrix at the lag.

        p and q are the probabilities of changing sides from the masks ``starts``, one on each side.
        """
        if not self.search.lag:
            return 1.0
        first, second = self._pairs
        crossed = first[beyond[first] != beyond[second]]
        counts = [np.count_nonzero(start[first]) for start in starts]
        if not all(counts):
            return 0.0
        return 1 - sum(start[crossed].sum() / n for start, n in zip(starts, counts, strict=True))


def _pairs_among(rows: np.ndarray, runs: Runs, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The places in the sorted ``rows`` of the two frames of each lagged pair within them."""
    place = np.full(rows[-1] - rows[0] + 1 + lag, -1)
    place[rows - rows[0]] = np.arange(len(rows))
    second = place[rows - rows[0] + lag]
    first = np.flatnonzero(second >= 0)
    first = first[runs.run[rows[first]] == runs.run[rows[first] + lag]]
    return first, second[first]


def _regression(points: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The slopes ``[m, r]`` of a weighted linear fit."""
    offsets = points - weight @ points / weight.sum()
    weighted = offsets.T * weight
    return np.linalg.lstsq(weighted @ offsets, weighted @ values, rcond=_RCOND)[0]


def _density_rises_again(values: np.ndarray) -> bool:
    """Whether a density rises again between a well at 0 and a visit about 1, as no tail does."""
    counts = np.histogram(values, _VISIT_BINS, _VISIT_RANGE)[0]
    bands = np.convolve(counts, np.ones(_VISIT_BAND_BINS), "valid")
    lowest_so_far = np.minimum.accumulate(bands + 1)
    return bool((bands > np.exp(LEAST_BARRIER / 2) * lowest_so_far).any())


def _clearest_dips(values: np.ndarray, weight: np.ndarray, frames: np.ndarray) -> list[_Dip]:
    """The most significant dip for each width of band, with the most significant of all first.

    Each value stands for a ``weight`` and a number of ``frames``. Frames count as independent here,
    so a dip that is not significant now never will be, and is left out.
    """
    low = values.min()
    bin_width = np.ptp(values) / _BINS
    if not bin_width > 0:
        return []
    bins = ((values - low) / bin_width).astype(np.intp).clip(max=_BINS - 1)
    offsets = np.multiply.outer(_BAND_EDGES, _BAND_BINS).astype(int)
    edges = (offsets[..., None] + np.arange(_BINS)).clip(0, _BINS)  # [edge, width, centre]

    def band_totals(amounts: np.ndarray) -> np.ndarray:
        """The sums in the left, middle and right bands, ``[3, width, centre]``."""
        cumulative = np.r_[0, np.bincount(bins, amounts, _BINS).cumsum()]
        return np.diff(cumulative[edges], axis=0)[::2]

    left, middle, right = band_totals(weight)
    left_frames, _, right_frames = band_totals(frames)
    ratio = (middle / np.minimum(left, right).clip(min=1e-300)).clip(0, 1)
    score = significance(np.minimum(left_frames, right_frames), ratio)
    score[ratio > np.exp(-LEAST_BARRIER)] = 0
    best = score.max(1)
    dips = []
    for width in np.argsort(-best, kind="stable")[: np.count_nonzero(best >= SIGNIFICANCE)]:
        ties = np.flatnonzero(score[width] == best[width])
        center = low + bin_width * ties[len(ties) // 2]
        dips.append(_Dip(center, bin_width * _BAND_BINS[width]))
    return dips


def significance(frames: Any, ratio: Any) -> Any:
    """By the G-test, the standard errors between a count of ``frames`` and ``ratio`` times it."""
    deviance = np.log(2 / (1 + ratio)) + xlogy(ratio, 2 * ratio / (1 + ratio))
    return np.sqrt((2 * frames * deviance).clip(min=0))
