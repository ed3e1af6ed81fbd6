"""Overlapping patches: cells along the data's own graph, blurred by a diffusion on it."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts

_NEAR = 15  # neighbours that decide whether a point is an outlier
_WANTED = 0.3  # an outlier is among the neighbours of fewer than this share of that many points
_SMOOTH = 0.02
_ON_SURFACES, _ELSEWHERE = 3, 12  # nearest neighbours that are joined besides the Voronoi ones
_PURITY = 0.77  # more blur closes thin handles
_LEAST_STEPS, _MOST_STEPS = 2, 500
_NEGLIGIBLE = 2e-4


class Covers:
    """Covers of one cloud at any resolution.

    The graph joins Voronoi neighbours. Unlike a kNN graph it has no holes where the sampling has
    gaps, and its edges are short enough not to cross thin tubes.

    Attributes:
        members: the points that take part, which are all but the outliers.
        nearest: for each point, the number among the members of the closest one.
    """

    def __init__(self, charts: Charts, laplacian: Laplacian) -> None:
        n, dimension = len(charts.points), charts.dimension.numpy()
        inside = np.ones(n, bool)
        if charts.graph is not None:
            i, j, _ = charts.edges()
        else:
            table = charts.near.neighbors[:, 1 : _NEAR + 1].numpy()
            inside = np.bincount(table.ravel(), minlength=n) >= _WANTED * table.shape[1]
            flat = (dimension < charts.points.shape[1]) & (charts.singularity.numpy() < _SMOOTH)
            inside |= flat & ~laplacian.boundary  # as a globe's pole is: unwanted, but on the sheet
            inside &= inside[table].mean(1) > 0.5
            inside |= ~np.isin(laplacian.components, laplacian.components[inside])
            reach = np.where(dimension == 2, _ON_SURFACES, _ELSEWHERE)
            gap = laplacian.boundary | ~inside[table[:, :6]].all(1)  # cells are unreliable there
            reach[gap] = _NEAR
            table = charts.near.neighbors[:, 1:].numpy()
            around = np.c_[dimension, dimension[table]]
            joint = (around == 1).any(1) & (around == 2).any(1)  # a dense curve hides the surface
            reach[joint], inside = table.shape[1], inside | (joint & (dimension == 2))
            i, slot = np.nonzero(np.arange(table.shape[1]) < reach[:, None])
            a, b = laplacian.stiffness.nonzero()
            cells = (a != b) & (dimension[a] <= 3)
            ends = np.r_[i, a[cells]], np.r_[table[i, slot], b[cells]]
            joined = sparse.csr_matrix((np.ones(len(ends[0])), ends), (n, n))
            i, j = joined.nonzero()
        length = (
            charts.edge_lengths(*(torch.from_numpy(end).long() for end in (i, j))).numpy() + 1e-300
        )
        spacing = np.bincount(i, length, n) / np.bincount(i, minlength=n).clip(min=1)
        hops = sparse.csr_matrix((length / (spacing[i] + spacing[j]), (i, j)), (n, n))
        inside = _main_pieces(hops, inside)
        self.members = np.flatnonzero(inside)
        source = csgraph.dijkstra(hops, False, self.members, True, min_only=True)[2]
        self.nearest = np.searchsorted(self.members, source)
        hops = hops[inside][:, inside]  # in these units, cells hold about equally many points
        self.graph = hops.maximum(hops.T).tocsr()
        links = hops.sign() + hops.sign().T + 2 * sparse.identity(len(self.members))
        self.step = _stochastic(links)
        self.components = csgraph.connected_components(self.graph, directed=False)[0]
        self.laplacian, self.dimension = laplacian, dimension[inside].clip(max=3)

    def cells(self, counts: list[int]) -> dict[int, np.ndarray]:
        """The cell of each member, for each number of landmarks."""
        from pyg_diffgeo.exterior._farthest import add_landmarks

        distance, cell = np.full(len(self.members), np.inf), np.zeros(len(self.members), np.int64)
        graph = self.graph
        arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
        result, done = {}, 0
        for count in sorted(counts):
            add_landmarks(*arrays, distance, cell, done, count)
            result[count], done = cell.copy(), count
        return result

    def partition(self, cell: np.ndarray) -> sparse.csr_matrix:
        """λ ``[members, cells]``: the cells' indicators, diffused until they just overlap."""
        indicators = sparse.csr_matrix((np.ones(len(cell)), (np.arange(len(cell)), cell)))
        return self._diffused(indicators, self.step, _PURITY)

    def smoothed(self, weights: sparse.csr_matrix, purity: float) -> sparse.csr_matrix:
        """λ after more diffusion, now by the Laplacian, which makes it smooth in space."""
        stiffness = self.laplacian.stiffness[self.members][:, self.members]
        links = sparse.diags(stiffness.diagonal()) - stiffness
        total = np.asarray(links.sum(1)).ravel()
        return self._diffused(
            weights, _stochastic(links + sparse.diags(total / 4 + 1e-300)), purity
        )

    def _diffused(
        self, weights: sparse.csr_matrix, step: sparse.csr_matrix, goal: float
    ) -> sparse.csr_matrix:
        """Step until the mean of Σλ² has fallen to ``goal`` for each dimension."""
        goal, purity = float(np.mean(goal**self.dimension)), 1.0
        for steps in range(1, _MOST_STEPS):
            weights = step @ weights
            weights.data[weights.data < _NEGLIGIBLE] = 0
            weights.eliminate_zeros()
            # No dot product: it would leave BLAS's threads spinning on the cores that we need.
            previous, purity = purity, float(np.square(weights.data).sum()) / weights.shape[0]
            if steps >= _LEAST_STEPS and (purity < goal or purity > previous - 1e-6):
                break
        return weights


def _stochastic(links: sparse.csr_matrix) -> sparse.csr_matrix:
    return (sparse.diags(1 / np.asarray(links.sum(1)).ravel()) @ links).tocsr()


def _main_pieces(graph: sparse.csr_matrix, inside: np.ndarray) -> np.ndarray:
    """Without the crumbs that come loose when outliers go; they are no components."""
    whole = csgraph.connected_components(graph, directed=False)[1]
    keep = sparse.diags(inside.astype(float))
    piece = csgraph.connected_components((keep @ graph @ keep) > 0, directed=False)[1]
    size = np.bincount(piece, inside)[piece]
    best = np.zeros(whole.max() + 1)
    np.maximum.at(best, whole, size)
    return (size >= np.minimum(best[whole], _NEAR + 1)) & (inside | (best[whole] == 0))


def largest(weights: sparse.csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values ``[n, count]`` of each row's largest entries, padded with zeros."""
    from pyg_diffgeo.exterior._tables import top

    columns, values = (np.zeros((weights.shape[0], count), kind) for kind in (np.int64, float))
    top(columns, values, weights.indptr, weights.indices, weights.data)
    return columns, values
