"""The populations of the shared states in each analysis, and a test of whether they differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from pyg_diffgeo.molecules.comparing.pooling import Pool
from pyg_diffgeo.molecules.records import Results
from pyg_diffgeo.series.resampling import interval

Verdict = Literal["changes", "same", "unknown"]
_EXPECTED_VISITS = 7  # a state that would be entered so often goes unseen once in 1,000 tries
_TAIL = 0.025  # the probability on either side of a 95% interval


@dataclass(frozen=True, eq=False)
class Populations:
    """The populations of the shared states in one analysis.

    Attributes:
        values: the population of each shared state.
        intervals: 95% intervals ``[states, 2]``; NaN for a state that is unseen or poorly sampled.
        entries: about how often each was entered; infinite if the frames are independent.
        duration: the length of all runs together, in the kinetic model's unit of time.
    """

    values: np.ndarray
    intervals: np.ndarray
    entries: np.ndarray
    duration: float

    @classmethod
    def of(cls, pool: Pool, number: int, weights: np.ndarray) -> Populations:
        """Those of analysis ``number``, from the whole pool's ``weights`` ``[frames, states]``."""
        analysis = pool.analyses[number]
        weights = weights[pool.owner == number]
        own_state = pool.own_state[pool.owner == number]
        values = weights.sum(0)
        states = analysis.kinetics.states
        # The state of the analysis itself that holds most of each shared one.
        home = [np.bincount(own_state, column, len(states)).argmax() for column in weights.T]
        sampled = [
            states[state].well_sampled and states[state].population_interval is not None
            for state in home
        ]
        intervals = np.full((len(values), 2), np.nan)
        resampled = _resampled(analysis, weights, own_state)
        if resampled is not None and not analysis.kinetics.unsampled:
            known = np.array(sampled) & (values > 0)
            intervals[known] = interval(resampled)[known]
            intervals[:, 0] = np.minimum(intervals[:, 0], values)
            intervals[:, 1] = np.maximum(intervals[:, 1], values)
        measured = analysis.study.estimator.is_measured and len(states) > 1
        entries = np.array([states[state].entries if measured else np.inf for state in home])
        duration = len(analysis.study.ensemble.runs) * (analysis.study.settings.dt or 1)
        return cls(values, intervals, entries, duration)


def _resampled(analysis: Results, weights: np.ndarray, own_state: np.ndarray) -> np.ndarray | None:
    """Resamples of an analysis's own populations, each divided among the shared states."""
    populations = analysis.fit.resampled_populations
    if populations is None:
        return None
    ensemble = analysis.study.ensemble
    parts = [
        populations[:, [state]]
        * ensemble.blocks.shares(
            ensemble.sample[own_state == state], weights[own_state == state] + 1e-300, 1
        )
        for state in np.unique(own_state)
    ]
    return np.sum(parts, 0)


def verdicts(first: Populations, second: Populations) -> list[Verdict]:
    """For each state, whether its population changes. All together are at a level of 95%."""
    states = range(len(first.values))
    tests = max(len(states) - 1, 1)
    widening = ndtri(1 - _TAIL / tests) / ndtri(1 - _TAIL)  # Bonferroni's correction
    undecided = [_verdict(first, second, state, widening, slack=0) == "unknown" for state in states]
    # What such a state gains or loses by chance, the others must lose or gain.
    slack = np.abs(first.values - second.values)[undecided].sum()
    return [_verdict(first, second, state, widening, slack) for state in states]


def _verdict(
    first: Populations, second: Populations, state: int, widening: float, slack: float
) -> Verdict:
    """A change must exceed ``widening`` times its error by more than ``slack``."""
    low, high = sorted((first, second), key=lambda populations: populations.values[state])
    if not high.values[state]:
        return "same"
    error = high.values[state] - high.intervals[state, 0]
    if low.values[state]:  # two independent errors add in squares
        error = np.hypot(error, low.intervals[state, 1] - low.values[state])
    else:
        # An unseen state says something only if the runs converged, and had the time to enter it.
        expected_visits = high.entries[state] * low.duration / high.duration
        if expected_visits < _EXPECTED_VISITS or np.isnan(low.intervals).all():
            return "unknown"
    if np.isnan(error):
        return "unknown"
    excess = high.values[state] - low.values[state] - widening * error
    if excess <= 0:
        return "same"
    return "changes" if excess > slack else "unknown"
