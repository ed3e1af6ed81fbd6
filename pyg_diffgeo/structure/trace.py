"""A protein as a chain of residues, found from its atoms and bonds in any order."""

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
    """C-alpha atoms are known by their name. If no atom has it, they are known by their bonds."""
    bonded = adjacency(molecule)
    atoms = alpha_carbons(molecule)
    if len(atoms) == 0:
        atoms = _alpha_by_bonds(np.array(molecule.elements), bonded)
    owner = np.full(len(molecule), -1)
    if len(atoms) == 0:
        return Trace(atoms, owner, Molecule([], []))
    nearest = scipy.sparse.csgraph.dijkstra(
        bonded, indices=atoms, min_only=True, return_predecessors=True
    )[2]
    owner[nearest >= 0] = np.searchsorted(atoms, nearest[nearest >= 0])
    # Residues follow each other if a bond joins their backbones, which a disulfide does not.
    in_backbone = np.zeros(len(molecule))
    in_backbone[atoms] = 1
    in_backbone = in_backbone + bonded @ in_backbone > 0
    pairs = np.stack(bonded.nonzero(), 1)
    links = owner[pairs[in_backbone[pairs].all(1)]]
    chain = Molecule(
        ["C"] * len(atoms),
        links[links[:, 0] < links[:, 1]].tolist(),
        residue_names=[molecule.residue_names[atom] for atom in atoms],
    )
    return Trace(atoms, owner, chain)


def are_linked(x: np.ndarray) -> np.ndarray:
    """Whether each of the C-alpha atoms ``[R, 3]`` is followed by its neighbour, ``[R − 1]``."""
    return np.linalg.norm(np.diff(x, axis=0), axis=1) < TRACE_BOND


def linked_trace(trace: Molecule, links: np.ndarray) -> Molecule:
    """C-alpha atoms with a bond wherever the mask ``links`` of ``are_linked`` says."""
    first = np.flatnonzero(links)
    return replace(trace, bonds=np.c_[first, first + 1].tolist())


def steps_to_end(chain: Molecule) -> np.ndarray:
    """The number of bonds to the nearest end or break of the chain; infinite on a ring."""
    bonded = adjacency(chain)
    ends = np.flatnonzero(np.diff(bonded.indptr) < 2)
    if len(ends) == 0:
        return np.full(len(chain), np.inf)
    return scipy.sparse.csgraph.dijkstra(bonded, indices=ends, min_only=True)


def _alpha_by_bonds(elements: np.ndarray, bonded: "scipy.sparse.csr_matrix") -> np.ndarray:
    """Carbons between a nitrogen and a carbonyl, and the beads of bare unbranched chains."""

    def beside(mask: np.ndarray) -> np.ndarray:
        return bonded @ mask.astype(float) > 0

    is_carbon = elements == "C"
    carbonyl = is_carbon & beside(elements == "O")
    in_residue = is_carbon & beside(elements == "N") & beside(carbonyl)
    piece = scipy.sparse.csgraph.connected_components(bonded)[1]
    degree = np.diff(bonded.indptr)
    bead = (is_carbon | ((elements == "") & (degree > 0))) & (degree <= 2)
    return np.flatnonzero(in_residue | ~np.isin(piece, piece[~bead]))
