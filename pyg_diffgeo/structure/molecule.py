"""What a molecule is, apart from where its atoms are."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

from pyg_diffgeo.errors import InputError


@dataclass(frozen=True, repr=False)
class Molecule:
    """Atoms and bonds. Only ``elements`` and ``bonds`` are required; any sequences will do.

    Attributes:
        elements: a symbol for each atom, such as ``"C"``; ``""`` if unknown.
        bonds: pairs of atom numbers, from 0.
        names: atom names, such as ``"CA"``.
        residue_names: each atom's residue name.
        residue_ids: each atom's residue number.
        chains: each atom's chain.
        insertions: each atom's insertion code, such as the A of residue 52A.

    Example:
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
        put = functools.partial(object.__setattr__, self)
        put("elements", tuple(str(symbol).capitalize() for symbol in self.elements))
        defaults: dict[str, tuple[type, Sequence[Any]]] = {
            "names": (str, self.elements),
            "residue_names": (str, ["UNK"] * atoms),
            "residue_ids": (int, [1] * atoms),
            "chains": (str, ["A"] * atoms),
            "insertions": (str, [""] * atoms),
        }
        for name, (kind, default) in defaults.items():
            values = getattr(self, name)
            if len(values) not in (0, atoms):
                raise InputError(f"{name} has {len(values)} entries, but there are {atoms} atoms.")
            put(name, tuple(map(kind, values if len(values) else default)))
        pairs = np.asarray(self.bonds, dtype=np.int64)
        if pairs.size and (
            pairs.shape[1:] != (2,)
            or not 0 <= pairs.min() <= pairs.max() < atoms
            or (pairs[:, 0] == pairs[:, 1]).any()
        ):
            raise InputError(
                f"bonds must be pairs of different atom numbers from 0 to {atoms - 1}."
            )
        put("bonds", tuple(sorted({(min(pair), max(pair)) for pair in pairs.tolist()})))

    def __len__(self) -> int:
        return len(self.elements)

    def __repr__(self) -> str:
        return f"Molecule(atoms={len(self)}, bonds={len(self.bonds)})"

    def take(self, atoms: Iterable[int]) -> Molecule:
        """The molecule made of these atoms, in this order: a selection or a renumbering."""
        order = [int(atom) for atom in atoms]
        place = {atom: index for index, atom in enumerate(order)}
        names = [column.name for column in fields(self) if column.name != "bonds"]
        columns = {name: [getattr(self, name)[atom] for atom in order] for name in names}
        bonds = [(place[a], place[b]) for a, b in self.bonds if a in place and b in place]
        return Molecule(bonds=bonds, **columns)


def adjacency(molecule: Molecule) -> scipy.sparse.csr_matrix:
    """The symmetric matrix with a 1 for each pair of bonded atoms."""
    pairs = np.array(molecule.bonds, dtype=np.int64).reshape(-1, 2).T
    both_ways = np.concatenate([pairs, pairs[::-1]], 1)
    return scipy.sparse.csr_matrix((np.ones(both_ways.shape[1]), both_ways), (len(molecule),) * 2)


def residues(molecule: Molecule) -> tuple[np.ndarray, np.ndarray]:
    """The number from 0 of each atom's residue, and a label for each residue."""
    keys = list(
        zip(
            molecule.chains,
            molecule.residue_names,
            molecule.residue_ids,
            molecule.insertions,
            strict=True,
        )
    )
    places = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    labels = [f"{name}{number}{code}" for _, name, number, code in places]
    return np.array([places[key] for key in keys]), np.array(labels)


def residue_titles(molecule: Molecule) -> list[str]:
    """For each atom, its residue as a chemist writes it: ``Leu4``, or ``B:Leu4`` among chains."""
    several = len(set(molecule.chains)) > 1
    columns = molecule.chains, molecule.residue_names, molecule.residue_ids, molecule.insertions
    return [
        f"{chain}:" * several + f"{(amino_acid(name) or '').capitalize() or name}{number}{code}"
        for chain, name, number, code in zip(*columns, strict=True)
    ]


def first_atoms(molecule: Molecule) -> np.ndarray:
    """One of each residue, in the order of ``residues``."""
    return np.unique(residues(molecule)[0], return_index=True)[1]


