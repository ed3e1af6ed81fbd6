"""The equivariant graph neural network (GNN) that is the trunk of every molecular backbone."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pyg_diffgeo._options import as_count
from pyg_diffgeo.nn.backbones._chemistry import ATOM_CODES, MAX_HOPS, Chemistry
from pyg_diffgeo.nn.backbones._messages import (
    EDGE_CHANNELS,
    SCALARS_PER_VECTOR,
    Graph,
    Interaction,
    at_neighbors,
    molecule_mean,
    normalized,
)
from pyg_diffgeo.nn.backbones._surroundings import BURIAL_SCALES, Surroundings, surroundings

_RADIAL_RANGE = (0.9, 16.0)  # Å, from a bond to hydrogen to the far neighbours in a C-alpha trace
_RADIAL_SIZE = 24  # Gaussians in the radial basis
_RADIAL_CUTOFF = 5  # standard deviations; further out the values become slow subnormal numbers
_LENGTH_SMOOTHING = 1e-2  # Å², so that the length is smooth at an atom's edge to itself
_BOND_ROUNDS = 3  # of message passing along the bonds alone
_BOND_GAIN = 2  # on the update of each such round
# Vectors below this share of their molecule's usual size are rounding errors. Those of real atoms
# are over five times as large.
_ROUNDING_SHARE = 0.02
_TINY = 1e-30  # avoids 0 / 0


@dataclass(frozen=True)
class AtomFeatures:
    """What ``AtomGNN`` computes for M conformations."""

    scalar: Tensor  # [M, atoms, channels], invariant
    vector: Tensor  # [M, atoms, 3, vectors], equivariant
    graph: Graph
    surroundings: Surroundings


class AtomGNN(nn.Module):
    """Computes features of atoms from their elements, residue types, bonds and nearest neighbours.

    Args:
        channels: scalar channels per atom; a quarter as many are vectors.
        layers: rounds of message passing.
        k: neighbours per atom, itself included.
    """

    options: dict[str, Any]
    _sees_burial = True  # whether the densities of atoms about each atom are inputs too

    def __init__(self, channels: int, layers: int, k: int) -> None:
        super().__init__()
        self.options = {
            "channels": as_count(channels, "channels", least=SCALARS_PER_VECTOR),
            "layers": as_count(layers, "layers"),
            "k": as_count(k, "k", least=3),
        }
        vectors = channels // SCALARS_PER_VECTOR
        self.atom_codes = nn.ModuleList(nn.Embedding(count, channels) for count in ATOM_CODES)
        self.bond_rounds = nn.ModuleList(
            nn.Linear(2 * channels, channels) for _ in range(_BOND_ROUNDS)
        )
        self.hop_code = nn.Embedding(MAX_HOPS + 2, EDGE_CHANNELS)
        self.radial = nn.Linear(_RADIAL_SIZE, EDGE_CHANNELS)
        self.edge_ends = nn.Linear(channels, 2 * EDGE_CHANNELS)
        self.offset_gate = nn.Linear(channels, vectors)
        self.layers = nn.ModuleList(Interaction(channels, vectors) for _ in range(layers))
        if self._sees_burial:
            self.burial = nn.Linear(2 * BURIAL_SCALES, channels)
            self.inward = nn.Linear(BURIAL_SCALES, vectors, bias=False)

    def atom_features(
        self, pos: Tensor, chemistry: Chemistry, extra: Tensor | float = 0.0
    ) -> AtomFeatures:
        """Compute the features at ``pos`` ``[M, atoms, 3]``, in Å.

        ``extra`` is added to the scalar channels before the first layer.
        """
        environment = surroundings(pos, chemistry, self.options["k"], burial=self._sees_burial)
        embedding = self._embed_atoms(chemistry)
        graph = self._graph(environment, chemistry, embedding)
        scalar = embedding.expand(len(pos), -1, -1) + extra
        vector = (environment.pos / environment.radius)[..., None] * self.offset_gate(embedding)[
            :, None
        ]
        if self._sees_burial:
            scalar = scalar + self.burial(environment.depth)
            vector = vector + self.inward(environment.inward)
        for layer in self.layers:
            scalar, vector = layer(scalar, vector, graph)
            vector = _without_rounding(vector, graph.batch)
        return AtomFeatures(normalized(scalar), vector, graph, environment)

    def _embed_atoms(self, chemistry: Chemistry) -> Tensor:
        """Embed each atom's place in the bond graph, ``[atoms, channels]``, once for all frames."""
        parts = zip(self.atom_codes, chemistry.codes.T, strict=True)
        embedding = torch.stack([embed(code) for embed, code in parts]).mean(0)
        source, target = chemistry.bonds
        for linear in self.bond_rounds:
            bonded = torch.zeros_like(embedding).index_add(0, target, embedding[source])
            embedding = normalized(
                embedding + _BOND_GAIN * silu(linear(torch.cat([embedding, bonded], 1)))
            )
        return embedding

    def _graph(self, environment: Surroundings, chemistry: Chemistry, embedding: Tensor) -> Graph:
        """Describe each edge by its length, its two atoms, and the number of bonds between them."""
        pos = environment.pos
        neighbors = environment.neighbors
        first_rows = pos.shape[1] * torch.arange(len(pos), device=pos.device)
        rows = (neighbors + first_rows[:, None, None]).flatten()
        step = at_neighbors(pos, rows) - pos[:, :, None]
        length2 = step.square().sum(3, keepdim=True)
        length = (length2 + _LENGTH_SMOOTHING).sqrt()

        as_target, as_source = self.edge_ends(embedding).chunk(2, 1)
        pair = self.hop_code(chemistry.hops(neighbors)).add_(as_target[:, None])
        pair.add_(nn.functional.embedding(neighbors, as_source))
        edge = silu(self.radial(_radial_basis(length)) + pair) * environment.weight
        return Graph(rows, edge, step / length, length2, chemistry.batch)


def _without_rounding(vector: Tensor, batch: Tensor | None) -> Tensor:
    """Shrinks the vectors of an atom at a centre of symmetry, such as methane's carbon, to zero.

    They hold only rounding errors, which the next normalisation would raise to full size.
    """
    size2 = vector.square().mean((2, 3))[..., None]
    least2 = _ROUNDING_SHARE**2 * molecule_mean(size2, batch) + _TINY
    return vector * (size2 / least2.maximum(size2))[..., None]


def _radial_basis(length: Tensor) -> Tensor:
    """Expand lengths in Gaussians of height 2, evenly spaced in the log of the length."""
    low, high = map(math.log, _RADIAL_RANGE)
    position = (length.log() - low) * ((_RADIAL_SIZE - 1) / (high - low))
    centers = torch.arange(_RADIAL_SIZE, device=length.device)
    deviation = (position - centers).clamp(-_RADIAL_CUTOFF, _RADIAL_CUTOFF)
    return deviation.square().mul_(-0.5).add_(math.log(2)).exp_()
