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
        in_vectors: the number of input vector channels; −1 to take it from the first input.
        out_vectors: the number of output vector channels.

    Shapes:
        - **input:** ``v`` ``[N, in_vectors, D]``; the ``Data`` from ``AddOperators(forms=[1])``, or
          its ``Operators``.
        - **output:** ``[N, out_vectors, D]``.
    """

    def __init__(self, in_vectors: int, out_vectors: int) -> None:
        super().__init__()
        in_width = -1 if in_vectors < 0 else 3 * in_vectors  # three parts of each channel
        self.lin = Linear(in_width, out_vectors, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        self.lin.reset_parameters()

    def forward(self, v: Tensor, operators: Shapes) -> Tensor:
        """Compute the new vectors."""
        parts = torch.cat(Operators.of(operators).hodge_decomposition(v), 1)
        return self.lin(parts.to(v.dtype).mT).mT
