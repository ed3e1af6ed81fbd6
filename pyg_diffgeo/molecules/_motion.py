"""Γ in a chemist's terms: ellipsoids, modes, residues, dihedrals and distances."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_count, as_float, as_tensor
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.metric._rigid import superpose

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


@torch.no_grad()
def motion(model: LearnedCometric, frames: Array, count: int = 5) -> Motion:
    """Describe Γ_θ at one conformation, or averaged over several that are fitted on the first."""
    molecule, x = model.molecule, as_float(frames, "frames").cpu()
    if molecule is None or x.shape[-2:] != model.shape:
        raise InputError("motion needs a molecular model, and conformations of its molecule.")
    x = x.reshape(-1, *model.shape)
    gamma = model.cometric(superpose(x, x[0]))
    count = min(as_count(count, "count"), x[0].numel())
    keys = list(zip(molecule.chains, molecule.residue_ids, molecule.residue_names, strict=True))
    places = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    owner, blocks = torch.tensor([places[key] for key in keys]), gamma.diagonal_blocks(3).mean(0)
    sizes, coupling = torch.bincount(owner), x.new_zeros(0, 0)
    if len(places) <= _MOST_COUPLED:
        centers = torch.nn.functional.one_hot(owner).to(x) / sizes
        coupling = x.new_zeros(len(places), len(places))
        for axis in torch.eye(3).to(x):
            columns = torch.kron(centers, axis[:, None])
            coupling += sum(columns.T @ gamma[i].apply(columns[None])[0] for i in range(len(x)))
        size = coupling.diagonal().clamp(min=1e-30).sqrt()
        coupling = coupling / size / size[:, None]
    return Motion(
        x[0].numpy(),
        blocks.numpy(),
        gamma[0].tangents(count)[0].T.reshape(count, -1, 3).numpy(),
        gamma[0].spectrum(count)[0].numpy(),
        np.array([f"{name}{number}" for _, number, name in places]),
        (torch.bincount(owner, blocks.diagonal(dim1=1, dim2=2).sum(1)) / sizes).numpy(),
        coupling.numpy(),
    )


def _atoms(x: Array, groups: Array, size: int) -> tuple[Tensor, ...]:
    pos, index = as_float(x, "x"), torch.atleast_2d(as_tensor(groups, "atoms"))
    if (
        pos.dim() < 2
        or index.shape[1:] != (size,)
        or index.is_floating_point()
        or not 0 <= index.min() <= index.max() < pos.shape[-2]
    ):
        raise InputError(
            f"Give conformations [..., atoms, 3], and rows of {size} atom numbers from 0."
        )
    return pos[..., index.long(), :].unbind(-2)


def distances(x: Array, atoms: Array) -> Tensor:
    """Distances ``[..., P]`` within the pairs ``atoms`` ``[P, 2]``; differentiable."""
    a, b = _atoms(x, atoms, 2)
    return (b - a).norm(dim=-1)


def dihedrals(x: Array, atoms: Array) -> Tensor:
    """Dihedrals ``[..., P]`` in radians of the chains ``atoms`` ``[P, 4]``; differentiable."""
    a, b, c, d = _atoms(x, atoms, 4)
    first, second = torch.linalg.cross(b - a, c - b), torch.linalg.cross(c - b, d - c)
    return torch.atan2((c - b).norm(dim=-1) * ((b - a) * second).sum(-1), (first * second).sum(-1))
