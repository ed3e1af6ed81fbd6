"""``Analysis``, the result of ``analyze``: its states, rates, committors, paths and surfaces."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import networkx
import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_rows, as_tensor
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.io.tables import canonical_name
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics import tpt
from pyg_diffgeo.kinetics.estimator import as_state_count
from pyg_diffgeo.kinetics.model import KineticModel
from pyg_diffgeo.kinetics.tpt import Pathway
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.molecules.analysis import opening, saving, states, surfaces
from pyg_diffgeo.molecules.analysis.novelty import Novelty
from pyg_diffgeo.molecules.analysis.surfaces import Surface
from pyg_diffgeo.molecules.ligands.poses import Ligand, poses_of
from pyg_diffgeo.molecules.records import Results, Study, TransitionPath
from pyg_diffgeo.molecules.report import findings, summary
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella
from pyg_diffgeo.molecules.reweighting.weights import WeightSource
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

End: TypeAlias = int | tuple[int, int] | Array
_END_REGION_SHARE = 0.02  # of the frames, which count as having arrived at a single conformation
_LEAST_STEPS = 3  # of a path
_MOST_STEPS = 1000  # a path passes far fewer frames than this, so more steps would show no more
_MIN_EDGE_SHARE = 1e-4  # two states are joined if so many of the exits from either go to the other
_LEAST_BINS = 2
_MOST_BINS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """The result of ``analyze``: slow coordinates, metastable states, rates, paths and poses.

    Where a method takes a ``start`` and an ``end``, each is a state's number, a pair (run, frame),
    or a conformation. ``docs/file-formats.md`` lists the keys of ``features`` and ``summary``.

    Attributes:
        model: the Γ_θ that was used; None for the geometry ``"none"``.
        features: the arrays of ``features.npz``, with one row per frame.
        summary: the content of ``summary.json``.
        main_path: the path between the two main states, or None if there is one state or the data
            do not join them.
    """

    model: LearnedCometric | None
    features: dict[str, np.ndarray]
    summary: dict[str, Any]
    _results: Results
    main_path: TransitionPath | None = None

    @property
    def kinetics(self) -> KineticModel:
        """Timescales, states and rates. Times are in ps, or in frames if there is no time step."""
        return self._results.kinetics

    @property
    def ligands(self) -> tuple[Ligand, ...]:
        """Each kind of ligand, with its poses and its on and off rates."""
        return self._study.ligands

    @property
    def weight_source(self) -> WeightSource | None:
        """The columns that gave the weights, their kind and their unit; None if no table did."""
        return self._study.settings.weights

    @property
    def umbrella(self) -> Umbrella | None:
        """The windows, their overlap and the profile, if umbrella windows were joined."""
        return self._study.umbrella

    @property
    def molecule(self) -> Molecule | None:
        """The analysed atoms; None for a table."""
        return self._study.reference.molecule if self.model is None else self.model.molecule

    @property
    def kept_frames(self) -> np.ndarray:
        """The rows of ``features`` whose conformations are kept, spread evenly over the map."""
        ensemble = self._study.ensemble
        return ensemble.runs.listed_row[ensemble.sample]

    @property
    def rmsf(self) -> np.ndarray | None:
        """The root mean square fluctuation of each superposed atom in Å, ``[atoms]``.

        It is None for a table, or in a folder of format 1.
        """
        return self._study.reference.rmsf

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the analysis to a folder. ``pdg.plot.report`` adds the HTML report."""
        inputs = self._study.settings.input_files
        with staged(folder, ANALYSIS, overwrite=overwrite, inputs=inputs) as scratch:
            saving.write(self, self._results, scratch)

    @classmethod
    def load(cls, folder: PathLike) -> Analysis:
        """Open a saved analysis."""
        stored = opening.read(Path(folder))
        return cls(stored.model, stored.features, stored.summary, stored.results, stored.main_path)

    def with_states(self, count: int | None = None) -> Analysis:
        """A new analysis with ``count`` states, or as many as have barriers. Nothing is trained."""
        count = None if count is None else as_state_count(count)
        return analysis_from_study(
            opening.up_to_date(self._study), self.model, self.features, count
        )

    def structure(self, state: int) -> np.ndarray:
        """A state's representative: the frame ``[atoms, 3]`` in Å from its densest part."""
        return self.structures(state)[0]

    def structures(self, state: int) -> np.ndarray:
        """A state's representative frame, and up to four more spread over the visits to it."""
        return self._study.reference.sample[self._results.structures[self._checked_state(state)]]

    def motion(self, state: int) -> Motion:
        """Γ_θ in a state: the modes at its structure, and all else averaged over its frames."""
        state = self._checked_state(state)
        if self.model is None:
            raise InputError("This analysis has no Γ. Analyse with another geometry than 'none'.")
        if self.molecule is None:
            raise InputError("motion needs a molecule. For a table, use analysis.model.cometric.")
        return self._results.motions[state]

    def network(self) -> networkx.DiGraph:
        """The kinetic network as a graph, with times in the unit ``graph["unit"]``.

        A node has the entries of its state in the summary. An edge has ``rate``, ``probability``
        (in ``graph["lag"]``) and the mean first passage time ``mfpt``, each with a 95% interval
        such as ``rate_interval``.
        """
        kinetics = self._kinetics_with_rates()
        unit = summary.unit(self._study)
        graph = networkx.DiGraph(unit=unit, lag=kinetics.lag_time, predicted=kinetics.predicted)
        graph.add_nodes_from(enumerate(summary.states(self._results)))
        matrices = {
            "rate": kinetics.rate_matrix,
            "probability": kinetics.transition_matrix,
            "mfpt": kinetics.mfpt,
            "rate_interval": kinetics.rate_intervals,
            "probability_interval": kinetics.transition_intervals,
            "mfpt_interval": kinetics.mfpt_intervals,
        }
        exit_rates = -kinetics.rate_matrix.diagonal()[:, None]
        exit_shares = kinetics.rate_matrix / exit_rates.clip(min=1e-300)
        for a, b in np.argwhere(np.maximum(exit_shares, exit_shares.T) > _MIN_EDGE_SHARE).tolist():
            attributes = {name: matrix[a, b].tolist() for name, matrix in matrices.items()}
            graph.add_edge(a, b, **attributes)
        return graph

    def pathways(self, start: int, end: int) -> list[Pathway]:
        """The main sequences of states from one to another, by their share of the flux."""
        return self._kinetics_with_rates().pathways(start, end)

    def committor(self, start: End, end: End) -> np.ndarray:
        """The probability ``[frames]`` of reaching ``end`` before ``start``, from each frame.

        Either may also be a boolean mask of the frames.
        """
        ensemble = self._study.ensemble
        committor = tpt.committor(ensemble, self._region(start), self._region(end))
        return ensemble.runs.as_listed(committor.probability)

    def path(self, start: End, end: End, count: int = 40) -> TransitionPath:
        """The transition path in ``count`` steps, through the channel with most reactive flux.

        It is the shortest path through the sampled frames, with lengths measured by Γ_θ.
        """
        return self.paths(start, end, count)[0]

    def paths(self, start: End, end: End, count: int = 40) -> list[TransitionPath]:
        """A transition path for each of up to three channels, the one with most flux first."""
        count = as_count(count, "count", _LEAST_STEPS, _MOST_STEPS)
        ends = torch.stack([self._conformation(start), self._conformation(end)])
        regions = self._region(start), self._region(end)
        between = None
        if isinstance(start, int | np.integer) and isinstance(end, int | np.integer):
            between = int(start), int(end)
        search = states.path_search(self._results, self.model, ends, regions, count, between)
        return [path for path, _ in search.routes()]

    def surface(self, x: str | Array, y: str | Array | None = None, bins: int = 50) -> Surface:
        """The free energy on one or two coordinates: arrays with a value for each frame, or names.

        ``"slow1"`` is the slowest coordinate. Other names must have been among the ``surfaces`` of
        ``analyze``: a torsion (``"Leu2 phi"``, ``"Trp1 chi1"``), a distance (``"Trp1 CA-Leu5
        CA"``), ``"rmsd"`` from the first frame, ``"rg"``, or a table's column.
        """
        axes = [self._coordinate(x, "x")]
        if y is not None:
            axes.append(self._coordinate(y, "y"))
        names = [name for name, _ in axes]
        values = [column for _, column in axes]
        bins = as_count(bins, "bins", _LEAST_BINS, _MOST_BINS)
        return surfaces.surface(names, values, self.features["weight"], bins)

    def apply(
        self, trajectory: Trajectory, progress: bool = True, exact_mobility: bool | None = None
    ) -> dict[str, np.ndarray]:
        """The features of new runs, with no training. Another molecule gets only those of Γ_θ.

        ``novel`` marks the frames that are unlike any in the analysis; their states mean nothing.
        ``exact_mobility`` is as in ``analyze``.
        Under ``torchrun`` the ranks share the frames, so each of them must make the call.
        """
        same_molecule = self._is_same_system(trajectory)
        frames = Frames(trajectory.runs)
        projection = self._study.reference.projection
        run, frame = trajectory.window.numbers([*map(len, trajectory.runs)])
        features = {"run": run, "frame": frame}
        if self.model is not None:
            molecule = trajectory.molecule
            model = self.model if molecule is None else self.model.for_molecule(molecule)
            anchor = projection.anchor if same_molecule else None
            features |= frame_features(model, frames, progress, anchor, exact_mobility).arrays()
        if not same_molecule:
            return features
        rows = np.arange(len(frames))
        features |= states.state_features(self._results.fit, projection.of_frames(frames))
        features["novel"] = frames.map(Novelty.of(self._study), rows)
        if self.ligands:
            features["pose"] = frames.map(
                lambda x: poses_of(self.ligands, projection.aligned(x)), rows
            )
        if note := findings.novelty_warning(features):
            warnings.warn(note, DiffGeoWarning, stacklevel=2)
        return features

    @property
    def _study(self) -> Study:
        return self._results.study

    def _is_same_system(self, trajectory: Trajectory) -> bool:
        """Whether it has the same molecule or columns. If not even Γ_θ applies, it is refused."""
        analysed = self.molecule
        other = trajectory.molecule
        if analysed is None or other is None:
            columns = self._study.settings.columns
            same_columns = [*map(canonical_name, trajectory.columns)] == [
                *map(canonical_name, columns)
            ]
            if analysed or other or not same_columns:
                raise InputError(
                    f"This analysis takes {columns or 'a molecule'}. Give the same kind of data."
                )
            return True
        same = (analysed.elements, analysed.bonds) == (other.elements, other.bonds)
        if not same and self.model is None:
            raise InputError(
                "This is another molecule, and the analysis has no Γ that could describe it. "
                "Analyse it by itself."
            )
        return same

    def _kinetics_with_rates(self) -> KineticModel:
        if not self.kinetics.has_rates:
            raise InputError(
                "This analysis has no rates; its findings and warnings say why. If it was saved in "
                "format 1, with_states(), or `pyg-diffgeo states`, may give them."
            )
        return self.kinetics

    def _coordinate(self, coordinate: str | Array, axis: str) -> tuple[str, np.ndarray]:
        """The title of a surface's coordinate, and its value at each frame."""
        if not isinstance(coordinate, str):
            values = as_rows(coordinate, axis, len(self.features["run"])).detach().cpu().numpy()
            if values.size != len(values):
                raise InputError(
                    f"{axis} must hold one number for each frame, not {values[0].size}."
                )
            return axis, values.ravel()
        known = {
            name.removeprefix(surfaces.FEATURE_PREFIX): values
            for name, values in self.features.items()
            if name.startswith(surfaces.FEATURE_PREFIX)
        }
        known |= {f"slow {number}": x for number, x in enumerate(self.features["slow"].T, 1)}
        if coordinate in known:
            return coordinate, known[coordinate]
        for name in known:
            if surfaces.normalized(name) == surfaces.normalized(coordinate):
                return name, known[name]
        raise InputError(
            f"This analysis holds no coordinate {coordinate!r}, but {', '.join(known)}. Name it "
            "among the surfaces of analyze, or give its values."
        )

    def _checked_state(self, state: object) -> int:
        return as_count(state, "A state", 0, len(self._results.structures) - 1)

    def _region(self, end: End) -> np.ndarray:
        """A mask of the frames that count as being at an end, in the ensemble's order."""
        ensemble = self._study.ensemble
        if isinstance(end, int | np.integer):
            return self._results.fit.assignment.cores[:, self._checked_state(end)]
        mask = as_tensor(end, "An end")
        if mask.dtype == torch.bool and mask.shape == (len(ensemble.runs),):
            return ensemble.runs.as_canonical(mask.cpu().numpy())
        place = self._study.reference.projection(self._conformation(end)[None]).numpy()
        distance = np.square(ensemble.reduced - place).sum(1)
        return distance <= np.quantile(distance, _END_REGION_SHARE)

    def _conformation(self, end: End) -> Tensor:
        if isinstance(end, int | np.integer):
            return torch.from_numpy(self.structure(end)).double()
        is_pair = isinstance(end, tuple) and len(end) == 2
        if is_pair and all(isinstance(number, int | np.integer) for number in end):
            return self._frame(*end)
        x = as_float(end, "An end").detach().cpu().double()
        shape = self._study.reference.sample.shape[1:]
        if x.shape != shape:
            raise InputError(
                f"An end must be a state's number, (run, frame), or an array of shape "
                f"{list(shape)}, but has shape {list(x.shape)}."
            )
        return x

    def _frame(self, run: int, frame: int) -> Tensor:
        """The frame itself if it is in the sample, and otherwise the closest one that is."""
        rows = np.flatnonzero((self.features["run"] == run) & (self.features["frame"] == frame))
        if len(rows) == 0:
            sizes = self._study.ensemble.runs.listed_lengths.tolist()
            window = self._study.settings.window
            raise InputError(
                f"There is no frame {frame} in run {run}. The runs, from 0, have {sizes} frames, "
                f"numbered from {window.start} in steps of {window.stride}."
            )
        reduced = self.features["reduced"]
        distance = np.square(reduced[self.kept_frames] - reduced[rows[0]]).sum(1)
        return torch.from_numpy(self._study.reference.sample[distance.argmin()]).double()


def analysis_from_study(
    study: Study, model: LearnedCometric | None, features: dict[str, np.ndarray], count: int | None
) -> Analysis:
    """Find ``count`` states in a study, or as many as have barriers, and assemble the result.

    ``features`` are the arrays by frame that do not come from the kinetics.
    """
    ensemble = study.ensemble
    free_energy = ensemble.free_energy()
    results = states.with_states(study, model, free_energy[ensemble.sample], count)
    kinetic = states.state_features(results.fit) | {
        "weight": ensemble.weight,
        "free_energy": free_energy,
    }
    features = features | {name: ensemble.runs.as_listed(x) for name, x in kinetic.items()}
    main_path = results.routes[0].path if results.routes else None
    return Analysis(model, features, summary.build(results), results, main_path)


def results_of(analysis: Analysis) -> Results:
    """The typed results, for the library's own plots, comparisons and exports."""
    return analysis._results
