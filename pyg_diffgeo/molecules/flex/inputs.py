"""Reads and checks all the input of ``flexibility``, before the network runs.

The user selects the atoms to report on. The network may see others: the *seen* atoms are heavy
atoms only, and include side chains that were not selected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.io.structures import Atoms, Structure, read_structure
from pyg_diffgeo.molecules.flex.confidence import confident_atoms, plddt
from pyg_diffgeo.molecules.flex.observations import Observation, in_other_file, in_own_file
from pyg_diffgeo.structure.molecule import heavy_atoms, residues

_LEAST_ATOMS = 3
_MOST_ATOMS = 30_000
_MOST_RESIDUES = 8000
_MOST_UNSELECTED = 8000  # heavy atoms; a larger protein's trace is wanted for its speed
_BACKBONE = {"N", "CA", "C", "O", "OXT"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of ``flexibility`` that say what to read."""

    select: str | None
    without: str | None
    against: Sequence[Any]
    top: Any
    assembly: bool


@dataclass(frozen=True)
class Remainder:
    """The atoms that are left once a part is taken away.

    Attributes:
        selection: the part that is taken away.
        atoms: the indices of those left among the selected atoms.
        seen: their indices among the atoms that the network sees.
    """

    selection: str
    atoms: np.ndarray
    seen: np.ndarray


@dataclass(frozen=True)
class Request:
    """One structure, and what is asked of it.

    Attributes:
        seen: the atoms that the network sees.
        confidence: each residue's confidence (pLDDT), if the structure is a predicted one.
        core: a mask of the selected atoms that have no low pLDDT.
        remainder: what is left by ``without``.
        observations: the evidence to set the prediction against.
    """

    structure: Structure
    seen: Atoms
    confidence: np.ndarray | None
    core: np.ndarray
    remainder: Remainder | None
    observations: list[Observation]

    @property
    def seen_core(self) -> np.ndarray:
        """A mask of the seen atoms that have no low pLDDT."""
        residue = self.structure.universe.atoms.resindices
        return ~np.isin(residue[self.seen.rows], residue[self.structure.atoms.rows[~self.core]])


def read_request(file: Any, options: Options, progress: bool) -> Request:
    """Read a structure, and the files that it is to be compared with."""
    structure = read_structure(file, options.select, options.assembly)
    check_limits(structure.atoms, structure.name)
    confidence = plddt(structure.atoms)
    core = confident_atoms(structure.atoms, confidence)
    seen = _seen_atoms(structure)
    remainder = None
    if options.without is not None:
        remainder = _remainder(structure, seen, core, options.without)
    observations = in_own_file(structure, core, is_predicted=confidence is not None)
    top = structure.universe if options.top is None else options.top
    for other in options.against:
        observations += in_other_file(other, top, structure, core, progress)
    return Request(structure, seen, confidence, core, remainder, observations)


def check_limits(atoms: Atoms, name: str) -> None:
    """Refuse a selection that is too small or too large for the network."""
    heavy = len(heavy_atoms(atoms.molecule))
    count = len(residues(atoms.molecule)[1])
    if heavy < _LEAST_ATOMS:
        raise InputError(f"{name} has {heavy} heavy atoms selected. Select at least 3.")
    if heavy > _MOST_ATOMS or count > _MOST_RESIDUES:
        raise LimitError(
            f"{name} has {heavy:,} heavy atoms in {count:,} residues, and the limits are "
            f"{_MOST_ATOMS:,} and {_MOST_RESIDUES:,}. Select 'name CA', or fewer chains."
        )


def _seen_atoms(structure: Structure) -> Atoms:
    """The atoms for the network. Side chains show the packing, so it sees unselected ones too."""
    heavy = structure.heavy
    if len(heavy) <= _MOST_UNSELECTED and set(heavy.molecule.names) - _BACKBONE:
        return heavy
    return structure.atoms.take(heavy_atoms(structure.atoms.molecule))


def _remainder(structure: Structure, seen: Atoms, core: np.ndarray, without: str) -> Remainder:
    removed = structure.rows_of(without)
    rows = structure.atoms.rows
    stays = ~np.isin(rows, removed)
    residue = structure.universe.atoms.resindices
    stays_seen = ~np.isin(seen.rows, removed) & np.isin(residue[seen.rows], residue[rows[stays]])
    if stays_seen.all():
        raise InputError(
            f"--without {without!r} matches {len(removed)} atoms of {structure.name}, and none of "
            f"the selected heavy atoms. {structure.selection} Name some of these, or add what you "
            "want to take away to --select."
        )
    if (stays & core)[heavy_atoms(structure.atoms.molecule)].sum() < _LEAST_ATOMS:
        raise InputError(
            f"--without {without!r} leaves nothing of {structure.name} to compare. Name only the "
            "part to take away, such as 'resname ATP' or 'chainID B'."
        )
    return Remainder(without, np.flatnonzero(stays), np.flatnonzero(stays_seen))
