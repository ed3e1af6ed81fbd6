"""A cloud's dimension and noise, and how many neighbours it takes to see its shape.

Three tests decide, on patches about a few probes:

- **Flatness.** The dimension is that of the smallest patches that are flat. If none is, the cloud
  is a solid, unless its patches are thinner than a solid's and get thinner as they grow.
- **Noise.** What a polynomial leaves of a shape shrinks with the patch, and noise does not. So the
  points are noisy if the smallest patches leave nearly as much as a chart does. Patches then grow
  for as long as they leave only that noise.
- **Depth.** Where points are too few for a surface to fit, it is told from a solid by having no
  points inside.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyg_diffgeo.cloud.doubts import Doubt
from pyg_diffgeo.cloud.interior import are_filled, depth
from pyg_diffgeo.cloud.neighborhoods import CHART, LEAP, chart_size, doubled, patches_of, probes_of
from pyg_diffgeo.cloud.patches import Patches, in_chunks
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM, least_points, usable_degree

# A patch's thickness is its first normal length over its last tangent one.
_FLAT = 0.48  # below that of half a ball, 0.54, which is how a solid looks at its boundary
_SOLID = 0.76  # a solid's patches are thicker than this, from the size of a chart on
_CHANGE = 1.075  # a median over the probes that changes by less has levelled off
# A residual is the root mean square distance from a fitted surface.
_NEGLIGIBLE = 0.02  # of a patch's extent: no derivative gains from removing less
_UNRESOLVED = 0.15  # of a patch's extent: with more, the fit does not follow the points
_PERSISTS = 1 / 3  # between what the smallest patches keep of noise, 0.5, and of a shape, 0.2
_EXCESS = 1.5  # times the noise, which noise alone leaves in under one patch in twenty
# Depth is 1 in a solid, and 0 on a clean surface.
_DEEP = 0.7  # even a thin solid has more
_SHALLOW = 0.5  # few coarse surfaces have more, so between the two there is a doubt
_NO_DEPTH = 0.1  # noise that keeps patches from being flat gives more than twice this
_PART = 0.07  # of the probes: noise and creases make fewer look solid
_FEW_PATCHES = 30  # in a cloud of fewer, one patch spans a whole limb
_RING = 10  # one ring of neighbours and a half; more reach across limbs
_LEAST_POINTS = 100  # fewer have hardly any inside, even as a solid


class Sampling(enum.Enum):
    """How well the points show their shape."""

    CLEAN = enum.auto()
    NOISY = enum.auto()
    COARSE = enum.auto()  # no patch is flat, as on a simplified mesh with four points round a limb


@dataclass(frozen=True, kw_only=True)
class Scale:
    """What most of the points are.

    Attributes:
        dim: their dimension.
        sampling: whether they are clean, noisy, or too few.
        size: points in a patch that a surface is fitted to.
        flat_size: points in a patch that shows its own dimension.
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
    """For distinct, evenly spread points. ``dim`` and ``k`` are the user's choices, if any."""
    count, ambient = points.shape
    first = Patches.nearest(probes_of(points), points, k or chart_size(count, dim or 2))
    scale = _by_flatness(first, dim, k)
    if ambient != 3 or dim not in (None, 2):
        return scale
    if k is None and _is_coarse(first, scale):
        is_unsure = dim is None and depth(first) > _SHALLOW
        doubt = Doubt.surface_or_solid(noisy=False) if is_unsure else None
        return Scale(dim=2, sampling=Sampling.COARSE, size=_RING, flat_size=_RING, doubt=doubt)
    return _with_solid_parts(first, scale) if dim is None and scale.dim == 2 else scale


def _by_flatness(first: Patches, dim: int | None, k: int | None) -> Scale:
    (count, ambient), size = first.support.shape, first.neighbors.shape[1]
    likely = dim or (2 if ambient == 3 else ambient)
    if likely == 2 < ambient and not _is_flat(first, dim) and _has_close_sheets(first):
        return Scale(dim=2, sampling=Sampling.CLEAN, size=size, flat_size=size, hollow=True)
    thinnest, last_thickness = None, torch.inf
    for width, patches in _growing(first, size, first.support) if dim != ambient else ():
        thickness = float(_thickness(patches, likely).median())
        is_thinner = _CHANGE * thickness < last_thickness
        if thinnest and not is_thinner:
            break  # a limb bends, and from further away it would look like a curve
        if _is_flat(patches, dim):
            found = dim or _dimension(patches)
            return _by_noise(
                first, found, max(width, k or chart_size(count, found)), is_blurred=width > size
            )
        starts_thin = size < width <= 2 * size and (dim is not None or thickness < _SOLID)
        if is_thinner and (thinnest or starts_thin):
            thinnest = width
        last_thickness = thickness
    if thinnest:
        noisy = Sampling.NOISY
        return Scale(dim=likely, sampling=noisy, size=thinnest, flat_size=thinnest, hollow=True)
    found = dim or _dimension(first)
    size = max(size, k or chart_size(count, found))
    return Scale(dim=found, sampling=Sampling.CLEAN, size=size, flat_size=size)


