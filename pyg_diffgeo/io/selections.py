"""Selections in MDAnalysis syntax, among the atoms of a ``Molecule``."""

from typing import Any

import MDAnalysis
import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues


def select(atoms: Any, selection: str) -> Any:
    try:
        return atoms.select_atoms(selection)
    except Exception as error:  # MDAnalysis raises several kinds
        raise InputError(
            f"The selection {selection!r} cannot be used ({error}). Write it in MDAnalysis "
            "syntax, such as 'name CA' or 'protein and not element H'."
        ) from error


def selected(molecule: Molecule, selection: str) -> np.ndarray:
    """Atom numbers. A segment is a chain."""
    firsts = first_atoms(molecule)
    chains, chain = np.unique(np.array(molecule.chains)[firsts], return_inverse=True)
    sizes = len(molecule), len(firsts), len(chains)
    universe = MDAnalysis.Universe.empty(
        *sizes, atom_resindex=residues(molecule)[0], residue_segindex=chain
    )
    by_residue = {
        "resnames": molecule.residue_names,
        "resids": molecule.residue_ids,
        "resnums": molecule.residue_ids,
        "icodes": molecule.insertions,
    }
    for name, values in {
        "names": molecule.names,
        "elements": molecule.elements,
        "chainIDs": molecule.chains,
        "segids": chains,
        **{name: [column[atom] for atom in firsts] for name, column in by_residue.items()},
    }.items():
        universe.add_TopologyAttr(name, list(values))
    return select(universe.atoms, selection).indices
