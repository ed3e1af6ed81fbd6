"""Reads the tensors that ``AddOperators`` put in a ``Data`` or ``Batch``, and assembles matrices.

A sparse matrix ``name`` is stored as three plain tensors, which PyG can batch: ``name_entries``
(row and column within the shape), ``name_values``, and ``name_size`` (each shape's numbers of rows,
columns and entries).
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn.spectral import _similarity
from pyg_diffgeo.nn.spectral._layout import BatchLayout
from pyg_diffgeo.nn.spectral._sparse import SparseMatrix

# The prefixes of the tensors that only data with positions has.
_SPATIAL_PREFIXES = ("gradient", "projector", "flux", "harmonic", "whitney", "load", "operator")
_NODE_TENSORS = ("volume", "eigenvectors", "projector", "operator_normal")  # a row for each node


class Components(NamedTuple):
    """The connected components of all shapes, numbered through the batch, with their eigenpairs."""

    label: Tensor  # [N], the component of each node
    values: Tensor  # [components, modes]
    vectors: Tensor  # [N, modes]
    time_unit: Tensor  # [components]
    shape: Tensor  # [components], the shape that each belongs to


class StoredOperators:
    """The stored tensors by name, transformed to match the positions that the data has now.

    Matrices act on *sites*: the points that the geometry tells apart. As a rule each node is a site
    of its own, but several nodes may be merged into one.

    Attributes:
        nodes: the layout of the nodes in the batch.
        sites: the layout of the sites in the batch.
        merged: whether there are fewer sites than nodes.
        similarity: how the points have moved since ``AddOperators``, or None if they have not.
    """

    def __init__(self, data: Any) -> None:
        self.data = data
        self._cache: dict[Any, Any] = {}
        self.similarity: _similarity.Similarity | None = None
        self.sites = self.row_layout("conductance")
        self.merged = len(self.sites.batch) < len(self["site"])
        self.nodes = self._checked_nodes()
        self.similarity = self._find_similarity()
        if self.similarity is not None:
            self._cache.clear()  # it holds matrices for the old positions

    def has(self, name: str) -> bool:
        return isinstance(getattr(self.data, name, None), Tensor)

    def __getitem__(self, name: str) -> Tensor:
        if not self.has(name):
            raise self._missing_error(name.split("_")[0])
        value = getattr(self.data, name)
        similarity = self.similarity
        if similarity is None:
            return value
        return self.cached(
            name, lambda: similarity.apply(name, value, lambda: self._row_counts(name))
        )

    def _missing_error(self, kind: str) -> InputError:
        if self.has("site") and not self.has("projector") and kind.startswith(_SPATIAL_PREFIXES):
            return InputError("This layer needs AddOperators on data with positions in data.pos.")
        options = ""
        if kind[-1].isdigit() or kind in ("flux", "harmonic"):
            options = "forms=[2]" if kind[-1] in "23" else "forms=[1]"
        return InputError(
            f"This layer needs the operator {kind!r}. Add pyg_diffgeo.transforms.AddOperators"
            f"({options}) to the dataset's transforms, and give the layer that Data or Batch."
        )

    def _row_counts(self, name: str) -> Tensor:
        """Return how many rows of the tensor ``name`` each shape has."""
        node_counts = self.nodes.batch.bincount()
        if name in _NODE_TENSORS:
            return node_counts
        if name.startswith("component_"):
            counts = self["component_count"]
            rows = node_counts if name.endswith("vectors") else counts
            return rows.where(counts > 1, 0)  # a connected shape stores none
        if name.startswith("eigenforms"):
            return self[f"mass{name[-1]}_size"][:, 0]
        if name.endswith("_values"):
            return self[name.replace("_values", "_size")][:, 2]
        return torch.ones_like(node_counts)

    def _checked_nodes(self) -> BatchLayout:
        """Return the nodes' layout, if they are those that ``AddOperators`` saw, in that order."""
        site = self["site"]
        batch = getattr(self.data, "batch", None)
        counts = site.new_tensor([len(site)]) if batch is None else batch.bincount()
        nodes = BatchLayout.of(counts)
        local_index = torch.arange(len(nodes.batch), device=site.device) - nodes.start
        is_unchanged = self.data.num_nodes == len(site) == len(local_index) >= len(self.sites.batch)
        if self.has("operator_node"):
            is_unchanged &= torch.equal(counts, self["operator_rows"])
            is_unchanged &= torch.equal(local_index, self["operator_node"].long())
        elif not self.merged:
            is_unchanged &= torch.equal(local_index, site)
        if not is_unchanged:
            raise InputError(
                "The nodes changed after AddOperators, as FixedPoints, SamplePoints and subgraph "
                "change them. Apply such steps first, and AddOperators after them."
            )
        return nodes

    @torch.no_grad()
    def _find_similarity(self) -> _similarity.Similarity | None:
        if not (self.has("pos") and self.has("projector")):
            return None
        pos = self["pos"].detach()
        with torch.autocast(pos.device.type, enabled=False):
            if self.has("operator_pos"):
                old_pos = self["operator_pos"]
                return _similarity.from_points(old_pos, pos, self.nodes, self["operator_dim"])
            slopes = self.at_nodes(self.matrix("gradient").times_each(self.at_sites(pos.double())))
            return _similarity.from_gradients(slopes.movedim(0, 1), self["projector"], self.nodes)

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return ``make()``, which is called once for each key."""
        if key not in self._cache:
            if transformed():  # tensors made under a torch.func transform do not outlive it
                return make()
            self._cache[key] = make()
        return self._cache[key]

    def row_layout(self, name: str) -> BatchLayout:
        """Return the layout of the rows of the matrix ``name``."""
        return self.cached(("rows", name), lambda: BatchLayout.of(self[f"{name}_size"][:, 0]))

    def matrix(self, name: str) -> SparseMatrix:
        """Return the matrix ``name`` of the whole batch, with a diagonal block for each shape."""
        return self.cached(("matrix", name), lambda: self._assemble(name))

    def _assemble(self, name: str) -> SparseMatrix:
        size = self[f"{name}_size"]
        entries = self[f"{name}_entries"]
        entry_counts = size[:, 2]
        if int(entry_counts.sum()) != len(entries):
            raise InputError("The edges changed after AddOperators. Apply that transform last.")
        offsets = size.cumsum(0) - size
        batch = torch.repeat_interleave(entry_counts)
        row = entries[:, 0] + offsets[:, 0].index_select(0, batch)
        column = entries[:, 1] + offsets[:, 1].index_select(0, batch)
        return SparseMatrix(row, column, self[f"{name}_values"], tuple(size.sum(0).tolist()[:2]))

    @property
    def stiffness(self) -> SparseMatrix:
        """The stiffness matrix: the graph Laplacian of the conductances between sites."""
        return self.cached("stiffness", self._assemble_stiffness)

    def _assemble_stiffness(self) -> SparseMatrix:
        conductance = self.matrix("conductance")
        diagonal = torch.arange(len(self.sites.batch)).to(self.site)
        # The degrees are summed in float64, so that constant functions stay harmonic.
        values = conductance.values.double()
        degree = values.new_zeros(len(diagonal), 1).index_add(0, conductance.row, values)
        row, order = torch.cat([conductance.row, diagonal]).sort(stable=True)
        return SparseMatrix(
            row=row,
            column=torch.cat([conductance.column, diagonal])[order],
            values=torch.cat([-values, degree])[order],
            shape=conductance.shape,
        )

    @property
    def site(self) -> Tensor:
        """The site of each node, ``[N]``, numbered through the batch."""
        counts = self["conductance_size"][:, 0]
        return self.cached(
            "site", lambda: self["site"] + (counts.cumsum(0) - counts)[self.nodes.batch]
        )

    @property
    def mass(self) -> Tensor:
        """The volume of each site, ``[sites, 1]``."""
        volume = self["volume"][:, None]
        return volume.new_zeros(len(self.sites.batch), 1).index_add(0, self.site, volume)

    @property
    def components(self) -> Components:
        """The connected components. Only a shape that has several stores eigenpairs for each."""
        return self.cached("components", self._components)

    def _components(self) -> Components:
        values = self["eigenvalues"]
        vectors = self["eigenvectors"]
        unit = self["time_unit"]
        knows_components = self.has("component_time_unit")  # only AddOperators sets it
        if not knows_components:
            self._warn_if_constant()
        if not knows_components or len(self["component_time_unit"]) == 0:
            shapes = torch.arange(len(unit), device=unit.device)
            return Components(self.nodes.batch, values, vectors, unit, shapes)
        counts = self["component_count"]
        shape = torch.repeat_interleave(counts)
        is_split = counts > 1
        return Components(
            label=self["component"] + (counts.cumsum(0) - counts)[self.nodes.batch],
            values=values[shape].index_put((is_split[shape],), self["component_eigenvalues"]),
            vectors=vectors.index_put(
                (is_split[self.nodes.batch],), self["component_eigenvectors"]
            ),
            time_unit=unit[shape].index_put((is_split[shape],), self["component_time_unit"]),
            shape=shape,
        )

    def _warn_if_constant(self) -> None:
        """Warn of a dataset from an earlier release whose eigenvectors are all locally constant."""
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
        """The time unit of each node's component, ``[N]``."""
        return self.components.time_unit[self.components.label]

    @property
    def site_time_unit(self) -> Tensor:
        """The time unit of each site's component, ``[sites]``."""
        unit = self.node_time_unit
        return unit.new_empty(len(self.sites.batch)).index_copy(0, self.site, unit)

    def at_sites(self, x: Tensor) -> Tensor:
        """Average ``[..., N, C]`` over the nodes of each site, weighted by their volumes."""
        if not self.merged:
            return x
        total = x.new_zeros(*x.shape[:-2], len(self.sites.batch), x.shape[-1])
        return total.index_add(-2, self.site, x * self["volume"][:, None].to(x)) / self.mass.to(x)

    def at_nodes(self, x: Tensor) -> Tensor:
        """Copy ``[..., sites, C]`` to the nodes of each site."""
        return x.index_select(-2, self.site) if self.merged else x
