"""The Laplacian in weak form, M⁻¹L: a reversible diffusion whose Γ has the right trace.

L comes from conductances c_ij = c_ji ≥ 0, so it is symmetric and positive and has a maximum
principle. Up to six dimensions c_ij is the Voronoi face between i and j over their distance.
Then linear functions are harmonic however the points fall, which a kernel achieves only on
average; that is why its eigenvalues come out low. The mass m_i = Σ_j c_ij |x_j − x_i|² / 2d is
the cell's volume, and makes tr Γ = d.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.calculus.cells import voronoi
from pyg_diffgeo.calculus.solvers.linear import Solver
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import by_dimension, taper
from pyg_diffgeo.cloud.rows import squared_norm

_SHORTEST = 1e-3  # of a chart's radius: closer points count as this far apart, to bound L
_LEVEL = 0.9  # cosine: a neighbour more steeply off the plane counts as farther, being across a gap
_OUTLYING = 2.5  # an outlier's edges are this many times as long as its neighbours' radii
_LEAST_MASS = 1e-4  # of the volume about a point
_DIRECT_POINTS = 3000  # above two dimensions, factorising more points than this is slow
_KEPT_SOLVERS = 4
_SETTLED = 1e8  # steps of the diffusion


@dataclass(frozen=True)
class Laplacian:
    """The stiffness L ``[n, n]``, the mass ``[n]``, and the points on the data's edge ``[n]``."""

    stiffness: sparse.csr_matrix
    mass: np.ndarray
    boundary: np.ndarray
    dim: int
    _solvers: dict[tuple[float, bytes], Solver] = field(default_factory=dict)

    @functools.cached_property
    def components(self) -> np.ndarray:
        """The connected component of each point, numbered from 0."""
        return csgraph.connected_components(self.stiffness, directed=False)[1].astype(np.int64)

    @property
    def spacing(self) -> float:
        """The typical distance between points."""
        rate = float(np.median(self.stiffness.diagonal() / self.mass))
        unit = (self.mass == 1).all() and rate > 0  # a graph's volumes say nothing of distance
        return rate**-0.5 if unit else float(np.median(self.mass)) ** (1 / self.dim)

    @functools.cached_property
    def settled(self) -> float:
        """A time that outlasts every mode. Much later, rounding would lose the mass beside L."""
        rate = self.stiffness.diagonal().sum() / self.mass.sum()
        return max(_SETTLED, len(self.mass) ** 2) / max(rate, 1e-290)

    def factorizes(self, points: int) -> bool:
        return self.dim <= 2 or points <= _DIRECT_POINTS

    def grounded(self, stiffness: sparse.csr_matrix, among: np.ndarray) -> Solver:
        """The inverse of a Laplacian on the same edges, up to a constant on each component.

        The first of the points ``among`` in each component is tied to 0.
        """
        pinned = np.zeros(len(self.mass))
        firsts = among[np.unique(self.components[among], return_index=True)[1]]
        pinned[firsts] = self.stiffness.diagonal().mean()
        return Solver(stiffness + sparse.diags(pinned), self.factorizes(len(pinned)), True)

    def resolvent(self, time: float, free: np.ndarray) -> Solver:
        """(M + time·L)⁻¹ among the points marked ``free``. The last few are kept."""
        key = (time, np.packbits(free).tobytes())
        if key not in self._solvers:
            if len(self._solvers) >= _KEPT_SOLVERS:
                del self._solvers[next(iter(self._solvers))]
            matrix = (sparse.diags(self.mass) + time * self.stiffness).tocsr()[free][:, free]
            self._solvers[key] = Solver(matrix, self.factorizes(len(free)), True)
        return self._solvers[key]


def of_graph(graph: sparse.csr_matrix) -> Laplacian:
    """The combinatorial one, in which every node has mass 1. It is solved as a solid's is."""
    nodes = graph.shape[0]
    return Laplacian(csgraph.laplacian(graph).tocsr(), np.ones(nodes), np.zeros(nodes, bool), 3)


def of_mesh(points: np.ndarray, faces: np.ndarray, edges: sparse.csr_matrix) -> Laplacian:
    """``edges`` counts the faces on each."""
    graph, mass = meshes.conductances(points, faces)
    return Laplacian(csgraph.laplacian(graph).tocsr(), mass, meshes.on_boundary(edges), 2)


