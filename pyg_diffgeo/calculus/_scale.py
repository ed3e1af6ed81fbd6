"""How many neighbours it takes to see a cloud's shape through its noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from pyg_diffgeo.calculus._polynomials import MAX_CURVED_DIM, term_count, usable_degree
from pyg_diffgeo.calculus.coarse import surrounded_share
from pyg_diffgeo.calculus.linear import take
from pyg_diffgeo.calculus.patches import Patches, in_chunks

_CELL_NEIGHBORS = {4: 80, 5: 128, 6: 160}  # enough to hold nearly all of a Voronoi cell's faces
_PROBES = 300  # points at which each scale is tried
_MOST_NEIGHBORS = 256  # wider patches take this many from a thinned cloud
_WIDEST_SHARE = 8  # a patch holds at most one part in so many of the cloud
_LOCAL = 30  # a cloud of fewer patches than this may look flat in them only because it is thin
_FEWEST, _SMOOTH = 17, 0.1  # points, and the share of their extent that a smooth surface leaves
_FLAT = 0.48  # a patch is flat if its first normal length is below this share of the last tangent
_FLAT_FROM_AFAR = 0.36  # stricter for wide patches, in which a solid strip looks like a curve too
_CLEARLY_FLAT = 0.25  # now sampling noise no longer changes any one point's dimension
_JUMP = 2.5  # a radius that grows more than this with twice the points has reached another cluster
_NOISE = 0.02  # residuals below this share of a patch's extent are not worth removing
_STILL_NOISE = 1.15  # residuals that grow more than this with twice the points are shape
_CREASED = 1.4  # and so are those this far above the residuals of the fewest points that can tell
_FEATURE = 1.6  # and so are those this far above the noise at one point in twenty
# A patch's first normal length over its last tangent one: a solid's stays near 0.8 at every size. A
# noisy surface with limbs is below the first of these at twice a chart, and dips below the second.
_THINNING, _THINNEST = 0.76, 0.65
_LEVEL = 0.93  # patches that keep this share of it with twice the points have reached the dip
_CLEAN, _CLEAN_IF_THICK = 0.05, 0.25  # surrounded points, against a solid
_FULL, _CENTRED = 0.6, 0.2  # a filled patch's last axis over its first; its mean's offset
_RIM, _ONE_SIDED = 0.7, 0.7  # its outer part, and that part's offset if it is another shape


@dataclass(frozen=True)
class Scale:
    """Points per patch to fit a surface and to see its dimension; what is seen at most points.

    It is ``blurred`` if noise or thin limbs keep patches from looking flat, though it is no solid.
    """

    size: int
    flat_size: int
    dim: int
    noisy: bool
    blurred: bool = False


def chart_size(points: int, dim: int) -> int:
    """Neighbours enough for a Voronoi cell and for second derivatives, if the cloud has them."""
    terms = term_count(dim, 2 if dim <= MAX_CURVED_DIM else 1)
    wanted = 32 if dim <= 2 else max(48, 3 * terms, _CELL_NEIGHBORS.get(dim, 0))
    return min(points, wanted, max(10, 2 * dim + 2, points // 6))


def patches_of(size: int, centers: Tensor, points: Tensor) -> Patches:
    """Patches that each cover ``size`` of the points."""
    if size <= _MOST_NEIGHBORS:
        return Patches.nearest(centers, points, size)
    kept = shuffled(len(points))[: len(points) * _MOST_NEIGHBORS // size]
    return Patches.nearest(centers, points[kept], _MOST_NEIGHBORS)


def choose_scale(points: Tensor, dim: int | None, least: int | None) -> Scale:
    """Double the patches until they look flat, and then for as long as they differ by noise."""
    n, ambient = points.shape
    probes = points[shuffled(n)[:_PROBES]]
    size = least or chart_size(n, dim or 2)
    patches = Patches.nearest(probes, points, size)
    found, flat = _appearance(patches, dim, _FLAT)
    likely = dim or (2 if ambient == 3 else ambient)
    if not flat and likely == 2 and _is_clean(points, size, _CLEAN_IF_THICK):
        return Scale(size, size, 2, False, True)
    flat_at_once = flat
    thickness = {size: _thickness(patches, likely)} if not flat and likely < ambient else {}
    for wider in () if flat or dim == ambient else doubled(size, n):
        radius, patches = patches.radius().median(), patches_of(wider, probes, points)
        if patches.radius().median() > _JUMP * radius:
            break
        seen, flat = _appearance(patches, dim, _FLAT_FROM_AFAR)
        if flat:
            size, found = wider, seen
            break
        if thickness:
            thickness[wider] = _thickness(patches, likely)
    if not flat and (dip := _dip(thickness, dim is not None)):
        return Scale(dip, dip, likely, True, True)
    flat_size = size = max(size, least or chart_size(n, found))
    if not flat or found > MAX_CURVED_DIM:
        return Scale(size, size, found, False)
    patches = patches_of(size, probes, points)
    residual, share = _misfit(patches, found, 3)
    if share < _NOISE:
        return Scale(size, size, found, False)
    if flat_at_once and (
        residual.median() > _CREASED * _jitter(patches, found)
        or (found == 2 and _is_clean(points, size, _CLEAN))
    ):
        return Scale(size, size, found, False)
    residual, share = _misfit(patches, found, 2)
    for wider in doubled(size, n):
        noise, enough = residual.median(), share < _NOISE
        clear = _appearance(patches, dim, _CLEARLY_FLAT)[1]
        patches = patches_of(wider, probes, points)
        residual, share = _misfit(patches, found, 2)
        if (
            enough
            or residual.median() > _STILL_NOISE * noise
            or residual.quantile(0.95) > _FEATURE * noise
        ):
            break
        size, flat_size = wider, flat_size if clear else wider
    return Scale(size, flat_size, found, True)


def clears_up(points: Tensor) -> bool:
    """Whether a cloud in space is a smooth surface, or flat in patches small beside itself."""
    probes = points[shuffled(len(points))[:_PROBES]]
    fit = Patches.nearest(probes, points, _FEWEST).fit(torch.arange(len(probes)), 2, 2, bent=False)
    if (fit.residual < _SMOOTH * fit.extent).double().mean() > 0.9:
        return True
    scale, n = choose_scale(points, None, None), len(points)
    return scale.dim < 3 and (scale.size > chart_size(n, 2) or n >= _LOCAL * scale.size)


def doubled(size: int, points: int) -> Iterator[int]:
    while 1.4 * size <= points // _WIDEST_SHARE:
        size = min(2 * size, points // _WIDEST_SHARE)
        yield size


def shuffled(n: int) -> Tensor:
    return torch.randperm(n, generator=torch.Generator().manual_seed(0))


def _appearance(patches: Patches, dim: int | None, ratio: float) -> tuple[int, bool]:
    """The median dimension, and whether most patches have clearly fewer axes than the space."""
    lengths = patches.lengths()
    dims = patches.dimension(lengths) if dim is None else torch.full((len(lengths),), dim)
    last = lengths.shape[1] - 1
    inside, outside = (lengths.gather(1, (dims[:, None] - i).clamp(max=last)) for i in (1, 0))
    flat = (dims <= last) & (outside < ratio * inside)[:, 0]
    return int(dims.median()), float(flat.double().mean()) > 0.5


def _jitter(patches: Patches, dim: int) -> Tensor:
    """The residual of the smallest patches that have one: the noise is no larger."""
    return _misfit(patches.first(2 * term_count(dim, 2)), dim, 2)[0].median()


def _is_clean(points: Tensor, size: int, most: float) -> bool:
    """Whether limbs and close sheets make the patches thick. Noise would surround more points."""
    share = surrounded_share(points) if len(points) >= _LOCAL * size else None
    return share is not None and share < most


def _thickness(patches: Patches, dim: int) -> float:
    lengths = torch.nn.functional.pad(patches.lengths(), (0, dim))
    return float((lengths[:, dim] / lengths[:, dim - 1].clamp(min=1e-300)).median())


def _dip(thickness: dict[int, float], known: bool) -> int | None:
    """The size at which patches stop getting thinner, if they do so as a noisy surface's."""
    sizes, values = [*thickness], [*thickness.values()]
    last = next((n for n, pair in enumerate(pairwise(values)) if pair[1] > _LEVEL * pair[0]), -1)
    if len(sizes) < 2 or last == 0 or min(values) > _THINNEST:
        return None
    return sizes[last] if known or values[1] < _THINNING else None


