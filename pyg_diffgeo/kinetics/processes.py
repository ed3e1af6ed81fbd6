"""Slow processes: the functions of the cells that change least for their variance."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.kinetics.crossings import LEAST_TRANSITIONS, crossings
from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured, Predicted
from pyg_diffgeo.kinetics.tica import tica

_CANDIDATES, MOST_PROCESSES = 24, 10
_SIGNED_FRAMES = 20_000
_LEAST_FRAMES = 10  # in effect, on the far side of a predicted process; fewer are stray frames
_LEAST_REPEATS = 15  # the data must last this many timescales; a random walk lasts under ten
_PLATEAU = 0.04  # timescales have converged once a longer lag raises them by less than this
_WITHIN_NOISE = 0.25  # or by less than this over √transitions, a small part of their error
_PEERS = 5  # processes within this factor of the slowest must converge, and outlast two lags
_SHORT = 10  # with no plateau, a lag within this factor of the timescale lets rare states mix in
_UNRESOLVED = 4  # an autocorrelation below this many standard errors is noise


@dataclass(frozen=True)
class Processes:
    """Coefficients ``[L, r]`` of unit-variance functions, slowest first.

    ``timescales`` are NaN where the data do not support them. ``transitions`` counts crossings,
    and ``excursions`` holds the coefficients of processes that were set aside as too rare.
    """

    dynamics: Dynamics
    modes: np.ndarray
    rates: np.ndarray
    timescales: np.ndarray
    transitions: np.ndarray
    excursions: np.ndarray

    @property
    def supported(self) -> int:
        return int(np.isfinite(self.timescales).sum())


def solve(dynamics: Dynamics, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The variational approach: E(χ, χ) v = rate · Cov(χ) v. Each function's tail is positive."""
    mass, stiffness = dynamics.matrices
    mean = mass.sum(0)
    same = mass - np.outer(mean, mean)
    unit = np.sqrt(mass.diagonal() + np.median(dynamics.weight))
    solved = tica(same, same - stiffness, unit, 1e-4)
    modes = solved.slow[:, :count] - mean @ solved.slow[:, :count]  # the basis sums to 1
    some = dynamics.basis[:: 1 + len(dynamics.weight) // _SIGNED_FRAMES] @ modes
    tails = np.einsum("nr,nr,nr->r", some, some, some)
    return 1 - solved.correlations[:count], modes * np.where(tails < 0, -1, 1)


def measured(basis: sparse.csr_matrix, run: np.ndarray, lag: int, equal: bool = False) -> Processes:
    """At one lag. With ``equal`` the frames are taken to be in equilibrium as they are."""
    dynamics = Measured.of(basis, run, lag, np.full(len(run), 1 / len(run)) if equal else None)
    rates, modes = solve(dynamics, _CANDIDATES)
    times, length = dynamics.times(rates), len(run) / (run[-1] + 1)
    both = zip((basis @ modes).T.copy(), times, strict=True)
    seen = [crossings(function, run, lag * bool(time > length)) for function, time in both]
    transitions = np.array([each.count for each in seen], int)
    aside = np.array([each.is_excursion for each in seen], bool)
    sampled = (transitions >= LEAST_TRANSITIONS) & (_LEAST_REPEATS * times < len(run))
    # Fitting L functions lifts noise by √L; a timescale below the lag is not resolved either.
    noise = (_UNRESOLVED + 2 * len(modes) ** 0.5) / len(dynamics.origin) ** 0.5
    resolved = (1 - rates > noise) & (times > lag)
    kept = np.flatnonzero(~aside)[:MOST_PROCESSES]
    kept = kept if len(kept) else np.arange(min(len(rates), 1))
    supported = np.logical_and.accumulate((sampled & resolved)[kept])
    kept, supported = (part[: max(supported.sum(), 4)] for part in (kept, supported))
    aside &= resolved & (np.arange(len(rates)) < kept[:4].max(initial=0))
    found = np.where(supported, times[kept], np.nan)
    return Processes(
        dynamics, modes[:, kept], rates[kept], found, transitions[kept], modes[:, aside]
    )


def predicted(dynamics: Predicted) -> Processes:
    rates, modes = solve(dynamics, _CANDIDATES)
    mass = dynamics.weight[:, None] * (dynamics.basis @ modes) ** 2
    filled = mass.sum(0) ** 2 >= _LEAST_FRAMES * (mass**2).sum(0)
    kept = np.flatnonzero(filled if filled.any() else ~filled)[:MOST_PROCESSES]
    times = dynamics.times(rates[kept])
    return Processes(dynamics, modes[:, kept], rates[kept], times, 0 * kept, modes[:, :0])


def scan(
    basis: sparse.csr_matrix, run: np.ndarray, lag: int
) -> tuple[list[Processes], Processes, bool]:
    """Ever longer lags; the one to report; and whether the slowest timescales had converged."""
    found = [measured(basis, run, lag)]
    if not found[0].supported:  # then the steps say nothing about equilibrium either
        found = [measured(basis, run, lag, equal=True)]
        return found, found[0], False
    longest = np.bincount(run).max() // 4
    for factor in (digit * 10**power for power in itertools.count() for digit in (2, 5, 10)):
        if factor * lag > longest or not factor * lag < found[-1].timescales[0] / 2:
            break
        found.append(measured(basis, run, factor * lag))
    usable = list(itertools.takewhile(lambda each: each.supported, found))
    peers = found[0].timescales[_PEERS * found[0].timescales >= found[0].timescales[0]]
    usable = usable[:2] + [each for each in usable[2:] if 2 * each.dynamics.lag <= peers[-1]]
    for here, later in itertools.pairwise(usable):
        count = min(here.supported, later.supported)
        a, b = here.timescales[:count], later.timescales[:count]
        slack = np.maximum(_PLATEAU, _WITHIN_NOISE / later.transitions[:count] ** 0.5)
        if ((-3 * slack < b / a - 1) & (b / a - 1 < slack))[: len(peers)].all():
            return found, later, True
    short = [each for each in usable if _SHORT * each.dynamics.lag <= each.timescales[0]]
    return found, (short or found[:1])[-1], False
