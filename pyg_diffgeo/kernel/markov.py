"""``MarkovKernel``: a random walk on a point cloud or a graph, and its carré du champ Γ."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_diffgeo._inputs import (
    Array,
    as_batch,
    as_edges,
    as_points,
    as_rows,
    check_size,
    full_precision,
    points_of,
)
from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.kernel import bandwidth
from pyg_diffgeo.kernel.bandwidth import Bipartite
from pyg_diffgeo.kernel.gamma import CENTERS, carre_du_champ, centers, step_factor
from pyg_diffgeo.kernel.neighbors import knn_graph, radius_graph
from pyg_diffgeo.metric import Cometric

if TYPE_CHECKING:
    from torch_geometric.data import Data

_DEFAULT_K = 32
_GAUSSIAN_TAIL = 40.0  # weights below exp(−40) of the largest vanish in float64


@dataclass(frozen=True)
class _Rule:
    """The options by which a kernel finds and weighs neighbours, kept for queries at new points.

    With none of k, radius and t, the edges came from the user. ``to_data`` stores the fields as
    JSON under their own names.
    """

    k: int | None = None
    radius: float | None = None
    t: float | None = None
    center: str = "point"
    backend: str = "auto"

    def find_neighbors(
        self,
        x: Tensor,
        batch: Tensor | None,
        query: Tensor | None = None,
        query_batch: Tensor | None = None,
    ) -> Bipartite:
        """The graph from the data ``x`` to the queries, or to ``x`` itself."""
        y = x if query is None else query
        if self.k is not None:
            edges = knn_graph(
                x, self.k, batch, query=query, query_batch=query_batch, backend=self.backend
            )
        elif self.radius is not None:
            edges = radius_graph(
                x, self.radius, batch, query=query, query_batch=query_batch, backend=self.backend
            )
        elif self.t is not None:
            edges = self._untruncated_edges(x, batch, y, batch if query is None else query_batch)
        else:
            raise InputError(
                "This kernel was made from given edges, so it has no neighbours for new points. "
                "Build it with MarkovKernel.from_points."
            )
        return Bipartite(edges, x, y)

    def _untruncated_edges(
        self, x: Tensor, batch: Tensor | None, y: Tensor, y_batch: Tensor | None
    ) -> Tensor:
        """All edges on which the Gaussian of time t carries weight, sorted by target.

        Weights are relative to that of the nearest point, so a query far from the data needs a
        larger radius. Queries are grouped by how often the squared radius must double for them.
        """
        assert self.t is not None
        tail = 4 * self.t * _GAUSSIAN_TAIL
        nearest = knn_graph(x, 1, batch, query=y, query_batch=y_batch, backend=self.backend)
        nearest_length2 = Bipartite(nearest, x, y).squared_lengths().detach()
        doublings = (1 + nearest_length2 / tail).log2().ceil()
        groups = []
        for count in doublings.unique().tolist():
            rows = (doublings == count).nonzero()[:, 0]
            radius = (tail * 2**count) ** 0.5
            clouds = None if y_batch is None else y_batch[rows]
            try:
                edges = radius_graph(
                    x, radius, batch, query=y[rows], query_batch=clouds, backend=self.backend
                )
            except LimitError as error:
                raise LimitError(f"t={self.t:g} reaches {radius:g} far. {error}") from None
            groups.append(torch.stack([edges[0], rows[edges[1]]]))
        edges = torch.cat(groups, 1)
        return edges[:, edges[1].argsort(stable=True)]

    def weigh(
        self, graph: Bipartite, batch: Tensor | None, measure: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The edge weights, the targets' times, and the data's measure (estimated when None)."""
        if self.t is None:
            return bandwidth.automatic(graph, self.radius, self.center, batch, measure)
        logits = graph.squared_lengths() / (-4 * self.t)
        if measure is None:
            measure = bandwidth.cloud_shares(-graph.sum(logits.exp()).log(), batch)
        return graph.softmax(logits), logits.new_full((len(graph.y),), self.t), measure


