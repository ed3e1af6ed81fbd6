"""Reads the two structures of a morph, and matches their residues and atoms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.structures import Atoms, read_structure
from pyg_diffgeo.molecules._residue_names import ResidueNames, shortened
from pyg_diffgeo.molecules.flex.inputs import check_limits
from pyg_diffgeo.structure.molecule import (
    Molecule,
    alpha_carbons,
    amino_acid,
    first_atoms,
    heavy_atoms,
    residues,
)
from pyg_diffgeo.structure.repair.restraints import torsion_angles, wrapped
from pyg_diffgeo.structure.sequences import match_residues
from pyg_diffgeo.structure.trace import are_linked

_LEAST_RESIDUES = 4  # fewer have no shape to change
_SITE = 8.0  # Å from a ligand to the C-alpha atoms that line its site
_SAME_SITE = 0.25  # the Jaccard index of two sites' residues, above which they are one site
_IN_ANY_RESIDUE = {"N", "CA", "C", "O", "OXT", "CB"}
_OTHER_NAMES = {"OT1": "O", "OC1": "O", "OT2": "OXT", "OC2": "OXT"}  # as force fields have them
# Files name some pairs of atoms either way round. Each entry holds a torsion that ends in one of
# the pair and shows which way, and then the other atom.
_SYMMETRIC_ATOMS = {
    "ARG": ("CD", "NE", "CZ", "NH1", "NH2"),
    "LEU": ("CD2", "CB", "CG", "CD1", "CD2"),
    "VAL": ("CG2", "CA", "CB", "CG1", "CG2"),
}


@dataclass(frozen=True)
class Ends:
    """Two conformations of one molecule.

    Attributes:
        molecule: the shared atoms, named as the start has them, with the bonds that both have.
        pos: ``[2, atoms, 3]``, each as its file has it.
        end_labels: the end's label of each of the molecule's residues.
        names: of the two files.
        left_out: sentences on what is in one structure alone.
        notes: what the user should be warned of.
    """

    molecule: Molecule
    pos: np.ndarray
    end_labels: list[str]
    names: tuple[str, str]
    left_out: list[str]
    notes: list[str]


def read_ends(start: Any, end: Any, select: str | None) -> Ends:
    """Read two structures, and keep the heavy atoms that both have."""
    structures = read_structure(start, select), read_structure(end, select)
    names = structures[0].name, structures[1].name
    first, second = (
        structure.atoms.take(heavy_atoms(structure.atoms.molecule)) for structure in structures
    )
    for atoms, name in zip((first, second), names, strict=True):
        check_limits(atoms, name)
        if len(alpha_carbons(atoms.molecule)) < _LEAST_RESIDUES:
            raise InputError(
                f"A morph needs the C-alpha atoms of at least {_LEAST_RESIDUES} residues, and "
                f"{name} has fewer selected. Select a protein, with its atoms named CA."
            )
    in_first, in_second = _atom_pairs(first, second, _residue_pairs(first, second, names)).T
    shared_first = first.take(in_first)
    shared_second = second.take(in_second)
    end_names = ResidueNames(second.molecule)
    left_out = [
        *_missing(first, in_first, ResidueNames(first.molecule), "start"),
        *_missing(second, in_second, end_names, "end"),
        *_mutations(shared_first, shared_second),
    ]
    end_residues = residues(second.molecule)[0][in_second[first_atoms(shared_first.molecule)]]
    return Ends(
        molecule=replace(shared_first.molecule, bonds=_shared_bonds(shared_first, shared_second)),
        pos=np.stack([shared_first.pos, shared_second.pos]).astype(float),
        end_labels=end_names.of_each(end_residues),
        names=names,
        left_out=left_out,
        notes=[note for structure in structures for note in structure.notes],
    )


def _residue_pairs(first: Atoms, second: Atoms, names: tuple[str, str]) -> np.ndarray:
    """Matching residues ``[n, 2]``: chains by sequence, and ligands and caps by name and site."""
    alpha = alpha_carbons(first.molecule), alpha_carbons(second.molecule)
    traces = first.molecule.take(alpha[0]), second.molecule.take(alpha[1])
    matched = match_residues(traces, first.pos[alpha[0]], second.pos[alpha[1]], names)
    first_alpha = alpha[0][matched[:, 0]]
    second_alpha = alpha[1][matched[:, 1]]
    in_chains = np.c_[
        residues(first.molecule)[0][first_alpha], residues(second.molecule)[0][second_alpha]
    ]

    first_others, first_kinds, first_sites = _outside_chains(first, first_alpha)
    second_others, second_kinds, second_sites = _outside_chains(second, second_alpha)
    intersection = first_sites @ second_sites.T
    union = first_sites.sum(1)[:, None] + second_sites.sum(1) - intersection
    jaccard = intersection / np.maximum(union, 1)
    jaccard *= first_kinds[:, None] == second_kinds
    i, j = linear_sum_assignment(jaccard, maximize=True)
    in_same_site = np.c_[first_others[i], second_others[j]][jaccard[i, j] > _SAME_SITE]
    return np.concatenate([in_chains, in_same_site])


def _outside_chains(
    atoms: Atoms, matched_alpha: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residues with no C-alpha atom: their indices, their names, and their sites.

    A site is a row with 1 for each of the ``matched_alpha`` atoms that lines it, and 0 elsewhere.
    """
    owner = residues(atoms.molecule)[0]
    others = np.setdiff1d(owner, owner[alpha_carbons(atoms.molecule)])
    names = np.array(atoms.molecule.residue_names)[first_atoms(atoms.molecule)]
    distances = [
        cKDTree(atoms.pos[owner == residue]).query(atoms.pos[matched_alpha])[0]
        for residue in others
    ]
    sites = np.reshape(distances, (-1, len(matched_alpha))) < _SITE
    return others, names[others], sites.astype(float)


