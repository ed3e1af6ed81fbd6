"""Γ in a chemist's terms: ellipsoids, modes and residues."""

import functools
import itertools
from collections.abc import Iterable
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
    every = itertools.chain([first], (gamma[i] for i in range(1, len(x))))
    blocks, modes = gamma.diagonal_blocks(3).mean(0), (first.spectrum(count), first.tangents(count))
    return _motion(molecule, x[0], blocks, modes, every, _MOST_COUPLED)


def describe_marginal(gamma: Marginal, molecule: Molecule, x: Tensor, count: int) -> Motion:
    return _motion(molecule, x, gamma.blocks(), gamma.eigenpairs(count), [gamma], len(molecule))


def _motion(
    molecule: Molecule,
    x: Tensor,
    blocks: Tensor,
    modes: tuple[Tensor, Tensor],
    gammas: Iterable[Cometric | Marginal],
    most_coupled: int,
) -> Motion:
    numbers, labels = residues(molecule)
    owner, coupling = torch.from_numpy(numbers), x.new_zeros(0, 0)
    if len(labels) <= most_coupled:
        coupling = functools.reduce(torch.add, (_center_products(gamma, owner) for gamma in gammas))
        size = coupling.diagonal().clamp(min=1e-30).sqrt()
        coupling = (coupling + coupling.T) / 2 / size / size[:, None]
    mobility = torch.bincount(owner, blocks.diagonal(dim1=1, dim2=2).sum(1)) / torch.bincount(owner)
    vectors = modes[1][0].T.unflatten(1, (-1, 3))
    a, b, c, d = (part.numpy() for part in (x, blocks, vectors, modes[0][0]))
    return Motion(a, b, c, d, labels, mobility.numpy(), coupling.numpy())


def _center_products(gamma: Cometric | Marginal, owner: Tensor) -> Tensor:
    """Σ Γ(a, b) over the atoms of two residues and the three axes, ``[R, R]``, at one point."""
    if isinstance(gamma, Marginal):
        return gamma.group_traces(owner)
    return group_traces(gamma, torch.arange(len(owner)), owner)
