"""From runs of features, or from an ensemble, to a kinetic model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kinetics import timescales
from pyg_diffgeo.kinetics.barriers import MOST_STATES
from pyg_diffgeo.kinetics.basis import Microstates, most_axes
from pyg_diffgeo.kinetics.dynamics import Predicted
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.model import FEW_BARRIER_FRAMES, KineticModel, State
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.tica import fitted_pairs, reduce
from pyg_diffgeo.kinetics.timescales import SlowProcesses
from pyg_diffgeo.kinetics.tpt import Network, directed_flux, fitted_indicators, state_committors
from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov, chapman_kolmogorov, of_single_state
from pyg_diffgeo.series import screening
from pyg_diffgeo.series.resampling import interval, resampled_counts, with_event_noise
from pyg_diffgeo.series.runs import Runs, canonical_order

LEAST_PAIRS = 10


def estimate(
    runs: Array | Sequence[Array],
    lag: int | None = None,
    dt: float = 1.0,
    *,
    states: int | None = None,
    seed: int = 0,
) -> KineticModel:
    """A kinetic model of runs of features: TICA, soft microstates, and states between barriers.

    The order of the runs changes nothing. They may be short and start anywhere, but the dynamics
    must be reversible and unbiased.

    Args:
        runs: a list of arrays ``[frames, features]``, or one such array. Give an angle as its
            cosine and sine.
        lag: in frames. By default it is the shortest at which the timescales stop growing.
        dt: the time between frames, in the unit that the results should have.
        states: their number, which PCCA+ then cuts. By default as many as have barriers between
            them, which may be one.
        seed: of the resampling behind the intervals. The estimates do not depend on it.

    Examples:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> side = np.cumsum(rng.random(20_000) < 0.01) % 2  # it flips once in 100 frames
        >>> model = estimate([side[:, None] + 0.1 * rng.normal(size=(20_000, 2))], lag=5)
        >>> len(model.states), model.mfpt.round(-2).tolist()
        (2, [[0.0, 100.0], [100.0, 0.0]])
    """
    arrays = _as_runs(runs)
    shortest = 1 if lag is None else as_count(lag, "lag")
    dt = as_positive(dt, "dt")
    count = None if states is None else as_state_count(states)
    seed = as_count(seed, "seed", least=0)
    names = [f"Run {number}" for number in range(len(arrays))]
    lengths = [len(run) for run in arrays]
    series = Runs.of(lengths, canonical_order(arrays))
    features = np.concatenate([arrays[number] for number in series.order])

    strays = screening.stray_values(features)
    notes = [screening.short_run_warning(names, lengths, shortest)]
    if strays.rows.any():
        features = screening.forward_filled(features, strays.rows)
        series = replace(series, usable=~strays.rows)
        places = [
            f"run {run}, frame {frame}"
            for run, rows in enumerate(series.split(strays.rows))
            for frame in np.flatnonzero(rows)
        ]
        notes.append(screening.stray_warning(places))
    first = series.pairs(shortest)
    if len(first) < LEAST_PAIRS:
        raise InputError(
            f"There are {len(first)} pairs of frames {shortest} apart, and at least {LEAST_PAIRS} "
            "are needed. Give longer runs or a shorter lag."
        )
    if not np.ptp(features[first], axis=0).any():
        raise InputError("All frames are the same, so there is nothing to estimate.")

    first = first[fitted_pairs(len(first), features.shape[1])]
    starts = features[first].astype(float)
    ends = features[first + shortest].astype(float)
    reduction = reduce(starts, ends, most_axes(len(features)), one_unit=False)
    reduced = (features - reduction.mean) @ reduction.slow
    screening.refuse_repeated_runs(reduced, series, names)
    if not reduction.ordered:
        notes.append(
            f"Frames {shortest} apart are no more alike than any two, so they show no kinetics. "
            "Give them in time order, or choose a shorter lag."
        )
    for note in filter(None, notes):
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    ensemble = Ensemble.of(series, reduced, Microstates.of(reduced), shortest)
    return Estimator.of(ensemble, dt, seed, choose_lag=lag is None).fit(count).model


def as_state_count(value: object) -> int:
    return as_count(value, "states", least=1, most=MOST_STATES)


def _as_runs(runs: Array | Sequence[Array]) -> list[np.ndarray]:
    listed = list(runs) if isinstance(runs, list | tuple) or np.ndim(runs) == 3 else [runs]
    if not listed:
        raise InputError("runs is empty; give at least one array [frames, features].")
    arrays: list[np.ndarray] = []
    for number, run in enumerate(listed):
        array = as_float(run, f"Run {number}").detach().cpu().numpy()
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or array.size == 0:
            raise InputError(
                f"Run {number} must have shape [frames, features], but has shape "
                f"{list(array.shape)}. For conformations, use pdg.molecules.analyze."
            )
        if arrays and array.shape[1] != arrays[0].shape[1]:
            raise InputError(
                f"Run {number} has {array.shape[1]} features, but run 0 has {arrays[0].shape[1]}. "
                "Give the same features for all runs."
            )
        arrays.append(array)
    return arrays


@dataclass(frozen=True, eq=False)
class Estimator:
    """An ensemble with its slow processes, which can be cut into any number of states."""

    ensemble: Ensemble
    processes: SlowProcesses
    dt: float
    seed: int

    @classmethod
    def of(cls, ensemble: Ensemble, dt: float, seed: int, *, choose_lag: bool = True) -> Estimator:
        """Find the slow processes. With no dynamics, the reduced coordinates stand in for them."""
        if isinstance(ensemble.dynamics, Predicted):
            return cls(ensemble, timescales.predicted_processes(ensemble.dynamics, seed), 1.0, seed)
        if ensemble.dynamics is None:
            return cls(
                ensemble, SlowProcesses(fitted_indicators(ensemble, ensemble.reduced)), dt, seed
            )
        ensemble, processes = timescales.measured_processes(ensemble, seed, choose_lag=choose_lag)
        return cls(ensemble, processes, dt, seed)

    @property
    def lag(self) -> int:
        implied = self.processes.implied
        return self.ensemble.lag if implied is None else implied.lag

    @property
    def is_measured(self) -> bool:
        """Whether the frames' own steps give rates."""
        return self.ensemble.lag > 0 and not self.ensemble.biased

    def fit(self, count: int | None = None) -> Fit:
        """Fit a model with ``count`` states, or with as many as have barriers between them."""
        ensemble = self.ensemble
        dynamics = ensemble.dynamics_at(self.lag)
        if dynamics is None:
            directions = ensemble.microstates.centers
        else:
            directions = timescales.searched_eigenvectors(dynamics)
        assignment = Assignment.by_barriers(ensemble, directions, self._least_lifetime())
        has_barriers = True
        if count is not None and count != len(assignment):
            slow = self.processes.eigenvectors[:, : self.processes.listed]
            by_barriers = assignment
            assignment = Assignment.by_pcca(ensemble, slow, count)
            has_barriers = count > 1 and assignment.keeps_whole(by_barriers)
        fit = Fit(self, assignment, has_barriers)
        if dynamics is None or not self.processes.supported:
            return fit
        assert self.processes.implied is not None
        slowest = self.processes.implied.timescales[0]
        if len(assignment) == 1 and self.is_measured:
            vector = self.processes.eigenvectors[:, 0]
            test = of_single_state(dynamics, vector, ensemble.runs, slowest, self.seed)
            return replace(fit, chapman_kolmogorov=test)
        if assignment.all_apart:
            return fit

        committors = state_committors(ensemble, dynamics, assignment.cores)
        weights = dynamics.weight[:, None] * assignment.masks
        populations = dynamics.blocks.shares(np.arange(len(weights)), weights, self.seed)
        flux = directed_flux(dynamics, committors, self.seed)
        if isinstance(dynamics, Predicted):
            lower_bounds = dynamics.barrier_frames(committors) < FEW_BARRIER_FRAMES
            fit = replace(fit, lower_bounds=tuple(lower_bounds.tolist()))
        else:
            flux, sampled = self._with_counted_flux(flux, populations, assignment)
            test = chapman_kolmogorov(
                dynamics, committors, ensemble.runs, slowest, sampled, self.seed
            )
            fit = replace(fit, chapman_kolmogorov=test, well_sampled=tuple(sampled.tolist()))
        in_equilibrium = not self.processes.unsampled
        network = Network.of(
            populations, flux, assignment.connected_set, in_equilibrium=in_equilibrium
        )
        return replace(fit, network=network)

    def _with_counted_flux(
        self, flux: np.ndarray, populations: np.ndarray, assignment: Assignment
    ) -> tuple[np.ndarray, np.ndarray]:
        """The flux, and which states are well sampled.

        Into and out of the others, a rate is the transitions over the time spent. A committor that
        is fitted to so few transitions glides through them, and shows too little. A state is also
        poorly sampled if its committor shows less than one entry or exit: its counts are then
        flickers at the border. Between groups of states the same holds.
        """
        counts = assignment.transition_counts
        frames = np.bincount(assignment.state, self.ensemble.weight > 0, len(counts))
        counted = resampled_counts(counts, self.seed) * (populations / frames)[..., None]
        same_set = assignment.connected_set[:, None] == assignment.connected_set
        shown = same_set * flux[0] * (frames / populations[0])[:, None]
        sampled = assignment.well_sampled & (np.minimum(shown.sum(0), shown.sum(1)) >= 1)
        fitted = sampled[:, None] & sampled
        group = connected_components(np.where(fitted, shown, counts) > 0, connection="strong")[1]
        fitted &= group[:, None] == group
        noisy = with_event_noise(flux, counts.sum(1), self.seed)
        return np.where(fitted, noisy, counted), sampled

    def _least_lifetime(self) -> int:
        """The number of frames that a state must outlast."""
        if self.ensemble.windows is not None:  # a window on a barrier crosses it all the time
            return 0
        if not self.is_measured or not self.processes.supported:
            return self.lag
        assert self.processes.implied is not None
        return timescales.least_lifetime(self.lag, self.processes.implied.timescales[0])


