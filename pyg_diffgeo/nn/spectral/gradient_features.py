"""Invariant features from gradients."""

from torch import Tensor, nn
from torch_geometric.nn import Linear

from pyg_diffgeo.nn.spectral.operators import Operators, Shapes

_LENGTH2 = 0.01  # of the time unit: features that change over a tenth of the shape have slope 1


class GradientFeatures(nn.Module):
    r"""Γ of each channel with a learned mix of the others, on the shape's corrected gradient.

    .. math:: x'_c = \tanh\, \ell^2\, \nabla x_c \cdot \nabla (A x)_c

    ℓ is a tenth of the shape's size. After :class:`HeatDiffusion`, whose filters are round, this
    gives filters with a direction. It follows DiffusionNet (Sharp et al., 2022), in any dimension.

    Args:
        channels: the width of the input and of the output.

    Shapes:
        - **input:** ``x`` ``[N, channels]``; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** ``[N, channels]``.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lin = Linear(channels, channels, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        self.lin.reset_parameters()

    def forward(self, x: Tensor, operators: Shapes) -> Tensor:
        """The new features."""
        shapes = Operators.of(operators)
        slopes = shapes.grad(x).movedim(2, 0).to(x.dtype)
        scale = _LENGTH2 * shapes.time_unit[shapes.batch, None].to(x.dtype)
        return (scale * (slopes * self.lin(slopes)).sum(0)).tanh()
