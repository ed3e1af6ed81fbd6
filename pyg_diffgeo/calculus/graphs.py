"""A user's own graph, from PyG or networkx, as points and a symmetric matrix."""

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
    edges, weight = getattr(data, "edge_index", None), getattr(data, "edge_weight", None)
    pos = positions(data)
    if edges is None:
        return pos, None, False
    edges = as_edges(edges, "data.edge_index", len(pos))
    if weight is not None and "diffusion_time" in data and "measure" in data:
        rate = data.measure / data.measure.mean() / data.diffusion_time
        weight = weight * rate[edges[1]]  # probabilities to fluxes
    return pos, _symmetric(edges, weight, pos, "data.edge_weight"), weight is not None


def positions(data: Any) -> Tensor:
    if getattr(data, "batch", None) is not None and int(data.batch.max()) > 0:
        raise InputError(
            "data is a batch of graphs. Make a Geometry of each in data.to_data_list()."
        )
    return points_of(data)


def read_networkx(
    graph: Any, pos: Any, weight: str | None
) -> tuple[Tensor, sparse.csr_matrix, bool]:
    """The same for a networkx graph, with its nodes in their own order."""
    nodes = list(graph.nodes)
    if isinstance(pos, str):
        named = {node: values[pos] for node, values in graph.nodes(data=True) if pos in values}
        pos = None if pos == "pos" and not named else named
    if isinstance(pos, dict):
        missing = [node for node in nodes if node not in pos]
        if missing:
            raise InputError(
                f"Node {missing[0]!r} has no coordinates. Give pos as the name of a node "
                "attribute, a dictionary or an array, or as None to use the edges alone."
            )
        pos = np.array([np.asarray(pos[node]) for node in nodes])
    points = torch.zeros(len(nodes), 0, dtype=torch.float64)
    points = points if pos is None else as_points(as_rows(pos, "pos", len(nodes)), "pos")
    place = {node: number for number, node in enumerate(nodes)}
    listed = list(graph.edges(data=True))
    edges = torch.tensor([[place[a], place[b]] for a, b, _ in listed], dtype=torch.long).view(-1, 2)
    weighted = any(weight in values for *_, values in listed)
    weights = [values.get(weight, 1.0) for *_, values in listed] if weighted else None
    return points, _symmetric(edges.T, weights, points, "The edge weight"), weighted


def _symmetric(edges: Tensor, weight: Array | None, pos: Tensor, name: str) -> sparse.csr_matrix:
    (i, j), nodes = edges.cpu().numpy(), len(pos)
    values = np.ones(len(i)) if weight is None else as_float(weight, name).detach().cpu().numpy()
    if values.shape != i.shape or (values < 0).any():
        raise InputError(f"{name} must be one number of at least 0 for each of {len(i)} edges.")
    kept = (i != j) & (values > 0)
    if not kept.any() and pos.shape[1]:
        raise InputError(
            "The graph has no edges between different nodes. Use Geometry.from_points."
        )
    graph = sparse.csr_matrix((values[kept].astype(float), (i[kept], j[kept])), (nodes, nodes))
    if pos.shape[1]:
        return ((graph + graph.T) / 2).tocsr()
    graph = graph.sign() if weight is None else graph
    return graph.maximum(graph.T).tocsr()  # an edge weighs the same if it is listed one way only