@dataclass(frozen=True, eq=False, repr=False)
class MarkovKernel:
    r"""Transition probabilities on a graph, with the time that one step takes.

    $$
    \Gamma(f, h)_i = \frac{1}{2 t_i} \sum_j \hat p_{ij} (f_j - f_i)(h_j - h_i)
    $$

    Build one with ``from_points`` or ``from_data``. Everything is differentiable in the
    positions, for fixed edges.

    Attributes:
        pos: the points, ``[N, D]``.
        edge_index: ``[2, E]``, from neighbour j (row 0) to point i (row 1), sorted by i.
        edge_weight: the probabilities p̂_ij, ``[E]``; they sum to 1 at each i.
        diffusion_time: t_i, ``[N]``.
        measure: the share of its cloud's volume that each point stands for, ``[N]``.
        batch: the cloud of each point, or None for a single cloud.

    Examples:
        >>> angle = torch.linspace(0, 6.28, 500)
        >>> kernel = MarkovKernel.from_points(torch.stack([angle.cos(), angle.sin()], 1))
        >>> kernel.cometric([[1.0, 0.0]]).dense().float().round(decimals=2).abs()
        tensor([[[0., 0.],
                 [0., 1.]]])
    """

    pos: Tensor
    edge_index: Tensor
    edge_weight: Tensor
    diffusion_time: Tensor
    measure: Tensor
    batch: Tensor | None = None
    _rule: _Rule = field(default_factory=_Rule)

    @classmethod
    @full_precision
    def from_points(
        cls,
        pos: Array,
        k: int | None = None,
        *,
        radius: float | None = None,
        t: float | None = None,
        batch: Array | None = None,
        center: str = "point",
        backend: str = "auto",
    ) -> MarkovKernel:
        """The Gaussian kernel on a kNN or radius graph.

        Args:
            pos: points, ``[N, D]``.
            k: neighbours per point, itself included. 32 if none of k, radius and t is given.
            radius: join all points within this distance, in place of k.
            t: use exactly p ∝ exp(−|y − x|² / 4t) on the graph; with neither k nor radius, on all
                pairs. Without t, bandwidths follow the local spacing, the sampling density is
                divided out, and times are set so that Γ tends to the tangent projector.
            batch: the cloud of each point, ``[N]``.
            center: subtract the value at the ``"point"``, or the local ``"mean"``.
            backend: the neighbour search, as in ``pyg_diffgeo.kernel.knn_graph``.
        """
        points = as_points(pos, "pos")
        clouds = as_batch(batch, "batch", points)
        check_choice(center, "center", CENTERS)
        if k is not None and radius is not None:
            raise InputError("Give k or radius, not both.")
        if k is None and radius is None and t is None:
            k = _DEFAULT_K
        rule = _Rule(
            k=None if k is None else as_count(k, "k"),
            radius=None if radius is None else as_positive(radius, "radius"),
            t=None if t is None else as_positive(t, "t"),
            center=center,
            backend=backend,
        )
        graph = rule.find_neighbors(points, clouds)
        weight, time, measure = rule.weigh(graph, clouds, measure=None)
        return cls(points, graph.edges, weight, time, measure, clouds, rule)

    @classmethod
    @full_precision
    def from_data(cls, data: Data) -> MarkovKernel:
        """The kernel on the edges of a PyG ``Data`` or ``Batch``.

        ``edge_weight`` is normalised at each target; without it, weights are automatic. Without
        ``diffusion_time``, times are calibrated as in ``from_points``. With no ``pos``, edges
        weigh 1 by default, and a node's time is one over its total weight.
        """
        if data.edge_index is None:
            raise InputError(
                "data needs edge_index. For points alone use MarkovKernel.from_points."
            )
        pos = points_of(data)
        batch = as_batch(data.batch, "data.batch", pos)
        edges = as_edges(data.edge_index, "data.edge_index", len(pos))
        order = edges[1].argsort(stable=True)
        graph = Bipartite(edges[:, order], pos, pos)
        rule = _stored_rule(data)
        if pos.shape[1] == 0:
            weight, time, measure = _weigh_without_coordinates(data, graph, order, batch)
            rule = _Rule()
        elif data.edge_weight is None:
            rule = _Rule(center=rule.center)
            weight, time, measure = rule.weigh(graph, batch, measure=None)
        else:
            weight, time, measure = _weigh_as_stored(data, graph, order, batch, rule.center)
        return cls(pos, graph.edges, weight, time, measure, batch, rule)

    def to_data(self) -> Data:
        """A PyG ``Data`` with this kernel's attributes, which ``from_data`` restores."""
        from torch_geometric.data import Data

        names = "pos", "edge_index", "edge_weight", "diffusion_time", "measure", "batch"
        rule = json.dumps({**asdict(self._rule), "backend": "auto"})
        data = Data(**{name: getattr(self, name) for name in names}, diffusion_rule=rule)
        if self.pos.shape[1] == 0:
            data.pos = None
            data.num_nodes = len(self.pos)
        return data

    def __repr__(self) -> str:
        return f"MarkovKernel(pos={list(self.pos.shape)}, edges={self.edge_index.shape[1]})"

    @full_precision
    def gamma(self, f: Array, h: Array | None = None) -> Tensor:
        """Γ(f, h) at the data: ``[N, F]`` and ``[N, H]`` give ``[N, F, H]``.

        A single function ``[N]`` contributes no axis. ``h`` defaults to ``f``.
        """
        points = len(self.pos)
        first = as_rows(f, "f", points).to(self.pos.device)
        second = first if h is None else as_rows(h, "h", points).to(self.pos.device)
        check_size((*first.shape, *second.shape[1:]), "Γ(f, h)", "Pass fewer functions at once")
        dtype = torch.promote_types(first.dtype, second.dtype)
        left = first.reshape(points, -1).to(dtype)
        right = second.reshape(points, -1).to(dtype)
        weight = self.edge_weight.to(dtype)
        time = self.diffusion_time.to(dtype)
        result = carre_du_champ(
            self.edge_index, weight, time, (left, left), (right, right), self._rule.center
        )
        return result.reshape(points, *first.shape[1:], *second.shape[1:])

    @full_precision
    def cometric(self, y: Array | None = None, batch: Array | None = None) -> Cometric:
        """Γ of the coordinates at any points ``y`` ``[M, D]``; by default at the data.

        ``batch`` gives each query's cloud. A query with no neighbour in the radius gets Γ = 0.
        """
        graph = Bipartite(self.edge_index, self.pos, self.pos)
        weight, time = self.edge_weight, self.diffusion_time
        dtype = self.pos.dtype
        if y is not None:
            query = as_points(y, "y", self.pos.shape[1]).to(self.pos.device)
            clouds = as_batch(batch, "batch", query)
            dtype = query.dtype
            if not self._can_reuse_edges(query, clouds):
                x = self.pos.to(torch.promote_types(self.pos.dtype, dtype))
                graph = self._rule.find_neighbors(x, self.batch, query.to(x), clouds)
                weight, time, _ = self._rule.weigh(graph, clouds, self.measure.to(x))

        center = self._rule.center
        if graph.prefers_dense():
            coordinates = graph.x, graph.y
            dense = carre_du_champ(graph.edges, weight, time, coordinates, coordinates, center)
            return Cometric.from_dense(dense.to(dtype))
        origin = centers(graph.edges, weight, graph.x, graph.y, center)
        rate = weight * graph.at_target(0.5 / time)
        return Cometric(step_factor(graph.edges, rate, graph.x, origin).to(dtype))

    def _can_reuse_edges(self, query: Tensor, clouds: Tensor | None) -> bool:
        """Whether the queries are the data, so that the stored kernel gives Γ and its gradient."""
        if clouds is not None and (self.batch is None or not torch.equal(clouds, self.batch)):
            return False
        if query is self.pos:
            return True
        if query.requires_grad or self.pos.requires_grad:
            return False
        return query.dtype == self.pos.dtype and torch.equal(query, self.pos)


