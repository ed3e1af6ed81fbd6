"""The back ends of the neighbour search: SciPy's k-d tree, a matrix product, and torch-cluster.

They only propose neighbours. ``neighbors`` settles ties and rounding, so that all give the same
edges. Each works in float64 on clouds that are stored one after another. Queries are ``y``
``[M, D]``, and ``batch`` ``[M]`` gives the cloud of each query, in ascending order.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.kernel import ops

CLUSTER_CUDA_MAX_K = 100  # the size of a fixed array in torch-cluster's CUDA kernel
_BLOCK_ENTRIES = 2**22  # distances held at once by the matrix product
_THREADED_QUERIES = 500  # below this another thread costs more than it saves
_TREE_QUERIES = 4096  # asked at once, so that their answers stay in the cache
_FIRST_CUDA_CAP = 64  # neighbours for each query that a radius search on CUDA first has room for
_CUDA_CAP_GROWTH = 4  # the factor by which that room grows when a query fills it


@functools.cache
def torch_cluster() -> ModuleType | None:
    """The torch-cluster module, or None if it does not load. A broken installation warns once."""
    try:
        import torch_cluster as module
    except (ImportError, OSError, RuntimeError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch_cluster"
        if not is_absent:
            warnings.warn(
                f"torch-cluster is installed but does not load ({error}). Other searches give the "
                "same edges; to use it, rebuild it against this version of torch.",
                DiffGeoWarning,
                stacklevel=2,
            )
        return None
    return module


class Search:
    """A neighbour search among the points ``x``, in which cloud c is ``x[ptr[c]:ptr[c + 1]]``."""

    def __init__(self, x: Tensor, ptr: Tensor) -> None:
        self.x = x
        self.ptr = ptr

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The squared distances and indices ``[M, k]`` of the k nearest points, nearest first.

        Distances are infinite where a cloud has fewer than k points.
        """
        raise NotImplementedError

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        """Edges ``[2, E]`` from points to queries, including all that are closer than radius."""
        raise NotImplementedError

    def error(self, y: Tensor, batch: Tensor) -> Tensor:
        """A bound on the absolute error of each query's squared distances, beyond rounding."""
        return y.new_zeros(len(y))


class _CloudQueries(NamedTuple):
    """One cloud's k-d tree and queries, with their offsets in the whole batch."""

    tree: scipy.spatial.cKDTree
    queries: np.ndarray
    first_point: int
    first_query: int


class TreeSearch(Search):
    """SciPy's k-d tree. Each cloud has its own, which is built on first use."""

    def __init__(self, x: Tensor, ptr: Tensor) -> None:
        super().__init__(x, ptr)
        self._trees: dict[int, scipy.spatial.cKDTree] = {}

    def _clouds(self, y: Tensor, batch: Tensor) -> Iterator[_CloudQueries]:
        x, queries = self.x.cpu().numpy(), y.cpu().numpy()
        ptr = self.ptr.tolist()
        clouds, counts = batch.unique_consecutive(return_counts=True)
        start = 0
        for cloud, count in zip(clouds.tolist(), counts.tolist(), strict=True):
            if cloud not in self._trees:
                points = x[ptr[cloud] : ptr[cloud + 1]]
                self._trees[cloud] = scipy.spatial.cKDTree(points, balanced_tree=False)
            own_queries = queries[start : start + count]
            yield _CloudQueries(self._trees[cloud], own_queries, ptr[cloud], start)
            start += count

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        threads = torch.get_num_threads()
        jobs = []
        for cloud in self._clouds(y, batch):
            # Asking in the tree's own order keeps its leaves in the cache.
            order = cloud.tree.indices if y is self.x else np.arange(len(cloud.queries))
            size = min(_TREE_QUERIES, max(math.ceil(len(order) / threads), _THREADED_QUERIES))
            for first in range(0, len(order), size):
                jobs.append((cloud, order[first : first + size]))

        length2 = np.empty((len(y), k))
        index = np.empty((len(y), k), np.int64)

        def fill(job: tuple[_CloudQueries, np.ndarray]) -> None:
            cloud, rows = job
            distance, local_index = cloud.tree.query(cloud.queries[rows], k)
            length2[cloud.first_query + rows] = np.square(distance, out=distance).reshape(-1, k)
            index[cloud.first_query + rows] = (local_index + cloud.first_point).reshape(-1, k)

        parallel_map(fill, jobs)
        return torch.from_numpy(length2).to(y.device), torch.from_numpy(index).to(y.device)

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        edges = []
        for cloud in self._clouds(y, batch):
            query_tree = scipy.spatial.cKDTree(cloud.queries)
            pairs = cloud.tree.sparse_distance_matrix(query_tree, radius, output_type="ndarray")
            edges.append(np.stack([pairs["i"] + cloud.first_point, pairs["j"] + cloud.first_query]))
        return torch.from_numpy(np.concatenate(edges, 1)).to(y.device, torch.long)


