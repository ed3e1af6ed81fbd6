"""What ``AddOperators`` left in a ``Data`` or a ``Batch``, assembled on first use."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn.spectral import _motion
from pyg_diffgeo.nn.spectral._rows import Rows
from pyg_diffgeo.nn.spectral._sparse import Matrix

_SPATIAL = ("gradient", "projector", "flux", "harmonic", "whitney", "load", "operator")
_OF_NODES = ("volume", "eigenvectors", "projector", "operator_normal")


class Components(NamedTuple):
    """The connected components of all shapes, numbered through the batch."""

    owner: Tensor  # [N], of each node
    values: Tensor  # [components, count]
    vectors: Tensor  # [N, count]
    time_unit: Tensor  # [components]
    shape: Tensor  # [components], the one that each belongs to


class Stored:
    """The tensors by name, as they are for the points that the data now has.

    Matrices act on sites: the points that the geometry tells apart, as a rule all of them.
    """

    def __init__(self, data: Any) -> None:
        self.data = data
        self._made: dict[Any, Any] = {}
        self.motion: _motion.Motion | None = None
        self.sites = self.rows("conductance")
        self.merged = len(self.sites.owner) < len(self["site"])
        self.nodes = self._checked_nodes()
        self.motion = self._motion()
        if self.motion is not None:
            self._made.clear()

    def has(self, name: str) -> bool:
        return isinstance(getattr(self.data, name, None), Tensor)

    def __getitem__(self, name: str) -> Tensor:
        if not self.has(name):
            raise self._missing(name.split("_")[0])
        value, motion = getattr(self.data, name), self.motion
        if motion is None:
            return value
        return self.kept(name, lambda: motion.moved(name, value, lambda: self._counts(name)))

    def _missing(self, kind: str) -> InputError:
        if self.has("site") and not self.has("projector") and kind.startswith(_SPATIAL):
            return InputError("This layer needs AddOperators on data with positions in data.pos.")
        options = ""
        if kind[-1].isdigit() or kind in ("flux", "harmonic"):
            options = "forms=[2]" if kind[-1] in "23" else "forms=[1]"
        return InputError(
            f"This layer needs the operator {kind!r}. Add pyg_diffgeo.transforms.AddOperators"
            f"({options}) to the dataset's transforms, and give the layer that Data or Batch."
        )

    def _counts(self, name: str) -> Tensor:
        """How many of the tensor's rows each shape has."""
        of_nodes = self.nodes.owner.bincount()
        if name in _OF_NODES:
            return of_nodes
        if name.startswith("component_"):
            counts = self["component_count"]
            return (of_nodes if name.endswith("vectors") else counts) * (counts > 1)
        if name.startswith("eigenforms"):
            return self[f"mass{name[-1]}_size"][:, 0]
        if name.endswith("_values"):
            return self[name.replace("_values", "_size")][:, 2]
        return torch.ones_like(of_nodes)

    def _checked_nodes(self) -> Rows:
        """Their layout, if they are those that ``AddOperators`` saw, in that order."""
        site, batch = self["site"], getattr(self.data, "batch", None)
        counts = site.new_tensor([len(site)]) if batch is None else batch.bincount()
        nodes = Rows.of(counts)
        number = torch.arange(len(nodes.owner), device=site.device) - nodes.start
        is_same = self.data.num_nodes == len(site) == len(number) >= len(self.sites.owner)
        if self.has("operator_node"):
            is_same &= torch.equal(counts, self["operator_rows"])
            is_same &= torch.equal(number, self["operator_node"].long())
        elif not self.merged:
            is_same &= torch.equal(number, site)
        if not is_same:
            raise InputError(
                "The nodes changed after AddOperators, as FixedPoints, SamplePoints and subgraph "
                "change them. Apply such steps first, and AddOperators after them."
            )
        return nodes

    @torch.no_grad()
    def _motion(self) -> _motion.Motion | None:
        if not (self.has("pos") and self.has("projector")):
            return None
        pos = self["pos"].detach()
        with torch.autocast(pos.device.type, enabled=False):
            if self.has("operator_pos"):
                old, dim = self["operator_pos"], self["operator_dim"]
                return _motion.from_points(old, pos, self.nodes, dim)
            slopes = self.at_nodes(self.matrix("gradient").each(self.at_sites(pos.double())))
            return _motion.from_gradients(slopes.movedim(0, 1), self["projector"], self.nodes)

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

        return self.kept(("matrix", name), make)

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

    @property
    def components(self) -> Components:
        """Shapes that have several store their eigenpairs apart, and the others need not."""
        return self.kept("components", self._components)

    def _components(self) -> Components:
        values, vectors, unit = self["eigenvalues"], self["eigenvectors"], self["time_unit"]
        is_current = self.has("component_time_unit")  # which AddOperators alone sets
        if not is_current:
            self._warn_if_constant()
        if not is_current or len(self["component_time_unit"]) == 0:
            shapes = torch.arange(len(unit), device=unit.device)
            return Components(self.nodes.owner, values, vectors, unit, shapes)
        counts = self["component_count"]
        shape, is_split = torch.repeat_interleave(counts), counts > 1
        return Components(
            owner=self["component"] + (counts.cumsum(0) - counts)[self.nodes.owner],
            values=values[shape].index_put((is_split[shape],), self["component_eigenvalues"]),
            vectors=vectors.index_put(
                (is_split[self.nodes.owner],), self["component_eigenvectors"]
            ),
            time_unit=unit[shape].index_put((is_split[shape],), self["component_time_unit"]),
            shape=shape,
        )

    def _warn_if_constant(self) -> None:
        """Of datasets that an earlier release processed."""
        values = self["eigenvalues"]
        if values.shape[1] > 1 and bool((values.amax(1) == 0).any()):
            warnings.warn(
                "A shape has so many components that its stored eigenvalues are all 0, and tell "
                "nothing. Process the dataset again: AddOperators gives each component its own.",
                DiffGeoWarning,
                stacklevel=2,
            )

    @property
    def node_time_unit(self) -> Tensor:
        """That of each node's component, ``[N]``."""
        return self.components.time_unit[self.components.owner]

    @property
    def site_time_unit(self) -> Tensor:
        """That of each site's component, ``[n]``."""
        unit = self.node_time_unit
        return unit.new_empty(len(self.sites.owner)).index_copy(0, self.site, unit)

    def at_sites(self, x: Tensor) -> Tensor:
        """The mean over the nodes of each, of ``[..., N, C]``."""
        if not self.merged:
            return x
        total = x.new_zeros(*x.shape[:-2], len(self.sites.owner), x.shape[-1])
        return total.index_add(-2, self.site, x * self["volume"][:, None].to(x)) / self.mass.to(x)

    def at_nodes(self, x: Tensor) -> Tensor:
        return x.index_select(-2, self.site) if self.merged else x
