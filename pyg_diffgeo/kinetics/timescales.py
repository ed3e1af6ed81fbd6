"""Slow processes and their implied timescales, by the variational approach."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from pyg_diffgeo.kinetics.crossings import (
    FEW_TRANSITIONS,
    LEAST_TRANSITIONS,
    RARE,
    crossings,
    side_centers,
)
from pyg_diffgeo.kinetics.dynamics import (
    Dynamics,
    Measured,
    Predicted,
    equal_weights,
    equilibrium_weights,
)
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.tica import tica
from pyg_diffgeo.kinetics.tpt import fitted_indicators
from pyg_diffgeo.series.resampling import interval, with_event_noise
from pyg_diffgeo.series.runs import Runs

MOST_PROCESSES = 10
_CANDIDATES = 24
_FIRST_SEARCHED = 5
_LEAST_LISTED = 4  # eigenfunctions that are kept, with or without a timescale
_SIGNED_FRAMES = 20_000
_LEAST_FRAMES = 10  # in effect, on the far side of a predicted process; fewer are stray frames
LEAST_REPEATS = 15  # timescales that the data must last with no barrier; a random walk lasts ten
_PLATEAU = 0.04  # timescales have converged once a longer lag raises them by less than this
_WITHIN_NOISE = 0.25  # or by less than this over √transitions, a small part of their error
_PEERS = 5  # processes within this factor of the slowest must converge, and outlast two lags
_LAGS_PER_EXCHANGE = 4  # a longer lag would hide even the slowest barrier
_SHORT = 10  # with no plateau, a lag within this factor of the timescale lets rare states mix in
_UNRESOLVED = 4  # an autocorrelation below this many standard errors is noise


@dataclass(frozen=True, eq=False, repr=False)
class ImpliedTimescales:
    """Those that the data support at one lag.

    Attributes:
        lag: in frames; 0 if the timescales are predicted.
        timescales: slowest first, in frames or in Γ's unit of time.
        intervals: 95% intervals, ``[timescales, 2]``.
        transitions: how often each process was crossed, and then each that has no timescale.
    """

    lag: int
    timescales: np.ndarray
    intervals: np.ndarray
    transitions: np.ndarray


@dataclass(frozen=True, eq=False)
class SlowProcesses:
    """The eigenfunctions of an ensemble's dynamics.

    Attributes:
        eigenvectors: coefficients ``[L, r]`` of functions of variance 1. Those with a timescale
            come first, then the ``unsampled`` ones, then some that are too fast to resolve.
        implied: their timescales at the model's lag; None if the frames give no rates.
        unsampled: how many slow processes were seen too seldom, or only in one direction.
        apparent: the timescales in frames that those show in these runs, which are too short.
        scan: the timescales at each lag that was tried.
        converged: whether the slowest timescales had stopped growing with the lag.
        barrier_frames: if predicted, the effective number of frames on each one's barrier.
    """

    eigenvectors: np.ndarray
    implied: ImpliedTimescales | None = None
    unsampled: int = 0
    apparent: tuple[float, ...] = ()
    scan: tuple[ImpliedTimescales, ...] = ()
    converged: bool = False
    barrier_frames: np.ndarray | None = None

    @property
    def supported(self) -> int:
        return 0 if self.implied is None else len(self.implied.timescales)

    @property
    def listed(self) -> int:
        """How many eigenfunctions are described: the slow processes, or the first few."""
        if self.implied is None:
            return min(self.eigenvectors.shape[1], _LEAST_LISTED)
        return max(self.supported + self.unsampled, 1)


def solve(dynamics: Dynamics, subspace: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Rates and eigenvectors of E(χ, χ) v = rate · Cov(χ) v. Each function's tail is positive.

    ``subspace`` ``[L, m]`` holds the coefficients of the only functions that may be combined.
    """
    mass, stiffness = dynamics.matrices
    mean = mass.sum(0)
    covariance = mass - np.outer(mean, mean)
    if subspace is None:
        unit = np.sqrt(mass.diagonal() + np.median(dynamics.weight[dynamics.weight > 0]))
    else:
        covariance, stiffness = (subspace.T @ each @ subspace for each in (covariance, stiffness))
        unit = np.sqrt(covariance.diagonal().clip(min=1e-300))
    solved = tica(covariance, covariance - stiffness, unit, 1e-4)
    vectors = solved.slow[:, :_CANDIDATES] if subspace is None else subspace @ solved.slow
    vectors = vectors - mean @ vectors  # the basis sums to 1
    values = dynamics.basis[:: 1 + len(dynamics.weight) // _SIGNED_FRAMES] @ vectors
    skew = np.einsum("nr,nr,nr->r", values, values, values)
    return 1 - solved.correlations[:_CANDIDATES], vectors * np.where(skew < 0, -1, 1)


def predicted_processes(dynamics: Predicted, seed: int) -> SlowProcesses:
    rates, vectors = solve(dynamics)
    mass = dynamics.weight[:, None] * (dynamics.basis @ vectors) ** 2
    filled = mass.sum(0) ** 2 >= _LEAST_FRAMES * (mass**2).sum(0)
    kept = np.flatnonzero(filled if filled.any() else ~filled)[:MOST_PROCESSES]
    rates, vectors = rates[kept], vectors[:, kept]
    bounds = interval(dynamics.timescales(_resampled_rates(dynamics, rates, vectors, seed)))
    implied = ImpliedTimescales(0, dynamics.timescales(rates), bounds, np.zeros(len(kept), int))
    return SlowProcesses(vectors, implied, barrier_frames=dynamics.barrier_frames(vectors))


def measured_processes(
    ensemble: Ensemble, seed: int, *, choose_lag: bool
) -> tuple[Ensemble, SlowProcesses]:
    """The ensemble with its equilibrium weights, and its processes at its own lag or a longer one.

    States are found first, since they say which processes were seen in both directions.
    """
    assert isinstance(ensemble.dynamics, Measured)
    first = _Eigenfunctions.of(ensemble.dynamics, ensemble.runs)
    if ensemble.biased:
        return ensemble, SlowProcesses(first.vectors[:, :_LEAST_LISTED])
    searched = ensemble
    if first.transitions[0] >= FEW_TRANSITIONS:  # then the steps can correct for the runs' starts
        weight = equilibrium_weights(ensemble.microstate, ensemble.runs, ensemble.lag)
        searched = replace(ensemble, weight=weight)
    states = Assignment.by_barriers(searched, first.searched, ensemble.lag)
    tried, chosen, converged = _spectra(ensemble, first, states, choose_lag=choose_lag)
    if chosen.supported and LEAST_REPEATS * chosen.timescales[0] >= len(ensemble.runs):
        # So long a timescale rests on a barrier, which the states at the model's lag must show too.
        dynamics = chosen.functions.dynamics
        lasting = Assignment.by_barriers(
            replace(ensemble, weight=dynamics.weight),
            searched_eigenvectors(dynamics),
            least_lifetime(chosen.lag, chosen.timescales[0]),
        )
        again = chosen.functions.judged(lasting)
        if chosen.order[0] not in again.order[: again.supported]:
            tried, chosen, converged = _spectra(ensemble, first, lasting, choose_lag=choose_lag)
    scan = tuple(spectrum.implied(seed) for spectrum in tried)
    implied = scan[tried.index(chosen)]
    if choose_lag and not converged:
        implied = _covering(implied, scan[: tried.index(chosen)])
    processes = SlowProcesses(
        eigenvectors=chosen.functions.vectors[:, chosen.order],
        implied=implied,
        unsampled=chosen.unsampled,
        apparent=tuple(chosen.every_timescale[chosen.supported :][: chosen.unsampled].tolist()),
        scan=scan,
        converged=converged,
    )
    return replace(ensemble, weight=chosen.functions.dynamics.weight), processes


def least_lifetime(lag: int, slowest: float) -> int:
    """In frames: a state must outlast two lags, or one if even the slowest process is brief."""
    return int(np.clip(slowest / 3, lag, 2 * lag))


def _spectra(
    ensemble: Ensemble, first: _Eigenfunctions, states: Assignment, *, choose_lag: bool
) -> tuple[list[_Spectrum], _Spectrum, bool]:
    """Those at each lag, the one at the model's lag, and whether they converge."""
    subspace = None
    if len(states) == 1:  # a well's slow functions are smooth, and more freedom would fit noise
        subspace = fitted_indicators(ensemble, ensemble.reduced)
        first = _Eigenfunctions.of(first.dynamics, ensemble.runs, subspace)
    as_seen = first.judged(states)
    reweighted = as_seen.supported > 0 and not as_seen.drifts  # or steps show no equilibrium
    tried = _scan(ensemble, states, subspace, choose_lag=choose_lag, reweighted=reweighted)
    chosen, converged = _plateau(tried, states)
    return tried, chosen if choose_lag else tried[0], converged


def _covering(
    implied: ImpliedTimescales, shorter: tuple[ImpliedTimescales, ...]
) -> ImpliedTimescales:
    """With no plateau no lag is the right one, so the intervals reach to those of shorter lags."""
    low, high = implied.intervals.T.copy()
    for other in shorter:
        count = min(len(low), len(other.timescales))
        low[:count] = np.minimum(low[:count], other.intervals[:count, 0])
        high[:count] = np.maximum(high[:count], other.timescales[:count])
    return replace(implied, intervals=np.stack([low, high], 1))


def searched_eigenvectors(dynamics: Dynamics) -> np.ndarray:
    """The functions along which a barrier could outlast the lag."""
    rates, vectors = solve(dynamics)
    if isinstance(dynamics, Predicted):
        return vectors[:, :MOST_PROCESSES]
    return vectors[:, _resolved(dynamics, rates)]


def _resolved(dynamics: Dynamics, rates: np.ndarray) -> np.ndarray:
    """Whether each process outlasts the lag, by more than fitting so many functions would fake."""
    noise = (_UNRESOLVED + 2 * dynamics.basis.shape[1] ** 0.5) / len(dynamics.origin) ** 0.5
    return (1 - rates > noise) & (dynamics.timescales(rates) > dynamics.lag)


@dataclass(frozen=True, eq=False)
class _Eigenfunctions:
    """At one lag: the ``values`` ``[r, n]`` at the frames, and how often each was crossed.

    A function is ``local`` if it sets only a few frames apart from the rest.
    """

    dynamics: Measured
    runs: Runs
    rates: np.ndarray
    vectors: np.ndarray
    values: np.ndarray
    transitions: np.ndarray
    local: np.ndarray
    crossing_runs: np.ndarray

    @classmethod
    def of(
        cls, dynamics: Measured, runs: Runs, subspace: np.ndarray | None = None
    ) -> _Eigenfunctions:
        rates, vectors = solve(dynamics, subspace)
        count = max(np.count_nonzero(_resolved(dynamics, rates)), _LEAST_LISTED)
        rates, vectors = rates[:count], vectors[:, :count]
        values = (dynamics.basis @ vectors).T.copy()
        counted = dynamics.weight > 0
        outlasts_runs = dynamics.timescales(rates) > runs.lengths.mean()
        seen = [
            crossings(function[counted], runs.run[counted], dynamics.lag if pieced else 0)
            for function, pieced in zip(values, outlasts_runs, strict=True)
        ]
        transitions = np.array([each.count for each in seen])
        local = np.array([each.minority < RARE for each in seen])
        crossing_runs = np.array([each.runs for each in seen])
        return cls(dynamics, runs, rates, vectors, values, transitions, local, crossing_runs)

    @property
    def searched(self) -> np.ndarray:
        """The slowest few, and all that have a timescale only if they cross a barrier."""
        wanted = (np.arange(len(self.rates)) < _FIRST_SEARCHED) | (
            self.transitions < FEW_TRANSITIONS
        )
        return self.vectors[:, wanted & _resolved(self.dynamics, self.rates)]

    def judged(self, states: Assignment) -> _Spectrum:
        """Decide which processes have a timescale.

        One that crosses a barrier needs only to be seen in both directions. One with no barrier
        must recur, for a drift or a random walk looks just like it. If the slowest of those is
        such a drift, the others may be its harmonics, unless several runs show them.
        """
        resolved = _resolved(self.dynamics, self.rates)
        one_way = self._explained_by(states.connected_set[states.state]) > 0.5
        barrier = ~one_way & (self._explained_by(states.state) > 0.5)
        times = self.dynamics.timescales(self.rates)
        ways = self._state_crossings(states)
        counted = barrier & (ways.sum(1) >= self.transitions)
        transitions = np.where(counted, ways.sum(1), self.transitions)
        round_trips = np.where(counted, ways.min(1), transitions / 2)
        returns = (transitions >= 2) & (times < len(self.runs))
        recurs = (transitions >= LEAST_TRANSITIONS) & (LEAST_REPEATS * times < len(self.runs))
        diffusive = np.flatnonzero(resolved & ~one_way & ~barrier & ~self.local)
        if len(diffusive) and not (
            recurs[diffusive[0]] and self._recurs_in_the_large(diffusive[0])
        ):
            recurs[diffusive[0]] = False
            recurs &= 2 * self.crossing_runs >= LEAST_TRANSITIONS
        supported = resolved & ~one_way & (barrier & returns | recurs)
        # A rare visit with no clear barrier keeps its place in the list, but cannot head it.
        supported |= resolved & ~one_way & self.local & returns & np.maximum.accumulate(supported)

        timed = np.flatnonzero(supported)[:MOST_PROCESSES]
        slower = np.arange(len(resolved)) < (timed[0] if len(timed) else len(resolved))
        lasting = times > self.dynamics.lag  # if not resolved, there are too few frames to tell
        unsampled = np.flatnonzero(lasting & slower)[:_LEAST_LISTED]
        rest = np.flatnonzero(~lasting)[: max(_LEAST_LISTED - len(timed) - len(unsampled), 0)]
        drifts = bool((lasting & slower & ~one_way).any())
        order = np.r_[timed, unsampled, rest]
        return _Spectrum(
            functions=self,
            order=order,
            transitions=transitions[order],
            round_trips=round_trips[timed],
            supported=len(timed),
            unsampled=len(unsampled),
            drifts=drifts,
        )

    def _state_crossings(self, states: Assignment) -> np.ndarray:
        """Transitions ``[r, 2]`` between states on opposite sides of each function, each way."""
        weight = self.dynamics.weight
        sizes = np.bincount(states.state, weight, len(states)).clip(min=1e-300)
        counts = states.transition_counts
        crossed = []
        for function in self.values:
            means = np.bincount(states.state, weight * function, len(states)) / sizes
            upper = means > side_centers(function - function.mean()).mean() + function.mean()
            crossed.append([counts[~upper][:, upper].sum(), counts[upper][:, ~upper].sum()])
        return np.array(crossed)

    def _explained_by(self, labels: np.ndarray) -> np.ndarray:
        """The share of each function's variance that lies between groups of frames."""
        weight = self.dynamics.weight
        sizes = np.bincount(labels, weight).clip(min=1e-300)
        sums = np.array([np.bincount(labels, weight * function) for function in self.values])
        mean_square = sums.sum(1) ** 2
        variance = np.einsum("rn,rn,n->r", self.values, self.values, weight) - mean_square
        return ((sums**2 / sizes).sum(1) - mean_square) / variance.clip(min=1e-300)

    def _recurs_in_the_large(self, process: int) -> bool:
        """Whether it is still crossed often once noise is smoothed off, as a noisy drift is not."""
        function = self.values[process] - self.values[process].mean()
        run = self.runs.run

        def covariance(lag: int) -> float:
            first = self.runs.pairs(lag)
            return float(function[first] @ function[first + lag] / max(len(first), 1))

        memory = self.dynamics.lag
        faded = covariance(memory) / np.e
        while covariance(2 * memory) > faded:
            memory *= 2
        if 4 * memory > self.runs.lengths.max():  # such short runs show only parts of crossings
            return True
        smooth = uniform_filter1d(function, 1 + memory // 8)
        return crossings(smooth, run).count >= LEAST_TRANSITIONS


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """Eigenfunctions in the ``order`` of ``SlowProcesses``, with the size of its first two groups.

    ``drifts`` says that one of the unsampled processes lies within a connected set.
    """

    functions: _Eigenfunctions
    order: np.ndarray
    transitions: np.ndarray
    round_trips: np.ndarray
    supported: int
    unsampled: int
    drifts: bool

    @property
    def lag(self) -> int:
        return self.functions.dynamics.lag

    @property
    def every_timescale(self) -> np.ndarray:
        return self.functions.dynamics.timescales(self.functions.rates[self.order])

    @property
    def timescales(self) -> np.ndarray:
        return self.every_timescale[: self.supported]

    def implied(self, seed: int) -> ImpliedTimescales:
        functions = self.functions
        timed = self.order[: self.supported]
        rates = functions.rates[timed]
        resampled = _resampled_rates(functions.dynamics, rates, functions.vectors[:, timed], seed)
        resampled = with_event_noise(resampled, self.round_trips, seed)
        times = functions.dynamics.timescales(resampled)
        bounds = interval(times).clip(min=1)  # frames show nothing that is shorter than their step
        return ImpliedTimescales(self.lag, self.timescales, bounds, self.transitions)


def _resampled_rates(
    dynamics: Dynamics, rates: np.ndarray, vectors: np.ndarray, seed: int
) -> np.ndarray:
    """Rayleigh quotients ``[1 + resamples, r]``. The functions stay fixed, being stationary."""
    blocks = dynamics.blocks
    values = dynamics.basis @ vectors
    left, change = dynamics.exchange(vectors)
    energy = -blocks.sums(dynamics.origin, left * change, seed)
    rows = np.arange(len(values))
    weight = dynamics.weight[:, None]
    total, mean, square = (
        blocks.sums(rows, terms, seed) for terms in (weight, weight * values, weight * values**2)
    )
    if isinstance(dynamics, Measured):  # the slope of Δf against f, whatever the starts were
        drift = blocks.sums(dynamics.origin, 2 * dynamics.flux[:, None] * change, seed)
        energy += mean / total * drift
    quotients = energy / (square - mean**2 / total)
    return rates * quotients / quotients[0]


def _scan(
    ensemble: Ensemble,
    states: Assignment,
    subspace: np.ndarray | None,
    *,
    choose_lag: bool,
    reweighted: bool,
) -> list[_Spectrum]:
    """At 1, 2, 5, 10, ... times the shortest lag, or only at the first two of those."""
    runs = ensemble.runs
    connected_set = states.connected_set[states.state]
    factors = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    tried: list[_Spectrum] = []
    for factor in itertools.islice(factors, None if choose_lag else 2):
        lag = factor * ensemble.lag
        if tried and not (
            tried[-1].supported
            and 2 * lag < tried[-1].timescales[0]
            and 4 * lag <= runs.lengths.max()
        ):
            break
        if reweighted:
            weight = equilibrium_weights(ensemble.microstate, runs, lag, connected_set)
        else:
            weight = equal_weights(runs, lag)
        dynamics = Measured.of(ensemble.basis, runs, lag, weight)
        tried.append(_Eigenfunctions.of(dynamics, runs, subspace).judged(states))
    return tried


def _plateau(tried: list[_Spectrum], states: Assignment) -> tuple[_Spectrum, bool]:
    """The first lag at which the slowest timescales have stopped growing, and whether one has."""
    if not tried[0].supported:
        return tried[0], False
    usable = list(itertools.takewhile(lambda spectrum: spectrum.supported, tried))
    shortest = tried[0].timescales
    briefest_peer = shortest[_PEERS * shortest >= shortest[0]][-1]
    longest_lag = min(briefest_peer / 2, states.slowest_exchange / _LAGS_PER_EXCHANGE)
    usable = usable[:2] + [spectrum for spectrum in usable[2:] if spectrum.lag <= longest_lag]
    # A process that was seen once or twice is too rough to show a plateau by itself.
    sampled = shortest[np.argmax(tried[0].transitions[: len(shortest)] >= LEAST_TRANSITIONS)]
    tested = np.count_nonzero(_PEERS * shortest >= sampled)
    for earlier, later in itertools.pairwise(usable):
        count = min(earlier.supported, later.supported, tested)
        growth = later.timescales[:count] / earlier.timescales[:count] - 1
        slack = np.maximum(_PLATEAU, _WITHIN_NOISE / later.transitions[:count].clip(min=1) ** 0.5)
        if ((-3 * slack < growth) & (growth < slack)).all():
            return later, True
    short = [spectrum for spectrum in usable if _SHORT * spectrum.lag <= spectrum.timescales[0]]
    return (short or tried[:1])[-1], False
