"""A graph convolution built from the carré du champ (CDC) Γ and one diffusion step."""

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_diffgeo._options import as_count
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.nn._graph import Features, at_least_float, difference_products
from pyg_diffgeo.nn.conv.carre_du_champ import CarreDuChamp


class CDCConv(CarreDuChamp):
    r"""A graph convolution that adds the carré du champ Γ of learned channels to their diffusion.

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

    Examples:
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
        self.in_channels = in_channels
        self.out_channels = as_count(out_channels, "out_channels")
        if gamma_channels is None:
            gamma_channels = out_channels
        self.gamma_channels = as_count(gamma_channels, "gamma_channels")
        source_width, target_width = self._source_and_target(in_channels)
        pair_width = 2 * self.gamma_channels  # A and B, stacked
        is_bipartite = not isinstance(in_channels, int)
        self.lin_pairs = Linear(source_width, pair_width, bias=False)
        self.lin_target_pairs = (
            Linear(target_width, pair_width, bias=False) if is_bipartite else None
        )
        self.lin_diffused = Linear(source_width, out_channels, bias=False)
        self.lin_root = Linear(target_width, out_channels, bias=bias)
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
        """Compute the new features at the target nodes."""
        source, target, num_targets = self._node_features(x, size)
        pairs = self.lin_pairs(source)
        sent = self.lin_diffused(source)
        pairs = at_least_float(pairs)
        zeros = pairs.new_zeros(num_targets, self.out_channels)
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, zeros)
        weight = normalize_rows(weight, edges, source.shape[0], num_targets)

        if target is None:
            bias = self.lin_root.bias
            root = (zeros if bias is None else zeros + bias).to(sent.dtype)
        else:
            root = self.lin_root(target)

        target_pairs = self._target_pairs(source, target, pairs)
        if target_pairs is None:  # the local mean stands in
            origin = pairs.new_zeros(num_targets, pairs.shape[1])
            target_pairs = ops.mean_step(edges, weight, pairs, origin)
        weight = self._masked(weight)
        a, b = (half.contiguous() for half in pairs.chunk(2, 1))
        target_a, target_b = (a, b) if target_pairs is pairs else target_pairs.chunk(2, 1)
        gamma = difference_products(edges, weight, (a, target_a), (b, target_b), diagonal=True)
        if diffusion_time is not None:
            gamma = gamma / (2 * time[:, None])

        diffused = ops.mean_step(edges, weight, at_least_float(sent), zeros)
        return root + diffused.to(root.dtype) + self.lin_gamma(gamma.asinh().to(root.dtype))

    def _target_pairs(self, source: Tensor, target: OptTensor, source_pairs: Tensor) -> OptTensor:
        """Return Ax and Bx at the targets, or None if those have no features that A and B take."""
        if target is None:
            return None
        if self.lin_target_pairs is not None:
            return at_least_float(self.lin_target_pairs(target))
        if target is source:
            return source_pairs
        if target.shape[1] == source.shape[1]:
            return at_least_float(self.lin_pairs(target))
        return None

    def __repr__(self) -> str:
        gamma = f"gamma_channels={self.gamma_channels}"
        return self._format_repr(self.in_channels, self.out_channels, gamma)
