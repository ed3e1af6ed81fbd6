"""Harmonic forms of a cloud: the classes of a cover's nerve, refined at the points.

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
from pyg_diffgeo.exterior.complexes.cochains import Complex
from pyg_diffgeo.exterior.covers.partition import Covers, largest_entries
from pyg_diffgeo.exterior.covers.resolution import Resolution
from pyg_diffgeo.exterior.topology import operator_resolution
from pyg_diffgeo.metric.eigen import fix_signs

_UNTRUSTED_EDGE = 1e-6  # scales the conductance of an edge that the cover does not vouch for
_SAME_SHEET_COSINE = 0.5  # tangent planes that turn more than this belong to crossing sheets
_SMOOTHING_STEPS = 12.0  # for each point in a cell
_MAX_SMOOTHED_DIM = 4  # above this, transporting 2-forms costs too much


class CloudCohomology:
    """The cohomology classes that the ``agreeing`` covers of a cloud have, given finest first.

    They are found on the coarsest of those covers, which is cheapest.
    """

    def __init__(
        self, covers: Covers, agreeing: list[Resolution], derivatives: Derivatives
    ) -> None:
        self.covers = covers
        self.agreeing = agreeing
        self.resolution = agreeing[-1]
        self.derivatives = derivatives
        self.laplacian = covers.laplacian

    @functools.cached_property
    def complex(self) -> Complex:
        """The complex for operators and spectra, which is on a small, smooth cover."""
        return self._complex_on(operator_resolution(self.covers, self.agreeing))

    def _complex_on(self, resolution: Resolution) -> Complex:
        return Complex(resolution, self.covers.nearest, self.derivatives, self.laplacian.mass)

    @functools.cached_property
    def circular_coordinates(self) -> np.ndarray:
        """For each integer class, the circle-valued function of least energy: ``[n, b₁]`` mod 1."""
        n = len(self.laplacian.mass)
        if self.resolution.cocycles[1].shape[1] == 0:
            return np.zeros((n, 0))
        edges = sparse.triu(-self.laplacian.stiffness, 1).tocoo()
        jumps, is_trusted = self._cocycles_on_edges(edges.row, edges.col)
        numbers = np.arange(edges.nnz)
        places = np.r_[numbers, numbers], np.r_[edges.col, edges.row]
        d = sparse.csr_matrix((np.repeat([1.0, -1.0], edges.nnz), places), (edges.nnz, n))
        divergence = d.T @ sparse.diags(edges.data * np.where(is_trusted, 1, _UNTRUSTED_EDGE))
        solver = self.laplacian.grounded(divergence @ d, self.covers.members)
        return -solver.solve(divergence @ jumps) % 1

    def _cocycles_on_edges(self, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nerve's 1-cocycles on edges between points, ``[E, b₁]``, and where they hold.

        They hold on an edge between two members whose patches are the same or overlap.
        """
        patch = largest_entries(self.resolution.weights, 1)[0][self.covers.nearest, 0]
        a, b = patch[i], patch[j]
        nerve_edge = self.resolution.nerve.find(np.sort(np.c_[a, b], 1))
        overlap = nerve_edge >= 0
        is_member = np.isin(np.arange(len(patch)), self.covers.members)
        is_trusted = ((a == b) | overlap) & is_member[i] & is_member[j]
        orientation = np.sign(b - a) * overlap
        return orientation[:, None] * self.resolution.cocycles[1][nerve_edge], is_trusted

    def one_forms(self) -> Tensor:
        """The derivatives of the circular coordinates, as components ``[n, d, b₁]``."""
        stencil = self.derivatives.first_weights
        neighbors = self.derivatives.charts.patches.neighbors
        forms = stencil.new_empty(*stencil.shape[:2], self.circular_coordinates.shape[1])
        for number, turns in enumerate(torch.from_numpy(self.circular_coordinates).T):
            step = turns[neighbors] - turns[:, None]
            forms[..., number] = (stencil * (step - step.round())[:, None]).sum(2)
        return forms

    @functools.cached_property
    def two_forms(self) -> Tensor:
        """The harmonic 2-forms, as components ``[n, C, b₂]``."""
        charts = self.derivatives.charts
        class_count = self.resolution.cocycles[2].shape[1]
        shape = (len(charts.points), _algebra.component_count(charts.max_dim, 2), class_count)
        if class_count == 0:
            return charts.points.new_zeros(shape)
        coarse = self._complex_on(self.resolution)
        values = (coarse._interpolation(2) @ coarse._harmonic_basis(2)).reshape(shape)
        if 2 <= charts.max_dim <= _MAX_SMOOTHED_DIM:
            values = self._smoothed(values)
        return torch.from_numpy(values)

    def _smoothed(self, two_forms: np.ndarray) -> np.ndarray:
        """Diffuse 2-forms ``[n, C, b₂]`` among the members. Outliers follow their nearest one."""
        n, width, class_count = two_forms.shape
        members, nearest = self.covers.members, self.covers.nearest
        steps = round(_SMOOTHING_STEPS * len(members) / self.resolution.patch_count)
        smooth = _apply_power(
            self._two_form_walk(width),
            steps,
            two_forms[members].reshape(-1, class_count),
            reversible=self.derivatives.charts.surface_patches is not None,
        )
        smooth = smooth.reshape(len(members), width, -1)[nearest]
        return self._transport(np.arange(n), members[nearest]) @ smooth

    def _two_form_walk(self, width: int) -> sparse.csr_matrix:
        """One step of the members' random walk, which carries 2-forms of ``width`` components."""
        walk, members = self.covers.walk, self.covers.members
        i = np.repeat(np.arange(len(members)), np.diff(walk.indptr))
        j = walk.indices
        blocks = self._transport(members[i], members[j])
        on_same_sheet = blocks.any((1, 2)) | (i == j)
        weight = walk.data * self.laplacian.mass[members][j] * on_same_sheet
        blocks *= (weight / np.bincount(i, weight)[i])[:, None, None]
        return sparse.bsr_matrix((blocks, j, walk.indptr), (len(members) * width,) * 2).tocsr()

    def _transport(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Matrices ``[E, C, C]`` that carry 2-forms from the points j to i, and keep their size.

        They are zero between crossing sheets.
        """
        charts = self.derivatives.charts
        frames = take(charts.frames, torch.from_numpy(i).long())
        coframes = take(charts.coframes, torch.from_numpy(j).long())
        change_of_frame = frames.mT @ coframes
        a, b = torch.tensor(_algebra.axis_tuples(charts.max_dim, 2)).T
        blocks = _algebra.wedge(change_of_frame[:, a], change_of_frame[:, b], charts.max_dim, 1, 1)
        rank = torch.minimum(charts.dimension[i], charts.dimension[j])
        cosine = blocks.norm(dim=(1, 2)) / (rank * (rank - 1) / 2).clamp(min=1).sqrt()
        scale = torch.where(cosine > _SAME_SHEET_COSINE, 1 / cosine, 0)
        return (blocks * scale[:, None, None]).numpy()


def _apply_power(
    walk: sparse.csr_matrix, steps: int, x: np.ndarray, *, reversible: bool
) -> np.ndarray:
    """Apply a walk ``steps`` times; if it is reversible, by a Chebyshev series of 5√steps terms."""
    if not reversible or steps < 2:
        for _ in range(steps):
            x = walk @ x
        return x
    terms = min(steps, 5 * math.isqrt(steps) + 5)
    coefficients = np.polynomial.Chebyshev.interpolate(lambda t: t**steps, terms).coef
    previous = x
    current = walk @ x
    total = coefficients[0] * previous + coefficients[1] * current
    for coefficient in coefficients[2:]:
        previous, current = current, 2 * (walk @ current) - previous
        total += coefficient * current
    return total


def orthonormalized(forms: Tensor, mass: np.ndarray) -> Tensor:
    """Make forms ``[n, C, b]`` orthonormal with the least change, and with repeatable signs."""
    gram = torch.einsum("n,nca,ncb->ab", torch.from_numpy(mass), forms, forms)
    inverse_norm = gram.diagonal().clamp(min=1e-300).rsqrt()
    scales, axes = torch.linalg.eigh(gram * inverse_norm * inverse_norm[:, None])
    mixing = inverse_norm[:, None] * (axes * scales.clamp(min=1e-12).rsqrt()) @ axes.T
    columns = (forms @ mixing).flatten(0, 1)
    return fix_signs(columns).view_as(forms) if columns.numel() else forms
