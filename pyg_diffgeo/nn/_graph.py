"""The forms in which layers take a graph and features, brought to one."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor, PairTensor
from torch_geometric.utils import is_sparse, to_edge_index

from pyg_diffgeo.errors import InputError

Features: TypeAlias = Tensor | PairTensor


def prepare_graph(
    edge_index: Any, edge_weight: OptTensor, time: Tensor | float | None, target: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Plain edges, weights and per-target times, in the precision of ``target``."""
    if is_sparse(edge_index):  # PyG stores the transposed adjacency matrix
        edge_index, values = to_edge_index(edge_index)
        edge_index, edge_weight = edge_index.flip(0), values if edge_weight is None else edge_weight
    edges = (edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index).long()
    if edges.dim() != 2 or edges.shape[0] != 2:
        raise InputError(f"edge_index must have shape [2, edges], not {list(edges.shape)}.")
    rows, count = target.shape[0], edges.shape[1]
    weight = target.new_ones(count) if edge_weight is None else edge_weight.to(target.dtype)
    if not isinstance(time, Tensor):
        time = target.new_full((), 0.5 if time is None else time)
    if weight.shape != (count,) or (time.numel() != 1 and time.shape != (rows,)):
        raise InputError(
            f"edge_weight must have shape [{count}] and diffusion_time [{rows}], but they have "
            f"{list(weight.shape)} and {list(time.shape)}."
        )
    return edges, weight, time.to(target.dtype).expand(rows)


def at_least_float(x: Tensor) -> Tensor:
    """Half precision, as autocast gives it, cannot resolve the differences between neighbours."""
    return x if x.dtype == torch.float64 else x.float()
