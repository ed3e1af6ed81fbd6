"""The implied timescales test: estimate at growing lags, and choose one on the plateau."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.kinetics.crossings import FEW_TRANSITIONS, LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.dynamics import Measured, equal_weights, equilibrium_weights
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.timescales.results import LEAST_LISTED, ImpliedTimescales, SlowProcesses
from pyg_diffgeo.kinetics.timescales.sampling import LEAST_REPEATS, Eigenfunctions, Spectrum
from pyg_diffgeo.kinetics.timescales.variational import searched_eigenvectors
from pyg_diffgeo.kinetics.tpt import fitted_indicators

# Timescales have converged once a longer lag raises them by less than the larger of two shares:
_PLATEAU_GROWTH = 0.04  # this one,
_NOISE_GROWTH = 0.25  # and this one over √transitions, which is a small part of their error.
_FALL_PER_GROWTH = 3  # They may fall by so many times as much.
_COMPARABLE = 5  # processes within this factor of the slowest must converge, and outlast two lags
_LEAST_LAGS_PER_TIMESCALE = 2
_LEAST_LAGS_PER_RUN = 4  # in the longest run
_LAGS_PER_EXCHANGE = 4  # a longer lag would hide even the slowest barrier
# With no plateau, the slowest timescale must last so many lags, or else rare states mix in.
_LAGS_WITHOUT_PLATEAU = 10
_LIFETIMES_PER_TIMESCALE = 3  # see least_lifetime


@dataclass(frozen=True, eq=False)
class _Scan:
    """The spectrum at each lag, the one at the model's lag, and whether the timescales converge."""

    spectra: list[Spectrum]
    chosen: Spectrum
    converged: bool


def measured_processes(
    ensemble: Ensemble, seed: int, *, choose_lag: bool
) -> tuple[Ensemble, SlowProcesses]:
    """The ensemble with its equilibrium weights, and its slow processes.

    They are estimated at the ensemble's own lag, or with ``choose_lag`` at one on the plateau.
    States are found first, since they say which processes were seen in both directions.
    """
    assert isinstance(ensemble.dynamics, Measured)
    at_shortest_lag = Eigenfunctions.of(ensemble.dynamics, ensemble.runs)
    if ensemble.biased:
        return ensemble, SlowProcesses(at_shortest_lag.vectors[:, :LEAST_LISTED])
    states = _states_at_shortest_lag(ensemble, at_shortest_lag)
    scan = _scan(ensemble, at_shortest_lag, states, choose_lag=choose_lag)
    revised_states = _revised_states(ensemble, scan.chosen)
    if revised_states is not None:
        scan = _scan(ensemble, at_shortest_lag, revised_states, choose_lag=choose_lag)

    chosen = scan.chosen
    place = scan.spectra.index(chosen)
    at_each_lag = tuple(spectrum.implied(seed) for spectrum in scan.spectra)
    implied = at_each_lag[place]
    if choose_lag and not scan.converged:
        implied = _widened(implied, at_each_lag[:place])
    processes = SlowProcesses(
        eigenvectors=chosen.functions.vectors[:, chosen.order],
        implied=implied,
        unsampled=chosen.unsampled,
        apparent=tuple(chosen.apparent_timescales.tolist()),
        scan=at_each_lag,
        converged=scan.converged,
    )
    return replace(ensemble, weight=chosen.functions.dynamics.weight), processes


def least_lifetime(lag: int, slowest: float) -> int:
    """The frames that a state must outlast: two lags, or one if the slowest process is brief."""
    return int(np.clip(slowest / _LIFETIMES_PER_TIMESCALE, lag, 2 * lag))


def _states_at_shortest_lag(ensemble: Ensemble, functions: Eigenfunctions) -> Assignment:
    if functions.transitions[0] >= FEW_TRANSITIONS:  # the steps can correct for the runs' starts
        weight = equilibrium_weights(ensemble.microstate, ensemble.runs, ensemble.lag)
        ensemble = replace(ensemble, weight=weight)
    return Assignment.by_barriers(ensemble, functions.searched_vectors, ensemble.lag)


def _revised_states(ensemble: Ensemble, chosen: Spectrum) -> Assignment | None:
    """The states at the chosen lag, if they do not support the slowest timescale; else None.

    A timescale that is too long to recur often rests on a barrier. That was found at the shortest
    lag, and the states at the model's lag must show it too.
    """
    if not (chosen.supported and LEAST_REPEATS * chosen.timescales[0] >= len(ensemble.runs)):
        return None
    dynamics = chosen.functions.dynamics
    states = Assignment.by_barriers(
        replace(ensemble, weight=dynamics.weight),
        searched_eigenvectors(dynamics),
        least_lifetime(chosen.lag, chosen.timescales[0]),
    )
    revised = chosen.functions.classify(states)
    return None if chosen.order[0] in revised.order[: revised.supported] else states


