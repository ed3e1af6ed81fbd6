"""States, as sets of frames with free-energy barriers between them.

The criterion is a test against a single well with the same memory. Along any direction, the
density of a single well falls away from its peak. Two sets of frames are two states if the density
dips between them, if they stay apart for longer than the lag, and if no such well would show that
by chance. Chance counts independent frames only, so a slow well that wanders is not taken for
several. There are two ways to be beyond chance:

- The dip is 1 kT deep, and both sides hold enough independent frames to show it.
- One side is a visit that lies further out than the other side's well could ever reach. This keeps
  a state that was seen once.

Umbrella windows put frames where they are told, so neither counts nor visits mean anything there.
A dip is then tested against the error of the joined weights.

The frames are cut at the slowest barrier, and each part is searched again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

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
_BINS = 192
_BAND_BINS = (2, 4, 6, 8, 12, 16, 20, 26, 34, 44, 56)  # the widths of band that are tried
_BAND_EDGES = np.array([-2, -1, -0.5, 0.5, 1, 2])  # of three bands about a dip, in widths
_VISIT_BINS = 3  # the width of a band on the way to a visit, in tenths of the way
_SEARCHED_FRAMES = 10_000  # a dip is sought in such a sample, and then tested on all frames
_MEMORY_FRAMES = 20_000
_DIPS_PER_AXIS = 4
_LEAST_FRAMES = 10


@dataclass(frozen=True, eq=False)
class BarrierSearch:
    """The frames in which barriers are sought.

    Attributes:
        reduced: coordinates ``[n, m]``. They are linear in the features, so that they show no dips
            of their own, as an eigenfunction would.
        microstate, weight: those of each frame.
        slow: functions ``[n, r]`` along which to look.
        runs: the frames' order.
        lag: states must outlast so many frames. With 0 there is no time order to ask.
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
        states = [np.flatnonzero(self.weight > 0)]
        cuts = [_Part(self, states[0]).slowest_cut(self.slow[states[0]])]
        while any(cuts) and len(states) < MOST_STATES:
            number = int(np.argmax([cut.persistence if cut else -np.inf for cut in cuts]))
            rows = states.pop(number)
            cut = cuts.pop(number)
            assert cut is not None
            for side in (rows[~cut.beyond], rows[cut.beyond]):
                states.append(side)
                cuts.append(_Part(self, side).slowest_cut(self.slow[side]))
        labels = np.full(len(self.weight), -1)
        for number, rows in enumerate(self._rejoined(states) if len(states) > 2 else states):
            labels[rows] = number
        return labels

    def _rejoined(self, states: list[np.ndarray]) -> list[np.ndarray]:
        """Join the pieces of a state that was sliced by the cut between two others."""
        states = sorted(states, key=len)
        for small, large in itertools.combinations(range(len(states)), 2):
            if len(states[small]) and len(states[large]):
                both = np.sort(np.r_[states[small], states[large]], kind="stable")
                if _Part(self, both).is_one_state(np.isin(both, states[small], kind="table")):
                    states[small] = both[:0]
                    states[large] = both
        return [rows for rows in states if len(rows)]


@dataclass(frozen=True)
class _Cut:
    """The frames ``beyond`` a possible barrier, their autocorrelation at the lag, and its test."""

    beyond: np.ndarray
    persistence: float
    is_significant: Callable[[], bool]


