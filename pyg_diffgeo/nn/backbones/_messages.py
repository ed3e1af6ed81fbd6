"""The equivariant message passing layer and the read-out that the molecular networks share.

Scalar channels are ``[M, atoms, channels]`` and vector channels ``[M, atoms, 3, vectors]``, for M
conformations. The fixed gains here are part of the architecture: trained weights depend on them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu, softplus

EDGE_CHANNELS = 32
SCALARS_PER_VECTOR = 4  # scalar channels for each vector channel
# Every vector that an atom sends meets every edge filter, in one matrix product.
_SENT_VECTORS = 6
_VECTOR_FILTERS = 4

_NORM_FLOOR = 0.1  # added to the mean squared length before vectors are divided by its root
_DIRECTION_GAIN = 2  # on messages along the edges' directions
_DOT_GAIN = 8  # on inner products of vector channels
_TRIPLE_GAIN = 16  # on their triple products
_CROSS_GAIN = 2  # on their cross products
_LOGIT_GAIN = 3  # on outputs that go into a softmax or a softplus
_FLOOR_BIAS = -3  # so that the isotropic part of each atom's block starts small


@dataclass(frozen=True)
class Graph:
    """The edges from each atom's K nearest neighbours, in M conformations."""

    rows: Tensor  # [M · atoms · K], the neighbours, numbered through all conformations
    edge: Tensor  # [M, atoms, K, edge channels], invariant features
    direction: Tensor  # [M, atoms, K, 3]
    length2: Tensor  # [M, atoms, K, 1], in Å²
    batch: Tensor | None  # the molecule of each atom, if there are several


def at_neighbors(values: Tensor, rows: Tensor) -> Tensor:
    """Gather ``[M, atoms, ...]`` at each atom's neighbours, which gives ``[M, atoms, K, ...]``."""
    return values.flatten(0, 1).index_select(0, rows).view(*values.shape[:2], -1, *values.shape[2:])


def molecule_mean(values: Tensor, batch: Tensor | None) -> Tensor:
    """Average ``[M, atoms, channels]`` over each atom's molecule; the result broadcasts to that."""
    if batch is None:
        return values.mean(1, keepdim=True)
    sizes = batch.bincount()[:, None]
    sums = values.new_zeros(len(values), len(sizes), values.shape[2]).index_add(1, batch, values)
    return (sums / sizes.clamp(min=1))[:, batch]


def normalized(scalar: Tensor) -> Tensor:
    """Apply a layer norm with no parameters."""
    return layer_norm(scalar, scalar.shape[-1:])


def unit_size(vector: Tensor) -> Tensor:
    """Scale each atom's vector channels together, to a root mean square length of up to 1."""
    mean_length2 = 3 * vector.square().mean((2, 3), keepdim=True)
    return vector * (mean_length2 + _NORM_FLOOR).rsqrt()