def _scan(
    ensemble: Ensemble, at_shortest_lag: Eigenfunctions, states: Assignment, *, choose_lag: bool
) -> _Scan:
    """Estimate at 1, 2, 5, 10, ... times the shortest lag; without ``choose_lag``, at two lags."""
    runs = ensemble.runs
    subspace = None
    if len(states) == 1:  # a well's slow functions are smooth, and more freedom would fit noise
        subspace = fitted_indicators(ensemble, ensemble.reduced)
        at_shortest_lag = Eigenfunctions.of(at_shortest_lag.dynamics, runs, subspace)
    unweighted = at_shortest_lag.classify(states)
    shows_equilibrium = unweighted.supported > 0 and not unweighted.drifts
    connected_set = states.connected_set[states.state]

    factors = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    spectra: list[Spectrum] = []
    for factor in itertools.islice(factors, None if choose_lag else 2):
        lag = factor * ensemble.lag
        if spectra and not _is_worth_trying(lag, spectra[-1], runs.lengths.max()):
            break
        if shows_equilibrium:
            weight = equilibrium_weights(ensemble.microstate, runs, lag, connected_set)
        else:
            weight = equal_weights(runs, lag)
        dynamics = Measured.of(ensemble.basis, runs, lag, weight)
        spectra.append(Eigenfunctions.of(dynamics, runs, subspace).classify(states))
    on_plateau, converged = _plateau(spectra, states)
    return _Scan(spectra, on_plateau if choose_lag else spectra[0], converged)


def _is_worth_trying(lag: int, previous: Spectrum, longest_run: int) -> bool:
    """Whether a lag is short enough beside the slowest timescale so far, and beside the runs."""
    if not previous.supported:
        return False
    outlasted = _LEAST_LAGS_PER_TIMESCALE * lag < previous.timescales[0]
    return bool(outlasted and _LEAST_LAGS_PER_RUN * lag <= longest_run)


def _plateau(spectra: list[Spectrum], states: Assignment) -> tuple[Spectrum, bool]:
    """The first spectrum whose slowest timescales have stopped growing, and whether there is one.

    If there is none, that of the longest lag which is still short beside its timescale stands in.
    """
    first = spectra[0]
    if not first.supported:
        return first, False
    timescales = first.timescales
    fastest_comparable = timescales[_COMPARABLE * timescales >= timescales[0]][-1]
    longest_lag = min(
        fastest_comparable / _LEAST_LAGS_PER_TIMESCALE, states.slowest_exchange / _LAGS_PER_EXCHANGE
    )
    usable = list(itertools.takewhile(lambda spectrum: spectrum.supported, spectra))
    usable = usable[:2] + [spectrum for spectrum in usable[2:] if spectrum.lag <= longest_lag]

    # A process that was seen once or twice is too rough to show a plateau by itself.
    well_sampled = first.transitions[: len(timescales)] >= LEAST_TRANSITIONS
    tested = np.count_nonzero(_COMPARABLE * timescales >= timescales[np.argmax(well_sampled)])
    for earlier, later in itertools.pairwise(usable):
        if _stopped_growing(earlier, later, int(tested)):
            return later, True
    for spectrum in reversed(usable):
        if _LAGS_WITHOUT_PLATEAU * spectrum.lag <= spectrum.timescales[0]:
            return spectrum, False
    return first, False


def _stopped_growing(earlier: Spectrum, later: Spectrum, tested: int) -> bool:
    """Whether the ``tested`` slowest timescales are about the same at two lags."""
    count = min(earlier.supported, later.supported, tested)
    growth = later.timescales[:count] / earlier.timescales[:count] - 1
    noise = _NOISE_GROWTH / later.transitions[:count].clip(min=1) ** 0.5
    allowed = np.maximum(_PLATEAU_GROWTH, noise)
    return bool(((-_FALL_PER_GROWTH * allowed < growth) & (growth < allowed)).all())


def _widened(
    implied: ImpliedTimescales, at_shorter_lags: tuple[ImpliedTimescales, ...]
) -> ImpliedTimescales:
    """With no plateau no lag is the right one, so widen the intervals to cover shorter lags."""
    low, high = implied.intervals.T.copy()
    for other in at_shorter_lags:
        count = min(len(low), len(other.timescales))
        low[:count] = np.minimum(low[:count], other.intervals[:count, 0])
        high[:count] = np.maximum(high[:count], other.timescales[:count])
    return replace(implied, intervals=np.stack([low, high], 1))