def _residue_kind(molecule: Molecule, atom: int) -> str:
    return amino_acid(molecule.residue_names[atom]) or molecule.residue_names[atom]


def _atoms_by_name(molecule: Molecule) -> list[dict[str, int]]:
    """For each residue, the index of each of its atoms under its standard name."""
    owner, labels = residues(molecule)
    tables: list[dict[str, int]] = [{} for _ in labels]
    for atom, name in enumerate(molecule.names):
        name = "CD1" if (_residue_kind(molecule, atom), name) == ("ILE", "CD") else name
        tables[owner[atom]][_OTHER_NAMES.get(name, name)] = atom
    return tables


def _atom_pairs(first: Atoms, second: Atoms, pairs: np.ndarray) -> np.ndarray:
    """Matching atoms ``[n, 2]`` in the first one's order, by name within the residue ``pairs``.

    A mutated residue keeps only its backbone and C-beta.
    """
    tables = _atoms_by_name(first.molecule), _atoms_by_name(second.molecule)
    matched = []
    for i, j in pairs:
        ours, theirs = tables[0][i], tables[1][j]
        kind = _residue_kind(first.molecule, min(ours.values()))
        shared = ours.keys() & theirs.keys()
        if kind != _residue_kind(second.molecule, min(theirs.values())):
            shared &= _IN_ANY_RESIDUE
        if kind in _SYMMETRIC_ATOMS and shared >= set(_SYMMETRIC_ATOMS[kind]):
            *torsion, twin = _SYMMETRIC_ATOMS[kind]
            angles = [
                torsion_angles(atoms.pos, np.array([[table[name] for name in torsion]]))
                for atoms, table in ((first, ours), (second, theirs))
            ]
            if abs(wrapped(angles[0] - angles[1])) > np.pi / 2:
                theirs[torsion[-1]], theirs[twin] = theirs[twin], theirs[torsion[-1]]
        matched += [(ours[name], theirs[name]) for name in shared]
    return np.array(sorted(matched))


def _shared_bonds(first: Atoms, second: Atoms) -> list[tuple[int, int]]:
    """The bonds that two matched sets of atoms both have.

    A residue of which only the C-alpha atom is shared is bonded to its neighbours by that atom.
    """
    alpha = alpha_carbons(first.molecule)
    owner = residues(first.molecule)[0]
    is_bare = np.bincount(owner)[owner[alpha]] == 1
    is_link = are_linked(first.pos[alpha]) & are_linked(second.pos[alpha])
    links = np.c_[alpha[:-1], alpha[1:]][is_link & (is_bare[:-1] | is_bare[1:])]
    in_both = {*first.molecule.bonds} & {*second.molecule.bonds}
    return sorted(in_both | {(int(a), int(b)) for a, b in links})


def _missing(atoms: Atoms, kept: np.ndarray, names: ResidueNames, which: str) -> list[str]:
    """A sentence on the residues and atoms that are not ``kept``, if there are any."""
    owner = residues(atoms.molecule)[0]
    missing_residues = np.setdiff1d(owner, owner[kept])
    missing_atoms = np.isin(owner, owner[kept]).sum() - len(kept)
    parts = []
    if len(missing_residues):
        parts.append(f"{len(missing_residues)} residue(s), {names.listed(missing_residues)}")
    if missing_atoms:
        parts.append(f"{missing_atoms} atom(s) of residues that both have")
    return [f"Left out, since only the {which} has them: {'; and '.join(parts)}."] if parts else []


def _mutations(first: Atoms, second: Atoms) -> list[str]:
    """A sentence on the residues that differ between two matched sets of atoms, if any do."""
    names = ResidueNames(first.molecule)
    changed = [
        f"{names.name(np.array([residue]))} to {second.molecule.residue_names[atom]}"
        for residue, atom in enumerate(first_atoms(first.molecule))
        if _residue_kind(first.molecule, atom) != _residue_kind(second.molecule, atom)
    ]
    if not changed:
        return []
    return [f"Mutated residues keep only their backbone and C-beta: {shortened(changed)}."]
