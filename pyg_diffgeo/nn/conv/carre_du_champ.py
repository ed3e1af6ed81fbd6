"""Γ as a message passing layer."""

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
from pyg_diffgeo.nn._graph import Diffusing, Features

_Ends = tuple[Tensor, OptTensor, int]


class CarreDuChamp(Diffusing):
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

    Example:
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
        self.center, self.diagonal = center, diagonal

    def forward(
        self,
        f: Features,
        h: Features,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        diffusion_time: Tensor | float | None = None,
        size: Size = None,
    ) -> Tensor:
        """Γ(f, h) at the target nodes."""
        ends = self._receivers(f, size), self._receivers(h, size)
        f_source, f_target, h_source, h_target = _features(*ends, self.diagonal)
        edges, weight, time = self._graph(edge_index, edge_weight, diffusion_time, f_target)
        rate = ops.normalize(edges, weight, 0.5 / time, f_source.shape[0])
        first, second = ("mean" if each[1] is None else self.center for each in ends)
        inputs: dict[str, Any] = {
            "rate": self._masked(rate),
            "f": (f_source, centers(edges, weight, f_source, f_target, first)),
            "h": (h_source, centers(edges, weight, h_source, h_target, second)),
        }
        size = (f_source.shape[0], f_target.shape[0])
        if self.explain or torch.compiler.is_compiling() or transformed():
            return self.message_and_aggregate(edges, **inputs)  # PyG's dispatch would not fuse
        targets = edges[1].numpy() if edges.is_cpu else edges[1]  # NumPy compares twice as fast
        if (targets[1:] < targets[:-1]).any():
            order = edges[1].argsort(stable=True)
            edges, inputs["rate"] = edges[:, order], inputs["rate"][order]
        index = EdgeIndex(edges.contiguous(), sparse_size=size, sort_order="col")
        # propagate_type: (rate: Tensor, f: PairTensor, h: PairTensor)
        return self.propagate(index, size=size, **inputs)

    def message_and_aggregate(
        self, edge_index: Tensor, rate: Tensor, f: PairTensor, h: PairTensor
    ) -> Tensor:
        edges = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        return ops.outer(edges, rate, f[0], f[1], h[0], h[1], self.diagonal)

    def message(self, rate: Tensor, f_j: Tensor, f_i: Tensor, h_j: Tensor, h_i: Tensor) -> Tensor:
        """Single messages, which the layer itself never stores."""
        df, dh = rate[:, None] * (f_j - f_i), h_j - h_i
        return df * dh if self.diagonal else df[:, :, None] * dh[:, None]

    def __repr__(self) -> str:
        return self._arguments(f"center={self.center!r}", f"diagonal={self.diagonal}")


def _features(f: _Ends, h: _Ends, diagonal: bool) -> list[Tensor]:
    parts = []
    for source, target, count in (f, h):
        parts += [source, source.new_zeros(count, *source.shape[1:]) if target is None else target]
    shapes = [list(part.shape) for part in parts]
    if (
        any(len(shape) != 2 for shape in shapes)
        or [shapes[0][0], shapes[1][0]] != [shapes[2][0], shapes[3][0]]
        or [shapes[0][1], shapes[2][1]] != [shapes[1][1], shapes[3][1]]
        or (diagonal and shapes[0] != shapes[2])
    ):
        raise InputError(
            f"f and h must have shapes [N, F] and [N, {'F' if diagonal else 'H'}], but have "
            f"{shapes[:2]} and {shapes[2:]} at (sources, targets)."
        )
    wide = any(part.dtype == torch.float64 for part in parts)
    return [part.to(torch.float64 if wide else torch.float32) for part in parts]
