"""``CDCConv`` on a k-nearest-neighbour (kNN) kernel that is built in each forward pass."""

import torch
from torch import Tensor, nn
from torch_geometric.typing import PairTensor

from pyg_diffgeo._inputs import as_points, full_precision
from pyg_diffgeo._options import as_count
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.kernel.bandwidth import Bipartite
from pyg_diffgeo.nn._graph import Features, at_least_float
from pyg_diffgeo.nn.conv.cdc_conv import CDCConv


class DynamicCDCConv(nn.Module):
    r"""A ``CDCConv`` on the kNN graph of positions, or of the features themselves.

    $$
    p_{ij} \propto \exp(-|y_i - y_j|^2 / b\, s_i), \qquad
    2 t_i = \sum_j \hat p_{ij} |y_i - y_j|^2
    $$

    Here s_i is the mean squared distance to the neighbours, and the bandwidth b is learned.
    Gradients reach the positions through the weights and the times.

    Args:
        in_channels: the input's width, or a pair for a bipartite graph; −1 to take it from the
            first input.
        out_channels: the output's width.
        k: neighbours per point, itself included.
        gamma_channels: how many values of Γ are formed; by default ``out_channels``.
        bias: whether to add a learned bias.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]``; ``pos`` ``[N, D]``, by default ``x``; ``batch``
          ``[N]``. Each is a pair (sources, targets) if the graph is bipartite.
        - **output:** ``[N, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        k: int = 16,
        gamma_channels: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.k = as_count(k, "k")
        self.conv = CDCConv(in_channels, out_channels, gamma_channels, bias)
        self.log_bandwidth = nn.Parameter(torch.zeros(()))

    def reset_parameters(self) -> None:
        """Draw all weights again, and set the bandwidth to 1."""
        self.conv.reset_parameters()
        nn.init.zeros_(self.log_bandwidth)

    def forward(
        self, x: Features, pos: Features | None = None, batch: Tensor | PairTensor | None = None
    ) -> Tensor:
        """Compute the new features at the target points."""
        return self.conv(x, *self._kernel(x if pos is None else pos, batch))

    @full_precision
    def _kernel(
        self, pos: Features, batch: Tensor | PairTensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the kNN edges, their normalised weights, and each target's diffusion time."""
        if batch is None or isinstance(batch, Tensor):
            source_batch = target_batch = batch
        else:
            source_batch, target_batch = batch
        if isinstance(pos, Tensor):
            source = target = at_least_float(pos)  # the neighbour search checks it
            edges = knn_graph(source, self.k, source_batch)
        else:
            source, target = (as_points(points, "pos") for points in pos)
            edges = knn_graph(source, self.k, source_batch, query=target, query_batch=target_batch)

        graph = Bipartite(edges, source, target)
        length2 = graph.squared_lengths()
        spread = _positive_or_one(graph.sum(length2) / graph.sum(torch.ones_like(length2)))
        weight = graph.softmax(-length2 / (graph.at_target(spread) * self.log_bandwidth.exp()))
        time = _positive_or_one(graph.sum(weight * length2)) / 2
        return edges, weight, time

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.conv.in_channels}, {self.conv.out_channels}, k={self.k})"
        )


def _positive_or_one(size: Tensor) -> Tensor:
    """Replace 0 by 1: a point whose neighbours all coincide with it has no scale of its own."""
    return torch.where(size > 0, size, 1.0)
