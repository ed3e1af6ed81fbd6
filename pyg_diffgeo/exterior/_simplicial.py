"""Exact topology of a mesh's own triangles, or of a graph's cliques."""

from __future__ import annotations

import functools

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.errors import LimitError
from pyg_diffgeo.exterior import _persistence
from pyg_diffgeo.exterior._complex import Complex
from pyg_diffgeo.exterior._nerve import MAX_VERTICES, Nerve
from pyg_diffgeo.exterior.topology import HIGH, LOW, Resolution, Topology
from pyg_diffgeo.metric.eigen import fix_signs

_MOST_WEDGES, _MOST_TRIANGLES = 200_000_000, 3_000_000
_PAIRS = np.array([[0, 1], [0, 2], [1, 2]])  # a triangle's edges; each has λ_i ∇λ_j − λ_j ∇λ_i
_SKEW = np.array([np.outer(*np.eye(3)[pair]) - np.outer(*np.eye(3)[pair[::-1]]) for pair in _PAIRS])


def _nerve(ops: Operators) -> Nerve:
    """Levels sweep across each component, which keeps the reduction of the matrices short."""
    assert ops.graph is not None
    graph, n = ops.graph, ops.graph.shape[0]
    if n > MAX_VERTICES:
        raise LimitError(f"Topology takes up to {MAX_VERTICES:,} nodes, not {n:,}. Simplify them.")
    edges = np.unique(np.stack(sparse.triu(graph, 1).nonzero(), 1).astype(np.int64), axis=0)
    triangles = (
        _cliques(edges, n) if ops.faces is None else np.unique(np.sort(ops.faces, 1), axis=0)
    )
    level = 1 - csgraph.reverse_cuthill_mckee(graph, True)[::-1].argsort() / (2 * n)
    simplices = [np.arange(n)[:, None], edges, triangles]
    nerve = Nerve(simplices, [level[each].min(1) for each in simplices])
    return (
        nerve.filled()
        if ops.faces is None
        else Nerve([*simplices, np.zeros((0, 4), np.int64)], [*nerve.levels, np.zeros(0)])
    )


