"""The result of an analysis: its folder on disk, and the questions that it can still answer."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import networkx
import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_rows, as_tensor
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.io.tables import same_name
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.channels import Channel
from pyg_diffgeo.kinetics.crossings import sides
from pyg_diffgeo.kinetics.partition import partition
from pyg_diffgeo.kinetics.rates import Network, Pathway
from pyg_diffgeo.kinetics.states import cores
from pyg_diffgeo.kinetics.terrain import Terrain
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.molecules import _coordinates, _summary, _transition, files
from pyg_diffgeo.molecules._atlas import Atlas, TransitionPath
from pyg_diffgeo.molecules._changes import changes_among, sentence, state_descriptions
from pyg_diffgeo.molecules._coordinates import Surface
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

End: TypeAlias = int | tuple[int, int] | Array
_ABOUT_A_FRAME = 0.02  # share of the frames that count as having arrived at a single conformation
_AVERAGED = 32  # frames that a state's Γ is averaged over
_PATH_STEPS = 40
_NO_EDGE = 1e-4  # of the slower state's rate of leaving


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """What :func:`analyze` found. ``docs/file-formats.md`` lists the keys.

    An end of a path is a state's number, a pair (run, frame), or a conformation.

    Attributes:
        model: the Γ_θ that was used; None for the geometry ``"none"``.
        features: the arrays of ``features.npz``, with one row per frame.
        summary: the content of ``summary.json``.
        main_path: the path between the two main states, or None if the data do not join them.
    """

    model: LearnedCometric | None
    features: dict[str, np.ndarray]
    summary: dict[str, Any]
    _atlas: Atlas
    main_path: TransitionPath | None = None

    @property
    def molecule(self) -> Molecule | None:
        """The analysed atoms; None for a table."""
        return self._atlas.molecule if self.model is None else self.model.molecule

    @property
    def kept_frames(self) -> np.ndarray:
        """The rows of ``features`` whose conformations are kept, spread evenly over the map."""
        return self._atlas.landscape.sample_index

    @property
    def rmsf(self) -> np.ndarray | None:
        """Of each atom in Å, once superposed; None for a table, or in a folder of format 1."""
        return self._atlas.rmsf

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, ANALYSIS.entries, overwrite) as scratch:
            files.write(self, scratch)

    @classmethod
    def load(cls, folder: PathLike) -> Analysis:
        """Open a saved analysis."""
        return cls(*files.read(Path(folder)))

    def with_states(self, count: int | None = None) -> Analysis:
        """The analysis cut into ``count`` states, or as many as are clear. Nothing is trained."""
        return self._cut(self._terrain, None if count is None else as_count(count, "states", 2))

    def structure(self, state: int) -> np.ndarray:
        """A real frame from the most crowded part of a state."""
        return self.structures(state)[0]

    def structures(self, state: int) -> np.ndarray:
        """That frame, and up to four more from the state's stays."""
        entry = self.summary["states"][self._state(state)]
        return self._atlas.sample[[each["sample"] for each in entry.get("structures", [entry])]]

    def motion(self, state: int) -> Motion:
        """Γ_θ in a state: modes at its structure, and the rest averaged over its frames."""
        structure, kept = self.structure(state), self._atlas
        if self.model is None:
            raise InputError("This analysis has no Γ. Analyse with another geometry than 'none'.")
        if state not in kept.motions:
            rows = np.flatnonzero(self.features["state"][self.kept_frames] == state)
            order = np.argsort(self.features["free_energy"][self.kept_frames[rows]])
            crowded = rows[order[: max(len(rows) // 2, 1)]]
            frames = kept.sample[crowded[spaced(len(crowded), _AVERAGED)]]
            kept.motions[state] = motion(self.model, np.concatenate([structure[None], frames]))
        return kept.motions[state]

    def network(self) -> networkx.DiGraph:
        """The states and their rates, in the unit of time ``graph["unit"]``.

        A node has the entries of its state in the summary. An edge has ``rate``, ``probability``
        (in ``graph["lag"]``) and ``mfpt``, each with a 95% interval such as ``rate_interval``.
        """
        self._network()
        rates = self.summary["rates"]
        graph = networkx.DiGraph(**{key: rates[key] for key in ("unit", "lag", "predicted")})
        graph.add_nodes_from(enumerate(self.summary["states"]))
        matrix, names = (
            np.array(rates["rate_matrix"]),
            {"rate": "rate_matrix", "probability": "transition_matrix", "mfpt": "mfpt"},
        )
        share = matrix / -matrix.diagonal()[:, None]
        for a, b in np.argwhere(np.maximum(share, share.T) > _NO_EDGE).tolist():
            values = {name: rates[key][a][b] for name, key in names.items()}
            spreads = {
                f"{name}_interval": rates[f"{key}_intervals"][a][b] for name, key in names.items()
            }
            graph.add_edge(a, b, **values, **spreads)
        return graph

    def pathways(self, start: int, end: int) -> list[Pathway]:
        """The main sequences of states from one to another, by their share of the flux."""
        if self._state(start) == self._state(end):
            raise InputError(f"start and end are both state {start}. Choose two states.")
        return self._network().pathways(start, end)

    def committor(self, start: End, end: End) -> np.ndarray:
        """At each frame, the chance of reaching ``end`` before ``start``.

        Either may also be a boolean mask of the frames.
        """
        return self._terrain.committor(self._region(start), self._region(end)).chance

    def path(self, start: End, end: End, count: int = 40) -> TransitionPath:
        """Through the channel with the most reactive flux, the shortest path in Γ_θ on the data."""
        return self.paths(start, end, count)[0]

    def paths(self, start: End, end: End, count: int = 40) -> list[TransitionPath]:
        """One for each of up to three channels, in the order of their shares of the flux."""
        found = self._routes(self._terrain, start, end, as_count(count, "count", least=3))
        return [path for path, _ in found]

    def surface(self, x: str | Array, y: str | Array | None = None, bins: int = 50) -> Surface:
        """The free energy on one or two coordinates: arrays with a value for each frame, or names.

        ``"slow1"`` is the slowest coordinate. Other names must have been among the ``surfaces`` of
        :func:`analyze`: a torsion (``"Leu2 phi"``, ``"Trp1 chi1"``), a distance (``"Trp1 CA-Leu5
        CA"``), ``"rmsd"`` from the first frame, ``"rg"``, or a table's column.
        """
        axes = [
            self._coordinate(axis, name) for axis, name in ((x, "x"), (y, "y")) if axis is not None
        ]
        names, values = map(list, zip(*axes, strict=True))
        return _coordinates.surface(
            names, values, self.features["weight"], as_count(bins, "bins", 2, 1000)
        )

    def apply(
        self, trajectory: Trajectory, progress: bool = True, exact_mobility: bool | None = None
    ) -> dict[str, np.ndarray]:
        """The features of new runs, with no training. Another molecule gets only those of Γ_θ.

        ``exact_mobility`` is as in :func:`analyze`.
        Under ``torchrun`` the ranks share the frames, so each of them must make the call.
        """
        mine, theirs, frames = self.molecule, trajectory.molecule, Frames(trajectory.runs)
        other = mine and theirs and (mine.elements, mine.bonds) != (theirs.elements, theirs.bonds)
        if (mine is None) != (theirs is None) or (
            mine is None
            and [*map(same_name, trajectory.columns)] != [*map(same_name, self.summary["columns"])]
        ):
            raise InputError(
                f"This analysis takes {self.summary['columns'] or 'a molecule'}. Give the same "
                "kind of data."
            )
        if other and self.model is None:
            raise InputError(
                "This is another molecule, and the analysis has no Γ that could describe it. "
                "Analyse it by itself."
            )
        projection = self._atlas.projection
        features = dict(
            zip(
                ("run", "frame"),
                trajectory.window.numbers([*map(len, trajectory.runs)]),
                strict=True,
            )
        )
        if self.model is not None:
            model = self.model if theirs is None else self.model.for_molecule(theirs)
            anchor = None if other else projection.anchor
            features |= frame_features(model, frames, progress, anchor, exact_mobility).arrays()
        return (
            features
            if other
            else features | vars(self._atlas.landscape.place(projection.of_frames(frames)))
        )

    @functools.cached_property
    def _terrain(self) -> Terrain:
        kept, summary = self._atlas.landscape, self.summary
        reduced, run, weight = (self.features[name] for name in ("reduced", "run", "weight"))
        lag = (
            summary["lag_frames"]
            if summary["objective"] == "igm" and not summary["prediction"]
            else 0
        )
        return Terrain(
            kept, reduced, kept.cells.weights(reduced), run, weight, lag, summary["weighted"]
        )

    def _cut(self, terrain: Terrain, count: int | None) -> Analysis:
        """With states, their rates and names, paths between the main two, and Γ in each."""
        kept, rows, weight = self._atlas, self.kept_frames, terrain.kept_weight
        supported = _summary.supported(self.summary)
        found = partition(
            terrain, self.features["free_energy"], *supported, count, self.summary["seed"]
        )
        place, changes = (
            found.placement,
            changes_among(self.molecule, self.summary["columns"], kept.sample),
        )
        own = weight[:, None] * (place.state[rows, None] == np.arange(len(found.states)))
        processes = [
            sentence(
                changes.between(*(weight * side[rows] for side in sides(function, terrain.weight)))
            )
            for function in place.slow.T[: max(len(supported[0]), 1)]
        ]
        numbers = zip(
            *(self.features[name][rows].tolist() for name in ("run", "frame")), strict=True
        )
        places = [{"run": run, "frame": frame} for run, frame in numbers]
        summary = _summary.with_states(
            self.summary, found, places, state_descriptions(changes, own), processes
        )
        kept = replace(
            kept,
            landscape=replace(kept.landscape, mixing=found.mixing),
            network=found.network,
            motions={},
        )
        draft = Analysis(self.model, self.features | vars(place), summary, kept)
        try:
            routes, no_path = draft._routes(terrain, *found.ends, _PATH_STEPS), None  # type: ignore[call-arg]
        except InputError as error:
            routes, no_path = [], str(error)
        changing = changes.between(*own[:, found.ends].T)
        channels = [
            {
                "share": path.share,
                "frames": channel and channel.frames,
                "barrier_kT": float(path.free_energy.max()),
                "lower_bound": path.lower_bound,
                "halfway": changes.halfway(
                    changing, np.bincount(channel.gates, minlength=len(rows))
                )
                if channel
                else "",
            }
            for path, channel in routes
        ]
        for state in range(len(found.states) if self.model and self.molecule else 0):
            draft.motion(state)
        paths = tuple(path for path, _ in routes)
        summary = _summary.concluded(summary, channels, no_path)
        return replace(
            draft,
            summary=summary,
            _atlas=replace(kept, other_paths=paths[1:]),
            main_path=next(iter(paths), None),
        )

    def _routes(
        self, terrain: Terrain, start: End, end: End, count: int
    ) -> list[tuple[TransitionPath, Channel | None]]:
        ends = torch.stack([self._conformation(start), self._conformation(end)])
        chance = (
            terrain.committor(self._region(start), self._region(end)) if terrain.steps else None
        )
        order, state = None, self.features["state"][self.kept_frames]
        if self._atlas.network and isinstance(start, int) and isinstance(end, int):
            stages = self.pathways(start, end)[0].states
            order = np.array([stages.index(each) if each in stages else np.nan for each in state])
        return _transition.routes(self.model, self._atlas, terrain, ends, chance, order, count)

    def _network(self) -> Network:
        if self._atlas.network is None:
            raise InputError(
                "This analysis has no rates; its warnings say why. If it has timescales, it was "
                "saved in format 1: with_states(), or `pyg-diffgeo states`, gives them."
            )
        return self._atlas.network

    def _coordinate(self, given: str | Array, axis: str) -> tuple[str, np.ndarray]:
        if not isinstance(given, str):
            values = as_rows(given, axis, self.summary["frames"]).detach().cpu().numpy()
            if values.size != len(values):
                raise InputError(
                    f"{axis} must hold one number for each frame, not {values[0].size}."
                )
            return axis, values.ravel()
        start = _coordinates.STORED
        known = {
            name.removeprefix(start): x
            for name, x in self.features.items()
            if name.startswith(start)
        }
        known |= {f"slow {number}": x for number, x in enumerate(self.features["slow"].T, 1)}
        for name in sorted(known, key=lambda name: name != given):
            if _coordinates.key(name) == _coordinates.key(given):
                return name, known[name]
        raise InputError(
            f"This analysis holds no coordinate {given!r}, but {', '.join(known)}. Name it among "
            "the surfaces of analyze, or give its values."
        )

    def _state(self, state: object) -> int:
        return as_count(state, "A state", 0, len(self.summary["states"]) - 1)

    def _region(self, end: End) -> np.ndarray:
        if isinstance(end, int | np.integer):
            return cores(self.features["slow"], self._atlas.landscape.mixing)[:, self._state(end)]
        mask = as_tensor(end, "An end")
        if mask.dtype == torch.bool and mask.shape == self.features["run"].shape:
            return mask.cpu().numpy()
        place = self._atlas.projection(self._conformation(end)[None]).numpy()
        gap = np.square(self.features["reduced"] - place).sum(1)
        return gap <= np.quantile(gap, _ABOUT_A_FRAME)

    def _conformation(self, end: End) -> Tensor:
        if isinstance(end, int | np.integer):
            return torch.from_numpy(self.structure(end)).double()
        if (
            isinstance(end, tuple)
            and len(end) == 2
            and all(isinstance(n, int | np.integer) for n in end)
        ):
            return self._frame(*end)
        x, shape = as_float(end, "An end").detach().cpu().double(), self._atlas.sample.shape[1:]
        if x.shape != shape:
            raise InputError(
                f"An end must be a state's number, (run, frame), or an array of shape "
                f"{list(shape)}, but has shape {list(x.shape)}."
            )
        return x

    def _frame(self, run: int, frame: int) -> Tensor:
        """The frame itself if it was kept, and else the closest that was."""
        rows = np.flatnonzero((self.features["run"] == run) & (self.features["frame"] == frame))
        if len(rows) == 0:
            sizes, window = (
                [entry["frames"] for entry in self.summary["runs"]],
                self.summary["window"],
            )
            raise InputError(
                f"There is no frame {frame} in run {run}. The runs, from 0, have {sizes} frames, "
                f"numbered from {window['start']} in steps of {window['stride']}."
            )
        reduced = self.features["reduced"]
        gap = np.square(reduced[self.kept_frames] - reduced[rows[0]]).sum(1)
        return torch.from_numpy(self._atlas.sample[gap.argmin()]).double()
