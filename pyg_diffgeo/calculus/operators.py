"""The sparse operators of one cloud, mesh or graph, each built on its first use."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._options import as_count
from pyg_diffgeo.calculus import laplacian, meshes
from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud import charts, connected, learned
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.scale import Scale, choose_scale
from pyg_diffgeo.cloud.space import Space
from pyg_diffgeo.cloud.survey import survey
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.kernel import MarkovKernel, knn_graph
from pyg_diffgeo.metric import Cometric, CometricField

_MOST_PAIRS = 2e10


@dataclass(frozen=True, eq=False)
class Operators:
    """The points, and what the user said about them."""

    space: Space
    dim: int | None
    k: int | None = None
    field: CometricField | None = None
    graph: sparse.csr_matrix | None = None
    weighted: bool = False
    faces: np.ndarray | None = None
    scale: Scale | None = None  # of a cloud, from its survey
    known: Patches | None = None  # neighbours that need not be sought again

    @classmethod
    def of_cloud(
        cls, pos: Tensor, dim: int | None, k: int | None, field: CometricField | None
    ) -> Operators:
        dim = None if dim is None else as_count(dim, "dim")
        k = None if k is None else as_count(k, "k", least=(dim or 1) + 2)
        if k is not None and len(pos) * min(k, len(pos)) ** 2 > _MOST_PAIRS:
            raise LimitError(
                f"k={k} on {len(pos):,} points would take too long: each cell is cut by all pairs "
                f"of neighbours. Give a k of at most {int((_MOST_PAIRS / len(pos)) ** 0.5)}, or "
                "none: noise widens the neighbourhoods by itself."
            )
        cloud = survey(pos, dim, k, euclidean=field is None)
        for doubt in cloud.doubts:
            warnings.warn(doubt, DiffGeoWarning, stacklevel=3)
        return cls(cloud.space, dim, k, field, scale=cloud.scale, known=cloud.neighbors)

    @classmethod
    def of_mesh(cls, pos: Tensor, face: Any, dim: int | None) -> Operators:
        """Seams are joined. A vertex that is in no face stands at the nearest one that is."""
        if dim not in (None, 2):
            raise InputError(
                f"A mesh has dimension 2, not {dim}. Leave dim out, or remove the faces."
            )
        faces = meshes.checked(face, pos)
        index, first = meshes.joined_seams(pos.detach().cpu().numpy(), faces)
        space = Space.grouped(pos, torch.from_numpy(index), torch.from_numpy(first)).reduced()
        faces = meshes.distinct(index[faces])
        if len(used := np.unique(faces)) < len(first):
            message = (
                f"{len(first) - len(used)} vertices are in no face, and count as their nearest."
            )
            warnings.warn(message, DiffGeoWarning, stacklevel=3)
            space, faces = space.among(torch.from_numpy(used)), np.searchsorted(used, faces)
        return cls(space, 2, graph=meshes.edge_graph(faces, len(used)), faces=faces)

    def __getstate__(self) -> dict[str, Any]:
        """Without what was built, which is a hundred times larger and can be built again."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"known": None}

    @property
    def has_coordinates(self) -> bool:
        return self.space.pos.shape[1] > 0

    @property
    def is_complex(self) -> bool:
        """Whether its topology is that of the given faces, or of the given edges' cliques."""
        return self.faces is not None or not self.has_coordinates

    def need_coordinates(self, what: str) -> None:
        if not self.has_coordinates:
            raise InputError(
                f"{what} cannot be had without coordinates, and this graph has none. Give pos, or "
                "keep to spectra, heat, waves, Betti numbers and the coefficients of forms."
            )

    @functools.cached_property
    def charts(self) -> Charts:
        self.need_coordinates("Tangents, derivatives and curvature")
        if self.faces is not None:
            return connected.from_mesh(self.space.points, self.graph, self.faces)
        if self.graph is not None:
            return connected.from_graph(self.space.points, self.graph, self.dim)
        if self.field is not None:
            return learned.from_field(self.space, self.field, self.dim, self.k)
        points = self.space.points
        scale = self.scale or choose_scale(points, self.dim, self.k)  # a sample has its own
        return charts.from_points(points, scale, self.dim, self.k, self.known)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.charts)

    @functools.cached_property
    def laplacian(self) -> Laplacian:
        if self.faces is not None:
            return laplacian.of_mesh(self.space.points.numpy(), self.faces, self.graph)
        if not self.has_coordinates:
            return laplacian.of_graph(self.graph)
        return laplacian.build(self.charts, self.weighted)

    @functools.cached_property
    def kernel(self) -> MarkovKernel:
        if self.is_complex:
            return self._own_kernel()
        if self.field is None:
            return MarkovKernel.from_points(self.space.pos, self.k)
        space, length2 = self.space, self.charts.lengths.square()
        weight = (-2 * length2 / length2.amax(1, keepdim=True)).softmax(1)
        time = (weight * length2).sum(1) / (2 * self.charts.dimension)  # so that tr Γ = dim
        source = space.result(space.first[self.charts.near.neighbors]).flatten()
        edges = torch.stack([source, torch.arange(len(source)).to(source) // weight.shape[1]])
        measure = space.shared(self.laplacian.mass / self.laplacian.mass.sum())
        weight, time = space.result(weight), space.result(time)
        return MarkovKernel(space.pos, edges, weight.flatten(), time, measure)

    def _own_kernel(self) -> MarkovKernel:
        """The Laplacian's random walk. An unused vertex steps as its nearest."""
        space, stiffness, mass = self.space, self.laplacian.stiffness, self.laplacian.mass
        total = stiffness.diagonal()
        links = (
            (sparse.diags(total + (total == 0)) - stiffness).tocsr()[space.index.numpy()].tocoo()
        )
        total, own = total + (total == 0), space.index[links.row].numpy()
        edges = torch.stack([space.first[links.col], torch.from_numpy(links.row).long()])
        measure = space.shared(mass / mass.sum())
        return MarkovKernel(
            space.pos,
            space.cast(edges),
            space.cast(links.data / total[own]),
            space.result(mass / total),
            measure,
        )

    def cometric(self, x: Tensor) -> Cometric:
        """The field's Γ on its tangent axes, or else the projector at the nearest point."""
        if self.field is not None:
            gamma, dim = self.field.cometric(x), self.charts.top
            return Cometric((gamma.tangents(dim) * gamma.spectrum(dim).sqrt()[:, None]).mT)
        places = self.space.lowered(x.detach().cpu().double() - self.space.center)
        nearest = knn_graph(self.space.points, 1, query=places)[0]
        return Cometric(self.space.lifted(self.charts.frames[nearest].mT).to(x))

    def thinned(self, count: int) -> Operators:
        """The operators of a sample, if this is a cloud of more than ``count`` points."""
        whole = len(self.space.points) <= count or self.graph is not None
        return self if whole else replace(self, space=self.space.thinned(count), scale=None)
