"""Discrete exterior calculus and exact topology on a mesh's triangles, or on a graph's cliques.

No cover is needed here: the vertices of the complex are the points themselves, and on a mesh the
λ of the Whitney forms are the barycentric coordinates.
"""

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
from pyg_diffgeo.exterior.complexes.cochains import Complex
from pyg_diffgeo.exterior.covers import persistence
from pyg_diffgeo.exterior.covers.nerve import MAX_VERTICES, Nerve
from pyg_diffgeo.exterior.covers.resolution import Resolution
from pyg_diffgeo.exterior.topology import Topology
from pyg_diffgeo.metric.eigen import fix_signs

_MOST_TRIANGLES = 3_000_000
_MOST_PATHS = 200_000_000  # of two edges; with more, the triangles are not even counted
_PATHS_PER_CHUNK = 2**22
_EDGE_CORNERS = np.array([[0, 1], [0, 2], [1, 2]])  # of a triangle's three edges
# The Whitney form of edge e is Σ_ij _EDGE_FORMS[e, i, j] λ_i ∇λ_j.
_EDGE_FORMS = np.array(
    [np.outer(start, end) - np.outer(end, start) for start, end in np.eye(3)[_EDGE_CORNERS]]
)


class SimplicialComplex(Complex):
    """The complex of a mesh or a graph.

    A mesh's mass matrices are those of its triangles' Whitney forms. In a graph, an edge's mass is
    its conductance, and that of any other simplex is 1.
    """

    def __init__(self, ops: Operators, resolution: Resolution) -> None:
        self._ops = ops
        vertices = np.arange(len(ops.space.points))
        super().__init__(resolution, vertices, None, ops.laplacian.mass)  # type: ignore[arg-type]

    @property
    def _is_mesh(self) -> bool:
        return self._ops.faces is not None

    @property
    def _dimension(self) -> int:
        if self._is_mesh:
            return 2
        return max(dim for dim, simplices in enumerate(self._nerve.simplices) if len(simplices))

    @property
    def _slowest_time(self) -> float:
        return super()._slowest_time if self._is_mesh else 1.0

    @functools.cached_property
    def _triangle_edges(self) -> np.ndarray:
        """The numbers of each triangle's edges, ``[F, 3]``."""
        return self._nerve.find(self._nerve.simplices[2][:, _EDGE_CORNERS])

    def _side_lengths(self) -> np.ndarray:
        points = self._ops.space.points.numpy()
        return meshes.mollified(meshes.side_lengths(points, self._nerve.simplices[2]))

    def _build_mass(self, degree: int) -> sparse.csr_matrix:
        simplices = self._nerve.simplices[degree]
        shape = (len(simplices),) * 2
        if degree == 0:
            return sparse.diags(self._point_mass)
        if self._is_mesh and degree == 1:
            blocks = _edge_mass_blocks(self._side_lengths())
            edges = self._triangle_edges
            return _assembled(blocks, edges[:, :, None], edges[:, None], shape)
        if self._is_mesh and degree == 2:
            return sparse.diags(1 / meshes.areas(self._side_lengths()))
        if degree == 1 and self._ops.graph is not None:
            return sparse.diags(np.asarray(self._ops.graph[*simplices.T]).ravel(), shape=shape)
        return sparse.diags(np.ones(len(simplices)), shape=shape)

    def _build_interpolation(self, degree: int) -> sparse.csr_matrix:
        """A form's value at a vertex is its mean over the faces there, weighted by area.

        A graph has no directions, so only its 0-forms have values.
        """
        n = len(self._point_mass)
        count = len(self._nerve.simplices[degree])
        if degree == 0:
            return sparse.identity(n)
        if not self._is_mesh or degree == 3:
            return sparse.csr_matrix((0, count))
        faces = self._nerve.simplices[2]
        points = self._ops.space.points.numpy()
        corner_frames = self._ops.charts.frames.numpy()[faces]
        area = meshes.areas(self._side_lengths())
        area_about_corner = np.bincount(faces.ravel(), np.repeat(area, 3), n)[faces]
        opposite_sides = points[np.roll(faces, 1, 1)] - points[np.roll(faces, -1, 1)]
        # The axes of the values are face, corner, the face's simplex, and component.
        if degree == 2:
            twice_projected_area = np.linalg.det(opposite_sides[:, None, :2] @ corner_frames)
            values = twice_projected_area / (2 * area[:, None] * area_about_corner)
            values = values[..., None, None]
            columns = np.arange(count)[:, None, None, None]
        else:
            integrals = _edge_form_integrals(opposite_sides, area)
            values = (integrals[:, None] @ corner_frames) / area_about_corner[..., None, None]
            columns = self._triangle_edges[:, None, :, None]
        width = values.shape[-1]
        rows = faces[..., None, None] * width + np.arange(width)
        return _assembled(values, rows, columns, (n * width, count))

    def _de_rham_map(self, degree: int) -> sparse.csr_matrix:
        """The matrix ``[simplices, n·C]`` that integrates a form over edges or over triangles.

        It takes the mean of the form's components at each simplex's corners.
        """
        simplices = self._nerve.simplices[degree]
        points = self._ops.space.points.numpy()
        sides = (points[simplices[:, 1:]] - points[simplices[:, :1]])[:, None]
        sides = sides @ self._ops.charts.coframes.numpy()[simplices]
        # Each corner stands for half of an edge, or a third of a triangle's area det / 2.
        values = sides[:, :, 0] / 2 if degree == 1 else np.linalg.det(sides)[..., None] / 6
        width = values.shape[2]
        columns = (simplices[..., None] * width + np.arange(width)).ravel()
        starts = np.arange(0, values.size + 1, (degree + 1) * width)
        shape = (len(simplices), len(points) * width)
        return sparse.csr_matrix((values.ravel(), columns, starts), shape)

    def _project(self, values: Tensor, degree: int) -> Tensor:
        if degree == 0:
            return values[:, 0]
        if degree == 3:
            return values.new_zeros(0)
        return multiply(self._cached("de Rham", degree, self._de_rham_map), values.flatten())


