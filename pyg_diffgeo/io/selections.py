"""Selections in MDAnalysis syntax, among the atoms of a ``Molecule``."""

from typing import Any

import MDAnalysis
import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues


def select(atoms: Any, selection: str) -> Any:
    """``atoms.select_atoms``, which refuses a faulty selection with an ``InputError``."""
    try:
        return atoms.select_atoms(selection)
    except Exception as error:  # MDAnalysis raises several kinds
        raise InputError(
            f"The selection {selection!r} cannot be used ({error}). Write it in MDAnalysis "
            "syntax, such as 'name CA' or 'protein and not element H'."
        ) from error


def selected(molecule: Molecule, selection: str) -> np.ndarray:
    """The numbers of the atoms that match a selection. Each chain is also a segment."""
    return select(_as_universe(molecule).atoms, selection).indices


def _as_universe(molecule: Molecule) -> Any:
    """An MDAnalysis ``Universe`` with the molecule's labels, and with no coordinates."""
    firsts = first_atoms(molecule)
    chains, residue_chain = np.unique(np.array(molecule.chains)[firsts], return_inverse=True)
    universe = MDAnalysis.Universe.empty(
        n_atoms=len(molecule),
        n_residues=len(firsts),
        n_segments=len(chains),
        atom_resindex=residues(molecule)[0],
        residue_segindex=residue_chain,
    )
    universe.add_TopologyAttr("names", list(molecule.names))
    universe.add_TopologyAttr("elements", list(molecule.elements))
    universe.add_TopologyAttr("chainIDs", list(molecule.chains))
    universe.add_TopologyAttr("segids", list(chains))
    residue_labels: dict[str, Any] = {
        "resnames": molecule.residue_names,
        "resids": molecule.residue_ids,
        "resnums": molecule.residue_ids,
        "icodes": molecule.insertions,
    }
    for name, labels in residue_labels.items():
        universe.add_TopologyAttr(name, [labels[atom] for atom in firsts])
    return universe
