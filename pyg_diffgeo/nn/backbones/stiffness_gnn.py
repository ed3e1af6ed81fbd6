"""A graph neural network that predicts a molecule's Γ through its sparse inverse, a stiffness.

``metric.sparse.stiffness.Stiffness`` defines the terms: springs, affine fits, strains and tethers.
"""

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
    SCALARS_PER_VECTOR,
    Graph,
    at_neighbors,
    unit_size,
)
from pyg_diffgeo.nn.backbones._surroundings import fade
from pyg_diffgeo.nn.backbones.molecular_gnn import MolecularGNN
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import rigid_motions

USUAL_LAG = 100.0  # ps
_LAG_ROOT = 5  # a protein's mean squared step grows as lag^(1/5)

_HEADS = 3  # affine fits at each atom
_STRAINS = 6  # strains at each atom
_PATCH = 11  # the nearest atoms that a fit or a strain involves, the atom itself included
_PROBES = 4  # vector channels whose inner products with an edge's direction describe the edge

_MODE_SIZE = 0.03  # of a row of U at the usual lag, as a share of the radius of gyration
_PEPTIDE_RADIUS = 8.0  # Å. Beyond it U fades, since a protein's soft modes follow from G.
# The range of the log of a stiffness in Å⁻². float64 must resolve the lowest beside the highest.
_LOG_RANGE = (-14.0, 9.0)

# The baseline strengths, which the network's outputs multiply. Trained weights depend on these.
_LOG_SPRINGS = (4.0, 1.0)  # of the springs along the edge and of the isotropic ones
_LOG_FIT_WEIGHT = 3
_LOG_STRAIN = 3
_LOG_TETHER = -4  # in a molecule of _TETHER_ATOMS; it falls as 1 / atoms
_TETHER_ATOMS = 100
_LOG_RIDGE_CENTER = -3
_LOG_RIDGE_HALF_RANGE = 5
_LEAST_ISOTROPIC = 0.01  # keeps the matrix that measures a fit's residual positive definite
_EDGE_SHARE_DIVISOR = 4  # bounds each edge's part in that matrix

# Fixed gains on the network's scalar and vector outputs.
_OUTPUT_GAIN = 3
_AXIS_GAIN = 2


