"""Chooses the fastest back end for a neighbour search.

All back ends give the same edges, so the choice changes no result.
"""

import time

import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import _search
from pyg_diffgeo.kernel._search import ClusterSearch, MatmulSearch, Search, TreeSearch
from pyg_diffgeo.metric.dimension import neighbor_dimension

BACKENDS = ("auto", "torch_cluster", "scipy", "matmul")
_SEARCHES = {"torch_cluster": ClusterSearch, "scipy": TreeSearch, "matmul": MatmulSearch}

_LOW_DIM = 4  # up to here a k-d tree wins on any large cloud
_TREE_MAX_DIM = 12  # beyond this a tree visits most of its leaves, if the data fill the space
_SMALL_CLOUD = 200  # in 3-D, all distances cost less than a tree up to this many points
_LARGE_CLOUD = 4096  # above this many points, SciPy's cost per cloud no longer counts

# With this many queries, and this many more per coordinate, a trial costs a tenth of the search.
_MIN_QUERIES_FOR_TRIAL = 4000
_TRIAL_QUERIES_PER_DIM = 16
_TREE_TRIAL_QUERIES = 16
_MATMUL_TRIAL_QUERIES = 128
_MIN_TRIAL_K = 16
_POINTS_PER_CELL = 64  # that a query reads for each cell of the tree that it enters


def choose_search(backend: str, x: Tensor, ptr: Tensor, y: Tensor, k: int) -> Search:
    """A search among the clouds ``x[ptr[c]:ptr[c + 1]]`` for the neighbours of the queries ``y``.

    ``k`` is the number of neighbours that will be asked for, or 0 for a radius search.
    """
    if backend == "torch_cluster" and _search.torch_cluster() is None:
        raise InputError(
            "backend='torch_cluster' needs a working torch-cluster. Install it with `pip "
            "install --no-build-isolation torch-cluster`, or use backend='auto'."
        )
    if backend in _SEARCHES:
        return _SEARCHES[backend](x, ptr)
    dim = x.shape[1]
    is_one_cloud = len(ptr) == 2
    is_worth_a_trial = min(len(x), len(y)) >= _MIN_QUERIES_FOR_TRIAL + _TRIAL_QUERIES_PER_DIM * dim
    if x.is_cpu and is_one_cloud and dim > _LOW_DIM and is_worth_a_trial:
        return _choose_by_trial(TreeSearch(x, ptr), MatmulSearch(x, ptr), y, max(k, _MIN_TRIAL_K))
    return _choose_by_shape(x, ptr.diff(), k)(x, ptr)


def _choose_by_shape(x: Tensor, cloud_sizes: Tensor, k: int) -> type[Search]:
    """Choose from the device, the number of coordinates and the sizes of the clouds."""
    dim = x.shape[1]
    if dim > _TREE_MAX_DIM:
        return MatmulSearch
    if not x.is_cpu:
        if x.is_cuda and k < _search.CLUSTER_CUDA_MAX_K and _search.torch_cluster():
            return ClusterSearch
        return MatmulSearch
    clouds = len(cloud_sizes)
    are_small = int(cloud_sizes.max()) <= _SMALL_CLOUD * max(dim / 3, 1) ** 2
    if are_small and len(cloud_sizes.unique()) == 1 and (clouds > 1 or dim > _LOW_DIM):
        return MatmulSearch
    if clouds > 1 and len(x) <= _LARGE_CLOUD * clouds and _search.torch_cluster():
        return ClusterSearch
    return TreeSearch


def _choose_by_trial(tree: Search, matmul: Search, y: Tensor, k: int) -> Search:
    """Time both on a few queries, since a tree's cost depends on the data's intrinsic dimension."""
    matmul_seconds, length2 = _trial(matmul, y, k, _MATMUL_TRIAL_QUERIES)
    dimension = neighbor_dimension(length2[:, 1:].sqrt())
    if _POINTS_PER_CELL * 2**dimension > len(tree.x):
        return matmul  # the cells about one query would hold every point
    tree_seconds, _ = _trial(tree, y, k, _TREE_TRIAL_QUERIES)
    tree_seconds /= torch.get_num_threads()  # the trial had only one thread
    return tree if tree_seconds < matmul_seconds else matmul


def _trial(search: Search, y: Tensor, k: int, count: int) -> tuple[float, Tensor]:
    """The seconds per query on ``count`` of the queries, and their squared distances."""
    queries = y[:: len(y) // count][:count]
    batch = torch.zeros(count, dtype=torch.long)
    search.nearest(queries[:1], batch[:1], k)  # builds what the search caches, which is not timed
    start = time.perf_counter()
    length2, _ = search.nearest(queries, batch, k)
    return (time.perf_counter() - start) / count, length2
