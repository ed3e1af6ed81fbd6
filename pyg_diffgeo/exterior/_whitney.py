"""Whitney forms, which turn cochains of the nerve into fields on the points.

The simplex (a, b) gives λ_a dλ_b − λ_b dλ_a, and in general k! Σ_i (−1)^i λ_i ∧_{j≠i} dλ_j. Only
derivatives of functions are needed, so the ambient dimension does not enter.
"""

import itertools
import math

import numpy as np
import torch
from scipy import sparse

from pyg_diffgeo._threads import each, split_among
from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior._cover import largest
from pyg_diffgeo.exterior._nerve import Nerve
from pyg_diffgeo.exterior.topology import OVERLAP


class Whitney:
    """The forms of λ cut off at ``level``, so that its support is exactly the nerve above it."""

    def __init__(self, derivatives: Derivatives, weights: sparse.csr_matrix, level: float) -> None:
        from pyg_diffgeo.exterior import _tables

        n, self.dim = weights.shape[0], derivatives.charts.top
        columns, values = largest(weights, OVERLAP)
        inside = values > np.minimum(level, values[:, :1] / 2)
        order = np.where(inside, columns, weights.shape[1]).argsort(1)
        self.columns, values, inside = (
            np.take_along_axis(x, order, 1) for x in (columns, values, inside)
        )
        self.count = inside.sum(1)
        slopes, near = np.zeros((n, OVERLAP, self.dim)), derivatives.charts.near.neighbors.numpy()
        table = weights.indptr, weights.indices, weights.data, weights.shape[1]
        by_point = slopes, self.columns, self.count, derivatives.first_weights.numpy(), near
        split_among(
            n // 2000, n, lambda lo, hi: _tables.slopes(*(x[lo:hi] for x in by_point), *table)
        )
        values = inside * (values - level).clip(min=1e-12)
        total = values.sum(1, keepdims=True)
        self.values = values / total
        change = slopes.sum(1, keepdims=True)
        self.slopes = (slopes - self.values[..., None] * change) / total[..., None]

    def matrix(self, nerve: Nerve, degree: int) -> sparse.csr_matrix:
        """From cochains to components at the points: ``[n·C, simplices]``."""
        width = len(_algebra.tuples(self.dim, degree))
        shape = (len(self.count) * width, len(nerve.simplices[degree]))

        def part(rows: np.ndarray) -> sparse.csr_matrix:
            subsets = np.array([*itertools.combinations(range(self.count[rows[0]]), degree + 1)])
            simplex = nerve.find(self.columns[rows][:, subsets])
            values, slopes = (
                torch.from_numpy(x[rows][:, subsets]) for x in (self.values, self.slopes)
            )
            forms = values.new_zeros(*simplex.shape, width)
            for i in range(degree + 1):
                term = (-1) ** i * math.factorial(degree) * values[..., i, None]
                for done, j in enumerate(j for j in range(degree + 1) if j != i):
                    term = _algebra.wedge(term, slopes[..., j, :], self.dim, done, 1)
                forms += term
            point, subset = np.nonzero(simplex >= 0)
            components = (rows[point, None] * width + np.arange(width)).ravel()
            where = components, simplex[point, subset].repeat(width)
            return sparse.csr_matrix((forms.numpy()[point, subset].ravel(), where), shape)

        counts = np.unique(self.count[self.count > degree]) if width else ()
        groups = (np.flatnonzero(self.count == count) for count in counts)
        return sum(each(part, groups), sparse.csr_matrix(shape))
