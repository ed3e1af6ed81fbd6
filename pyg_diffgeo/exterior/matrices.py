"""A shape's operators as sparse matrices in the user's coordinates, for PyG layers to carry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior.complexes.cochains import Complex
from pyg_diffgeo.exterior.complexes.simplicial import SimplicialComplex
from pyg_diffgeo.exterior.hodge import Exterior


@dataclass(frozen=True)
class Entries:
    """A sparse matrix in coordinate form, whose entries are short vectors.

    Attributes:
        places: the row and the column of each entry, ``[entries, 2]``, sorted by row.
        values: the entries, ``[entries, width]``.
        shape: the numbers of rows and of columns.
        point_axes: how many of the two axes, from the first, run over points and not simplices.
    """

    places: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]
    point_axes: int = 0

    @classmethod
    def of(cls, matrix: sparse.spmatrix, width: int = 1, point_axes: int = 0) -> Entries:
        """Convert a SciPy matrix, in which every ``width`` rows make one row of vectors."""
        scalars = sparse.csr_matrix(matrix).tocoo()
        column_count = max(matrix.shape[1], 1)
        keys = scalars.row.astype(np.int64) // width * column_count + scalars.col
        keys, entry = np.unique(keys, return_inverse=True)
        values = np.zeros((len(keys), width))
        np.add.at(values, (entry, scalars.row % width), scalars.data)
        shape = scalars.shape[0] // width, scalars.shape[1]
        return cls(np.stack(np.divmod(keys, column_count), 1), values, shape, point_axes)

    def renumbered(self, number: np.ndarray) -> Entries:
        """The same matrix after point i has become point ``number[i]``."""
        if self.point_axes == 0 or (np.diff(number) > 0).all():
            return self
        places = self.places.copy()
        places[:, : self.point_axes] = number[places[:, : self.point_axes]]
        order = np.argsort(places[:, 0] * self.shape[1] + places[:, 1])
        return Entries(places[order], self.values[order], self.shape, self.point_axes)


def of_points(ops: Operators) -> dict[str, Entries]:
    """The conductances, whose Laplacian is the stiffness; with coordinates, also the gradient."""
    matrices = {"conductance": _conductances(ops)}
    if ops.has_coordinates:
        matrices["gradient"] = _gradient(ops)
    return matrices


def _conductances(ops: Operators) -> Entries:
    stiffness = ops.laplacian.stiffness
    return Entries.of(-sparse.triu(stiffness, 1) - sparse.tril(stiffness, -1), point_axes=2)


def _gradient(ops: Operators) -> Entries:
    """The gradient's stencil, read from the table of neighbours, whose padding has no weight."""
    near = ops.charts.patches
    frames = ops.space.to_ambient(ops.charts.frames.mT)
    n = len(frames)
    values = (ops.derivatives.first_weights.mT @ frames)[near.valid]
    places = torch.stack([near.valid.nonzero()[:, 0], near.neighbors[near.valid]], 1)
    order = (places[:, 0] * n + places[:, 1]).numpy().argsort(kind="stable")
    return Entries(places.numpy()[order], values.numpy()[order], (n, n), point_axes=2)


def of_flows(exterior: Exterior) -> dict[str, Entries]:
    """What a Hodge decomposition needs: the flux along edges, and the harmonic vector fields."""
    ops = exterior.ops
    n = len(ops.space.points)
    ambient_dim = ops.space.pos.shape[1]

    conductances = _conductances(ops)
    i, j = conductances.places.T
    points = ops.space.to_ambient(ops.charts.points).numpy()
    flux = conductances.values * (points[i] - points[j]) / 2

    harmonic_forms = exterior.harmonic_forms(1)
    if harmonic_forms:
        basis = exterior.pointwise_basis(harmonic_forms).flatten(0, 1).numpy()
        fields = _to_ambient(ops, ops.charts.frames, 1) @ basis
    else:
        fields = np.zeros((n * ambient_dim, 0))
    return {
        "flux": Entries(conductances.places, flux, (n, n), point_axes=2),
        "harmonic": Entries.of(sparse.csr_matrix(fields), ambient_dim, point_axes=1),
    }


def of_forms(exterior: Exterior, degrees: tuple[int, ...]) -> dict[str, Entries]:
    """The matrices of discrete exterior calculus that forms of these degrees need.

    For each degree, ``coboundary`` is d and ``mass`` is M. ``whitney`` gives a cochain's values at
    the points. The transpose of ``load`` takes a form's values to M times its cochain.
    """
    ops = exterior.ops
    complex_ = exterior.complex()
    highest = max(degrees)
    matrices = {}
    for degree in range(highest + 1):
        matrices[f"coboundary{degree}"] = Entries.of(complex_.d(degree))
    for degree in range(highest + 2):
        matrices[f"mass{degree}"] = Entries.of(complex_.mass(degree))
    highest_with_values = highest if ops.has_coordinates else 0
    for degree in range(highest_with_values + 1):
        whitney, load = _whitney_and_load(ops, complex_, degree)
        matrices[f"whitney{degree}"] = whitney
        matrices[f"load{degree}"] = load
    return matrices


def _whitney_and_load(ops: Operators, complex_: Complex, degree: int) -> tuple[Entries, Entries]:
    width = _algebra.component_count(ops.space.pos.shape[1], degree)
    whitney = complex_._interpolation(degree)
    if whitney.shape[0] == 0:  # a curve has no 2-forms
        whitney = sparse.csr_matrix((len(ops.space.points) * width, whitney.shape[1]))
    elif degree > 0:
        whitney = _to_ambient(ops, ops.charts.frames, degree) @ whitney
    if isinstance(complex_, SimplicialComplex) and degree > 0:
        integrals = _to_ambient(ops, ops.charts.coframes, degree) @ complex_._de_rham_map(degree).T
        load = integrals @ complex_.mass(degree)
    else:
        load = sparse.diags(np.repeat(ops.laplacian.mass, width)) @ whitney
    return Entries.of(whitney, width, point_axes=1), Entries.of(load, width, point_axes=1)


def _to_ambient(ops: Operators, frames: Tensor, degree: int) -> sparse.bsr_matrix:
    """The block-diagonal map from a form's components in the frames to those on the user's axes."""
    blocks = ops.space.to_ambient(frames.mT).mT
    if degree == 2:
        a, b = torch.tensor(_algebra.axis_tuples(frames.shape[2], 2)).view(-1, 2).long().T
        blocks = _algebra.wedge(blocks.mT[:, a], blocks.mT[:, b], blocks.shape[1], 1, 1).mT
    starts = np.arange(len(blocks) + 1)
    return sparse.bsr_matrix((blocks.contiguous().numpy(), starts[:-1], starts))


def form_basis(exterior: Exterior, degree: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``count`` eigenvalues of the Hodge Laplacian, and their cochains as columns."""
    complex_ = exterior.complex()
    simplex_count = len(complex_.simplices(degree))
    count = min(count, simplex_count, len(complex_.simplices(0)) - 1)
    if degree > complex_._dimension or count == 0:
        return np.zeros(0), np.zeros((simplex_count, 0))
    return complex_._eigenpairs(degree, count, "both")