def _assembled(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> sparse.csr_matrix:
    """A sparse matrix from three arrays that broadcast. Entries in one place are summed."""
    values, rows, columns = np.broadcast_arrays(values, rows, columns)
    return sparse.csr_matrix((values.ravel(), (rows.ravel(), columns.ravel())), shape)


def _edge_mass_blocks(sides: np.ndarray) -> np.ndarray:
    """The L² products ``[F, 3, 3]`` of the edges' Whitney forms, from side lengths ``[F, 3]``.

    In a triangle of area A, ∫ λ_i λ_j = (1 + δ_ij) A / 12, and ∇λ_i·∇λ_j is the dot product of
    the sides opposite i and j, over 4A².
    """
    delta = np.eye(3)
    squares = np.roll(sides, -1, 1) ** 2  # of the side opposite each corner
    law_of_cosines = squares.sum(1)[:, None, None] / 2 - squares[:, :, None] - squares[:, None]
    side_products = law_of_cosines * (1 - delta) + squares[:, :, None] * delta
    scaled = side_products / (48 * meshes.areas(sides)[:, None, None])
    return np.einsum(
        "aij,bkl,ik,fjl->fab", _EDGE_FORMS, _EDGE_FORMS, 1 + delta, scaled, optimize=True
    )


def _edge_form_integrals(opposite_sides: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The integrals ``[F, 3, r]`` of each edge's Whitney form over its triangle."""
    products = opposite_sides @ opposite_sides.mT
    corner = np.arange(3)
    next_corner = np.array([1, 2, 0])
    # A·∇λ_i, from the part of another side that is perpendicular to the side opposite i.
    gradients = (
        products[:, corner, corner, None] * opposite_sides[:, next_corner]
        - products[:, corner, next_corner, None] * opposite_sides
    )
    gradients /= 4 * area[:, None, None]
    return (gradients[:, _EDGE_CORNERS[:, 1]] - gradients[:, _EDGE_CORNERS[:, 0]]) / 3


class SimplicialCohomology:
    """The exact cohomology of a mesh or a graph, as ``CloudCohomology`` is that of a cloud."""

    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        nerve = _filtered_complex(ops)
        bars = persistence.barcode(nerve)
        # The levels mean nothing here, so only the classes that never die are kept.
        lasting = bars[bars[:, 2] == 0]
        lasting[:, 1:] = 1, 0
        n = len(ops.space.points)
        self.resolution = Resolution(sparse.identity(n, format="csr"), nerve, lasting)
        betti = self.resolution.betti
        self.topology = Topology(
            betti, stable=True, landmarks=n, scales={n: betti}, barcode=lasting
        )

    @functools.cached_property
    def complex(self) -> SimplicialComplex:
        return SimplicialComplex(self.ops, self.resolution)

    @functools.cached_property
    def circular_coordinates(self) -> np.ndarray:
        """For each integer class, the circle-valued function of least energy: ``[n, b₁]`` mod 1."""
        return -self.complex._potentials(self.resolution.cocycles[1], 1) % 1

    def harmonic_cochains(self, degree: int) -> Tensor:
        """A basis ``[simplices, classes]`` that is orthonormal in the complex's mass matrix."""
        basis = self.complex._harmonic_basis(degree).astype(float)
        scales, axes = np.linalg.eigh(basis.T @ (self.complex.mass(degree) @ basis))
        if len(scales) == 0:
            return torch.from_numpy(basis)
        return fix_signs(torch.from_numpy(basis @ (axes / np.sqrt(scales)) @ axes.T))


def _filtered_complex(ops: Operators) -> Nerve:
    """A mesh's triangles, or a graph's cliques of up to four nodes, as a filtered complex.

    The levels sweep across each component, which keeps the reduction of the matrices short.
    """
    assert ops.graph is not None
    n = ops.graph.shape[0]
    if n > MAX_VERTICES:
        raise LimitError(f"Topology takes up to {MAX_VERTICES:,} nodes, not {n:,}. Simplify them.")
    edges = np.unique(np.stack(sparse.triu(ops.graph, 1).nonzero(), 1).astype(np.int64), axis=0)
    if ops.faces is None:
        triangles = _clique_triangles(edges, n)
    else:
        triangles = np.unique(np.sort(ops.faces, 1), axis=0)
    sweep = csgraph.reverse_cuthill_mckee(ops.graph, symmetric_mode=True)[::-1]
    vertex_level = 1 - sweep.argsort() / (2 * n)
    simplices = [np.arange(n)[:, None], edges, triangles]
    levels = [vertex_level[vertices].min(1) for vertices in simplices]
    if ops.faces is None:
        return Nerve(simplices, levels).with_tetrahedra()
    return Nerve([*simplices, np.zeros((0, 4), np.int64)], [*levels, np.zeros(0)])


def _clique_triangles(edges: np.ndarray, nodes: int) -> np.ndarray:
    """The triangles of a graph, in sorted order. They are counted before any is made."""
    upper = sparse.csr_matrix((np.ones(len(edges)), edges.T), (nodes, nodes))
    paths = int(np.diff(upper.indptr)[edges[:, 1]].sum())  # a < b < c, which bounds the triangles
    count = int((upper @ upper).multiply(upper).sum()) if paths <= _MOST_PATHS else paths
    if count > _MOST_TRIANGLES:
        raise LimitError(
            f"The graph's clique complex could have {count:,} triangles, above the limit of "
            f"{_MOST_TRIANGLES:,}. Keep fewer of its edges."
        )
    triangles = [np.zeros((0, 3), np.int64)]
    for chunk in np.array_split(edges, 1 + paths // _PATHS_PER_CHUNK):
        edge, third_node = upper[chunk[:, 0]].multiply(upper[chunk[:, 1]]).nonzero()
        triangles.append(np.c_[chunk[edge], third_node])
    return np.unique(np.concatenate(triangles), axis=0)
