"""Three ways to propose neighbours. ``pyg_diffgeo.kernel.neighbors`` makes the final choice.

Each works in float64 on clouds that are stored one after another. ``batch`` gives the cloud of
each query, in ascending order.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.kernel import ops

CLUSTER_CUDA_MAX_K = 100  # the size of a fixed array in torch-cluster's CUDA kernel
_BLOCK_ENTRIES = 2**22  # distances held at once by the matrix product
_THREADED_QUERIES = 500  # below this another thread costs more than it saves
_TREE_QUERIES = 4096  # asked at once, so that their answers stay in the cache


@functools.cache
def torch_cluster() -> ModuleType | None:
    """The torch-cluster module, or None. A broken installation is reported once."""
    try:
        import torch_cluster as module
    except (ImportError, OSError, RuntimeError) as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "torch_cluster"):
            warnings.warn(
                f"torch-cluster is installed but does not load ({error}). Other searches give the "
                "same edges; to use it, rebuild it against this version of torch.",
                DiffGeoWarning,
                stacklevel=2,
            )
        return None
    return module


class Search:
    """Neighbour proposals among the points ``x``; cloud c is ``x[ptr[c]:ptr[c + 1]]``."""

    def __init__(self, x: Tensor, ptr: Tensor) -> None:
        self.x, self.ptr = x, ptr

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared distances, ascending, and indices ``[M, k]``; infinite where a cloud runs out."""
        raise NotImplementedError

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        """Edges ``[2, E]`` from points to queries, including all that are closer than radius."""
        raise NotImplementedError

    def error(self, y: Tensor, batch: Tensor) -> Tensor:
        """A bound on the absolute error of each query's squared distances, beyond rounding."""
        return y.new_zeros(len(y))


