"""A graph convolution through Γ and through diffusion."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_diffgeo._inputs import as_count
from pyg_diffgeo.nn._graph import Features
from pyg_diffgeo.nn.carre_du_champ import CarreDuChamp


class CDCConv(CarreDuChamp):
    r"""Learned channels pass through the carré du champ and through one diffusion step.

    .. math:: x'_i = W_1 x_i + \sum_j \hat p_{ij} W_2 x_j + W_3\, \mathrm{asinh}\,\Gamma(Ax, Bx)_i

    Γ is taken channel by channel. On a surface it is the inner product of two gradients, so the
    layer sees first derivatives and needs no frame. asinh tames the large values that rough
    features have on fine clouds. With no weights or times it runs on any graph.

    Args:
        in_channels: the input's width, or a pair for a bipartite graph; −1 to take it from the
            first input.
        out_channels: the output's width.
        gamma_channels: how many values of Γ are formed; by default ``out_channels``.
        bias: whether to add a learned bias.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]``, or a pair (sources, targets); ``edge_index``
          ``[2, E]``; optionally ``edge_weight`` ``[E]`` and ``diffusion_time`` ``[N]``, as
          ``DiffusionKernel`` sets them.
        - **output:** ``[N, out_channels]``.

    Example:
        >>> CDCConv(-1, 8)(torch.randn(3, 5), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        gamma_channels: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(diagonal=True)
        self.in_channels, self.out_channels = in_channels, as_count(out_channels, "out_channels")
        self.gamma_channels = as_count(
            out_channels if gamma_channels is None else gamma_channels, "gamma_channels"
        )
        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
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
    ) -> Tensor:
        """New features at the target nodes."""
        source, target = (x, x) if isinstance(x, Tensor) else x
        pairs, sent, root = self.lin_pairs(source), self.lin_diffused(source), self.lin_root(target)
        if self.lin_target_pairs is not None:
            own = self.lin_target_pairs(target)
        else:
            own = pairs if isinstance(x, Tensor) else self.lin_pairs(target)
        (a, b), (own_a, own_b), zeros = pairs.chunk(2, 1), own.chunk(2, 1), torch.zeros_like(root)
        # With 0 at the targets and h = 1 at the sources, Γ(f, h) is the mean of f over 2t.
        f = torch.cat([a, sent], 1), torch.cat([own_a, zeros], 1)
        h = torch.cat([b, torch.ones_like(sent)], 1), torch.cat([own_b, zeros], 1)
        both = super().forward(f, h, edge_index, edge_weight, diffusion_time)
        gamma, mean = both.split([self.gamma_channels, self.out_channels], 1)
        if diffusion_time is not None:
            each = isinstance(diffusion_time, Tensor)
            time = diffusion_time.reshape(-1, 1) if each else diffusion_time  # type: ignore[union-attr]
            mean = 2 * time * mean
        return root + mean.to(root.dtype) + self.lin_gamma(gamma.asinh().to(root.dtype))

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, gamma_channels={self.gamma_channels}"
        return f"{type(self).__name__}({sizes})"
