"""The path between two conformations that is shortest in Γ_θ, weighed by the free energy."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.metric import paths
from pyg_diffgeo.molecules._projection import Atlas
from pyg_diffgeo.structure.molecule import Molecule

_DAMPING = 0.1
_COLD = 3.0  # at the real temperature, paths cut the corners at saddles
_MOST_NODE_ATOMS = 150_000  # Γ_θ is evaluated at every node
_SPREAD = 1.0  # standard deviations that a bond may be off its mean
_REPAIR_ROUNDS, _MEASURED_FRAMES = 200, 500


@dataclass(frozen=True, eq=False, repr=False)
class TransitionPath:
    """Evenly spaced steps from one conformation to another.

    Attributes:
        frames: ``[count, atoms, 3]`` in Å, or ``[count, D]`` for a table.
        free_energy: at each, in kT above the path's lowest.
        committor: the chance of reaching the end before the start; None without a time order.
        map: the steps on the analysis's map, ``[count, 2]``.
    """

    frames: np.ndarray
    free_energy: np.ndarray
    committor: np.ndarray | None
    map: np.ndarray


def route(
    model: LearnedCometric,
    landscape: Atlas,
    features: dict[str, np.ndarray],
    ends: Tensor,
    count: int,
) -> Tensor:
    """Lengths count e^{3F} times: the path of greatest flux at a third of the temperature."""
    ends, sample = landscape.projection.aligned(ends), torch.from_numpy(landscape.sample)
    step = math.ceil(sample.numel() / (3 * _MOST_NODE_ATOMS))
    nodes = torch.cat([ends.to(sample), sample[::step]])
    reduced = landscape.projection(nodes.double()).numpy()
    energy = landscape.free_energy(reduced, features["reduced"], features["weight"])
    cost = np.exp(_COLD * (energy - energy.min()))
    visited = nodes[paths.shortest(model, nodes, _DAMPING, cost)]
    path = paths.smoothed(visited, sample, count).double()
    if model.molecule is not None and model.molecule.bonds:
        path[1:-1] = _repaired(path[1:-1], sample.double(), model.molecule)
    return path


def _repaired(path: Tensor, sample: Tensor, molecule: Molecule) -> Tensor:
    """Averaging shortens bonds. Move atoms until bonds and angles are as they are in the data."""
    bonds = sparse.csr_matrix(
        (np.ones(len(molecule.bonds)), np.array(molecule.bonds).T), (len(molecule),) * 2
    )
    bonds = bonds + bonds.T
    i, j = (
        torch.from_numpy(ends).long() for ends in sparse.triu(bonds + bonds @ bonds, 1).nonzero()
    )
    some = sample[:: math.ceil(len(sample) / _MEASURED_FRAMES)]
    seen = (some[:, i] - some[:, j]).norm(dim=2)
    bonded = torch.from_numpy(np.asarray(bonds[i.numpy().copy(), j.numpy().copy()]).ravel() > 0)
    low = torch.where(bonded, seen.mean(0) - _SPREAD * seen.std(0), seen.amin(0))
    high = torch.where(bonded, seen.mean(0) + _SPREAD * seen.std(0), seen.amax(0))
    for _ in range(_REPAIR_ROUNDS):
        step = path[:, j] - path[:, i]
        length = step.norm(dim=2).clamp(min=1e-6)
        excess = 1 - length.clamp(low, high) / length
        pull = step * (torch.where(bonded, 0.3, 0.1) * excess)[..., None]
        path = path.index_add(1, i, pull).index_add(1, j, -pull)
    return path
