"""Reading a user's graph, from PyG or networkx, as points and a symmetric adjacency matrix."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_edges, as_float, as_points, as_rows, points_of
from pyg_diffgeo.errors import InputError


def read_data(data: Any) -> tuple[Tensor, sparse.csr_matrix | None, bool]:
    """A PyG ``Data``'s points, its symmetric graph if any, and whether that has weights.

    Without coordinates the points have no columns.
    """
    pos = positions(data)
    if getattr(data, "edge_index", None) is None:
        return pos, None, False
    edges = as_edges(data.edge_index, "data.edge_index", len(pos))
    weight = getattr(data, "edge_weight", None)
    if weight is not None and "diffusion_time" in data and "measure" in data:
        # These are a Markov kernel's probabilities, which become fluxes.
        rate = data.measure / data.measure.mean() / data.diffusion_time
        weight = weight * rate[edges[1]]
    return pos, _symmetric_adjacency(edges, weight, pos, "data.edge_weight"), weight is not None


def positions(data: Any) -> Tensor:
    """The points of a PyG ``Data`` that holds a single graph."""
    if getattr(data, "batch", None) is not None and int(data.batch.max()) > 0:
        raise InputError(
            "data is a batch of graphs. Make a Geometry of each in data.to_data_list()."
        )
    return points_of(data)


def read_networkx(
    graph: Any, pos: Any, weight: str | None
) -> tuple[Tensor, sparse.csr_matrix, bool]:
    """A networkx graph's points in its nodes' order, its matrix, and whether that has weights."""
    points = _node_positions(graph, pos)
    number = {node: row for row, node in enumerate(graph.nodes)}
    edges = list(graph.edges(data=True))
    ends = torch.tensor([[number[a], number[b]] for a, b, _ in edges], dtype=torch.long).view(-1, 2)
    weighted = any(weight in attributes for _, _, attributes in edges)
    weights = [attributes.get(weight, 1.0) for _, _, attributes in edges] if weighted else None
    return points, _symmetric_adjacency(ends.T, weights, points, "The edge weight"), weighted


def _node_positions(graph: Any, pos: Any) -> Tensor:
    """Points from an attribute's name, a dictionary or an array. With None they have no columns."""
    if isinstance(pos, str):
        by_node = {node: values[pos] for node, values in graph.nodes(data=True) if pos in values}
        pos = None if pos == "pos" and not by_node else by_node  # the default name may be absent
    if pos is None:
        return torch.zeros(len(graph.nodes), 0, dtype=torch.float64)
    if isinstance(pos, dict):
        missing = [node for node in graph.nodes if node not in pos]
        if missing:
            raise InputError(
                f"Node {missing[0]!r} has no coordinates. Give pos as the name of a node "
                "attribute, a dictionary or an array, or as None to use the edges alone."
            )
        pos = np.array([np.asarray(pos[node]) for node in graph.nodes])
    return as_points(as_rows(pos, "pos", len(graph.nodes)), "pos")


def _symmetric_adjacency(
    edges: Tensor, weight: Array | None, pos: Tensor, name: str
) -> sparse.csr_matrix:
    """The matrix of edges ``[2, E]``, without loops. ``name`` is the weights' name in errors."""
    i, j = edges.cpu().numpy()
    values = np.ones(len(i)) if weight is None else as_float(weight, name).detach().cpu().numpy()
    if values.shape != i.shape or (values < 0).any():
        raise InputError(f"{name} must be one number of at least 0 for each of {len(i)} edges.")
    has_coordinates = pos.shape[1] > 0
    kept = (i != j) & (values > 0)
    if has_coordinates and not kept.any():
        raise InputError(
            "The graph has no edges between different nodes. Use Geometry.from_points."
        )
    graph = sparse.csr_matrix((values[kept].astype(float), (i[kept], j[kept])), (len(pos),) * 2)
    if has_coordinates:
        return ((graph + graph.T) / 2).tocsr()
    if weight is None:
        graph = graph.sign()  # a repeated edge counts once
    return graph.maximum(graph.T).tocsr()  # an edge weighs the same if it is listed one way only
