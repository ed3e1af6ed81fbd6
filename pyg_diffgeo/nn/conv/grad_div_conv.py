"""An equivariant layer between scalar and vector channels."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import normalize_rows
from pyg_diffgeo.nn._graph import Diffusing, at_least_float


class GradDivConv(Diffusing):
    r"""Scalars make vectors through the gradient, and vectors make scalars through the divergence.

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
        in_channels, out_channels: scalar widths; −1 takes the first from the first input.
        in_vectors, out_vectors: vector widths; ``in_vectors`` may be −1 too, or 0 for none.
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
        self.in_channels, self.out_channels = in_channels, as_count(out_channels, "out_channels")
        self.in_vectors, width = in_vectors, as_count(out_vectors, "out_vectors")
        self.out_vectors = width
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
        """The new scalars and vectors."""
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
        width = self.out_vectors
        root, f, gate = self.lin_scalar(x).split([self.out_channels, width, width], 1)
        f = at_least_float(f)
        pos = pos.to(f.dtype)
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, f)
        weight = normalize_rows(weight, edges, f.shape[0], f.shape[0])
        if diffusion_time is None:
            moments = weight * ops.squared_lengths(edges, pos, pos)
            time = ops.row_sum(moments, edges, f.shape[0]) / 2
        weight = self._masked(weight)
        rate = weight * torch.where(time > 0, 2 * time, 1.0).rsqrt().index_select(0, edges[1])
        gradient = ops.outer(edges, rate, pos, pos, f, f, False)  # [N, D, width]
        drift = ops.mean_step(edges, rate, pos, pos)[..., None]
        given = None if self.lin_vector is None or v is None else self.lin_vector(v.mT)
        old = gradient + drift if given is None else given.to(f.dtype)
        flat, along = old.flatten(1), pos.repeat_interleave(width, 1)
        change = ops.mean_step(edges, weight, flat, flat).view_as(old)
        divergence = ops.outer(edges, rate, along, along, flat, flat, True).view_as(old).sum(1)
        a, b, new = self.lin_mix(
            torch.cat([gradient, old, change, 4 * drift], 2).to(root.dtype)
        ).chunk(3, 2)
        size = (a.square().sum(1) + 1e-2).sqrt()
        invariants = [divergence.to(a.dtype), 4 * (a * b).sum(1), 2 * size]
        scalar, more = self.lin_invariants(torch.cat(invariants, 1)).split(
            [self.out_channels, width], 1
        )
        return root + scalar, (2 * torch.sigmoid(gate + more)[:, None] * new).mT

    def __repr__(self) -> str:
        vectors = f"in_vectors={self.in_vectors}, out_vectors={self.out_vectors}"
        return self._arguments(self.in_channels, self.out_channels, vectors)
