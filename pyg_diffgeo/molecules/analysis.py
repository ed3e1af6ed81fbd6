"""The result of an analysis: its folder on disk, and the questions that it can still answer."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._folders import PathLike, read_manifest, staged, write_manifest
from pyg_diffgeo._inputs import Array, as_count, as_float, as_tensor
from pyg_diffgeo.errors import FormatError, InputError
from pyg_diffgeo.learn import LearnedCometric, load
from pyg_diffgeo.learn._objectives import Frames, spaced
from pyg_diffgeo.molecules import _features, _landscape, _transition, writers
from pyg_diffgeo.molecules._landscape import Landscape
from pyg_diffgeo.molecules._motion import Motion, motion
from pyg_diffgeo.molecules._transition import TransitionPath
from pyg_diffgeo.molecules.reading import Trajectory

FORMAT_VERSION = 1
ENTRIES = (
    "model", "features.npz", "landscape.npz", "motion.npz", "states", "path.pdb", "path.csv",
    "report.html",
    "summary.json",
)  # fmt: skip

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
    """

    model: LearnedCometric
    features: dict[str, np.ndarray]
    summary: dict[str, Any]
    _landscape: Landscape
    _main_path: list[TransitionPath] = field(default_factory=list)

    @property
    def main_path(self) -> TransitionPath | None:
        """The path between the two main states, if the data join them."""
        return self._main_path[0] if self._main_path else None

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, ENTRIES, overwrite) as scratch:
            write_files(self, scratch)

    @classmethod
    def load(cls, folder: PathLike) -> Analysis:
        """Open a saved analysis."""
        path = Path(folder)
        summary = read_manifest(path / "summary.json", "analysis", FORMAT_VERSION)
        for key in ("format", "format_version", "written_by"):
            summary.pop(key, None)
        try:
            features, arrays = (
                dict(np.load(path / name, allow_pickle=False))
                for name in ("features.npz", "landscape.npz")
            )
            if len(features["reduced"]) != summary["frames"]:
                raise ValueError("features.npz has another number of frames than summary.json")
            parts = [
                arrays.get(f"path_{name}") for name in ("frames", "free_energy", "committor", "map")
            ]
            main = [] if parts[0] is None else [TransitionPath(*parts)]  # type: ignore[arg-type]
            return cls(load(path / "model"), features, summary, Landscape.from_arrays(arrays), main)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(
                f"The analysis in {path} is damaged ({error!r}). Restore it from a copy."
            ) from error

    def structure(self, state: int) -> np.ndarray:
        """A real frame from the most crowded part of a state."""
        state = as_count(state, "state", 0, len(self.summary["states"]) - 1)
        return self._landscape.sample[self.summary["states"][state]["sample"]]

    def motion(self, state: int) -> Motion:
        """Γ_θ in a state: modes at its structure, and the rest averaged over its frames."""
        structure, kept = self.structure(state), self._landscape
        rows = np.flatnonzero(self.features["state"][kept.sample_index] == state)
        rows = rows[np.argsort(self.features["free_energy"][kept.sample_index[rows]])][
            : max(len(rows) // 2, 1)
        ]
        return motion(
            self.model,
            np.concatenate([structure[None], kept.sample[rows[spaced(len(rows), _AVERAGED)]]]),
        )

    def committor(self, start: End, end: End) -> np.ndarray:
        """At each frame, the chance of reaching ``end`` before ``start``.

        Either may also be a boolean mask of the frames.
        """
        if self.summary["objective"] != "igm":
            raise InputError("These frames have no time order, so they have no committor.")
        basis = self._landscape.cells.weights(self.features["reduced"])
        first, last = self._region(start), self._region(end)
        return np.where(first | last, last, basis @ self._committor(basis, first, last)).clip(0, 1)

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
        return TransitionPath(
            frames.numpy(), energy - energy.min(), chance, kept.place(places)["map"]
        )

    def apply(self, trajectory: Trajectory, progress: bool = True) -> dict[str, np.ndarray]:
        """The features of new runs, with no training. Another molecule gets only those of Γ_θ."""
        mine, theirs, frames = self.model.molecule, trajectory.molecule, Frames(trajectory.runs)
        if (mine is None) != (theirs is None) or (
            mine is None and list(trajectory.columns) != self.summary["columns"]
        ):
            raise InputError(
                f"This analysis takes {self.summary['columns'] or 'a molecule'}. Give the same "
                "kind of data."
            )
        model = self.model if theirs is None else self.model.for_molecule(theirs)
        features = _features.frame_features(model, frames, progress)
        if mine and theirs and (mine.elements, mine.bonds) != (theirs.elements, theirs.bonds):
            return features
        return features | self._landscape.place(self._landscape.projection.of_frames(frames))

    def _committor(
        self, basis: sparse.csr_matrix, start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        if not start.any() or not end.any() or (start & end).any():
            raise InputError(
                "start and end must each hold some frames, and share none. Choose ends further "
                "apart."
            )
        lag, run = self.summary["lag_frames"], self.features["run"]
        first = np.flatnonzero(run[:-lag] == run[lag:])
        return _landscape.committor(basis, (first, first + lag), start, end)

    def _region(self, end: End) -> np.ndarray:
        if isinstance(end, int | np.integer):
            share = self.features["membership"][
                :, as_count(end, "A state", 0, len(self.summary["states"]) - 1)
            ]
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


def write_path(analysis: Analysis, path: TransitionPath, stem: Path) -> None:
    """``stem.csv`` with the profile, and for a molecule ``stem.pdb``."""
    molecule, table = analysis.model.molecule, {"free_energy_kT": path.free_energy}
    if path.committor is not None:
        table["committor"] = path.committor
    if molecule is None:
        table |= dict(zip(analysis.summary["columns"], path.frames.T, strict=True))
    else:
        remarks = [
            " ".join(f"{name}={values[i]:.3f}" for name, values in table.items())
            for i in range(len(path.frames))
        ]
        writers.write_pdb(f"{stem}.pdb", molecule, path.frames, remarks=remarks)
    np.savetxt(
        f"{stem}.csv",
        np.stack([*table.values()], 1),
        "%.8g",
        ",",
        header=",".join(table),
        comments="",
        encoding="utf-8",
    )


def write_files(analysis: Analysis, folder: Path) -> None:
    """Write an analysis into an empty folder."""
    model, main, arrays = analysis.model, analysis.main_path, analysis._landscape.arrays()
    model.save(folder / "model")
    if main is not None:
        write_path(analysis, main, folder / "path")
        arrays |= {f"path_{name}": part for name, part in vars(main).items() if part is not None}
    if model.molecule is not None:
        _write_motion(analysis, folder)
    np.savez(folder / "features.npz", allow_pickle=False, **analysis.features)
    np.savez(folder / "landscape.npz", allow_pickle=False, **arrays)
    write_manifest(folder / "summary.json", "analysis", FORMAT_VERSION, analysis.summary)


def _write_motion(analysis: Analysis, folder: Path) -> None:
    model, info = analysis.model, analysis.model.info
    assert model.molecule is not None
    (folder / "states").mkdir()
    groups = {"state": [analysis.motion(state) for state in range(len(analysis.summary["states"]))]}
    time = info["t"] if info["objective"] == "rmm" else info["lag"] * (info["dt"] or 1)
    for number, moves in enumerate(groups["state"]):
        stem = folder / "states" / f"state_{number}"
        writers.write_pdb(
            f"{stem}.pdb", model.molecule, moves.structure, 2 * time * moves.ellipsoids
        )
        writers.write_nmd(f"{stem}.nmd", model.molecule, moves)
    if analysis.main_path is not None:
        steps = spaced(len(analysis.main_path.frames), 9)
        groups["path"] = [
            motion(model, analysis.main_path.frames[step].astype(np.float32)) for step in steps
        ]
    arrays = {
        f"{kind}_{name}": np.stack([vars(m)[name] for m in group])
        for kind, group in groups.items()
        for name in vars(group[0])
    }
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