class TreeSearch(Search):
    """SciPy's k-d tree, one per cloud."""

    def _clouds(
        self, y: Tensor, batch: Tensor
    ) -> Iterator[tuple[scipy.spatial.cKDTree, int, int, np.ndarray]]:
        """Each cloud's tree, first point, first query, and queries."""
        x, queries, ptr = self.x.cpu().numpy(), y.cpu().numpy(), self.ptr.tolist()
        clouds, counts = batch.unique_consecutive(return_counts=True)
        start = 0
        for cloud, count in zip(clouds.tolist(), counts.tolist(), strict=True):
            if cloud not in self._trees:
                self._trees[cloud] = scipy.spatial.cKDTree(
                    x[ptr[cloud] : ptr[cloud + 1]], balanced_tree=False
                )
            yield self._trees[cloud], ptr[cloud], start, queries[start : start + count]
            start += count

    @functools.cached_property
    def _trees(self) -> dict[int, scipy.spatial.cKDTree]:
        return {}

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        distance, index = np.empty((len(y), k)), np.empty((len(y), k), np.int64)
        parts, threads = [], torch.get_num_threads()
        for tree, offset, start, queries in self._clouds(y, batch):
            # Asking in the tree's own order keeps its leaves in the cache.
            order = tree.indices if y is self.x else np.arange(len(queries))
            size = min(_TREE_QUERIES, max(-(-len(order) // threads), _THREADED_QUERIES))
            for first in range(0, len(order), size):
                parts.append((tree, offset, start, queries, order[first : first + size]))

        def fill(part: tuple[Any, ...]) -> None:
            tree, offset, start, queries, rows = part
            found, which = tree.query(queries[rows], k)
            distance[start + rows] = np.square(found, out=found).reshape(-1, k)
            index[start + rows] = (which + offset).reshape(-1, k)

        each(fill, parts)
        return torch.from_numpy(distance).to(y.device), torch.from_numpy(index).to(y.device)

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        edges = []
        for tree, offset, start, queries in self._clouds(y, batch):
            pairs = tree.sparse_distance_matrix(
                scipy.spatial.cKDTree(queries), radius, output_type="ndarray"
            )
            edges.append(np.stack([pairs["i"] + offset, pairs["j"] + start]))
        return torch.from_numpy(np.concatenate(edges, 1)).to(y.device, torch.long)


class MatmulSearch(Search):
    """All distances, block by block, as |x|² + |y|² − 2x·y on centred clouds."""

    @functools.cached_property
    def _layout(self) -> tuple[Tensor, Tensor, Tensor]:
        """The clouds' centres, the centred points, and their squared norms."""
        sizes = self.ptr.diff()
        cloud = torch.repeat_interleave(sizes)
        center = self.x.new_zeros(len(sizes), self.x.shape[1]).index_add_(0, cloud, self.x)
        center /= sizes.clamp(min=1)[:, None]
        points = self.x - center[cloud]
        return center, points, points.square().sum(1)

    def _tiles(self, y: Tensor, batch: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Queries ``[R]``, their clouds' first points ``[R]``, and squared distances ``[R, n]``.

        Clouds with equal numbers of points and of queries share one batched product.
        """
        center, points, norms = self._layout
        queries = y - center[batch]
        counts = torch.bincount(batch, minlength=len(center))
        first = counts.cumsum(0) - counts
        shapes, kinds = torch.stack([self.ptr.diff(), counts], 1).unique(dim=0, return_inverse=True)
        for kind, (size, count) in enumerate(shapes.tolist()):
            if size == 0 or count == 0:
                continue
            step = max(1, _BLOCK_ENTRIES // size)
            for clouds in (kinds == kind).nonzero()[:, 0].split(max(1, step // count)):
                columns = self.ptr[clouds, None] + torch.arange(size, device=y.device)
                block, block_norms = points[columns].mT, norms[columns][:, None]
                for part in torch.arange(count, device=y.device).split(step):
                    rows = first[clouds, None] + part
                    tile = torch.baddbmm(block_norms, queries[rows], block, alpha=-2)
                    tile += queries[rows].square().sum(2, keepdim=True)
                    yield rows.flatten(), self.ptr[batch[rows.flatten()]], tile.flatten(0, 1)

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        distance, index = y.new_full((len(y), k), torch.inf), batch.new_zeros(len(y), k)
        for rows, offset, tile in self._tiles(y, batch):
            width = min(k, tile.shape[1])
            found, which = tile.topk(width, largest=False)
            distance[rows, :width], index[rows, :width] = found, which + offset[:, None]
        return distance, index

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        reach, edges = radius**2 + self.error(y, batch), [batch.new_empty(2, 0)]
        for rows, offset, tile in self._tiles(y, batch):
            row, column = (tile <= reach[rows, None]).nonzero(as_tuple=True)
            edges.append(torch.stack([column + offset[row], rows[row]]))
        return torch.cat(edges, 1)

    def error(self, y: Tensor, batch: Tensor) -> Tensor:
        center, _, norms = self._layout
        size = norms.max() + (y - center[batch]).square().sum(1)
        return 2 * (y.shape[1] + 4) * torch.finfo(y.dtype).eps * size


class ClusterSearch(Search):
    """torch-cluster, called directly: PyG's own wrappers need pyg-lib."""

    def _call(self, name: str, y: Tensor, batch: Tensor, reach: float, **options: int) -> Tensor:
        """Edges grouped by query. On the CPU it has one thread, so ours each take some clouds."""
        clouds, search = len(self.ptr) - 1, getattr(torch_cluster(), name)
        threads = min(torch.get_num_threads(), clouds, len(y) // _THREADED_QUERIES) * y.is_cpu
        marks = torch.linspace(0, len(self.x), max(threads, 1) + 1, dtype=torch.float64).long()
        cuts = torch.searchsorted(self.ptr, marks.to(y.device))
        rows = torch.searchsorted(batch, cuts).tolist()

        def edges(part: int) -> Tensor:
            first, last = cuts[part : part + 2].tolist()
            ptr, mine = self.ptr[first : last + 1], slice(rows[part], rows[part + 1])
            source, target = torch.repeat_interleave(ptr.diff()), batch[mine] - first
            x = self.x[ptr[0] : ptr[-1]]
            pairs = search(x, y[mine], reach, source, target, batch_size=last - first, **options)
            return torch.stack([pairs[1] + ptr[0], pairs[0] + mine.start])

        busy = [part for part in range(len(rows) - 1) if rows[part] < rows[part + 1]]
        return torch.cat(each(edges, busy), 1)

    def nearest(self, y: Tensor, batch: Tensor, k: int) -> tuple[Tensor, Tensor]:
        if y.is_cuda and k > CLUSTER_CUDA_MAX_K:
            return MatmulSearch(self.x, self.ptr).nearest(y, batch, k)
        edges = self._call("knn", y, batch, k)  # grouped by query, nearest first
        found = torch.arange(k, device=y.device) < self.ptr.diff()[batch, None]
        distance = y.new_full((len(y), k), torch.inf)
        distance.masked_scatter_(found, ops.squared_lengths(edges, self.x, y))
        return distance, batch.new_zeros(len(y), k).masked_scatter_(found, edges[0])

    def within(self, y: Tensor, batch: Tensor, radius: float) -> Tensor:
        # It drops neighbours beyond a cap without a word. On the CPU a high cap is free; on CUDA
        # it is allocated for every query, so it is raised only while some query reaches it.
        largest = max(int(self.ptr.diff().max()), 1)
        cap = min(64, largest) if y.is_cuda else largest
        while True:
            edges = self._call("radius", y, batch, radius, max_num_neighbors=cap)
            if cap >= largest or int(torch.bincount(edges[1], minlength=1).max()) < cap:
                return edges
            cap *= 4
