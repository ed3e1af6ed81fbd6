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
from pyg_diffgeo.calculus import _random_walks, meshes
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

_MOST_NEIGHBOR_PAIRS = 2e10  # bounds n·k², which is the work of cutting the Voronoi cells


@dataclass(frozen=True, eq=False)
class Operators:
    """The points and what the user said about them, with the operators that follow.

    Attributes:
        space: the distinct points, and the conversions between them and the user's.
        dim: the dimension, or None to estimate it at each point.
        k: the number of neighbours, or None to choose it.
        field: a cometric that measures lengths in place of the coordinates.
        graph: the user's edges as a symmetric matrix. For a mesh it counts the faces on each edge.
        weighted: whether the user gave those edges weights.
        faces: a mesh's triangles, ``[F, 3]``.
        scale: a cloud's scale, if its survey has chosen one.
        known: a cloud's neighbours, if its survey has found them already.
    """

    space: Space
    dim: int | None
    k: int | None = None
    field: CometricField | None = None
    graph: sparse.csr_matrix | None = None
    weighted: bool = False
    faces: np.ndarray | None = None
    scale: Scale | None = None
    known: Patches | None = None

    @classmethod
    def of_cloud(
        cls, pos: Tensor, dim: int | None, k: int | None, field: CometricField | None
    ) -> Operators:
        """The operators of points ``[N, D]``. Warns of any doubt that their survey raises."""
        dim = None if dim is None else as_count(dim, "dim")
        k = None if k is None else as_count(k, "k", least=(dim or 1) + 2)
        if k is not None and len(pos) * min(k, len(pos)) ** 2 > _MOST_NEIGHBOR_PAIRS:
            largest_k = int((_MOST_NEIGHBOR_PAIRS / len(pos)) ** 0.5)
            raise LimitError(
                f"k={k} on {len(pos):,} points would take too long: each cell is cut by all pairs "
                f"of neighbours. Give a k of at most {largest_k}, or "
                "none: noise widens the neighbourhoods by itself."
            )
        cloud = survey(pos, dim, k, euclidean=field is None)
        for doubt in cloud.doubts:
            warnings.warn(doubt, DiffGeoWarning, stacklevel=3)
        return cls(cloud.space, dim, k, field, scale=cloud.scale, known=cloud.neighbors)

    @classmethod
    def of_mesh(cls, pos: Tensor, face: Any, dim: int | None) -> Operators:
        """The operators of triangles ``[3, F]``.

        Seams are joined. A vertex that is in no face stands at the nearest one that is.
        """
        if dim not in (None, 2):
            raise InputError(
                f"A mesh has dimension 2, not {dim}. Leave dim out, or remove the faces."
            )
        faces = meshes.as_faces(face, pos)
        index, first = meshes.joined_seams(pos.detach().cpu().numpy(), faces)
        space = Space.grouped(pos, torch.from_numpy(index), torch.from_numpy(first)).reduced()
        faces = meshes.distinct(index[faces])
        used = np.unique(faces)
        unused_count = len(first) - len(used)
        if unused_count > 0:
            message = f"{unused_count} vertices are in no face, and count as their nearest."
            warnings.warn(message, DiffGeoWarning, stacklevel=3)
            space = space.restricted_to(torch.from_numpy(used))
            faces = np.searchsorted(used, faces)
        return cls(space, dim=2, graph=meshes.edge_graph(faces, len(used)), faces=faces)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without what was built, which is a hundred times larger and can be built again."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"known": None}

    @property
    def has_coordinates(self) -> bool:
        return self.space.pos.shape[1] > 0

    @property
    def is_complex(self) -> bool:
        """Whether its topology is that of the given faces, or of the given edges' cliques."""
        return self.faces is not None or not self.has_coordinates

    def need_coordinates(self, what: str) -> None:
        """Refuse to compute ``what`` on a graph that has no coordinates."""
        if not self.has_coordinates:
            raise InputError(
                f"{what} cannot be had without coordinates, and this graph has none. Give pos, or "
                "keep to spectra, heat, waves, Betti numbers and the coefficients of forms."
            )

    @functools.cached_property
    def charts(self) -> Charts:
        self.need_coordinates("Tangents, derivatives and curvature")
        points = self.space.points
        if self.faces is not None:
            return connected.from_mesh(points, self.graph, self.faces)
        if self.graph is not None:
            return connected.from_graph(points, self.graph, self.dim)
        if self.field is not None:
            return learned.from_field(self.space, self.field, self.dim, self.k)
        scale = self.scale or choose_scale(points, self.dim, self.k)  # a sample has its own
        return charts.from_points(points, scale, self.dim, self.k, self.known)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.charts)

    @functools.cached_property
    def laplacian(self) -> Laplacian:
        if self.faces is not None:
            return Laplacian.of_mesh(self.space.points.numpy(), self.faces, self.graph)
        if not self.has_coordinates:
            return Laplacian.of_graph(self.graph)
        return Laplacian.of_charts(self.charts, weighted=self.weighted)

    @functools.cached_property
    def kernel(self) -> MarkovKernel:
        if self.is_complex:
            return _random_walks.of_laplacian(self.space, self.laplacian)
        if self.field is not None:
            return _random_walks.in_learned_metric(self.space, self.charts, self.laplacian)
        return MarkovKernel.from_points(self.space.pos, self.k)

    def cometric(self, x: Tensor) -> Cometric:
        """Γ at ``x``: the field's, on its tangent axes, or else the nearest point's projector."""
        if self.field is not None:
            gamma = self.field.cometric(x)
            dim = self.charts.max_dim
            return Cometric((gamma.tangents(dim) * gamma.spectrum(dim).sqrt()[:, None]).mT)
        queries = self.space.to_reduced(x.detach().cpu().double() - self.space.center)
        nearest = knn_graph(self.space.points, 1, query=queries)[0]
        return Cometric(self.space.to_ambient(self.charts.frames[nearest].mT).to(x))

    def thinned(self, count: int) -> Operators:
        """The operators of a sample, if this is a cloud of more than ``count`` points."""
        if len(self.space.points) <= count or self.graph is not None:
            return self
        return replace(self, space=self.space.thinned(count), scale=None)
