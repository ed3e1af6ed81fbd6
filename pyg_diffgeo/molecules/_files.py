"""The folder of an analysis. ``docs/file-formats.md`` describes each file."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyg_diffgeo._folders import read_manifest, write_manifest
from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.learn import load
from pyg_diffgeo.learn._objectives import spaced
from pyg_diffgeo.molecules import writers
from pyg_diffgeo.molecules._landscape import Landscape
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules._transition import TransitionPath

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.analysis import Analysis

FORMAT_VERSION = 1
_ARRAYS = ("features.npz", "landscape.npz", "motion.npz")
ENTRIES = ("model", *_ARRAYS, "states", "path.pdb", "path.csv", "report.html", "summary.json")


def read(folder: Path) -> tuple[Any, ...]:
    """The fields of the analysis in a folder."""
    summary = read_manifest(folder / "summary.json", "analysis", FORMAT_VERSION)
    for key in ("format", "format_version", "written_by"):
        summary.pop(key, None)
    try:
        features = dict(np.load(folder / "features.npz", allow_pickle=False))
        arrays = dict(np.load(folder / "landscape.npz", allow_pickle=False))
        if len(features["reduced"]) != summary["frames"]:
            raise ValueError("features.npz has another number of frames than summary.json")
        main = None
        if "path_frames" in arrays:
            frames, energy = arrays["path_frames"], arrays["path_free_energy"]
            main = TransitionPath(frames, energy, arrays.get("path_committor"), arrays["path_map"])
        return load(folder / "model"), features, summary, Landscape.from_arrays(arrays), main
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


def write(analysis: Analysis, folder: Path) -> None:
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
