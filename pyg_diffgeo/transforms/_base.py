"""What the transforms share: a full ``repr``, errors that name the sample, and whole batches."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_diffgeo._inputs import as_batch, as_points, points_of
from pyg_diffgeo._options import as_count
from pyg_diffgeo._threads import alone
from pyg_diffgeo.cloud.space import warn_if_tracked
from pyg_diffgeo.errors import DiffGeoError, InputError
from pyg_diffgeo.geometry import Geometry

_SMALL = 1000  # points


class Transform(BaseTransform):
    """Each argument of ``__init__`` is kept under its own name, so that ``repr`` shows it."""

    _takes_graphs = True  # with no coordinates

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        return (
            f"{type(self).__name__}({', '.join(f'{name}={self._shown(name)}' for name in names)})"
        )

    def _shown(self, name: str) -> str:
        return repr(getattr(self, name))

    def __call__(self, data: Data) -> Data:
        # A loader may shuffle its samples, so only the sample's own attributes can say which it is.
        labels = (f"the sample with {key} {data[key]}" for key in ("name", "idx") if key in data)
        with blaming(f"{type(self).__name__} failed on {next(labels, 'a sample')}"):
            if getattr(data, "pos", None) is None and not (
                self._takes_graphs and "edge_index" in data
            ):
                edges = ", and no edges in data.edge_index" * self._takes_graphs
                raise InputError(f"It has no coordinates in data.pos, shape [nodes, D]{edges}.")
            return super().__call__(data)


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Put ``where`` before the message of a refusal."""
    try:
        yield
    except DiffGeoError as error:
        raise type(error)(f"{where}. {error}") from None


def put(
    data: Data, name: str, value: Any, sizes: Tensor | None, shift: Tensor | None = None
) -> None:
    """Set an attribute. A ``Batch`` also learns each graph's share, so that it can be split."""
    data[name] = value
    if sizes is not None and hasattr(data, "_slice_dict"):
        starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0)).cpu()
        data._slice_dict = {**data._slice_dict, name: starts}
        data._inc_dict = {**data._inc_dict, name: (0 * sizes if shift is None else shift).cpu()}


@dataclass(frozen=True)
class Features:
    """Attributes of one cloud by name, and those of them that rigid motions do not change."""

    nodes: dict[str, Tensor] = field(default_factory=dict)
    graph: dict[str, Tensor] = field(default_factory=dict)
    invariants: tuple[str, ...] = ()
    edges: dict[str, Tensor] = field(default_factory=dict)
    lists: dict[str, Tensor] = field(default_factory=dict)  # of any length, joined end to end


class CloudTransform(Transform):
    """Adds features of each cloud's points. With ``cat``, the invariant ones join ``data.x``."""

    cat = False

    def features(self, pos: Tensor) -> Features:
        raise NotImplementedError

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        """Of the graph that has these nodes."""
        return self.features(as_points(data.pos[rows], "data.pos"))

    def forward(self, data: Data) -> Data:
        pos = points_of(data) if data.pos is None else data.pos
        batch = as_batch(data.batch, "data.batch", pos)
        sizes = None if batch is None else torch.bincount(batch)
        if batch is None or sizes is None:
            found, back = [self.features_in(data, slice(None))], slice(None)
        else:
            order, found = batch.argsort(stable=True), []
            for number, rows in enumerate(order.split(sizes.tolist())):
                with blaming(f"The fault is in graph {number} of the batch"):
                    found.append(self.features_in(data, rows))
            back = order.argsort()  # type: ignore[assignment]
        for name in found[0].nodes:
            put(data, name, torch.cat([part.nodes[name] for part in found])[back], sizes)
        for name in found[0].edges:
            owner = None if batch is None else batch[data.edge_index[1]]
            values = torch.cat([part.edges[name] for part in found])
            values = values if owner is None else values[owner.argsort(stable=True).argsort()]
            put(data, name, values, None if owner is None else owner.bincount(minlength=len(found)))
        for name in found[0].lists:
            lists = [part.lists[name] for part in found]
            put(
                data,
                name,
                torch.cat(lists),
                None if sizes is None else sizes.new_tensor([*map(len, lists)]),
            )
        for name in found[0].graph:  # as rows, since batching would join plain vectors end to end
            stacked = torch.stack([part.graph[name] for part in found])
            put(data, name, stacked, None if sizes is None else sizes**0)
        if self.cat and found[0].invariants:
            parts = [data[name] for name in found[0].invariants]
            parts = parts if data.x is None else [data.x, *parts]
            parts = [part.reshape(len(pos), -1) for part in parts]
            put(data, "x", torch.cat(parts, 1), sizes)
        return data


