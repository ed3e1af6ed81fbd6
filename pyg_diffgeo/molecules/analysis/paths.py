"""Paths between two conformations: the reactive flux picks the channel, and Γ_θ the way in it."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.kinetics.free_energy import LEAST_FRAMES
from pyg_diffgeo.kinetics.tpt import Committor
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.metric import paths
from pyg_diffgeo.molecules.analysis.channels import Channel, channels, halfway
from pyg_diffgeo.molecules.projection import map_plane
from pyg_diffgeo.molecules.records import RESOLVED_FRAMES, Study, TransitionPath
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.descriptors import waves
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.repair import Restraints, repair

_DAMPING = 0.1
_COLD = 3.0  # at the real temperature, paths cut the corners at saddles
_MOST_NODES = 2000
_MOST_NODE_ATOMS = 100_000  # Γ_θ is evaluated at every node
_ROUGH_NODE_ATOMS = 25_000
_FINE = 4  # points for each step of the result, while it is spaced
_MEASURED_FRAMES = 500


def path_metric(model: LearnedCometric | None, study: Study) -> LearnedCometric | None:
    """Γ_θ, or None for plain lengths where a rough Γ would not repay its cost at every node."""
    sample = study.reference.sample
    atoms = min(len(sample), _MOST_NODES) * sample.shape[1]
    return None if model is not None and is_untuned(model) and atoms > _ROUGH_NODE_ATOMS else model


@dataclass(frozen=True, eq=False)
class PathSearch:
    """The shortest ways through a study's sample. Lengths count e^{3F} times, as if it were cold.

    Attributes:
        ends: the two conformations, superposed.
        committor: the one between them; None if there are no dynamics.
        stage: each sampled frame's place in the main pathway of states, or NaN. It guides the path
            where too few frames show a channel.
        fixed: atoms that stay where the start has them, as ligands do between two states.
        count: the number of steps in a path.
    """

    model: LearnedCometric | None
    study: Study
    ends: Tensor
    committor: Committor | None
    stage: np.ndarray | None
    fixed: np.ndarray
    count: int

    @functools.cached_property
    def _sample(self) -> Tensor:
        return self._with_fixed_atoms(torch.from_numpy(self.study.reference.sample))

    def _with_fixed_atoms(self, x: Tensor) -> Tensor:
        if len(self.fixed):
            x = x.clone()
            x[:, self.fixed] = self.ends[0, self.fixed].to(x)
        return x

    def routes(self) -> list[tuple[TransitionPath, Channel | None]]:
        """One path for each channel."""
        ensemble, sample = self.study.ensemble, self._sample
        every_channel = self._channels()
        step = math.ceil(max(sample.numel() / (3 * _MOST_NODE_ATOMS), len(sample) / _MOST_NODES))
        gates = (channel.gates for channel in every_channel)
        rows = np.unique(np.concatenate([np.arange(0, len(sample), step), *gates]))
        nodes = torch.cat([self._with_fixed_atoms(self.ends).to(sample), sample[rows]])
        reduced_ends = self.study.reference.projection(self.ends).numpy()
        energy = ensemble.density.at(np.r_[reduced_ends, ensemble.reduced[ensemble.sample[rows]]])[
            0
        ]
        cost = sparse.diags(np.exp(_COLD * (energy - energy.min())))
        graph = paths.connecting(self.model, nodes, _DAMPING)
        graph = (cost @ graph + graph @ cost).tocsr()
        edges = graph.tocoo()

        routes: list[tuple[TransitionPath, Channel | None]] = []
        if self.committor is not None and every_channel[0].frames >= RESOLVED_FRAMES:
            beyond = np.r_[False, True, self.committor.probability[ensemble.sample[rows]] > 0.5]
            for channel in every_channel:
                through = (2 + np.searchsorted(rows, channel.gates)).tolist()
                gated = np.isin(edges.row, through) | np.isin(edges.col, through)
                allowed = _only(edges, gated | (beyond[edges.row] == beyond[edges.col]))
                if visited := paths.shortest(allowed, through) or paths.shortest(graph, through):
                    routes.append((self._finished(nodes[visited], channel.share), channel))
        if routes:
            return routes
        stage = np.zeros(len(nodes))
        if self.stage is not None:
            stage = np.r_[0, np.nanmax(self.stage), self.stage[rows]]
        staged = _only(edges, np.abs(stage[edges.row] - stage[edges.col]) <= 1)
        visited = paths.shortest(staged) or paths.shortest(graph)
        rough = None
        if every_channel:
            frames = min(every_channel[0].frames, RESOLVED_FRAMES - 1)
            rough = Channel(None, frames, np.zeros(0, int))
        return [(self._finished(nodes[visited], None), rough)]

    def _channels(self) -> list[Channel]:
        """Their gates are places in the sample."""
        if self.committor is None:
            return []
        ensemble, reference = self.study.ensemble, self.study.reference
        probability = self.committor.probability[ensemble.sample]
        flux = self.committor.activity[ensemble.sample] * ensemble.sample_weight
        rows = halfway(probability, flux)
        view = ensemble.reduced[ensemble.sample[rows]]
        if reference.molecule is not None:  # two ways round a torsion look alike on the slow axes
            x = torch.from_numpy(reference.sample[rows]).double()
            descriptors = reference.projection.descriptors
            view = torch.cat([waves(descriptors.angles(x), 1), descriptors.lengths(x)], 1).numpy()
        return [
            Channel(channel.share, channel.frames, rows[channel.gates])
            for channel in channels(view, probability[rows], flux[rows])
        ]

    def _committor_along(self, path: Tensor) -> np.ndarray | None:
        if self.committor is None:
            return None
        reduced = self.study.reference.projection(path[1:-1]).numpy()
        inner = self.study.ensemble.functions.values(reduced) @ self.committor.coefficients
        return np.r_[0, inner.clip(0, 1), 1]

    def _finished(self, visited: Tensor, share: float | None) -> TransitionPath:
        reference, density = self.study.reference, self.study.ensemble.density
        path = paths.smoothed(visited, self._sample, _FINE * self.count).double()
        if reference.molecule is not None and reference.molecule.bonds:
            path[1:-1] = _repaired(path[1:-1], self._sample, reference.molecule, self.fixed)
        committor = self._committor_along(path)
        rise = None if committor is None else torch.from_numpy(np.maximum.accumulate(committor))
        path = paths.resampled(path, self.count, rise)
        reduced = reference.projection(path).numpy()
        energy, frames = density.along(reduced)
        lower_bound = bool(frames[energy.argmax()] < LEAST_FRAMES)
        extremes = reduced[[energy.argmin(), energy.argmax()]]
        low, high = density.rise_interval(extremes, self.study.settings.seed)
        return TransitionPath(
            frames=path.numpy(),
            free_energy=energy - energy.min(),
            committor=self._committor_along(path),
            map=map_plane(reduced),
            share=share,
            lower_bound=lower_bound,
            barrier_interval=np.array([max(low, 0), np.inf if lower_bound else high]),
        )


def _only(edges: sparse.coo_matrix, kept: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape)


def _repaired(path: Tensor, sample: Tensor, molecule: Molecule, fixed: np.ndarray) -> Tensor:
    """Averaging shortens bonds and squeezes rings. Restore the geometry that the data have."""
    free = np.setdiff1d(np.arange(len(molecule)), fixed)
    references = sample[spaced(len(sample), _MEASURED_FRAMES)][:, free].numpy()
    restraints = Restraints.of(molecule.take(free), references)
    frames = path.numpy().copy()
    frames[:, free] = each(lambda x: repair(restraints, x, x), frames[:, free])
    return torch.from_numpy(frames)
