"""Γ in a chemist's terms: ellipsoids, modes and residues."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.cometric import group_traces
from pyg_diffgeo.structure.marginal import Marginal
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
    first = gamma[0]  # one object, which keeps its factors
    owner, coupling = torch.from_numpy(residues(molecule)[0]), x.new_zeros(0, 0)
    if owner.max() < _MOST_COUPLED:
        every = itertools.chain([first], (gamma[i] for i in range(1, len(x))))
        products = (group_traces(each, torch.arange(len(owner)), owner) for each in every)
        coupling = _correlations(functools.reduce(torch.add, products))
    modes = first.spectrum(count)[0], first.tangents(count)[0].T.unflatten(1, (-1, 3))
    return _motion(molecule, x[0], gamma.diagonal_blocks(3).mean(0), modes, coupling)


def describe_marginal(gamma: Marginal, molecule: Molecule, count: int) -> Motion:
    coupling = residue_coupling(gamma, molecule)
    return _motion(molecule, gamma.x, gamma.blocks(), gamma.modes(count), coupling)


def residue_coupling(gamma: Marginal, molecule: Molecule) -> Tensor:
    """The correlation of the steps of residue centres, ``[R, R]``."""
    return _correlations(gamma.group_traces(torch.from_numpy(residues(molecule)[0])))


def mode_overlap(modes: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The cosine between a change ``[atoms, 3]`` and the span of the first 1, 2, ... ``modes``."""
    parts = np.einsum("kai,ai->k", modes, change)
    return np.sqrt(np.cumsum(parts**2)) / np.linalg.norm(change)


def _correlations(products: Tensor) -> Tensor:
    size = products.diagonal().clamp(min=1e-30).sqrt()
    return (products + products.T) / 2 / size / size[:, None]


def _motion(
    molecule: Molecule, x: Tensor, blocks: Tensor, modes: tuple[Tensor, Tensor], coupling: Tensor
) -> Motion:
    numbers, labels = residues(molecule)
    owner = torch.from_numpy(numbers)
    mobility = torch.bincount(owner, blocks.diagonal(dim1=1, dim2=2).sum(1)) / torch.bincount(owner)
    return Motion(
        structure=x.numpy(),
        ellipsoids=blocks.numpy(),
        modes=modes[1].numpy(),
        eigenvalues=modes[0].numpy(),
        residues=labels,
        residue_mobility=mobility.numpy(),
        coupling=coupling.numpy(),
    )
