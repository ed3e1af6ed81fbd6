"""A ready model of the diffusion layers."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_diffgeo._inputs import as_count, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.nn.cdc_conv import CDCConv
from pyg_diffgeo.nn.grad_div_conv import GradDivConv
from pyg_diffgeo.nn.heat_conv import HeatConv


class CDCNet(nn.Module):
    """Predictions per node or per graph that do not change when the points move rigidly.

    Residual blocks of :class:`GradDivConv` and :class:`CDCConv`, and a :class:`HeatConv` before
    the head. The vector channels start from each point's offset to its cloud's centroid.

    Args:
        in_channels: the width of ``x``; 0 if there is none, −1 to take it from the first input.
        hidden_channels: scalar channels; there are a quarter as many vectors.
        out_channels: the output's width.
        num_layers: the number of blocks.
        level: ``"node"``, or ``"graph"`` for the mean over each cloud.
        k: neighbours per point, if no edges are given.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]`` or None; ``pos`` ``[N, D]``; ``batch`` ``[N]``;
          optionally the graph that ``DiffusionKernel`` sets. Giving it saves time in every epoch.
        - **output:** ``[N, out_channels]`` or ``[graphs, out_channels]``.

    Example:
        >>> CDCNet(0, 32, 5, level="graph")(None, torch.randn(100, 3)).shape
        torch.Size([1, 5])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        level: str = "node",
        k: int = 16,
    ) -> None:
        super().__init__()
        check_choice(level, "level", ("node", "graph"))
        self.level, self.k = level, as_count(k, "k")
        width = as_count(hidden_channels, "hidden_channels", least=4)
        vectors, layers = width // 4, range(as_count(num_layers, "num_layers"))
        self.embed = Linear(in_channels, width, bias=False) if in_channels else None
        self.embed_sizes, self.embed_offset = Linear(2, width), Linear(1, vectors, bias=False)
        self.vector_convs = nn.ModuleList(
            GradDivConv(width, width, vectors, vectors) for _ in layers
        )
        self.scalar_convs = nn.ModuleList(CDCConv(width, width, vectors) for _ in layers)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.heat = HeatConv(width, vectors, steps=4)
        self.hidden, self.head = Linear(width + vectors, width), Linear(width, out_channels)

    def reset_parameters(self) -> None:
        """Draw all weights again."""
        for child in self.children():
            for module in child if isinstance(child, nn.ModuleList) else [child]:
                module.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: OptTensor,
        pos: Tensor,
        batch: OptTensor = None,
        edge_index: OptTensor = None,
        edge_weight: OptTensor = None,
        diffusion_time: OptTensor = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """The predictions. Under ``torch.compile``, give the edges and ``batch_size``."""
        if (x is None) != (self.embed is None):
            raise InputError("x must be None exactly when in_channels is 0.")
        if edge_index is None:
            kernel = MarkovKernel.from_points(pos, self.k, batch=batch)
            edge_index = kernel.edge_index
            edge_weight = kernel.edge_weight
            diffusion_time = kernel.diffusion_time
        if batch is None:
            batch, batch_size = pos.new_zeros(len(pos), dtype=torch.long), 1
        graph = edge_index, edge_weight, diffusion_time

        def mean(values: Tensor) -> Tensor:
            return scatter(values, batch, 0, batch_size, "mean")

        offset = pos - mean(pos)[batch]
        length2 = offset.square().sum(1, keepdim=True)
        size2 = mean(length2)[batch] + 1e-20
        step2 = size2 if diffusion_time is None else 2 * diffusion_time[:, None]
        h = self.embed_sizes(torch.cat([length2 / size2, step2.log() / 4], 1))
        if self.embed is not None:
            h = h + self.embed(x)
        v = self.embed_offset((offset * size2.rsqrt())[..., None]).mT
        for vector_conv, scalar_conv, norm in zip(
            self.vector_convs, self.scalar_convs, self.norms, strict=True
        ):
            scalars, vectors = vector_conv(norm(h), v, pos, *graph)
            h, v = h + scalar_conv(silu(scalars), edge_index, edge_weight), v + vectors
        h = silu(self.hidden(torch.cat([h, self.heat(h, *graph)], 1)))
        return self.head(mean(h) if self.level == "graph" else h)
