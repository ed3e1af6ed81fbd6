"""The base classes of the transforms.

``Transform`` gives a ``repr`` with every option, and errors that name the sample.
``CloudTransform`` computes features graph by graph, so that it also works on a whole ``Batch``.
``GeometryTransform`` does so from each graph's points, faces or edges.
"""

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
from pyg_diffgeo._threads import single_threaded
from pyg_diffgeo.errors import DiffGeoError, InputError
from pyg_diffgeo.transforms._samples import sample_of

_MAX_SINGLE_THREAD_POINTS = 1000  # for a smaller sample, waking threads costs more than it saves


class Transform(BaseTransform):
    """A transform whose ``repr`` shows each argument of ``__init__``.

    PyG compares that text with the one stored in a processed dataset, to notice a change of
    options. So a subclass must keep each argument as an attribute of the same name.
    """

    _needs_pos = False  # if not, a graph with edges and no coordinates is accepted too
    # Options that the repr leaves out while they are False, so that PyG still accepts a dataset
    # that was processed before they existed.
    _omitted_if_false: tuple[str, ...] = ()

    def __repr__(self) -> str:
        arguments = []
        for name in inspect.signature(type(self)).parameters:
            text = self._argument_repr(name)
            if not (name in self._omitted_if_false and text == "False"):
                arguments.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _argument_repr(self, name: str) -> str:
        return repr(getattr(self, name))

    def __call__(self, data: Data) -> Data:
        with _error_context(f"{type(self).__name__} failed on {_describe_sample(data)}"):
            self._check_has_geometry(data)
            return super().__call__(data)

    def _check_has_geometry(self, data: Data) -> None:
        if getattr(data, "pos", None) is not None:
            return
        no_pos = "It has no coordinates in data.pos, shape [nodes, D]"
        if self._needs_pos:
            raise InputError(f"{no_pos}.")
        if "edge_index" not in data:
            raise InputError(f"{no_pos}, and no edges in data.edge_index.")


def _describe_sample(data: Data) -> str:
    """A loader may shuffle its samples, so only a sample's own attributes can say which it is."""
    for key in ("name", "idx"):
        if key in data:
            return f"the sample with {key} {data[key]}"
    return "a sample"


@contextmanager
def _error_context(where: str) -> Iterator[None]:
    """Put ``where`` before the message of any of this package's errors."""
    try:
        yield
    except DiffGeoError as error:
        raise type(error)(f"{where}. {error}") from None


def set_attribute(
    data: Data, name: str, value: Any, sizes: Tensor | None, increments: Tensor | None = None
) -> None:
    """Set ``data[name]``, in a way that lets a ``Batch`` still be split into its graphs.

    Args:
        sizes: how many of the value's entries belong to each graph, or None for a single graph.
        increments: what batching has added to each graph's entries, as it does to ``edge_index``.
    """
    data[name] = value
    if sizes is None or not hasattr(data, "_slice_dict"):
        return
    if increments is None:
        increments = torch.zeros_like(sizes)
    starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    # New dictionaries, since a transform's shallow copy shares the old ones with the caller.
    data._slice_dict = {**data._slice_dict, name: starts.cpu()}
    data._inc_dict = {**data._inc_dict, name: increments.cpu()}


@dataclass(frozen=True)
class Features:
    """The attributes that a transform adds to one graph, by name.

    Attributes:
        nodes: those with a row for each node.
        graph: those of the whole graph. They get a leading axis, with one row for each graph.
        invariants: the names of the node attributes that rigid motions do not change.
        edges: those with a row for each edge.
        lists: those of any length, which a batch joins end to end.
    """

    nodes: dict[str, Tensor] = field(default_factory=dict)
    graph: dict[str, Tensor] = field(default_factory=dict)
    invariants: tuple[str, ...] = ()
    edges: dict[str, Tensor] = field(default_factory=dict)
    lists: dict[str, Tensor] = field(default_factory=dict)


class CloudTransform(Transform):
    """Adds features of each cloud's points. With ``cat``, the invariant ones join ``data.x``."""

    cat = False

    def features(self, pos: Tensor) -> Features:
        """The features of one cloud, ``[N, D]``."""
        raise NotImplementedError

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        """The features of the graph in ``data`` that has the nodes ``rows``."""
        return self.features(as_points(data.pos[rows], "data.pos"))

    def forward(self, data: Data) -> Data:
        pos = points_of(data) if data.pos is None else data.pos
        batch = as_batch(data.batch, "data.batch", pos)
        if batch is None:
            sizes = None
            per_graph = [self.features_in(data, slice(None))]
        else:
            sizes = torch.bincount(batch)
            per_graph = []
            for number, rows in enumerate(batch.argsort(stable=True).split(sizes.tolist())):
                with _error_context(f"The fault is in graph {number} of the batch"):
                    per_graph.append(self.features_in(data, rows))

        _set_grouped(data, [features.nodes for features in per_graph], batch)
        if per_graph[0].edges:
            edge_batch = None if batch is None else batch[data.edge_index[1]]
            _set_grouped(data, [features.edges for features in per_graph], edge_batch)
        for name in per_graph[0].lists:
            lists = [features.lists[name] for features in per_graph]
            lengths = None if sizes is None else sizes.new_tensor([len(x) for x in lists])
            set_attribute(data, name, torch.cat(lists), lengths)
        for name in per_graph[0].graph:  # as rows, since batching would join vectors end to end
            stacked = torch.stack([features.graph[name] for features in per_graph])
            set_attribute(data, name, stacked, None if sizes is None else torch.ones_like(sizes))

        if self.cat and per_graph[0].invariants:
            columns = [data[name] for name in per_graph[0].invariants]
            if data.x is not None:
                columns.insert(0, data.x)
            x = torch.cat([column.reshape(len(pos), -1) for column in columns], 1)
            set_attribute(data, "x", x, sizes)
        return data


def _set_grouped(data: Data, per_graph: list[dict[str, Tensor]], batch: Tensor | None) -> None:
    """Set attributes of nodes or edges from each graph's values. ``batch`` gives their graphs."""
    sizes = None if batch is None else batch.bincount(minlength=len(per_graph))
    original_order = slice(None) if batch is None else batch.argsort(stable=True).argsort()
    for name in per_graph[0]:
        values = torch.cat([attributes[name] for attributes in per_graph])
        set_attribute(data, name, values[original_order], sizes)


class GeometryTransform(CloudTransform):
    """Adds features of each sample's ``Geometry``: that of its faces, its points or its edges."""

    dim: int | None = None
    k: int | None = None
    keep_edges = False

    def _set_geometry_options(self, dim: int | None, k: int | None, keep_edges: bool) -> None:
        self.dim = None if dim is None else as_count(dim, "dim")
        self.k = None if k is None else as_count(k, "k")
        self.keep_edges = keep_edges

    def features(self, pos: Tensor) -> Features:
        return self._sample_features(Data(pos=pos), pos)

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        sample = sample_of(data, rows, keep_edges=self.keep_edges)
        pos = points_of(sample)
        with single_threaded() if len(pos) <= _MAX_SINGLE_THREAD_POINTS else nullcontext():
            return self._sample_features(sample, pos)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        """The features of one sample. ``pos`` is ``[N, D]``, with D = 0 for a bare graph."""
        raise NotImplementedError
