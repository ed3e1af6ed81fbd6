"""The files of a ``Flexibility``."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.formats import FLEXIBILITY
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.molecules.flex.ensembles import checked_count
from pyg_diffgeo.molecules.flex.findings import is_in_full
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.flex.result import Flexibility

_MOVIES = 3


def check_samples(count: int, name: str, atoms: int) -> None:
    checked_count(count, name, atoms, least=0, most=viewers.MOST_MODELS)


def write(found: Flexibility, folder: Path, samples: int, seed: int, progress: bool) -> None:
    """Into an empty folder."""
    _write_structures(found, folder)
    arrays = {part.name: getattr(found, part.name) for part in fields(Motion)}
    arrays |= {"rmsf": found.rmsf, "b_factors": found.b_factors}
    if is_in_full(found):
        (folder / "movies").mkdir()
        modes = range(min(_MOVIES, len(found.modes)))
        with progress_bar("Response and movies", 1 + len(modes), progress) as advance:
            arrays["response"] = found.response
            advance()
            for mode in modes:
                frames = viewers.within_pdb_columns(found.movie(mode))
                viewers.write_pdb(folder / f"movies/mode_{mode + 1}.pdb", found.molecule, frames)
                advance()
    if found.without is not None:
        arrays["coupling_change"] = found.without.coupling_change
    if samples:
        frames = viewers.within_pdb_columns(found.sample(samples, seed, progress=progress))
        viewers.write_pdb(folder / "samples.pdb", found.molecule, frames)
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
    _write_tables(found, folder)
    drawn = {"samples": samples, "seed": seed} if samples else {}
    FLEXIBILITY.write(folder, found.summary | drawn)


def _write_structures(found: Flexibility, folder: Path) -> None:
    molecule, x = found.molecule, viewers.within_pdb_columns(found.structure)
    remarks = ["B-FACTORS AS IN A CRYSTAL; ANISOU RECORDS AS IN WATER"]
    viewers.write_pdb(
        folder / "structure.pdb", molecule, x, found.ellipsoids, remarks, b_factors=found.b_factors
    )
    remarks = ["THE B COLUMN HOLDS THE RMSF IN ANGSTROM"]
    viewers.write_pdb(folder / "rmsf.pdb", molecule, x, remarks=remarks, b_factors=found.rmsf)
    scale = viewers.tube_range(found.residue_rmsf[found.core])
    viewers.write_tube_script(folder / "tube.pml", "rmsf.pdb", molecule, *scale)
    viewers.write_nmd(folder / "modes.nmd", molecule, found)


def _write_tables(found: Flexibility, folder: Path) -> None:
    labels = residue_columns(found.molecule)

    def table(name: str, rows: np.ndarray, columns: dict[str, Any]) -> None:
        named = [(title, [values[row] for row in rows]) for title, values in labels]
        write_csv(folder / name, [*named, *columns.items()])

    columns = {
        "rmsf_angstrom": _rounded(found.residue_rmsf),
        "b_factor": _rounded(found.residue_b_factors, 2),
        "rmsf_all_atoms": _rounded(found.residue_mobility**0.5),
    }
    if is_in_full(found):
        columns["effectiveness"] = _rounded(found.effectiveness, 6)
        columns["sensitivity"] = _rounded(found.sensitivity, 6)
    if found.plddt is not None:
        columns["plddt"] = _rounded(found.plddt, 2)
    table("residues.csv", np.arange(len(found.residues)), columns)

    if (removal := found.without) is not None:
        columns = {
            "rmsf_with": _rounded(removal.rmsf_with),
            "rmsf_without": _rounded(removal.rmsf_without),
            "rmsf_change": _rounded(removal.rmsf_change),
            "coupling_change_rms": _rounded(removal.residue_coupling_change),
        }
        table("without.csv", removal.residues, columns)

    if found.evidence:

        def joined(name: str) -> np.ndarray:
            parts = (np.broadcast_to(getattr(e, name), e.residues.shape) for e in found.evidence)
            return np.concatenate([*parts])

        columns = {name: joined(name) for name in ("source", "kind")}
        columns |= {name: _rounded(joined(name)) for name in ("observed", "predicted")}
        table("evidence.csv", joined("residues"), columns)


def _rounded(values: np.ndarray, digits: int = 4) -> np.ndarray:
    return values.astype(float).round(digits)
