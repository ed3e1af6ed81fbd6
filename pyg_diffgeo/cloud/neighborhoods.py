"""The sizes of neighbourhoods, and patches of any size about a few probes."""

from collections.abc import Iterator

from torch import Tensor

from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM, term_count
from pyg_diffgeo.cloud.rows import shuffled

# A patch whose radius grows more than this with twice the points has reached another shape. On a
# curve, where it grows fastest, it doubles.
LEAP = 2.4
CHART = 32  # points in a chart of a curve or a surface
_CELL_NEIGHBORS = {4: 80, 5: 128, 6: 160}  # enough to hold nearly all of a Voronoi cell's faces
_PROBES = 300  # a share of so many is known to 3%
_MOST_NEIGHBORS = 256  # wider patches take this many from a thinned cloud
_WIDEST_SHARE = 8  # a patch is local while it holds at most one part in so many of the cloud


def chart_size(points: int, dim: int) -> int:
    """Neighbours enough for a Voronoi cell and for second derivatives, if the cloud has them."""
    terms = term_count(dim, 2 if dim <= MAX_CURVED_DIM else 1)
    wanted = CHART if dim <= 2 else max(48, 3 * terms, _CELL_NEIGHBORS.get(dim, 0))
    return min(points, wanted, max(10, 2 * dim + 2, points // 6))


def probe_rows(count: int) -> Tensor:
    """The rows that stand for the whole cloud in its tests."""
    return shuffled(count)[:_PROBES]


def probes_of(points: Tensor) -> Tensor:
    """The points of ``probe_rows``."""
    return points[probe_rows(len(points))]


def patches_of(size: int, centers: Tensor, points: Tensor) -> Patches:
    """Patches that each cover ``size`` of the points."""
    if size <= _MOST_NEIGHBORS:
        return Patches.nearest(centers, points, size)
    kept = shuffled(len(points))[: len(points) * _MOST_NEIGHBORS // size]
    return Patches.nearest(centers, points[kept], _MOST_NEIGHBORS)


def doubled(size: int, points: int) -> Iterator[int]:
    """The sizes after ``size``, each twice the last. The widest is at least √2 times the last."""
    widest = points // _WIDEST_SHARE
    while 2**0.5 * size <= widest:
        size = min(2 * size, widest)
        yield size
