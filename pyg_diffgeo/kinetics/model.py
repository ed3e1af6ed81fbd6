"""The kinetic model: timescales, states, rates and committors, each with its uncertainty."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoError, InputError
from pyg_diffgeo.kinetics import tpt
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.timescales import ImpliedTimescales, SlowProcesses
from pyg_diffgeo.kinetics.tpt import Network, Pathway
from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov
from pyg_diffgeo.series.resampling import interval

FEW_BARRIER_FRAMES = 10  # with fewer, the density at a barrier is known only from above
_MATRIX_LAG = 0.1  # of the slowest timescale, for the transition matrix of predicted rates


@dataclass(frozen=True, eq=False)
class State:
    """One state of a ``KineticModel``.

    Attributes:
        population: its equilibrium weight. Where a slow process is ``unsampled``, the data show no
            equilibrium along it, and its sides keep their shares of the frames.
        population_interval: the 95% interval; None if the data cannot give one.
        connected_set: a label that is equal among states that exchange in both directions.
        visits, entries, exits: how often the runs were in it, entered it and left it; 0 if the
            rates are not measured.
        well_sampled: whether it was entered and left at least three times, not only in flickers
            at its border, or is the only state. It is true if the rates are not measured.
        lower_bound: whether so few frames lie on its border that predicted times into and out of
            it are only lower bounds.
    """

    population: float
    population_interval: tuple[float, float] | None
    connected_set: int = 0
    visits: int = 0
    entries: int = 0
    exits: int = 0
    well_sampled: bool = True
    lower_bound: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class KineticModel:
    """Slow processes, metastable states, and the rates between them.

    It comes from ``estimate``, or is the ``kinetics`` of an analysis. Times are in the unit of
    ``dt``. Intervals are 95% intervals, in a last axis of length 2. What the data cannot give is
    NaN, such as a passage time between states that were not seen to exchange in both directions.

    Attributes:
        states: the metastable states, the most populated first.
        dt: the time between frames; 1 if the rates are predicted, or if it is not known.
        chapman_kolmogorov: the test of the states; None if there is no measured time to test.
        has_barriers: whether the states follow the barriers in the data. That may not be so if
            their number was given.
    """

    states: tuple[State, ...]
    dt: float
    chapman_kolmogorov: ChapmanKolmogorov | None
    has_barriers: bool
    _processes: SlowProcesses
    _assignment: Assignment
    _network: Network | None

    def __repr__(self) -> str:
        timescales = ", ".join(f"{value:.3g}" for value in self.timescales)
        populations = ", ".join(f"{value:.3g}" for value in self.populations)
        return (
            f"KineticModel(lag={self.lag}, timescales=[{timescales}], "
            f"populations=[{populations}], well_sampled={self.well_sampled})"
        )

    @property
    def lag(self) -> int:
        """The lag of the estimates in frames; 0 if nothing was measured from the time order."""
        return 0 if self._processes.implied is None else self._processes.implied.lag

    @property
    def predicted(self) -> bool:
        """Whether times come from the density of the frames and Γ, and not from their order."""
        return self._assignment.ensemble.diffusion is not None

    @property
    def timescales(self) -> np.ndarray:
        """The implied timescales that the data support, slowest first."""
        implied = self._processes.implied
        return np.zeros(0) if implied is None else self.dt * implied.timescales

    @property
    def timescale_intervals(self) -> np.ndarray:
        """The 95% intervals of the timescales, ``[timescales, 2]``."""
        implied = self._processes.implied
        return np.zeros((0, 2)) if implied is None else self.dt * implied.intervals

    @property
    def transitions(self) -> np.ndarray:
        """How often each process was crossed: those with timescales, then the ``unsampled``."""
        implied = self._processes.implied
        if implied is None:
            return np.zeros(0, int)
        return implied.transitions[: self._processes.listed]

    @property
    def unsampled(self) -> int:
        """How many processes are slower than all timescales, and seen too seldom to have one."""
        return self._processes.unsampled

    @property
    def implied_timescales(self) -> tuple[ImpliedTimescales, ...]:
        """The timescales in frames at each lag that was tried."""
        return self._processes.scan

    @property
    def converged(self) -> bool:
        """Whether the slowest timescales have stopped growing with the lag."""
        return self._processes.converged

    @property
    def well_sampled(self) -> bool:
        """Whether every state is well sampled, and no slower process lacks a timescale."""
        return not self.unsampled and all(state.well_sampled for state in self.states)

    @property
    def populations(self) -> np.ndarray:
        """The equilibrium populations of the states, which sum to 1."""
        return np.array([state.population for state in self.states])

    @property
    def population_intervals(self) -> np.ndarray:
        """The 95% intervals of the populations, ``[states, 2]``."""
        return np.array([state.population_interval or (np.nan, np.nan) for state in self.states])

    @functools.cached_property
    def assignments(self) -> list[np.ndarray]:
        """For each run, the state of each frame, like deeptime's discrete trajectories."""
        return self._assignment.ensemble.runs.split(self._assignment.state)

    @functools.cached_property
    def memberships(self) -> list[np.ndarray]:
        """For each run, the share of each frame in each state, ``[frames, states]``."""
        return self._assignment.ensemble.runs.split(self._assignment.memberships)

    @property
    def has_rates(self) -> bool:
        """Whether any two states have rates between them."""
        return self._network is not None

    @property
    def mfpt(self) -> np.ndarray:
        """Mean first passage times from row to column, between the states' cores."""
        return self._passage_times[0]

    @property
    def mfpt_intervals(self) -> np.ndarray:
        """The 95% intervals of the mean first passage times, ``[states, states, 2]``."""
        return interval(self._passage_times)

    @property
    def rate_matrix(self) -> np.ndarray:
        """Rates from row to column. Each row sums to 0, and connected sets have 0 between them."""
        return self._rates[0]

    @property
    def rate_intervals(self) -> np.ndarray:
        """The 95% intervals of the rates, ``[states, states, 2]``."""
        return interval(self._rates)

    @property
    def lag_time(self) -> float:
        """The time of ``transition_matrix``: the lag, or a tenth of a predicted slowest time."""
        if self.predicted:
            return float(f"{_MATRIX_LAG * self.timescales[0]:.0e}")
        return self.lag * self.dt

    @property
    def transition_matrix(self) -> np.ndarray:
        """The probability of going from row to column in ``lag_time``."""
        return self._transition_matrices[0]

    @property
    def transition_intervals(self) -> np.ndarray:
        """The 95% intervals of the transition probabilities, ``[states, states, 2]``."""
        return interval(self._transition_matrices)

    def committor(self, start: int, end: int) -> list[np.ndarray]:
        """For each run, each frame's probability of reaching the core of ``end`` first."""
        start, end = self._two_states(start, end)
        ensemble = self._assignment.ensemble
        cores = self._assignment.cores
        probability = tpt.committor(ensemble, cores[:, start], cores[:, end]).probability
        return ensemble.runs.split(probability)

    def pathways(self, start: int, end: int) -> list[Pathway]:
        """The main sequences of states from one to another, by their share of the flux."""
        start, end = self._two_states(start, end)
        if self._network is None:
            raise InputError("This model has no rates, since its states were not seen to exchange.")
        return self._network.pathways(start, end)

    def to_deeptime(self) -> Any:
        """A ``deeptime.markov.msm.MarkovStateModel`` of the states in the largest connected set.

        Its ``count_model.state_symbols`` are their numbers here. Its times are in frames, as
        deeptime's are, or if the rates are predicted in steps of ``lag_time``.
        """
        try:
            from deeptime.markov import TransitionCountModel
            from deeptime.markov.msm import MarkovStateModel
        except ImportError as error:
            raise DiffGeoError("to_deeptime needs deeptime. Run: pip install deeptime") from error
        labels = np.array([state.connected_set for state in self.states])
        exchanging = np.bincount(labels) > 1
        if len(labels) > 1 and not self.has_rates:
            raise InputError("This model has no rates, since its states were not seen to exchange.")
        largest_set = np.where(exchanging, np.bincount(labels, self.populations), 0).argmax()
        members = np.flatnonzero(labels == largest_set)
        matrix = self.transition_matrix[np.ix_(members, members)]
        stationary = np.ones(1) if self._network is None else self._network.populations[0, members]
        stationary = stationary / stationary.sum()
        expected = len(self._assignment.state) * stationary[:, None] * matrix
        counts = TransitionCountModel(expected, lagtime=max(self.lag, 1), state_symbols=members)
        return MarkovStateModel(matrix, stationary, reversible=True, count_model=counts)

    def _two_states(self, start: int, end: int) -> tuple[int, int]:
        last = len(self.states) - 1
        start = as_count(start, "A state", least=0, most=last)
        end = as_count(end, "A state", least=0, most=last)
        if start == end:
            raise InputError(f"start and end are both state {start}. Choose two states.")
        return start, end

    def _nan_matrices(self, diagonal: float) -> np.ndarray:
        """An estimate and one resample of a matrix, for a model with no rates."""
        count = len(self.states)
        return np.where(np.eye(count), diagonal, np.full((2, count, count), np.nan))

    @functools.cached_property
    def _rates(self) -> np.ndarray:
        if self._network is None:
            return self._nan_matrices(diagonal=0)
        return self._network.rates() / self.dt

    @functools.cached_property
    def _passage_times(self) -> np.ndarray:
        if self._network is None:
            return self._nan_matrices(diagonal=0)
        times = self._network.passage_times()
        if not self.predicted:  # frames cannot show a passage that is shorter than their step
            times = np.maximum(times, 1 - np.eye(len(self.states)))
        return self.dt * times

    @functools.cached_property
    def _transition_matrices(self) -> np.ndarray:
        if self._network is None:
            return self._nan_matrices(diagonal=1)
        steps = self.lag_time / self.dt
        return self._network.transition_matrix(steps, counted_at_lag=not self.predicted)
