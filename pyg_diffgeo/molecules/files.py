"""The folder of an analysis. ``docs/file-formats.md`` describes each file."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.formats import ANALYSIS, FEATURE_ARRAYS
from pyg_diffgeo.kinetics.cells import Cells
from pyg_diffgeo.learn import load
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules._projection import Atlas, Projection
from pyg_diffgeo.molecules._transition import TransitionPath
from pyg_diffgeo.series.frames import spaced
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.analysis import Analysis

# The arrays of landscape.npz and motion.npz, in the order in which their classes take them.
_PROJECTION = ("reference", "atoms", "pairs", "mean", "axes")
_PATH = ("frames", "free_energy", "committor", "map")
_MOTION = "structure ellipsoids modes eigenvalues residues residue_mobility coupling"


def read(folder: Path) -> tuple[Any, ...]:
    """The fields of the analysis in a folder."""
    summary, model = ANALYSIS.read(folder), load(folder / "model")
    try:
        features, stored = (dict(np.load(folder / f"{n}.npz")) for n in ("features", "landscape"))
        if any(len(features[name]) != summary["frames"] for name in FEATURE_ARRAYS.split()):
            raise ValueError("features.npz has another number of frames than summary.json")
        cells, index = Cells(stored["centers"], stored["roots"]), stored["sample_index"]
        projection = Projection(*(stored[name] for name in _PROJECTION))
        kept = Atlas(cells, stored["modes"], stored["mixing"], index, projection, stored["sample"])
        if model.molecule is not None:
            moves = np.load(folder / "motion.npz")
            states = zip(*(moves[f"state_{name}"] for name in _MOTION.split()), strict=True)
            kept.motions.update(enumerate(Motion(*state) for state in states))
        path: list[Any] = [stored.get(f"path_{name}") for name in _PATH]
        return model, features, summary, kept, None if path[0] is None else TransitionPath(*path)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise FormatError(
            f"The analysis in {folder} is damaged ({error!r}). Restore it from a copy."
        ) from error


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
        viewers.write_pdb(f"{stem}.pdb", molecule, path.frames, remarks=remarks)
    rows, header = np.stack([*table.values()], 1), ",".join(table)
    np.savetxt(f"{stem}.csv", rows, "%.8g", ",", header=header, comments="", encoding="utf-8")


def write(analysis: Analysis, folder: Path) -> None:
    """Write an analysis into an empty folder."""
    model, main, kept = analysis.model, analysis.main_path, analysis._landscape
    parts = vars(kept.projection) | vars(kept.cells) | vars(kept)
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    model.save(folder / "model")
    if main is not None:
        write_path(analysis, main, folder / "path")
        arrays |= {f"path_{name}": part for name, part in vars(main).items() if part is not None}
    if model.molecule is not None:
        _write_motion(analysis, folder)
    np.savez(folder / "features.npz", allow_pickle=False, **analysis.features)
    np.savez(folder / "landscape.npz", allow_pickle=False, **arrays)
    ANALYSIS.write(folder, analysis.summary)


def _write_motion(analysis: Analysis, folder: Path) -> None:
    model, info = analysis.model, analysis.model.info
    assert model.molecule is not None
    (folder / "states").mkdir()
    groups = {"state": [analysis.motion(state) for state in range(len(analysis.summary["states"]))]}
    time = info["t"] if info["objective"] == "rmm" else info["lag"] * (info["dt"] or 1)
    for number, moves in enumerate(groups["state"]):
        stem = folder / "states" / f"state_{number}"
        viewers.write_pdb(
            f"{stem}.pdb", model.molecule, moves.structure, 2 * time * moves.ellipsoids
        )
        viewers.write_nmd(f"{stem}.nmd", model.molecule, moves)
    if analysis.main_path is not None:
        steps = spaced(len(analysis.main_path.frames), 9)
        groups["path"] = [
            motion(model, analysis.main_path.frames[step].astype(np.float32)) for step in steps
        ]
    arrays = {
        f"{kind}_{name}": np.stack([vars(m)[name] for m in group])
        for kind, group in groups.items()
        for name in _MOTION.split()
    }
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
