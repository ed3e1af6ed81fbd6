"""A shape's operators as sparse matrices in the user's coordinates, for layers to carry."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior._harmonic import orthonormal
from pyg_diffgeo.exterior._simplicial import Simplicial
from pyg_diffgeo.exterior.hodge import Exterior


@dataclass(frozen=True)
class Entries:
    """A matrix of short vectors: ``places`` ``[nnz, 2]``, by row, and ``values`` ``[nnz, A]``.

    ``points`` is how many of its two axes, from the first, run over points and not over simplices.
    """

    places: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]
    points: int = 0

    @classmethod
    def of(cls, matrix: sparse.spmatrix, width: int = 1, points: int = 0) -> "Entries":
        """From a matrix in which each ``width`` rows belong together."""
        flat, columns = sparse.csr_matrix(matrix).tocoo(), max(matrix.shape[1], 1)
        keys, slot = np.unique(flat.row.astype(np.int64) // width * columns + flat.col, False, True)
        values = np.zeros((len(keys), width))
        np.add.at(values, (slot, flat.row % width), flat.data)
        shape = flat.shape[0] // width, flat.shape[1]
        return cls(np.stack(np.divmod(keys, columns), 1), values, shape, points)

    def renumbered(self, number: np.ndarray) -> "Entries":
        """With point i as point ``number[i]``."""
        if self.points == 0 or (np.diff(number) > 0).all():
            return self
        places = self.places.copy()
        places[:, : self.points] = number[places[:, : self.points]]
        order = np.argsort(places[:, 0] * self.shape[1] + places[:, 1])
        return Entries(places[order], self.values[order], self.shape, self.points)


def _lift(ops: Operators, frames: Tensor, degree: int) -> sparse.bsr_matrix:
    """From components in the frames to those on ascending tuples of the user's axes."""
    blocks = ops.space.lifted(frames.mT).mT
    if degree == 2:
        a, b = torch.tensor(_algebra.tuples(frames.shape[2], 2)).view(-1, 2).long().T
        blocks = _algebra.wedge(blocks.mT[:, a], blocks.mT[:, b], blocks.shape[1], 1, 1).mT
    count = np.arange(len(blocks) + 1)
    return sparse.bsr_matrix((blocks.contiguous().numpy(), count[:-1], count))


def of_points(ops: Operators) -> dict[str, Entries]:
    """The conductances, whose Laplacian is the stiffness, and the gradient if there are points."""
    found = {"conductance": _conductances(ops)}
    if ops.has_coordinates:
        found["gradient"] = _gradient(ops)
    return found


def _conductances(ops: Operators) -> Entries:
    stiffness = ops.laplacian.stiffness
    return Entries.of(-sparse.triu(stiffness, 1) - sparse.tril(stiffness, -1), points=2)


def _gradient(ops: Operators) -> Entries:
    """Straight from the table of neighbours, whose padding has no weight."""
    near, frames = ops.charts.near, ops.space.lifted(ops.charts.frames.mT)
    values = (ops.derivatives.first_weights.mT @ frames)[near.valid]
    places = torch.stack([near.valid.nonzero()[:, 0], near.neighbors[near.valid]], 1)
    order = (places[:, 0] * len(frames) + places[:, 1]).numpy().argsort(kind="stable")
    return Entries(places.numpy()[order], values.numpy()[order], (len(frames),) * 2, points=2)


def of_flows(exterior: Exterior) -> dict[str, Entries]:
    """What a Hodge decomposition needs: the flux along edges, and the harmonic fields."""
    ops = exterior.ops
    links, (n, ambient) = (
        _conductances(ops),
        (len(ops.space.points), ops.space.pos.shape[1]),
    )
    x, (i, j) = ops.space.lifted(ops.charts.points).numpy(), links.places.T
    forms, fields = (
        [form._values for form in exterior.harmonic_forms(1)],
        np.zeros((n * ambient, 0)),
    )
    if forms:
        basis = orthonormal(torch.stack(forms, 2), ops.laplacian.mass).flatten(0, 1).numpy()
        fields = _lift(ops, ops.charts.frames, 1) @ basis
    flux = Entries(links.places, links.values * (x[i] - x[j]) / 2, (n, n), points=2)
    return {"flux": flux, "harmonic": Entries.of(sparse.csr_matrix(fields), ambient, points=1)}


def of_forms(exterior: Exterior, degrees: tuple[int, ...]) -> dict[str, Entries]:
    """d and the masses about those degrees, and the maps between cochains and values at points.

    ``whitney`` gives a cochain's values. The transpose of ``load`` gives M times a form's cochain.
    """
    ops, complex_ = exterior.ops, exterior.complex()
    found = {f"coboundary{p}": Entries.of(complex_.d(p)) for p in range(max(degrees) + 1)}
    found |= {f"mass{p}": Entries.of(complex_.mass(p)) for p in range(max(degrees) + 2)}
    for degree in range(max(degrees) + 1 if ops.has_coordinates else 1):
        width = len(_algebra.tuples(ops.space.pos.shape[1], degree))
        fields = complex_._fields(degree)
        if fields.shape[0] == 0:  # a curve has no 2-forms
            fields = sparse.csr_matrix((len(ops.space.points) * width, fields.shape[1]))
        elif degree:
            fields = _lift(ops, ops.charts.frames, degree) @ fields
        load = sparse.diags(np.repeat(ops.laplacian.mass, width)) @ fields
        if isinstance(complex_, Simplicial) and degree:
            load = _lift(ops, ops.charts.coframes, degree) @ complex_._integrals(degree).T
            load = load @ complex_.mass(degree)
        found[f"whitney{degree}"], found[f"load{degree}"] = (
            Entries.of(x, width, points=1) for x in (fields, load)
        )
    return found


def form_basis(exterior: Exterior, degree: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``count`` eigenvalues of the Hodge Laplacian, and their cochains as columns."""
    complex_ = exterior.complex()
    simplices = len(complex_.simplices(degree))
    count = min(count, simplices, len(complex_.simplices(0)) - 1)
    if degree > complex_._top or count == 0:
        return np.zeros(0), np.zeros((simplices, 0))
    return complex_._spectrum(degree, count, "both")
