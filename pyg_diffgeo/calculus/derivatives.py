"""Pointwise derivatives, from a weighted polynomial fit in each chart (moving least squares).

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

_FIT_DEGREE = 3
_NOISY_FIT_DEGREE = 2


class Derivatives:
    """Differential operators as sparse stencils, which are made on first use.

    Functions are ``[n, ...]``, and vector fields are ``[n, ..., r]``.
    """

    def __init__(self, charts: Charts) -> None:
        self.charts = charts

    def _weights(self, order: int) -> Tensor:
        """Weights on the neighbours' values: ``[n, d, k]`` for order 1, ``[n, d, d, k]`` for 2."""
        charts = self.charts
        n, k = charts.patches.neighbors.shape
        weights = charts.points.new_zeros(n, *[charts.max_dim] * order, k)
        lengths = charts.lengths

        def fill(dim: int, rows: Tensor) -> None:
            degree = usable_degree(dim, k, _NOISY_FIT_DEGREE if charts.noisy else _FIT_DEGREE)
            if order == 1 and charts.surface_patches is not None and charts.patches.fused:
                coframes = charts.coframes[rows, :, :dim]
                weights[rows, :dim] = charts.patches.slopes(rows, coframes, degree)
                return
            fit_weight = taper(lengths[rows].square(), charts.patches.valid[rows])
            fit = LocalFit(charts.offsets(rows)[..., :dim], fit_weight, degree)
            if order == 1:
                weights[rows, :dim] = fit.first(fit.coefficients())
            else:
                weights[rows, :dim, :dim] = fit.second(fit.coefficients())

        by_dimension(fill, charts.dimension, charts.patches.width)
        return weights

    def _stencil(self, weights: Tensor) -> sparse.csr_matrix:
        """Weights ``[n, ..., k]`` as a sparse matrix with one row for each point and derivative."""
        neighbors = self.charts.patches.neighbors.numpy()
        n, k = neighbors.shape
        columns = np.repeat(neighbors, weights.numel() // neighbors.size, 0).ravel()
        starts = np.arange(0, len(columns) + 1, k)
        entries = weights.numpy().flatten()  # a copy, since SciPy may sort it in place
        return sparse.csr_matrix((entries, columns, starts), (len(starts) - 1, n))

    @functools.cached_property
    def first_weights(self) -> Tensor:
        """The weights of first derivatives on the values at the neighbours, ``[n, d, k]``."""
        return self._weights(order=1)

    @functools.cached_property
    def _first_stencil(self) -> sparse.csr_matrix:
        return self._stencil(self.first_weights)

    @functools.cached_property
    def _second_stencil(self) -> sparse.csr_matrix:
        return self._stencil(self._weights(order=2))

    def first(self, f: Tensor) -> Tensor:
        """Derivatives along the frames, ``[n, ..., d]``."""
        return multiply(self._first_stencil, f).unflatten(0, (len(f), -1)).movedim(1, -1)

    def second(self, f: Tensor) -> Tensor:
        """The Hessian in the frames, ``[n, ..., d, d]``. Christoffel symbols vanish there."""
        dim = self.charts.max_dim
        rows = multiply(self._second_stencil, f)
        return rows.unflatten(0, (len(f), dim, dim)).movedim((1, 2), (-2, -1))

    def tangential(self, field: Tensor) -> Tensor:
        """The projection of a vector field on the tangent spaces."""
        return self.charts.vectors(self.charts.components(field))

    def directional(self, f: Tensor, field: Tensor) -> Tensor:
        """The directional derivative X(f). The middle axes of X broadcast against those of f."""
        return (self.first(f) * self.charts.components(field)).sum(-1)

    def divergence(self, field: Tensor) -> Tensor:
        """The trace of the Jacobian of the field's tangential part."""
        jacobian = self.first(self.tangential(field))
        return torch.einsum("n...rd,nrd->n...", jacobian, self.charts.coframes)

    def weak_divergence(self, field: Tensor, mass: Tensor) -> Tensor:
        """Minus the adjoint of the gradient. ``mass`` broadcasts against the result."""
        flux = (mass[..., None] * self.charts.components(field)).movedim(-1, 1).flatten(0, 1)
        return -multiply(self._first_stencil.T, flux) / mass

    def laplacian(self, f: Tensor) -> Tensor:
        """Minus the trace of the Hessian."""
        return -self.second(f).diagonal(dim1=-2, dim2=-1).sum(-1)

    def covariant(self, direction: Tensor, field: Tensor) -> Tensor:
        """∇_X Y: the tangential part of the derivative of Y's coordinates along X."""
        return self.tangential(self.directional(self.tangential(field), direction[..., None, :]))

    def connection_laplacian(self, field: Tensor, second_form: Tensor) -> Tensor:
        """∇*∇Y, given the second fundamental form ``[n, d, d, r]``.

        The Laplacian of Y's coordinates also counts the turning of the tangent space, so that term
        is taken off.
        """
        turning = torch.einsum("nacr,nbcr->nab", second_form, second_form)
        of_coordinates = self.charts.components(self.laplacian(self.tangential(field)))
        of_turning = torch.einsum("n...a,nab->n...b", self.charts.components(field), turning)
        return self.charts.vectors(of_coordinates - of_turning)
