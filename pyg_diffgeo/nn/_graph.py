"""The forms in which layers take a graph and features, brought to one."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor, Size
from torch_geometric.utils import is_sparse, to_edge_index

from pyg_diffgeo._options import check_choice
from pyg_diffgeo.errors import InputError

Features: TypeAlias = Tensor | OptPairTensor
FLOWS = ("source_to_target", "target_to_source")


class Diffusing(MessagePassing):
    """A layer that sums its own messages, and keeps PyG's ``flow`` and its explainers' masks."""

    def __init__(self, flow: str) -> None:
        check_choice(flow, "flow", FLOWS)
        super().__init__(aggr="sum", flow=flow, node_dim=0)

    def _ends(self, pair: Any) -> tuple[Any, Any]:
        """What belongs to the senders, and to the receivers."""
        if not isinstance(pair, tuple | list):
            return pair, pair
        return (pair[0], pair[1]) if self.flow == FLOWS[0] else (pair[1], pair[0])

    def _receivers(self, x: Features, size: Size) -> tuple[Tensor, OptTensor, int]:
        """The senders' features, the receivers' if they have any, and how many those are."""
        source, target = self._ends(x)
        if source is None:
            raise InputError(f"With flow={self.flow!r}, the nodes that send have no features.")
        count = self._ends(size)[1] if target is None else target.shape[0]
        return source, target, source.shape[0] if count is None else count

    def _graph(
        self, edge_index: Any, edge_weight: OptTensor, time: Tensor | float | None, target: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        edges, weight, time = prepare_graph(edge_index, edge_weight, time, target)
        return edges if self.flow == FLOWS[0] else edges.flip(0), weight, time

    def _masked(self, weight: Tensor) -> Tensor:
        """Each message is linear in its normalised weight, so a mask on that masks the message."""
        return self.explain_message(weight, None) if self.explain else weight

    def _arguments(self, *shown: object) -> str:
        flow = [f"flow={self.flow!r}"] * (self.flow != FLOWS[0])
        return f"{type(self).__name__}({', '.join(map(str, [*shown, *flow]))})"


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
