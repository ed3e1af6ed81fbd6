"""Transition paths between two conformations, as shortest paths through the sampled frames.

The reactive flux picks the channels. Within each, the path is the shortest on a neighbour graph
whose edges are measured by Γ_θ and weighted by the free energy. It is then smoothed, and its bond
geometry is restored.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.kinetics.free_energy import LEAST_FRAMES
from pyg_diffgeo.kinetics.tpt import Committor
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.metric import paths
from pyg_diffgeo.molecules.analysis.channels import Channel, channels, transition_state_rows
from pyg_diffgeo.molecules.projection import map_plane
from pyg_diffgeo.molecules.records import MIN_CHANNEL_FRAMES, Study, TransitionPath
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.descriptors import fourier_features
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.repair import Restraints, repair

_DAMPING = 0.1  # of Γ_θ, when it measures the edges
# Lengths count exp(3F) times, as if it were colder. At the real temperature, paths cut the corners
# at saddles.
_INVERSE_TEMPERATURE = 3.0
_MOST_NODES = 2000
_MOST_NODE_ATOMS = 100_000  # Γ_θ is evaluated at every node
_ROUGH_NODE_ATOMS = 25_000  # the most at which an untuned Γ is evaluated
_OVERSAMPLING = 4  # points for each step of the result, before it is resampled
_RESTRAINT_FRAMES = 500  # from which the bond geometry is measured
_END_NODES = 2  # the graph's first nodes are the start and the end


def path_metric(model: LearnedCometric | None, study: Study) -> LearnedCometric | None:
    """The Γ_θ that measures paths, or None for Euclidean lengths.

    An untuned Γ of a large molecule would not repay its cost at every node.
    """
    sample = study.reference.sample
    atoms = min(len(sample), _MOST_NODES) * sample.shape[1]
    return None if model is not None and is_untuned(model) and atoms > _ROUGH_NODE_ATOMS else model


@dataclass(frozen=True, eq=False)
class PathSearch:
    """A search for the shortest paths between two conformations, through a study's sample.

    Attributes:
        model: the Γ_θ that measures lengths, or None for Euclidean ones.
        ends: the two conformations, superposed.
        committor: the committor between them; None if there are no dynamics.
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
        """One path for each channel, or a single one if the frames resolve no channel."""
        all_channels = self._channels()
        rows = self._node_rows(all_channels)
        ends = self._with_fixed_atoms(self.ends).to(self._sample)
        nodes = torch.cat([ends, self._sample[rows]])
        graph = self._graph(nodes, rows)

        routes: list[tuple[TransitionPath, Channel | None]] = []
        if all_channels and all_channels[0].frames >= MIN_CHANNEL_FRAMES:
            for channel in all_channels:
                if visited := self._through_channel(graph, rows, channel):
                    routes.append((self._smoothed_path(nodes[visited], channel.share), channel))
        if routes:
            return routes
        visited = self._along_pathway(graph, rows)
        unresolved = None
        if all_channels:
            frames = min(all_channels[0].frames, MIN_CHANNEL_FRAMES - 1)
            unresolved = Channel(share=None, frames=frames, gates=np.zeros(0, int))
        return [(self._smoothed_path(nodes[visited], share=None), unresolved)]

    def _node_rows(self, all_channels: list[Channel]) -> np.ndarray:
        """The sampled frames that become nodes: an even subset, and the gates of all channels."""
        sample = self._sample
        stride = math.ceil(max(sample.numel() / (3 * _MOST_NODE_ATOMS), len(sample) / _MOST_NODES))
        gates = (channel.gates for channel in all_channels)
        return np.unique(np.concatenate([np.arange(0, len(sample), stride), *gates]))

    def _graph(self, nodes: Tensor, rows: np.ndarray) -> sparse.csr_matrix:
        """The neighbour graph, with each length weighted by the free energy at its two nodes."""
        ensemble = self.study.ensemble
        reduced_ends = self.study.reference.projection(self.ends).numpy()
        reduced = np.r_[reduced_ends, ensemble.reduced[ensemble.sample[rows]]]
        energy = ensemble.density.at(reduced)[0]
        cost = sparse.diags(np.exp(_INVERSE_TEMPERATURE * (energy - energy.min())))
        lengths = paths.connecting(self.model, nodes, _DAMPING)
        return (cost @ lengths + lengths @ cost).tocsr()

    def _through_channel(
        self, graph: sparse.csr_matrix, rows: np.ndarray, channel: Channel
    ) -> list[int]:
        """The shortest path through a gate. If it can, it crosses the committor ½ only there."""
        assert self.committor is not None
        probability = self.committor.probability[self.study.ensemble.sample[rows]]
        past_half = np.r_[False, True, probability > 0.5]
        gates = (_END_NODES + np.searchsorted(rows, channel.gates)).tolist()
        edges = graph.tocoo()
        at_gate = np.isin(edges.row, gates) | np.isin(edges.col, gates)
        allowed = _subgraph(edges, at_gate | (past_half[edges.row] == past_half[edges.col]))
        return paths.shortest(allowed, gates) or paths.shortest(graph, gates)

    def _along_pathway(self, graph: sparse.csr_matrix, rows: np.ndarray) -> list[int]:
        """The shortest path. If it can, it visits the states of the main pathway in turn."""
        stage = np.zeros(_END_NODES + len(rows))
        if self.stage is not None:
            stage = np.r_[0, np.nanmax(self.stage), self.stage[rows]]
        edges = graph.tocoo()
        allowed = _subgraph(edges, np.abs(stage[edges.row] - stage[edges.col]) <= 1)
        return paths.shortest(allowed) or paths.shortest(graph)

    def _channels(self) -> list[Channel]:
        """The channels of the transition, with their gates as indices into the sample."""
        if self.committor is None:
            return []
        ensemble = self.study.ensemble
        reference = self.study.reference
        probability = self.committor.probability[ensemble.sample]
        flux = self.committor.activity[ensemble.sample] * ensemble.sample_weight
        rows = transition_state_rows(probability, flux)
        points = ensemble.reduced[ensemble.sample[rows]]
        if reference.molecule is not None:  # two ways round a torsion look alike on the slow axes
            x = torch.from_numpy(reference.sample[rows]).double()
            descriptors = reference.projection.descriptors
            points = torch.cat(
                [fourier_features(descriptors.angles(x), 1), descriptors.lengths(x)], 1
            ).numpy()
        return [
            Channel(channel.share, channel.frames, rows[channel.gates])
            for channel in channels(points, probability[rows], flux[rows])
        ]

    def _committor_along(self, path: Tensor) -> np.ndarray | None:
        if self.committor is None:
            return None
        reduced = self.study.reference.projection(path[1:-1]).numpy()
        inner = self.study.ensemble.functions.values(reduced) @ self.committor.coefficients
        return np.r_[0, inner.clip(0, 1), 1]

    def _smoothed_path(self, visited: Tensor, share: float | None) -> TransitionPath:
        """Turn the visited frames into ``count`` even steps, with their free energy profile."""
        reference = self.study.reference
        density = self.study.ensemble.density
        path = paths.smoothed(visited, self._sample, _OVERSAMPLING * self.count).double()
        if reference.molecule is not None and reference.molecule.bonds:
            path[1:-1] = _repaired(path[1:-1], self._sample, reference.molecule, self.fixed)
        committor = self._committor_along(path)
        rise = None if committor is None else torch.from_numpy(np.maximum.accumulate(committor))
        path = paths.resampled(path, self.count, rise)

        reduced = reference.projection(path).numpy()
        energy, nearby_frames = density.along(reduced)
        lower_bound = bool(nearby_frames[energy.argmax()] < LEAST_FRAMES)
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


def _subgraph(edges: sparse.coo_matrix, kept: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape)


def _repaired(path: Tensor, sample: Tensor, molecule: Molecule, fixed: np.ndarray) -> Tensor:
    """Averaging shortens bonds and squeezes rings. Restore the geometry that the data have."""
    free = np.setdiff1d(np.arange(len(molecule)), fixed)
    references = sample[spaced(len(sample), _RESTRAINT_FRAMES)][:, free].numpy()
    restraints = Restraints.of(molecule.take(free), references)
    frames = path.numpy().copy()
    frames[:, free] = parallel_map(lambda x: repair(restraints, x, x), frames[:, free])
    return torch.from_numpy(frames)
