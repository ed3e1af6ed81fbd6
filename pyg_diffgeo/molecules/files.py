"""The folder of an analysis. ``docs/file-formats.md`` describes each file."""

from __future__ import annotations

import zipfile
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.formats import ANALYSIS, FEATURE_ARRAYS, MOBILITY_ARRAYS
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.kinetics.cells import Cells
from pyg_diffgeo.kinetics.dynamics import Diffusion
from pyg_diffgeo.kinetics.landscape import Landscape
from pyg_diffgeo.kinetics.rates import Network
from pyg_diffgeo.learn import load
from pyg_diffgeo.molecules._atlas import Atlas, TransitionPath
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules._projection import Projection
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.analysis import Analysis

Arrays = dict[str, np.ndarray]
_MOTION = [part.name for part in fields(Motion)]
_PATHS = ("path_", "path2_", "path3_")


def _packed(item: Any, prefix: str = "") -> Arrays:
    """The fields of a dataclass that are no further objects, and are not None."""
    kinds = (
        np.ndarray | float | bool | tuple
        if isinstance(item, Molecule)
        else np.ndarray | float | bool
    )
    parts = {} if item is None else vars(item)
    return {prefix + name: np.asarray(x) for name, x in parts.items() if isinstance(x, kinds)}


def _unpacked(kind: type, stored: Arrays, prefix: str = "", **given: Any) -> Any:
    """None if a prefixed one was not stored."""
    found = {
        part.name: stored[prefix + part.name]
        for part in fields(kind)
        if prefix + part.name in stored
    }
    found = {name: x if x.ndim else x.item() for name, x in found.items()}
    return kind(**given | found) if found or not prefix else None


def read(folder: Path) -> tuple[Any, ...]:
    """The fields of the analysis in a folder."""
    summary = ANALYSIS.read(folder)
    model = summary["units"] and load(folder / "model")
    try:
        features, stored = (dict(np.load(folder / f"{n}.npz")) for n in ("features", "landscape"))
        names = FEATURE_ARRAYS.split() + (MOBILITY_ARRAYS.split() if model else [])
        if any(len(features[name]) != summary["frames"] for name in names):
            raise ValueError("features.npz has another number of frames than summary.json")
        cells, diffusion = _unpacked(Cells, stored), _unpacked(Diffusion, stored, "diffusion_")
        network = _unpacked(Network, stored, "network_")
        if bool(diffusion) != bool(summary["prediction"]) or bool(network) != bool(
            summary["rates"]
        ):
            raise ValueError("landscape.npz lacks the rates that summary.json has")
        main, *others = (_unpacked(TransitionPath, stored, each, committor=None) for each in _PATHS)
        kept = _unpacked(
            Atlas,
            stored,
            landscape=_unpacked(Landscape, stored, cells=cells, diffusion=diffusion),
            projection=_unpacked(Projection, stored),
            molecule=model.molecule if model else _unpacked(Molecule, stored, "molecule_"),
            network=network,
            other_paths=tuple(filter(None, others)),
        )
        if model and model.molecule is not None:
            moves = np.load(folder / "motion.npz")
            states = zip(*(moves[f"state_{name}"] for name in _MOTION), strict=True)
            kept.motions.update(enumerate(Motion(*state) for state in states))
        return model, features, summary, kept, main
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise FormatError(
            f"The analysis in {folder} is damaged ({error!r}). Restore it from a copy."
        ) from error


def write_paths(analysis: Analysis, paths: list[TransitionPath], folder: Path) -> None:
    """``path.csv`` with the profile, and for a molecule ``path.pdb``; the next in ``channels``."""
    for number, path in enumerate(paths, 1):
        stem = folder / "path" if number == 1 else folder / "channels" / f"path_{number}"
        stem.parent.mkdir(exist_ok=True)
        table = [("free_energy_kT", path.free_energy)]
        table += [("committor", path.committor)] if path.committor is not None else []
        if analysis.molecule is None:
            table += zip(analysis.summary["columns"], path.frames.T, strict=True)
        else:
            remarks = [
                " ".join(f"{name}={values[i]:.3f}" for name, values in table)
                for i in range(len(path.frames))
            ]
            viewers.write_pdb(f"{stem}.pdb", analysis.molecule, path.frames, remarks=remarks)
        write_csv(stem.with_suffix(".csv"), table)


def write(analysis: Analysis, folder: Path) -> None:
    """Write an analysis into an empty folder."""
    model, main, kept = analysis.model, analysis.main_path, analysis._atlas
    paths = [] if main is None else [main, *kept.other_paths]
    parts: list[tuple[str, Any]] = [
        ("", item) for item in (kept, kept.landscape, kept.landscape.cells, kept.projection)
    ]
    parts += [("diffusion_", kept.landscape.diffusion), ("network_", kept.network)]
    parts += [("molecule_", None if model else kept.molecule), *zip(_PATHS, paths, strict=False)]
    arrays = {name: x for prefix, item in parts for name, x in _packed(item, prefix).items()}
    if model is not None:
        model.save(folder / "model")
    write_paths(analysis, paths, folder)
    if analysis.molecule is not None:
        _write_structures(analysis, analysis.molecule, folder)
    _write_surfaces(analysis, folder / "surfaces")
    np.savez(folder / "features.npz", allow_pickle=False, **analysis.features)
    np.savez(folder / "landscape.npz", allow_pickle=False, **arrays)
    ANALYSIS.write(folder, analysis.summary)


def _write_surfaces(analysis: Analysis, folder: Path) -> None:
    for number, names in enumerate(analysis.summary["surfaces"], 1):
        found = analysis.surface(*names)
        grid = (axis.ravel() for axis in np.meshgrid(*found.centers, indexing="ij"))
        folder.mkdir(exist_ok=True)
        columns = *zip(names, grid, strict=True), ("free_energy_kT", found.free_energy.ravel())
        write_csv(folder / f"surface_{number}.csv", columns)


def _write_structures(analysis: Analysis, molecule: Molecule, folder: Path) -> None:
    model, states = analysis.model, range(len(analysis.summary["states"]))
    (folder / "states").mkdir()
    if analysis.rmsf is not None:
        rmsf = "rmsf_angstrom", residue_rmsf(molecule, analysis.rmsf).round(4)
        write_csv(folder / "rmsf.csv", [*residue_columns(molecule), rmsf])
    for state in states:
        stem, structures = folder / "states" / f"state_{state}", analysis.structures(state)
        viewers.write_pdb(f"{stem}_frames.pdb", molecule, structures)
        if model is None:
            viewers.write_pdb(f"{stem}.pdb", molecule, structures[0])
            continue
        moves, info = analysis.motion(state), model.info
        time = info["t"] if info["objective"] == "rmm" else info["lag"] * (info["dt"] or 1)
        viewers.write_pdb(f"{stem}.pdb", molecule, moves.structure, 2 * time * moves.ellipsoids)
        viewers.write_nmd(f"{stem}.nmd", molecule, moves)
    if model is None:
        return
    groups = {"state": [*map(analysis.motion, states)]}
    if analysis.main_path is not None:
        frames = analysis.main_path.frames.astype(np.float32)
        groups["path"] = [motion(model, frames[step]) for step in spaced(len(frames), 9)]
    arrays = {
        f"{kind}_{name}": np.stack([vars(m)[name] for m in group])
        for kind, group in groups.items()
        for name in _MOTION
    }
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
