"""Local charts of a point cloud: each point's neighbours, dimension and tangent frame.

All of the calculus works in these coordinates. This module builds them from points alone;
``connected`` does so from edges or faces, and ``learned`` from a given metric.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.cloud.neighborhoods import chart_size, patches_of
from pyg_diffgeo.cloud.patches import TINY, Patches, by_dimension, in_chunks
from pyg_diffgeo.cloud.polynomials import usable_degree
from pyg_diffgeo.cloud.rows import squared_norm, take
from pyg_diffgeo.cloud.scale import Sampling, Scale

_SMOOTHING_NEIGHBORS = 16  # whose spectra are averaged before the dimension is read
_MIN_REGION_SHARE = 0.1  # of the points: the least region of a dimension above the usual one
_MAX_RESIDUAL_RATIO = 3.0  # times the median residual; a worse fit does not move its point
_CREASE_SINGULARITY = 0.05  # a patch this singular holds a crease or a second sheet
_CREASE_PATCH_SIZE = 8  # the closest points, which give the tangent plane there


@dataclass(frozen=True)
class Charts:
    """Charts at n points of R^r. The tangent axes beyond a point's own dimension are zero.

    Attributes:
        patches: each point's k neighbours, itself first. Their centres are the denoised points.
        dimension: the local dimension, ``[n]``.
        frames: ``[n, r, d]``, tangent vectors that are orthonormal in the geometry's metric.
        coframes: ``[n, r, d]``, which give a vector's components in the frames.
        singularity: ``[n]``, the share of a patch's extent that no smooth surface explains.
        surface_patches: those that the surface was fitted to; None for a learned metric.
        noisy: whether the points were moved onto that surface.
        graph: the user's own edges and weights, symmetric, if there are any.
        crowded: how many points lie where sheets are too close to tell apart.
        coarse: whether the points are too few for any patch to be flat.
    """

    patches: Patches
    dimension: Tensor
    frames: Tensor
    coframes: Tensor
    singularity: Tensor
    surface_patches: Patches | None
    noisy: bool = False
    graph: sparse.csr_matrix | None = None
    crowded: int = 0
    coarse: bool = False

    @property
    def points(self) -> Tensor:
        return self.patches.centers

    @property
    def max_dim(self) -> int:
        """The highest local dimension, d."""
        return self.frames.shape[2]

    def offsets(self, rows: Tensor) -> Tensor:
        """The neighbours' coordinates in the charts of these points, ``[rows, k, d]``."""
        return self.patches.offsets(rows, self.coframes[rows])

    def edge_lengths(self, i: Tensor, j: Tensor) -> Tensor:
        """The lengths of short edges from i to j. A learned metric is averaged over both ends."""
        step = take(self.points, j) - take(self.points, i)
        if self.surface_patches is not None:
            return squared_norm(step).sqrt()
        return (self._length_at(step, i) + self._length_at(step, j)) / 2

    def _length_at(self, step: Tensor, end: Tensor) -> Tensor:
        """The lengths of steps in the learned metric at the points ``end``.

        The part off the tangent space counts too, at the rate of the first tangent axis. Otherwise
        another sheet nearby would be at length 0.
        """
        coframes = self.coframes[end]
        along = torch.einsum("...r,...rd->...d", step, coframes)
        metric = coframes.square().sum(-2)  # its eigenvalue along each tangent axis
        normal_length2 = (step.square().sum(-1) - (along.square() / metric).sum(-1)).clamp(min=0)
        return (along.square().sum(-1) + normal_length2 * metric[..., 0]).sqrt()

    @functools.cached_property
    def lengths(self) -> Tensor:
        """The distances to the neighbours, ``[n, k]``."""
        if self.surface_patches is not None:
            return self.patches.distances()

        def learned_lengths(rows: Tensor) -> Tensor:
            return self.edge_lengths(rows[:, None], self.patches.neighbors[rows])

        return torch.cat(in_chunks(learned_lengths, len(self.points), self.patches.width))

    @functools.cached_property
    def radius(self) -> Tensor:
        """The distance to the farthest neighbour, ``[n]``."""
        return self.lengths.amax(1)

    @functools.cached_property
    def adjacent(self) -> Tensor:
        """Which of the neighbours ``[n, k]`` a diffusion may step to."""
        table = self.patches.neighbors
        own_row = torch.arange(len(self.points))[:, None]
        allowed = self.patches.valid & (table != own_row)
        if self.graph is None:
            return allowed
        weights = self.graph[
            np.repeat(own_row.numpy(), self.patches.k), table.numpy().ravel().copy()
        ]
        return allowed & torch.from_numpy(np.asarray(weights) > 0).view_as(table)

    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The two ends and the length of every edge that a diffusion or a path may take."""
        if self.graph is None:
            i, slot = self.adjacent.nonzero(as_tuple=True)
            return i.numpy(), self.patches.neighbors[i, slot].numpy(), self.lengths[i, slot].numpy()
        i, j = (torch.from_numpy(ends).long() for ends in self.graph.nonzero())
        return i.numpy(), j.numpy(), self.edge_lengths(i, j).numpy()

    def components(self, vectors: Tensor) -> Tensor:
        """The components ``[n, ..., d]`` of vectors ``[n, ..., r]`` in the tangent frames."""
        return torch.einsum("n...r,nrd->n...d", vectors, self.coframes)

    def vectors(self, components: Tensor) -> Tensor:
        """The tangent vectors ``[n, ..., r]`` that have these components ``[n, ..., d]``."""
        return torch.einsum("n...d,nrd->n...r", components, self.frames)


def surface_degree(patches: Patches, dim: int, noisy: bool, order: int) -> int:
    """The degree of the polynomial surface that gives derivatives of this order.

    Without noise, a curve or a surface takes two more degrees, which remove the derivatives' bias.
    """
    if noisy:
        wanted = 2
    elif dim <= 2:
        wanted = order + 2
    else:
        wanted = 3
    return usable_degree(dim, patches.k, wanted)


def from_points(
    points: Tensor, scale: Scale, dim: int | None, k: int | None, known: Patches | None
) -> Charts:
    """The charts of a surveyed cloud. Noisy points are moved onto their fitted surfaces.

    ``dim`` and ``k`` are the user's choices, if any. ``known`` are neighbours from an earlier
    search, which are reused if they have the right size.
    """
    if scale.sampling is Sampling.COARSE:
        return _coarse_surface_charts(points, scale.size)
    noisy = scale.sampling is Sampling.NOISY
    if known is not None and known.centers is points and known.k == scale.size:
        fit_patches = known
    else:
        fit_patches = patches_of(scale.size, points, points)

    # The charts' own neighbours are searched for only when they are needed: denoising changes them.
    k = min(k or chart_size(len(points), scale.dim), len(points))
    near = None
    if scale.size == k and fit_patches.support is points:
        near = fit_patches
    elif dim is None:
        near = Patches.nearest(points, points, k)

    if dim is not None or scale.flat_size == scale.size:
        flat_patches = fit_patches
    else:
        flat_patches = patches_of(scale.flat_size, points, points)
    dimension, is_crowded = local_dimensions(flat_patches, near or fit_patches, dim, scale.dim)
    if scale.hollow:
        if not bool((dimension >= scale.dim).any()):  # thin limbs alone fill a region
            dimension = torch.full_like(dimension, scale.dim)
        is_crowded = is_crowded | (dimension > scale.dim)
        dimension = dimension.clamp(max=scale.dim)

    frames, shift, singularity = fit_surface(fit_patches, dimension, noisy=noisy)
    if not noisy:
        _refit_at_creases(frames, fit_patches, dimension, singularity)
    if noisy or near is None:
        denoised = points + shift if noisy else points
        near = Patches.nearest(denoised, denoised, k)
    return Charts(
        patches=near,
        dimension=dimension,
        frames=frames,
        coframes=frames,
        singularity=singularity,
        surface_patches=fit_patches,
        noisy=noisy,
        crowded=int(is_crowded.sum()),
    )


def _refit_at_creases(
    frames: Tensor, patches: Patches, dimension: Tensor, singularity: Tensor
) -> None:
    """Where a surface's patch holds a crease, set its frame from the closest points alone."""
    rows = ((singularity > _CREASE_SINGULARITY) & (dimension == 2)).nonzero()[:, 0]
    if len(rows):
        planes = patches.first(_CREASE_PATCH_SIZE).fit(rows, dim=2, degree=1, with_bending=False)
        frames[rows, :, :2] = planes.frames