def filled(patches: Patches, dim: int) -> Tensor:
    """Whether each spreads all round its centre in ``dim`` directions, and in no more."""
    lengths = torch.nn.functional.pad(patches.lengths(), (0, 1))
    steps = take(patches.support, patches.neighbors) - patches.centers[:, None]
    rim = steps.norm(dim=2, keepdim=True) > _RIM * patches.radius()[:, None, None]
    return (
        (lengths[:, dim - 1] > _FULL)
        & (lengths[:, dim] < _FULL / 2)
        & (steps.mean(1).norm(dim=1) < _CENTRED * patches.radius())
        & ((rim * steps).sum(1).norm(dim=1) < _ONE_SIDED * patches.radius() * rim.sum((1, 2)))
    )


def _misfit(patches: Patches, dim: int, most: int) -> tuple[Tensor, float]:
    """The residuals of a polynomial surface, and their median share of the patch's extent."""
    degree = usable_degree(dim, patches.neighbors.shape[1], most)
    fits = in_chunks(
        lambda rows: patches.fit(rows, dim, degree, bent=False), len(patches.centers), patches.width
    )
    residual = torch.cat([fit.residual for fit in fits])
    extent = torch.cat([fit.extent for fit in fits]).clamp(min=1e-300)
    return residual, float((residual / extent).median())
