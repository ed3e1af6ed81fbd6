"""The atoms that a molecule and its mutants have in common."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, amino_acid

_KEPT_BY_MUTATION = {"N", "CA", "C", "O", "CB", "BB"}
_ALIKE = 0.5  # share of the residues that must have the same number and name


def common_atoms(molecules: Sequence[Molecule], names: Sequence[str]) -> list[np.ndarray]:
    """For each, the numbers of the shared atoms, by chain order, residue number and atom name."""
    tables = [_keys(molecule) for molecule in molecules]
    kinds = [
        {key[:3]: _kind(m, atom) for key, atom in table.items()}
        for m, table in zip(molecules, tables, strict=True)
    ]
    for name, kind in zip(names[1:], kinds[1:], strict=True):
        same = sum(kind.get(residue) == acid for residue, acid in kinds[0].items())
        if same < _ALIKE * min(len(kind), len(kinds[0])):
            raise InputError(
                f"{name} and {names[0]} have only {same} residues of the same number and name. "
                "Compare one molecule or its mutants, and number their residues alike."
            )
    shared = [
        key
        for key in tables[0]
        if all(key in table for table in tables)
        and (key[3] in _KEPT_BY_MUTATION or len({kind[key[:3]] for kind in kinds}) == 1)
    ]
    if len(shared) < 3:
        raise InputError(
            f"The analyses share {len(shared)} atoms. Analyse them with one selection."
        )
    return [np.array([table[key] for key in shared]) for table in tables]


def _kind(molecule: Molecule, atom: int) -> str:
    return amino_acid(molecule.residue_names[atom]) or molecule.residue_names[atom]


def _keys(molecule: Molecule) -> dict[tuple, int]:
    """Atoms of one name in one residue, as a bare array has them, are told apart by their turn."""
    chains, found = {chain: n for n, chain in enumerate(dict.fromkeys(molecule.chains))}, {}
    turns: Counter[tuple] = Counter()
    for atom, chain in enumerate(molecule.chains):
        key = (
            chains[chain],
            molecule.residue_ids[atom],
            molecule.insertions[atom],
            molecule.names[atom],
        )
        found[*key, turns[key]] = atom
        turns[key] += 1
    return found
