"""The typed results of an analysis, from which summaries, reports, plots and exports are made.

A ``Study`` holds all that does not depend on the number of states. ``Results`` adds the states.
"""

import re
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.kinetics.crossings import core_masks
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

# With fewer transition state frames, a channel cannot be told from stray frames.
MIN_CHANNEL_FRAMES = 10


@dataclass(frozen=True)
class Settings:
    """What was analysed, and how. ``docs/file-formats.md`` describes these keys of the summary."""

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
    """The Γ that set the speed of predicted kinetics.

    Attributes:
        source: where it came from, in words.
        unit: that of the predicted times, ``"ps"`` or ``"frames"``.
        calibration: the factor by which calibration runs scaled it; None if there were none.
    """

    source: str
    unit: str
    calibration: float | None = None


@dataclass(frozen=True, eq=False)
class Reference:
    """The conformations that an analysis keeps, and their link to the reduced coordinates.

    Attributes:
        projection: the map from a conformation to its reduced coordinates.
        sample: the superposed conformations ``[n, atoms, 3]`` of the ensemble's sample, in Å.
        molecule: the analysed atoms; None for a table, whose sample is ``[n, columns]``.
        rmsf: the root mean square fluctuation of each atom, in Å.
        indices: each atom's number in the topology, and then the number of atoms there.
        held: the atoms outside the ligands that unbind; None stands for all.
    """

    projection: Projection
    sample: np.ndarray
    molecule: Molecule | None
    rmsf: np.ndarray | None = None
    indices: np.ndarray | None = None
    held: np.ndarray | None = None


@dataclass(frozen=True)
class Remarks:
    """The findings and warnings that do not depend on the number of states."""

    findings: list[str]
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Study:
    """All that an analysis finds before the frames are divided into states.

    Attributes:
        clock: the Γ behind predicted kinetics; None if none are predicted.
        scores: those of Γ_θ on held-out pairs of frames.
        betti: the Betti numbers of the visited space, if they are clear.
        evidence: what found the slow axes: ``"time"``, ``"Γ and time"``, ``"Γ"`` or ``"spread"``.
        sets_visits_aside: whether it has format 1 or 2, and its timescales leave out a rare visit.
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
        free_energy: at each step, in kT above the path's lowest.
        committor: the probability of reaching the end before the start; None if there are no
            dynamics.
        map: the steps on the analysis's map, ``[count, 2]``.
        share: its channel's share of the reactive flux; None if too few frames show a channel.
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
    """A transition path, with a description of its channel.

    Attributes:
        frames: the number of transition state frames in the channel; None with no dynamics.
        halfway: the values of the changing coordinates in those frames, in words.
    """

    path: TransitionPath
    frames: int | None
    halfway: str


@dataclass(frozen=True, eq=False)
class Results:
    """A study with its metastable states.

    Attributes:
        state_descriptions, process_descriptions: what sets each apart, in words.
        structures: each state's representative frames as indices into the sample, the most typical
            first.
        path_states: the two ends of the main transition; empty if there is one state.
        routes: the main transition's channels, the one with the most flux first.
        no_route: why there is no route, if there are two states to join.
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
        masks = np.array(core_masks(function, ensemble.weight))[:, ensemble.sample]
        weights = masks * ensemble.sample_weight + 1e-300
        weights /= weights.sum(1, keepdims=True)
        return np.tensordot(weights.astype(np.float32), self.study.reference.sample, 1)

    @property
    def rare_states(self) -> list[int]:
        """The numbers of the poorly sampled states, apart from the most populated one."""
        states = self.kinetics.states
        return [number for number in range(1, len(states)) if not states[number].well_sampled]
