"""Geodesic distance: shortest paths in the neighbour graph, with their zigzag taken out."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.calculus.charts import Charts

_ZIGZAG = 0.08  # the most that an arc may take off a run of hops; more would cut a real corner
_GRAPH_ZIGZAG = 0.3  # a graph of few edges a node, such as a grid, zigzags far more


def path_graph(charts: Charts) -> sparse.csr_matrix:
    """Edge lengths; an explicit zero is an edge too."""
    i, j, length = charts.edges()
    return sparse.csr_matrix((length, (i, j)), (len(charts.points),) * 2)


def distance(charts: Charts, graph: sparse.csr_matrix, source: int) -> np.ndarray:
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
