"""The graph along which patches grow, and the outliers that are left out of them.

The graph joins Voronoi neighbours. Unlike a graph of k nearest neighbours it has no holes where the
sampling has gaps, and its edges are short enough not to cross thin tubes.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts

_OUTLIER_NEIGHBORS = 15  # decide whether a point is an outlier
_LEAST_IN_DEGREE = 0.3  # an outlier is a neighbour of fewer than this share of that many points
_SMOOTH_SINGULARITY = 0.02  # a point with less singularity than this lies on a smooth sheet
_EXTRA_ON_SURFACES = 3  # nearest neighbours that are joined besides the Voronoi ones
_EXTRA_ELSEWHERE = 12  # the same, in any other dimension
_CELL_NEIGHBORS = 6  # a Voronoi cell is unreliable if one of its nearest so many is an outlier
_MOST_VORONOI_DIM = 3  # Voronoi neighbours are joined up to this dimension


def neighbor_graph(charts: Charts, laplacian: Laplacian) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The directed graph ``[n, n]``, and a mask ``[n]`` of the points that are no outliers.

    Edge lengths are divided by the local spacing of the points. In these units, cells of equal
    size hold about equally many points. A user's own edges are taken as they are.
    """
    n = len(charts.points)
    if charts.graph is not None:
        i, j, _ = charts.edges()
        is_inlier = np.ones(n, bool)
    else:
        is_inlier = _inliers(charts, laplacian)
        at_joint = _at_joint_of_curve_and_surface(charts)
        i, j = _edges(charts, laplacian, is_inlier, at_joint)
        is_inlier |= at_joint & (charts.dimension.numpy() == 2)
    ends = torch.from_numpy(i).long(), torch.from_numpy(j).long()
    length = charts.edge_lengths(*ends).numpy() + 1e-300
    spacing = np.bincount(i, length, n) / np.bincount(i, minlength=n).clip(min=1)
    graph = sparse.csr_matrix((length / (spacing[i] + spacing[j]), (i, j)), (n, n))
    return graph, _without_fragments(graph, is_inlier)


def _inliers(charts: Charts, laplacian: Laplacian) -> np.ndarray:
    """Mark the points that enough others have as a neighbour, if most of their own are so too."""
    neighbors = charts.patches.neighbors[:, 1 : _OUTLIER_NEIGHBORS + 1].numpy()
    in_degree = np.bincount(neighbors.ravel(), minlength=len(charts.points))
    is_inlier = in_degree >= _LEAST_IN_DEGREE * neighbors.shape[1]

    # The pole of a globe's grid is the neighbour of few points, but it lies on the sheet.
    on_sheet = charts.dimension.numpy() < charts.points.shape[1]
    on_sheet &= charts.singularity.numpy() < _SMOOTH_SINGULARITY
    is_inlier |= on_sheet & ~laplacian.boundary

    is_inlier &= is_inlier[neighbors].mean(1) > 0.5
    in_component_of_outliers = ~np.isin(laplacian.components, laplacian.components[is_inlier])
    return is_inlier | in_component_of_outliers


def _at_joint_of_curve_and_surface(charts: Charts) -> np.ndarray:
    """Mark the points whose neighbourhoods hold points of both dimension 1 and dimension 2."""
    dimension = charts.dimension.numpy()
    nearby = np.c_[dimension, dimension[charts.patches.neighbors[:, 1:].numpy()]]
    return (nearby == 1).any(1) & (nearby == 2).any(1)


def _edges(
    charts: Charts, laplacian: Laplacian, is_inlier: np.ndarray, at_joint: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two ends of the edges from each point to its Voronoi neighbours and its nearest few."""
    dimension = charts.dimension.numpy()
    neighbors = charts.patches.neighbors[:, 1:].numpy()
    n, k = neighbors.shape
    extra_count = np.where(dimension == 2, _EXTRA_ON_SURFACES, _EXTRA_ELSEWHERE)
    unreliable_cell = laplacian.boundary | ~is_inlier[neighbors[:, :_CELL_NEIGHBORS]].all(1)
    extra_count[unreliable_cell] = _OUTLIER_NEIGHBORS
    extra_count[at_joint] = k  # a dense curve hides the surface from its nearest neighbours
    point, slot = np.nonzero(np.arange(k) < extra_count[:, None])

    row, column = laplacian.stiffness.nonzero()
    is_voronoi = (row != column) & (dimension[row] <= _MOST_VORONOI_DIM)
    sources = np.r_[point, row[is_voronoi]]
    targets = np.r_[neighbors[point, slot], column[is_voronoi]]
    return sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), (n, n)).nonzero()


def _without_fragments(graph: sparse.csr_matrix, is_inlier: np.ndarray) -> np.ndarray:
    """Also leave out the small pieces that come loose when outliers go: they are no components."""
    component = csgraph.connected_components(graph, directed=False)[1]
    selection = sparse.diags(is_inlier.astype(float))
    piece = csgraph.connected_components((selection @ graph @ selection) > 0, directed=False)[1]
    piece_size = np.bincount(piece, is_inlier)[piece]
    largest_piece = np.zeros(component.max() + 1)
    np.maximum.at(largest_piece, component, piece_size)
    large_enough = piece_size >= np.minimum(largest_piece[component], _OUTLIER_NEIGHBORS + 1)
    return large_enough & (is_inlier | (largest_piece[component] == 0))
