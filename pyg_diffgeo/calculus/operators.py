"""The sparse operators of one cloud or graph, each built on its first use."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus import _learned, charts, laplacian
from pyg_diffgeo.calculus.charts import Charts
from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.space import Space
from pyg_diffgeo.kernel import MarkovKernel, knn_graph
from pyg_diffgeo.metric import Cometric, CometricField


@dataclass(frozen=True, eq=False)
class Operators:
    """The points, and what the user said about them."""

    space: Space
    dim: int | None
    k: int | None = None
    field: CometricField | None = None
    graph: sparse.csr_matrix | None = None
    weighted: bool = False

    @functools.cached_property
    def charts(self) -> Charts:
        if self.graph is not None:
            return charts.from_graph(self.space.points, self.graph, self.dim)
        if self.field is not None:
            return _learned.from_field(self.space, self.field, self.dim, self.k)
        return charts.from_points(self.space.points, self.dim, self.k)

    @functools.cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.charts)

    @functools.cached_property
    def laplacian(self) -> Laplacian:
        return laplacian.build(self.charts, self.weighted)

    @functools.cached_property
    def kernel(self) -> MarkovKernel:
        if self.field is None:
            return MarkovKernel.from_points(self.space.pos, self.k)
        space, length2 = self.space, self.charts.lengths.square()
        weight = (-2 * length2 / length2.amax(1, keepdim=True)).softmax(1)
        time = (weight * length2).sum(1) / (2 * self.charts.dimension)  # so that tr Γ = dim
        source = space.result(space.first[self.charts.near.neighbors]).flatten()
        edges = torch.stack([source, torch.arange(len(source)).to(source) // weight.shape[1]])
        measure = torch.from_numpy(self.laplacian.mass / self.laplacian.mass.sum()) / space.copies
        weight, time, measure = map(space.result, (weight, time, measure))
        return MarkovKernel(space.pos, edges, weight.flatten(), time, measure)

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
        return self if whole else replace(self, space=self.space.thinned(count))
