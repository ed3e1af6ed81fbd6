"""The Chapman–Kolmogorov test: whether one lag predicts what longer ones count."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured
from pyg_diffgeo.series.resampling import interval
from pyg_diffgeo.series.runs import Runs

Verdict = Literal["passes", "fails", "inconclusive"]
_TOLERANCE = 0.1  # of a probability; a smaller gap passes, however certain it is
_TESTED_LAGS = 6
_TIMESCALES_TESTED = 2  # the longest lag is at most so many times the slowest timescale,
_LAGS_PER_RUN = 4  # and fits so many times into the longest run


@dataclass(frozen=True, eq=False, repr=False)
class ChapmanKolmogorov:
    """The Chapman–Kolmogorov test: the probability of being in each state again after some times.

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
    """Test the states with these ``committors`` ``[L, k]``, up to twice the ``slowest`` timescale.

    The transition matrix at the lag, raised to a power, is compared with the pairs of frames at
    that multiple of the lag.
    """
    longest_run = runs.lengths.max()
    most_multiple = min(_TIMESCALES_TESTED * slowest, longest_run / _LAGS_PER_RUN) / dynamics.lag
    multiples = np.unique(np.linspace(1, max(most_multiple, 2), _TESTED_LAGS).round().astype(int))
    multiples = multiples[multiples * dynamics.lag < longest_run]
    mass, stiffness = (committors.T @ matrix @ committors for matrix in dynamics.matrices)
    transition_matrix = np.linalg.lstsq(mass, mass - stiffness)[0]
    membership = dynamics.basis @ committors
    predictions = []
    counts = []
    for multiple in multiples:
        pairs = Measured.of(dynamics.basis, runs, multiple * dynamics.lag, dynamics.weight)
        at_start = membership[pairs.origin]
        at_end = membership[pairs.origin + pairs.lag]
        start_weight = pairs.flux[:, None] * at_start
        stayed = dynamics.blocks.sums(pairs.origin, start_weight * at_end, seed)
        started = dynamics.blocks.sums(pairs.origin, start_weight, seed)
        started = np.where(started > 0, started, np.inf)  # a state in which no such pair starts
        counts.append(stayed / started)
        propagated = start_weight.T @ at_start @ np.linalg.matrix_power(transition_matrix, multiple)
        predictions.append(propagated.diagonal() / started[0])
    predicted = np.array(predictions).T.clip(0, 1)
    samples = np.stack(counts, 2).clip(0, 1)
    bounds = interval(samples)
    verdicts = tuple(map(verdict, predicted, samples[0], bounds, well_sampled))
    return ChapmanKolmogorov(multiples * dynamics.lag, predicted, samples[0], bounds, verdicts)


def of_single_state(
    dynamics: Dynamics, eigenvector: np.ndarray, runs: Runs, slowest: float, seed: int
) -> ChapmanKolmogorov:
    """Test a single state on the fuzzy halves (1 ± ψ)/2 of an eigenfunction ψ.

    The mean of their curves is (1 + ρ(t))/2, where ρ is the autocorrelation of ψ.
    """
    halves = (1 + np.c_[eigenvector, -eigenvector]) / 2
    both = chapman_kolmogorov(dynamics, halves, runs, slowest, np.ones(2, bool), seed)
    predicted = both.predicted.mean(0, keepdims=True)
    counted = both.counted.mean(0, keepdims=True)
    bounds = both.counted_intervals.mean(0, keepdims=True)
    return ChapmanKolmogorov(
        both.lags, predicted, counted, bounds, (verdict(predicted[0], counted[0], bounds[0]),)
    )


def verdict(
    predicted: np.ndarray, counted: np.ndarray, bounds: np.ndarray, well_sampled: bool = True
) -> Verdict:
    """One state's verdict, from its curves ``[lags]`` and the counted ``bounds`` ``[lags, 2]``."""
    if not well_sampled:
        return "inconclusive"
    low, high = bounds.T
    agree = np.abs(predicted - counted) < _TOLERANCE
    if (~agree & ((predicted < low) | (predicted > high))).any():
        return "fails"
    narrow = np.maximum(predicted - low, high - predicted) < 2 * _TOLERANCE
    return "passes" if (agree & narrow).all() else "inconclusive"
