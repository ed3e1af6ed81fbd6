"""Exact k-nearest-neighbour (kNN) and radius graphs, with the same edges from every back end.

A back end proposes neighbours. This module checks the input, settles ties and rounding by exact
distances, and puts the edges in one fixed order.
"""

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_batch, as_points
from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.backends import BACKENDS, choose_search
from pyg_diffgeo.kernel.unfused import call_without_derivative

MAX_EDGES = 400_000_000  # about 16 GB while a kernel is built; 10M points at k = 32 fit

# Squared distances with a smaller relative difference are tied. It is far above float64 rounding.
_TIE = 1e-10
_TIE_ENTRIES = 2**23  # candidates held at once while ties are settled
_SIZE_SAMPLE = 64  # queries whose neighbours are counted to foresee a radius graph's size


def knn_graph(
    pos: Array,
    k: int,
    batch: Array | None = None,
    *,
    query: Array | None = None,
    query_batch: Array | None = None,
    backend: str = "auto",
) -> Tensor:
    """Edges from the ``k`` nearest points of ``pos`` to each point, or to each query.

    A data point is its own neighbour and counts towards k. Among equally distant points the
    lower index wins. A cloud with fewer than k points is joined completely.

    Args:
        pos: points, ``[N, D]``.
        k: neighbours per point.
        batch: the cloud of each point, ``[N]``, in any order. No edge joins two clouds.
        query: other points ``[M, D]`` whose neighbours in ``pos`` are wanted.
        query_batch: the cloud of each query, ``[M]``.
        backend: ``"torch_cluster"``, ``"scipy"``, ``"matmul"``, or ``"auto"`` for the fastest.

    Returns:
        ``[2, E]``: neighbours in row 0 and their targets in row 1, sorted by target, then source.

    Examples:
        >>> knn_graph(torch.tensor([[0.0], [1.0], [3.0]]), k=2)
        tensor([[0, 1, 0, 1, 1, 2],
                [0, 0, 1, 1, 2, 2]])
    """
    k = as_count(k, "k")
    return call_without_derivative(_knn_edges, pos, k, batch, query, query_batch, backend)


def radius_graph(
    pos: Array,
    radius: float,
    batch: Array | None = None,
    *,
    query: Array | None = None,
    query_batch: Array | None = None,
    backend: str = "auto",
) -> Tensor:
    """Edges from every point of ``pos`` within ``radius`` (inclusive), with no cap on their number.

    The other arguments and the result are those of ``knn_graph``.
    """
    radius = as_positive(radius, "radius")
    return call_without_derivative(_radius_edges, pos, radius, batch, query, query_batch, backend)


def _knn_edges(
    pos: Array,
    k: int,
    batch: Array | None,
    query: Array | None,
    query_batch: Array | None,
    backend: str,
) -> Tensor:
    task = _SearchTask(pos, batch, query, query_batch, backend, k)
    _check_size(int(task.cloud_sizes[task.query_batch].clamp(max=k).sum()), "Lower k")
    k = min(k, int(task.cloud_sizes.max()))

    # One more neighbour shows whether the k-th is tied with a point that was left out.
    length2, index = task.search.nearest(task.y, task.query_batch, k + 1)
    error = task.search.error(task.y, task.query_batch)
    is_tied = length2[:, k].isfinite() & (length2[:, k] <= _tie_limit(length2[:, k - 1], error))

    edges = index.new_empty(2, len(index), k)
    table = edges[0].copy_(index[:, :k])  # a view, so that changes to it reach the edges
    missing = len(task.x)  # stands for the neighbours that a small cloud lacks
    has_small_cloud = int(task.cloud_sizes.min()) < k
    if has_small_cloud:
        table.masked_fill_(length2[:, :k].isinf(), missing)
    if bool(is_tied.any()):
        _settle_ties(task, table, is_tied.nonzero()[:, 0], error)
    if table.is_cpu:
        table.numpy().sort(1)  # several times faster than torch on short rows
    else:
        table.copy_(table.sort(1).values)

    edges[1] = torch.arange(len(table), device=table.device)[:, None]
    edges = edges.flatten(1)
    if has_small_cloud:
        edges = edges[:, edges[0] < missing]
    return task.in_callers_numbering(edges, is_sorted=True)


