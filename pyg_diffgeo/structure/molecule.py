"""A molecule's topology (atoms, residues and bonds, without coordinates), and queries on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

from pyg_diffgeo.errors import InputError

AMINO_ACIDS = (
    "ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY", "HIS", "ILE",
    "LEU", "LYS", "MET", "PHE", "PRO", "SER", "THR", "TRP", "TYR", "VAL",
)  # fmt: skip

# Force fields rename a residue for its protonation state, and prefix N or C at a chain's ends.
_PROTONATION_STATES = {
    "ASP": ("ASH", "ASPH", "ASPP"),
    "GLU": ("GLH", "GLUH", "GLUP"),
    "HIS": ("HID", "HIE", "HIP", "HSD", "HSE", "HSP", "HISA", "HISB", "HISD", "HISE", "HISH"),
    "CYS": ("CYX", "CYM", "CYS2", "CYSH"),
    "LYS": ("LYN", "LSN", "LYSH"),
}
_STANDARD_NAMES = {name: acid for acid, names in _PROTONATION_STATES.items() for name in names}
_STANDARD_NAMES |= {prefix + acid: acid for acid in AMINO_ACIDS for prefix in ("", "N", "C")}

TRACE_BOND = 4.3  # Å: consecutive C-alpha atoms are 3.8 apart
_HEAVY_BOND = 1.9  # Å: C–S is 1.82, and heavy atoms that are not bonded are over 2.1 apart
_BOND_TO_HYDROGEN = 1.15  # Å: only hydrogen is this close to an atom all the time
# Å: two hydrogens on one atom are 1.8 apart, so within this distance each has a single partner.
_SURE_BOND = 1.58
_SEARCH_MARGIN = 0.3  # Å by which a bond in the first frame may exceed the limit for its mean


@dataclass(frozen=True, repr=False)
class Molecule:
    """A molecule's topology: its atoms and bonds, without coordinates.

    Only ``elements`` and ``bonds`` are required. Any sequences will do, and are stored as tuples.

    Attributes:
        elements: a symbol for each atom, such as ``"C"``; ``""`` if unknown.
        bonds: pairs of atom numbers, from 0.
        names: atom names, such as ``"CA"``.
        residue_names: each atom's residue name.
        residue_ids: each atom's residue number.
        chains: each atom's chain.
        insertions: each atom's insertion code, such as the A of residue 52A.

    Examples:
        >>> Molecule(["O", "H", "H"], bonds=[(0, 1), (0, 2)])
        Molecule(atoms=3, bonds=2)
    """

    elements: Sequence[str]
    bonds: Sequence[tuple[int, int]]
    names: Sequence[str] = ()
    residue_names: Sequence[str] = ()
    residue_ids: Sequence[int] = ()
    chains: Sequence[str] = ()
    insertions: Sequence[str] = ()

    def __post_init__(self) -> None:
        atoms = len(self.elements)
        elements = tuple(str(symbol).capitalize() for symbol in self.elements)
        object.__setattr__(self, "elements", elements)
        defaults: dict[str, tuple[type, Sequence[Any]]] = {
            "names": (str, self.elements),
            "residue_names": (str, ["UNK"] * atoms),
            "residue_ids": (int, [1] * atoms),
            "chains": (str, ["A"] * atoms),
            "insertions": (str, [""] * atoms),
        }
        for name, (convert, default) in defaults.items():
            values = getattr(self, name)
            if len(values) == 0:
                values = default
            elif len(values) != atoms:
                raise InputError(f"{name} has {len(values)} entries, but there are {atoms} atoms.")
            object.__setattr__(self, name, tuple(map(convert, values)))
        object.__setattr__(self, "bonds", _checked_bonds(self.bonds, atoms))

    def __len__(self) -> int:
        return len(self.elements)

    def __repr__(self) -> str:
        return f"Molecule(atoms={len(self)}, bonds={len(self.bonds)})"

    def take(self, atoms: Iterable[int]) -> Molecule:
        """The molecule made of these atoms, in this order: a selection or a renumbering."""
        order = [int(atom) for atom in atoms]
        new_number = {atom: index for index, atom in enumerate(order)}
        per_atom = [field.name for field in fields(self) if field.name != "bonds"]
        columns = {name: [getattr(self, name)[atom] for atom in order] for name in per_atom}
        bonds = [
            (new_number[a], new_number[b])
            for a, b in self.bonds
            if a in new_number and b in new_number
        ]
        return Molecule(bonds=bonds, **columns)


def _checked_bonds(bonds: Sequence[tuple[int, int]], atoms: int) -> tuple[tuple[int, int], ...]:
    """The bonds in sorted order, each once and with its lower atom number first."""
    pairs = np.asarray(bonds, dtype=np.int64)
    if pairs.size and (
        pairs.shape[1:] != (2,)
        or not 0 <= pairs.min() <= pairs.max() < atoms
        or (pairs[:, 0] == pairs[:, 1]).any()
    ):
        raise InputError(f"bonds must be pairs of different atom numbers from 0 to {atoms - 1}.")
    return tuple(sorted({(min(pair), max(pair)) for pair in pairs.tolist()}))


def adjacency(molecule: Molecule) -> scipy.sparse.csr_matrix:
    """The symmetric matrix ``[atoms, atoms]`` with a 1 for each pair of bonded atoms."""
    pairs = np.array(molecule.bonds, dtype=np.int64).reshape(-1, 2).T
    both_ways = np.concatenate([pairs, pairs[::-1]], 1)
    shape = (len(molecule), len(molecule))
    return scipy.sparse.csr_matrix((np.ones(both_ways.shape[1]), both_ways), shape)


def residues(molecule: Molecule) -> tuple[np.ndarray, np.ndarray]:
    """The index of each atom's residue ``[atoms]``, and each residue's label, such as ``ALA52A``.

    Residues are counted from 0, in the order in which they first appear.
    """
    keys = _residue_keys(molecule)
    index_of = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    labels = [f"{name}{number}{insertion}" for _, name, number, insertion in index_of]
    return np.array([index_of[key] for key in keys]), np.array(labels)


def residue_titles(molecule: Molecule) -> list[str]:
    """For each atom, its residue as a chemist writes it: ``Leu4``, or ``B:Leu4`` among chains."""
    has_several_chains = len(set(molecule.chains)) > 1
    titles = []
    for chain, name, number, insertion in _residue_keys(molecule):
        standard_name = amino_acid(name)
        title = f"{standard_name.capitalize() if standard_name else name}{number}{insertion}"
        titles.append(f"{chain}:{title}" if has_several_chains else title)
    return titles


def _residue_keys(molecule: Molecule) -> list[tuple[str, str, int, str]]:
    """What identifies each atom's residue: its chain, name, number and insertion code."""
    columns = (molecule.chains, molecule.residue_names, molecule.residue_ids, molecule.insertions)
    return list(zip(*columns, strict=True))


