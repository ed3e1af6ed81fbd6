"""A local coordinate system at every point, which all of the calculus works in."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus._polynomials import usable_degree
from pyg_diffgeo.calculus._scale import chart_size, choose_scale, patches_of
from pyg_diffgeo.calculus.linear import squared_norm, take
from pyg_diffgeo.calculus.patches import Patches, by_dimension, in_chunks

_SMOOTHED_OVER = 16  # neighbours whose spectra are averaged before the dimension is read
_MISFIT = 3.0  # a patch with this many times the usual residual is no surface: its point stays
_GRAPH_PATCH = 20  # three rings of a mesh; a graph has no sampling gaps to bridge


@dataclass(frozen=True)
class Charts:
    """Charts at n points of R^r. The tangent axes beyond a point's own dimension are zero.

    Attributes:
        near: each point's k neighbours, itself first; its ``centers`` are the points, denoised.
        dimension: ``[n]``.
        frames: ``[n, r, d]``, tangent vectors that are orthonormal in the geometry's metric.
        coframes: ``[n, r, d]``, which give a vector's components in the frames.
        singularity: ``[n]``, the share of a patch's extent that no smooth surface explains.
        shape: the patches that the surface was fitted to; None if the metric is a learned one.
        noisy: whether the points were moved onto that surface.
        graph: the user's own edges and weights, symmetric, if there are any.
    """

    near: Patches
    dimension: Tensor
    frames: Tensor
    coframes: Tensor
    singularity: Tensor
    shape: Patches | None
    noisy: bool = False
    graph: sparse.csr_matrix | None = None

    @property
    def points(self) -> Tensor:
        return self.near.centers

    @property
    def top(self) -> int:
        """The highest dimension."""
        return self.frames.shape[2]

    def offsets(self, rows: Tensor) -> Tensor:
        """The neighbours' coordinates, ``[m, k, d]``."""
        steps = take(self.points, self.near.neighbors[rows]) - self.points[rows, None]
        return steps @ self.coframes[rows]

    def edge_lengths(self, i: Tensor, j: Tensor) -> Tensor:
        """The lengths of short segments; a learned metric is averaged over their two ends."""
        step = take(self.points, j) - take(self.points, i)
        if self.shape is not None:
            return squared_norm(step).sqrt()
        return (self._length_at(step, i) + self._length_at(step, j)) / 2

    def _length_at(self, step: Tensor, end: Tensor) -> Tensor:
        """A step off the tangent space counts too, or another sheet nearby would be at length 0."""
        coframes = self.coframes[end]
        along, weight = torch.einsum("...r,...rd->...d", step, coframes), coframes.square().sum(-2)
        across = (step.square().sum(-1) - (along.square() / weight).sum(-1)).clamp(min=0)
        return (along.square().sum(-1) + across * weight[..., 0]).sqrt()

    @functools.cached_property
    def lengths(self) -> Tensor:
        """Distances to the neighbours, ``[n, k]``."""

        def of(rows: Tensor) -> Tensor:
            return self.edge_lengths(rows[:, None], self.near.neighbors[rows])

        return torch.cat(in_chunks(of, len(self.points), self.near.width))

    @functools.cached_property
    def radius(self) -> Tensor:
        """The size of each chart, ``[n]``."""
        return self.lengths.amax(1)

    @functools.cached_property
    def adjacent(self) -> Tensor:
        """Which of the neighbours ``[n, k]`` a diffusion may step to."""
        table, own = self.near.neighbors, torch.arange(len(self.points))[:, None]
        allowed = self.near.valid & (table != own)
        if self.graph is None:
            return allowed
        weights = self.graph[np.repeat(own.numpy(), table.shape[1]), table.numpy().ravel().copy()]
        return allowed & torch.from_numpy(np.asarray(weights) > 0).view_as(table)

    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ends and the length of every step that a diffusion or a path may take."""
        if self.graph is None:
            i, slot = self.adjacent.nonzero(as_tuple=True)
            return i.numpy(), self.near.neighbors[i, slot].numpy(), self.lengths[i, slot].numpy()
        i, j = (torch.from_numpy(ends).long() for ends in self.graph.nonzero())
        return i.numpy(), j.numpy(), self.edge_lengths(i, j).numpy()

    def components(self, vectors: Tensor) -> Tensor:
        """Vectors ``[n, ..., r]`` in the frames, ``[n, ..., d]``."""
        return torch.einsum("n...r,nrd->n...d", vectors, self.coframes)

    def vectors(self, components: Tensor) -> Tensor:
        """The reverse of :meth:`components`."""
        return torch.einsum("n...d,nrd->n...r", components, self.frames)


def surface_degree(patches: Patches, dim: int, noisy: bool, order: int) -> int:
    """For derivatives of this order. Without noise two more degrees take out their bias."""
    most = 2 if noisy else order + 2 if dim <= 2 else 3
    return usable_degree(dim, patches.neighbors.shape[1], most)


def from_points(points: Tensor, dim: int | None, k: int | None) -> Charts:
    """Charts of a cloud of distinct points."""
    scale = choose_scale(points, dim, k)
    shape = patches_of(scale.size, points, points)
    k = min(k or chart_size(len(points), scale.dim), len(points))
    near = shape if scale.size == k and shape.support is points else None
    if dim is None and near is None:
        near = Patches.nearest(points, points, k)
    same = dim or scale.flat_size == scale.size
    seen = shape if same else patches_of(scale.flat_size, points, points)
    dimension = _dimensions(seen, near or shape, dim)
    frames, shift, singularity = _fit(shape, dimension, scale.noisy)
    if scale.noisy or near is None:
        moved = points + shift if scale.noisy else points
        near = Patches.nearest(moved, moved, k)
    return Charts(near, dimension, frames, frames, singularity, shape, scale.noisy)


def from_graph(points: Tensor, graph: sparse.csr_matrix, dim: int | None) -> Charts:
    """Charts whose neighbourhoods follow the user's edges."""
    degree = int(np.quantile(np.diff(graph.indptr), 0.95))
    near = Patches.along(points, graph, max(_GRAPH_PATCH, min(degree + 1, 64)))
    dimension = _dimensions(near, near, dim)
    frames, _, singularity = _fit(near, dimension, noisy=True)
    return Charts(near, dimension, frames, frames, singularity, near, False, graph)


