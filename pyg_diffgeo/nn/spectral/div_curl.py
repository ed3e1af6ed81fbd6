"""A layer that maps vector channels to their divergences and curls."""

from torch import Tensor, nn
from torch_geometric.nn import Linear

from pyg_diffgeo._options import as_count
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes


class DivCurl(nn.Module):
    r"""The divergence and the curl of learned mixes of the vector channels.

    $$
    x' = \mathrm{div}(A v), \qquad \omega' = d (B v)
    $$

    A and B are learned. The curl ω' is a 2-form, so ``omega @ u[..., None]`` rotates a vector
    channel u, and no normal is needed.

    Args:
        in_vectors: the input's width; −1 to take it from the first input.
        out_channels: the number of divergences, and of curls.

    Shapes:
        - **input:** ``v`` ``[N, in_vectors, D]``; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** ``[N, out_channels]``, and antisymmetric ``[N, out_channels, D, D]``.
    """

    def __init__(self, in_vectors: int, out_channels: int) -> None:
        super().__init__()
        self.lin = Linear(in_vectors, 2 * as_count(out_channels, "out_channels"), bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        self.lin.reset_parameters()

    def forward(self, v: Tensor, operators: Shapes) -> tuple[Tensor, Tensor]:
        """Compute the divergences and the curls."""
        shapes = Operators.of(operators)
        for_div, for_curl = self.lin(v.mT).mT.chunk(2, 1)
        return shapes.div(for_div).to(v.dtype), shapes.curl(for_curl).to(v.dtype)
