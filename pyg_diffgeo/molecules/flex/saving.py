"""Writes the folder of a ``Flexibility``. ``docs/file-formats.md`` describes each file."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.formats import FLEXIBILITY
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.molecules.flex.ensembles import checked_count
from pyg_diffgeo.molecules.flex.evidence import Evidence
from pyg_diffgeo.molecules.flex.findings import includes_response
from pyg_diffgeo.molecules.flex.fluctuations import Fluctuations
from pyg_diffgeo.molecules.flex.removal import Removal
from pyg_diffgeo.structure.motion import Motion

_MOVIES = 3


def check_samples(count: int, name: str, atoms: int) -> None:
    """Refuse a number of samples that would not fit in memory or in a PDB file."""
    checked_count(count, name, atoms, least=0, most=viewers.MOST_MODELS)


def write(flex: Fluctuations, folder: Path, samples: int, seed: int, progress: bool) -> None:
    """Write the results, and ``samples`` conformations, into an empty folder."""
    _write_structures(flex, folder)
    arrays = {part.name: getattr(flex, part.name) for part in fields(Motion)}
    arrays |= {"rmsf": flex.rmsf, "b_factors": flex.b_factors}
    if includes_response(flex):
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


def _write_structures(flex: Fluctuations, folder: Path) -> None:
    molecule = flex.molecule
    x = viewers.within_pdb_columns(flex.structure)
    remarks = ["B-FACTORS AS IN A CRYSTAL; ANISOU RECORDS AS IN WATER"]
    viewers.write_pdb(
        folder / "structure.pdb", molecule, x, flex.ellipsoids, remarks, b_factors=flex.b_factors
    )
    remarks = ["THE B COLUMN HOLDS THE RMSF IN ANGSTROM"]
    viewers.write_pdb(folder / "rmsf.pdb", molecule, x, remarks=remarks, b_factors=flex.rmsf)
    scale = viewers.tube_range(flex.residue_rmsf[flex.core])
    viewers.write_tube_script(folder / "tube.pml", "rmsf.pdb", molecule, *scale)
    viewers.write_nmd(folder / "modes.nmd", molecule, flex)


def _write_tables(flex: Fluctuations, folder: Path) -> None:
    labels = residue_columns(flex.molecule)

    def write_table(name: str, rows: np.ndarray, columns: dict[str, Any]) -> None:
        row_labels = [(title, [values[row] for row in rows]) for title, values in labels]
        write_csv(folder / name, [*row_labels, *columns.items()])

    write_table("residues.csv", np.arange(len(flex.residues)), _profile_columns(flex))
    if flex.without is not None:
        write_table("without.csv", flex.without.residues, _removal_columns(flex.without))
    if flex.evidence:
        rows = _joined(flex.evidence, "residues")
        write_table("evidence.csv", rows, _evidence_columns(flex.evidence))


def _profile_columns(flex: Fluctuations) -> dict[str, np.ndarray]:
    columns = {
        "rmsf_angstrom": _rounded(flex.residue_rmsf),
        "b_factor": _rounded(flex.residue_b_factors, digits=2),
        "rmsf_all_atoms": _rounded(flex.residue_mobility**0.5),
    }
    if includes_response(flex):
        columns["effectiveness"] = _rounded(flex.effectiveness, digits=6)
        columns["sensitivity"] = _rounded(flex.sensitivity, digits=6)
    if flex.plddt is not None:
        columns["plddt"] = _rounded(flex.plddt, digits=2)
    return columns


def _removal_columns(removal: Removal) -> dict[str, np.ndarray]:
    return {
        "rmsf_with": _rounded(removal.rmsf_with),
        "rmsf_without": _rounded(removal.rmsf_without),
        "rmsf_change": _rounded(removal.rmsf_change),
        "coupling_change_rms": _rounded(removal.residue_coupling_change),
    }


def _evidence_columns(evidence: list[Evidence]) -> dict[str, np.ndarray]:
    return {
        "source": _joined(evidence, "source"),
        "kind": _joined(evidence, "kind"),
        "observed": _rounded(_joined(evidence, "observed")),
        "predicted": _rounded(_joined(evidence, "predicted")),
    }


def _joined(evidence: list[Evidence], name: str) -> np.ndarray:
    """One attribute of all the evidence, end to end, with an entry for each residue."""
    return np.concatenate(
        [np.broadcast_to(getattr(item, name), item.residues.shape) for item in evidence]
    )


def _rounded(values: np.ndarray, digits: int = 4) -> np.ndarray:
    return values.astype(float).round(digits)