def _coarse_surface_charts(points: Tensor, size: int) -> Charts:
    """The charts of a surface in R³ that has too few points for any patch to be flat.

    Tangent planes come from the second moment about each point, since the local mean lies inside a
    limb.
    """
    near = Patches.nearest(points, points, size)
    steps, weight = near.steps(torch.arange(len(points)))
    moment = (steps * weight[..., None]).mT @ steps
    frames = torch.linalg.eigh(moment).eigenvectors[..., 1:].flip(2)
    lengths = near.axis_lengths()
    singularity = lengths[:, 2] / lengths.norm(dim=1)
    dimension = torch.full((len(points),), 2)
    return Charts(near, dimension, frames, frames, singularity, surface_patches=near, coarse=True)


def local_dimensions(
    patches: Patches, near: Patches, dim: int | None, usual_dim: int | None = None
) -> tuple[Tensor, Tensor]:
    """Local dimensions ``[n]``, and a mask of the points that look to have a higher one.

    Each point's estimate comes from the principal axes of its ``patches``, averaged over its
    neighbours ``near``. A dimension that fills no region, as along a crossing, gives way to the
    next lower one that does. One above ``usual_dim`` must fill a large region, since noise and
    close sheets make many small ones. If ``dim`` is given, all points get it.
    """
    n = len(patches.centers)
    if dim is not None:
        return torch.full((n,), dim), torch.zeros(n, dtype=torch.bool)
    table = near.neighbors[:, :_SMOOTHING_NEIGHBORS]
    lengths = patches.axis_lengths()
    smoothed = sum(lengths[column] for column in table.T) / table.shape[1]
    estimate = patches.dimension(torch.as_tensor(smoothed))
    usual_dim = usual_dim or int(estimate.median())

    # For each dimension, count the points whose neighbours all agree on it.
    is_interior = (estimate[near.neighbors] == estimate[:, None]).all(1)
    interior_count = torch.bincount(estimate[is_interior], minlength=usual_dim + 1)
    points_per_patch = patches.k * n // len(patches.support)
    fills_region = interior_count >= points_per_patch
    is_higher = torch.arange(len(interior_count)) > usual_dim
    is_large = interior_count >= _MIN_REGION_SHARE * n
    accepted = (fills_region & (~is_higher | is_large)).nonzero()[:, 0]

    if len(accepted):
        dimension = accepted[(torch.searchsorted(accepted, estimate, right=True) - 1).clamp(min=0)]
    else:
        dimension = torch.full_like(estimate, usual_dim)
    in_higher_region = (fills_region & is_higher)[estimate.clamp(max=len(interior_count) - 1)]
    return dimension, (estimate > dimension) & in_higher_region


def fit_surface(
    patches: Patches, dimension: Tensor, *, noisy: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit a polynomial surface of its own ``dimension`` to each patch.

    Returns:
        The tangent frames ``[n, r, d]``, the shifts ``[n, r]`` that remove noise, and the
        singularity ``[n]``, which is the residual over the extent, up to 1.
    """
    points = patches.centers
    frames = points.new_zeros(*points.shape, int(dimension.max()))
    shift = torch.zeros_like(points)
    residual = points.new_zeros(len(points))
    extent = points.new_zeros(len(points))

    def fill(dim: int, rows: Tensor) -> None:
        degree = surface_degree(patches, dim, noisy=noisy, order=1)
        fit = patches.fit(rows, dim, degree, with_bending=False)
        frames[rows, :, :dim] = fit.frames
        shift[rows] = fit.shift
        residual[rows] = fit.residual
        extent[rows] = fit.extent

    by_dimension(fill, dimension, patches.width)
    shift[residual > _MAX_RESIDUAL_RATIO * residual.median()] = 0
    return frames, shift, (residual / extent.clamp(min=TINY)).clamp(max=1)
