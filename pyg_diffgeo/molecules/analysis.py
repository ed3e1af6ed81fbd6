"""The result of an analysis: its folder on disk, and the questions that it can still answer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_count, as_float, as_tensor
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.landscape import committor
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.molecules import _transition, files
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules._projection import Atlas
from pyg_diffgeo.molecules._transition import TransitionPath
from pyg_diffgeo.series.frames import Frames, spaced
from pyg_diffgeo.structure.motion import Motion

End: TypeAlias = int | tuple[int, int] | Array
_CORE = 0.9  # membership above which a frame is in its state for certain
_ABOUT_A_FRAME = 0.02  # share of the frames that count as having arrived at a single conformation
_AVERAGED = 32  # frames that a state's Γ is averaged over


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """What :func:`analyze` found. ``docs/file-formats.md`` lists the keys.

    An end of a path is a state's number, a pair (run, frame), or a conformation.

    Attributes:
        model: the trained Γ_θ.
        features: the arrays of ``features.npz``, with one row per frame.
        summary: the content of ``summary.json``.
        main_path: the path between the two main states, or None if the data do not join them.
    """

    model: LearnedCometric
    features: dict[str, np.ndarray]
    summary: dict[str, Any]
    _landscape: Atlas
    main_path: TransitionPath | None = None

    @property
    def kept_frames(self) -> np.ndarray:
        """The rows of ``features`` whose conformations are kept, spread evenly over the map."""
        return self._landscape.sample_index

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, ANALYSIS.entries, overwrite) as scratch:
            files.write(self, scratch)

    @classmethod
    def load(cls, folder: PathLike) -> Analysis:
        """Open a saved analysis."""
        return cls(*files.read(Path(folder)))

    def structure(self, state: int) -> np.ndarray:
        """A real frame from the most crowded part of a state."""
        state = as_count(state, "state", 0, len(self.summary["states"]) - 1)
        return self._landscape.sample[self.summary["states"][state]["sample"]]

    def motion(self, state: int) -> Motion:
        """Γ_θ in a state: modes at its structure, and the rest averaged over its frames."""
        structure, kept = self.structure(state), self._landscape
        if state not in kept.motions:
            rows = np.flatnonzero(self.features["state"][kept.sample_index] == state)
            order = np.argsort(self.features["free_energy"][kept.sample_index[rows]])
            crowded = rows[order[: max(len(rows) // 2, 1)]]
            frames = kept.sample[crowded[spaced(len(crowded), _AVERAGED)]]
            kept.motions[state] = motion(self.model, np.concatenate([structure[None], frames]))
        return kept.motions[state]

    def committor(self, start: End, end: End) -> np.ndarray:
        """At each frame, the chance of reaching ``end`` before ``start``.

        Either may also be a boolean mask of the frames.
        """
        if self.summary["objective"] != "igm":
            raise InputError("These frames have no time order, so they have no committor.")
        basis = self._landscape.cells.weights(self.features["reduced"])
        lag, run = self.summary["lag_frames"], self.features["run"]
        first = np.flatnonzero(run[:-lag] == run[lag:])
        return committor(basis, (first, first + lag), self._region(start), self._region(end))

    def path(self, start: End, end: End, count: int = 40) -> TransitionPath:
        """The shortest path in Γ_θ that stays on the data and avoids high free energy."""
        kept, reduced = self._landscape, self.features["reduced"]
        ends = torch.stack([self._conformation(start), self._conformation(end)])
        frames = _transition.route(
            self.model, kept, self.features, ends, as_count(count, "count", least=3)
        )
        places, chance = kept.projection(frames).numpy(), None
        energy = kept.free_energy(places, reduced, self.features["weight"])
        if self.summary["objective"] == "igm":
            at_frames = self.committor(start, end)
            near = (np.argsort(np.square(reduced - place).sum(1))[:10] for place in places)
            chance = np.array([0, *[at_frames[rows].mean() for rows in near][1:-1], 1])
        return TransitionPath(frames.numpy(), energy - energy.min(), chance, kept.place(places).map)

    def apply(self, trajectory: Trajectory, progress: bool = True) -> dict[str, np.ndarray]:
        """The features of new runs, with no training. Another molecule gets only those of Γ_θ.

        Under ``torchrun`` the ranks share the frames, so each of them must make the call.
        """
        mine, theirs, frames = self.model.molecule, trajectory.molecule, Frames(trajectory.runs)
        if (mine is None) != (theirs is None) or (
            mine is None and list(trajectory.columns) != self.summary["columns"]
        ):
            raise InputError(
                f"This analysis takes {self.summary['columns'] or 'a molecule'}. Give the same "
                "kind of data."
            )
        model = self.model if theirs is None else self.model.for_molecule(theirs)
        features = vars(frame_features(model, frames, progress))
        if mine and theirs and (mine.elements, mine.bonds) != (theirs.elements, theirs.bonds):
            return features
        return features | vars(self._landscape.place(self._landscape.projection.of_frames(frames)))

    def _region(self, end: End) -> np.ndarray:
        if isinstance(end, int | np.integer):
            state = as_count(end, "A state", 0, len(self.summary["states"]) - 1)
            share = self.features["membership"][:, state]
            return share >= _CORE * share.max()
        mask = as_tensor(end, "An end")
        if mask.dtype == torch.bool and mask.shape == self.features["run"].shape:
            return mask.cpu().numpy()
        place = self._landscape.projection(self._conformation(end)[None]).numpy()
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
        x = as_float(end, "An end").detach().cpu().double()
        if x.shape != self.model.shape:
            raise InputError(
                f"An end must be a state's number, (run, frame), or an array of shape "
                f"{list(self.model.shape)}, but has shape {list(x.shape)}."
            )
        return x

    def _frame(self, run: int, frame: int) -> Tensor:
        """The frame itself if it was kept, and else the closest that was."""
        rows = np.flatnonzero((self.features["run"] == run) & (self.features["frame"] == frame))
        if len(rows) == 0:
            sizes = [entry["frames"] for entry in self.summary["runs"]]
            raise InputError(
                f"There is no frame {frame} in run {run}. The runs, from 0, have {sizes} frames."
            )
        reduced = self.features["reduced"]
        gap = np.square(reduced[self._landscape.sample_index] - reduced[rows[0]]).sum(1)
        return torch.from_numpy(self._landscape.sample[gap.argmin()]).double()
