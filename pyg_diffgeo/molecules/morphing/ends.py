"""The atoms that two structures of one protein share, and what each has beyond them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.structures import Atoms, read_structure
from pyg_diffgeo.molecules._stretches import Stretches, shortened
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
_SAME_SITE = 0.25  # of the residues that line either of two sites line both
_IN_ANY_RESIDUE = {"N", "CA", "C", "O", "OXT", "CB"}
_OTHER_NAMES = {"OT1": "O", "OC1": "O", "OT2": "OXT", "OC2": "OXT"}  # as force fields have them
# Twin atoms that files name either way round, after a torsion that shows which way.
_TWINS = {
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
    read = read_structure(start, select), read_structure(end, select)
    names = read[0].name, read[1].name
    first, second = (each.atoms.take(heavy_atoms(each.atoms.molecule)) for each in read)
    for atoms, name in zip((first, second), names, strict=True):
        check_limits(atoms, name)
        if len(alpha_carbons(atoms.molecule)) < _LEAST_RESIDUES:
            raise InputError(
                f"A morph needs the C-alpha atoms of at least {_LEAST_RESIDUES} residues, and "
                f"{name} has fewer selected. Select a protein, with its atoms named CA."
            )
    pairs = _residue_pairs(first, second, names)
    ours, theirs = _atom_pairs(first, second, pairs).T
    a, b = first.take(ours), second.take(theirs)
    labels = Stretches(first.molecule), Stretches(second.molecule)
    left_out = [
        *_missing(first, ours, labels[0], "start"),
        *_missing(second, theirs, labels[1], "end"),
        *_mutations(a, b),
    ]
    return Ends(
        molecule=replace(a.molecule, bonds=_shared_bonds(a, b)),
        pos=np.stack([a.pos, b.pos]).astype(float),
        end_labels=labels[1].each(residues(second.molecule)[0][theirs[first_atoms(a.molecule)]]),
        names=names,
        left_out=left_out,
        notes=[note for each in read for note in each.notes],
    )


def _residue_pairs(first: Atoms, second: Atoms, names: tuple[str, str]) -> np.ndarray:
    """Those of the chains by sequence; ligands and caps by their name and their site."""
    alpha = alpha_carbons(first.molecule), alpha_carbons(second.molecule)
    traces = first.molecule.take(alpha[0]), second.molecule.take(alpha[1])
    matched = match_residues(traces, first.pos[alpha[0]], second.pos[alpha[1]], names)
    in_chains, others, kinds, sites = [], [], [], []
    for atoms, trace, places in zip((first, second), alpha, matched.T, strict=True):
        owner = residues(atoms.molecule)[0]
        in_chains.append(owner[trace[places]])
        others.append(np.setdiff1d(owner, owner[trace]))
        kinds.append(np.array(atoms.molecule.residue_names)[first_atoms(atoms.molecule)])
        gaps = [
            cKDTree(atoms.pos[owner == n]).query(atoms.pos[trace[places]])[0] for n in others[-1]
        ]
        sites.append((np.reshape(gaps, (-1, len(places))) < _SITE).astype(float))
    both = sites[0] @ sites[1].T
    shared = both / np.maximum(sites[0].sum(1)[:, None] + sites[1].sum(1) - both, 1)
    shared *= kinds[0][others[0], None] == kinds[1][others[1]]
    i, j = linear_sum_assignment(shared, maximize=True)
    beside = np.c_[others[0][i], others[1][j]][shared[i, j] > _SAME_SITE]
    return np.concatenate([np.stack(in_chains, 1), beside])


def _kind(molecule: Molecule, atom: int) -> str:
    return amino_acid(molecule.residue_names[atom]) or molecule.residue_names[atom]


def _by_name(molecule: Molecule) -> list[dict[str, int]]:
    """For each residue, its atoms."""
    owner, labels = residues(molecule)
    tables: list[dict[str, int]] = [{} for _ in labels]
    for atom, name in enumerate(molecule.names):
        name = "CD1" if (_kind(molecule, atom), name) == ("ILE", "CD") else name
        tables[owner[atom]][_OTHER_NAMES.get(name, name)] = atom
    return tables


def _atom_pairs(first: Atoms, second: Atoms, pairs: np.ndarray) -> np.ndarray:
    """By name, in the first one's order. A mutated residue keeps its backbone and C-beta."""
    tables = _by_name(first.molecule), _by_name(second.molecule)
    matched = []
    for i, j in pairs:
        ours, theirs = tables[0][i], tables[1][j]
        kind = _kind(first.molecule, min(ours.values()))
        shared = ours.keys() & theirs.keys()
        if kind != _kind(second.molecule, min(theirs.values())):
            shared &= _IN_ANY_RESIDUE
        if kind in _TWINS and shared >= set(_TWINS[kind]):
            *torsion, twin = _TWINS[kind]
            angles = [
                torsion_angles(atoms.pos, np.array([[table[name] for name in torsion]]))
                for atoms, table in ((first, ours), (second, theirs))
            ]
            if abs(wrapped(angles[0] - angles[1])) > np.pi / 2:
                theirs[torsion[-1]], theirs[twin] = theirs[twin], theirs[torsion[-1]]
        matched += [(ours[name], theirs[name]) for name in shared]
    return np.array(sorted(matched))


def _shared_bonds(first: Atoms, second: Atoms) -> list[tuple[int, int]]:
    """Of two matched sets of atoms. Residues that share a C-alpha atom alone are linked by it."""
    alpha, owner = alpha_carbons(first.molecule), residues(first.molecule)[0]
    is_bare = np.bincount(owner)[owner[alpha]] == 1
    is_link = are_linked(first.pos[alpha]) & are_linked(second.pos[alpha])
    links = np.c_[alpha[:-1], alpha[1:]][is_link & (is_bare[:-1] | is_bare[1:])]
    in_both = {*first.molecule.bonds} & {*second.molecule.bonds}
    return sorted(in_both | {(int(a), int(b)) for a, b in links})


def _missing(atoms: Atoms, kept: np.ndarray, names: Stretches, which: str) -> list[str]:
    owner = residues(atoms.molecule)[0]
    whole = np.setdiff1d(owner, owner[kept])
    single = np.isin(owner, owner[kept]).sum() - len(kept)
    parts = []
    if len(whole):
        parts.append(f"{len(whole)} residue(s), {names.listed(whole)}")
    if single:
        parts.append(f"{single} atom(s) of residues that both have")
    return [f"Left out, since only the {which} has them: {'; and '.join(parts)}."] if parts else []


def _mutations(first: Atoms, second: Atoms) -> list[str]:
    """Of two matched sets of atoms."""
    names = Stretches(first.molecule)
    changed = [
        f"{names.name(np.array([residue]))} to {second.molecule.residue_names[atom]}"
        for residue, atom in enumerate(first_atoms(first.molecule))
        if _kind(first.molecule, atom) != _kind(second.molecule, atom)
    ]
    if not changed:
        return []
    return [f"Mutated residues keep only their backbone and C-beta: {shortened(changed)}."]
