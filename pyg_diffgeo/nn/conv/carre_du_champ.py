"""The carré du champ Γ(f, h) of node features, as a message passing layer."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, PairTensor, Size

from pyg_diffgeo._options import check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import CENTERS, centers
from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn._graph import DiffusionLayer, Features, difference_products

_NodeFeatures = tuple[Tensor, OptTensor, int]  # at the sources, at the targets; how many targets


class CarreDuChamp(DiffusionLayer):
    r"""The carré du champ of node features: the local covariance of one diffusion step.

    $$
    \Gamma(f, h)_i = \frac{1}{2 t_i} \sum_j \hat p_{ij} (f_j - f_i)(h_j - h_i)^T
    $$

    Here p̂ is ``edge_weight`` normalised at each target. Messages are summed as they are made, so
    no ``[E, F, H]`` tensor exists, and derivatives of every order work the same way. The layer
    has no parameters.

    Args:
        center: subtract the value at the ``"point"``, or the local ``"mean"``.
        diagonal: give only Γ(f_c, h_c) for each channel c.
        flow: the direction of the messages, as in PyG.

    Shapes:
        - **input:** ``f`` ``[N, F]`` and ``h`` ``[N, H]``, each a pair (sources, targets) if the
          graph is bipartite (targets that are None take the local mean, and ``size`` counts them);
          ``edge_index`` ``[2, E]``; ``edge_weight`` ``[E]``, by default equal;
          ``diffusion_time`` ``[N]`` or a number, by default ½.
        - **output:** ``[N, F, H]``, or ``[N, F]`` if ``diagonal``; in float32 or better.

    Examples:
        >>> f = torch.tensor([[0.0], [2.0]])
        >>> CarreDuChamp()(f, f, torch.tensor([[0, 1], [1, 0]])).flatten()
        tensor([4., 4.])
    """

    SUPPORTS_FUSED_EDGE_INDEX = True

    def __init__(
        self, center: str = "point", diagonal: bool = False, flow: str = "source_to_target"
    ) -> None:
        check_choice(center, "center", CENTERS)
        super().__init__(flow)
        self.center = center
        self.diagonal = diagonal

    def forward(
        self,
        f: Features,
        h: Features,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
        size: Size = None,
    ) -> Tensor:
        """Compute Γ(f, h) at the target nodes."""
        f_nodes = self._node_features(f, size)
        h_nodes = self._node_features(h, size)
        f_source, f_target, h_source, h_target = _checked_features(f_nodes, h_nodes, self.diagonal)
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, f_target)
        rate = ops.normalize(edges, weight, 0.5 / time, f_source.shape[0])  # p̂ / 2t

        # Targets with no features of their own are centred on the local mean.
        f_center = "mean" if f_nodes[1] is None else self.center
        h_center = "mean" if h_nodes[1] is None else self.center
        inputs: dict[str, Any] = {
            "rate": self._masked(rate),
            "f": (f_source, centers(edges, weight, f_source, f_target, f_center)),
            "h": (h_source, centers(edges, weight, h_source, h_target, h_center)),
        }
        if self.explain or torch.compiler.is_compiling() or transformed():
            return self.message_and_aggregate(edges, **inputs)  # PyG's dispatch would not fuse

        edges, inputs["rate"] = _sorted_by_target(edges, inputs["rate"])
        size = (f_source.shape[0], f_target.shape[0])
        index = EdgeIndex(edges.contiguous(), sparse_size=size, sort_order="col")
        # propagate_type: (rate: Tensor, f: PairTensor, h: PairTensor)
        return self.propagate(index, size=size, **inputs)

    def message_and_aggregate(
        self, edge_index: Tensor, rate: Tensor, f: PairTensor, h: PairTensor
    ) -> Tensor:
        edges = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        return difference_products(edges, rate, f, h, diagonal=self.diagonal)

    def message(self, rate: Tensor, f_j: Tensor, f_i: Tensor, h_j: Tensor, h_i: Tensor) -> Tensor:
        """Compute the message on each edge. The layer itself uses the fused sum instead."""
        df = rate[:, None] * (f_j - f_i)
        dh = h_j - h_i
        return df * dh if self.diagonal else df[:, :, None] * dh[:, None]

    def __repr__(self) -> str:
        return self._format_repr(f"center={self.center!r}", f"diagonal={self.diagonal}")


def _sorted_by_target(edges: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    targets = edges[1].numpy() if edges.is_cpu else edges[1]  # NumPy compares twice as fast
    if (targets[1:] < targets[:-1]).any():
        order = edges[1].argsort(stable=True)
        return edges[:, order], rate[order]
    return edges, rate


def _checked_features(f: _NodeFeatures, h: _NodeFeatures, diagonal: bool) -> list[Tensor]:
    """Return f and h at the sources and at the targets, in one precision of float32 or better.

    Missing target features become zeros.
    """
    features = []
    for source, target, num_targets in (f, h):
        if target is None:
            target = source.new_zeros(num_targets, *source.shape[1:])
        features += [source, target]
    shapes = [list(values.shape) for values in features]
    f_source, f_target, h_source, h_target = shapes
    if (
        any(len(shape) != 2 for shape in shapes)
        or [f_source[0], f_target[0]] != [h_source[0], h_target[0]]  # numbers of nodes
        or [f_source[1], h_source[1]] != [f_target[1], h_target[1]]  # numbers of channels
        or (diagonal and f_source != h_source)
    ):
        raise InputError(
            f"f and h must have shapes [N, F] and [N, {'F' if diagonal else 'H'}], but have "
            f"{shapes[:2]} and {shapes[2:]} at (sources, targets)."
        )
    has_double = any(values.dtype == torch.float64 for values in features)
    return [values.to(torch.float64 if has_double else torch.float32) for values in features]
