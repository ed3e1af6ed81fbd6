"""Whitney forms of a partition of unity λ, which turn cochains of its nerve into fields.

The simplex (a, b) gives λ_a dλ_b − λ_b dλ_a, and in general k! Σ_i (−1)^i λ_i ∧_{j≠i} dλ_j. Only
derivatives of functions are needed, so the ambient dimension does not enter.
"""

import itertools
import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import parallel_map, split_among
from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior.covers.nerve import Nerve
from pyg_diffgeo.exterior.covers.partition import largest_entries
from pyg_diffgeo.exterior.covers.resolution import PATCHES_PER_POINT

_POINTS_PER_THREAD = 2000  # at least


class WhitneyForms:
    """The forms of λ cut off at ``level``, so that its support is exactly the nerve above it.

    Attributes:
        count: how many patches hold each point, ``[n]``.
        patches: ``[n, q]``, in which each row starts with those patches, in ascending order.
        values: their λ ``[n, q]``, less the level and normalised again.
        slopes: the derivatives of those values, ``[n, q, d]``.
    """

    def __init__(self, derivatives: Derivatives, weights: sparse.csr_matrix, level: float) -> None:
        self.dim = derivatives.charts.max_dim
        patches, values = largest_entries(weights, PATCHES_PER_POINT)
        is_inside = values > np.minimum(level, values[:, :1] / 2)  # every point is in some patch
        order = np.where(is_inside, patches, weights.shape[1]).argsort(1)
        self.patches = np.take_along_axis(patches, order, 1)
        values = np.take_along_axis(values, order, 1)
        is_inside = np.take_along_axis(is_inside, order, 1)
        self.count = is_inside.sum(1)

        slopes = self._uncut_slopes(derivatives, weights)
        values = is_inside * (values - level).clip(min=1e-12)
        total = values.sum(1, keepdims=True)
        self.values = values / total
        total_slope = slopes.sum(1, keepdims=True)
        self.slopes = (slopes - self.values[..., None] * total_slope) / total[..., None]

    def _uncut_slopes(self, derivatives: Derivatives, weights: sparse.csr_matrix) -> np.ndarray:
        """The derivatives ``[n, q, d]`` of λ itself, for the patches that hold each point."""
        from pyg_diffgeo.exterior.covers import row_loops

        n, patch_count = weights.shape
        slopes = np.zeros((n, PATCHES_PER_POINT, self.dim))
        stencil = derivatives.first_weights.numpy()
        neighbors = derivatives.charts.patches.neighbors.numpy()
        by_point = slopes, self.patches, self.count, stencil, neighbors

        def fill(start: int, stop: int) -> None:
            rows = (array[start:stop] for array in by_point)
            row_loops.slopes(*rows, weights.indptr, weights.indices, weights.data, patch_count)

        split_among(n // _POINTS_PER_THREAD, n, fill)
        return slopes

    def matrix(self, nerve: Nerve, degree: int) -> sparse.csr_matrix:
        """The map from cochains to components at the points, ``[n·C, simplices]``."""
        width = _algebra.component_count(self.dim, degree)
        shape = (len(self.count) * width, len(nerve.simplices[degree]))

        def entries_at(rows: np.ndarray) -> sparse.csr_matrix:
            """The matrix's entries for points that all lie in the same number of patches."""
            subsets = np.array([*itertools.combinations(range(self.count[rows[0]]), degree + 1)])
            simplex = nerve.find(self.patches[rows][:, subsets])
            values = torch.from_numpy(self.values[rows][:, subsets])
            slopes = torch.from_numpy(self.slopes[rows][:, subsets])
            forms = _whitney_formula(values, slopes, degree).numpy()
            point, subset = np.nonzero(simplex >= 0)
            matrix_rows = (rows[point, None] * width + np.arange(width)).ravel()
            columns = simplex[point, subset].repeat(width)
            return sparse.csr_matrix((forms[point, subset].ravel(), (matrix_rows, columns)), shape)

        counts = np.unique(self.count[self.count > degree]) if width else ()
        groups = (np.flatnonzero(self.count == count) for count in counts)
        return sum(parallel_map(entries_at, groups), sparse.csr_matrix(shape))


def _whitney_formula(values: Tensor, slopes: Tensor, degree: int) -> Tensor:
    """Components ``[..., C]`` from the vertices' λ ``[..., k + 1]`` and dλ ``[..., k + 1, d]``."""
    dim = slopes.shape[-1]
    forms = values.new_zeros(*values.shape[:-1], _algebra.component_count(dim, degree))
    for i in range(degree + 1):
        term = (-1) ** i * math.factorial(degree) * values[..., i, None]
        others = [j for j in range(degree + 1) if j != i]
        for term_degree, j in enumerate(others):
            term = _algebra.wedge(term, slopes[..., j, :], dim, term_degree, 1)
        forms += term
    return forms
