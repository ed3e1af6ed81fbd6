"""The conductances and masses of a cloud, or of a graph with coordinates, by finite volumes.

Up to six dimensions the conductance c_ij is the Voronoi face between i and j over their distance.
Then linear functions are harmonic however the points fall, which a kernel achieves only on
average; that is why a kernel's eigenvalues come out low. The mass m_i = Σ_j c_ij |x_j − x_i|² / 2d
is the cell's volume, and makes tr Γ = d.

Each point measures its cell in its own chart, and the two ends of an edge each give half of c_ij.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.calculus.cells import voronoi
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import by_dimension, taper
from pyg_diffgeo.cloud.rows import squared_norm

_SHORTEST = 1e-3  # of a chart's radius: closer points count as this far apart, to bound c_ij
_LEVEL_COSINE = 0.9  # a neighbour more steeply off the plane counts as farther, being across a gap
_NEGLIGIBLE = 1e-9  # of a point's largest conductance; smaller ones are dropped
_OUTLYING = 2.5  # an outlier's edges are this many times as long as its neighbours' radii
_LEAST_MASS = 1e-4  # of the volume about a point


@dataclass(frozen=True)
class _LocalCells:
    """What each point measures in its own chart.

    Attributes:
        conductance: towards each neighbour, ``[n, k]``.
        length: the distances that those were measured with, ``[n, k]``.
        rim_volume: the part of the cell's volume that faces the data's edge, ``[n]``.
        on_boundary: whether the data end at the point, ``[n]``.
    """

    conductance: np.ndarray
    length: np.ndarray
    rim_volume: np.ndarray
    on_boundary: np.ndarray


def finite_volumes(
    charts: Charts, *, weighted: bool
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """The symmetric conductances ``[n, n]``, the masses ``[n]`` and a mask of the boundary ``[n]``.

    With ``weighted``, the conductances are the weights of the user's graph, up to a factor.
    """
    dimension = charts.dimension.numpy()
    radius = charts.radius.numpy()
    cells = _local_cells(charts)
    cell_volume = (cells.conductance * cells.length**2).sum(1) / (2 * dimension) + cells.rim_volume
    top_volumes = cell_volume[(dimension == charts.max_dim) & (cell_volume > 0)]
    if len(top_volumes):
        spacing = np.median(top_volumes) ** (1 / charts.max_dim)
    else:
        spacing = max(radius.max(), 1e-100)

    halves, mass = _voronoi_halves(charts, cells, spacing)
    if charts.coarse:
        mass = cell_volume
    if weighted:
        halves, mass = _weighted_halves(charts, volume=mass.sum())
    halves = halves + _bridges(charts, halves, spacing)

    local_spacing = np.where(radius > 0, np.minimum(radius, spacing), spacing)
    mass = np.maximum(mass, _LEAST_MASS * local_spacing**charts.max_dim)
    return halves + halves.T, mass, cells.on_boundary


def _voronoi_halves(
    charts: Charts, cells: _LocalCells, spacing: float
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Each point's halves of its conductances, without the edges of outliers; and the masses."""
    dimension = charts.dimension.numpy()
    radius = charts.radius.numpy()
    thickness = spacing ** (charts.max_dim - dimension)  # a curve beside a surface is a thin strip
    largest = cells.conductance.max(1, keepdims=True)
    i, slot = np.nonzero(cells.conductance > _NEGLIGIBLE * largest)
    j = charts.patches.neighbors.numpy()[i, slot]
    length = cells.length[i, slot]

    neighbors_radius = charts.radius[charts.patches.neighbors].median(1).values.numpy()
    is_inlier = radius <= _OUTLYING * neighbors_radius
    kept = (is_inlier[i] & is_inlier[j] & (length <= _OUTLYING * radius[j])) | charts.coarse
    half = (cells.conductance[i, slot] * thickness[i])[kept] / 2
    i, j, length = i[kept], j[kept], length[kept]
    mass = _masses(i, j, half * length**2, dimension) + cells.rim_volume * thickness * is_inlier
    return sparse.csr_matrix((half, (i, j)), (len(mass),) * 2), mass


def _weighted_halves(charts: Charts, volume: float) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Halves of the user's edge weights, and their masses, both scaled to a total ``volume``."""
    assert charts.graph is not None
    i, j, length = charts.edges()
    half = charts.graph.data / 2
    mass = _masses(i, j, half * length**2, charts.dimension.numpy())
    if volume > 0:
        scale = volume / mass.sum()
        half = half * scale
        mass = mass * scale
    return sparse.csr_matrix((half, (i, j)), (len(mass),) * 2), mass


def _masses(i: np.ndarray, j: np.ndarray, moment: np.ndarray, dimension: np.ndarray) -> np.ndarray:
    """The masses that make tr Γ = d, from the ``moment`` c·length² of each directed edge (i, j)."""
    n = len(dimension)
    return (np.bincount(i, moment, n) + np.bincount(j, moment, n)) / (2 * dimension)


