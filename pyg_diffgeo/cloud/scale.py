"""Estimates a cloud's dimension and noise, and how many neighbours it takes to see its shape.

Three tests decide, on patches about a small random sample of the points, the probes:

- **Flatness.** The dimension is that of the smallest patches that are flat. If none is, the cloud
  is a solid, unless its patches are thinner than a solid's and get thinner as they grow.
- **Noise.** The residual that a polynomial fit leaves on a smooth shape shrinks with the patch,
  and noise does not. So the points are noisy if the smallest patches leave nearly as much as a
  chart does. Patches then grow for as long as they leave only that noise.
- **Depth.** Where points are too few for a surface to fit, it is told from a solid by having no
  points inside.

Throughout, ``initial`` are the patches that the tests start from, of the size of a chart.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyg_diffgeo.cloud.doubts import Doubt
from pyg_diffgeo.cloud.interior import depth, fills_region
from pyg_diffgeo.cloud.neighborhoods import (
    MAX_RADIUS_GROWTH,
    SURFACE_CHART_SIZE,
    chart_size,
    doubling_sizes,
    patches_of,
    probes_of,
)
from pyg_diffgeo.cloud.patches import TINY, Patches, in_chunks
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM, least_points, usable_degree

# A patch's thickness is its length along the first normal axis over that along the last tangent.
_FLAT_THICKNESS = 0.48  # below that of half a ball, 0.54, as a solid looks at its boundary
_SOLID_THICKNESS = 0.76  # a solid's patches are thicker than this, from the size of a chart on
_MIN_THINNING = 1.075  # a median over the probes that falls by a smaller factor has levelled off

# A residual is the root mean square distance from a fitted surface.
_NEGLIGIBLE_RESIDUAL = 0.02  # of a patch's extent: no derivative gains from removing less
_UNRESOLVED_RESIDUAL = 0.15  # of a patch's extent: with more, the fit does not follow the points
_NOISE_RATIO = 1 / 3  # between what the smallest patches keep of noise, 0.5, and of a shape, 0.2
_MAX_NOISE_EXCESS = 1.5  # times the noise, which noise alone leaves in under one patch in twenty
_EXCESS_QUANTILE = 0.95  # that one patch in twenty

# Depth is 1 in a solid, and 0 on a clean surface.
_SOLID_DEPTH = 0.7  # even a thin solid has more
_COARSE_SURFACE_DEPTH = 0.5  # few coarse surfaces have more, so between the two there is a doubt
_CLEAN_SHEET_DEPTH = 0.1  # noise that keeps patches from being flat gives more than twice this

_MIN_SOLID_SHARE = 0.07  # of the probes: noise and creases make fewer look solid
_LARGE_CLOUD_PATCHES = 30  # in a cloud of fewer patches, one patch spans a whole limb
_COARSE_PATCH_SIZE = 10  # one ring of neighbours and a half; more reach across limbs
_MIN_POINTS_FOR_DEPTH = 100  # fewer have hardly any inside, even as a solid


class Sampling(enum.Enum):
    """How well the points show their shape."""

    CLEAN = enum.auto()
    NOISY = enum.auto()
    COARSE = enum.auto()  # no patch is flat, as on a simplified mesh with four points round a limb


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The dimension, noise and patch sizes that suit most of a cloud's points.

    Attributes:
        dim: their intrinsic dimension.
        sampling: whether they are clean, noisy, or too few.
        size: the number of points in a patch that a surface is fitted to.
        flat_size: the number of points in a patch that shows its own dimension.
        hollow: whether patches that look solid are in truth thin limbs and plates.
        doubt: the guess that was made, if any.
    """

    dim: int
    sampling: Sampling
    size: int
    flat_size: int
    hollow: bool = False
    doubt: Doubt | None = None


def choose_scale(points: Tensor, dim: int | None, k: int | None) -> Scale:
    """The scale of distinct, evenly spread points ``[n, r]``.

    ``dim`` and ``k`` are the user's choices, if any.
    """
    count, ambient = points.shape
    initial = Patches.nearest(probes_of(points), points, k or chart_size(count, dim or 2))
    scale = _scale_by_flatness(initial, dim, k)
    if ambient != 3 or dim not in (None, 2):
        return scale  # the other tests are for what may be a surface in space
    if k is None and _is_coarse(initial, scale):
        is_unsure = dim is None and depth(initial) > _COARSE_SURFACE_DEPTH
        return Scale(
            dim=2,
            sampling=Sampling.COARSE,
            size=_COARSE_PATCH_SIZE,
            flat_size=_COARSE_PATCH_SIZE,
            doubt=Doubt.surface_or_solid(noisy=False) if is_unsure else None,
        )
    if dim is None and scale.dim == 2:
        return _check_solid_parts(initial, scale)
    return scale


