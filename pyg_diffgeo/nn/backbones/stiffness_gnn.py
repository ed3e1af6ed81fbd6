"""An SE(3)-equivariant network from conformations to the sparse inverse of Γ."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.metric.sparse.stiffness import Stiffness
from pyg_diffgeo.nn.backbones import _chemistry
from pyg_diffgeo.nn.backbones._messages import (
    EDGE_CHANNELS,
    Graph,
    at_neighbors,
    normalized,
    unit_size,
)
from pyg_diffgeo.nn.backbones.molecular_gnn import MolecularGNN
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import rigid_motions

_HEADS, _STRAINS, _PATCH = 3, 6, 11  # affine fits and strains at each atom; the atoms in each
_REACHES = (5.0, 8.0, 13.0)  # Å, of the densities that say how deeply an atom is buried
_BEAD_ATOMS = 7.8  # heavy atoms in a mean residue
# Of stiffnesses in Å⁻²: float64 must resolve the lowest beside the highest.
_LOG_RANGE = (-14.0, 9.0)
_PEPTIDE = 8.0  # Å of radius. Beyond it U fades: a protein's soft modes follow from G
_USUAL_LAG = 100.0  # ps
_CHUNK_PAIRS = 2**20


class StiffnessGNN(MolecularGNN):
    r"""The covariance :math:`G^{-1} + U^T U` of a molecule's step over a lag, in Å².

    A molecule's soft modes are global, and do not carry over to another molecule. The inverse G is
    local and sparse, and does. It is a sum of springs to the k nearest atoms and of the residuals
    of local affine fits, with strengths that the network of :class:`MolecularGNN` predicts. U holds
    that network's modes, which turn a small molecule's torsions. Rigid motions are left out.

    It takes all atoms, heavy atoms, backbones and C-alpha traces. The arguments are those of
    :class:`MolecularGNN`.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, their ``Molecule``, and the lag in ps.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, atom by atom.
    """

    def __init__(
        self, channels: int = 64, layers: int = 3, rank: int = 24, k: int = 24, noisy: bool = False
    ) -> None:
        super().__init__(channels, layers, rank, k, noisy)
        vectors, scales = channels // 4, len(_REACHES) + 1
        self.burial = nn.Linear(2 * scales, channels)
        self.inward = nn.Linear(scales, vectors, bias=False)
        self.lag = nn.Linear(2, channels, bias=False)
        self.atom_hidden = nn.Linear(channels, channels)
        self.atom_terms = nn.Linear(channels, 2 * EDGE_CHANNELS + 2 * _HEADS + 1)
        self.axes = nn.Linear(vectors, 2 * _HEADS + 4, bias=False)
        self.edge_hidden = nn.Linear(EDGE_CHANNELS + 4, EDGE_CHANNELS)
        self.strain_axes = nn.Linear(vectors, 3 * _STRAINS, bias=False)
        self.strain_terms = nn.Linear(EDGE_CHANNELS, 4 * _STRAINS)
        self.edge_terms = nn.Linear(EDGE_CHANNELS, 2 + 2 * _HEADS)

    def forward(self, pos: Tensor, molecule: Molecule, lag: float = _USUAL_LAG) -> Cometric:
        """The covariance at each conformation."""
        return self._outputs(pos, molecule, 0.0, lag)[0]

    def _outputs(
        self, pos: Tensor, molecule: Molecule, level: Tensor | float, lag: float = _USUAL_LAG
    ) -> tuple[Cometric, Tensor]:
        pos, chemistry, kinds = self._inputs(pos, molecule)
        neighbors = _nearest(pos, self.options["k"])
        frames, atoms, _ = pos.shape
        rows = (
            neighbors + atoms * torch.arange(frames, device=pos.device)[:, None, None]
        ).flatten()
        graph = self._edges(pos, chemistry, kinds, neighbors, rows, atoms > self.options["k"])
        radius = (pos.square().sum(2).mean(1) + 1e-6).sqrt()[:, None, None]
        density, inward = _burial(pos, graph, chemistry)
        depth = torch.cat([density - 3, 2 * (density - density.mean(1, keepdim=True))], 2)
        scalar = kinds + self.burial(depth) + level
        vector = (pos / radius)[..., None] * self.offset_gate(kinds)[:, None] + self.inward(inward)
        for layer in self.layers:
            scalar, vector = layer(scalar, vector, graph)
        time = math.log(lag / _USUAL_LAG) / 5
        scalar = normalized(scalar) + self.lag(pos.new_tensor([time, math.tanh(2 * time + 1)]))
        size = 0.03 * radius * math.exp(time) / (1 + (radius / _PEPTIDE) ** 4)
        factor = size * self.readout(scalar, vector, pos / radius)[0]
        stiffness = self._stiffness(pos, neighbors, graph, scalar, vector, time)
        return SparseCometric(stiffness, factor, rigid_motions(pos)), vector

    def _stiffness(
        self, pos: Tensor, near: Tensor, graph: Graph, scalar: Tensor, vector: Tensor, time: float
    ) -> Stiffness:
        """Each strength is learned as a factor on a plain law of distance and lag."""
        sizes = [EDGE_CHANNELS, EDGE_CHANNELS, _HEADS, _HEADS, 1]
        terms = self.atom_terms(silu(self.atom_hidden(scalar)))
        own, other, even, ridge, tether = terms.split(sizes, 2)
        axes, probes = self.axes(unit_size(vector)).split([2 * _HEADS, 4], 3)
        u, length2 = graph.direction, graph.length2
        hidden = self.edge_hidden(torch.cat([graph.edge, 2 * u @ probes], 3))
        hidden = silu(hidden + own[:, :, None] + at_neighbors(other, graph.rows))
        springs, weights, mix = (3 * self.edge_terms(hidden)).split([2, _HEADS, _HEADS], 3)
        law = (length2 + 1).log()
        springs = _bounded(springs + pos.new_tensor([4.0, 1.0]) - 2 * law - time)
        springs = springs * _fade(length2, None if near.shape[2] == pos.shape[1] else -1)
        fade = _fade(length2, _PATCH if near.shape[2] > _PATCH else None)[:, :, :_PATCH]
        weights = _bounded((weights + 3 - law - time)[:, :, :_PATCH]) * fade
        mix, u = (mix[:, :, :_PATCH].sigmoid() * fade / 4).mT, u[:, :, :_PATCH]
        axes = 2 * axes.mT.unflatten(2, (_HEADS, 2))
        measure = (mix @ (u[..., None] * u[..., None, :]).flatten(3)).unflatten(3, (3, 3))
        even = (0.01 + (3 * even - 1).sigmoid())[..., None, None] * torch.eye(3).to(pos)
        measure = measure + axes.mT @ axes + even
        heads = torch.linspace(-1, 1, _HEADS).to(pos)  # they start apart, as fine to coarse fits
        ridge = (5 * (ridge / 2 + heads / 2).tanh() - 3).exp()
        floor = 0.0 if self.options["noisy"] else -4 - math.log(pos.shape[1] / 100) - time
        tether = _bounded(3 * tether[..., 0] + floor)
        strains = self._strains(hidden[:, :, :_PATCH], vector, u, near[:, :, :_PATCH])
        strains = strains * (fade * (3 - law[:, :, :_PATCH] - time / 2).exp())[:, :, 1:, None]
        return Stiffness(
            pos, near, springs, weights.mT, ridge, measure, strains.transpose(2, 3), tether
        )

    def _strains(self, hidden: Tensor, vector: Tensor, u: Tensor, near: Tensor) -> Tensor:
        """Vectors ``[M, atoms, neighbours, strains, 3]``, from each edge and those at its ends."""
        own, across, other = self.strain_axes(unit_size(vector)).mT.chunk(3, 2)
        u, near = u[:, :, 1:, None], near[:, :, 1:]
        a, b, c, d = self.strain_terms(hidden[:, :, 1:])[..., None].chunk(4, 3)
        other = other[torch.arange(len(near), device=u.device)[:, None, None], near]
        turned = torch.linalg.cross(u, across[:, :, None])
        return a * u + 3 * (b * own[:, :, None] + c * turned + d * other)


def _nearest(pos: Tensor, k: int) -> Tensor:
    """Each atom itself and then its neighbours, nearest first: ``[M, atoms, k]``."""
    frames, atoms, _ = pos.shape
    pos, own = pos.detach(), torch.arange(atoms, device=pos.device)
    table = own.expand(frames, atoms, atoms)
    if atoms > 4 * k:
        batch = torch.arange(frames, device=pos.device).repeat_interleave(atoms)
        table = knn_graph(pos.flatten(0, 1), k, batch)[0].view(frames, atoms, k) % atoms
    steps = pos.gather(1, table.flatten(1)[..., None].expand(-1, -1, 3)).view(*table.shape, 3)
    length2 = (steps - pos[:, :, None]).square().sum(3).masked_fill(table == own[:, None], -1)
    return table.gather(2, length2.topk(min(k, atoms), largest=False).indices)


def _burial(pos: Tensor, graph: Graph, chemistry: _chemistry.Chemistry) -> tuple[Tensor, Tensor]:
    """Logs of heavy atoms about each atom ``[M, atoms, 4]``, and their directions ``[..., 3, 4]``.

    The last is the weighted contact number Σ 1/d². A bead of a trace stands for a whole residue.
    """
    alone = (4 * (graph.length2[:, :, :2].amax(2) + 1e-6).sqrt() - 10).sigmoid()
    mass = (1 + (_BEAD_ATOMS - 1) * alone) * (chemistry.codes[:, :1] != _chemistry.HYDROGEN)
    moments, sums = torch.cat([mass, mass * pos], 2), []
    for part in pos.split(max(1, _CHUNK_PAIRS // (len(pos) * pos.shape[1])), 1):
        norms = part.square().sum(2, keepdim=True) + pos.square().sum(2)[:, None]
        length2 = torch.baddbmm(norms, part, pos.mT, alpha=-2)
        kernels = [(length2 / reach**2).pow(3).add(1).reciprocal() for reach in _REACHES]
        sums.append(torch.stack([w @ moments for w in (*kernels, 9 / (length2 + 9))], 3))
    total, moment = torch.cat(sums, 1).split([1, 3], 2)
    pull = (moment - total * pos[..., None]) / (total + 1) / pos.new_tensor([*_REACHES, 20.0])
    return total[:, :, 0].log1p(), 3 * pull


def _fade(length2: Tensor, last: int | None) -> Tensor:
    """Down to 0 at the neighbour ``last``, so that Γ is continuous when neighbours change."""
    if last is None:
        return torch.ones_like(length2)
    return (1 - (length2 / (length2[:, :, last, None] + 1e-12)).square()).clamp(min=0)


def _bounded(log: Tensor) -> Tensor:
    middle, half = sum(_LOG_RANGE) / 2, (_LOG_RANGE[1] - _LOG_RANGE[0]) / 2
    return (middle + half * ((log - middle) / half).tanh()).exp()