def build(charts: Charts, weighted: bool) -> Laplacian:
    """With ``weighted``, the conductances are the weights of the user's graph, up to a factor."""
    n, dimension, radius = len(charts.points), charts.dimension.numpy(), charts.radius.numpy()
    lengths = torch.maximum(charts.lengths, _SHORTEST * charts.radius[:, None])
    conductance, rim, boundary = _local_conductances(charts, lengths)
    own = (conductance * lengths.numpy() ** 2).sum(1) / (2 * dimension) + rim
    filled = own[(dimension == charts.top) & (own > 0)]
    spacing = np.median(filled) ** (1 / charts.top) if len(filled) else max(radius.max(), 1e-100)
    thickness = spacing ** (charts.top - dimension)  # a curve beside a surface is a thin strip

    i, slot = np.nonzero(conductance > 1e-9 * conductance.max(1, keepdims=True))
    j, length = charts.near.neighbors.numpy()[i, slot], lengths.numpy()[i, slot]
    regular = radius <= _OUTLYING * charts.radius[charts.near.neighbors].median(1).values.numpy()
    kept = regular[i] & regular[j] & (length <= _OUTLYING * radius[j]) | charts.coarse
    half = (conductance[i, slot] * thickness[i])[kept] / 2
    i, j, length = i[kept], j[kept], length[kept]
    mass = _trace_mass(i, j, half * length**2, dimension) + rim * thickness * regular
    mass = own if charts.coarse else mass
    if weighted:
        assert charts.graph is not None
        i, j, length = charts.edges()
        half = charts.graph.data / 2
        volume, mass = mass.sum(), _trace_mass(i, j, half * length**2, dimension)
        if volume > 0:
            half, mass = half * (volume / mass.sum()), mass * (volume / mass.sum())
    graph = sparse.csr_matrix((half, (i, j)), (n, n))
    graph = graph + _wires(charts, graph, spacing)
    graph = graph + graph.T
    stiffness = sparse.diags(np.asarray(graph.sum(1)).ravel()) - graph
    least = _LEAST_MASS * np.where(radius > 0, np.minimum(radius, spacing), spacing) ** charts.top
    return Laplacian(stiffness.tocsr(), np.maximum(mass, least), boundary, charts.top)


def _trace_mass(i: np.ndarray, j: np.ndarray, moment: np.ndarray, dim: np.ndarray) -> np.ndarray:
    return (np.bincount(i, moment, len(dim)) + np.bincount(j, moment, len(dim))) / (2 * dim)


def _local_conductances(charts: Charts, lengths: Tensor) -> tuple[np.ndarray, ...]:
    """Conductances ``[n, k]`` as each point sees them, volumes on the rim, and boundary flags.

    ``lengths`` become those that the cells were measured with.
    """
    n, k = lengths.shape
    conductance, rim, boundary = np.zeros((n, k)), np.zeros(n), np.zeros(n, bool)
    adjacent = charts.adjacent

    def fill(dim: int, rows: Tensor) -> None:
        rows = rows[charts.radius[rows] > 0]
        if len(rows) == 0:
            return
        radius, length, index = charts.radius[rows, None], lengths[rows], rows.numpy()
        if dim > voronoi.MAX_CAST_DIM:
            conductance[index] = _kernel_conductances(length, adjacent[rows], dim)
            return
        # At their true distance, points of a nearby sheet stay out of the cell.
        flat = charts.offsets(rows)[..., :dim]
        if charts.coarse:
            faces = voronoi.coarse_faces(
                (flat / radius[..., None]).numpy(), (length / radius).numpy()
            )
            conductance[index] = faces * (radius / length).numpy()
            return
        along, true = squared_norm(flat).sqrt(), charts.lengths[rows]
        directions = flat / along.clamp(min=1e-300)[..., None]
        if dim > voronoi.MAX_DIM:  # such cells are wide, and a flat one is larger than a curved one
            true = (true * along).sqrt()
            length = torch.maximum(true, _SHORTEST * radius)
            lengths[rows] = length
        if dim == 2 and charts.shape is not None:
            level = along / true.clamp(min=1e-300)
            true = torch.minimum(true * (_LEVEL / level).clamp(1, 1 / _SHORTEST), radius)
        offsets = directions * (true / radius)[..., None]
        cells = (voronoi.voronoi if dim <= voronoi.MAX_DIM else voronoi.cast)(
            offsets.numpy(), adjacent[rows].numpy()
        )
        conductance[index] = cells.faces * (radius ** (dim - 1) / length).numpy()
        rim[index] = cells.rim_volume * radius[:, 0].numpy() ** dim
        boundary[index] = cells.on_boundary

    by_dimension(fill, charts.dimension, charts.near.width)
    return conductance, rim, boundary


def _kernel_conductances(length: Tensor, adjacent: Tensor, dim: int) -> np.ndarray:
    """A tapered kernel, scaled so that each point's mass is its share of its ball's volume."""
    weight = taper(length.square(), adjacent).nan_to_num()
    ball = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1) * (length * adjacent).amax(1) ** dim
    moment = (weight * length.square()).sum(1) * adjacent.sum(1)
    return (weight * (2 * dim * ball / moment).nan_to_num()[:, None]).numpy()


def _wires(charts: Charts, graph: sparse.csr_matrix, spacing: float) -> sparse.csr_matrix:
    """Massless edges that join again what is connected in the neighbour graph."""
    count, part = csgraph.connected_components(graph, directed=False)
    if count == 1:
        return sparse.csr_matrix(graph.shape)
    i, j, length = charts.edges()
    apart = np.flatnonzero(part[i] != part[j])
    apart = apart[np.argsort(length[apart], kind="stable")]
    apart = apart[np.sort(np.unique(part[i[apart]].astype(int) * count + part[j[apart]], True)[1])]
    ranks = sparse.csr_matrix(
        (np.arange(len(apart)) + 1.0, (part[i[apart]], part[j[apart]])), (count,) * 2
    )
    chosen = apart[csgraph.minimum_spanning_tree(ranks).data.astype(int) - 1]
    conductance = spacing ** (charts.top - 1) / np.maximum(length[chosen], spacing)
    return sparse.csr_matrix((conductance, (i[chosen], j[chosen])), graph.shape)
