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


def write(flex: Flexibility, folder: Path, samples: int, seed: int, progress: bool) -> None:
    """Into an empty folder."""
    _write_structures(flex, folder)
    arrays = {part.name: getattr(flex, part.name) for part in fields(Motion)}
    arrays |= {"rmsf": flex.rmsf, "b_factors": flex.b_factors}
    if is_in_full(flex):
        (folder / "movies").mkdir()
        modes = range(min(_MOVIES, len(flex.modes)))
        with progress_bar("Response and movies", 1 + len(modes), progress) as advance:
            arrays["response"] = flex.response
            advance()
            for mode in modes:
                frames = viewers.within_pdb_columns(flex.movie(mode))
                viewers.write_pdb(folder / f"movies/mode_{mode + 1}.pdb", flex.molecule, frames)
                advance()
    if flex.without is not None:
        arrays["coupling_change"] = flex.without.coupling_change
    if samples:
        frames = viewers.within_pdb_columns(flex.sample(samples, seed, progress=progress))
        viewers.write_pdb(folder / "samples.pdb", flex.molecule, frames)
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
    _write_tables(flex, folder)
    drawn = {"samples": samples, "seed": seed} if samples else {}
    FLEXIBILITY.write(folder, flex.summary | drawn)


def _write_structures(flex: Flexibility, folder: Path) -> None:
    molecule, x = flex.molecule, viewers.within_pdb_columns(flex.structure)
    remarks = ["B-FACTORS AS IN A CRYSTAL; ANISOU RECORDS AS IN WATER"]
    viewers.write_pdb(
        folder / "structure.pdb", molecule, x, flex.ellipsoids, remarks, b_factors=flex.b_factors
    )
    remarks = ["THE B COLUMN HOLDS THE RMSF IN ANGSTROM"]
    viewers.write_pdb(folder / "rmsf.pdb", molecule, x, remarks=remarks, b_factors=flex.rmsf)
    scale = viewers.tube_range(flex.residue_rmsf[flex.core])
    viewers.write_tube_script(folder / "tube.pml", "rmsf.pdb", molecule, *scale)
    viewers.write_nmd(folder / "modes.nmd", molecule, flex)


def _write_tables(flex: Flexibility, folder: Path) -> None:
    labels = residue_columns(flex.molecule)

    def table(name: str, rows: np.ndarray, columns: dict[str, Any]) -> None:
        named = [(title, [values[row] for row in rows]) for title, values in labels]
        write_csv(folder / name, [*named, *columns.items()])

    columns = {
        "rmsf_angstrom": _rounded(flex.residue_rmsf),
        "b_factor": _rounded(flex.residue_b_factors, 2),
        "rmsf_all_atoms": _rounded(flex.residue_mobility**0.5),
    }
    if is_in_full(flex):
        columns["effectiveness"] = _rounded(flex.effectiveness, 6)
        columns["sensitivity"] = _rounded(flex.sensitivity, 6)
    if flex.plddt is not None:
        columns["plddt"] = _rounded(flex.plddt, 2)
    table("residues.csv", np.arange(len(flex.residues)), columns)

    if (removal := flex.without) is not None:
        columns = {
            "rmsf_with": _rounded(removal.rmsf_with),
            "rmsf_without": _rounded(removal.rmsf_without),
            "rmsf_change": _rounded(removal.rmsf_change),
            "coupling_change_rms": _rounded(removal.residue_coupling_change),
        }
        table("without.csv", removal.residues, columns)

    if flex.evidence:

        def joined(name: str) -> np.ndarray:
            parts = (np.broadcast_to(getattr(e, name), e.residues.shape) for e in flex.evidence)
            return np.concatenate([*parts])

        columns = {name: joined(name) for name in ("source", "kind")}
        columns |= {name: _rounded(joined(name)) for name in ("observed", "predicted")}
        table("evidence.csv", joined("residues"), columns)


def _rounded(values: np.ndarray, digits: int = 4) -> np.ndarray:
    return values.astype(float).round(digits)
