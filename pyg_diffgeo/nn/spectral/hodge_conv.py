"""A linear map for each part of a vector field's Hodge decomposition."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from pyg_diffgeo.nn.spectral.operators import Operators, Shapes


class HodgeConv(nn.Module):
    r"""Splits each vector channel into a gradient, a curl and flow round loops, and mixes those.

    $$
    v' = W_1 v_{exact} + W_2 v_{coexact} + W_3 v_{harmonic}
    $$

    Keeping the last two is the pressure projection of an incompressible flow.

    Args:
        in_vectors, out_vectors: the vector widths.

    Shapes:
        - **input:** ``v`` ``[N, in_vectors, D]``; the ``Data`` from ``AddOperators(forms=[1])``, or
          its ``Operators``.
        - **output:** ``[N, out_vectors, D]``.
    """

    def __init__(self, in_vectors: int, out_vectors: int) -> None:
        super().__init__()
        self.lin = Linear(max(3 * in_vectors, -1), out_vectors, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        self.lin.reset_parameters()

    def forward(self, v: Tensor, operators: Shapes) -> Tensor:
        """The new vectors."""
        parts = torch.cat(Operators.of(operators).hodge_decomposition(v), 1)
        return self.lin(parts.to(v.dtype).mT).mT
