"""How a molecule moves, predicted from one structure."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo._inputs import as_device, full_precision
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import FLEXIBILITY
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.io.structures import Structure, read_structure
from pyg_diffgeo.io.viewers import write_nmd, write_pdb
from pyg_diffgeo.learn.limits import beyond_range
from pyg_diffgeo.learn.model import LearnedCometric, pretrained
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN
from pyg_diffgeo.series.clock import duration, duration_ps
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.molecule import (
    Molecule,
    first_atoms,
    heavy_atoms,
    residue_rmsf,
    residues,
)
from pyg_diffgeo.structure.motion import Motion, describe_marginal
from pyg_diffgeo.structure.rigid import centered

LAG = "2ns"
_MODES = 10
_MOST_ATOMS, _MOST_RESIDUES = 30_000, 8000
_MOST_UNSELECTED = 8000  # heavy atoms; a larger protein's trace is wanted for its speed
_BACKBONE = {"N", "CA", "C", "O", "OXT"}
_MOBILE = 1.5  # times the median RMSF
_APART = 8.0  # Å between two parts, beyond which neither holds the other


@dataclass(frozen=True, eq=False, repr=False)
class Flexibility(Motion):
    """What :func:`flexibility` found: a ``Motion`` of the fluctuations about the structure, in Å².

    So ``ellipsoids`` are displacement parameters, ``modes`` are the ten softest, and
    ``eigenvalues`` are the variances along them. ``coupling`` is never empty.

    Attributes:
        rmsf: of each selected atom in Å, ``[atoms]``.
        residue_rmsf: of each residue's C-alpha atom, or over its atoms if that is not selected.
        molecule: the selected atoms.
        summary: the content of ``summary.json``.
        b_factors: of each selected atom in Å², as a crystal would show them, ``[atoms]``. They
            are an output of their own, and depend on no lag.
    """

    rmsf: np.ndarray
    residue_rmsf: np.ndarray
    molecule: Molecule
    summary: dict[str, Any]
    b_factors: np.ndarray

    @property
    def residue_b_factors(self) -> np.ndarray:
        """Of each residue's C-alpha atom, or the mean over its atoms if that is not selected."""
        return residue_rmsf(self.molecule, self.b_factors**0.5) ** 2

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, FLEXIBILITY.entries, overwrite) as scratch:
            write(self, scratch)


def flexibility(
    structure: Any,
    select: str | None = None,
    *,
    lag: float | str = LAG,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Flexibility:
    """RMSF, ellipsoids, modes, couplings and B-factors from one structure, by the pretrained Γ_θ.

    Args:
        structure: a PDB or mmCIF file, or an MDAnalysis Universe. Its first model is used.
        select: the atoms, in MDAnalysis syntax; by default the solute's heavy atoms. Their
            residues are taken to be alone in water. Hydrogens move with their nearest heavy atom.
        lag: the time over which motions count, in ps or as text. The covariance of the
            fluctuations is half that of a step of this length, which is lag·Γ.
        device: where the network runs.
        progress: show progress on standard error.
    """
    return predict(checked(structure, select), duration_ps(lag, "lag"), as_device(device), progress)


def checked(file: Any, select: str | None) -> Structure:
    found = read_structure(file, select)
    heavy, count = len(heavy_atoms(found.molecule)), len(residues(found.molecule)[1])
    if heavy < 3:
        raise InputError(f"{found.name} has {heavy} heavy atoms selected. Select at least 3.")
    if heavy > _MOST_ATOMS or count > _MOST_RESIDUES:
        raise LimitError(
            f"{found.name} has {heavy:,} heavy atoms in {count:,} residues, and the limits are "
            f"{_MOST_ATOMS:,} and {_MOST_RESIDUES:,}. Select 'name CA', or fewer chains."
        )
    return found


@torch.no_grad()
def predict(given: Structure, lag: float, device: torch.device, progress: bool) -> Flexibility:
    molecule, pos = _seen(given)
    field, notes = pretrained().to(device).for_molecule(molecule, lag), _loose_parts(pos)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=3)
    x, carrier = torch.from_numpy(given.pos).float(), cKDTree(pos).query(given.pos)[1]
    with progress_bar("Flexibility", 2, progress) as advance:
        frame = torch.from_numpy(pos).float()[None]
        b_factors = _b_factors(field, frame)[carrier]
        gamma = field.cometric(frame) * lag
        advance()
        marginal = Marginal(gamma, torch.from_numpy(carrier), x[None])
        moves = describe_marginal(marginal, given.molecule, x, min(_MODES, 3 * len(x) - 6))
        advance()
    rmsf = np.einsum("aii->a", moves.ellipsoids) ** 0.5
    by_residue = residue_rmsf(given.molecule, rmsf)
    summary = {
        "findings": _findings(moves, by_residue, given.molecule, lag),
        "warnings": beyond_range(molecule, lag) + notes,
        "file": given.name,
        "selection": given.selection,
        "atoms": len(given.molecule),
        "residues": len(moves.residues),
        "lag_ps": lag,
    }
    return Flexibility(
        **vars(moves),
        rmsf=rmsf,
        residue_rmsf=by_residue,
        molecule=given.molecule,
        summary=summary,
        b_factors=b_factors,
    )


