"""Matches the atoms of several molecules, such as a protein and its mutants."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, amino_acid

_KEPT_BY_MUTATION = {"N", "CA", "C", "O", "CB", "BB"}
_SAME_NUMBERING = 0.5  # the share of the residues that must have the same number and name
_LEAST_ATOMS = 3


class _Residue(NamedTuple):
    chain: int  # counted in the order of appearance
    number: int
    insertion: str


class _Atom(NamedTuple):
    residue: _Residue
    name: str
    occurrence: int  # tells apart atoms of one name in one residue, as a bare array has them


def common_atoms(molecules: Sequence[Molecule], names: Sequence[str]) -> list[np.ndarray]:
    """For each molecule, the indices of the atoms that all share, in the first one's order.

    Atoms are matched by chain order, residue number and atom name. Where residues differ, only
    their backbone is shared. Molecules that differ in most residues must be equally long, and are
    then matched residue by residue. ``names`` are for error messages.
    """
    tables = [_atom_table(molecule) for molecule in molecules]
    sequences = [
        _sequence(molecule, table) for molecule, table in zip(molecules, tables, strict=True)
    ]
    first = sequences[0]
    for number, sequence in enumerate(sequences[1:], 1):
        same = sum(sequence.get(residue) == name for residue, name in first.items())
        if same >= _SAME_NUMBERING * min(len(sequence), len(first)):
            continue
        if [residue.chain for residue in sequence] != [residue.chain for residue in first]:
            raise InputError(
                f"{names[number]} and {names[0]} have only {same} residues of the same number and "
                f"name, and have {len(sequence)} and {len(first)} residues. Compare chains of one "
                "length, or number the residues that correspond alike."
            )
        renumbered = dict(zip(sequence, first, strict=True))
        tables[number] = {
            atom._replace(residue=renumbered[atom.residue]): index
            for atom, index in tables[number].items()
        }
        sequences[number] = _sequence(molecules[number], tables[number])

    def is_shared(atom: _Atom) -> bool:
        if not all(atom in table for table in tables):
            return False
        is_mutated = len({sequence[atom.residue] for sequence in sequences}) > 1
        return atom.name in _KEPT_BY_MUTATION or not is_mutated

    shared = [atom for atom in tables[0] if is_shared(atom)]
    if len(shared) < _LEAST_ATOMS:
        raise InputError(
            f"The analyses share {len(shared)} atoms. Analyse them with one selection."
        )
    return [np.array([table[atom] for atom in shared]) for table in tables]


def _sequence(molecule: Molecule, table: dict[_Atom, int]) -> dict[_Residue, str]:
    """The standard name of each residue."""
    names = {atom.residue: molecule.residue_names[index] for atom, index in table.items()}
    return {residue: amino_acid(name) or name for residue, name in names.items()}


def _atom_table(molecule: Molecule) -> dict[_Atom, int]:
    """The index of each atom."""
    chain_numbers = {chain: number for number, chain in enumerate(dict.fromkeys(molecule.chains))}
    occurrences: Counter[tuple[_Residue, str]] = Counter()
    table = {}
    for index, name in enumerate(molecule.names):
        chain = chain_numbers[molecule.chains[index]]
        residue = _Residue(chain, molecule.residue_ids[index], molecule.insertions[index])
        table[_Atom(residue, name, occurrences[residue, name])] = index
        occurrences[residue, name] += 1
    return table
