"""Slow processes from time correlations of basis functions."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.kinetics.tica import tica
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs

_CANDIDATES, _PROCESSES = 10, 4
LEAST_TRANSITIONS = 6
FEW_TRANSITIONS = 20  # a rate from fewer is uncertain by more than 40%
_LEAST_REPEATS = 15  # the data must last this many timescales; a random walk lasts under ten
_RARE = 0.02  # a process with fewer frames than this on one side is an excursion
_CORE = 0.1  # a core starts this far in from the mean of its side, as a share of the gap
_PLATEAU = 1.04  # timescales have converged once a longer lag raises them by less than this
_SHORT = 10  # with no plateau, a lag within this factor of the timescale lets rare states mix in
_UNRESOLVED = 4  # an autocorrelation below this many standard errors is noise


@dataclass(frozen=True)
class Processes:
    """At one lag: coefficients ``[L, r]`` of unit-variance functions, slowest first.

    ``timescales`` are in frames, and NaN where the data do not support them.
    """

    lag: int
    modes: np.ndarray
    correlations: np.ndarray
    timescales: np.ndarray
    transitions: np.ndarray
    excursions: int  # slower processes that were set aside


def lagged(frames: Frames, lag: int) -> tuple[np.ndarray, np.ndarray]:
    pairs = LaggedPairs.of(frames.runs, lag, 1.0, False)
    return pairs.first, pairs.second


def processes(basis: sparse.csr_matrix, frames: Frames, lag: int) -> Processes:
    """The variational approach: C(τ) v = λ C(0) v, with both matrices made symmetric in time."""
    x, y = (basis[ends] for ends in lagged(frames, lag))
    count = x.shape[0]
    mean = np.asarray(x.mean(0) + y.mean(0)).ravel() / 2
    same = (x.T @ x + y.T @ y).toarray() / (2 * count)
    later = (x.T @ y).toarray() / count
    unit, both = np.sqrt(same.diagonal() + 1 / count), np.outer(mean, mean)
    solved = tica(same - both, later - both, unit, 1e-4)
    values, modes = solved.correlations[:_CANDIDATES], solved.slow[:, :_CANDIDATES]
    modes = modes - mean @ modes  # the basis sums to 1, so this centres each function
    functions = basis @ modes
    modes *= np.where((functions**3).sum(0) < 0, -1, 1)
    transitions = np.array([count_transitions(function, frames) for function in functions.T], int)
    times = -lag / np.log(values.clip(1e-300, 1 - 1e-15))
    side = (functions > (functions.max(0) + functions.min(0)) / 2).mean(0)
    rare = np.minimum(side, 1 - side) < _RARE
    sampled = transitions >= np.where(rare, FEW_TRANSITIONS, LEAST_TRANSITIONS)
    sampled &= _LEAST_REPEATS * times < len(frames)
    kept = np.flatnonzero(sampled | ~rare)[:_PROCESSES]
    kept = kept if len(kept) else np.arange(min(len(values), 1))
    # Fitting L functions lifts noise by √L; a timescale below the lag is not resolved either.
    resolved = (values > (_UNRESOLVED + 2 * len(mean) ** 0.5) / count**0.5) & (times > lag)
    supported = np.logical_and.accumulate((sampled & resolved)[kept])
    found = np.where(supported, times[kept], np.nan)
    return Processes(
        lag, modes[:, kept], values[kept], found, transitions[kept], int(kept[:1].sum())
    )


def count_transitions(function: np.ndarray, frames: Frames) -> int:
    """Crossings from one core of a centred function to the other, within runs."""
    # Means weighted by the square find the peak of a function that is large on few frames.
    sides = function[function <= 0], function[function >= 0]
    low, high = ((side**3).sum() / (side**2).sum().clip(min=1e-300) for side in sides)
    core = (function > high - _CORE * (high - low)).astype(int) - (
        function < low + _CORE * (high - low)
    )
    inside = np.flatnonzero(core)
    return int(((np.diff(core[inside]) != 0) & (np.diff(frames.run_of(inside)) == 0)).sum())


def scan(
    basis: sparse.csr_matrix, frames: Frames, lag: int
) -> tuple[list[Processes], Processes, bool]:
    """Ever longer lags; the one to report; and whether the slowest timescale had converged."""
    found = [processes(basis, frames, lag)]
    longest = max(map(len, frames.runs)) // 4
    for factor in (digit * 10**power for power in itertools.count() for digit in (2, 5, 10)):
        if factor * lag > longest or not factor * lag < found[-1].timescales[:1].sum() / 2:
            break
        found.append(processes(basis, frames, factor * lag))
    usable = list(itertools.takewhile(lambda p: np.isfinite(p.timescales[:1]).any(), found))
    for here, later in itertools.pairwise(usable):
        if _PLATEAU**-3 < later.timescales[0] / here.timescales[0] < _PLATEAU:
            return found, later, True
    short = [p for p in usable if _SHORT * p.lag <= p.timescales[0]]
    return found, (short or found[:1])[-1], False
