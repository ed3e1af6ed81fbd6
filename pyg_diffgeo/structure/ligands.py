"""The division of a system's atoms into a polymer and its ligands."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_diffgeo.structure.molecule import Molecule, amino_acid, residues

TOUCHING = 7.0  # Å: a bound ligand has an atom this near some C-alpha atom
_LINK_ATOMS = ("N", "CA", "C", "BB", "P", "O3'")  # the atoms at which residues of a chain join
_MOST_LIGAND_SHARE = 0.5  # a ligand has under this share of the largest molecule's atoms
# A molecule has left only if its distance grows by this factor. A stretch of a chain whose
# neighbours are not selected is far from the rest too, but stays as far away as it is.
_LEAVING_FACTOR = 2
_CHUNK_DISTANCES = 2**22  # computed at once


@dataclass(frozen=True)
class Parts:
    """The atom numbers of a polymer and of its ligands.

    Attributes:
        polymer: all atoms that belong to no ligand.
        ligands: the atoms of each ligand.
        free_ligands: those of the ligands that are unbound in some frames.
    """

    polymer: np.ndarray
    ligands: list[np.ndarray]
    free_ligands: list[np.ndarray]

    @property
    def bound_atoms(self) -> np.ndarray:
        """The atoms of the polymer, and of the ligands that never leave it."""
        all_atoms = np.sort(np.concatenate([self.polymer, *self.ligands]))
        return np.setdiff1d(all_atoms, np.concatenate([all_atoms[:0], *self.free_ligands]))


def bonded_components(molecule: Molecule) -> np.ndarray:
    """The number of each atom's connected component in the graph of bonds, ``[atoms]``."""
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    graph = sparse.csr_matrix((np.ones(len(bonds)), bonds.T), (len(molecule), len(molecule)))
    _, component = connected_components(graph, directed=False)
    return component


def ligand_residues(molecule: Molecule) -> np.ndarray:
    """A mask of the residues that are neither amino acids nor linked into a chain.

    If no residue is in a chain, there is nothing to bind to, and none is a ligand.
    """
    residue, _ = residues(molecule)
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    is_link_atom = np.isin(molecule.names, _LINK_ATOMS)
    links = residue[bonds[is_link_atom[bonds].all(1)]]
    in_chain = _has_amino_acid(molecule, residue)
    in_chain[links[links[:, 0] != links[:, 1]]] = True
    return ~in_chain & in_chain.any()


def min_distance(x: Tensor, atoms: np.ndarray, others: np.ndarray) -> Tensor:
    """The minimum distance between two groups of atoms in each conformation, ``[frames]``."""
    chunks = x.split(1 + _CHUNK_DISTANCES // (len(atoms) * len(others)))
    minima = [torch.cdist(chunk[:, atoms], chunk[:, others]).amin((1, 2)) for chunk in chunks]
    return torch.cat(minima)


def find_parts(molecule: Molecule, x: Tensor) -> Parts:
    """Find the ligands of a system from its bonds and its conformations ``[frames, atoms, 3]``.

    A ligand is a small molecule that is not a peptide, or that is unbound in some frames.
    """
    component = bonded_components(molecule)
    sizes = np.bincount(component)
    is_peptide = _has_amino_acid(molecule, component)
    ligands = []
    unbinding = []
    for number in np.flatnonzero(sizes < _MOST_LIGAND_SHARE * sizes.max()):
        atoms = np.flatnonzero(component == number)
        in_larger_molecule = (component != number) & (sizes[component] >= sizes[number])
        gaps = min_distance(x, atoms, np.flatnonzero(in_larger_molecule))
        leaves = gaps.max() > TOUCHING and gaps.max() > _LEAVING_FACTOR * gaps.min()
        if leaves or not is_peptide[number]:
            ligands.append(atoms)
        if leaves:
            unbinding.append(atoms)
    polymer = np.setdiff1d(np.arange(len(molecule)), np.concatenate([[], *ligands]))
    return Parts(polymer, ligands, free_ligands=unbinding)


def _has_amino_acid(molecule: Molecule, group: np.ndarray) -> np.ndarray:
    """Given each atom's ``group``, a mask of the groups that hold an atom of an amino acid."""
    in_amino_acid = [bool(amino_acid(name)) for name in molecule.residue_names]
    return np.bincount(group, in_amino_acid) > 0
