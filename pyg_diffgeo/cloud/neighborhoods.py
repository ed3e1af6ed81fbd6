"""How many neighbours a patch holds, and how patches of any size are built.

Properties of a whole cloud are measured at *probes*, a small fixed random sample of its points.
"""

from collections.abc import Iterator

from torch import Tensor

from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM, term_count
from pyg_diffgeo.cloud.rows import shuffled

# A patch whose radius grows more than this with twice the points has reached another shape. On a
# curve, where it grows fastest, it doubles.
MAX_RADIUS_GROWTH = 2.4

SURFACE_CHART_SIZE = 32  # points in a chart of a curve or a surface
_SOLID_CHART_SIZE = 48  # the least that a chart of a higher dimension asks for
_CHART_POINTS_PER_TERM = 3  # for each term of its polynomial
_CELL_NEIGHBORS = {4: 80, 5: 128, 6: 160}  # by dimension: nearly all of a Voronoi cell's faces
_MIN_CHARTS_PER_CLOUD = 6  # in a small cloud, a chart shrinks to one part in so many
_MIN_CHART_SIZE = 10  # but not below this

_PROBES = 300  # a share of so many is known to 3%
_MAX_NEIGHBORS = 256  # wider patches take this many from a thinned cloud
_MIN_PATCHES_PER_CLOUD = 8  # a patch is local while it holds at most one part in so many


def chart_size(points: int, dim: int) -> int:
    """The number of neighbours in a chart, for a cloud of so many points.

    It is enough for a Voronoi cell and for second derivatives, if the cloud has that many.
    """
    if dim <= 2:
        wanted = SURFACE_CHART_SIZE
    else:
        terms = term_count(dim, 2 if dim <= MAX_CURVED_DIM else 1)
        wanted = max(_SOLID_CHART_SIZE, _CHART_POINTS_PER_TERM * terms, _CELL_NEIGHBORS.get(dim, 0))
    available = max(_MIN_CHART_SIZE, 2 * dim + 2, points // _MIN_CHARTS_PER_CLOUD)
    return min(points, wanted, available)


def probe_rows(count: int) -> Tensor:
    """The rows of the probes in a cloud of ``count`` points."""
    return shuffled(count)[:_PROBES]


def probes_of(points: Tensor) -> Tensor:
    """The coordinates of the probes."""
    return points[probe_rows(len(points))]


def patches_of(size: int, centers: Tensor, points: Tensor) -> Patches:
    """Patches that each span about ``size`` of the points. Large ones hold a sample of those."""
    if size <= _MAX_NEIGHBORS:
        return Patches.nearest(centers, points, size)
    kept = shuffled(len(points))[: len(points) * _MAX_NEIGHBORS // size]
    return Patches.nearest(centers, points[kept], _MAX_NEIGHBORS)


def doubling_sizes(size: int, points: int) -> Iterator[int]:
    """Patch sizes after ``size``, each twice the last, for as long as a patch stays local.

    The final one is cut to that limit, and is left out unless it is √2 times the one before.
    """
    largest = points // _MIN_PATCHES_PER_CLOUD
    while 2**0.5 * size <= largest:
        size = min(2 * size, largest)
        yield size
