"""The atoms that several molecules have in common."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, amino_acid

_KEPT_BY_MUTATION = {"N", "CA", "C", "O", "CB", "BB"}
_ALIKE = 0.5  # share of the residues that must have the same number and name


def common_atoms(molecules: Sequence[Molecule], names: Sequence[str]) -> list[np.ndarray]:
    """For each, the numbers of the shared atoms, by chain order, residue number and atom name.

    Where residues differ, only their backbone is shared. Molecules that differ in most of them
    must be equally long, and are then matched residue by residue.
    """
    tables = [_keys(molecule) for molecule in molecules]
    kinds = [_kinds(molecule, table) for molecule, table in zip(molecules, tables, strict=True)]
    for number, kind in enumerate(kinds[1:], 1):
        same = sum(kind.get(residue) == acid for residue, acid in kinds[0].items())
        if same >= _ALIKE * min(len(kind), len(kinds[0])):
            continue
        if [residue[0] for residue in kind] != [residue[0] for residue in kinds[0]]:
            raise InputError(
                f"{names[number]} and {names[0]} have only {same} residues of the same number and "
                f"name, and have {len(kind)} and {len(kinds[0])} residues. Compare chains of one "
                "length, or number the residues that correspond alike."
            )
        renamed = dict(zip(kind, kinds[0], strict=True))
        tables[number] = {(*renamed[key[:3]], *key[3:]): a for key, a in tables[number].items()}
        kinds[number] = _kinds(molecules[number], tables[number])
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


def _kinds(molecule: Molecule, table: dict[tuple, int]) -> dict[tuple, str]:
    """The standard name of each residue."""
    names = {key[:3]: molecule.residue_names[atom] for key, atom in table.items()}
    return {residue: amino_acid(name) or name for residue, name in names.items()}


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
