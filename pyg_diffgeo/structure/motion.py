"""Γ in a chemist's terms: ellipsoids, modes and residues."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.structure.molecule import Molecule, residues

_MOST_COUPLED = 1500  # residues; their coupling is a dense matrix


@dataclass(frozen=True, eq=False, repr=False)
class Motion:
    """How a molecule can move, in the units of its model's Γ.

    Attributes:
        structure: the conformation that the vectors belong to, ``[atoms, 3]``.
        ellipsoids: each atom's own block of Γ, ``[atoms, 3, 3]``.
        modes: Γ's top eigenvectors at the structure, ``[count, atoms, 3]``.
        eigenvalues: theirs, ``[count]``.
        residues: a label for each of the R residues.
        residue_mobility: the mean trace of its atoms' blocks, ``[R]``.
        coupling: the correlation of the steps of residue centres, ``[R, R]``; empty above 1,500.
    """

    structure: np.ndarray
    ellipsoids: np.ndarray
    modes: np.ndarray
    eigenvalues: np.ndarray
    residues: np.ndarray
    residue_mobility: np.ndarray
    coupling: np.ndarray


def describe(gamma: Cometric, molecule: Molecule, x: Tensor, count: int) -> Motion:
    """From Γ at the conformations ``x`` when they are fitted on the first."""
    numbers, labels = residues(molecule)
    owner, blocks = torch.from_numpy(numbers), gamma.diagonal_blocks(3).mean(0)
    sizes, coupling = torch.bincount(owner), x.new_zeros(0, 0)
    if len(labels) <= _MOST_COUPLED:
        centers = torch.nn.functional.one_hot(owner).to(x) / sizes
        coupling = x.new_zeros(len(labels), len(labels))
        for axis in torch.eye(3).to(x):
            columns = torch.kron(centers, axis[:, None])
            coupling += sum(columns.T @ gamma[i].apply(columns[None])[0] for i in range(len(x)))
        size = coupling.diagonal().clamp(min=1e-30).sqrt()
        coupling = coupling / size / size[:, None]
    modes, values = gamma[0].tangents(count)[0].T.reshape(count, -1, 3), gamma[0].spectrum(count)[0]
    mobility = torch.bincount(owner, blocks.diagonal(dim1=1, dim2=2).sum(1)) / sizes
    a, b, c, d = (part.numpy() for part in (x[0], blocks, modes, values))
    return Motion(a, b, c, d, labels, mobility.numpy(), coupling.numpy())
