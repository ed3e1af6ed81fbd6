"""Exact kNN and radius graphs, the same from every back end."""

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_batch, as_points
from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.backends import BACKENDS, choose_search
from pyg_diffgeo.kernel.unfused import constant

MAX_EDGES = 400_000_000  # about 16 GB while a kernel is built; 10M points at k = 32 fit

_TIE = 1e-10  # squared distances this close, relatively, are equal: far above float64 rounding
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

    Example:
        >>> knn_graph(torch.tensor([[0.0], [1.0], [3.0]]), k=2)
        tensor([[0, 1, 0, 1, 1, 2],
                [0, 0, 1, 1, 2, 2]])
    """
    return constant(_knn, pos, as_count(k, "k"), batch, query, query_batch, backend)


def _knn(
    pos: Array,
    k: int,
    batch: Array | None,
    query: Array | None,
    query_batch: Array | None,
    backend: str,
) -> Tensor:
    task = _Task(pos, batch, query, query_batch, backend, k)
    _check_size(int(task.sizes[task.batch].clamp(max=k).sum()), "Lower k")
    k = min(k, int(task.sizes.max()))
    distance, index = task.search.nearest(task.y, task.batch, k + 1)
    error = task.search.error(task.y, task.batch)
    tied = distance[:, k].isfinite() & (distance[:, k] <= _tie_reach(distance[:, k - 1], error))
    edges = index.new_empty(2, len(index), k)
    table, short = edges[0].copy_(index[:, :k]), int(task.sizes.min()) < k
    if short:
        table.masked_fill_(distance[:, :k].isinf(), len(task.x))
    if bool(tied.any()):
        _settle_ties(task, table, tied.nonzero()[:, 0], error)
    if table.is_cpu:
        table.numpy().sort(1)  # several times faster than torch on short rows
    else:
        table.copy_(table.sort(1).values)
    edges[1] = torch.arange(len(table), device=table.device)[:, None]
    edges = edges.flatten(1)
    if short:
        edges = edges[:, edges[0] < len(task.x)]
    return task.finish(edges, in_order=True)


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
    return constant(_within, pos, as_positive(radius, "radius"), batch, query, query_batch, backend)


def _within(
    pos: Array,
    radius: float,
    batch: Array | None,
    query: Array | None,
    query_batch: Array | None,
    backend: str,
) -> Tensor:
    task = _Task(pos, batch, query, query_batch, backend)
    if int(task.sizes[task.batch].sum()) > MAX_EDGES:
        rows = torch.linspace(0, len(task.y) - 1, _SIZE_SAMPLE, dtype=torch.float64).long()
        found = sum(task.count_within(row, radius) for row in rows.tolist())
        _check_size(found * len(task.y) // _SIZE_SAMPLE, "Use a smaller radius, or k")
    edges = task.search.within(task.y, task.batch, radius * (1 + _TIE))
    inside = ops.squared_lengths(edges, task.x, task.y) <= radius**2 * (1 + _TIE)
    return task.finish(edges[:, inside], in_order=False)


class _Task:
    """Checked points and queries in float64, sorted by cloud, with a search over them."""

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
        self.x, clouds, self.x_order = _by_cloud(x, as_batch(batch, "batch", x))
        self.y, self.batch, self.y_order = self.x, clouds, self.x_order
        labels, self.sizes = clouds.unique_consecutive(return_counts=True)
        if query is not None:
            y = as_points(query, "query", x.shape[1]).to(x.device)
            if query_batch is None and len(labels) > 1:
                raise InputError("pos holds several clouds, so give the cloud of each query too.")
            named = as_batch(query_batch, "query_batch", y)
            self.y, self.batch, self.y_order = _by_cloud(y, named, int(labels[0]))
            if not bool(torch.isin(self.batch, labels).all()):
                raise InputError("query_batch names a cloud that has no points in batch.")
        self.batch = torch.searchsorted(labels, self.batch)
        ptr = torch.nn.functional.pad(self.sizes.cumsum(0), (1, 0))
        self.search = choose_search(backend, self.x, ptr, self.y, k)

    def count_within(self, row: int, radius: float) -> int:
        cloud = int(self.batch[row])
        points = self.x[self.search.ptr[cloud] : self.search.ptr[cloud + 1]]
        return int(((points - self.y[row]).norm(dim=1) <= radius).sum())

    def finish(self, edges: Tensor, in_order: bool) -> Tensor:
        """Edges in the caller's numbering, sorted by target and then source."""
        if in_order and self.x_order is None and self.y_order is None:
            return edges
        source = edges[0] if self.x_order is None else self.x_order[edges[0]]
        target = edges[1] if self.y_order is None else self.y_order[edges[1]]
        keys = (target * len(self.x) + source).sort().values
        return torch.stack([keys % len(self.x), keys // len(self.x)])


def _by_cloud(
    points: Tensor, batch: Tensor | None, default: int = 0
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Points and batch sorted by cloud, and the order that did it if one was needed."""
    points = points.detach().double().contiguous()
    if batch is None:
        return points, torch.full((len(points),), default, device=points.device), None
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


def _tie_reach(distance: Tensor, error: Tensor) -> Tensor:
    return distance * (1 + 2 * _TIE) + 2 * error


def _settle_ties(task: _Task, table: Tensor, rows: Tensor, error: Tensor) -> None:
    """Redo the rows whose last neighbour is tied, widening the search until it holds all rivals."""
    k = width = table.shape[1]
    while len(rows):
        width = 2 * width + 2
        pending = []
        for part in rows.split(max(1, _TIE_ENTRIES // width)):
            y = task.y[part]
            distance, index = task.search.nearest(y, task.batch[part], width)
            whole = distance[:, -1] > _tie_reach(distance[:, k - 1], error[part])
            pending.append(part[~whole])
            part, y, index, found = part[whole], y[whole], index[whole], distance[whole].isfinite()
            index = index * found
            targets = torch.arange(len(part), device=y.device)[:, None].expand_as(index)
            exact = ops.squared_lengths(torch.stack([index, targets]).flatten(1), task.x, y)
            exact = exact.view_as(index).masked_fill(~found, torch.inf)
            last = exact.kthvalue(k, keepdim=True).values
            rank = index.masked_fill(exact < last * (1 - _TIE), -1)
            if task.y is task.x:
                rank = rank.masked_fill(index == part[:, None], -2)
            rank = rank.masked_fill(exact > last * (1 + _TIE), len(task.x))
            table[part] = index.gather(1, rank.topk(k, largest=False).indices)
        rows = torch.cat(pending)