def _scale_by_flatness(initial: Patches, dim: int | None, k: int | None) -> Scale:
    """Grow the patches until they are flat, or until they stop getting thinner."""
    count, ambient = initial.support.shape
    likely_dim = dim or (2 if ambient == 3 else ambient)
    may_be_surface = likely_dim == 2 and ambient > 2
    if may_be_surface and not _is_flat(initial, dim) and _has_close_sheets(initial):
        return Scale(
            dim=2, sampling=Sampling.CLEAN, size=initial.k, flat_size=initial.k, hollow=True
        )

    thinnest_size = None  # the last size of a run over which the patches got thinner
    if dim != ambient:
        last_thickness = torch.inf
        for size, patches in _growing_patches(initial, initial.k, initial.support):
            thickness = float(_thickness(patches, likely_dim).median())
            is_thinner = _MIN_THINNING * thickness < last_thickness
            if thinnest_size and not is_thinner:
                break  # a limb bends, and from further away it would look like a curve
            if _is_flat(patches, dim):
                flat_dim = dim or _median_dimension(patches)
                flat_size = max(size, k or chart_size(count, flat_dim))
                return _scale_by_noise(initial, flat_dim, flat_size, is_blurred=size > initial.k)
            is_first_doubling = initial.k < size <= 2 * initial.k
            starts_thin = is_first_doubling and (dim is not None or thickness < _SOLID_THICKNESS)
            if is_thinner and (thinnest_size or starts_thin):
                thinnest_size = size
            last_thickness = thickness
    if thinnest_size:
        return Scale(
            dim=likely_dim,
            sampling=Sampling.NOISY,
            size=thinnest_size,
            flat_size=thinnest_size,
            hollow=True,
        )

    solid_dim = dim or _median_dimension(initial)
    size = max(initial.k, k or chart_size(count, solid_dim))
    return Scale(dim=solid_dim, sampling=Sampling.CLEAN, size=size, flat_size=size)


def _scale_by_noise(initial: Patches, dim: int, size: int, *, is_blurred: bool) -> Scale:
    """Test for noise at the first ``size`` that is flat, and grow the patches if there is some.

    ``is_blurred`` says that smaller patches were not flat, which is itself a sign of noise.
    """
    clean = Scale(dim=dim, sampling=Sampling.CLEAN, size=size, flat_size=size)
    if dim > MAX_CURVED_DIM:
        return clean
    start = _resized(initial, size)
    if _relative_residual(start, dim, degree=3) < _NEGLIGIBLE_RESIDUAL:
        return clean
    if not (is_blurred or _has_noise(start, dim)):
        return clean

    noise = torch.inf
    fit_size = flat_size = size
    is_clearly_flat = False  # once it is, sampling no longer changes any one point's dimension
    for trial_size, patches in _growing_patches(start, size, initial.support):
        residual, extent = _residuals(patches, dim, degree=2)
        if residual.quantile(_EXCESS_QUANTILE) > _MAX_NOISE_EXCESS * noise:
            break
        fit_size = trial_size
        noise = float(residual.median())
        if not is_clearly_flat:
            flat_size = trial_size
            is_clearly_flat = _is_flat(patches, dim=None, limit=_FLAT_THICKNESS / 2)
        if (residual / extent).median() < _NEGLIGIBLE_RESIDUAL:
            break
    return Scale(dim=dim, sampling=Sampling.NOISY, size=fit_size, flat_size=flat_size)


def _resized(initial: Patches, size: int) -> Patches:
    """Patches of ``size`` points about the same centres."""
    return initial if size == initial.k else patches_of(size, initial.centers, initial.support)


def _growing_patches(start: Patches, size: int, points: Tensor) -> Iterator[tuple[int, Patches]]:
    """Yield sizes and patches from ``start`` on, doubling for as long as they stay on one shape."""
    yield size, start
    previous = start
    for larger_size in doubling_sizes(size, len(points)):
        patches = patches_of(larger_size, start.centers, points)
        if patches.radius().median() > MAX_RADIUS_GROWTH * previous.radius().median():
            return
        yield larger_size, patches
        previous = patches