def alpha_carbons(molecule: Molecule) -> np.ndarray:
    return np.flatnonzero(
        (np.array(molecule.names) == "CA") & (np.array(molecule.elements) != "Ca")
    )


def residue_rmsf(molecule: Molecule, rmsf: np.ndarray) -> np.ndarray:
    """That of each residue's C-alpha atom, or over its atoms if it has none."""
    owner, alpha = residues(molecule)[0], alpha_carbons(molecule)
    result = np.sqrt(np.bincount(owner, rmsf**2) / np.bincount(owner)).astype(rmsf.dtype)
    result[owner[alpha]] = rmsf[alpha]
    return result


def heavy_atoms(molecule: Molecule) -> np.ndarray:
    return np.flatnonzero(np.array(molecule.elements) != "H")


def atom_label(molecule: Molecule, atom: int) -> str:
    """For messages: ``CB of ALA 52A in chain B``, or the atom's number if it has no residue."""
    if molecule.residue_names[atom] == "UNK" and molecule.residue_ids[atom] == 1:
        return f"atom {atom} ({molecule.names[atom] or 'unknown element'})"
    number = f"{molecule.residue_ids[atom]}{molecule.insertions[atom]}"
    residue = f"{molecule.residue_names[atom]} {number} in chain {molecule.chains[atom]}"
    return f"{molecule.names[atom]} of {residue}"


AMINO_ACIDS = (
    "ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY", "HIS", "ILE",
    "LEU", "LYS", "MET", "PHE", "PRO", "SER", "THR", "TRP", "TYR", "VAL",
)  # fmt: skip

_PROTONATION_STATES = {
    "ASP": ("ASH", "ASPH", "ASPP"),
    "GLU": ("GLH", "GLUH", "GLUP"),
    "HIS": ("HID", "HIE", "HIP", "HSD", "HSE", "HSP", "HISA", "HISB", "HISD", "HISE", "HISH"),
    "CYS": ("CYX", "CYM", "CYS2", "CYSH"),
    "LYS": ("LYN", "LSN", "LYSH"),
}
_STANDARD = {name: acid for acid, names in _PROTONATION_STATES.items() for name in names}
_STANDARD |= {end + acid: acid for acid in AMINO_ACIDS for end in ("", "N", "C")}


def amino_acid(residue_name: str) -> str | None:
    """The standard name of a force field's residue, or None if it is no amino acid."""
    return _STANDARD.get(residue_name.upper())


_HEAVY_BOND = 1.9  # Å: C–S is 1.82, and heavy atoms that are not bonded are over 2.1 apart
_HYDROGEN_BOND = 1.15  # Å: only hydrogen is this close to an atom all the time
TRACE_BOND = 4.3  # Å: consecutive C-alpha atoms are 3.8 apart


def from_coordinates(frames: np.ndarray) -> Molecule:
    """Bonds read from conformations ``[T, atoms, 3]`` in Å, for atoms of unknown elements.

    Atoms with no partner at a chemical bond's length are taken as beads of a chain, in order.
    """
    atoms = frames.shape[1]
    pairs = scipy.spatial.cKDTree(frames[0]).query_pairs(_HEAVY_BOND + 0.3, output_type="ndarray")
    length = np.linalg.norm(frames[:, pairs[:, 0]] - frames[:, pairs[:, 1]], axis=2).mean(0)
    hydrogen = np.zeros(atoms, bool)
    short = pairs[length < _HYDROGEN_BOND]
    if len(short):  # hydrogens sit 1.8 Å from each other, so leave out what only they could join
        heavy_degree = np.bincount(pairs[length < 1.58].ravel(), minlength=atoms)
        hydrogen[short[heavy_degree[short] == 1]] = True
    bonds = pairs[length < np.where(hydrogen[pairs].any(1), _HYDROGEN_BOND, _HEAVY_BOND)]
    if len(bonds) == 0:
        spacing = np.linalg.norm(np.diff(frames, axis=1), axis=2).mean(0)
        first = np.flatnonzero(spacing < TRACE_BOND)
        bonds = np.stack([first, first + 1], 1)
    return Molecule(np.where(hydrogen, "H", "").tolist(), bonds.tolist())
