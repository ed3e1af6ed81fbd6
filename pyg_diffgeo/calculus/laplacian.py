"""The Laplacian in weak form, M⁻¹L: a reversible diffusion whose Γ has the right trace.

The stiffness matrix L comes from conductances c_ij = c_ji ≥ 0, so it is symmetric and positive and
has a maximum principle. The mass matrix M is diagonal. ``cells/`` computes both.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.cells.conductances import finite_volumes
from pyg_diffgeo.calculus.cells.tufted import cotan_conductances
from pyg_diffgeo.calculus.solvers.linear import Solver
from pyg_diffgeo.cloud.charts import Charts

_MOST_DIRECT_POINTS = 3000  # above two dimensions, factorising more points than this is slow
_CACHED_SOLVERS = 4
_SETTLING_STEPS = 1e8  # the least number of the diffusion's steps that outlasts every mode


@dataclass(frozen=True)
class Laplacian:
    """The weak Laplacian of n points, and solvers for it.

    Attributes:
        stiffness: L, ``[n, n]``.
        mass: the diagonal of M, which is the volume that each point stands for, ``[n]``.
        boundary: a mask ``[n]`` of the points where the data end.
        dim: the highest dimension, which decides how systems are solved.
    """

    stiffness: sparse.csr_matrix
    mass: np.ndarray
    boundary: np.ndarray
    dim: int
    _solvers: dict[tuple[float, bytes], Solver] = field(default_factory=dict)

    @classmethod
    def of_graph(cls, graph: sparse.csr_matrix) -> Laplacian:
        """The combinatorial Laplacian, in which nodes have mass 1. It is solved as a solid's is."""
        n = graph.shape[0]
        return cls(csgraph.laplacian(graph).tocsr(), np.ones(n), np.zeros(n, bool), dim=3)

    @classmethod
    def of_mesh(cls, points: np.ndarray, faces: np.ndarray, edges: sparse.csr_matrix) -> Laplacian:
        """The cotan Laplacian of the tufted cover. ``edges`` is the mesh's ``edge_graph``."""
        conductances, mass = cotan_conductances(points, faces)
        return cls(csgraph.laplacian(conductances).tocsr(), mass, meshes.on_boundary(edges), dim=2)

    @classmethod
    def of_charts(cls, charts: Charts, *, weighted: bool) -> Laplacian:
        """The Laplacian of Voronoi cells, or with ``weighted`` that of the user's edge weights."""
        conductances, mass, boundary = finite_volumes(charts, weighted=weighted)
        stiffness = sparse.diags(np.asarray(conductances.sum(1)).ravel()) - conductances
        return cls(stiffness.tocsr(), mass, boundary, charts.max_dim)

    @functools.cached_property
    def components(self) -> np.ndarray:
        """The connected component of each point, numbered from 0."""
        return csgraph.connected_components(self.stiffness, directed=False)[1].astype(np.int64)

    @property
    def spacing(self) -> float:
        """The typical distance between points."""
        rate = float(np.median(self.stiffness.diagonal() / self.mass))
        if (self.mass == 1).all() and rate > 0:  # a graph's volumes say nothing of distance
            return rate**-0.5
        return float(np.median(self.mass)) ** (1 / self.dim)

    @functools.cached_property
    def settling_time(self) -> float:
        """A time that outlasts every mode. Much later, rounding would lose the mass beside L."""
        rate = self.stiffness.diagonal().sum() / self.mass.sum()
        return max(_SETTLING_STEPS, len(self.mass) ** 2) / max(rate, 1e-290)

    def is_factorizable(self, points: int) -> bool:
        """Whether a system on so many points is solved directly, and not by iteration."""
        return self.dim <= 2 or points <= _MOST_DIRECT_POINTS

    def grounded(self, stiffness: sparse.csr_matrix, among: np.ndarray) -> Solver:
        """The inverse of a Laplacian on the same edges, up to a constant on each component.

        The first of the points ``among`` in each component is tied to 0.
        """
        anchors = among[np.unique(self.components[among], return_index=True)[1]]
        to_ground = np.zeros(len(self.mass))
        to_ground[anchors] = self.stiffness.diagonal().mean()
        return self._solver(stiffness + sparse.diags(to_ground))

    def resolvent(self, time: float, free: np.ndarray) -> Solver:
        """(M + time·L)⁻¹ among the points of the mask ``free``. The last few are cached."""
        key = (time, np.packbits(free).tobytes())
        if key not in self._solvers:
            if len(self._solvers) >= _CACHED_SOLVERS:
                oldest = next(iter(self._solvers))
                del self._solvers[oldest]
            matrix = (sparse.diags(self.mass) + time * self.stiffness).tocsr()[free][:, free]
            self._solvers[key] = self._solver(matrix)
        return self._solvers[key]

    def _solver(self, matrix: sparse.csr_matrix) -> Solver:
        return Solver(matrix, direct=self.is_factorizable(len(self.mass)), multigrid=True)