@full_precision
def _b_factors(field: LearnedCometric, frame: Tensor) -> np.ndarray:
    assert isinstance(field.backbone, ProteinGNN)
    assert field.molecule is not None
    found = field.backbone.b_factors(centered(frame).to(field.rate.device), field.molecule)
    return found[0].cpu().numpy()


def _seen(given: Structure) -> tuple[Molecule, np.ndarray]:
    """The atoms that the network sees. Side chains say how well a trace is packed."""
    if len(given.heavy) <= _MOST_UNSELECTED and set(given.heavy.names) - _BACKBONE:
        return given.heavy, given.heavy_pos
    heavy = heavy_atoms(given.molecule)
    return given.molecule.take(heavy), given.pos[heavy]


def _loose_parts(pos: np.ndarray) -> list[str]:
    near = cKDTree(pos)
    count = connected_components(near.sparse_distance_matrix(near, _APART))[0]
    return [
        f"The selection falls into {count} parts that are over {_APART:g} Å apart. Their motion "
        "against each other means nothing, and inflates the rest. Select one part at a time."
    ] * (count > 1)


def _findings(moves: Motion, rmsf: np.ndarray, molecule: Molecule, lag: float) -> list[str]:
    chains = np.array(molecule.chains)[first_atoms(molecule)]
    mobile = np.flatnonzero(rmsf > _MOBILE * np.median(rmsf))
    cuts = (np.diff(mobile) > 1) | (chains[mobile[1:]] != chains[mobile[:-1]])
    spans = (
        np.split(mobile, np.flatnonzero(cuts) + 1) if len(mobile) else [np.array([rmsf.argmax()])]
    )
    named = [
        " to ".join(moves.residues[np.unique(span[[0, -1]])])
        + f" in chain {chains[span[0]]}" * (len(set(chains)) > 1)
        + f" ({rmsf[span].max():.1f} Å)"
        for span in sorted(spans, key=lambda span: -rmsf[span].sum())[:5]
    ]
    shares = moves.eigenvalues / np.einsum("aii->", moves.ellipsoids)
    return [
        f"Over {duration(lag, 1.0)}, the median residue has an RMSF of {np.median(rmsf):.2f} Å.",
        f"The most mobile parts, with their peak RMSF: {', '.join(named)}.",
        f"The softest mode holds {shares[0]:.0%} of the variance, and the first {len(shares)} "
        f"hold {shares.sum():.0%}.",
    ]


def write(found: Flexibility, folder: Path) -> None:
    """Into an empty folder."""
    molecule = found.molecule
    sizes = {
        "rmsf_angstrom": found.residue_rmsf.astype(float).round(4),
        "b_factor": found.residue_b_factors.astype(float).round(2),
        "rmsf_all_atoms": np.sqrt(found.residue_mobility, dtype=float).round(4),
    }
    write_csv(folder / "residues.csv", [*residue_columns(molecule), *sizes.items()])
    fits = found.structure.min() > -999 and found.structure.max() < 9999
    x = found.structure - (0 if fits else found.structure.mean(0))
    remarks = ["B-FACTORS AS IN A CRYSTAL; ANISOU RECORDS AS IN WATER"]
    write_pdb(
        folder / "structure.pdb", molecule, x, found.ellipsoids, remarks, b_factors=found.b_factors
    )
    write_nmd(folder / "modes.nmd", molecule, found)
    arrays = {part.name: getattr(found, part.name) for part in fields(Motion)}
    arrays |= {"rmsf": found.rmsf, "b_factors": found.b_factors}
    np.savez(folder / "motion.npz", allow_pickle=False, **arrays)
    FLEXIBILITY.write(folder, found.summary)
