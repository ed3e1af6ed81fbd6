"""Shortest paths on a nearest-neighbour graph of data points, in the metric of a field.

``connecting`` builds the graph, ``shortest`` runs Dijkstra's algorithm on it, and ``smoothed``
turns the route into an even curve. Nodes 0 and 1 of a graph are always the two ends of the path.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.metric.cometric import CometricField

_NEIGHBOR_COUNTS = (12, 32, 96)  # tried in turn, until the ends are connected
_MOST_NODES = 50_000  # all distances between them are taken
_CHUNK_ENTRIES = 2**22  # of the distances that are computed at once
_SOLVE_ENTRIES = 2**18  # of the edge vectors that one thread solves for at once
_SCALE_NODES = 32  # about so many nodes give the typical top eigenvalue of Γ
_LOCAL_MEAN_POINTS = 8  # data points in a local mean
_SMOOTHING_ROUNDS = 3
_LEAST_EDGE_LENGTH = 1e-15  # a sparse matrix would drop an edge of length 0
_LEAST_SEGMENT_LENGTH = 1e-300  # avoids 0/0 at repeated points
_LEAST_WEIGHT = 1e-30  # avoids 0/0 where all neighbours are equally far


def nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The Euclidean distances and indices ``[M, k]`` of each query's nearest ``points``."""
    center = points.flatten(1).mean(0)
    centered_points = points.flatten(1) - center
    centered_queries = queries.flatten(1) - center
    k = min(k, len(points))
    chunks = centered_queries.split(max(1, _CHUNK_ENTRIES // len(points)))
    parts = [torch.cdist(chunk, centered_points).topk(k, largest=False) for chunk in chunks]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def connecting(
    field: CometricField | None, nodes: Tensor, damping: float
) -> scipy.sparse.csr_matrix:
    """The nearest-neighbour graph with as few neighbours as connect node 0 to node 1.

    Its entries are the lengths of the edges in the field's metric, or Euclidean lengths if there
    is no field. ``damping`` is the share of Γ's top eigenvalue that all other directions get.
    """
    if len(nodes) > _MOST_NODES:
        raise LimitError(
            f"Paths go through at most {_MOST_NODES:,} points, not {len(nodes):,}. Give a sample."
        )
    for k in _NEIGHBOR_COUNTS:
        lengths, neighbors = nearest(nodes, nodes, k + 1)
        graph = _symmetric_graph(lengths, neighbors)
        _, component = scipy.sparse.csgraph.connected_components(graph, directed=False)
        if component[0] != component[1]:
            continue
        if field is None:
            return graph
        return _symmetric_graph(_riemannian_lengths(field, nodes, neighbors, damping), neighbors)
    raise InputError(
        "No data lie between the two ends, so no path stays on it. Give data that join them."
    )


@torch.no_grad()
def _riemannian_lengths(
    field: CometricField, nodes: Tensor, neighbors: Tensor, damping: float
) -> Tensor:
    """The lengths √(δᵀ(Γ + damping·λ_max)⁻¹δ) of the steps δ to the neighbours, ``[N, k]``."""
    flat = nodes.flatten(1)
    sample = nodes[:: max(1, len(nodes) // _SCALE_NODES)]
    top_eigenvalue = float(field.cometric(sample).spectrum(1).mean())

    def squared_lengths(rows: Tensor) -> Tensor:
        steps = (flat[neighbors[rows]] - flat[rows, None]).mT
        return (steps * field.cometric(nodes[rows]).solve(steps, damping * top_eigenvalue)).sum(1)

    entries_per_node = neighbors.shape[1] * flat.shape[1]
    chunks = torch.arange(len(nodes)).split(max(1, _SOLVE_ENTRIES // entries_per_node))
    if nodes.is_cpu:
        squares = parallel_map(squared_lengths, chunks)
    else:
        squares = [squared_lengths(chunk) for chunk in chunks]
    return torch.cat(squares).clamp(min=0).sqrt()


def _symmetric_graph(lengths: Tensor, neighbors: Tensor) -> scipy.sparse.csr_matrix:
    """An undirected graph, in which an edge that both its ends list has their mean length."""
    nodes, k = neighbors.shape
    values = lengths.clamp(min=_LEAST_EDGE_LENGTH).cpu().double().numpy().ravel()
    columns = neighbors.cpu().numpy().ravel()
    row_starts = np.arange(0, nodes * k + 1, k)
    directed = scipy.sparse.csr_matrix((values, columns, row_starts), (nodes, nodes))
    times_listed = directed.sign() + directed.sign().T
    return (directed + directed.T).multiply(times_listed.power(-1)).tocsr()


def shortest(graph: scipy.sparse.csr_matrix, through: Sequence[int] = (1,)) -> list[int]:
    """The nodes of the shortest route from node 0 to node 1 that visits one of ``through``.

    The list is empty if there is no such route.
    """
    distances, predecessors = scipy.sparse.csgraph.dijkstra(
        graph, directed=False, indices=[0, 1], return_predecessors=True
    )
    waypoint = min(through, key=lambda node: distances[:, node].sum())
    if not np.isfinite(distances[:, waypoint].sum()):
        return []

    def from_waypoint_to(end: int) -> list[int]:
        route = [int(waypoint)]
        while route[-1] != end:
            route.append(int(predecessors[end, route[-1]]))
        return route

    return from_waypoint_to(0)[::-1] + from_waypoint_to(1)[1:]


def resampled(path: Tensor, count: int, progress: Tensor | None = None) -> Tensor:
    """``count`` points along the polyline ``path`` ``[vertices, ...]``, evenly spaced in length.

    ``progress`` ``[vertices]`` is an optional second measure along the path, which rises from 0
    to 1. It then weighs as much as the length does in the spacing.
    """
    lengths = path.diff(dim=0).flatten(1).norm(dim=1).double().clamp(min=_LEAST_SEGMENT_LENGTH)
    if progress is not None:
        lengths = lengths + lengths.sum() * progress.diff()
    arc_length = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    targets = torch.linspace(0, 1, count).to(arc_length) * arc_length[-1]
    segment = (torch.searchsorted(arc_length, targets, right=True) - 1).clamp(0, len(lengths) - 1)
    fraction = ((targets - arc_length[segment]) / lengths[segment]).clamp(0, 1).to(path)
    fraction = fraction.view(-1, *[1] * (path.dim() - 1))
    return torch.lerp(path[segment], path[segment + 1], fraction)


def smoothed(route: Tensor, data: Tensor, count: int) -> Tensor:
    """Smooth a route through data points into a curve ``[count, ...]`` with the same ends.

    Each round moves the points to local means of the data, averages them along the path to take
    out its zigzag, and spaces them evenly again.
    """
    path = resampled(route, 2 * max(count, len(route)))
    # Repeated averaging reaches as far as the square root of its passes, like a diffusion.
    points_per_node = len(path) // len(route)
    passes = max(2, points_per_node**2 // 4)
    for _ in range(_SMOOTHING_ROUNDS):
        path = torch.cat([path[:1], _local_means(data, path[1:-1]), path[-1:]])
        for _ in range(passes):
            path[1:-1] = (path[:-2] + 2 * path[1:-1] + path[2:]) / 4
        path = resampled(path, len(path))
    return resampled(path, count)


def _local_means(data: Tensor, queries: Tensor) -> Tensor:
    """Means of each query's nearest data points, with weights that fall to 0 at the next one."""
    distance, index = nearest(data, queries, _LOCAL_MEAN_POINTS + 1)
    weight = (distance[:, -1:].square() - distance.square()).clamp(min=_LEAST_WEIGHT)
    return torch.einsum("mk,mk...->m...", weight / weight.sum(1, keepdim=True), data[index])