def _local_cells(charts: Charts) -> _LocalCells:
    """Measure every point's cell, by the method that suits its dimension."""
    lengths = torch.maximum(charts.lengths, _SHORTEST * charts.radius[:, None])
    n, k = lengths.shape
    conductance = np.zeros((n, k))
    rim_volume = np.zeros(n)
    on_boundary = np.zeros(n, bool)
    adjacent = charts.adjacent

    def fill(dim: int, rows: Tensor) -> None:
        rows = rows[charts.radius[rows] > 0]
        if len(rows) == 0:
            return
        index = rows.numpy()
        radius = charts.radius[rows, None]
        length = lengths[rows]
        if dim > voronoi.MAX_RAY_CAST_DIM:
            conductance[index] = _kernel_conductances(length, adjacent[rows], dim)
            return
        if charts.coarse:
            offsets = charts.offsets(rows)[..., :dim] / radius[..., None]
            faces = voronoi.coarse_faces(offsets.numpy(), (length / radius).numpy())
            conductance[index] = faces * (radius / length).numpy()
            return
        directions, distance = _neighbors_in_chart(charts, rows, dim)
        offsets = directions * (distance / radius)[..., None]
        if dim <= voronoi.MAX_EXACT_DIM:
            cells = voronoi.exact_cells(offsets.numpy(), adjacent[rows].numpy())
        else:
            cells = voronoi.ray_cast_cells(offsets.numpy(), adjacent[rows].numpy())
            length = torch.maximum(distance, _SHORTEST * radius)
            lengths[rows] = length
        conductance[index] = cells.faces * (radius ** (dim - 1) / length).numpy()
        rim_volume[index] = cells.rim_volume * radius[:, 0].numpy() ** dim
        on_boundary[index] = cells.on_boundary

    by_dimension(fill, charts.dimension, charts.patches.width)
    return _LocalCells(conductance, lengths.numpy(), rim_volume, on_boundary)


def _neighbors_in_chart(charts: Charts, rows: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The unit directions ``[m, k, d]`` and distances ``[m, k]`` at which neighbours cut a cell.

    They are put at their true distance and not their projected one, so that the points of a nearby
    sheet stay out of the cell.
    """
    projected = charts.offsets(rows)[..., :dim]
    projected_distance = squared_norm(projected).sqrt()
    directions = projected / projected_distance.clamp(min=1e-300)[..., None]
    distance = charts.lengths[rows]
    if dim > voronoi.MAX_EXACT_DIM:
        # Such cells are wide, and a flat one is larger than a curved one.
        distance = (distance * projected_distance).sqrt()
    elif dim == 2 and charts.surface_patches is not None:
        cosine = projected_distance / distance.clamp(min=1e-300)
        stretch = (_LEVEL_COSINE / cosine).clamp(1, 1 / _SHORTEST)
        distance = torch.minimum(distance * stretch, charts.radius[rows, None])
    return directions, distance


def _kernel_conductances(length: Tensor, adjacent: Tensor, dim: int) -> np.ndarray:
    """A tapered kernel, scaled so that each point's mass is its share of its ball's volume."""
    weight = taper(length.square(), adjacent).nan_to_num()
    ball_volume = voronoi.unit_ball_volume(dim) * (length * adjacent).amax(1) ** dim
    moment = (weight * length.square()).sum(1) * adjacent.sum(1)
    return (weight * (2 * dim * ball_volume / moment).nan_to_num()[:, None]).numpy()


def _bridges(charts: Charts, graph: sparse.csr_matrix, spacing: float) -> sparse.csr_matrix:
    """Massless edges that join again the pieces which are connected in the neighbour graph.

    They are a minimum spanning forest of the pieces, by length.
    """
    piece_count, piece = csgraph.connected_components(graph, directed=False)
    if piece_count == 1:
        return sparse.csr_matrix(graph.shape)
    i, j, length = charts.edges()
    crossing = np.flatnonzero(piece[i] != piece[j])
    crossing = crossing[np.argsort(length[crossing], kind="stable")]
    pair_of_pieces = piece[i[crossing]].astype(int) * piece_count + piece[j[crossing]]
    shortest = crossing[np.sort(np.unique(pair_of_pieces, return_index=True)[1])]

    ranks = np.arange(len(shortest)) + 1.0  # as weights, these say which edges the forest took
    ends = piece[i[shortest]], piece[j[shortest]]
    forest = csgraph.minimum_spanning_tree(sparse.csr_matrix((ranks, ends), (piece_count,) * 2))
    chosen = shortest[forest.data.astype(int) - 1]
    conductance = spacing ** (charts.max_dim - 1) / np.maximum(length[chosen], spacing)
    return sparse.csr_matrix((conductance, (i[chosen], j[chosen])), graph.shape)
