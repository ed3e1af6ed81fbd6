"""The C-alpha trace of a protein, found from its atoms and bonds in any order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, adjacency, alpha_carbons


@dataclass(frozen=True)
class Trace:
    """The C-alpha atoms of a molecule.

    Attributes:
        atoms: their numbers in the molecule.
        owner: for each atom of the molecule, the place in ``atoms`` of the one that is fewest bonds
            away. It is −1 for atoms that are bonded to no protein.
        chain: those atoms alone, with a bond between consecutive residues.
    """

    atoms: np.ndarray
    owner: np.ndarray
    chain: Molecule


def trace_of(molecule: Molecule) -> Trace:
    """Find the C-alpha atoms by their name, or by their bonds if no atom has that name."""
    bonded = adjacency(molecule)
    atoms = alpha_carbons(molecule)
    if len(atoms) == 0:
        atoms = _alpha_carbons_by_bonds(np.array(molecule.elements), bonded)
    owner = np.full(len(molecule), -1)
    if len(atoms) == 0:
        return Trace(atoms, owner, Molecule([], []))
    _, _, nearest_alpha = scipy.sparse.csgraph.dijkstra(
        bonded, indices=atoms, min_only=True, return_predecessors=True
    )
    is_reached = nearest_alpha >= 0
    owner[is_reached] = np.searchsorted(atoms, nearest_alpha[is_reached])
    chain = Molecule(
        elements=["C"] * len(atoms),
        bonds=_residue_links(bonded, atoms, owner).tolist(),
        residue_names=[molecule.residue_names[atom] for atom in atoms],
    )
    return Trace(atoms, owner, chain)


def are_linked(x: np.ndarray) -> np.ndarray:
    """A mask ``[R − 1]`` of the C-alpha atoms ``[R, 3]`` that no chain break follows."""
    return np.linalg.norm(np.diff(x, axis=0), axis=1) < TRACE_BOND


def linked_trace(trace: Molecule, links: np.ndarray) -> Molecule:
    """Bond each C-alpha atom to the next, wherever the mask ``links`` of ``are_linked`` is set."""
    first = np.flatnonzero(links)
    return replace(trace, bonds=np.c_[first, first + 1].tolist())


def steps_to_end(chain: Molecule) -> np.ndarray:
    """For each atom, the number of bonds to the nearest end or break; infinite on a ring."""
    bonded = adjacency(chain)
    degree = np.diff(bonded.indptr)
    ends = np.flatnonzero(degree < 2)
    if len(ends) == 0:
        return np.full(len(chain), np.inf)
    return scipy.sparse.csgraph.dijkstra(bonded, indices=ends, min_only=True)


def _residue_links(
    bonded: scipy.sparse.csr_matrix, alpha: np.ndarray, owner: np.ndarray
) -> np.ndarray:
    """The pairs ``[L, 2]`` of residues whose backbones a bond joins, which a disulfide does not.

    Here the backbone is the C-alpha atoms and their neighbours.
    """
    is_alpha = np.zeros(len(owner), bool)
    is_alpha[alpha] = True
    in_backbone = is_alpha | _is_bonded_to(bonded, is_alpha)
    bonds = np.stack(bonded.nonzero(), 1)
    links = owner[bonds[in_backbone[bonds].all(1)]]
    return links[links[:, 0] < links[:, 1]]


def _alpha_carbons_by_bonds(elements: np.ndarray, bonded: scipy.sparse.csr_matrix) -> np.ndarray:
    """Find carbons between a nitrogen and a carbonyl, and the beads of bare unbranched chains."""
    is_carbon = elements == "C"
    is_carbonyl = is_carbon & _is_bonded_to(bonded, elements == "O")
    is_beside_nitrogen = _is_bonded_to(bonded, elements == "N")
    is_alpha = is_carbon & is_beside_nitrogen & _is_bonded_to(bonded, is_carbonyl)

    degree = np.diff(bonded.indptr)
    is_unknown_but_bonded = (elements == "") & (degree > 0)
    may_be_bead = (is_carbon | is_unknown_but_bonded) & (degree <= 2)
    _, component = scipy.sparse.csgraph.connected_components(bonded)
    in_chain_of_beads = ~np.isin(component, component[~may_be_bead])
    return np.flatnonzero(is_alpha | in_chain_of_beads)


def _is_bonded_to(bonded: scipy.sparse.csr_matrix, mask: np.ndarray) -> np.ndarray:
    """A mask of the atoms that have a neighbour in ``mask``."""
    return bonded @ mask.astype(float) > 0
