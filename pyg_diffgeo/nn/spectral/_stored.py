"""What ``AddOperators`` left in a ``Data`` or a ``Batch``, assembled on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn.spectral._sparse import Matrix


@dataclass(frozen=True)
class Rows:
    """Rows that belong to the shapes in turn, and their layout as ``[shapes, most, ...]``."""

    owner: Tensor
    start: Tensor
    slot: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, counts: Tensor) -> "Rows":
        owner, start, most = (
            torch.repeat_interleave(counts),
            counts.cumsum(0) - counts,
            int(counts.max()),
        )
        slot = torch.arange(len(owner), device=counts.device) - start[owner] + owner * most
        return cls(owner, start[owner], slot, (len(counts), most))

    def padded(self, x: Tensor) -> Tensor:
        if len(x) < (total := self.shape[0] * self.shape[1]):
            x = x.new_zeros(total, *x.shape[1:]).index_copy(0, self.slot, x)
        return x.unflatten(0, self.shape)

    def packed(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x if len(x) == len(self.slot) else x.index_select(0, self.slot)


class Stored:
    """Matrices act on sites: the points that the geometry tells apart, as a rule all of them."""

    def __init__(self, data: Any) -> None:
        self.data, self._made = data, {}  # type: ignore[var-annotated]
        shapes, batch = len(self["conductance_size"]), getattr(data, "batch", None)
        if data.num_nodes != len(self["site"]) or len(self["site"]) < len(self["site_anchor"]):
            raise InputError("The nodes changed after AddOperators. Apply that transform last.")
        counts = self["site"].new_tensor([len(self["site"])])
        self.nodes = Rows.of(counts if batch is None else batch.bincount(minlength=shapes))
        self.sites = self.rows("conductance")
        self.merged = len(self.sites.owner) < len(self.nodes.owner)

    def __getitem__(self, name: str) -> Tensor:
        value = getattr(self.data, name, None)
        if isinstance(value, Tensor):
            return value
        kind, known = name.split("_")[0], getattr(self.data, "site", None) is not None
        if known and getattr(self.data, "projector", None) is None and kind[:4] in _SPATIAL:
            raise InputError("This layer needs AddOperators on data with positions in data.pos.")
        degree = min(int(kind[-1]), 2) if kind[-1].isdigit() else int(kind in ("flux", "harmonic"))
        options = f"forms=[{max(degree, 1)}]" * (degree > 0 or kind[-1] == "0")
        raise InputError(
            f"This layer needs the operator {kind!r}. Add pyg_diffgeo.transforms.AddOperators"
            f"({options}) to the dataset's transforms, and give the layer that Data or Batch."
        )

    def kept(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made and transformed():  # its tensors would not outlive the transform
            return make()
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def rows(self, name: str) -> Rows:
        return self.kept(("rows", name), lambda: Rows.of(self[f"{name}_size"][:, 0]))

    def matrix(self, name: str) -> Matrix:
        def make() -> Matrix:
            size, entries = self[f"{name}_size"], self[f"{name}_entries"]
            if int(size[:, 2].sum()) != len(entries):
                raise InputError("The edges changed after AddOperators. Apply that transform last.")
            start, owner = size.cumsum(0) - size, torch.repeat_interleave(size[:, 2])
            row, column = (
                entries[:, axis] + start[:, axis].index_select(0, owner) for axis in (0, 1)
            )
            return Matrix(row, column, self[f"{name}_values"], tuple(size.sum(0).tolist()[:2]))

        return self.kept(name, make)

    @property
    def stiffness(self) -> Matrix:
        """Its diagonal is summed in float64, so that constants stay harmonic."""

        def make() -> Matrix:
            links, own = (
                self.matrix("conductance"),
                torch.arange(len(self.sites.owner)).to(self.site),
            )
            values = links.values.double()
            total = values.new_zeros(len(own), 1).index_add(0, links.row, values)
            row, order = torch.cat([links.row, own]).sort(stable=True)
            return Matrix(
                row,
                torch.cat([links.column, own])[order],
                torch.cat([-values, total])[order],
                links.shape,
            )

        return self.kept("stiffness", make)

    @property
    def site(self) -> Tensor:
        """Of each node."""
        counts = self["conductance_size"][:, 0]
        return self.kept(
            "site", lambda: self["site"] + (counts.cumsum(0) - counts)[self.nodes.owner]
        )

    @property
    def mass(self) -> Tensor:
        """Of each site, ``[n, 1]``."""
        volume = self["volume"][:, None]
        return volume.new_zeros(len(self.sites.owner), 1).index_add(0, self.site, volume)

    def at_sites(self, x: Tensor) -> Tensor:
        """The mean over the nodes of each, of ``[..., N, C]``."""
        if not self.merged:
            return x
        total = x.new_zeros(*x.shape[:-2], len(self.sites.owner), x.shape[-1])
        return total.index_add(-2, self.site, x * self["volume"][:, None].to(x)) / self.mass.to(x)

    def at_nodes(self, x: Tensor) -> Tensor:
        return x.index_select(-2, self.site) if self.merged else x


_SPATIAL = ("grad", "proj", "flux", "harm", "whit", "load")
