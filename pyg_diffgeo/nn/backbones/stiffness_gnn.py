"""An SE(3)-equivariant network from conformations to the sparse inverse of Γ."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.metric.sparse.cometric import chunk_points
from pyg_diffgeo.metric.sparse.stiffness import Stiffness
from pyg_diffgeo.nn.backbones._atom_gnn import AtomFeatures
from pyg_diffgeo.nn.backbones._messages import (
    EDGE_CHANNELS,
    Graph,
    at_neighbors,
    unit_size,
)
from pyg_diffgeo.nn.backbones._surroundings import fade
from pyg_diffgeo.nn.backbones.molecular_gnn import MolecularGNN
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import rigid_motions

_HEADS, _STRAINS, _PATCH = 3, 6, 11  # affine fits and strains at each atom; the atoms in each
# Of stiffnesses in Å⁻²: float64 must resolve the lowest beside the highest.
_LOG_RANGE = (-14.0, 9.0)
_PEPTIDE = 8.0  # Å of radius. Beyond it U fades: a protein's soft modes follow from G
USUAL_LAG = 100.0  # ps
_MODE_SIZE = 0.03  # of a row of U at the usual lag, as a share of the radius


class StiffnessGNN(MolecularGNN):
    r"""The covariance $G^{-1} + U^T U$ of a molecule's step over a lag, in Å².

    A molecule's soft modes are global, and do not carry over to another molecule. The inverse G is
    local and sparse, and does. It is a sum of springs to the k nearest atoms and of the residuals
    of local affine fits, with strengths that the network of ``MolecularGNN`` predicts. U holds
    that network's modes, which turn a small molecule's torsions. Rigid motions are left out.

    It takes all atoms, heavy atoms, backbones and C-alpha traces. The arguments are those of
    ``MolecularGNN``.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, their ``Molecule``, and the lag in ps.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, atom by atom.
    """

    _sees_burial = True

    def __init__(
        self, channels: int = 64, layers: int = 3, rank: int = 24, k: int = 24, noisy: bool = False
    ) -> None:
        super().__init__(channels, layers, rank, k, noisy)
        vectors = channels // 4
        self.lag = nn.Linear(2, channels, bias=False)
        self.atom_hidden = nn.Linear(channels, channels)
        self.atom_terms = nn.Linear(channels, 2 * EDGE_CHANNELS + 2 * _HEADS + 1)
        self.axes = nn.Linear(vectors, 2 * _HEADS + 4, bias=False)
        self.edge_hidden = nn.Linear(EDGE_CHANNELS + 4, EDGE_CHANNELS)
        self.strain_axes = nn.Linear(vectors, 3 * _STRAINS, bias=False)
        self.strain_terms = nn.Linear(EDGE_CHANNELS, 4 * _STRAINS)
        self.edge_terms = nn.Linear(EDGE_CHANNELS, 2 + 2 * _HEADS)

    def forward(self, pos: Tensor, molecule: Molecule, lag: float = USUAL_LAG) -> Cometric:
        """The covariance at each conformation."""
        return self._cometric(self._features(pos, molecule), lag)

    def frames_at_once(self, atoms: int) -> int:
        """How many conformations to take in one pass: as many as are factored together."""
        return chunk_points(3 * atoms)

    def _cometric(self, features: AtomFeatures, lag: float = USUAL_LAG) -> SparseCometric:
        pos, radius, vector = features.around.pos, features.around.radius[:, :1], features.vector
        time, code = lag_code(lag)
        scalar = features.scalar + self.lag(pos.new_tensor(code))
        size = _MODE_SIZE * radius * math.exp(time) / (1 + (radius / _PEPTIDE) ** 4)
        factor = size * self.readout(scalar, vector, pos / radius)[0]
        near = features.around.neighbors
        stiffness = self._stiffness(pos, near, features.graph, scalar, vector, time)
        return SparseCometric(factor=factor, null=rigid_motions(pos), stiffness=stiffness)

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
        springs = springs * fade(length2, None if near.shape[2] == pos.shape[1] else -1)
        faded = fade(length2, _PATCH if near.shape[2] > _PATCH else None)[:, :, :_PATCH]
        weights = _bounded((weights + 3 - law - time)[:, :, :_PATCH]) * faded
        mix, u = (mix[:, :, :_PATCH].sigmoid() * faded / 4).mT, u[:, :, :_PATCH]
        axes = 2 * axes.mT.unflatten(2, (_HEADS, 2))
        measure = (mix @ (u[..., None] * u[..., None, :]).flatten(3)).unflatten(3, (3, 3))
        even = (0.01 + (3 * even - 1).sigmoid())[..., None, None] * torch.eye(3).to(pos)
        measure = measure + axes.mT @ axes + even
        heads = torch.linspace(-1, 1, _HEADS).to(pos)  # they start apart, as fine to coarse fits
        ridge = (5 * (ridge / 2 + heads / 2).tanh() - 3).exp()
        floor = 0.0 if self.options["noisy"] else -4 - math.log(pos.shape[1] / 100) - time
        tether = _bounded(3 * tether[..., 0] + floor)
        strains = self._strains(hidden[:, :, :_PATCH], vector, u, near[:, :, :_PATCH])
        strains = strains * (faded * (3 - law[:, :, :_PATCH] - time / 2).exp())[:, :, 1:, None]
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


def lag_code(lag: float) -> tuple[float, list[float]]:
    """The log of the growth of a step's variance with the lag, and the inputs that tell the lag."""
    time = math.log(lag / USUAL_LAG) / 5  # a protein's mean squared step grows as lag^(1/5)
    return time, [time, math.tanh(2 * time + 1)]


def _bounded(log: Tensor) -> Tensor:
    middle, half = sum(_LOG_RANGE) / 2, (_LOG_RANGE[1] - _LOG_RANGE[0]) / 2
    return (middle + half * ((log - middle) / half).tanh()).exp()
