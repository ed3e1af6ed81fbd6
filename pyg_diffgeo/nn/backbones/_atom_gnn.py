"""The equivariant message passing that every molecular network starts with."""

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
    Graph,
    Interaction,
    at_neighbors,
    molecule_mean,
    normalized,
)
from pyg_diffgeo.nn.backbones._surroundings import BURIAL_SCALES, Surroundings, surroundings

_RADIAL_RANGE = (0.9, 16.0)  # Å, from a bond to hydrogen to the far neighbours in a C-alpha trace
_RADIAL_SIZE = 24
_BOND_ROUNDS = 3
_ROUNDING = 0.02  # of the usual size of vectors; those of real atoms are over five times this


@dataclass(frozen=True)
class AtomFeatures:
    """Invariant ``scalar`` ``[M, atoms, channels]`` and ``vector`` ``[M, atoms, 3, vectors]``."""

    scalar: Tensor
    vector: Tensor
    graph: Graph
    around: Surroundings


class AtomGNN(nn.Module):
    """Features of atoms, from their elements, residue types, bonds and ``k`` nearest neighbours."""

    options: dict[str, Any]
    _sees_burial = True

    def __init__(self, channels: int, layers: int, k: int) -> None:
        super().__init__()
        self.options = {
            "channels": as_count(channels, "channels", least=4),
            "layers": as_count(layers, "layers"),
            "k": as_count(k, "k", least=3),
        }
        vectors = channels // 4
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
        """At ``pos`` ``[M, atoms, 3]``. ``extra`` is added to the scalars that go in."""
        around = surroundings(pos, chemistry, self.options["k"], burial=self._sees_burial)
        kinds = self._atom_kinds(chemistry)
        graph = self._graph(around, chemistry, kinds)
        scalar = kinds.expand(len(pos), -1, -1) + extra
        vector = (around.pos / around.radius)[..., None] * self.offset_gate(kinds)[:, None]
        if self._sees_burial:
            scalar = scalar + self.burial(around.depth)
            vector = vector + self.inward(around.inward)
        for layer in self.layers:
            scalar, vector = layer(scalar, vector, graph)
            vector = _without_rounding(vector, graph.batch)
        return AtomFeatures(normalized(scalar), vector, graph, around)

    def _atom_kinds(self, chemistry: Chemistry) -> Tensor:
        """Each atom's place in the bond graph, ``[atoms, channels]``; the same in every frame."""
        parts = zip(self.atom_codes, chemistry.codes.T, strict=True)
        kinds = torch.stack([embed(code) for embed, code in parts]).mean(0)
        source, target = chemistry.bonds
        for linear in self.bond_rounds:
            bonded = torch.zeros_like(kinds).index_add(0, target, kinds[source])
            kinds = normalized(kinds + 2 * silu(linear(torch.cat([kinds, bonded], 1))))
        return kinds

    def _graph(self, around: Surroundings, chemistry: Chemistry, kinds: Tensor) -> Graph:
        pos, neighbors = around.pos, around.neighbors
        first_rows = pos.shape[1] * torch.arange(len(pos), device=pos.device)
        rows = (neighbors + first_rows[:, None, None]).flatten()
        step = at_neighbors(pos, rows) - pos[:, :, None]
        length2 = step.square().sum(3, keepdim=True)
        length = (length2 + 1e-2).sqrt()  # smooth at an atom's edge to itself
        own, other = self.edge_ends(kinds).chunk(2, 1)
        ends = self.hop_code(chemistry.hops(neighbors)).add_(own[:, None])
        ends.add_(nn.functional.embedding(neighbors, other))
        edge = silu(self.radial(_radial_basis(length)) + ends) * around.weight
        return Graph(rows, edge, step / length, length2, chemistry.batch)


def _without_rounding(vector: Tensor, batch: Tensor | None) -> Tensor:
    """Shrinks the vectors of an atom at a centre of symmetry, such as methane's carbon, to zero.

    They hold only rounding errors, which the next normalisation would raise to full size.
    """
    size2 = vector.square().mean((2, 3))[..., None]
    least2 = _ROUNDING**2 * molecule_mean(size2, batch) + 1e-30
    return vector * (size2 / least2.maximum(size2))[..., None]


def _radial_basis(length: Tensor) -> Tensor:
    """Gaussians of the log of a length, cut off before they become slow subnormal numbers."""
    low, high = map(math.log, _RADIAL_RANGE)
    place = (length.log() - low) * ((_RADIAL_SIZE - 1) / (high - low))
    gaps = (place - torch.arange(_RADIAL_SIZE, device=length.device)).clamp(-5, 5)
    return gaps.square().mul_(-0.5).add_(math.log(2)).exp_()
