"""Partitions of unity on a cloud, at any resolution.

Landmarks are chosen by farthest-point sampling along the data's own graph, and each point joins
the cell of its nearest landmark. A short diffusion blurs the cells' indicator functions into
overlapping patches λ. The *purity* of a cover is the mean of Σλ² over the points; it starts at 1
and falls as the patches overlap.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.exterior.covers._graph import neighbor_graph

_PURITY = 0.77  # for each dimension; more blur closes thin handles
_MOST_PURITY_DIM = 3  # higher dimensions are blurred as far as this one
_LEAST_PURITY_DROP = 1e-6  # the diffusion has stalled once a step lowers the purity by less
_LEAST_STEPS = 2
_MOST_STEPS = 500
_NEGLIGIBLE = 2e-4  # smaller values of λ are dropped, which keeps it sparse
_LAZINESS = 0.25  # of the smoothing walk: the weight of staying, over that of all edges


class Covers:
    """Makes covers of one cloud.

    Attributes:
        members: the numbers of the points that take part, which are all but the outliers.
        nearest: for each point, the place in ``members`` of the closest one, ``[n]``.
        graph: the symmetric graph of the members, with lengths in units of the local spacing.
        walk: the transition matrix of a lazy random walk on that graph.
        component_count: the number of the graph's connected components.
    """

    def __init__(self, charts: Charts, laplacian: Laplacian) -> None:
        graph, is_member = neighbor_graph(charts, laplacian)
        self.laplacian = laplacian
        self.members = np.flatnonzero(is_member)
        _, _, closest_member = csgraph.dijkstra(
            graph, directed=False, indices=self.members, return_predecessors=True, min_only=True
        )
        self.nearest = np.searchsorted(self.members, closest_member)
        graph = graph[is_member][:, is_member]
        self.graph = graph.maximum(graph.T).tocsr()
        links = graph.sign() + graph.sign().T + 2 * sparse.identity(len(self.members))
        self.walk = _row_normalized(links)
        self.component_count = csgraph.connected_components(self.graph, directed=False)[0]
        self._dimension = charts.dimension.numpy()[is_member].clip(max=_MOST_PURITY_DIM)

    def cells(self, counts: list[int]) -> dict[int, np.ndarray]:
        """For each number of landmarks, the cell of each member."""
        from pyg_diffgeo.exterior.covers._farthest import add_landmarks

        distance = np.full(len(self.members), np.inf)
        cell = np.zeros(len(self.members), np.int64)
        starts = self.graph.indptr.astype(np.int64)
        ends = self.graph.indices.astype(np.int64)
        cells = {}
        placed = 0
        for count in sorted(counts):
            add_landmarks(starts, ends, self.graph.data, distance, cell, placed, count)
            cells[count] = cell.copy()
            placed = count
        return cells

    def partition(self, cell: np.ndarray) -> sparse.csr_matrix:
        """λ ``[members, cells]``: the cells' indicators, diffused until they just overlap."""
        indicators = sparse.csr_matrix((np.ones(len(cell)), (np.arange(len(cell)), cell)))
        return self._diffused(indicators, self.walk, _PURITY)

    def smoothed(self, weights: sparse.csr_matrix, purity: float) -> sparse.csr_matrix:
        """λ after more diffusion, now by the Laplacian, which makes it smooth in space."""
        stiffness = self.laplacian.stiffness[self.members][:, self.members]
        conductances = sparse.diags(stiffness.diagonal()) - stiffness
        degree = np.asarray(conductances.sum(1)).ravel()
        walk = _row_normalized(conductances + sparse.diags(_LAZINESS * degree + 1e-300))
        return self._diffused(weights, walk, purity)

    def _diffused(
        self, weights: sparse.csr_matrix, walk: sparse.csr_matrix, purity_per_dimension: float
    ) -> sparse.csr_matrix:
        """Apply the walk to λ until its purity has fallen to the goal, or stops falling."""
        goal = float(np.mean(purity_per_dimension**self._dimension))
        purity = 1.0
        for steps in range(1, _MOST_STEPS):
            weights = walk @ weights
            weights.data[weights.data < _NEGLIGIBLE] = 0
            weights.eliminate_zeros()
            previous = purity
            # No dot product: it would leave BLAS's threads spinning on the cores that we need.
            purity = float(np.square(weights.data).sum()) / weights.shape[0]
            stalled = purity > previous - _LEAST_PURITY_DROP
            if steps >= _LEAST_STEPS and (purity < goal or stalled):
                break
        return weights


def _row_normalized(links: sparse.csr_matrix) -> sparse.csr_matrix:
    return (sparse.diags(1 / np.asarray(links.sum(1)).ravel()) @ links).tocsr()


def largest_entries(weights: sparse.csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values ``[n, count]`` of each row's largest entries, padded with zeros."""
    from pyg_diffgeo.exterior.covers.row_loops import top

    columns = np.zeros((weights.shape[0], count), np.int64)
    values = np.zeros((weights.shape[0], count))
    top(columns, values, weights.indptr, weights.indices, weights.data)
    return columns, values
