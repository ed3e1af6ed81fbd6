"""Geodesic distance.

On a mesh it comes from unfolding the triangles. Elsewhere it is that of shortest paths in the
neighbour graph, with their zigzag taken out.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.cells import tufted
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.cloud.charts import Charts

_ANGLE_ROUNDING = 1e-4  # of the sum of the angles about a flat vertex, in float32
_ZIGZAG = 0.08  # the most that an arc may take off a run of hops; more would cut a real corner
_GRAPH_ZIGZAG = 0.3  # a graph of few edges a node, such as a grid, zigzags far more
_HOPS_EXPONENT = 1 / 8  # a run has as many hops as this power of the number of points


def distance_solver(ops: Operators) -> Callable[[int], np.ndarray]:
    """Prepare a function from a point's number to its distances ``[n]``."""
    if ops.faces is None:
        n = len(ops.space.points)
        i, j, length = ops.charts.edges()
        graph = sparse.csr_matrix((length, (i, j)), (n, n))  # an explicit 0 is an edge too
        return functools.partial(_straightened_distances, ops.charts, graph)
    from pyg_diffgeo.calculus._unfolding import distances

    edges = tufted.intrinsic_delaunay(ops.space.points.numpy(), ops.faces)
    return functools.partial(distances, *edges, _saddles(edges, meshes.on_boundary(ops.graph)))


def _saddles(edges: tufted.HalfEdges, on_boundary: np.ndarray) -> np.ndarray:
    """Mark the vertices that a shortest path may turn at: saddles, and inward boundary corners."""
    outgoing = edges.length
    opposite = edges.length[edges.after]
    incoming = edges.length[edges.after[edges.after]]
    cosines = (outgoing**2 + incoming**2 - opposite**2) / (2 * outgoing * incoming)
    angle_sum = np.bincount(edges.tail, np.arccos(cosines.clip(-1, 1)))
    flat_sum = np.where(on_boundary, 2 * np.pi, 4 * np.pi)  # the tufted cover has each face twice
    return angle_sum > flat_sum + _ANGLE_ROUNDING


def _straightened_distances(charts: Charts, graph: sparse.csr_matrix, source: int) -> np.ndarray:
    """Distances ``[n]`` from one point along the graph; infinite in other components.

    Runs of hops in each shortest path are replaced by arcs. The runs have more hops with more
    points, so that the zigzag vanishes in the limit, while they also get shorter in length.
    """
    path_length, parent = csgraph.dijkstra(
        graph, directed=False, indices=source, return_predecessors=True
    )
    if charts.surface_patches is None or charts.max_dim == 1:
        return path_length
    hops = round(len(parent) ** _HOPS_EXPONENT)
    zigzag = _ZIGZAG
    if charts.graph is not None:
        hops *= 2
        zigzag = _GRAPH_ZIGZAG

    parent = np.where(parent < 0, np.arange(len(parent)), parent)
    ancestor = parent
    for _ in range(hops - 1):
        ancestor = parent[ancestor]
    is_reached = np.isfinite(path_length)
    path_length = np.where(is_reached, path_length, 0)
    run_length = path_length - path_length[ancestor]
    arc_length = _arc_lengths(charts, torch.from_numpy(ancestor).long()).numpy()
    distance = arc_length.clip((1 - zigzag) * run_length, run_length)
    while (ancestor != ancestor[ancestor]).any():  # sum up to the source, by pointer jumping
        distance = distance + distance[ancestor]
        ancestor = ancestor[ancestor]
    return np.where(is_reached, distance, np.inf)


def _arc_lengths(charts: Charts, other: Tensor) -> Tensor:
    """The length of a circular arc from each point to the point ``other[i]``.

    The arc leaves its chord at the mean of the angles that the two tangent planes make with it.
    """
    chord = charts.points[other] - charts.points
    length = chord.norm(dim=1)
    cosines = [
        torch.einsum("nr,nrd->nd", chord, frames).norm(dim=1) / length
        for frames in (charts.frames, charts.frames[other])
    ]
    angle = torch.stack(cosines).nan_to_num(1.0).clamp(max=1).acos().mean(0)
    return length / torch.sinc(angle / torch.pi)
