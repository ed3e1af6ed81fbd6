"""Pointwise derivatives, from a weighted polynomial fit in each chart.

With a linear fit the gradient is the solution v of Γ(x, x) v = Γ(x, f) in the tangent space.
Higher terms take out the error that uneven neighbours would leave.
"""

import functools

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import by_dimension, taper
from pyg_diffgeo.cloud.polynomials import LocalFit, usable_degree


class Derivatives:
    """Sparse stencils, made on first use. Functions are ``[n, ...]``, fields ``[n, ..., r]``."""

    def __init__(self, charts: Charts) -> None:
        self.charts = charts

    def _weights(self, order: int) -> Tensor:
        charts = self.charts
        n, k = charts.near.neighbors.shape
        weights = charts.points.new_zeros(n, *[charts.top] * order, k)
        lengths = charts.lengths

        def fill(dim: int, rows: Tensor) -> None:
            degree = usable_degree(dim, k, 2 if charts.noisy else 3)
            if order == 1 and charts.shape is not None and charts.near.fused:
                weights[rows, :dim] = charts.near.slopes(
                    rows, charts.coframes[rows, :, :dim], degree
                )
                return
            weight = taper(lengths[rows].square(), charts.near.valid[rows])
            fit = LocalFit(charts.offsets(rows)[..., :dim], weight, degree)
            if order == 1:
                weights[rows, :dim] = fit.first(fit.coefficients())
            else:
                weights[rows, :dim, :dim] = fit.second(fit.coefficients())

        by_dimension(fill, charts.dimension, charts.near.width)
        return weights

    def _stencil(self, weights: Tensor) -> sparse.csr_matrix:
        table = self.charts.near.neighbors.numpy()
        columns = np.repeat(table, weights.numel() // table.size, 0).ravel()
        starts = np.arange(0, len(columns) + 1, table.shape[1])
        entries = weights.numpy().flatten()  # a copy, since SciPy may sort it in place
        return sparse.csr_matrix((entries, columns, starts), (len(starts) - 1, len(table)))

    @functools.cached_property
    def first_weights(self) -> Tensor:
        """On the values at each point's neighbours, ``[n, d, k]``."""
        return self._weights(1)

    @functools.cached_property
    def first_stencil(self) -> sparse.csr_matrix:
        """``[n·d, n]``."""
        return self._stencil(self.first_weights)

    @functools.cached_property
    def _second_stencil(self) -> sparse.csr_matrix:
        return self._stencil(self._weights(2))

    def first(self, f: Tensor) -> Tensor:
        """Derivatives along the frames, ``[n, ..., d]``."""
        return multiply(self.first_stencil, f).unflatten(0, (len(f), -1)).movedim(1, -1)

    def second(self, f: Tensor) -> Tensor:
        """The Hessian in the frames, ``[n, ..., d, d]``. Christoffel symbols vanish there."""
        top = self.charts.top
        flat = multiply(self._second_stencil, f)
        return flat.unflatten(0, (len(f), top, top)).movedim((1, 2), (-2, -1))

    def tangential(self, field: Tensor) -> Tensor:
        return self.charts.vectors(self.charts.components(field))

    def along(self, f: Tensor, field: Tensor) -> Tensor:
        """X(f), where the middle axes of X broadcast against those of f."""
        return (self.first(f) * self.charts.components(field)).sum(-1)

    def divergence(self, field: Tensor) -> Tensor:
        jacobian = self.first(self.tangential(field))
        return torch.einsum("n...rd,nrd->n...", jacobian, self.charts.coframes)

    def weak_divergence(self, field: Tensor, mass: Tensor) -> Tensor:
        """Minus the adjoint of the gradient. ``mass`` broadcasts against the result."""
        flux = (mass[..., None] * self.charts.components(field)).movedim(-1, 1).flatten(0, 1)
        return -multiply(self.first_stencil.T, flux) / mass

    def laplacian(self, f: Tensor) -> Tensor:
        return -self.second(f).diagonal(dim1=-2, dim2=-1).sum(-1)

    def covariant(self, direction: Tensor, field: Tensor) -> Tensor:
        """∇_X Y: the tangential part of the derivative of Y's coordinates."""
        return self.tangential(self.along(self.tangential(field), direction[..., None, :]))

    def connection_laplacian(self, field: Tensor, bending: Tensor) -> Tensor:
        """∇*∇Y. The Laplacian of Y's coordinates also counts the turning of the tangent space."""
        turning = torch.einsum("nacr,nbcr->nab", bending, bending)
        plain = self.charts.components(self.laplacian(self.tangential(field)))
        extra = torch.einsum("n...a,nab->n...b", self.charts.components(field), turning)
        return self.charts.vectors(plain - extra)