def _cliques(edges: np.ndarray, nodes: int) -> np.ndarray:
    """The triangles of a graph, in sorted order. They are counted before any is made."""
    upper = sparse.csr_matrix((np.ones(len(edges)), edges.T), (nodes, nodes))
    wedges = int(np.diff(upper.indptr)[edges[:, 1]].sum())
    count = int((upper @ upper).multiply(upper).sum()) if wedges <= _MOST_WEDGES else wedges
    if count > _MOST_TRIANGLES:
        raise LimitError(
            f"The graph's clique complex could have {count:,} triangles, above the limit of "
            f"{_MOST_TRIANGLES:,}. Keep fewer of its edges."
        )
    found = [np.zeros((0, 3), np.int64)]
    for part in np.array_split(edges, 1 + wedges // 2**22):
        edge, third = upper[part[:, 0]].multiply(upper[part[:, 1]]).nonzero()
        found.append(np.c_[part[edge], third])
    return np.unique(np.concatenate(found), axis=0)


class Simplicial(Complex):
    """With the Whitney forms of a mesh's triangles; in a graph, edges weigh their conductance."""

    def __init__(self, ops: Operators, resolution: Resolution) -> None:
        self._ops = ops
        super().__init__(resolution, np.arange(len(ops.space.points)), None, ops.laplacian.mass)  # type: ignore[arg-type]

    @property
    def _top(self) -> int:
        return (
            2
            if self._ops.faces is not None
            else max(d for d, s in enumerate(self._nerve.simplices) if len(s))
        )

    @property
    def _time(self) -> float:
        return 1.0 if self._ops.faces is None else super()._time

    def _inner_product(self, degree: int) -> sparse.csr_matrix:
        ops, simplices = self._ops, self._nerve.simplices[degree]
        if degree == 0:
            return sparse.diags(self._mass)
        if ops.faces is None or degree == 3:
            return sparse.diags(
                np.asarray(ops.graph[*simplices.T]).ravel()
                if degree == 1 and ops.graph is not None
                else np.ones(len(simplices)),
                shape=(len(simplices),) * 2,
            )
        sides = meshes.mollified(
            meshes.side_lengths(ops.space.points.numpy(), self._nerve.simplices[2])
        )
        area = meshes.areas(sides)
        if degree == 2:
            return sparse.diags(1 / area)
        # ∫ λ_i λ_j = (1 + δ_ij) A / 12, and ∇λ_i·∇λ_j = the opposite sides' product / 4A².
        squares, same = np.roll(sides, -1, 1) ** 2, np.eye(3)
        dots = (squares.sum(1)[:, None, None] / 2 - squares[:, :, None] - squares[:, None]) * (
            1 - same
        )
        dots = (dots + squares[:, :, None] * same) / (48 * area[:, None, None])
        blocks = np.einsum("aij,bkl,ik,fjl->fab", _SKEW, _SKEW, 1 + same, dots, optimize=True)
        rows, columns = np.broadcast_arrays(self._sides[:, :, None], self._sides[:, None])
        return sparse.csr_matrix(
            (blocks.ravel(), (rows.ravel(), columns.ravel())), (len(simplices),) * 2
        )

    @functools.cached_property
    def _sides(self) -> np.ndarray:
        return self._nerve.find(self._nerve.simplices[2][:, _PAIRS])

    def _field_matrix(self, degree: int) -> sparse.csr_matrix:
        """At a vertex, the mean over its faces. A graph has no directions, so no such values."""
        n, count = len(self._mass), len(self._nerve.simplices[degree])
        if degree == 0:
            return sparse.identity(n)
        if self._ops.faces is None or degree == 3:
            return sparse.csr_matrix((0, count))
        faces, x, frames = (
            self._nerve.simplices[2],
            self._ops.space.points.numpy(),
            self._ops.charts.frames.numpy(),
        )
        area = meshes.areas(meshes.mollified(meshes.side_lengths(x, faces)))
        opposite = x[np.roll(faces, 1, 1)] - x[np.roll(faces, -1, 1)]
        around = np.bincount(faces.ravel(), np.repeat(area, 3), n)[faces]
        if degree == 2:
            values = (
                np.linalg.det(opposite[:, None, :2] @ frames[faces]) / (2 * area[:, None] * around)
            )[..., None, None]
            columns = np.arange(count)[:, None, None, None]
        else:
            products = opposite @ opposite.mT
            own, after = np.arange(3), np.array([1, 2, 0])
            # A·∇λ_i, as the part of one side that is square to the opposite one.
            slopes = (
                products[:, own, own, None] * opposite[:, after]
                - products[:, own, after, None] * opposite
            )
            slopes /= 4 * area[:, None, None]
            forms = (slopes[:, _PAIRS[:, 1]] - slopes[:, _PAIRS[:, 0]]) / 3
            values, columns = (
                (forms[:, None] @ frames[faces]) / around[..., None, None],
                self._sides[:, None, :, None],
            )
        width = values.shape[-1]
        rows, columns, values = np.broadcast_arrays(
            faces[..., None, None] * width + np.arange(width), columns, values
        )
        return sparse.csr_matrix(
            (values.ravel(), (rows.ravel(), columns.ravel())), (n * width, count)
        )

    def _integrals(self, degree: int) -> sparse.csr_matrix:
        """Over the simplices, by the mean of the components at their corners."""
        simplices, x = self._nerve.simplices[degree], self._ops.space.points.numpy()
        sides = (x[simplices[:, 1:]] - x[simplices[:, :1]])[:, None]
        sides = sides @ self._ops.charts.coframes.numpy()[simplices]
        values = sides[:, :, 0] / 2 if degree == 1 else np.linalg.det(sides)[..., None] / 6
        width = values.shape[2]
        columns = (simplices[..., None] * width + np.arange(width)).ravel()
        starts = np.arange(0, values.size + 1, (degree + 1) * width)
        return sparse.csr_matrix(
            (values.ravel(), columns, starts), (len(simplices), len(x) * width)
        )

    def _project(self, values: Tensor, degree: int) -> Tensor:
        if degree in (0, 3):
            return values.new_zeros(0) if degree else values[:, 0]
        return multiply(
            self._kept("integrals", degree, lambda: self._integrals(degree)), values.flatten()
        )


class Exact:
    """The classes of that complex, with what ``Harmonics`` offers for a cloud."""

    def __init__(self, ops: Operators) -> None:
        self.ops, nerve = ops, _nerve(ops)
        count, bars = len(ops.space.points), _persistence.barcode(nerve)
        lasting = bars[bars[:, 2] == 0] * [1, 0, 0] + [0, 1, 0]
        self.resolution = Resolution(sparse.identity(count, format="csr"), nerve, lasting)
        betti = self.resolution.alive(HIGH, LOW)
        self.topology = Topology(betti, True, count, {count: betti}, lasting)

    @functools.cached_property
    def complex(self) -> Simplicial:
        return Simplicial(self.ops, self.resolution)

    @functools.cached_property
    def turns(self) -> np.ndarray:
        return -self.complex._potential(self.resolution.cocycles[1], 1) % 1

    def cochains(self, degree: int) -> Tensor:
        """The harmonic ones, as columns that are orthonormal in the complex."""
        kernel = self.complex._harmonic(degree).astype(float)
        scales, axes = np.linalg.eigh(kernel.T @ (self.complex.mass(degree) @ kernel))
        return (
            fix_signs(torch.from_numpy(kernel @ (axes / np.sqrt(scales)) @ axes.T))
            if len(scales)
            else torch.from_numpy(kernel)
        )