class MatmulSearch(Search):
    """Brute force: all distances, block by block, as |x|² + |y|² − 2x·y on centred clouds."""

    @functools.cached_property
    def _centered(self) -> tuple[Tensor, Tensor, Tensor]:
        """The clouds' centres, the centred points, and their squared norms."""
        sizes = self.ptr.diff()
        cloud = torch.repeat_interleave(sizes)
        center = self.x.new_zeros(len(sizes), self.x.shape[1]).index_add_(0, cloud, self.x)
        center /= sizes.clamp(min=1)[:, None]
        points = self.x - center[cloud]
        return center, points, points.square().sum(1)

    def _tiles(self, y: Tensor, batch: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield blocks of the matrix of squared distances, from R queries to clouds of n points.

        Each comes as the queries' rows ``[R]``, their clouds' first points ``[R]``, and the block
        ``[R, n]``. Clouds with equal numbers of points and of queries share one batched product.
        """
        center, points, norms = self._centered
        queries = y - center[batch]
        query_counts = torch.bincount(batch, minlength=len(center))
        first_query = query_counts.cumsum(0) - query_counts
        cloud_shapes = torch.stack([self.ptr.diff(), query_counts], 1)
        shapes, group_of_cloud = cloud_shapes.unique(dim=0, return_inverse=True)
        for group, (point_count, query_count) in enumerate(shapes.tolist()):
            if point_count == 0 or query_count == 0:
                continue
            queries_per_tile = max(1, _BLOCK_ENTRIES // point_count)
            clouds_per_tile = max(1, queries_per_tile // query_count)
            for clouds in (group_of_cloud == group).nonzero()[:, 0].split(clouds_per_tile):
                columns = self.ptr[clouds, None] + torch.arange(point_count, device=y.device)
                block = points[columns].mT
                block_norms = norms[columns][:, None]
                for part in torch.arange(query_count, device=y.device).split(queries_per_tile):
                    rows = first_query[clouds, None] + part
                    tile = torch.baddbmm(block_norms, queries[rows], block, alpha=-2)
                    tile += queries[rows].square().sum(2, keepdim=True)
                    yield rows.flatten(), self.ptr[batch[rows.flatten()]], tile.flatten(0, 1)

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        length2 = y.new_full((len(y), k), torch.inf)
        index = batch.new_zeros(len(y), k)
        for rows, first_point, tile in self._tiles(y, batch):
            width = min(k, tile.shape[1])
            smallest, local_index = tile.topk(width, largest=False)
            length2[rows, :width] = smallest
            index[rows, :width] = local_index + first_point[:, None]
        return length2, index

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        limit = radius**2 + self.error(y, batch)
        edges = [batch.new_empty(2, 0)]
        for rows, first_point, tile in self._tiles(y, batch):
            row, column = (tile <= limit[rows, None]).nonzero(as_tuple=True)
            edges.append(torch.stack([column + first_point[row], rows[row]]))
        return torch.cat(edges, 1)

    def error(self, y: Tensor, batch: Tensor) -> Tensor:
        """The three terms cancel, so the error grows with |x|² + |y|² and not with the distance."""
        center, _, norms = self._centered
        magnitude = norms.max() + (y - center[batch]).square().sum(1)
        roundings = 2 * (y.shape[1] + 4)
        return roundings * torch.finfo(y.dtype).eps * magnitude


class ClusterSearch(Search):
    """torch-cluster, which is called directly because PyG's own wrappers need pyg-lib."""

    def _call(
        self, name: str, y: Tensor, batch: Tensor, k_or_radius: float, **options: int
    ) -> Tensor:
        """Call torch-cluster's ``knn`` or ``radius``, and return edges grouped by query.

        On the CPU it uses one thread, so the clouds are divided among ours.
        """
        search = getattr(torch_cluster(), name)
        threads = 1
        if y.is_cpu:
            clouds = len(self.ptr) - 1
            threads = max(1, min(torch.get_num_threads(), clouds, len(y) // _THREADED_QUERIES))
        point_cuts = torch.linspace(0, len(self.x), threads + 1, dtype=torch.float64).long()
        cloud_cuts = torch.searchsorted(self.ptr, point_cuts.to(y.device))
        query_cuts = torch.searchsorted(batch, cloud_cuts).tolist()

        def edges(part: int) -> Tensor:
            first, last = cloud_cuts[part : part + 2].tolist()
            ptr = self.ptr[first : last + 1]
            rows = slice(query_cuts[part], query_cuts[part + 1])
            x = self.x[ptr[0] : ptr[-1]]
            batch_x = torch.repeat_interleave(ptr.diff())
            batch_y = batch[rows] - first
            pairs = search(
                x, y[rows], k_or_radius, batch_x, batch_y, batch_size=last - first, **options
            )
            return torch.stack([pairs[1] + ptr[0], pairs[0] + rows.start])

        with_queries = [part for part in range(threads) if query_cuts[part] < query_cuts[part + 1]]
        return torch.cat(parallel_map(edges, with_queries), 1)

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        if y.is_cuda and k > CLUSTER_CUDA_MAX_K:
            return MatmulSearch(self.x, self.ptr).nearest(y, batch, k)
        edges = self._call("knn", y, batch, k)  # grouped by query, nearest first
        exists = torch.arange(k, device=y.device) < self.ptr.diff()[batch, None]
        length2 = y.new_full((len(y), k), torch.inf)
        length2.masked_scatter_(exists, ops.squared_lengths(edges, self.x, y))
        index = batch.new_zeros(len(y), k).masked_scatter_(exists, edges[0])
        return length2, index

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        # torch-cluster silently drops neighbours beyond a cap. On the CPU a high cap is free; on
        # CUDA it is allocated for every query, so it is raised only while some query reaches it.
        largest_cloud = max(int(self.ptr.diff().max()), 1)
        cap = min(_FIRST_CUDA_CAP, largest_cloud) if y.is_cuda else largest_cloud
        while True:
            edges = self._call("radius", y, batch, radius, max_num_neighbors=cap)
            if cap >= largest_cloud or int(torch.bincount(edges[1], minlength=1).max()) < cap:
                return edges
            cap *= _CUDA_CAP_GROWTH