def _dimensions(shape: Patches, near: Patches, dim: int | None) -> Tensor:
    """Local dimensions. One that fills no region, as along a crossing, gives way to the next."""
    if dim is not None:
        return torch.full((len(shape.centers),), dim)
    table = near.neighbors[:, :_SMOOTHED_OVER]
    lengths = shape.lengths()
    smoothed = sum(lengths[column] for column in table.T) / table.shape[1]
    labels = shape.dimension(torch.as_tensor(smoothed))
    inner = labels[(labels[near.neighbors] == labels[:, None]).all(1)]
    size = shape.neighbors.shape[1] * len(shape.centers) // len(shape.support)
    regions = (torch.bincount(inner, minlength=1) >= size).nonzero()[:, 0]
    if len(regions) == 0:
        return torch.full_like(labels, int(labels.median()))
    return regions[(torch.searchsorted(regions, labels, right=True) - 1).clamp(min=0)]


def _fit(shape: Patches, dimension: Tensor, noisy: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Frames, the shifts that remove noise, and the singularity scores."""
    points = shape.centers
    frames = points.new_zeros(*points.shape, int(dimension.max()))
    shift, residual, extent = torch.zeros_like(points), *points.new_zeros(2, len(points))

    def fill(dim: int, rows: Tensor) -> None:
        fit = shape.fit(rows, dim, surface_degree(shape, dim, noisy, 1))
        frames[rows, :, :dim], shift[rows] = fit.frames, fit.shift
        residual[rows], extent[rows] = fit.residual, fit.extent

    by_dimension(fill, dimension, shape.width)
    shift[residual > _MISFIT * residual.median()] = 0
    return frames, shift, (residual / extent.clamp(min=1e-300)).clamp(max=1)
