"""The base class of the message passing layers, and the checks of the graphs that they take."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor, PairTensor, Size
from torch_geometric.utils import is_sparse, to_edge_index

from pyg_diffgeo._options import check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import ops

Features: TypeAlias = Tensor | OptPairTensor
DEFAULT_FLOW = "source_to_target"
FLOWS = (DEFAULT_FLOW, "target_to_source")
_DEFAULT_TIME = 0.5  # makes the factor 1 / 2t of the carré du champ equal to 1


class DiffusionLayer(MessagePassing):
    """Base of the layers that sum their messages in a fused operation.

    It keeps two conventions of PyTorch Geometric (PyG) that such a layer would otherwise bypass:
    the ``flow`` argument, and the edge masks of explainers.
    """

    def __init__(self, flow: str) -> None:
        check_choice(flow, "flow", FLOWS)
        super().__init__(aggr="sum", flow=flow, node_dim=0)

    def _source_and_target(self, pair: Any) -> tuple[Any, Any]:
        """Order a bipartite pair as (senders, receivers). A single value stands for both."""
        if not isinstance(pair, tuple | list):
            return pair, pair
        if self.flow == DEFAULT_FLOW:
            return pair[0], pair[1]
        return pair[1], pair[0]

    def _node_features(self, x: Features, size: Size) -> tuple[Tensor, OptTensor, int]:
        """Return the sources' features, the targets' (or None), and the number of targets."""
        source, target = self._source_and_target(x)
        if source is None:
            raise InputError(f"With flow={self.flow!r}, the nodes that send have no features.")
        if target is not None:
            return source, target, target.shape[0]
        num_targets = self._source_and_target(size)[1]
        return source, None, source.shape[0] if num_targets is None else num_targets

    def _graph(
        self, edge_index: Any, edge_weight: OptTensor, time: Tensor | float | None, target: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Call ``prepare_graph``, and order the rows of the edges as (senders, receivers)."""
        edges, weight, time = prepare_graph(edge_index, edge_weight, time, target)
        if self.flow != DEFAULT_FLOW:
            edges = edges.flip(0)
        return edges, weight, time

    def _masked(self, weight: Tensor) -> Tensor:
        """Apply an explainer's edge mask to the normalised weights.

        Each message is linear in its weight, so this is the same as masking the message.
        """
        return self.explain_message(weight, None) if self.explain else weight

    def _format_repr(self, *arguments: object) -> str:
        texts = [str(argument) for argument in arguments]
        if self.flow != DEFAULT_FLOW:
            texts.append(f"flow={self.flow!r}")
        return f"{type(self).__name__}({', '.join(texts)})"


def prepare_graph(
    edge_index: Any, edge_weight: OptTensor, time: Tensor | float | None, target: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Bring any of PyG's forms of a graph to edges ``[2, E]``, weights ``[E]`` and times ``[N]``.

    ``target`` has a row for each of the N target nodes, and sets the precision.
    """
    if is_sparse(edge_index):
        transposed, values = to_edge_index(edge_index)  # PyG stores the transposed adjacency matrix
        edge_index = transposed.flip(0)
        if edge_weight is None:
            edge_weight = values
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    edges = edge_index.long()
    if edges.dim() != 2 or edges.shape[0] != 2:
        raise InputError(f"edge_index must have shape [2, edges], not {list(edges.shape)}.")

    num_targets = target.shape[0]
    num_edges = edges.shape[1]
    weight = target.new_ones(num_edges) if edge_weight is None else edge_weight.to(target.dtype)
    if not isinstance(time, Tensor):
        time = target.new_full((), _DEFAULT_TIME if time is None else time)
    if weight.shape != (num_edges,) or (time.numel() != 1 and time.shape != (num_targets,)):
        raise InputError(
            f"edge_weight must have shape [{num_edges}] and diffusion_time [{num_targets}], but "
            f"they have {list(weight.shape)} and {list(time.shape)}."
        )
    return edges, weight, time.to(target.dtype).expand(num_targets)


def difference_products(
    edges: Tensor, weight: Tensor, f: PairTensor, h: PairTensor, *, diagonal: bool
) -> Tensor:
    """Sum w (f_j − f_i)(h_j − h_i)ᵀ over the edges j → i of each target i.

    ``f`` and ``h`` are pairs (at the sources, at the targets). The result is ``[N, F, H]``, or its
    ``diagonal`` ``[N, F]``.
    """
    return ops.outer(edges, weight, f[0], f[1], h[0], h[1], diagonal)


def at_least_float(x: Tensor) -> Tensor:
    """Cast to float32, unless ``x`` is float64.

    Half precision, as autocast gives it, cannot resolve the differences between neighbours.
    """
    return x if x.dtype == torch.float64 else x.float()