class Interaction(nn.Module):
    """One residual layer: messages along the edges, then products of each atom's own vectors."""

    def __init__(self, channels: int, vectors: int) -> None:
        super().__init__()
        self.sizes = (channels // 2, vectors)  # of the messages: scalars, and gains on directions
        self.send = nn.Linear(channels, channels // 2 + vectors)
        self.send_vector = nn.Linear(vectors, _SENT_VECTORS, bias=False)
        self.filters = nn.ModuleList(
            nn.Linear(EDGE_CHANNELS, size, bias=False) for size in (*self.sizes, _VECTOR_FILTERS)
        )
        self.mix = nn.Linear(2 * vectors + _SENT_VECTORS * _VECTOR_FILTERS, 4 * vectors, bias=False)
        self.hidden = nn.Linear(channels + channels // 2 + 2 * vectors, 2 * channels)
        self.context = nn.Linear(channels, 2 * channels, bias=False)
        self.update = nn.Linear(2 * channels, channels + 3 * vectors)

    def forward(self, scalar: Tensor, vector: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        normed = normalized(scalar)
        scalar_messages, direction_messages, vector_messages = self._messages(normed, vector, graph)
        stacked = torch.cat([vector, _DIRECTION_GAIN * direction_messages, vector_messages], 3)
        a, b, c, d = self.mix(unit_size(stacked)).chunk(4, 3)
        # Cross products let a planar group leave its plane, and tell mirror images apart.
        cross = torch.linalg.cross(a, b, dim=2)
        dot_products = _DOT_GAIN * (a * c).sum(2)
        triple_products = _TRIPLE_GAIN * (cross * d).sum(2)

        context = self.context(molecule_mean(normed, graph.batch))
        invariants = torch.cat([normed, scalar_messages, dot_products, triple_products], 2)
        hidden = self.hidden(invariants) + context
        change, gates = self.update(silu(hidden)).split([scalar.shape[2], 3 * self.sizes[1]], 2)
        old_gate, mix_gate, cross_gate = gates[:, :, None].chunk(3, 3)
        return (
            scalar + change,
            vector * (1 + old_gate) + c * (1 + mix_gate) + _CROSS_GAIN * cross * (1 + cross_gate),
        )

    def _messages(
        self, scalar: Tensor, vector: Tensor, graph: Graph
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sum three messages over each atom's neighbours, each filtered by the edge's features.

        They are the neighbours' scalars, the edges' directions, and the neighbours' vectors.
        """
        sent_scalars, gains = self.send(scalar).split(self.sizes, 2)
        scalar_filter, gain_filter, vector_filter = (linear(graph.edge) for linear in self.filters)
        scalars = (scalar_filter * at_neighbors(sent_scalars, graph.rows)).sum(2)
        directions = graph.direction.mT @ (gain_filter * at_neighbors(gains, graph.rows))
        sent_vectors = at_neighbors(self.send_vector(vector).flatten(2), graph.rows)
        vectors = (sent_vectors.mT @ vector_filter).view(*vector.shape[:3], -1)
        return scalars, directions, vectors


class Readout(nn.Module):
    """Maps atom features to collective modes, and to a positive definite 3×3 block per atom.

    Each mode is the sum of two gated vector channels, and of a rotation of a softly chosen group of
    atoms about an axis through a pivot. Attention over the atoms gives the axis and the pivot.
    """

    def __init__(self, channels: int, vectors: int, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.scalars = nn.Sequential(
            nn.Linear(channels, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, 5 * rank + 4)
        )
        self.vectors = nn.Linear(vectors, 3 * rank + 3, bias=False)

    def forward(self, scalar: Tensor, vector: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """Return the modes ``[M, rank, 3 · atoms]`` and the blocks ``[M, atoms, 3, 3]``.

        ``offset`` ``[M, atoms, 3]`` is the position about the centre, over the radius of gyration.
        """
        rank = self.rank
        gates = self.scalars(normalized(scalar))[:, :, None].split([rank] * 5 + [3, 1], 3)
        u_gate, v_gate, membership, axis_logits, pivot_logits, block_gates, floor = gates
        u, v, axes, block_axes = self.vectors(unit_size(vector)).split([rank, rank, rank, 3], 3)

        axis = ((_LOGIT_GAIN * axis_logits).softmax(1) * axes).sum(1, keepdim=True)
        pivot = ((_LOGIT_GAIN * pivot_logits).softmax(1) * offset[..., None]).sum(1, keepdim=True)
        rotation = torch.linalg.cross(axis, offset[..., None] - pivot, dim=2)
        modes = (u_gate * u + v_gate * v + _CROSS_GAIN * membership * rotation).flatten(1, 2).mT

        block_axes = block_axes * block_gates
        anisotropic = block_axes @ block_axes.mT
        isotropic = softplus(_LOGIT_GAIN * floor + _FLOOR_BIAS) * torch.eye(3).to(block_axes)
        return modes, anisotropic + isotropic
