"""Rotation-invariant features from inner products of gradients, as in DiffusionNet."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn.spectral._sparse import SparseMatrix
from pyg_diffgeo.nn.spectral._stored import StoredOperators
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes, eager

# ℓ² as a share of the time unit. Features that change over a tenth of the shape have slope 1.
_SQUARED_LENGTH = 0.01


class GradientFeatures(nn.Module):
    r"""The inner product of each channel's gradient with a learned mix of all the gradients.

    $$
    x'_c = \tanh\, \ell^2\, \nabla x_c \cdot (\nabla (A x)_c + n \times \nabla (B x)_c)
    $$

    The gradient is the shape's corrected one, and ℓ is a tenth of the shape's size. The filters of
    ``HeatDiffusion`` are isotropic; followed by this layer, they gain a direction. It follows
    DiffusionNet (Sharp et al., 2022), in any dimension. On a graph with no positions, the inner
    product is the carré du champ Γ of the graph's Laplacian.

    Args:
        channels: the width of the input and of the output.
        oriented: add the term with the normal n, which tells left from right on a surface in 3-D.
            Without it, a shape and its mirror image give the same features.

    Shapes:
        - **input:** ``x`` ``[N, channels]``; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** ``[N, channels]``.
    """

    oriented = False  # the value for modules that were pickled before the option existed

    def __init__(self, channels: int, oriented: bool = False) -> None:
        super().__init__()
        self.oriented = oriented
        self.lin = Linear(channels, channels, bias=False)
        if oriented:
            self.lin_turned = Linear(channels, channels, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        for linear in self.children():
            linear.reset_parameters()  # type: ignore[operator]

    def forward(self, x: Tensor, operators: Shapes) -> Tensor:
        """Compute the new features."""
        shapes = Operators.of(operators)
        if not (self.oriented or shapes._stored.has("projector")):
            return _gamma_on_edges(shapes, x, self.lin(x)).to(x.dtype).tanh()
        slopes = [slope.to(x.dtype) for slope in _slopes(shapes, x, self.oriented)]
        mixed = [self.lin(slope) for slope in slopes]
        if self.oriented:
            mixed = [mixed[0] - self.lin_turned(slopes[1]), mixed[1] + self.lin_turned(slopes[0])]
        products = slopes[0] * mixed[0]
        for slope, other in zip(slopes[1:], mixed[1:], strict=True):
            products = torch.addcmul(products, slope, other)
        return products.tanh()


@eager
def _gamma_on_edges(shapes: Operators, f: Tensor, h: Tensor) -> Tensor:
    """Compute ℓ² Γ(f, h) from the Laplacian alone, by 2Γ(f, h) = fΔh + hΔf − Δ(fh)."""
    twice = f * shapes.laplacian(h) + h * shapes.laplacian(f) - shapes.laplacian(f * h)
    return _SQUARED_LENGTH / 2 * shapes._stored.node_time_unit[:, None] * twice


@eager
def _slopes(shapes: Operators, x: Tensor, oriented: bool) -> list[Tensor]:
    """Return ℓ times the derivative ``[N, C]`` along each axis of a tangent frame."""
    stored = shapes._stored
    matrix = stored.cached(("slopes", oriented), lambda: _gradient_in_frames(stored, oriented))
    values = stored.at_sites(shapes._checked(x))
    axes = range(matrix.values.shape[1])
    return [stored.at_nodes(matrix.times(values, index=axis)) for axis in axes]


def _gradient_in_frames(stored: StoredOperators, oriented: bool) -> SparseMatrix:
    """Express ℓ times the gradient operator in tangent frames: one matrix for each tangent axis."""
    frames = _tangent_frames(stored["projector"])
    if oriented:
        normals = _normals(stored)
        frames = torch.stack([frames[:, 0], torch.linalg.cross(normals, frames[:, 0])], 1)
    frames = frames * (_SQUARED_LENGTH * stored.node_time_unit).sqrt()[:, None, None]
    if stored.merged:
        site_frames = frames.new_empty(len(stored.sites.batch), *frames.shape[1:])
        frames = site_frames.index_copy(0, stored.site, frames)
    gradient = stored.matrix("gradient")
    ones = gradient.values.new_ones(frames.shape[2])
    components = [
        (axis.index_select(0, gradient.row) * gradient.values) @ ones for axis in frames.unbind(1)
    ]
    return SparseMatrix(gradient.row, gradient.column, torch.stack(components).T, gradient.shape)


def _tangent_frames(projector: Tensor) -> Tensor:
    """Return tangent axes ``[N, d, D]``, which are orthonormal, or zero past a point's dimension.

    They are the projector's Cholesky factor, with pivoting.
    """
    rank = projector.diagonal(dim1=1, dim2=2).sum(1).round()
    axes = []
    for index in range(int(rank.max())):
        length2, pivot = projector.diagonal(dim1=1, dim2=2).max(1)
        axis = projector.take_along_dim(pivot[:, None, None], 1)[:, 0] * length2.rsqrt()[:, None]
        axes.append(axis.where(rank[:, None] > index, 0))
        projector = projector - axes[-1][:, :, None] * axes[-1][:, None]
    return torch.stack(axes, 1)


def _normals(stored: StoredOperators) -> Tensor:
    """Return the normals ``[N, 3]`` at the current positions.

    Normals that follow the winding of the faces reverse under a reflection. Outward ones stay
    outward.
    """
    if not stored.has("operator_normal") or not bool(stored["operator_normal"].any(1).all()):
        raise InputError(
            "oriented=True needs a two-sided surface in 3-D, with its normals. A mesh needs faces "
            "that are all wound alike. For a cloud, or any other mesh, or a dataset that was "
            "processed without normals, use AddOperators(oriented=True)."
        )
    normals = stored["operator_normal"]
    if stored.similarity is None:
        return normals
    is_reversed = stored["operator_is_wound"] & (torch.linalg.det(stored.similarity.rotation) < 0)
    return normals.where(~is_reversed[stored.nodes.batch, None], -normals)
