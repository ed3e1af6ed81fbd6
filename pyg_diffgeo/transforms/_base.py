"""What the transforms share: a full ``repr``, errors that name the sample, and whole batches."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_diffgeo._inputs import as_batch, as_points
from pyg_diffgeo.errors import DiffGeoError, InputError
from pyg_diffgeo.geometry import Geometry


class Transform(BaseTransform):
    """Each argument of ``__init__`` is kept under its own name, so that ``repr`` shows it."""

    _calls = 0

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        return (
            f"{type(self).__name__}({', '.join(f'{name}={self._shown(name)}' for name in names)})"
        )

    def _shown(self, name: str) -> str:
        return repr(getattr(self, name))

    def __call__(self, data: Data) -> Data:
        label = next((f" ({key} {data[key]})" for key in ("name", "idx") if key in data), "")
        where = f"{type(self).__name__} failed on sample {self._calls}{label}, counting from 0"
        self._calls += 1
        with blaming(where):
            if getattr(data, "pos", None) is None:
                raise InputError("It has no coordinates in data.pos, shape [nodes, D].")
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


class CloudTransform(Transform):
    """Adds features of each cloud's points. With ``cat``, the invariant ones join ``data.x``."""

    cat = False

    def features(self, pos: Tensor) -> Features:
        raise NotImplementedError

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        """Of the graph that has these nodes."""
        return self.features(as_points(data.pos[rows], "data.pos"))

    def forward(self, data: Data) -> Data:
        batch = as_batch(data.batch, "data.batch", data.pos)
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
        for name in found[0].graph:  # as rows, since batching would join plain vectors end to end
            stacked = torch.stack([part.graph[name] for part in found])
            put(data, name, stacked, None if sizes is None else sizes**0)
        if self.cat and found[0].invariants:
            parts = [data[name] for name in found[0].invariants]
            parts = parts if data.x is None else [data.x, *parts]
            parts = [part.reshape(len(data.pos), -1) for part in parts]
            put(data, "x", torch.cat(parts, 1), sizes)
        return data


_last: list[tuple[Tensor, int | None, Geometry]] = []


def geometry_of(pos: Tensor, dim: int | None) -> Geometry | None:
    """None for a single distinct point. The last one is kept, for the next step in ``Compose``."""
    if bool((pos == pos[0]).all()):
        return None
    for known, known_dim, geometry in _last:
        if (known_dim, known.dtype, known.device) == (dim, pos.dtype, pos.device) and torch.equal(
            known, pos
        ):
            return geometry
    pos = pos.detach().clone()
    geometry = Geometry.from_points(pos, dim=dim)
    _last[:] = [(pos, dim, geometry)]
    return geometry


def padded(values: Tensor, width: int, axis: int = -1) -> Tensor:
    """Cut, or filled with zeros, to a fixed width, so that all samples fit in one batch."""
    moved = values.movedim(axis, -1)[..., :width]
    return (
        torch.nn.functional.pad(moved, (0, width - moved.shape[-1])).movedim(-1, axis).contiguous()
    )


def mask(count: int, width: int, like: Tensor) -> Tensor:
    return torch.arange(width, device=like.device) < count
