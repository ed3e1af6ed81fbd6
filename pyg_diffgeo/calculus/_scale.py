"""How many neighbours it takes to see a cloud's shape through its noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_diffgeo.calculus._patches import Patches, chunks
from pyg_diffgeo.calculus._polynomials import MAX_CURVED_DIM, term_count, usable_degree

_PROBES = 300  # points at which each scale is tried
_MOST_NEIGHBORS = 256  # wider patches take this many from a thinned cloud
_WIDEST_SHARE = 8  # a patch holds at most one part in so many of the cloud
_FLAT = 0.36  # a patch is flat if its first normal length is below this share of the last tangent
_JUMP = 2.5  # a radius that grows more than this with twice the points has reached another cluster
_NOISE = 0.02  # residuals below this share of a patch's extent are not worth removing
_STILL_NOISE = 1.15  # residuals that grow more than this with twice the points are shape


@dataclass(frozen=True)
class Scale:
    """Points per patch, the typical dimension seen there, and whether the cloud is noisy."""

    size: int
    dim: int
    noisy: bool


def chart_size(points: int, dim: int) -> int:
    """Neighbours enough for a Voronoi cell and for second derivatives, if the cloud has them."""
    terms = term_count(dim, 2 if dim <= MAX_CURVED_DIM else 1)
    wanted = 32 if dim <= 2 else max(48, 3 * terms)
    return min(points, wanted, max(10, 2 * dim + 2, points // 6))


def patches_of(size: int, centers: Tensor, points: Tensor) -> Patches:
    """Patches that each cover ``size`` of the points."""
    if size <= _MOST_NEIGHBORS:
        return Patches.nearest(centers, points, size)
    kept = _shuffled(len(points))[: len(points) * _MOST_NEIGHBORS // size]
    return Patches.nearest(centers, points[kept], _MOST_NEIGHBORS)


def choose_scale(points: Tensor, dim: int | None, least: int | None) -> Scale:
    """Double the patches until they look flat, and then for as long as they differ by noise."""
    n, ambient = points.shape
    probes = points[_shuffled(n)[:_PROBES]]
    size = base = least or chart_size(n, dim or 2)
    patches = Patches.nearest(probes, points, base)
    found, flat = _appearance(patches, dim)
    first = found
    while not flat and dim != ambient and 2 * size <= n // _WIDEST_SHARE:
        wider = patches_of(2 * size, probes, points)
        if wider.radius().median() > _JUMP * patches.radius().median():
            break
        size, patches = 2 * size, wider
        found, flat = _appearance(patches, dim)
    if not flat:
        size, found = base, first
    size = max(size, least or chart_size(n, found))
    if not flat or found > MAX_CURVED_DIM:
        return Scale(size, found, False)
    patches = patches_of(size, probes, points)
    residual, share = _misfit(patches, found, 3)
    if share < _NOISE:
        return Scale(size, found, False)
    residual, share = _misfit(patches, found, 2)
    while share > _NOISE and 2 * size <= n // _WIDEST_SHARE:
        wider_residual, share = _misfit(patches_of(2 * size, probes, points), found, 2)
        if wider_residual > _STILL_NOISE * residual:
            break
        size, residual = 2 * size, wider_residual
    return Scale(size, found, True)


def _shuffled(n: int) -> Tensor:
    return torch.randperm(n, generator=torch.Generator().manual_seed(0))


def _appearance(patches: Patches, dim: int | None) -> tuple[int, bool]:
    """The median dimension, and whether most patches have clearly fewer axes than the space."""
    lengths = patches.lengths()
    dims = patches.dimension(lengths) if dim is None else torch.full((len(lengths),), dim)
    last = lengths.shape[1] - 1
    inside, outside = (lengths.gather(1, (dims[:, None] - i).clamp(max=last)) for i in (1, 0))
    flat = (dims <= last) & (outside < _FLAT * inside)[:, 0]
    return int(dims.median()), float(flat.double().mean()) > 0.5


def _misfit(patches: Patches, dim: int, most: int) -> tuple[float, float]:
    """The median residual of a polynomial surface, and its share of the patch's extent."""
    degree = usable_degree(dim, patches.neighbors.shape[1], most)
    parts = chunks(torch.arange(len(patches.centers)), patches.width)
    fits = [patches.fit(rows, dim, degree) for rows in parts]
    residual = torch.cat([fit.residual for fit in fits])
    extent = torch.cat([fit.extent for fit in fits]).clamp(min=1e-300)
    return float(residual.median()), float((residual / extent).median())