class StiffnessGNN(MolecularGNN):
    r"""Predicts the covariance of a molecule's step over a lag, in Å², from local stiffnesses.

    $$
    \Sigma = G^{-1} + U^T U
    $$

    A molecule's soft modes are global, and do not carry over to another molecule. The stiffness G
    is local and sparse, and does. It is a sum of springs to the k nearest atoms and of the
    residuals of local affine fits, with strengths that the SE(3)-equivariant network of
    ``MolecularGNN`` predicts. U holds that network's modes, which turn a small molecule's torsions.
    Rigid motions are left out.

    It takes all atoms, heavy atoms, backbones and C-alpha traces.

    Args:
        channels: scalar channels per atom; a quarter as many are vectors.
        layers: rounds of message passing.
        rank: the number of collective modes in U.
        k: neighbours per atom, itself included.
        noisy: add the noise level as an input and the shift to the data as an output, which
            Riemannian metric matching (RMM) needs; see ``denoising``.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, their ``Molecule``, and the lag in ps.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, atom by atom.
    """

    _sees_burial = True

    def __init__(
        self, channels: int = 64, layers: int = 3, rank: int = 24, k: int = 24, noisy: bool = False
    ) -> None:
        super().__init__(channels, layers, rank, k, noisy)
        vectors = channels // SCALARS_PER_VECTOR
        self.lag = nn.Linear(2, channels, bias=False)
        self.atom_hidden = nn.Linear(channels, channels)
        self.atom_terms = nn.Linear(channels, 2 * EDGE_CHANNELS + 2 * _HEADS + 1)
        self.axes = nn.Linear(vectors, 2 * _HEADS + _PROBES, bias=False)
        self.edge_hidden = nn.Linear(EDGE_CHANNELS + _PROBES, EDGE_CHANNELS)
        self.strain_axes = nn.Linear(vectors, 3 * _STRAINS, bias=False)
        self.strain_terms = nn.Linear(EDGE_CHANNELS, 4 * _STRAINS)
        self.edge_terms = nn.Linear(EDGE_CHANNELS, 2 + 2 * _HEADS)

    def forward(self, pos: Tensor, molecule: Molecule, lag: float = USUAL_LAG) -> Cometric:
        """Compute the covariance of a step over ``lag`` ps at each conformation."""
        return self._cometric(self._features(pos, molecule), lag)

    def frames_at_once(self, atoms: int) -> int:
        """Return how many conformations to take in one pass: as many as are factored together."""
        return chunk_points(3 * atoms)

    def _cometric(self, features: AtomFeatures, lag: float = USUAL_LAG) -> SparseCometric:
        pos = features.surroundings.pos
        radius = features.surroundings.radius[:, :1]
        log_growth, lag_features = lag_code(lag)
        scalar = features.scalar + self.lag(pos.new_tensor(lag_features))
        size = _MODE_SIZE * radius * math.exp(log_growth) / (1 + (radius / _PEPTIDE_RADIUS) ** 4)
        modes = size * self.readout(scalar, features.vector, pos / radius)[0]
        stiffness = self._stiffness(features, scalar, log_growth)
        return SparseCometric(factor=modes, null=rigid_motions(pos), stiffness=stiffness)

    def _stiffness(self, features: AtomFeatures, scalar: Tensor, log_growth: float) -> Stiffness:
        """Predict G. Each strength is a learned factor on a power law of distance and lag."""
        pos = features.surroundings.pos
        neighbors = features.surroundings.neighbors
        graph = features.graph
        num_atoms, num_neighbors = neighbors.shape[1:]

        # The network's raw outputs, for each atom and for each edge.
        atom_terms = self.atom_terms(silu(self.atom_hidden(scalar)))
        widths = [EDGE_CHANNELS, EDGE_CHANNELS, _HEADS, _HEADS, 1]
        as_target, as_source, isotropic, ridge, tether = atom_terms.split(widths, 2)
        axes, probes = self.axes(unit_size(features.vector)).split([2 * _HEADS, _PROBES], 3)
        hidden = self._edge_features(graph, probes, as_target, as_source)
        edge_terms = _OUTPUT_GAIN * self.edge_terms(hidden)
        springs, weights, edge_shares = edge_terms.split([2, _HEADS, _HEADS], 3)

        log_length2 = (graph.length2 + 1).log()
        springs = _bounded_exp(
            springs + pos.new_tensor(_LOG_SPRINGS) - 2 * log_length2 - log_growth
        )
        springs = springs * fade(graph.length2, last=None if num_neighbors == num_atoms else -1)

        # Affine fits and strains involve only the patch of nearest atoms.
        cutoff = _patch(fade(graph.length2, last=_PATCH if num_neighbors > _PATCH else None))
        weights = _bounded_exp(_patch(weights + _LOG_FIT_WEIGHT - log_length2 - log_growth))
        weights = weights * cutoff
        edge_shares = (_patch(edge_shares).sigmoid() * cutoff / _EDGE_SHARE_DIVISOR).mT
        direction = _patch(graph.direction)
        measure = _residual_measure(edge_shares, direction, axes, isotropic)
        ridge = _fit_ridge(ridge, pos)
        tether = self._tether(tether[..., 0], log_growth)
        strains = self._strains(_patch(hidden), features.vector, direction, _patch(neighbors))
        strain_size = cutoff * (_LOG_STRAIN - _patch(log_length2) - log_growth / 2).exp()
        strains = strains * strain_size[:, :, 1:, None]
        return Stiffness(
            pos=pos,
            neighbors=neighbors,
            springs=springs,
            weights=weights.mT,
            ridge=ridge,
            measure=measure,
            strains=strains.transpose(2, 3),
            tether=tether,
        )

    def _edge_features(
        self, graph: Graph, probes: Tensor, as_target: Tensor, as_source: Tensor
    ) -> Tensor:
        """Combine each edge's own features with those of the atoms at its two ends."""
        alignment = _AXIS_GAIN * graph.direction @ probes
        hidden = self.edge_hidden(torch.cat([graph.edge, alignment], 3))
        return silu(hidden + as_target[:, :, None] + at_neighbors(as_source, graph.rows))

    def _tether(self, output: Tensor, log_growth: float) -> Tensor:
        """Return the stiffness ``[M, atoms]`` that ties each atom to its own position."""
        baseline = 0.0
        if not self.options["noisy"]:
            baseline = _LOG_TETHER - math.log(output.shape[1] / _TETHER_ATOMS) - log_growth
        return _bounded_exp(_OUTPUT_GAIN * output + baseline)

    def _strains(
        self, hidden: Tensor, vector: Tensor, direction: Tensor, neighbors: Tensor
    ) -> Tensor:
        """Predict the strains' vectors ``[M, atoms, neighbours, strains, 3]``.

        Each mixes the edge's direction, a vector of each of its two atoms, and a cross product. The
        first neighbour, which is the atom itself, is left out.
        """
        at_target, across, at_source = self.strain_axes(unit_size(vector)).mT.chunk(3, 2)
        direction = direction[:, :, 1:, None]
        a, b, c, d = self.strain_terms(hidden[:, :, 1:])[..., None].chunk(4, 3)
        frames = torch.arange(len(neighbors), device=direction.device)[:, None, None]
        at_source = at_source[frames, neighbors[:, :, 1:]]
        cross = torch.linalg.cross(direction, across[:, :, None])
        return a * direction + _OUTPUT_GAIN * (
            b * at_target[:, :, None] + c * cross + d * at_source
        )


