"""Paths through data points, in the metric of a field."""

from __future__ import annotations

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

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
    lengths = []
    for rows in torch.arange(n).split(
        max(1, _CHUNK_ENTRIES // (4 * table.shape[1] * flat.shape[1]))
    ):
        steps = (flat[table[rows]] - flat[rows, None]).mT
        lengths.append((steps * field.cometric(nodes[rows]).solve(steps, damping * top)).sum(1))
    values = torch.cat(lengths).clamp(min=1e-30).sqrt().cpu().double().numpy().ravel()
    starts = np.arange(0, table.numel() + 1, table.shape[1])
    graph = scipy.sparse.csr_matrix((values, table.cpu().numpy().ravel(), starts), (n, n))
    return (graph + graph.T).multiply((graph.sign() + graph.sign().T).power(-1)).tocsr()


def shortest(
    field: CometricField, nodes: Tensor, damping: float, cost: np.ndarray | None = None
) -> list[int]:
    """The route from node 0 to node 1. ``cost`` multiplies lengths near each node."""
    if len(nodes) > _MOST_NODES:
        raise LimitError(
            f"Paths go through at most {_MOST_NODES:,} points, not {len(nodes):,}. Give a sample."
        )
    for k in _NEIGHBORS:
        graph = edge_lengths(field, nodes, nearest(nodes, nodes, k + 1)[1], damping)
        if cost is not None:
            graph = (scipy.sparse.diags(cost) @ graph + graph @ scipy.sparse.diags(cost)) / 2
        parent = scipy.sparse.csgraph.dijkstra(graph, False, 1, return_predecessors=True)[1]
        if parent[0] >= 0:
            route = [0]
            while route[-1] != 1:
                route.append(int(parent[route[-1]]))
            return route
    raise InputError(
        "No data lie between the two ends, so no path stays on it. Give data that join them."
    )


def resampled(path: Tensor, count: int) -> Tensor:
    """``count`` evenly spaced points along a broken line."""
    lengths = path.diff(dim=0).flatten(1).norm(dim=1).double().clamp(min=1e-300)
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
