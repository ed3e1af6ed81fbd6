"""The shared states' populations in each analysis, and whether they differ."""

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


@dataclass(frozen=True, eq=False)
class Populations:
    """Those of one analysis.

    Attributes:
        values: of each shared state.
        intervals: 95% intervals ``[states, 2]``; NaN for a state that is unseen or poorly sampled.
        entries: about how often each was entered; infinite if the frames are independent.
        duration: of all runs, in the kinetic model's unit of time.
    """

    values: np.ndarray
    intervals: np.ndarray
    entries: np.ndarray
    duration: float

    @classmethod
    def of(cls, pool: Pool, number: int, weights: np.ndarray) -> Populations:
        """``weights`` ``[frames, states]`` are those of the whole pool."""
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
    """Resamples of its own states' populations, each divided among the shared states."""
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
    count = len(first.values)
    widening = ndtri(1 - 0.025 / max(count - 1, 1)) / ndtri(0.975)  # Bonferroni's correction
    unsettled = [_verdict(first, second, state, widening, 0) == "unknown" for state in range(count)]
    # What such a state gains or loses by chance, the others must lose or gain.
    slack = np.abs(first.values - second.values)[unsettled].sum()
    return [_verdict(first, second, state, widening, slack) for state in range(count)]


def _verdict(
    first: Populations, second: Populations, state: int, widening: float, slack: float
) -> Verdict:
    low, high = sorted((first, second), key=lambda each: each.values[state])
    if not high.values[state]:
        return "same"
    error = high.values[state] - high.intervals[state, 0]
    if low.values[state]:  # two independent errors add in squares
        error = np.hypot(error, low.intervals[state, 1] - low.values[state])
    else:  # that says something only of converged runs, which were long enough to enter it
        expected = high.entries[state] * low.duration / high.duration
        if expected < _EXPECTED_VISITS or np.isnan(low.intervals).all():
            return "unknown"
    if np.isnan(error):
        return "unknown"
    excess = high.values[state] - low.values[state] - widening * error
    if excess <= 0:
        return "same"
    return "changes" if excess > slack else "unknown"
