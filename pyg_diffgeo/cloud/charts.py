"""A local coordinate system at every point, which all of the calculus works in."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.cloud.neighborhoods import chart_size, patches_of
from pyg_diffgeo.cloud.patches import Patches, by_dimension, in_chunks
from pyg_diffgeo.cloud.polynomials import usable_degree
from pyg_diffgeo.cloud.rows import squared_norm, take
from pyg_diffgeo.cloud.scale import Sampling, Scale

_SMOOTHED_OVER = 16  # neighbours whose spectra are averaged before the dimension is read
_LARGE = 0.1  # of the points: the least region of a dimension above the usual one
_MISFIT = 3.0  # a patch with this many times the usual residual is no surface: its point stays
_CREASE = 0.05  # a patch this singular holds a crease or a second sheet
_RING = 8  # the closest points, which give the plane there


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
        crowded: how many points lie where sheets are too close to tell apart.
        coarse: whether the points are too few for any patch to be flat.
    """

    near: Patches
    dimension: Tensor
    frames: Tensor
    coframes: Tensor
    singularity: Tensor
    shape: Patches | None
    noisy: bool = False
    graph: sparse.csr_matrix | None = None
    crowded: int = 0
    coarse: bool = False

    @property
    def points(self) -> Tensor:
        return self.near.centers

    @property
    def top(self) -> int:
        """The highest dimension."""
        return self.frames.shape[2]

    def offsets(self, rows: Tensor) -> Tensor:
        """The neighbours' coordinates, ``[m, k, d]``."""
        return self.near.offsets(rows, self.coframes[rows])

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
        if self.shape is not None:
            return self.near.distances()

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
        """The reverse of ``components``."""
        return torch.einsum("n...d,nrd->n...r", components, self.frames)


def surface_degree(patches: Patches, dim: int, noisy: bool, order: int) -> int:
    """For derivatives of this order. Without noise two more degrees take out their bias."""
    most = 2 if noisy else order + 2 if dim <= 2 else 3
    return usable_degree(dim, patches.neighbors.shape[1], most)


def from_points(
    points: Tensor, scale: Scale, dim: int | None, k: int | None, known: Patches | None
) -> Charts:
    """Charts of a surveyed cloud, whose neighbours may be ``known``."""
    if scale.sampling is Sampling.COARSE:
        return _of_coarse_surface(points, scale.size)
    noisy = scale.sampling is Sampling.NOISY
    if known is not None and known.centers is points and known.neighbors.shape[1] == scale.size:
        shape = known
    else:
        shape = patches_of(scale.size, points, points)
    k = min(k or chart_size(len(points), scale.dim), len(points))
    near = shape if scale.size == k and shape.support is points else None
    if dim is None and near is None:
        near = Patches.nearest(points, points, k)
    is_same = dim or scale.flat_size == scale.size
    flat = shape if is_same else patches_of(scale.flat_size, points, points)
    dimension, crowded = local_dimensions(flat, near or shape, dim, scale.dim)
    if scale.hollow:
        if not bool((dimension >= scale.dim).any()):  # thin limbs alone fill a region
            dimension = torch.full_like(dimension, scale.dim)
        crowded = crowded | (dimension > scale.dim)
        dimension = dimension.clamp(max=scale.dim)
    frames, shift, singularity = fit_surface(shape, dimension, noisy)
    creased = ((singularity > _CREASE) & (dimension == 2)).nonzero()[:, 0]
    if not noisy and len(creased):
        frames[creased, :, :2] = shape.first(_RING).fit(creased, 2, 1, bent=False).frames
    if noisy or near is None:
        moved = points + shift if noisy else points
        near = Patches.nearest(moved, moved, k)
    return Charts(
        near, dimension, frames, frames, singularity, shape, noisy, crowded=int(crowded.sum())
    )


def _of_coarse_surface(points: Tensor, size: int) -> Charts:
    """The planes are the top axes of Γ about each point, as the local mean lies inside a limb."""
    near = Patches.nearest(points, points, size)
    steps, weight = near.steps(torch.arange(len(points)))
    frames = torch.linalg.eigh((steps * weight[..., None]).mT @ steps)[1][..., 1:].flip(2)
    lengths, dimension = near.lengths(), torch.full((len(points),), 2)
    singularity = lengths[:, 2] / lengths.norm(dim=1)
    return Charts(near, dimension, frames, frames, singularity, near, coarse=True)


def local_dimensions(
    shape: Patches, near: Patches, dim: int | None, usual: int | None = None
) -> tuple[Tensor, Tensor]:
    """Local dimensions, and a mask of the points that look to have a higher one than they get.

    One that fills no region, as along a crossing, gives way to the next. One above the ``usual``
    must fill a large region: noise and close sheets make many small ones.
    """
    n = len(shape.centers)
    if dim is not None:
        return torch.full((n,), dim), torch.zeros(n, dtype=torch.bool)
    table = near.neighbors[:, :_SMOOTHED_OVER]
    lengths = shape.lengths()
    smoothed = sum(lengths[column] for column in table.T) / table.shape[1]
    labels = shape.dimension(torch.as_tensor(smoothed))
    usual = usual or int(labels.median())
    inner = torch.bincount(
        labels[(labels[near.neighbors] == labels[:, None]).all(1)], minlength=usual + 1
    )
    filled = inner >= shape.neighbors.shape[1] * n // len(shape.support)
    higher = torch.arange(len(inner)) > usual
    regions = (filled & (~higher | (inner >= _LARGE * n))).nonzero()[:, 0]
    found = torch.full_like(labels, usual)
    if len(regions):
        found = regions[(torch.searchsorted(regions, labels, right=True) - 1).clamp(min=0)]
    return found, (labels > found) & (filled & higher)[labels.clamp(max=len(inner) - 1)]


def fit_surface(shape: Patches, dimension: Tensor, noisy: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Frames, the shifts that remove noise, and the singularity scores."""
    points = shape.centers
    frames = points.new_zeros(*points.shape, int(dimension.max()))
    shift, residual, extent = torch.zeros_like(points), *points.new_zeros(2, len(points))

    def fill(dim: int, rows: Tensor) -> None:
        fit = shape.fit(rows, dim, surface_degree(shape, dim, noisy, 1), bent=False)
        frames[rows, :, :dim], shift[rows] = fit.frames, fit.shift
        residual[rows], extent[rows] = fit.residual, fit.extent

    by_dimension(fill, dimension, shape.width)
    shift[residual > _MISFIT * residual.median()] = 0
    return frames, shift, (residual / extent.clamp(min=1e-300)).clamp(max=1)