class GeometryTransform(CloudTransform):
    """Adds features of each sample's ``Geometry``: that of its faces, its points or its edges."""

    dim: int | None = None
    k: int | None = None
    keep_edges = False

    def _choose(self, dim: int | None, k: int | None, keep_edges: bool) -> None:
        self.dim = None if dim is None else as_count(dim, "dim")
        self.k, self.keep_edges = None if k is None else as_count(k, "k"), keep_edges

    def features(self, pos: Tensor) -> Features:
        return self._of(Data(pos=pos), pos)

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        sample = sample_of(data, rows, self.keep_edges)
        pos = points_of(sample)
        with alone() if len(pos) <= _SMALL else nullcontext():
            return self._of(sample, pos)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        raise NotImplementedError


def sample_of(data: Data, rows: Tensor | slice, keep_edges: bool) -> Data:
    """What the geometry of these nodes is made from, with the nodes numbered from 0."""
    if keep_edges and data.edge_index is None:
        raise InputError("keep_edges needs data.edge_index. Add edges first, or leave it out.")
    pos = None if data.pos is None else as_points(data.pos[rows], "data.pos")
    meshed = pos is not None and getattr(data, "face", None) is not None and not keep_edges
    if not meshed and not keep_edges and pos is not None:
        return Data(pos=pos)
    name, nodes = "face" if meshed else "edge_index", len(points_of(data))
    cells, own = data[name], slice(None)
    if isinstance(rows, Tensor):
        place = cells.new_full((nodes,), -1).index_copy(0, rows, torch.arange(len(rows)).to(cells))
        own = place[cells[-1].clamp(0, nodes - 1)] >= 0
        cells = torch.where((cells >= 0) & (cells < nodes), place[cells.clamp(0, nodes - 1)], -1)[
            :, own
        ]
    sample = Data(pos=pos, num_nodes=len(points_of(data)[rows]), **{name: cells})
    if not meshed and data.edge_weight is not None:
        sample.edge_weight = data.edge_weight[own]
        for key in ("diffusion_time", "measure"):
            sample[key] = data[key][rows] if key in data else None
    return sample


_last: list[tuple[dict[str, Any], Geometry]] = []


def geometry_of(sample: Data, dim: int | None, k: int | None) -> Geometry | None:
    """None for a single distinct point. The last one is kept, for the next step in ``Compose``."""
    if (
        sample.pos is not None
        and "face" not in sample
        and bool((sample.pos == sample.pos[0]).all())
    ):
        return None
    warn_if_tracked(sample.pos)
    key = sample.to_dict() | {"dim": dim, "k": k}
    for known, geometry in _last:
        if known.keys() == key.keys() and all(_same(known[name], key[name]) for name in key):
            return geometry
    sample = sample.clone().detach()
    if "face" in sample or "edge_index" in sample:
        geometry = Geometry.from_data(sample, dim=dim)
    else:
        geometry = Geometry.from_points(sample.pos, dim=dim, k=k)
    _last[:] = [(sample.to_dict() | {"dim": dim, "k": k}, geometry)]
    return geometry


def _same(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor):
        return a == b
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)


def padded(values: Tensor, width: int, axis: int = -1) -> Tensor:
    """Cut, or filled with zeros, to a fixed width, so that all samples fit in one batch."""
    moved = values.movedim(axis, -1)[..., :width]
    return (
        torch.nn.functional.pad(moved, (0, width - moved.shape[-1])).movedim(-1, axis).contiguous()
    )


def mask(count: int, width: int, like: Tensor) -> Tensor:
    return torch.arange(width, device=like.device) < count
