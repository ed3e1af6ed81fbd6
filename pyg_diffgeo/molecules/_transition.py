"""Paths between two conformations: the reactive flux picks the channel, and Γ_θ the way in it."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.kinetics.channels import RESOLVED_FRAMES, Channel, channels, halfway
from pyg_diffgeo.kinetics.density import LEAST_FRAMES
from pyg_diffgeo.kinetics.terrain import Committor, Terrain
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.metric import paths
from pyg_diffgeo.molecules._atlas import Atlas, TransitionPath
from pyg_diffgeo.structure.descriptors import waves
from pyg_diffgeo.structure.molecule import Molecule

_DAMPING = 0.1
_COLD = 3.0  # at the real temperature, paths cut the corners at saddles
_MOST_NODES, _MOST_NODE_ATOMS = 2000, 100_000  # Γ_θ is evaluated at every node
_FINE = 4  # points for each step of the result, while it is spaced
_SPREAD = 1.0  # standard deviations that a bond may be off its mean
_REPAIR_ROUNDS, _MEASURED_FRAMES = 200, 500


def routes(
    model: LearnedCometric | None,
    kept: Atlas,
    terrain: Terrain,
    ends: Tensor,
    committor: Committor | None,
    order: np.ndarray | None,
    count: int,
) -> list[tuple[TransitionPath, Channel | None]]:
    """One for each channel. Lengths count e^{3F} times, as at a third of the temperature.

    Where too few frames show a channel, the main pathway of states stands in: ``order`` has each
    kept frame's place in it, or NaN.
    """
    sample, index = torch.from_numpy(kept.sample), kept.landscape.sample_index
    found = [] if committor is None else _channels(kept, terrain, committor)
    step = math.ceil(max(sample.numel() / (3 * _MOST_NODE_ATOMS), len(sample) / _MOST_NODES))
    rows = np.unique(np.concatenate([np.arange(0, len(sample), step), *(c.gates for c in found)]))
    ends = kept.projection.aligned(ends)
    nodes = torch.cat([ends.to(sample), sample[rows]])
    energy = terrain.density.at(np.r_[kept.projection(ends).numpy(), terrain.reduced[index[rows]]])[
        0
    ]
    cost, graph = (
        sparse.diags(np.exp(_COLD * (energy - energy.min()))),
        paths.connecting(model, nodes, _DAMPING),
    )
    graph = (cost @ graph + graph @ cost).tocsr()

    def finished(
        visited: list[int], channel: Channel | None
    ) -> tuple[TransitionPath, Channel | None]:
        share = None if channel is None else channel.share
        return _finished(kept, terrain, nodes[visited], committor, count, share), channel

    edges, results = graph.tocoo(), []
    if committor is not None and found[0].frames >= RESOLVED_FRAMES:
        beyond = np.r_[False, True, committor.chance[index[rows]] > 0.5]
        for channel in found:
            gates = (2 + np.searchsorted(rows, channel.gates)).tolist()
            gated = np.isin(edges.row, gates) | np.isin(edges.col, gates)
            allowed = _only(edges, gated | (beyond[edges.row] == beyond[edges.col]))
            if visited := paths.shortest(allowed, gates) or paths.shortest(graph, gates):
                results.append(finished(visited, channel))
    if results:
        return results
    stage = np.zeros(len(nodes)) if order is None else np.r_[0, np.nanmax(order), order[rows]]
    visited = paths.shortest(_only(edges, np.abs(stage[edges.row] - stage[edges.col]) <= 1))
    rough = (
        Channel(None, min(found[0].frames, RESOLVED_FRAMES - 1), np.zeros(0, int))
        if found
        else None
    )
    return [finished(visited or paths.shortest(graph), rough)]


def _channels(kept: Atlas, terrain: Terrain, committor: Committor) -> list[Channel]:
    """Their gates number the kept frames."""
    index = kept.landscape.sample_index
    chance, flux = committor.chance[index], committor.activity[index] * terrain.kept_weight
    rows = halfway(chance, flux)
    view = terrain.reduced[index[rows]]
    if kept.molecule is not None:  # two ways round one torsion look alike along the slow axes
        x, parts = torch.from_numpy(kept.sample[rows]).double(), kept.projection.descriptors
        view = torch.cat([waves(parts.angles(x), 1), parts.lengths(x)], 1).numpy()
    return [
        Channel(c.share, c.frames, rows[c.gates]) for c in channels(view, chance[rows], flux[rows])
    ]


def _only(edges: sparse.coo_matrix, kept: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape)


def _finished(
    kept: Atlas,
    terrain: Terrain,
    visited: Tensor,
    committor: Committor | None,
    count: int,
    share: float | None,
) -> TransitionPath:
    def chance(x: Tensor) -> np.ndarray:
        assert committor is not None
        inner = (
            kept.landscape.functions.weights(kept.projection(x[1:-1]).numpy()) @ committor.values
        )
        return np.r_[0, inner.clip(0, 1), 1]

    sample = torch.from_numpy(kept.sample)
    path = paths.smoothed(visited, sample, _FINE * count).double()
    if kept.molecule is not None and kept.molecule.bonds:
        path[1:-1] = _repaired(path[1:-1], sample, kept.molecule)
    rise = None if committor is None else torch.from_numpy(np.maximum.accumulate(chance(path)))
    path = paths.resampled(path, count, rise)
    places = kept.projection(path).numpy()
    energy, frames = terrain.density.along(places)
    bound = bool(frames[energy.argmax()] < LEAST_FRAMES)
    along = None if committor is None else chance(path)
    return TransitionPath(
        path.numpy(), energy - energy.min(), along, kept.landscape.place(places).map, share, bound
    )


def _repaired(path: Tensor, sample: Tensor, molecule: Molecule) -> Tensor:
    """Averaging shortens bonds. Move atoms until bonds and angles are as they are in the data."""
    bonds = sparse.csr_matrix(
        (np.ones(len(molecule.bonds)), np.array(molecule.bonds).T), (len(molecule),) * 2
    )
    bonds = bonds + bonds.T
    i, j = (
        torch.from_numpy(ends).long() for ends in sparse.triu(bonds + bonds @ bonds, 1).nonzero()
    )
    some = sample[:: math.ceil(len(sample) / _MEASURED_FRAMES)].double()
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
