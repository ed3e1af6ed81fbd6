"""A graph convolution through Γ and through diffusion."""

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_diffgeo._options import as_count
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.nn._graph import Features, at_least_float
from pyg_diffgeo.nn.conv.carre_du_champ import CarreDuChamp


class CDCConv(CarreDuChamp):
    r"""Learned channels pass through the carré du champ and through one diffusion step.

    $$
    x'_i = W_1 x_i + \sum_j \hat p_{ij} W_2 x_j + W_3\, \mathrm{asinh}\,\Gamma(Ax, Bx)_i
    $$

    Γ is taken channel by channel. On a surface it is the inner product of two gradients, so the
    layer sees first derivatives and needs no frame. asinh tames the large values that rough
    features have on fine clouds. With no weights or times it runs on any graph.

    Args:
        in_channels: the input's width, or a pair for a bipartite graph; −1 to take it from the
            first input.
        out_channels: the output's width.
        gamma_channels: how many values of Γ are formed; by default ``out_channels``.
        bias: whether to add a learned bias.
        flow: the direction of the messages, as in PyG.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]``, or a pair (sources, targets); ``edge_index``
          ``[2, E]``; optionally ``edge_weight`` ``[E]`` and ``diffusion_time`` ``[N]``, as
          ``DiffusionKernel`` sets them. Targets may be None, and ``size`` then counts them.
        - **output:** ``[N, out_channels]``.

    Example:
        >>> import torch
        >>> CDCConv(-1, 8)(torch.randn(3, 5), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        gamma_channels: int | None = None,
        bias: bool = True,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(diagonal=True, flow=flow)
        self.in_channels, self.out_channels = in_channels, as_count(out_channels, "out_channels")
        self.gamma_channels = as_count(
            out_channels if gamma_channels is None else gamma_channels, "gamma_channels"
        )
        source, target = self._ends(in_channels)
        self.lin_pairs = Linear(source, 2 * self.gamma_channels, bias=False)
        separate = not isinstance(in_channels, int)
        self.lin_target_pairs = (
            Linear(target, 2 * self.gamma_channels, bias=False) if separate else None
        )
        self.lin_diffused = Linear(source, out_channels, bias=False)
        self.lin_root = Linear(target, out_channels, bias=bias)
        self.lin_gamma = Linear(self.gamma_channels, out_channels, bias=False)

    def reset_parameters(self) -> None:
        """Draw all weights again."""
        for module in self.children():
            module.reset_parameters()

    def forward(  # type: ignore[override]
        self,
        x: Features,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
        size: Size = None,
    ) -> Tensor:
        """New features at the target nodes."""
        source, target, count = self._receivers(x, size)
        pairs, sent = self.lin_pairs(source), self.lin_diffused(source)
        wide = at_least_float(pairs)
        zeros, bias = wide.new_zeros(count, self.out_channels), self.lin_root.bias
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, zeros)
        weight = normalize_rows(weight, edges, source.shape[0], count)
        if target is None:
            root = (zeros if bias is None else zeros + bias).to(sent.dtype)
        else:
            root = self.lin_root(target)
        if target is source and self.lin_target_pairs is None:
            own = wide
        elif target is not None and self.lin_target_pairs is not None:
            own = at_least_float(self.lin_target_pairs(target))
        elif target is not None and target.shape[1] == source.shape[1]:
            own = at_least_float(self.lin_pairs(target))
        else:  # the targets have no features of the sources' kind, so the mean stands in
            own = ops.mean_step(edges, weight, wide, wide.new_zeros(count, wide.shape[1]))
        weight = self._masked(weight)
        a, b = (half.contiguous() for half in wide.chunk(2, 1))
        own_a, own_b = (a, b) if own is wide else own.chunk(2, 1)
        gamma = ops.outer(edges, weight, a, own_a, b, own_b, True)
        gamma = gamma if diffusion_time is None else gamma / (2 * time[:, None])
        mean = ops.mean_step(edges, weight, at_least_float(sent), zeros)
        return root + mean.to(root.dtype) + self.lin_gamma(gamma.asinh().to(root.dtype))

    def __repr__(self) -> str:
        gamma = f"gamma_channels={self.gamma_channels}"
        return self._arguments(self.in_channels, self.out_channels, gamma)
