"""Paths through data points, in the metric of a field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.metric.cometric import CometricField

_NEIGHBORS = (12, 32, 96)  # tried in turn, until the ends are connected
_MOST_NODES = 50_000  # all distances between them are taken
_CHUNK_ENTRIES = 2**22
_MEAN_OF, _ROUNDS = 8, 3  # data points in a local mean, and how often the path is averaged


def nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Distances and numbers ``[M, k]`` of the nearest rows."""
    center = points.flatten(1).mean(0)
    x, y = points.flatten(1) - center, queries.flatten(1) - center
    chunks = y.split(max(1, _CHUNK_ENTRIES // len(x)))
    parts = [torch.cdist(part, x).topk(min(k, len(x)), largest=False) for part in chunks]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


@torch.no_grad()
def edge_lengths(
    field: CometricField, nodes: Tensor, table: Tensor, damping: float
) -> scipy.sparse.csr_matrix:
    """√(δᵀ(Γ + damping·λ_max)⁻¹δ) to the neighbours in ``table``, averaged over both ends."""
    n, flat = len(nodes), nodes.flatten(1)
    top = float(field.cometric(nodes[:: max(1, n // 32)]).spectrum(1).mean())

    def squares(rows: Tensor) -> Tensor:
        steps = (flat[table[rows]] - flat[rows, None]).mT
        return (steps * field.cometric(nodes[rows]).solve(steps, damping * top)).sum(1)

    chunks = torch.arange(n).split(max(1, _CHUNK_ENTRIES // (16 * table.shape[1] * flat.shape[1])))
    lengths = each(squares, chunks) if nodes.is_cpu else [*map(squares, chunks)]
    return _graph(torch.cat(lengths).clamp(min=0).sqrt(), table)


def _graph(lengths: Tensor, table: Tensor) -> scipy.sparse.csr_matrix:
    n, values = len(table), lengths.clamp(min=1e-15).cpu().double().numpy().ravel()
    starts = np.arange(0, table.numel() + 1, table.shape[1])
    graph = scipy.sparse.csr_matrix((values, table.cpu().numpy().ravel(), starts), (n, n))
    return (graph + graph.T).multiply((graph.sign() + graph.sign().T).power(-1)).tocsr()


def connecting(
    field: CometricField | None, nodes: Tensor, damping: float
) -> scipy.sparse.csr_matrix:
    """Edges to as few neighbours as join node 0 to node 1. Without a field, lengths are plain."""
    if len(nodes) > _MOST_NODES:
        raise LimitError(
            f"Paths go through at most {_MOST_NODES:,} points, not {len(nodes):,}. Give a sample."
        )
    for k in _NEIGHBORS:
        gaps, table = nearest(nodes, nodes, k + 1)
        graph = _graph(gaps, table) if field is None else edge_lengths(field, nodes, table, damping)
        piece = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        if piece[0] == piece[1]:
            return graph
    raise InputError(
        "No data lie between the two ends, so no path stays on it. Give data that join them."
    )


def shortest(graph: scipy.sparse.csr_matrix, through: Sequence[int] = (1,)) -> list[int]:
    """The route from node 0 to node 1 that visits one of the nodes ``through``, or an empty one."""
    lengths, parents = scipy.sparse.csgraph.dijkstra(graph, False, [0, 1], return_predecessors=True)
    gate = min(through, key=lambda node: lengths[:, node].sum())
    if not np.isfinite(lengths[:, gate].sum()):
        return []
    halves = [int(gate)], [int(gate)]
    for end, half in enumerate(halves):
        while half[-1] != end:
            half.append(int(parents[end, half[-1]]))
    return halves[0][::-1] + halves[1][1:]


def resampled(path: Tensor, count: int, progress: Tensor | None = None) -> Tensor:
    """``count`` points along a broken line, evenly spaced in its length.

    A measure of ``progress`` at its corners, which rises from 0 to 1, counts as much as that.
    """
    lengths = path.diff(dim=0).flatten(1).norm(dim=1).double().clamp(min=1e-300)
    lengths = lengths if progress is None else lengths + lengths.sum() * progress.diff()
    marks = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    wanted = torch.linspace(0, 1, count).to(marks) * marks[-1]
    piece = (torch.searchsorted(marks, wanted, right=True) - 1).clamp(0, len(lengths) - 1)
    share = ((wanted - marks[piece]) / lengths[piece]).clamp(0, 1).to(path)
    return torch.lerp(path[piece], path[piece + 1], share.view(-1, *[1] * (path.dim() - 1)))


def smoothed(route: Tensor, data: Tensor, count: int) -> Tensor:
    """Take the zigzag out of a route, and keep drawing it back to local means of the data."""
    path = resampled(route, 2 * max(count, len(route)))
    for _ in range(_ROUNDS):
        distance, index = nearest(data, path[1:-1], _MEAN_OF + 1)
        weight = (distance[:, -1:].square() - distance.square()).clamp(min=1e-30)
        means = torch.einsum("mk,mk...->m...", weight / weight.sum(1, keepdim=True), data[index])
        path = torch.cat([path[:1], means, path[-1:]])
        for _ in range(max(2, (len(path) // len(route)) ** 2 // 4)):
            path[1:-1] = (path[:-2] + 2 * path[1:-1] + path[2:]) / 4
        path = resampled(path, len(path))
    return resampled(path, count)
