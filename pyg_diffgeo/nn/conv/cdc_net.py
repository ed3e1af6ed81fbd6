"""A complete network for point clouds and graphs, made of the carré du champ (CDC) layers."""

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

# The diffusion time of a radius graph, in units of radius². At this time the Γ of the fading
# kernel is the tangent projector of a surface.
_RADIUS_GRAPH_TIME = 1 / 16
_SCALARS_PER_VECTOR = 4
_HEAT_STEPS = 4
_LEAST_SQUARED_SIZE = 1e-20  # avoids 0 / 0 in a cloud whose points coincide
_LOG_STEP_DIVISOR = 4  # scales the input feature log(2t)


class CDCNet(nn.Module):
    r"""A network for predictions per node or per graph, invariant to rigid motions of the points.

    It has residual blocks of ``GradDivConv`` and ``CDCConv``, and a ``HeatConv`` before the head.
    Each block updates the scalar channels h and the vector channels v:

    $$
    (s, u) = \mathrm{GradDivConv}(\mathrm{LayerNorm}(h), v), \qquad
    v' = v + u, \qquad h' = h + \mathrm{CDCConv}(\mathrm{SiLU}(s))
    $$

    The vector channels start from each point's offset to its cloud's centroid.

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

    Examples:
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
        self.level = level
        self.k = as_count(k, "k")
        width = as_count(hidden_channels, "hidden_channels", least=_SCALARS_PER_VECTOR)
        vectors = width // _SCALARS_PER_VECTOR
        layers = range(as_count(num_layers, "num_layers"))
        self.embed = Linear(in_channels, width, bias=False) if in_channels else None
        self.embed_sizes = Linear(2, width)
        self.embed_offset = Linear(1, vectors, bias=False)
        self.vector_convs = nn.ModuleList(
            GradDivConv(width, width, vectors, vectors) for _ in layers
        )
        self.scalar_convs = nn.ModuleList(CDCConv(width, width, vectors) for _ in layers)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.heat = HeatConv(width, vectors, steps=_HEAT_STEPS)
        self.hidden = Linear(width + vectors, width)
        self.head = Linear(width, out_channels)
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
        """Compute the predictions. Under ``torch.compile``, give the edges and ``batch_size``."""
        if (x is None) != (self.embed is None):
            raise InputError("x must be None exactly when in_channels is 0.")
        if (edge_attr is None) != (self.embed_edge is None) or (
            edge_attr is not None and edge_index is None
        ):
            raise InputError("Give edge_attr, and its edge_index, exactly when edge_dim is set.")
        nodes = self._node_tensor(x, pos, batch, edge_index)
        edges, weight, time, edge_messages = self._kernel(
            nodes, pos, batch, edge_index, edge_weight, diffusion_time, edge_attr
        )
        if batch is None:
            batch = nodes.new_zeros(nodes.shape[0], dtype=torch.long)
            batch_size = 1

        v: OptTensor = None
        if pos is None:
            h = self._embed_degrees(nodes, edges)
        else:
            h, v = self._embed_positions(pos, time, batch, batch_size)
        if self.embed is not None:
            h = h + self.embed(x)
        if edge_messages is not None:
            h = h + edge_messages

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

        out = self.head(self._pooled(h, batch, batch_size))
        if self.vector_head is None or v is None:
            return out
        return out, self.vector_head(self._pooled(v, batch, batch_size).mT).mT

    def _embed_degrees(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """Make the first scalar channels of a graph with no positions, from its in-degrees."""
        degree = row_sum(nodes.new_ones(edges.shape[1]), edges, nodes.shape[0])
        return self.embed_sizes(torch.stack([torch.ones_like(degree), degree.log1p()], 1))

    def _embed_positions(
        self, pos: Tensor, time: OptTensor, batch: Tensor, batch_size: int | None
    ) -> tuple[Tensor, Tensor]:
        """Make the first scalar and vector channels, from the offsets to each cloud's centroid."""
        offset = pos - _graph_mean(pos, batch, batch_size)[batch]
        length2 = offset.square().sum(1, keepdim=True)
        cloud_size2 = _graph_mean(length2, batch, batch_size)[batch] + _LEAST_SQUARED_SIZE
        step2 = cloud_size2 if time is None else 2 * time[:, None]
        sizes = torch.cat([length2 / cloud_size2, step2.log() / _LOG_STEP_DIVISOR], 1)
        scalars = self.embed_sizes(sizes)
        vectors = self.embed_offset((offset * cloud_size2.rsqrt())[..., None]).mT
        return scalars, vectors

    def _pooled(self, values: Tensor, batch: Tensor, batch_size: int | None) -> Tensor:
        return _graph_mean(values, batch, batch_size) if self.level == "graph" else values

    def _node_tensor(
        self, x: OptTensor, pos: OptTensor, batch: OptTensor, edges: OptTensor
    ) -> Tensor:
        """Return the positions in the working precision, or without them a zero for each node."""
        if pos is not None:
            return at_least_float(pos)
        if edges is None or self.radius is not None or self.vector_head is not None:
            raise InputError(
                "Without pos, give edge_index, and use neither radius nor out_vectors."
            )
        if x is not None:
            num_nodes = x.shape[0]
        elif batch is not None:
            num_nodes = batch.shape[0]
        else:
            num_nodes = int(edges.max()) + 1
        return at_least_float(self.head.weight.new_zeros(num_nodes))

    def _kernel(
        self,
        nodes: Tensor,
        pos: OptTensor,
        batch: OptTensor,
        edges: OptTensor,
        weight: OptTensor,
        time: OptTensor,
        edge_attr: OptTensor,
    ) -> tuple[Tensor, OptTensor, OptTensor, OptTensor]:
        """Return the edges, their weights, the diffusion times, and the messages of ``edge_attr``.

        The messages ``[N, hidden_channels]`` are the embedded edge features, summed at each target
        with the normalised weights.
        """
        if edges is None and self.radius is None:
            kernel = MarkovKernel.from_points(pos, self.k, batch=batch)
            return kernel.edge_index, kernel.edge_weight, kernel.diffusion_time, None
        if self.radius is None and edge_attr is None and pos is not None:
            return edges, weight, time, None
        if edges is None:
            edges = radius_graph(nodes, self.radius, batch)  # type: ignore[arg-type]
        edges, weight, _ = prepare_graph(edges, weight, None, nodes)
        num_nodes = nodes.shape[0]
        num_edges = edges.shape[1]
        normalize_rows(weight, edges, num_nodes, num_nodes)  # called for its check of the edges

        messages = None
        if self.embed_edge is not None:
            embedded = self.embed_edge(edge_attr.reshape(num_edges, -1)).to(weight.dtype)
            weight = weight * 2 * embedded[:, 0].sigmoid()
            messages = silu(embedded[:, 1:])
        if self.radius is not None:
            edges, weight = _faded_at_radius(edges, weight, nodes, self.radius)
            time = nodes.new_full((num_nodes,), _RADIUS_GRAPH_TIME * self.radius**2)
        if messages is not None:
            probability = normalize_rows(weight, edges, num_nodes, num_nodes)[:num_edges, None]
            messages = scatter(probability * messages, edges[1, :num_edges], 0, num_nodes)
        return edges, weight, time, messages


def _graph_mean(values: Tensor, batch: Tensor, batch_size: int | None) -> Tensor:
    return scatter(values, batch, 0, batch_size, "mean")


def _faded_at_radius(
    edges: Tensor, weight: Tensor, pos: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    """Fade the weights to 0 at the radius, and append a self-loop of weight 1 for every node.

    The self-loop lets a node's last neighbour fade too, once the weights are normalised.
    """
    num_nodes = pos.shape[0]
    fade = (1 - ops.squared_lengths(edges, pos, pos) / radius**2).clamp(min=0) ** 2
    self_loops = torch.arange(num_nodes, device=edges.device).expand(2, -1)
    weight = torch.cat([weight * fade * (edges[0] != edges[1]), pos.new_ones(num_nodes)])
    return torch.cat([edges, self_loops], 1), weight