def _weigh_without_coordinates(
    data: Data, graph: Bipartite, order: Tensor, batch: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, times and uniform measure of a graph with no ``pos``.

    ``order`` takes the edges of ``data`` to those of ``graph``.
    """
    if data.edge_weight is None:
        weight = graph.x.new_ones(len(order))
    else:
        weight = _stored_values(data, "edge_weight", len(order), allow_zero=True).to(graph.x)[order]
    degree = graph.sum(weight)
    if "diffusion_time" in data:
        time = _stored_values(data, "diffusion_time", len(graph.x)).to(graph.x)
    else:
        time = 1 / torch.where(degree > 0, degree, 1)
    measure = bandwidth.cloud_shares(torch.zeros_like(degree), batch)
    return graph.normalized(weight), time, measure


def _weigh_as_stored(
    data: Data, graph: Bipartite, order: Tensor, batch: Tensor | None, center: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised weights of ``data``, with its times and measure, or else estimates of them."""
    pos = graph.x
    stored_weight = _stored_values(data, "edge_weight", len(order), allow_zero=True)
    weight = graph.normalized(stored_weight.to(pos)[order])
    if "diffusion_time" in data:
        time = _stored_values(data, "diffusion_time", len(pos)).to(pos)
    else:
        length2 = graph.squared_lengths()
        dim = bandwidth.local_dimension(graph, weight, length2, center)
        time = bandwidth.calibrated_time(graph, weight, length2, dim, center, batch)
    if "measure" in data:
        measure = _stored_values(data, "measure", len(pos)).to(pos)
    else:
        _, _, measure = _Rule(center=center).weigh(graph, batch, measure=None)
    return weight, time, measure


def _stored_rule(data: Data) -> _Rule:
    """The options that ``to_data`` stored. A ``Batch`` holds a list of them, which must agree."""
    stored = getattr(data, "diffusion_rule", "{}")
    rules = {stored} if isinstance(stored, str) else set(stored)
    if len(rules) > 1:
        raise InputError("This batch mixes kernels with different options; batch like with like.")
    return _Rule(**json.loads(rules.pop()))


def _stored_values(data: Data, name: str, rows: int, *, allow_zero: bool = False) -> Tensor:
    """The attribute ``name`` of ``data``, checked to be ``rows`` positive numbers."""
    values = as_rows(data[name], f"data.{name}", rows)
    is_invalid = values < 0 if allow_zero else values <= 0
    if values.dim() != 1 or bool(is_invalid.any()):
        kind = "non-negative" if allow_zero else "positive"
        raise InputError(f"data.{name} must be {rows} {kind} numbers in one dimension.")
    return values