def _radius_edges(
    pos: Array,
    radius: float,
    batch: Array | None,
    query: Array | None,
    query_batch: Array | None,
    backend: str,
) -> Tensor:
    task = _SearchTask(pos, batch, query, query_batch, backend)
    possible_edges = int(task.cloud_sizes[task.query_batch].sum())
    if possible_edges > MAX_EDGES:
        rows = torch.linspace(0, len(task.y) - 1, _SIZE_SAMPLE, dtype=torch.float64).long()
        sampled_edges = sum(task.count_within(row, radius) for row in rows.tolist())
        _check_size(sampled_edges * len(task.y) // _SIZE_SAMPLE, "Use a smaller radius, or k")
    edges = task.search.within(task.y, task.query_batch, radius * (1 + _TIE))
    is_inside = ops.squared_lengths(edges, task.x, task.y) <= radius**2 * (1 + _TIE)
    return task.in_callers_numbering(edges[:, is_inside], is_sorted=False)


class _SearchTask:
    """Checked points and queries, in float64 and sorted by cloud, with a search over them.

    Attributes:
        x: the points, ``[N, D]``.
        y: the queries, ``[M, D]``. With no queries given, it is the same tensor as ``x``.
        x_order, y_order: the caller's row for each of ours, or None if no sorting was needed.
        query_batch: the cloud of each query, with the clouds numbered 0, 1, 2 and so on.
        cloud_sizes: the number of points in each cloud.
        search: the back end.
    """

    def __init__(
        self,
        pos: Array,
        batch: Array | None,
        query: Array | None,
        query_batch: Array | None,
        backend: str,
        k: int = 0,
    ) -> None:
        check_choice(backend, "backend", BACKENDS)
        x = as_points(pos, "pos")
        self.x, x_labels, self.x_order = _sorted_by_cloud(x, as_batch(batch, "batch", x))
        labels, self.cloud_sizes = x_labels.unique_consecutive(return_counts=True)
        if query is None:
            self.y, y_labels, self.y_order = self.x, x_labels, self.x_order
        else:
            y = as_points(query, "query", x.shape[1]).to(x.device)
            if query_batch is None and len(labels) > 1:
                raise InputError("pos holds several clouds, so give the cloud of each query too.")
            self.y, y_labels, self.y_order = _sorted_by_cloud(
                y, as_batch(query_batch, "query_batch", y), default_label=int(labels[0])
            )
            if not bool(torch.isin(y_labels, labels).all()):
                raise InputError("query_batch names a cloud that has no points in batch.")
        self.query_batch = torch.searchsorted(labels, y_labels)
        ptr = torch.nn.functional.pad(self.cloud_sizes.cumsum(0), (1, 0))
        self.search = choose_search(backend, self.x, ptr, self.y, k)

    def count_within(self, row: int, radius: float) -> int:
        """The number of points within ``radius`` of one query, by brute force."""
        cloud = int(self.query_batch[row])
        points = self.x[self.search.ptr[cloud] : self.search.ptr[cloud + 1]]
        return int(((points - self.y[row]).norm(dim=1) <= radius).sum())

    def in_callers_numbering(self, edges: Tensor, *, is_sorted: bool) -> Tensor:
        """The edges between the caller's rows, sorted by target and then by source."""
        if is_sorted and self.x_order is None and self.y_order is None:
            return edges
        source = edges[0] if self.x_order is None else self.x_order[edges[0]]
        target = edges[1] if self.y_order is None else self.y_order[edges[1]]
        keys = (target * len(self.x) + source).sort().values
        return torch.stack([keys % len(self.x), keys // len(self.x)])


def _sorted_by_cloud(
    points: Tensor, batch: Tensor | None, default_label: int = 0
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The points and their labels sorted by cloud, and the permutation if one was needed."""
    points = points.detach().double().contiguous()
    if batch is None:
        return points, torch.full((len(points),), default_label, device=points.device), None
    if bool((batch.diff() >= 0).all()):
        return points, batch.contiguous(), None
    batch, order = batch.sort(stable=True)
    return points[order], batch, order


def _check_size(edges: int, remedy: str) -> None:
    if edges > MAX_EDGES:
        raise LimitError(
            f"This graph would have about {edges:,} edges, above the limit of {MAX_EDGES:,}. "
            f"{remedy}."
        )


def _tie_limit(length2: Tensor, error: Tensor) -> Tensor:
    """The largest squared distance that may be tied with ``length2``, given a search's error."""
    return length2 * (1 + 2 * _TIE) + 2 * error


def _settle_ties(task: _SearchTask, table: Tensor, rows: Tensor, error: Tensor) -> None:
    """Choose again, in place, the neighbours in those rows of ``table`` whose last one is tied.

    A row's search is widened until it holds every point that is tied with the k-th.
    """
    k = width = table.shape[1]
    while len(rows):
        width = 2 * width + 2
        unsettled = []
        for chunk in rows.split(max(1, _TIE_ENTRIES // width)):
            length2, index = task.search.nearest(task.y[chunk], task.query_batch[chunk], width)
            is_complete = length2[:, -1] > _tie_limit(length2[:, k - 1], error[chunk])
            unsettled.append(chunk[~is_complete])
            settled = chunk[is_complete]
            exists = length2[is_complete].isfinite()
            table[settled] = _break_ties(task, settled, index[is_complete], exists, k)
        rows = torch.cat(unsettled)


def _break_ties(
    task: _SearchTask, rows: Tensor, candidates: Tensor, exists: Tensor, k: int
) -> Tensor:
    """The k nearest of each query's ``candidates`` ``[rows, width]``, by exact distances.

    A data point itself ranks first, then the points that are clearly nearer than the k-th, and
    then those that are tied with it, by index. Entries outside ``exists`` are padding.
    """
    candidates = candidates.masked_fill(~exists, 0)
    targets = torch.arange(len(rows), device=task.y.device)[:, None].expand_as(candidates)
    edges = torch.stack([candidates, targets]).flatten(1)
    length2 = ops.squared_lengths(edges, task.x, task.y[rows]).view_as(candidates)
    length2 = length2.masked_fill(~exists, torch.inf)
    kth = length2.kthvalue(k, keepdim=True).values
    rank = candidates.masked_fill(length2 < kth * (1 - _TIE), -1)
    if task.y is task.x:
        rank = rank.masked_fill(candidates == rows[:, None], -2)
    rank = rank.masked_fill(length2 > kth * (1 + _TIE), len(task.x))
    return candidates.gather(1, rank.topk(k, largest=False).indices)
