"""The equivariant messages and the read-out of modes that the molecular networks share."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu, softplus

EDGE_CHANNELS = 32
_SENT_VECTORS, _VECTOR_FILTERS = 6, 4  # every sent vector meets every filter, in one matrix product


@dataclass(frozen=True)
class Graph:
    """K neighbours per atom. ``rows`` numbers them across frames."""

    rows: Tensor
    edge: Tensor  # [M, atoms, K, edge channels]
    direction: Tensor  # [M, atoms, K, 3]
    length2: Tensor  # [M, atoms, K, 1]
    batch: Tensor | None  # the molecule of each atom, if there are several


def at_neighbors(values: Tensor, rows: Tensor) -> Tensor:
    """Values ``[M, atoms, ...]`` at the neighbours, ``[M, atoms, K, ...]``."""
    return values.flatten(0, 1).index_select(0, rows).view(*values.shape[:2], -1, *values.shape[2:])


def molecule_mean(values: Tensor, batch: Tensor | None) -> Tensor:
    """The mean of ``[M, atoms, channels]`` over each atom's molecule, broadcastable to that."""
    if batch is None:
        return values.mean(1, keepdim=True)
    sizes = batch.bincount()[:, None]
    sums = values.new_zeros(len(values), len(sizes), values.shape[2]).index_add(1, batch, values)
    return (sums / sizes.clamp(min=1))[:, batch]


def normalized(scalar: Tensor) -> Tensor:
    return layer_norm(scalar, scalar.shape[-1:])


def unit_size(vector: Tensor) -> Tensor:
    return vector * (3 * vector.square().mean((2, 3), keepdim=True) + 0.1).rsqrt()


class Interaction(nn.Module):
    """Messages along edges, then products of vector channels within each atom."""

    def __init__(self, channels: int, vectors: int) -> None:
        super().__init__()
        self.sizes = (channels // 2, vectors)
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
        normal = normalized(scalar)
        sent, push = self.send(normal).split(self.sizes, 2)
        for_scalar, for_push, for_vector = (linear(graph.edge) for linear in self.filters)
        heard = (for_scalar * at_neighbors(sent, graph.rows)).sum(2)
        pushed = graph.direction.mT @ (for_push * at_neighbors(push, graph.rows))
        passed = at_neighbors(self.send_vector(vector).flatten(2), graph.rows).mT @ for_vector
        passed = passed.view(*vector.shape[:3], -1)
        a, b, c, d = self.mix(unit_size(torch.cat([vector, 2 * pushed, passed], 3))).chunk(4, 3)
        # Cross products let a planar group leave its plane, and tell mirror images apart.
        turned = torch.linalg.cross(a, b, dim=2)
        invariants = [normal, heard, 8 * (a * c).sum(2), 16 * (turned * d).sum(2)]
        context = self.context(molecule_mean(normal, graph.batch))
        hidden = self.hidden(torch.cat(invariants, 2)) + context
        change, gates = self.update(silu(hidden)).split([scalar.shape[2], 3 * self.sizes[1]], 2)
        keep, first, second = gates[:, :, None].chunk(3, 3)
        return scalar + change, vector * (1 + keep) + c * (1 + first) + 2 * turned * (1 + second)


class Readout(nn.Module):
    """The factor ``[M, rank, 3 * atoms]`` and the blocks ``[M, atoms, 3, 3]``."""

    def __init__(self, channels: int, vectors: int, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.scalars = nn.Sequential(
            nn.Linear(channels, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, 5 * rank + 4)
        )
        self.vectors = nn.Linear(vectors, 3 * rank + 3, bias=False)

    def forward(self, scalar: Tensor, vector: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        rank = self.rank
        gates = self.scalars(normalized(scalar))[:, :, None].split([rank] * 5 + [3, 1], 3)
        first, second, member, on_axis, on_pivot, sizes, floor = gates
        u, v, axes, local = self.vectors(unit_size(vector)).split([rank, rank, rank, 3], 3)
        axis = ((3 * on_axis).softmax(1) * axes).sum(1, keepdim=True)
        pivot = ((3 * on_pivot).softmax(1) * offset[..., None]).sum(1, keepdim=True)
        turn = torch.linalg.cross(axis, offset[..., None] - pivot, dim=2)
        factor = (first * u + second * v + 2 * member * turn).flatten(1, 2).mT
        local = local * sizes
        blocks = local @ local.mT + softplus(3 * floor - 3) * torch.eye(3).to(local)
        return factor, blocks
