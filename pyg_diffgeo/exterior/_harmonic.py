"""Harmonic forms: cochains from the complex, with their values refined at the points.

Whitney forms ripple on the scale of a patch. A 1-form is therefore made harmonic again on the
Laplacian of the points, and a 2-form's values are smoothed by a short diffusion.
"""

import functools
import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.cloud.rows import take
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior._complex import Complex
from pyg_diffgeo.exterior._cover import Covers, largest
from pyg_diffgeo.exterior.topology import Resolution, for_operators
from pyg_diffgeo.metric.eigen import fix_signs

_LOOSE = 1e-6  # of its conductance, for an edge that the cover does not vouch for
_SAME_SHEET = 0.5  # tangent planes that turn more than this cosine belong to crossing sheets
_SMOOTHING = 12.0  # steps for each point in a cell
_MAX_SMOOTHED_DIM = 4  # above this, transporting 2-forms costs too much


class Harmonics:
    """The classes that some covers agree on. They are found on the coarsest, which is cheapest."""

    def __init__(
        self, covers: Covers, agreeing: list[Resolution], derivatives: Derivatives
    ) -> None:
        self.covers, self.agreeing, self.resolution = covers, agreeing, agreeing[-1]
        self.derivatives, self.laplacian = derivatives, covers.laplacian

    @functools.cached_property
    def complex(self) -> Complex:
        """The one for operators and spectra."""
        return self._complex(for_operators(self.covers, self.agreeing))

    def _complex(self, resolution: Resolution) -> Complex:
        return Complex(resolution, self.covers.nearest, self.derivatives, self.laplacian.mass)

    @functools.cached_property
    def turns(self) -> np.ndarray:
        """For each integer class, the circle-valued function of least energy: ``[n, b₁]`` mod 1."""
        classes, n = self.resolution.cocycles[1], len(self.laplacian.mass)
        if classes.shape[1] == 0:
            return np.zeros((n, 0))
        cell = largest(self.resolution.weights, 1)[0][self.covers.nearest, 0]
        edges = sparse.triu(-self.laplacian.stiffness, 1).tocoo()
        a, b = cell[edges.row], cell[edges.col]
        simplex = self.resolution.nerve.find(np.sort(np.c_[a, b], 1))
        member = np.isin(np.arange(n), self.covers.members)
        trusted = ((a == b) | (simplex >= 0)) & member[edges.row] & member[edges.col]
        jumps = (np.sign(b - a) * (simplex >= 0))[:, None] * classes[simplex]
        count = np.arange(edges.nnz)
        entries = np.r_[count, count], np.r_[edges.col, edges.row]
        d = sparse.csr_matrix((np.repeat([1.0, -1.0], edges.nnz), entries), (edges.nnz, n))
        flux = d.T @ sparse.diags(edges.data * np.where(trusted, 1, _LOOSE))
        return -self.laplacian.grounded(flux @ d, self.covers.members).solve(flux @ jumps) % 1

    def one_forms(self) -> Tensor:
        """Components ``[n, d, b₁]`` of the derivatives of ``turns``."""
        weights, table = self.derivatives.first_weights, self.derivatives.charts.near.neighbors
        forms = weights.new_empty(*weights.shape[:2], self.turns.shape[1])
        for number, angle in enumerate(torch.from_numpy(self.turns).T):
            step = angle[table] - angle[:, None]
            forms[..., number] = (weights * (step - step.round())[:, None]).sum(2)
        return forms

    @functools.cached_property
    def two_forms(self) -> Tensor:
        """Components ``[n, C, b₂]``."""
        charts, members = self.derivatives.charts, self.covers.members
        n, width = len(charts.points), len(_algebra.tuples(charts.top, 2))
        classes = self.resolution.cocycles[2]
        if classes.shape[1] == 0:
            return charts.points.new_zeros(n, width, 0)
        coarse = self._complex(self.resolution)
        cochains = coarse._harmonic(2)
        values = (coarse._fields(2) @ cochains).reshape(n, width, classes.shape[1])
        if not 2 <= charts.top <= _MAX_SMOOTHED_DIM:
            return torch.from_numpy(values)
        step, mass = self.covers.step, self.laplacian.mass[members]
        i, j = np.repeat(np.arange(len(members)), np.diff(step.indptr)), step.indices
        blocks = self._transport(members[i], members[j])
        weight = step.data * mass[j] * (blocks.any((1, 2)) | (i == j))
        blocks *= (weight / np.bincount(i, weight)[i])[:, None, None]
        diffusion = sparse.bsr_matrix((blocks, j, step.indptr), (len(members) * width,) * 2).tocsr()
        smooth = values[members].reshape(-1, cochains.shape[1])
        steps = round(_SMOOTHING * len(members) / self.resolution.weights.shape[1])
        smooth = _power(diffusion, steps, smooth, reversible=charts.shape is not None)
        source = members[self.covers.nearest]
        smooth = smooth.reshape(len(members), width, -1)[self.covers.nearest]
        return torch.from_numpy(self._transport(np.arange(n), source) @ smooth)

    def _transport(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Matrices ``[E, C, C]`` that carry 2-forms from the points j to i, and keep their size."""
        charts, (first, second) = (
            self.derivatives.charts,
            (torch.from_numpy(x).long() for x in (i, j)),
        )
        turn = take(charts.frames, first).mT @ take(charts.coframes, second)
        a, b = torch.tensor(_algebra.tuples(charts.top, 2)).T
        blocks = _algebra.wedge(turn[:, a], turn[:, b], charts.top, 1, 1)
        rank = torch.minimum(charts.dimension[i], charts.dimension[j])
        kept = blocks.norm(dim=(1, 2)) / (rank * (rank - 1) / 2).clamp(min=1).sqrt()
        return (blocks * torch.where(kept > _SAME_SHEET, 1 / kept, 0)[:, None, None]).numpy()


def _power(matrix: sparse.csr_matrix, steps: int, x: np.ndarray, reversible: bool) -> np.ndarray:
    """So many steps of a walk. A ``reversible`` one's are a Chebyshev series of 5√steps terms."""
    if not reversible or steps < 2:
        return functools.reduce(lambda y, _: matrix @ y, range(steps), x)
    terms = min(steps, 5 * math.isqrt(steps) + 5)
    shares = np.polynomial.Chebyshev.interpolate(lambda t: t**steps, terms).coef
    before, last = x, matrix @ x
    total = shares[0] * before + shares[1] * last
    for share in shares[2:]:
        before, last = last, 2 * (matrix @ last) - before
        total += share * last
    return total


def orthonormal(values: Tensor, mass: np.ndarray) -> Tensor:
    """Forms ``[n, C, b]`` made orthonormal with the least change, and with repeatable signs."""
    gram = torch.einsum("n,nca,ncb->ab", torch.from_numpy(mass), values, values)
    size = gram.diagonal().clamp(min=1e-300).rsqrt()
    scales, axes = torch.linalg.eigh(gram * size * size[:, None])
    mixing = size[:, None] * (axes * scales.clamp(min=1e-12).rsqrt()) @ axes.T
    flat = (values @ mixing).flatten(0, 1)
    return fix_signs(flat).view_as(values) if flat.numel() else values
