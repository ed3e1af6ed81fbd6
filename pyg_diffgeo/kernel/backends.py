"""Which neighbour search is fastest. All give the same edges, so the choice changes no result."""

import time

import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import _search
from pyg_diffgeo.kernel._search import ClusterSearch, MatmulSearch, Search, TreeSearch
from pyg_diffgeo.metric.dimension import neighbor_dimension

BACKENDS = ("auto", "torch_cluster", "scipy", "matmul")

_LOW_DIM = 4  # up to here a k-d tree wins on any large cloud
_TREE_MAX_DIM = 12  # beyond this it visits most of its leaves, if the data fill the space
_SMALL_CLOUD = 200  # in 3-D, all distances cost less than a tree up to this size
_LARGE_CLOUD = 4096  # above this SciPy's cost per cloud no longer counts
_RACED_QUERIES, _RACED_PER_DIM = 4000, 16  # with so many, a trial costs a tenth of the search
_TREE_TRIAL, _MATMUL_TRIAL, _TRIAL_K = 16, 128, 16
_LEAF = 64  # points that a query reads for each cell of the tree that it enters


def choose_search(backend: str, x: Tensor, ptr: Tensor, y: Tensor, k: int) -> Search:
    """A search among the clouds ``x[ptr[c]:ptr[c + 1]]`` for k neighbours of ``y``, or 0: any."""
    if backend == "torch_cluster" and _search.torch_cluster() is None:
        raise InputError(
            "backend='torch_cluster' needs a working torch-cluster. Install it with `pip "
            "install --no-build-isolation torch-cluster`, or use backend='auto'."
        )
    named = {"torch_cluster": ClusterSearch, "scipy": TreeSearch, "matmul": MatmulSearch}
    if backend in named:
        return named[backend](x, ptr)
    dim, single = x.shape[1], len(ptr) == 2
    many = min(len(x), len(y)) >= _RACED_QUERIES + _RACED_PER_DIM * dim
    if x.is_cpu and single and dim > _LOW_DIM and many:
        return _faster(TreeSearch(x, ptr), MatmulSearch(x, ptr), y, max(k, _TRIAL_K))
    return _by_shape(x, ptr.diff(), k)(x, ptr)


def _by_shape(x: Tensor, sizes: Tensor, k: int) -> type[Search]:
    dim = x.shape[1]
    if dim > _TREE_MAX_DIM:
        return MatmulSearch
    if not x.is_cpu:
        usable = x.is_cuda and k < _search.CLUSTER_CUDA_MAX_K and _search.torch_cluster()
        return ClusterSearch if usable else MatmulSearch
    small = int(sizes.max()) <= _SMALL_CLOUD * max(dim / 3, 1) ** 2
    if small and len(sizes.unique()) == 1 and (len(sizes) > 1 or dim > _LOW_DIM):
        return MatmulSearch
    if len(sizes) > 1 and len(x) <= _LARGE_CLOUD * len(sizes) and _search.torch_cluster():
        return ClusterSearch
    return TreeSearch


def _faster(tree: Search, matmul: Search, y: Tensor, k: int) -> Search:
    """Try both on a few queries: a tree's cost depends on the data's own dimension."""

    def trial(search: Search, count: int) -> tuple[float, Tensor]:
        queries = y[:: len(y) // count][:count]
        batch = torch.zeros(count, dtype=torch.long)
        search.nearest(queries[:1], batch[:1], k)  # builds what is kept
        start = time.perf_counter()
        found = search.nearest(queries, batch, k)[0]
        return (time.perf_counter() - start) / count, found

    by_matmul, length2 = trial(matmul, _MATMUL_TRIAL)
    dimension = neighbor_dimension(length2[:, 1:].sqrt())
    if _LEAF * 2**dimension > len(tree.x):  # the cells about one query would hold every point
        return matmul
    by_tree = trial(tree, _TREE_TRIAL)[0] / torch.get_num_threads()  # a trial gets one thread
    return tree if by_tree < by_matmul else matmul