def _by_noise(first: Patches, dim: int, size: int, *, is_blurred: bool) -> Scale:
    """From the first ``size`` that is flat. If smaller patches were not, noise has blurred them."""
    clean = Scale(dim=dim, sampling=Sampling.CLEAN, size=size, flat_size=size)
    if dim > MAX_CURVED_DIM:
        return clean
    is_first = size == first.neighbors.shape[1]
    start = first if is_first else patches_of(size, first.centers, first.support)
    if _misfit(start, dim, 3) < _NEGLIGIBLE or not (is_blurred or _has_noise(start, dim)):
        return clean
    noise, flat_size, is_clear = torch.inf, size, False
    for width, patches in _growing(start, size, first.support):
        residual, extent = _residuals(patches, dim, 2)
        if residual.quantile(0.95) > _EXCESS * noise:
            break
        size, noise = width, float(residual.median())
        if not is_clear:  # once it is, sampling no longer changes any one point's dimension
            flat_size, is_clear = width, _is_flat(patches, None, _FLAT / 2)
        if (residual / extent).median() < _NEGLIGIBLE:
            break
    return Scale(dim=dim, sampling=Sampling.NOISY, size=size, flat_size=flat_size)


def _growing(start: Patches, size: int, points: Tensor) -> Iterator[tuple[int, Patches]]:
    """The patches and their size, doubling for as long as they stay on one shape."""
    patches = start
    yield size, patches
    for width in doubled(size, len(points)):
        before, patches = patches, patches_of(width, start.centers, points)
        if patches.radius().median() > LEAP * before.radius().median():
            return
        yield width, patches


def _dimension(patches: Patches) -> int:
    return int(patches.dimension(patches.lengths()).median())


def _thickness(patches: Patches, dim: int | None) -> Tensor:
    """Of each patch, by default at its own dimension. It is 1 if that is the space's."""
    lengths = patches.lengths()
    dims = patches.dimension(lengths) if dim is None else torch.full((len(lengths),), dim)
    last = lengths.shape[1] - 1
    tangent, normal = (lengths.gather(1, (dims[:, None] - i).clamp(max=last)) for i in (1, 0))
    return (normal / tangent)[:, 0].nan_to_num(1.0)


def _is_flat(patches: Patches, dim: int | None, limit: float = _FLAT) -> bool:
    return bool(_thickness(patches, dim).median() < limit)


def _residuals(patches: Patches, dim: int, degree: int) -> tuple[Tensor, Tensor]:
    """Of a polynomial surface of at most this degree in each patch, and the patch's extent."""
    degree = usable_degree(dim, patches.neighbors.shape[1], degree)
    fits = in_chunks(
        lambda rows: patches.fit(rows, dim, degree, bent=False), len(patches.centers), patches.width
    )
    extent = torch.cat([fit.extent for fit in fits]).clamp(min=1e-300)
    return torch.cat([fit.residual for fit in fits]), extent


def _misfit(patches: Patches, dim: int, degree: int) -> float:
    """The usual residual, as a share of the extent."""
    residual, extent = _residuals(patches, dim, degree)
    return float((residual / extent).median())


def _has_noise(patches: Patches, dim: int) -> bool:
    """The lower quartile of the smallest patches is taken, since others lie across a crease."""
    smallest = _residuals(patches.first(least_points(dim, 2)), dim, 2)[0].quantile(0.25)
    return bool(smallest > _PERSISTS * _residuals(patches, dim, 2)[0].median())


def _has_close_sheets(first: Patches) -> bool:
    """Whether thick patches hold clean sheets.

    Depth is asked too because evenly spaced points, such as a mesh's, have no smaller patches.
    """
    count, ambient = first.support.shape
    if ambient != 3 or count < _FEW_PATCHES * first.neighbors.shape[1]:
        return False
    return not _has_noise(first, 2) or depth(first) < _NO_DEPTH


def _is_coarse(first: Patches, scale: Scale) -> bool:
    """Whether a surface in space has too few points for any patch to follow it."""
    count = len(first.support)
    if count < _LEAST_POINTS or _misfit(first, 2, 3) < _UNRESOLVED:
        return False
    is_large = count >= _FEW_PATCHES * first.neighbors.shape[1]
    is_flat_when_wider = scale.size > first.neighbors.shape[1] and not scale.hollow
    if scale.dim < 3 and (is_large or is_flat_when_wider):
        return False
    is_thin = first.neighbors.shape[1] >= CHART and _is_flat(first, 2, _SOLID)
    return is_thin or depth(first) < _DEEP


def _with_solid_parts(first: Patches, scale: Scale) -> Scale:
    """A part of a surface that looks solid is one only if it has an inside."""
    probes, points = first.centers, first.support
    if not scale.hollow:
        is_first = scale.flat_size == first.neighbors.shape[1]
        patches = first if is_first else patches_of(scale.flat_size, probes, points)
        is_solid = (patches.dimension(patches.lengths()) == 3) & (_thickness(patches, 2) > _SOLID)
        if is_solid.double().mean() < _PART:
            return replace(scale, hollow=True)
        is_deep = depth(first.at(is_solid)) > _DEEP
        if is_deep and are_filled(patches_of(2 * scale.flat_size, probes[is_solid], points), 3):
            return scale
    doubt = Doubt.surface_or_solid(noisy=scale.sampling is Sampling.NOISY)
    return replace(scale, hollow=True, doubt=doubt)
