"""Which measured processes are sampled well enough to have a timescale.

A process that crosses a barrier needs only to be seen in both directions. One with no barrier must
recur many times, because a drift or a random walk looks just like it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from pyg_diffgeo.kinetics.crossings import (
    FEW_TRANSITIONS,
    LEAST_TRANSITIONS,
    RARE,
    crossings,
    side_centers,
)
from pyg_diffgeo.kinetics.dynamics import Measured
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.timescales.results import LEAST_LISTED, MOST_PROCESSES, ImpliedTimescales
from pyg_diffgeo.kinetics.timescales.variational import is_resolved, resampled_rates, solve
from pyg_diffgeo.series.resampling import interval, with_event_noise
from pyg_diffgeo.series.runs import Runs

LEAST_REPEATS = 15  # timescales that the data must last with no barrier; a random walk lasts ten
_ALWAYS_SEARCHED = 5  # barriers are sought along the slowest few, however often they are crossed
_EXPLAINED = 0.5  # a process lies between groups of frames that explain this share of its variance
_MEMORIES_PER_RUN = 4  # runs shorter than so many correlation times show only parts of crossings
_WINDOWS_PER_MEMORY = 8  # noise is smoothed off in a window this much shorter than that time


@dataclass(frozen=True, eq=False)
class Eigenfunctions:
    """The eigenfunctions at one lag, slowest first, and how the runs cross each.

    Attributes:
        rates, vectors: their Rayleigh quotients ``[r]`` and their coefficients ``[L, r]``.
        values: their values at the frames, ``[r, n]``.
        transitions: how often the runs cross each from one side to the other.
        is_local: whether each sets only a few frames apart from the rest.
        crossing_runs: how many runs cross each.
    """

    dynamics: Measured
    runs: Runs
    rates: np.ndarray
    vectors: np.ndarray
    values: np.ndarray
    transitions: np.ndarray
    is_local: np.ndarray
    crossing_runs: np.ndarray

    @classmethod
    def of(
        cls, dynamics: Measured, runs: Runs, subspace: np.ndarray | None = None
    ) -> Eigenfunctions:
        """Solve the eigenproblem, within the ``subspace`` of ``solve`` if one is given."""
        rates, vectors = solve(dynamics, subspace)
        count = max(np.count_nonzero(is_resolved(dynamics, rates)), LEAST_LISTED)
        rates = rates[:count]
        vectors = vectors[:, :count]
        values = (dynamics.basis @ vectors).T.copy()
        counted = dynamics.weight > 0
        outlasts_runs = dynamics.timescales(rates) > runs.lengths.mean()
        crossed = [
            crossings(function[counted], runs.run[counted], dynamics.lag if outlasts else 0)
            for function, outlasts in zip(values, outlasts_runs, strict=True)
        ]
        return cls(
            dynamics=dynamics,
            runs=runs,
            rates=rates,
            vectors=vectors,
            values=values,
            transitions=np.array([process.count for process in crossed]),
            is_local=np.array([process.minority < RARE for process in crossed]),
            crossing_runs=np.array([process.runs for process in crossed]),
        )

    @property
    def searched_vectors(self) -> np.ndarray:
        """The eigenvectors along which barriers are first sought.

        They are the slowest few, and all that are crossed so seldom that only a barrier could give
        them a timescale.
        """
        is_among_slowest = np.arange(len(self.rates)) < _ALWAYS_SEARCHED
        wanted = is_among_slowest | (self.transitions < FEW_TRANSITIONS)
        return self.vectors[:, wanted & is_resolved(self.dynamics, self.rates)]

    def classify(self, states: Assignment) -> Spectrum:
        """Sort the processes into those with a timescale, the unsampled, and the fast."""
        timescales = self.dynamics.timescales(self.rates)
        one_way = self._variance_between(states.connected_set[states.state]) > _EXPLAINED
        has_barrier = ~one_way & (self._variance_between(states.state) > _EXPLAINED)

        # Across a barrier, the transitions between states count if they are no fewer.
        each_way = self._state_transitions(states)
        by_states = has_barrier & (each_way.sum(1) >= self.transitions)
        transitions = np.where(by_states, each_way.sum(1), self.transitions)
        round_trips = np.where(by_states, each_way.min(1), transitions / 2)

        candidate = is_resolved(self.dynamics, self.rates) & ~one_way
        has_timescale = self._has_timescale(timescales, transitions, candidate, has_barrier)
        supported = np.flatnonzero(has_timescale)[:MOST_PROCESSES]
        first_supported = supported[0] if len(supported) else len(timescales)
        # One that outlasts the lag but is not resolved has too few frames to tell.
        outlasts_lag = timescales > self.dynamics.lag
        is_unsampled = outlasts_lag & (np.arange(len(timescales)) < first_supported)
        unsampled = np.flatnonzero(is_unsampled)[:LEAST_LISTED]
        room = max(LEAST_LISTED - len(supported) - len(unsampled), 0)
        fast = np.flatnonzero(~outlasts_lag)[:room]
        order = np.r_[supported, unsampled, fast]
        return Spectrum(
            functions=self,
            order=order,
            transitions=transitions[order],
            round_trips=round_trips[supported],
            supported=len(supported),
            unsampled=len(unsampled),
            drifts=bool((is_unsampled & ~one_way).any()),
        )

    def _has_timescale(
        self,
        timescales: np.ndarray,
        transitions: np.ndarray,
        candidate: np.ndarray,
        has_barrier: np.ndarray,
    ) -> np.ndarray:
        """Which of the ``candidate`` processes return across their barrier, or recur often.

        If the slowest process with no barrier is a drift, the others may be its harmonics. They
        then count only if several runs show them.
        """
        frames = len(self.runs)
        returns = (transitions >= 2) & (timescales < frames)
        recurs = (transitions >= LEAST_TRANSITIONS) & (LEAST_REPEATS * timescales < frames)
        diffusive = np.flatnonzero(candidate & ~has_barrier & ~self.is_local)
        if len(diffusive):
            slowest = diffusive[0]
            if not (recurs[slowest] and self._recurs_when_smoothed(slowest)):
                recurs[slowest] = False
                recurs &= 2 * self.crossing_runs >= LEAST_TRANSITIONS
        supported = candidate & ((has_barrier & returns) | recurs)
        # A rare visit with no clear barrier keeps its place in the list, but cannot head it.
        follows_supported = np.maximum.accumulate(supported)
        return supported | (candidate & self.is_local & returns & follows_supported)

    def _state_transitions(self, states: Assignment) -> np.ndarray:
        """Transitions ``[r, 2]`` between states on opposite sides of each function, each way."""
        weight = self.dynamics.weight
        populations = np.bincount(states.state, weight, len(states)).clip(min=1e-300)
        counts = states.transition_counts
        each_way = []
        for function in self.values:
            state_means = np.bincount(states.state, weight * function, len(states)) / populations
            midpoint = side_centers(function - function.mean()).mean() + function.mean()
            upper = state_means > midpoint
            each_way.append([counts[~upper][:, upper].sum(), counts[upper][:, ~upper].sum()])
        return np.array(each_way)

    def _variance_between(self, labels: np.ndarray) -> np.ndarray:
        """The share of each function's variance that lies between groups of frames."""
        weight = self.dynamics.weight
        group_weights = np.bincount(labels, weight).clip(min=1e-300)
        sums = np.array([np.bincount(labels, weight * function) for function in self.values])
        squared_mean = sums.sum(1) ** 2
        variance = np.einsum("rn,rn,n->r", self.values, self.values, weight) - squared_mean
        return ((sums**2 / group_weights).sum(1) - squared_mean) / variance.clip(min=1e-300)

    def _recurs_when_smoothed(self, process: int) -> bool:
        """Whether a process is still crossed often without its noise, as a noisy drift is not."""
        function = self.values[process] - self.values[process].mean()

        def autocovariance(lag: int) -> float:
            first = self.runs.pairs(lag)
            return float(function[first] @ function[first + lag] / max(len(first), 1))

        memory = self.dynamics.lag  # is doubled up to the correlation time, in frames
        decayed = autocovariance(memory) / np.e
        while autocovariance(2 * memory) > decayed:
            memory *= 2
        if _MEMORIES_PER_RUN * memory > self.runs.lengths.max():
            return True
        smoothed = uniform_filter1d(function, 1 + memory // _WINDOWS_PER_MEMORY)
        return crossings(smoothed, self.runs.run).count >= LEAST_TRANSITIONS


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenfunctions at one lag, sorted by how well they are sampled.

    Attributes:
        order: the numbers of the ``supported`` ones, which have a timescale, then of the
            ``unsampled`` ones, then of some fast ones.
        transitions: how often each of those was crossed.
        round_trips: how often each supported one was crossed there and back.
        drifts: whether an unsampled process lies within a connected set of states.
    """

    functions: Eigenfunctions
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
    def timescales(self) -> np.ndarray:
        """The timescales of the supported processes, in frames."""
        return self._all_timescales[: self.supported]

    @property
    def apparent_timescales(self) -> np.ndarray:
        """The timescales that the unsampled processes seem to have, in frames."""
        return self._all_timescales[self.supported : self.supported + self.unsampled]

    @property
    def _all_timescales(self) -> np.ndarray:
        return self.functions.dynamics.timescales(self.functions.rates[self.order])

    def implied(self, seed: int) -> ImpliedTimescales:
        """The supported timescales, with intervals from a block bootstrap."""
        dynamics = self.functions.dynamics
        supported = self.order[: self.supported]
        vectors = self.functions.vectors[:, supported]
        rates = resampled_rates(dynamics, self.functions.rates[supported], vectors, seed)
        rates = with_event_noise(rates, self.round_trips, seed)
        # Frames show nothing that is shorter than their step.
        bounds = interval(dynamics.timescales(rates)).clip(min=1)
        return ImpliedTimescales(self.lag, self.timescales, bounds, self.transitions)