@dataclass(frozen=True, eq=False)
class Fit:
    """The parts of a kinetic model. ``KineticModel`` and ``State`` describe them."""

    estimator: Estimator
    assignment: Assignment
    has_barriers: bool
    network: Network | None = None
    chapman_kolmogorov: ChapmanKolmogorov | None = None
    lower_bounds: tuple[bool, ...] = ()
    well_sampled: tuple[bool, ...] = ()

    @functools.cached_property
    def model(self) -> KineticModel:
        return KineticModel(
            states=tuple(map(self._state, range(len(self.assignment)))),
            dt=self.estimator.dt,
            chapman_kolmogorov=self.chapman_kolmogorov,
            has_barriers=self.has_barriers,
            _processes=self.estimator.processes,
            _assignment=self.assignment,
            _network=self.network,
        )

    @functools.cached_property
    def resampled_populations(self) -> np.ndarray | None:
        """Populations ``[1 + resamples, k]``; None if the runs are too short to show them vary."""
        if self.network is not None and not self.estimator.processes.unsampled:
            return self.network.populations
        if self.estimator.is_measured and len(self.assignment) > 1:
            return None
        ensemble = self.estimator.ensemble
        weights = ensemble.weight[:, None] * self.assignment.masks
        return ensemble.blocks.shares(np.arange(len(weights)), weights, self.estimator.seed)

    def _state(self, number: int) -> State:
        assignment = self.assignment
        sets = assignment.connected_set if self.network is None else self.network.connected_set
        own_set = np.flatnonzero(sets == sets[number])
        bounds = None
        if self.resampled_populations is not None and (self.network is None or len(own_set) > 1):
            low, high = interval(self.resampled_populations[:, number]).tolist()
            bounds = low, high
        state = State(
            population=float(assignment.populations[number]),
            population_interval=bounds,
            connected_set=int(own_set[0]),
            lower_bound=bool(self.lower_bounds) and self.lower_bounds[number],
        )
        if not self.estimator.is_measured:
            return state
        return replace(
            state,
            visits=int(np.count_nonzero(assignment.visits.state == number)),
            entries=int(assignment.transition_counts[:, number].sum()),
            exits=int(assignment.transition_counts[number].sum()),
            well_sampled=bool((self.well_sampled or assignment.well_sampled)[number]),
        )
