"""A ready model of the diffusion layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import MarkovKernel, ops, radius_graph
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.kernel.unfused import row_sum
from pyg_diffgeo.nn._graph import at_least_float, prepare_graph
from pyg_diffgeo.nn.conv.cdc_conv import CDCConv
from pyg_diffgeo.nn.conv.grad_div_conv import GradDivConv
from pyg_diffgeo.nn.conv.heat_conv import HeatConv
from pyg_diffgeo.nn.spectral.heat_diffusion import HeatDiffusion
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes

_STEP_TIME = 1 / 16  # of radius²: at this time the fading kernel's Γ is a surface's projector


class CDCNet(nn.Module):
    """Predictions per node or per graph that do not change when the points move rigidly.

    Residual blocks of ``GradDivConv`` and ``CDCConv``, and a ``HeatConv`` before
    the head. The vector channels start from each point's offset to its cloud's centroid.

    Args:
        in_channels: the width of ``x``; 0 if there is none, −1 to take it from the first input.
        hidden_channels: scalar channels; there are a quarter as many vectors.
        out_channels: the output's width.
        num_layers: the number of blocks.
        level: ``"node"``, or ``"graph"`` for the mean over each cloud.
        k: neighbours per point, if no edges are given.
        radius: join the points within this distance, in place of k, with weights that fade to 0
            there. The output is then continuous in the positions, as a force field must be.
        edge_dim: the width of ``edge_attr``, which reweighs the edges and is summed at their ends.
        out_vectors: also predict this many vectors, which turn with the points.
        long_range: add a ``HeatDiffusion`` to each block. It needs ``AddOperators``.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]`` or None; ``pos`` ``[N, D]`` or None; ``batch``
          ``[N]``; optionally the graph that ``DiffusionKernel`` sets, which saves time in every
          epoch; ``edge_attr`` ``[E, edge_dim]``; ``operators``, the ``Data`` that holds them.
        - **output:** ``[N, out_channels]`` or ``[graphs, out_channels]``; with ``out_vectors``, a
          pair of that and ``[N, out_vectors, D]`` or ``[graphs, out_vectors, D]``.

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
        radius: float | None = None,
        edge_dim: int = 0,
        out_vectors: int = 0,
        long_range: bool = False,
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
        self.radius = None if radius is None else as_positive(radius, "radius")
        self.embed_edge = Linear(edge_dim, width + 1) if edge_dim else None
        self.vector_head = Linear(vectors, out_vectors, bias=False) if out_vectors else None
        self.far = nn.ModuleList(HeatDiffusion(width) for _ in layers if long_range)
        self.far_mixes = nn.ModuleList(Linear(width, width) for _ in self.far)

    def reset_parameters(self) -> None:
        """Draw all weights again."""
        for child in self.children():
            for module in child if isinstance(child, nn.ModuleList) else [child]:
                module.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: OptTensor,
        pos: OptTensor = None,
        batch: OptTensor = None,
        edge_index: OptTensor = None,
        edge_weight: OptTensor = None,
        diffusion_time: OptTensor = None,
        batch_size: int | None = None,
        edge_attr: OptTensor = None,
        operators: Shapes | None = None,
    ) -> Any:
        """The predictions. Under ``torch.compile``, give the edges and ``batch_size``."""
        if (x is None) != (self.embed is None):
            raise InputError("x must be None exactly when in_channels is 0.")
        if (edge_attr is None) != (self.embed_edge is None) or (
            edge_attr is not None and edge_index is None
        ):
            raise InputError("Give edge_attr, and its edge_index, exactly when edge_dim is set.")
        like = self._nodes(x, pos, batch, edge_index)
        edges, weight, time, heard = self._kernel(
            like, pos, batch, edge_index, edge_weight, diffusion_time, edge_attr
        )
        if batch is None:
            batch, batch_size = like.new_zeros(like.shape[0], dtype=torch.long), 1

        def mean(values: Tensor) -> Tensor:
            return scatter(values, batch, 0, batch_size, "mean")

        if pos is None:
            degree = row_sum(like.new_ones(edges.shape[1]), edges, like.shape[0])
            h, v = self.embed_sizes(torch.stack([torch.ones_like(degree), degree.log1p()], 1)), None
        else:
            offset = pos - mean(pos)[batch]
            length2 = offset.square().sum(1, keepdim=True)
            size2 = mean(length2)[batch] + 1e-20
            step2 = size2 if time is None else 2 * time[:, None]
            h = self.embed_sizes(torch.cat([length2 / size2, step2.log() / 4], 1))
            v = self.embed_offset((offset * size2.rsqrt())[..., None]).mT
        h = h if self.embed is None else h + self.embed(x)
        h = h if heard is None else h + heard
        shapes = Operators.of(operators) if self.far else None
        for block, norm in enumerate(self.norms):
            scalars = norm(h)
            if self.far:
                scalars = scalars + self.far_mixes[block](self.far[block](scalars, shapes))
            if v is not None:
                scalars, vectors = self.vector_convs[block](scalars, v, pos, edges, weight, time)
                v = v + vectors
            h = h + self.scalar_convs[block](silu(scalars), edges, weight)
        h = silu(self.hidden(torch.cat([h, self.heat(h, edges, weight, time)], 1)))
        out = self.head(mean(h) if self.level == "graph" else h)
        if self.vector_head is None or v is None:
            return out
        return out, self.vector_head((mean(v) if self.level == "graph" else v).mT).mT

    def _nodes(self, x: OptTensor, pos: OptTensor, batch: OptTensor, edges: OptTensor) -> Tensor:
        """A tensor with a row for each node, in the working precision."""
        if pos is not None:
            return at_least_float(pos)
        if edges is None or self.radius is not None or self.vector_head is not None:
            raise InputError(
                "Without pos, give edge_index, and use neither radius nor out_vectors."
            )
        known = [given.shape[0] for given in (x, batch) if given is not None]
        return at_least_float(
            self.head.weight.new_zeros(known[0] if known else int(edges.max()) + 1)
        )

    def _kernel(
        self,
        like: Tensor,
        pos: OptTensor,
        batch: OptTensor,
        edges: OptTensor,
        weight: OptTensor,
        time: OptTensor,
        edge_attr: OptTensor,
    ) -> tuple[Tensor, OptTensor, OptTensor, OptTensor]:
        """Edges, weights and times, and what each node hears of its edges' features."""
        if edges is None and self.radius is None:
            kernel = MarkovKernel.from_points(pos, self.k, batch=batch)
            return kernel.edge_index, kernel.edge_weight, kernel.diffusion_time, None
        if self.radius is None and edge_attr is None and pos is not None:
            return edges, weight, time, None
        edges = radius_graph(like, self.radius, batch) if edges is None else edges  # type: ignore[arg-type]
        edges, weight, _ = prepare_graph(edges, weight, None, like)
        nodes, count, messages = like.shape[0], edges.shape[1], None
        normalize_rows(weight, edges, nodes, nodes)  # which checks the edges
        if self.embed_edge is not None:
            embedded = self.embed_edge(edge_attr.reshape(count, -1)).to(weight.dtype)
            weight, messages = weight * 2 * embedded[:, 0].sigmoid(), silu(embedded[:, 1:])
        if self.radius is not None:  # every node weighs itself 1, so a last neighbour fades too
            fade = (1 - ops.squared_lengths(edges, like, like) / self.radius**2).clamp(min=0) ** 2
            own = torch.arange(nodes, device=edges.device).expand(2, -1)
            weight = torch.cat([weight * fade * (edges[0] != edges[1]), like.new_ones(nodes)])
            edges, time = (
                torch.cat([edges, own], 1),
                like.new_full((nodes,), _STEP_TIME * self.radius**2),
            )
        if messages is not None:
            share = normalize_rows(weight, edges, nodes, nodes)[:count, None]
            messages = scatter(share * messages, edges[1, :count], 0, nodes)
        return edges, weight, time, messages