def _median_dimension(patches: Patches) -> int:
    return int(patches.dimension(patches.axis_lengths()).median())


def _thickness(patches: Patches, dim: int | None) -> Tensor:
    """Each patch's thickness ``[m]`` at dimension ``dim``, or at its own if that is None.

    It is 1 if the dimension leaves no normal axis.
    """
    lengths = patches.axis_lengths()
    dims = patches.dimension(lengths) if dim is None else torch.full((len(lengths),), dim)
    last_axis = lengths.shape[1] - 1
    last_tangent = lengths.gather(1, (dims[:, None] - 1).clamp(max=last_axis))
    first_normal = lengths.gather(1, dims[:, None].clamp(max=last_axis))
    return (first_normal / last_tangent)[:, 0].nan_to_num(1.0)


def _is_flat(patches: Patches, dim: int | None, limit: float = _FLAT_THICKNESS) -> bool:
    return bool(_thickness(patches, dim).median() < limit)


def _residuals(patches: Patches, dim: int, degree: int) -> tuple[Tensor, Tensor]:
    """Each patch's residual from a polynomial surface of at most this degree, and its extent."""
    degree = usable_degree(dim, patches.k, degree)
    fits = in_chunks(
        lambda rows: patches.fit(rows, dim, degree, with_bending=False),
        len(patches.centers),
        patches.width,
    )
    residual = torch.cat([fit.residual for fit in fits])
    extent = torch.cat([fit.extent for fit in fits]).clamp(min=TINY)
    return residual, extent


def _relative_residual(patches: Patches, dim: int, degree: int) -> float:
    """The median of the patches' residuals, each as a share of its extent."""
    residual, extent = _residuals(patches, dim, degree)
    return float((residual / extent).median())


def _has_noise(patches: Patches, dim: int) -> bool:
    """Whether a quadratic's residual persists in the smallest patches that it can be fitted to.

    Their lower quartile is taken, since the others may lie across a crease.
    """
    smallest = patches.first(least_points(dim, degree=2))
    small_residual, _ = _residuals(smallest, dim, degree=2)
    residual, _ = _residuals(patches, dim, degree=2)
    return bool(small_residual.quantile(0.25) > _NOISE_RATIO * residual.median())


def _is_large_cloud(initial: Patches) -> bool:
    return len(initial.support) >= _LARGE_CLOUD_PATCHES * initial.k


def _has_close_sheets(initial: Patches) -> bool:
    """Whether patches in R³ are thick because each holds several clean sheets.

    Depth is asked too because evenly spaced points, such as a mesh's, have no smaller patches.
    """
    if initial.ambient_dim != 3 or not _is_large_cloud(initial):
        return False
    return not _has_noise(initial, dim=2) or depth(initial) < _CLEAN_SHEET_DEPTH


def _is_coarse(initial: Patches, scale: Scale) -> bool:
    """Whether a surface in space has too few points for any patch to follow it."""
    if len(initial.support) < _MIN_POINTS_FOR_DEPTH:
        return False
    if _relative_residual(initial, dim=2, degree=3) < _UNRESOLVED_RESIDUAL:
        return False
    is_flat_when_wider = scale.size > initial.k and not scale.hollow
    if scale.dim < 3 and (_is_large_cloud(initial) or is_flat_when_wider):
        return False
    is_thin = initial.k >= SURFACE_CHART_SIZE and _is_flat(initial, dim=2, limit=_SOLID_THICKNESS)
    return is_thin or depth(initial) < _SOLID_DEPTH


def _check_solid_parts(initial: Patches, scale: Scale) -> Scale:
    """The scale of a surface, marked ``hollow`` unless the parts that look solid have an inside.

    It gets a doubt if more than a few probes look solid and are taken for a surface.
    """
    if not scale.hollow:
        patches = _resized(initial, scale.flat_size)
        is_thick = _thickness(patches, dim=2) > _SOLID_THICKNESS
        looks_solid = (patches.dimension(patches.axis_lengths()) == 3) & is_thick
        if looks_solid.double().mean() < _MIN_SOLID_SHARE:
            return replace(scale, hollow=True)
        if depth(initial.at(looks_solid)) > _SOLID_DEPTH:
            wider = patches_of(2 * scale.flat_size, initial.centers[looks_solid], initial.support)
            if fills_region(wider, dim=3):
                return scale
    doubt = Doubt.surface_or_solid(noisy=scale.sampling is Sampling.NOISY)
    return replace(scale, hollow=True, doubt=doubt)