def lag_code(lag: float) -> tuple[float, list[float]]:
    """Describe a lag in ps to the network.

    Returns:
        The log of a step's variance over that at the usual lag, and two input features.
    """
    log_growth = math.log(lag / USUAL_LAG) / _LAG_ROOT
    return log_growth, [log_growth, math.tanh(2 * log_growth + 1)]


def _patch(values: Tensor) -> Tensor:
    """Keep the nearest neighbours of ``[M, atoms, K, ...]``."""
    return values[:, :, :_PATCH]


def _residual_measure(
    edge_shares: Tensor, direction: Tensor, axes: Tensor, isotropic: Tensor
) -> Tensor:
    """Build the positive definite matrices ``[M, atoms, heads, 3, 3]`` that weigh the residuals.

    Each sums outer products of the edges' directions, outer products of two predicted axes, and a
    multiple of the identity.
    """
    axes = _AXIS_GAIN * axes.mT.unflatten(2, (_HEADS, 2))
    outer_products = (direction[..., None] * direction[..., None, :]).flatten(3)
    along_edges = (edge_shares @ outer_products).unflatten(3, (3, 3))
    size = _LEAST_ISOTROPIC + (_OUTPUT_GAIN * isotropic - 1).sigmoid()
    identity_part = size[..., None, None] * torch.eye(3).to(direction)
    return along_edges + axes.mT @ axes + identity_part


def _fit_ridge(output: Tensor, pos: Tensor) -> Tensor:
    """Return the ridge ``[M, atoms, heads]`` of each affine fit."""
    offsets = torch.linspace(-1, 1, _HEADS).to(pos)  # the heads start apart, from fine to coarse
    return (_LOG_RIDGE_HALF_RANGE * (output / 2 + offsets / 2).tanh() + _LOG_RIDGE_CENTER).exp()


def _bounded_exp(log: Tensor) -> Tensor:
    """Exponentiate, after squashing the log smoothly into ``_LOG_RANGE``."""
    low, high = _LOG_RANGE
    middle = (low + high) / 2
    half_range = (high - low) / 2
    return (middle + half_range * ((log - middle) / half_range).tanh()).exp()
