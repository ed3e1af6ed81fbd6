"""Writes the folder of an analysis. ``docs/file-formats.md`` describes each file."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import sampling_factor
from pyg_diffgeo.molecules._motion import motions
from pyg_diffgeo.molecules.analysis.layout import MOTION_ARRAYS, PATH_PREFIXES
from pyg_diffgeo.molecules.analysis.surfaces import Surface
from pyg_diffgeo.molecules.ligands.poses import Ligand
from pyg_diffgeo.molecules.records import Results, TransitionPath
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf

_PATH_MOTIONS = 9  # steps of the path at which Γ_θ is described, unless the molecule is large
_PATH_ATOMS = 20_000  # in all of those
_LEAST_MOTIONS = 3


class Writable(Protocol):
    """What the writer needs of an ``Analysis``, beside its typed results."""

    @property
    def model(self) -> LearnedCometric | None: ...
    @property
    def molecule(self) -> Molecule | None: ...
    @property
    def features(self) -> dict[str, np.ndarray]: ...
    @property
    def summary(self) -> dict[str, Any]: ...
    @property
    def main_path(self) -> TransitionPath | None: ...
    def surface(self, x: str, y: str | None) -> Surface: ...


def write(analysis: Writable, results: Results, folder: Path) -> None:
    """Write an analysis into an empty folder."""
    model = analysis.model
    molecule = analysis.molecule
    study = results.study
    if model is not None:
        model.save(folder / "model")
    write_paths(results, [route.path for route in results.routes], folder)
    if molecule is not None:
        _write_rmsf(study.reference.rmsf, molecule, folder)
        _write_states(results, model, molecule, folder / "states")
        if model is not None:
            _write_motions(results, analysis.main_path, model, molecule, folder)
        _write_poses(study.ligands, molecule, folder / "poses")
    _write_surfaces(analysis, study.settings.surfaces, folder / "surfaces")
    if study.umbrella is not None:
        _write_umbrella(study.umbrella, folder / "umbrella")
    np.savez(folder / "features.npz", allow_pickle=False, **analysis.features)
    arrays = _landscape(results, with_molecule=model is None)
    np.savez(folder / "landscape.npz", allow_pickle=False, **arrays)
    ANALYSIS.write(folder, analysis.summary)


def write_paths(results: Results, paths: list[TransitionPath], folder: Path) -> None:
    """Write each path's profile as CSV, and a molecule's frames as PDB.

    The first path is named ``path``, and the others go into the folder ``channels``.
    """
    molecule = results.study.reference.molecule
    for number, path in enumerate(paths, 1):
        stem = folder / "path" if number == 1 else folder / "channels" / f"path_{number}"
        stem.parent.mkdir(exist_ok=True)
        table = [("free_energy_kT", path.free_energy)]
        if path.committor is not None:
            table.append(("committor", path.committor))
        if molecule is None:
            table += zip(results.study.settings.columns, path.frames.T, strict=True)
        else:
            remarks = [
                " ".join(f"{name}={values[step]:.3f}" for name, values in table)
                for step in range(len(path.frames))
            ]
            viewers.write_pdb(f"{stem}.pdb", molecule, path.frames, remarks=remarks)
        write_csv(stem.with_suffix(".csv"), table)


def _landscape(results: Results, *, with_molecule: bool) -> dict[str, np.ndarray]:
    """The arrays of ``landscape.npz``: all that the other commands need beside the summary."""
    study = results.study
    ensemble = study.ensemble
    parts: list[tuple[str, Any]] = [
        ("", study.reference),
        ("", study.reference.projection),
        ("", ensemble.microstates),
        ("diffusion_", ensemble.diffusion),
        ("windows_", ensemble.windows),
        ("network_", results.fit.network),
        ("molecule_", study.reference.molecule if with_molecule else None),
        *zip(PATH_PREFIXES, (route.path for route in results.routes), strict=False),
        *((f"ligand{number}_", ligand.sites) for number, ligand in enumerate(study.ligands)),
    ]
    arrays = {name: x for prefix, item in parts for name, x in _as_arrays(item, prefix).items()}
    for number, ligand in enumerate(study.ligands):
        arrays[f"ligand{number}_structures"] = np.array([pose.structure for pose in ligand.poses])
    return arrays | {
        "modes": study.estimator.processes.eigenvectors,
        "memberships": results.fit.assignment.coefficients,
        "sample_index": ensemble.sample,
        "linear": np.array(ensemble.linear),
        "run_order": ensemble.runs.order,
        "usable": ensemble.runs.usable,
    }


def _as_arrays(item: Any, prefix: str) -> dict[str, np.ndarray]:
    """A dataclass's arrays, floats and flags, or a molecule's tuples, as ``prefix`` + name."""
    if item is None:
        return {}
    kinds = tuple if isinstance(item, Molecule) else np.ndarray | float | bool
    values = {part.name: getattr(item, part.name) for part in fields(item)}
    return {prefix + name: np.asarray(x) for name, x in values.items() if isinstance(x, kinds)}


def _write_surfaces(analysis: Writable, surfaces: list[list[str]], folder: Path) -> None:
    for number, names in enumerate(surfaces, 1):
        surface = analysis.surface(names[0], names[1] if len(names) > 1 else None)
        grid = (axis.ravel() for axis in np.meshgrid(*surface.centers, indexing="ij"))
        folder.mkdir(exist_ok=True)
        columns = *zip(names, grid, strict=True), ("free_energy_kT", surface.free_energy.ravel())
        write_csv(folder / f"surface_{number}.csv", columns)


def _write_umbrella(umbrella: Umbrella, folder: Path) -> None:
    folder.mkdir()
    for number, profile in enumerate(umbrella.profiles, 1):
        columns = [(profile.coordinate, profile.centers), ("free_energy_kT", profile.free_energy)]
        columns += zip(("low_kT", "high_kT"), profile.intervals.T, strict=True)
        write_csv(folder / f"profile_{number}.csv", columns)
    windows = umbrella.windows
    table: list[tuple[str, Any]] = [("files", [" ".join(window.files) for window in windows])]
    for name in dict.fromkeys(name for window in windows for name in window.centers):
        table.append((f"center_{name}", [window.centers.get(name, np.nan) for window in windows]))
        table.append((f"k_{name}", [window.force_constants.get(name, 0.0) for window in windows]))
    table.append(("frames", [window.frames for window in windows]))
    table.append(("free_energy_kT", [window.free_energy for window in windows]))
    bounds = np.array([window.free_energy_interval for window in windows])
    table += zip(("low_kT", "high_kT"), bounds.T, strict=True)
    table += [(f"overlap_{number}", column) for number, column in enumerate(umbrella.overlap.T)]
    write_csv(folder / "windows.csv", table)


def _write_poses(ligands: tuple[Ligand, ...], molecule: Molecule, folder: Path) -> None:
    for kind, ligand in enumerate(ligands):
        for number, pose in enumerate(ligand.poses):
            folder.mkdir(exist_ok=True)
            viewers.write_pdb(folder / f"ligand_{kind}_pose_{number}.pdb", molecule, pose.structure)


def _write_rmsf(rmsf: np.ndarray | None, molecule: Molecule, folder: Path) -> None:
    if rmsf is not None:
        column = "rmsf_angstrom", residue_rmsf(molecule, rmsf).round(4)
        write_csv(folder / "rmsf.csv", [*residue_columns(molecule), column])


def _write_states(
    results: Results, model: LearnedCometric | None, molecule: Molecule, folder: Path
) -> None:
    """Write each state's structures, and with a Γ_θ also its ellipsoids and soft modes."""
    folder.mkdir()
    for state, rows in enumerate(results.structures):
        stem = folder / f"state_{state}"
        structures = results.study.reference.sample[rows]
        viewers.write_pdb(f"{stem}_frames.pdb", molecule, structures)
        if model is None:
            viewers.write_pdb(f"{stem}.pdb", molecule, structures[0])
            continue
        motion = results.motions[state]
        info = model.info
        time = info["t"] if info["objective"] == "rmm" else info["lag"] * (info["dt"] or 1)
        step_covariances = 2 * time * motion.ellipsoids
        viewers.write_pdb(f"{stem}.pdb", molecule, motion.structure, step_covariances)
        viewers.write_nmd(f"{stem}.nmd", molecule, motion)


def _write_motions(
    results: Results,
    main_path: TransitionPath | None,
    model: LearnedCometric,
    molecule: Molecule,
    folder: Path,
) -> None:
    """Write ``motion.npz``: Γ_θ in each state, and at some steps of the main path."""
    groups = {"state": list(results.motions)}
    if main_path is not None:
        frames = main_path.frames.astype(np.float32)
        count = np.clip(
            sampling_factor(model) * _PATH_ATOMS // len(molecule), _LEAST_MOTIONS, _PATH_MOTIONS
        )
        groups["path"] = motions(model, list(frames[spaced(len(frames), int(count))]))
    arrays = {
        f"{kind}_{name}": np.stack([getattr(motion, name) for motion in group])
        for kind, group in groups.items()
        for name in MOTION_ARRAYS
    }
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
