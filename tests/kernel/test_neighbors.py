"""Neighbour graphs from every back end, against brute force."""

import builtins
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from truth import BACKENDS, DEVICES, randn, squared_distances, threads

from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.kernel import _search, backends, knn_graph, radius_graph


def brute_knn(x, k, batch=None, y=None, y_batch=None):
    """A data point comes first among its own neighbours, and other ties go to the lower index."""
    distance = squared_distances(x if y is None else y, x)
    if y is None:
        distance.fill_diagonal_(-1)
    if batch is not None:
        distance[(batch if y is None else y_batch)[:, None] != batch] = torch.inf
    chosen = distance.argsort(dim=1, stable=True)[:, :k]
    mask = torch.zeros_like(distance, dtype=torch.bool).scatter(1, chosen, True)
    return (mask & distance.isfinite()).nonzero().T.flip(0)


@pytest.mark.parametrize("backend", BACKENDS)
@given(
    st.integers(0, 999), st.integers(1, 60), st.integers(1, 20), st.integers(1, 20), st.booleans()
)
def test_graphs_equal_brute_force(backend, seed, points, dim, k, on_grid):
    """Shuffled batches with missing labels; grid points bring ties and copies."""
    torch.manual_seed(seed)
    x, y = (randn(n, dim).round() if on_grid else randn(n, dim) for n in (points, 9))
    batch = torch.randint(3, (points,)) * 2
    y_batch = batch[torch.randint(points, (9,))]
    assert torch.equal(knn_graph(x, k, backend=backend), brute_knn(x, k))
    assert torch.equal(knn_graph(x, k, batch, backend=backend), brute_knn(x, k, batch))
    edges = knn_graph(x, k, batch, query=y, query_batch=y_batch, backend=backend)
    assert torch.equal(edges, brute_knn(x, k, batch, y, y_batch))
    inside = (squared_distances(y, x) <= dim) & (y_batch[:, None] == batch)
    edges = radius_graph(x, dim**0.5, batch, query=y, query_batch=y_batch, backend=backend)
    assert torch.equal(edges, inside.nonzero().T.flip(0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_no_cap_on_neighbours(backend, device):
    x = torch.rand(512, 2)
    exact = (squared_distances(x, x) <= 0.25).nonzero().T.flip(0)
    assert torch.equal(radius_graph(x.to(device), 0.5, backend=backend).cpu(), exact)
    assert torch.equal(knn_graph(x.to(device), 128, backend=backend).cpu(), brute_knn(x, 128))


@pytest.mark.parametrize("backend", BACKENDS)
def test_lattice_ties_go_to_the_lower_index_at_any_scale(backend):
    grid = torch.cartesian_prod(torch.arange(12.0), torch.arange(12.0)).double()
    for moved in (grid, grid * 1e-6, grid * 1e6, grid.float() + 1000, grid.long().numpy()):
        assert torch.equal(knn_graph(moved, 6, backend=backend), brute_knn(grid, 6))


@pytest.mark.parametrize("backend", BACKENDS)
def test_copies_and_distant_blobs(backend):
    x = torch.cat([randn(100, 3), torch.zeros(50, 3), randn(100, 3) + 1e7])
    assert torch.equal(knn_graph(x, 16, backend=backend), brute_knn(x, 16))


def test_many_equal_clouds_share_batched_products(monkeypatch):
    monkeypatch.setattr(_search, "_BLOCK_ENTRIES", 1000)
    for size in (10, 50):
        x = randn(12 * size, 3)
        batch = torch.arange(12).repeat_interleave(size)
        assert torch.equal(knn_graph(x, 5, batch), brute_knn(x, 5, batch))


@pytest.mark.cluster
def test_torch_cluster_is_called_when_named_and_for_batches(monkeypatch):
    import torch_cluster

    knn = Mock(wraps=torch_cluster.knn)
    monkeypatch.setattr(torch_cluster, "knn", knn)
    knn_graph(randn(50, 3), 4, backend="torch_cluster")
    knn_graph(randn(900, 3), 4, torch.arange(900) // 300)
    assert knn.call_count == 2


def test_a_broken_torch_cluster_warns_once_and_is_passed_over(monkeypatch):
    real = builtins.__import__

    def broken(name, *args, **kwargs):
        if name == "torch_cluster":
            raise OSError("undefined symbol")
        return real(name, *args, **kwargs)

    x = randn(900, 3)
    batch = torch.arange(900) // 300
    monkeypatch.setattr(builtins, "__import__", broken)
    _search.torch_cluster.cache_clear()
    try:
        with pytest.warns(DiffGeoWarning, match="undefined symbol") as caught:
            graphs = [knn_graph(x, 4, batch) for _ in range(2)]
        with pytest.raises(InputError, match="no-build-isolation"):
            knn_graph(x, 4, backend="torch_cluster")
    finally:
        _search.torch_cluster.cache_clear()
    assert len(caught) == 1
    assert torch.equal(graphs[1], brute_knn(x, 4, batch))


def test_graphs_too_large_are_refused_before_any_search():
    x = torch.rand(1_000_000, 2)
    with pytest.raises(LimitError, match=r"1,000,000,000,000 edges.*smaller radius"):
        radius_graph(x, 2.0)
    with pytest.raises(LimitError, match="Lower k"):
        knn_graph(x, 1000)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: knn_graph([[0.0], [1], [np.nan], [np.inf]], 2), "pos holds NaN.*row 2"),
        (lambda: knn_graph(np.empty((0, 3)), 2), "pos is empty"),
        (lambda: knn_graph(np.ones(5), 2), r"shape \[5\]"),
        (lambda: knn_graph([[1, 2], [3]], 2), "rectangular"),
        (lambda: knn_graph(np.ones((5, 2)), 2.5), "k must be a whole number"),
        (lambda: radius_graph(np.ones((5, 2)), 0), "radius must be"),
        (lambda: knn_graph(np.ones((5, 2)), 2, [0, 1]), "batch must hold"),
        (lambda: knn_graph(np.ones((2, 2)), 2, [0, 1], query=np.ones((1, 2))), "several clouds"),
        (lambda: knn_graph(np.ones((5, 2)), 2, query=np.ones((1, 3))), "query must have shape"),
        (lambda: knn_graph(np.ones((5, 2)), 2, backend="faiss"), "backend must be one of"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(InputError, match=words):
        call()


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_share_uneven_clouds_and_change_no_edge(backend, monkeypatch):
    x = randn(400, 3)
    batch = torch.repeat_interleave(torch.tensor([5, 300, 40, 1, 54]))
    y = randn(90, 3)
    y_batch = torch.tensor([1, 4]).repeat(45)

    def graphs(backend):
        return (
            knn_graph(x, 7, batch, backend=backend),
            knn_graph(x, 7, batch, query=y, query_batch=y_batch, backend=backend),
            radius_graph(x, 0.8, batch, query=y, query_batch=y_batch, backend=backend),
        )

    exact = graphs("matmul")
    monkeypatch.setattr(_search, "_THREADED_QUERIES", 10)
    with threads(3):
        assert all(map(torch.equal, graphs(backend), exact))


@pytest.mark.parametrize("filled", [2, 20])
def test_a_trial_of_back_ends_changes_no_edge(filled, monkeypatch):
    x = randn(600, filled) @ randn(filled, 20)
    monkeypatch.setattr(backends, "_MIN_QUERIES_FOR_TRIAL", 0)
    table = squared_distances(x, x).topk(5, largest=False).indices.sort(1).values
    assert torch.equal(knn_graph(x, 5)[0], table.flatten())