@dataclass(frozen=True, eq=False)
class _Part:
    """Some frames of a search, by their sorted ``rows``. All masks here are over those."""

    search: BarrierSearch
    rows: np.ndarray

    @functools.cached_property
    def points(self) -> np.ndarray:
        points = self.search.reduced[self.rows]
        return points - points.mean(0)

    @functools.cached_property
    def weight(self) -> np.ndarray:
        return self.search.weight[self.rows]

    def slowest_cut(self, functions: np.ndarray) -> _Cut | None:
        """The most persistent barrier along any of the ``functions`` ``[rows, r]``."""
        if len(self.rows) < 2 * _LEAST_FRAMES:
            return None
        cuts = [*self._dips(functions)]
        if self.search.windows is None:
            cuts += self._visits(functions)
        lasting = [cut for cut in cuts if cut.persistence > _METASTABLE]
        lasting.sort(key=lambda cut: -cut.persistence)
        return next((cut for cut in lasting if cut.is_significant()), None)

    def is_one_state(self, second: np.ndarray) -> bool:
        """Whether these frames and the rest mix at once, or are the two halves of one peak."""
        if self._persistence(second, second, ~second) <= _METASTABLE:
            return True
        values = self._discriminant(second)
        low, high = np.median(values[~second]), np.median(values[second])
        edges = np.sort(low + (high - low) * np.array([-0.25, 0.25, 0.75, 1.25]))
        left, middle, right = np.bincount(np.searchsorted(edges, values), self.weight, 5)[1:4]
        return middle > min(left, right) and self.slowest_cut(1.0 * second[:, None]) is None

    def _dips(self, functions: np.ndarray) -> Iterator[_Cut]:
        """Along each function's linear fit, and along the axis that best parts that dip's sides."""
        microstate = self.search.microstate[self.rows]
        sample = stratified(microstate, _SEARCHED_FRAMES)
        points = self.points[sample]
        weight = sample_weights(microstate, self.weight, sample)
        frames = sample_weights(microstate, np.ones(len(microstate)), sample)
        for axis in _regression(points, functions[sample], frames).T:
            dips = _deepest_dips(points @ axis, weight, frames)
            if not dips:
                continue
            offsets = (points @ axis - dips[0][0]) / dips[0][1]
            near = np.abs(offsets) <= 2.5
            better = _regression(points[near], 1.0 * (offsets[near, None] > 0), frames[near])[:, 0]
            better_dips = _deepest_dips(points @ better, weight, frames)
            for direction, bands in ((axis, dips), (better, better_dips)):
                values = self.points @ direction
                for center, width in bands[:_DIPS_PER_AXIS]:
                    yield self._dip_cut(values, center, width)

    def _dip_cut(self, values: np.ndarray, center: float, width: float) -> _Cut:
        """For a band of this ``width`` about ``center``, and one on either side of it."""
        beyond = values > center
        reach = np.abs(values - center)
        outer = (reach > width) & (reach <= 2 * width)

        def is_significant() -> bool:
            distance = np.abs(values - center)
            middle = self.weight[distance <= width / 2].sum()
            for side in (~beyond, beyond):
                band = self.weight[outer & side]
                if band.sum() <= np.exp(LEAST_BARRIER) * middle:
                    return False
                if self.search.windows is None:
                    memory = self._memory(side & (distance <= 2.5 * width), values)
                    independent = band.sum() ** 2 / (band @ band) / memory
                    errors = significance(independent, middle / band.sum())
                else:
                    errors = self._resampled_significance(outer & side, distance <= width / 2)
                if errors < SIGNIFICANCE:
                    return False
            return True

        return _Cut(
            beyond, self._persistence(beyond, outer & beyond, outer & ~beyond), is_significant
        )

    def _resampled_significance(self, band: np.ndarray, dip: np.ndarray) -> float:
        """The standard errors by which umbrella windows put a ``dip`` above a ``band``."""
        assert self.search.windows is not None
        masses = self.search.windows.sums(self.rows, np.c_[band, dip] * self.weight[:, None], 0)
        depth = np.log(masses[:, 0] / masses[:, 1].clip(min=1e-300))
        return float(depth[0] / depth[1:].std())

    def _visits(self, functions: np.ndarray) -> Iterator[_Cut]:
        """The smaller side of each function, if it lies far from the other beyond a dip."""
        for function in functions.T:
            centered = function - function.mean()
            away = centered > side_centers(centered).mean()
            away = away if 2 * away.sum() < len(away) else ~away
            if away.sum() < _LEAST_FRAMES:
                continue
            values = self._discriminant(away)
            home = values[~away]
            values = (values - home.mean()) / home.std().clip(min=1e-12 * np.ptp(values) + 1e-300)
            distance = np.median(values[away])
            if distance > SIGNIFICANCE and _rises_again(values / distance):
                test = functools.partial(self._is_out_of_reach, away, values)
                yield _Cut(away, self._persistence(away, away, ~away), test)

    def _is_out_of_reach(self, away: np.ndarray, values: np.ndarray) -> bool:
        """By Student's t, for ``values`` in standard deviations of the frames that are not away."""
        distance = np.median(values[away])
        first, second = _pairs_among(self.rows, self.search.runs, 1)
        steps = np.abs(values[second] - values[first])
        near, far = (steps[side[first] & side[second]] for side in (~away, away))
        if len(near) and len(far) and far.mean() > near.mean():
            # Longer steps show a stretched coordinate, on which the same energy reaches further.
            distance *= near.mean() / far.mean()
        independent = np.count_nonzero(~away) / self._memory(~away, values)
        return bool(-ndtri(stdtr(independent, -distance)) >= SIGNIFICANCE)

    @functools.cached_property
    def _inverse_covariance(self) -> np.ndarray:
        return np.linalg.pinv(self.points.T @ self.points, rcond=1e-10, hermitian=True)

    def _discriminant(self, second: np.ndarray) -> np.ndarray:
        """Fisher's linear discriminant between these frames and the rest, at each frame."""
        return self.points @ (self._inverse_covariance @ (second @ self.points))

    def _memory(self, chosen: np.ndarray, values: np.ndarray) -> float:
        """The statistical inefficiency 1 + 2 Σ ρ(t) of the values at the ``chosen`` frames."""
        rows = self.rows[chosen][:_MEMORY_FRAMES]
        values = values[chosen][:_MEMORY_FRAMES]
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

    def _persistence(self, beyond: np.ndarray, *starts: np.ndarray) -> float:
        """1 less the chances of changing sides within the lag, from a set on either side."""
        if not self.search.lag:
            return 1.0
        first, second = self._pairs
        crossed = first[beyond[first] != beyond[second]]
        counts = [np.count_nonzero(start[first]) for start in starts]
        if not all(counts):
            return 0.0
        return 1 - sum(start[crossed].sum() / n for start, n in zip(starts, counts, strict=True))


