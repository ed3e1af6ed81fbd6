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
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.cloud.charts import Charts

_ROUNDING = 1e-4  # of the angles about a flat vertex, in float32
_ZIGZAG = 0.08  # the most that an arc may take off a run of hops; more would cut a real corner
_GRAPH_ZIGZAG = 0.3  # a graph of few edges a node, such as a grid, zigzags far more


def solver(ops: Operators) -> Callable[[int], np.ndarray]:
    """A function from a point's number to its distances ``[n]``."""
    count = len(ops.space.points)
    if ops.faces is None:
        i, j, length = ops.charts.edges()
        graph = sparse.csr_matrix((length, (i, j)), (count, count))  # an explicit 0 is an edge too
        return functools.partial(_along_edges, ops.charts, graph)
    from pyg_diffgeo.calculus._unfolding import distances

    edges = meshes.delaunay(ops.space.points.numpy(), ops.faces)
    return functools.partial(distances, *edges, _saddles(edges, meshes.on_boundary(ops.graph)))


def _saddles(edges: meshes.HalfEdges, on_boundary: np.ndarray) -> np.ndarray:
    """The vertices that a shortest path may turn at: saddles, and inward corners of a boundary."""
    out, far, back = (
        edges.length[at] for at in (slice(None), edges.after, edges.after[edges.after])
    )
    angles = np.arccos(((out**2 + back**2 - far**2) / (2 * out * back)).clip(-1, 1))
    flat = np.where(on_boundary, 2 * np.pi, 4 * np.pi)  # the cover has each face twice
    return np.bincount(edges.tail, angles) > flat + _ROUNDING


def _along_edges(charts: Charts, graph: sparse.csr_matrix, source: int) -> np.ndarray:
    """From one point to all, ``[n]``; infinite in other components.

    Runs of hops are replaced by arcs. The runs get longer with more points, so that the zigzag
    vanishes in the limit, while they also get shorter in length.
    """
    plain, parent = csgraph.dijkstra(graph, False, source, return_predecessors=True)
    if charts.shape is None or charts.top == 1:
        return plain
    reached = np.isfinite(plain)
    parent = np.where(parent < 0, np.arange(len(parent)), parent)
    ancestor, along = parent, np.where(reached, plain, 0)
    hops = round(len(parent) ** (1 / 8)) * (1 if charts.graph is None else 2)
    for _ in range(hops - 1):
        ancestor = parent[ancestor]
    run = along - along[ancestor]
    slack = _ZIGZAG if charts.graph is None else _GRAPH_ZIGZAG
    step = _arcs(charts, torch.from_numpy(ancestor).long()).numpy().clip((1 - slack) * run, run)
    while (ancestor != ancestor[ancestor]).any():  # sum up to the source, doubling the reach
        step, ancestor = step + step[ancestor], ancestor[ancestor]
    return np.where(reached, step, np.inf)


def _arcs(charts: Charts, other: Tensor) -> Tensor:
    """The circular arc on each chord that leaves it at the tangent planes' mean angle."""
    chord = charts.points[other] - charts.points
    length = chord.norm(dim=1)
    ends = (charts.frames, charts.frames[other])
    cosines = [torch.einsum("nr,nrd->nd", chord, end).norm(dim=1) / length for end in ends]
    angle = torch.stack(cosines).nan_to_num(1.0).clamp(max=1).acos().mean(0)
    return length / torch.sinc(angle / torch.pi)
