"""An equivariant layer that couples scalar and vector channels by gradient and divergence."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.nn._graph import DiffusionLayer, at_least_float, difference_products

# Fixed gains on the inputs of the linear maps. Trained weights depend on them.
_DRIFT_GAIN = 4
_INNER_PRODUCT_GAIN = 4
_NORM_GAIN = 2
_NORM_SMOOTHING = 1e-2  # added to a squared norm, so that its root is smooth at 0


class GradDivConv(DiffusionLayer):
    r"""An equivariant layer that maps scalars to their gradients and vectors to their divergences.

    $$
    \nabla f = \Gamma(\mathrm{pos}, f), \qquad
    \mathrm{div}\, v = \sum_a \Gamma(\mathrm{pos}_a, v_a)
    $$

    Both are multiplied by the length √(2t) of one step, so the layer does not depend on the unit
    of length. New vectors mix the gradients, the old vectors, their diffusion and the kernel's
    drift, which points along the mean curvature; scalars gate them. New scalars mix the old ones,
    the divergences and inner products of the vectors. Rotating or reflecting ``pos`` and ``v``
    does the same to the new vectors, and leaves the new scalars alone.

    Args:
        in_channels: the number of scalar input channels; −1 to take it from the first input.
        out_channels: the number of scalar output channels.
        in_vectors: the number of vector input channels; −1 as above, or 0 for none.
        out_vectors: the number of vector output channels.
        flow: the direction of the messages, as in PyG.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]``; ``v`` ``[N, in_vectors, D]`` or None; ``pos``
          ``[N, D]``; the graph as for ``CDCConv``. Without times, a step's root mean square
          length stands for √(2t).
        - **output:** ``[N, out_channels]`` and ``[N, out_vectors, D]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        in_vectors: int = 0,
        out_vectors: int = 16,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(flow)
        self.in_channels = in_channels
        self.out_channels = as_count(out_channels, "out_channels")
        self.in_vectors = in_vectors
        self.out_vectors = as_count(out_vectors, "out_vectors")
        width = self.out_vectors
        self.lin_scalar = Linear(in_channels, out_channels + 2 * width)
        self.lin_vector = Linear(in_vectors, width, bias=False) if in_vectors else None
        self.lin_mix = Linear(3 * width + 1, 3 * width, bias=False)
        self.lin_invariants = Linear(3 * width, out_channels + width, bias=False)

    def reset_parameters(self) -> None:
        """Draw all weights again."""
        for module in self.children():
            module.reset_parameters()

    def forward(
        self,
        x: Tensor,
        v: OptTensor,
        pos: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Compute the new scalars and vectors."""
        self._check_inputs(x, v, pos)
        width = self.out_vectors
        root, f, gate = self.lin_scalar(x).split([self.out_channels, width, width], 1)
        f = at_least_float(f)
        pos = pos.to(f.dtype)
        edges, weight, rate = self._step_weights(pos, edge_index, edge_weight, diffusion_time)

        # From here on, vector channels have the shape [N, D, width].
        gradient = difference_products(edges, rate, (pos, pos), (f, f), diagonal=False)
        drift = ops.mean_step(edges, rate, pos, pos)[..., None]
        if self.lin_vector is None or v is None:
            vectors = gradient + drift
        else:
            vectors = self.lin_vector(v.mT).to(f.dtype)
        components = vectors.flatten(1)
        coordinates = pos.repeat_interleave(width, 1)  # the one that each component lies along
        diffusion = ops.mean_step(edges, weight, components, components).view_as(vectors)
        partials = difference_products(
            edges, rate, (coordinates, coordinates), (components, components), diagonal=True
        )
        divergence = partials.view_as(vectors).sum(1)

        stacked = torch.cat([gradient, vectors, diffusion, _DRIFT_GAIN * drift], 2)
        a, b, new_vectors = self.lin_mix(stacked.to(root.dtype)).chunk(3, 2)
        norm = (a.square().sum(1) + _NORM_SMOOTHING).sqrt()
        invariants = torch.cat(
            [divergence.to(a.dtype), _INNER_PRODUCT_GAIN * (a * b).sum(1), _NORM_GAIN * norm], 1
        )
        scalars, gate_shift = self.lin_invariants(invariants).split([self.out_channels, width], 1)
        return root + scalars, (2 * torch.sigmoid(gate + gate_shift)[:, None] * new_vectors).mT

    def _step_weights(
        self,
        pos: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor,
        diffusion_time: Tensor | float | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the edges, their normalised weights p̂, and p̂ / √(2t)."""
        num_nodes = pos.shape[0]
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, pos)
        weight = normalize_rows(weight, edges, num_nodes, num_nodes)
        if diffusion_time is None:
            moments = weight * ops.squared_lengths(edges, pos, pos)
            time = ops.row_sum(moments, edges, num_nodes) / 2
        weight = self._masked(weight)
        inverse_step = torch.where(time > 0, 2 * time, 1.0).rsqrt()
        return edges, weight, weight * inverse_step.index_select(0, edges[1])

    def _check_inputs(self, x: Tensor, v: OptTensor, pos: Tensor) -> None:
        if not isinstance(x, Tensor) or not isinstance(pos, Tensor):
            raise InputError(
                "GradDivConv needs x and pos of one set of nodes. Between two, use CDCConv."
            )
        if (v is None) != (self.lin_vector is None) or (
            v is not None and v.shape[::2] != pos.shape
        ):
            raise InputError(
                f"v must have shape [N, in_vectors, D] to match pos, or be None if in_vectors is "
                f"0. Here in_vectors is {self.in_vectors} and pos has shape {list(pos.shape)}."
            )
        if pos.dim() != 2 or pos.shape[0] != x.shape[0]:
            raise InputError(
                f"pos must have shape [{x.shape[0]}, D] to match x, not {list(pos.shape)}."
            )

    def __repr__(self) -> str:
        vectors = f"in_vectors={self.in_vectors}, out_vectors={self.out_vectors}"
        return self._format_repr(self.in_channels, self.out_channels, vectors)