def first_atoms(molecule: Molecule) -> np.ndarray:
    """The number of each residue's first atom, in the order of ``residues``."""
    residue, _ = residues(molecule)
    _, first = np.unique(residue, return_index=True)
    return first


def alpha_carbons(molecule: Molecule) -> np.ndarray:
    """The numbers of the atoms that are named CA, other than calcium."""
    is_named_ca = np.array(molecule.names) == "CA"
    return np.flatnonzero(is_named_ca & (np.array(molecule.elements) != "Ca"))


def residue_rmsf(molecule: Molecule, rmsf: np.ndarray) -> np.ndarray:
    """The root mean square fluctuation (RMSF) of each residue, given that of each atom.

    It is that of the C-alpha atom, or the root mean square over the residue's atoms if it has none.
    """
    residue, _ = residues(molecule)
    alpha = alpha_carbons(molecule)
    result = np.sqrt(np.bincount(residue, rmsf**2) / np.bincount(residue)).astype(rmsf.dtype)
    result[residue[alpha]] = rmsf[alpha]
    return result


def heavy_atoms(molecule: Molecule) -> np.ndarray:
    """The numbers of the atoms that are not hydrogen."""
    return np.flatnonzero(np.array(molecule.elements) != "H")


def atom_label(molecule: Molecule, atom: int) -> str:
    """Name an atom in a message: ``CB of ALA 52A in chain B``, or by number without a residue."""
    if molecule.residue_names[atom] == "UNK" and molecule.residue_ids[atom] == 1:
        return f"atom {atom} ({molecule.names[atom] or 'unknown element'})"
    number = f"{molecule.residue_ids[atom]}{molecule.insertions[atom]}"
    residue = f"{molecule.residue_names[atom]} {number} in chain {molecule.chains[atom]}"
    return f"{molecule.names[atom]} of {residue}"


def amino_acid(residue_name: str) -> str | None:
    """The standard name of a force field's residue, or None if it is not an amino acid."""
    return _STANDARD_NAMES.get(residue_name.upper())


def from_coordinates(frames: np.ndarray) -> Molecule:
    """Guess the bonds and hydrogens of unknown atoms from conformations ``[T, atoms, 3]`` in Å.

    Distances are averaged over the frames. If no pair has a chemical bond's length, the atoms are
    taken as the beads of a chain, in order.
    """
    tree = scipy.spatial.cKDTree(frames[0])
    pairs = tree.query_pairs(_HEAVY_BOND + _SEARCH_MARGIN, output_type="ndarray")
    length = np.linalg.norm(frames[:, pairs[:, 0]] - frames[:, pairs[:, 1]], axis=2).mean(0)
    is_hydrogen = _guess_hydrogens(pairs, length, atoms=frames.shape[1])
    longest = np.where(is_hydrogen[pairs].any(1), _BOND_TO_HYDROGEN, _HEAVY_BOND)
    bonds = pairs[length < longest]
    if len(bonds) == 0:
        spacing = np.linalg.norm(np.diff(frames, axis=1), axis=2).mean(0)
        first = np.flatnonzero(spacing < TRACE_BOND)
        bonds = np.stack([first, first + 1], 1)
    return Molecule(np.where(is_hydrogen, "H", "").tolist(), bonds.tolist())


def _guess_hydrogens(pairs: np.ndarray, length: np.ndarray, atoms: int) -> np.ndarray:
    """A mask of the atoms that have a single bond, which is too short for two heavy atoms."""
    is_hydrogen = np.zeros(atoms, bool)
    short_bonds = pairs[length < _BOND_TO_HYDROGEN]
    degree = np.bincount(pairs[length < _SURE_BOND].ravel(), minlength=atoms)
    is_hydrogen[short_bonds[degree[short_bonds] == 1]] = True
    return is_hydrogen
