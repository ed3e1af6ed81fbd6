"""Summaries of a molecule's Γ: thermal ellipsoids, normal modes and residue cross-correlations."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.cometric import group_traces
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.molecule import Molecule, residues

_MOST_COUPLED_RESIDUES = 1500  # since their coupling is a dense matrix
_LEAST_VARIANCE = 1e-30  # keeps the correlations of a residue that does not move finite


@dataclass(frozen=True, eq=False, repr=False)
class Motion:
    """How a molecule can move, in the units of its model's Γ.

    Attributes:
        structure: the conformation that the vectors belong to, ``[atoms, 3]``.
        ellipsoids: each atom's own block of Γ, ``[atoms, 3, 3]``.
        modes: Γ's top eigenvectors at the structure, ``[count, atoms, 3]``.
        eigenvalues: the variance along each mode, ``[count]``.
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
    """Summarise Γ at conformations ``x`` ``[M, atoms, 3]`` that are superposed on the first.

    The ellipsoids and the coupling are averaged over the conformations. The ``count`` modes are
    those of the first.
    """
    first = gamma[0]  # one object serves the coupling and the modes, so it is factored only once
    residue = _residue_of_atoms(molecule)
    coupling = x.new_zeros(0, 0)
    if residue.max() < _MOST_COUPLED_RESIDUES:
        atoms = torch.arange(len(residue))
        covariance = group_traces(first, atoms, residue)
        for frame in range(1, len(x)):
            covariance = covariance + group_traces(gamma[frame], atoms, residue)
        coupling = _correlations(covariance)
    eigenvalues = first.spectrum(count)[0]
    modes = first.tangents(count)[0].T.unflatten(1, (-1, 3))
    ellipsoids = gamma.diagonal_blocks(3).mean(0)
    return _motion(molecule, x[0], ellipsoids, eigenvalues, modes, coupling)


def describe_marginal(gamma: Marginal, molecule: Molecule, count: int) -> Motion:
    """Summarise a marginal whose points are the atoms of ``molecule``, with ``count`` modes."""
    coupling = residue_coupling(gamma, molecule)
    ellipsoids = gamma.blocks()
    eigenvalues, modes = gamma.modes(count)
    return _motion(molecule, gamma.x, ellipsoids, eigenvalues, modes, coupling)


def residue_coupling(gamma: Marginal, molecule: Molecule) -> Tensor:
    """The cross-correlation of the steps of residue centres, ``[R, R]``."""
    return _correlations(gamma.group_traces(_residue_of_atoms(molecule)))


def mode_overlap(modes: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The cumulative overlap ``[count]`` of a change ``[atoms, 3]`` with orthonormal ``modes``.

    Entry k is the cosine between the change and the span of the first k + 1 modes.
    """
    projections = np.einsum("kai,ai->k", modes, change)
    return np.sqrt(np.cumsum(projections**2)) / np.linalg.norm(change)


def _residue_of_atoms(molecule: Molecule) -> Tensor:
    residue, _ = residues(molecule)
    return torch.from_numpy(residue)


def _correlations(covariance: Tensor) -> Tensor:
    deviation = covariance.diagonal().clamp(min=_LEAST_VARIANCE).sqrt()
    return (covariance + covariance.T) / 2 / deviation / deviation[:, None]


def _motion(
    molecule: Molecule,
    structure: Tensor,
    ellipsoids: Tensor,
    eigenvalues: Tensor,
    modes: Tensor,
    coupling: Tensor,
) -> Motion:
    """Add the residues' labels and mobilities, and convert to NumPy."""
    indices, labels = residues(molecule)
    residue = torch.from_numpy(indices)
    atom_mobility = ellipsoids.diagonal(dim1=1, dim2=2).sum(1)
    residue_mobility = torch.bincount(residue, atom_mobility) / torch.bincount(residue)
    return Motion(
        structure=structure.numpy(),
        ellipsoids=ellipsoids.numpy(),
        modes=modes.numpy(),
        eigenvalues=eigenvalues.numpy(),
        residues=labels,
        residue_mobility=residue_mobility.numpy(),
        coupling=coupling.numpy(),
    )