def _pairs_among(rows: np.ndarray, runs: Runs, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The places in the sorted ``rows`` of both frames of each pair that lies within them."""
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
    return np.linalg.lstsq(weighted @ offsets, weighted @ values, rcond=1e-10)[0]


def _rises_again(values: np.ndarray) -> bool:
    """Whether a density rises again on the way from 0 to a visit about 1, as no tail does."""
    counts = np.histogram(values, 17, (0, 1.7))[0]
    bands = np.convolve(counts, np.ones(_VISIT_BINS), "valid")
    return bool((bands > np.exp(LEAST_BARRIER / 2) * np.minimum.accumulate(bands + 1)).any())


def _deepest_dips(
    values: np.ndarray, weight: np.ndarray, frames: np.ndarray
) -> list[tuple[float, float]]:
    """For each width of band, the centre and the width of its clearest dip; the clearest first.

    Frames count as independent here, so a dip that is not significant now never will be.
    """
    low = values.min()
    step = np.ptp(values) / _BINS
    if not step > 0:
        return []
    bins = ((values - low) / step).astype(np.intp).clip(max=_BINS - 1)
    mass, count = (np.r_[0, np.bincount(bins, each, _BINS).cumsum()] for each in (weight, frames))
    offsets = np.multiply.outer(_BAND_EDGES, _BAND_BINS).astype(int)
    edges = (offsets[..., None] + np.arange(_BINS)).clip(0, _BINS)  # [edge, width, centre]
    left, middle, right = np.diff(mass[edges], axis=0)[::2]
    left_count, _, right_count = np.diff(count[edges], axis=0)[::2]
    ratio = (middle / np.minimum(left, right).clip(min=1e-300)).clip(0, 1)
    clarity = significance(np.minimum(left_count, right_count), ratio)
    clarity[ratio > np.exp(-LEAST_BARRIER)] = 0
    best = clarity.max(1)
    dips = []
    for row in np.argsort(-best, kind="stable")[: np.count_nonzero(best >= SIGNIFICANCE)]:
        ties = np.flatnonzero(clarity[row] == best[row])
        dips.append((low + step * ties[len(ties) // 2], step * _BAND_BINS[row]))
    return dips


def significance(frames: Any, ratio: Any) -> Any:
    """By the G-test, the standard errors between a count of ``frames`` and ``ratio`` times it."""
    deviance = np.log(2 / (1 + ratio)) + xlogy(ratio, 2 * ratio / (1 + ratio))
    return np.sqrt((2 * frames * deviance).clip(min=0))
