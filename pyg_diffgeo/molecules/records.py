"""The typed results of an analysis. Summaries, reports, plots and exports are made from these."""

import re
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.kinetics.crossings import sides
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.estimator import Estimator, Fit
from pyg_diffgeo.kinetics.model import KineticModel
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.molecules.ligands.poses import Ligand
from pyg_diffgeo.molecules.projection import Projection
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella
from pyg_diffgeo.molecules.reweighting.weights import WeightSource
from pyg_diffgeo.series.window import Window
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

RESOLVED_FRAMES = 10  # halfway along a channel; fewer are stray frames as much as a channel


@dataclass(frozen=True)
class Settings:
    """What was analysed, and how. ``docs/file-formats.md`` describes the summary's like keys."""

    objective: str
    weighted: bool
    weights: WeightSource | None
    selection: str
    select: str | None
    align: str | None
    columns: list[str]
    run_names: list[str]
    window: Window
    dt: float | None
    lag: int
    units: str | None
    seed: int
    surfaces: list[list[str]]

    @property
    def input_files(self) -> list[str]:
        """The names of the runs' files and of the weights' files."""
        runs = [re.sub(r" \(frames \d+ to \d+\)$", "", name) for name in self.run_names]
        return runs + (self.weights.files if self.weights else [])


@dataclass(frozen=True)
class Clock:
    """The Γ that predicted the kinetics: its origin, its unit of time, and its calibration."""

    source: str
    unit: str
    calibration: float | None = None


@dataclass(frozen=True, eq=False)
class Reference:
    """What ties the reduced coordinates to conformations.

    Attributes:
        projection: from a conformation to its reduced coordinates.
        sample: the superposed conformations of the ensemble's sample.
        rmsf: of each atom.
        indices: each atom's number in the topology, and then the number of atoms there.
        held: the atoms that are in no ligand that comes away; None stands for all.
    """

    projection: Projection
    sample: np.ndarray
    molecule: Molecule | None
    rmsf: np.ndarray | None = None
    indices: np.ndarray | None = None
    held: np.ndarray | None = None


@dataclass(frozen=True)
class Remarks:
    """The sentences that hold however the frames are cut into states."""

    findings: list[str]
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Study:
    """All that an analysis finds before it has states.

    ``evidence`` is what found the slow axes: ``"time"``, ``"Γ and time"``, ``"Γ"`` or ``"spread"``.
    ``sets_visits_aside`` marks one of format 1 or 2 whose timescales leave out a rare visit.
    """

    settings: Settings
    reference: Reference
    estimator: Estimator
    ligands: tuple[Ligand, ...]
    remarks: Remarks
    clock: Clock | None
    scores: Scores | None
    betti: list[int] | None
    evidence: str
    umbrella: Umbrella | None = None
    sets_visits_aside: bool = False

    @property
    def ensemble(self) -> Ensemble:
        return self.estimator.ensemble

    @property
    def ps_per_unit(self) -> float | None:
        """1 if the times of the kinetic model are in ps, and None if they are in frames."""
        in_ps = self.clock.unit == "ps" if self.clock else self.settings.dt is not None
        return 1.0 if in_ps else None

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The run and the frame ``[rows, 2]`` of the ensemble's rows, as the user counts them."""
        runs = self.ensemble.runs
        numbers = self.settings.window.numbers(runs.listed_lengths.tolist())
        return np.stack(numbers, 1)[runs.listed_row[rows]]


@dataclass(frozen=True, eq=False, repr=False)
class TransitionPath:
    """Steps from one conformation to another, spaced by their distance and their committor.

    Attributes:
        frames: ``[count, atoms, 3]`` in Å, or ``[count, D]`` for a table.
        free_energy: at each, in kT above the path's lowest.
        committor: the chance of reaching the end before the start; None if there are no dynamics.
        map: the steps on the analysis's map, ``[count, 2]``.
        share: that of its channel in the reactive flux; None if too few frames show a channel.
        lower_bound: whether so few frames lie at its highest point that it may be higher still.
        barrier_interval: the 95% interval of its highest free energy. It has no upper end, and
            ends in infinity, if that is a ``lower_bound``. None in a folder of format 1 or 2.
    """

    frames: np.ndarray
    free_energy: np.ndarray
    committor: np.ndarray | None
    map: np.ndarray
    share: float | None = None
    lower_bound: bool = False
    barrier_interval: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Route:
    """A ``path``, how many ``frames`` lie halfway along its channel, and what they look like."""

    path: TransitionPath
    frames: int | None
    halfway: str


@dataclass(frozen=True, eq=False)
class Results:
    """A study with its states.

    Attributes:
        state_descriptions, process_descriptions: what sets each apart, in words.
        structures: for each state some places in the sample, the most typical first.
        path_states: the two ends of the main transition; empty if there is one state.
        routes: the main transition's channels, the one with the most flux first.
        no_route: why there is none, if there are two states to join.
        motions: Γ_θ in each state of a molecule.
    """

    study: Study
    fit: Fit
    state_descriptions: list[str]
    process_descriptions: list[str]
    structures: list[list[int]]
    path_states: list[int]
    routes: tuple[Route, ...] = ()
    no_route: str | None = None
    motions: tuple[Motion, ...] = ()

    @property
    def kinetics(self) -> KineticModel:
        return self.fit.model

    def structure_places(self, state: int) -> list[list[int]]:
        """The run and the frame of each of a state's structures."""
        return self.study.places(self.study.ensemble.sample[self.structures[state]]).tolist()

    def stays(self, state: int) -> list[tuple[int, int, int]]:
        """The run, the first frame and the last frame of each visit to a state."""
        visits = self.fit.assignment.visits
        first, last = (
            self.study.places(rows[visits.state == state]) for rows in (visits.first, visits.last)
        )
        return sorted(map(tuple, np.c_[first, last[:, 1]].tolist()))

    def process_sides(self, process: int) -> np.ndarray:
        """The mean conformation on either side of a process, the more populated first."""
        ensemble = self.study.ensemble
        function = ensemble.basis @ self.study.estimator.processes.eigenvectors[:, process]
        masks = np.array(sides(function, ensemble.weight))[:, ensemble.sample]
        weights = masks * ensemble.sample_weight + 1e-300
        weights /= weights.sum(1, keepdims=True)
        return np.tensordot(weights.astype(np.float32), self.study.reference.sample, 1)

    @property
    def rare_states(self) -> list[int]:
        """The poorly sampled ones, apart from the most populated."""
        states = self.kinetics.states
        return [number for number in range(1, len(states)) if not states[number].well_sampled]
