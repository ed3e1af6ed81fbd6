"""Which atoms are the polymer, and which are ligands."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_diffgeo.structure.molecule import Molecule, amino_acid, residues

TOUCHING = 7.0  # Å: a bound ligand has an atom this near some C-alpha atom
_MAIN_CHAIN = ("N", "CA", "C", "BB", "P", "O3'")  # the atoms at which residues of a chain join
_SMALL = 0.5  # of the largest molecule's atoms


@dataclass(frozen=True)
class Parts:
    """Atom numbers. ``loose`` holds those of the ``ligands`` that leave the polymer at times."""

    polymer: np.ndarray
    ligands: list[np.ndarray]
    loose: list[np.ndarray]

    @property
    def held(self) -> np.ndarray:
        """The polymer, and the ligands that never leave it."""
        every = np.sort(np.concatenate([self.polymer, *self.ligands]))
        return np.setdiff1d(every, np.concatenate([every[:0], *self.loose]))


def pieces(molecule: Molecule) -> np.ndarray:
    """For each atom, the number of the bonded piece that it is in."""
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    graph = sparse.csr_matrix((np.ones(len(bonds)), bonds.T), (len(molecule),) * 2)
    return connected_components(graph, directed=False)[1]


def ligand_residues(molecule: Molecule) -> np.ndarray:
    """A mask of the residues that are no amino acid, and no link of a chain. It needs a chain."""
    owner = residues(molecule)[0]
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    links = owner[bonds[np.isin(molecule.names, _MAIN_CHAIN)[bonds].all(1)]]
    in_chain = np.bincount(owner, [bool(amino_acid(name)) for name in molecule.residue_names]) > 0
    in_chain[links[links[:, 0] != links[:, 1]]] = True
    return ~in_chain & in_chain.any()


def gap(x: Tensor, atoms: np.ndarray, others: np.ndarray) -> Tensor:
    """The least distance between two groups of atoms, in each of the conformations."""
    parts = x.split(1 + 2**22 // (len(atoms) * len(others)))
    return torch.cat([torch.cdist(part[:, atoms], part[:, others]).amin((1, 2)) for part in parts])


def parts(molecule: Molecule, x: Tensor) -> Parts:
    """A ligand is a small molecule that is no peptide, or that comes away in some of ``x``."""
    piece = pieces(molecule)
    sizes = np.bincount(piece)
    peptide = np.bincount(piece, [bool(amino_acid(name)) for name in molecule.residue_names]) > 0
    ligands, loose = [], []
    for number in np.flatnonzero(sizes < _SMALL * sizes.max()):
        atoms, others = np.flatnonzero(piece == number), piece != number
        gaps = gap(x, atoms, np.flatnonzero(others & (sizes[piece] >= sizes[number])))
        # A stretch of a chain whose neighbours are not selected stays as far away as it is.
        leaves = bool(gaps.max() > TOUCHING and gaps.max() > 2 * gaps.min())
        ligands += [atoms] * bool(leaves or not peptide[number])
        loose += [atoms] * leaves
    polymer = np.setdiff1d(np.arange(len(molecule)), np.concatenate([[], *ligands]))
    return Parts(polymer, ligands, loose)
