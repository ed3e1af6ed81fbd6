"""The Chapman–Kolmogorov test: whether one lag predicts what longer ones count."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured
from pyg_diffgeo.series.resampling import interval
from pyg_diffgeo.series.runs import Runs

Verdict = Literal["passes", "fails", "inconclusive"]
_TOLERANCE = 0.1  # of a probability; a smaller gap passes, however certain it is
_LAGS = 6


@dataclass(frozen=True, eq=False, repr=False)
class ChapmanKolmogorov:
    """For each state, the probability of being in it again after some times.

    A single state is tested on one side of its slowest process.

    Attributes:
        lags: those times, in frames.
        predicted, counted: by the model and from the data, ``[states, lags]``.
        counted_intervals: 95% intervals, ``[states, lags, 2]``.
        verdicts: a state ``"passes"`` if the two agree within 0.1, and the intervals rule out
            twice that. It ``"fails"`` if they differ by more than 0.1 and than the interval.
            Otherwise, or if it is poorly sampled, the test is ``"inconclusive"``.
    """

    lags: np.ndarray
    predicted: np.ndarray
    counted: np.ndarray
    counted_intervals: np.ndarray
    verdicts: tuple[Verdict, ...]


def chapman_kolmogorov(
    dynamics: Dynamics,
    committors: np.ndarray,
    runs: Runs,
    slowest: float,
    well_sampled: np.ndarray,
    seed: int,
) -> ChapmanKolmogorov:
    """On the states' ``committors`` ``[L, k]``, up to twice the ``slowest`` timescale."""
    longest = runs.lengths.max()
    reach = min(2 * slowest, longest / 4) / dynamics.lag
    multiples = np.unique(np.linspace(1, max(reach, 2), _LAGS).round().astype(int))
    multiples = multiples[multiples * dynamics.lag < longest]
    mass, stiffness = (committors.T @ matrix @ committors for matrix in dynamics.matrices)
    step = np.linalg.lstsq(mass, mass - stiffness)[0]
    share = dynamics.basis @ committors
    predictions, counts = [], []
    for multiple in multiples:
        later = Measured.of(dynamics.basis, runs, multiple * dynamics.lag, dynamics.weight)
        starts = later.flux[:, None] * share[later.origin]
        stayed = dynamics.blocks.sums(later.origin, starts * share[later.origin + later.lag], seed)
        started = dynamics.blocks.sums(later.origin, starts, seed)
        started = np.where(started > 0, started, np.inf)  # a state in which no such pair starts
        counts.append(stayed / started)
        ahead = starts.T @ share[later.origin] @ np.linalg.matrix_power(step, multiple)
        predictions.append(ahead.diagonal() / started[0])
    predicted = np.array(predictions).T.clip(0, 1)
    samples = np.stack(counts, 2).clip(0, 1)
    bounds = interval(samples)
    verdicts = tuple(map(verdict, predicted, samples[0], bounds, well_sampled))
    return ChapmanKolmogorov(multiples * dynamics.lag, predicted, samples[0], bounds, verdicts)


def of_single_state(
    dynamics: Dynamics, eigenvector: np.ndarray, runs: Runs, slowest: float, seed: int
) -> ChapmanKolmogorov:
    """On the fuzzy halves (1 ± ψ)/2 of an eigenfunction, whose curves are (1 + ρ(t))/2."""
    halves = (1 + np.c_[eigenvector, -eigenvector]) / 2
    both = chapman_kolmogorov(dynamics, halves, runs, slowest, np.ones(2, bool), seed)
    curves = both.predicted, both.counted, both.counted_intervals
    predicted, counted, bounds = (curve.mean(0, keepdims=True) for curve in curves)
    return ChapmanKolmogorov(
        both.lags, predicted, counted, bounds, (verdict(predicted[0], counted[0], bounds[0]),)
    )


def verdict(
    predicted: np.ndarray, counted: np.ndarray, bounds: np.ndarray, well_sampled: bool = True
) -> Verdict:
    """For one state, from its curves ``[lags]`` and the counted one's intervals ``[lags, 2]``."""
    if not well_sampled:
        return "inconclusive"
    low, high = bounds.T
    agree = np.abs(predicted - counted) < _TOLERANCE
    if (~agree & ((predicted < low) | (predicted > high))).any():
        return "fails"
    narrow = np.maximum(predicted - low, high - predicted) < 2 * _TOLERANCE
    return "passes" if (agree & narrow).all() else "inconclusive"
