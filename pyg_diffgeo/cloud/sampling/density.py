"""Points that are far closer than the gaps about them: dense patches, and scan lines."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.cloud.interior import are_filled, filled
from pyg_diffgeo.cloud.neighborhoods import LEAP, doubled, patches_of, probes_of
from pyg_diffgeo.cloud.patches import THIN, Patches
from pyg_diffgeo.cloud.rows import shuffled

_SLOPE = 0.25  # how fast the size of a neighbourhood may change with distance
_STEP = 2.2  # a smaller step in that size leaves each chart neighbours on both sides
_DISKS = 4.0  # the radius of a neighbourhood, over the distance at which its points are joined
_WIDER = 1.2  # a line's neighbourhood that must grow less reaches the next line already
_REGULAR = 0.8  # of a point's neighbours have the usual dimension, if its spacing can be trusted
_LINE_SOURCES = 2000  # points of lines at which the distance to the next line is measured
_WIDEST = 2048  # points in a patch: lines that are farther apart are curves
_VOTES = 5  # nearest sources, whose median distance a point takes


def radii(near: Patches, gaps: np.ndarray, dim: int | None) -> tuple[np.ndarray, bool]:
    """For each point, the distance within which others are too many, or 0.

    ``gaps`` are the distances to the ``near`` points. The flag says whether curves were taken for
    the scan lines of a sheet.
    """
    own, points, size = gaps[:, -1], near.centers, 2 * near.neighbors.shape[1]
    probes = Patches.nearest(probes_of(points), points, size)
    usual = dim or int(probes.dimension(probes.lengths()).median())
    is_sheet = dim is None and usual == 1 and points.shape[1] > 1 and _fill_a_sheet(probes)
    if is_sheet:
        usual = 2
    if usual > 3:
        return np.zeros(len(own)), is_sheet
    is_uneven = np.quantile(own, 0.99) > _STEP**1.5 * np.partition(own, size)[size]
    has_lines = usual > 1 and bool((probes.lengths()[:, usual - 1] < _WIDER * THIN).any())
    if not (is_uneven or has_lines):
        return np.zeros(len(own)), is_sheet
    lengths, wanted = near.lengths(), own.copy()
    if is_uneven:
        wanted = _graded(near, gaps, (near.dimension(lengths) == usual).numpy())
    on_line = (lengths[:, usual - 1] < THIN).numpy()
    if on_line.any():
        across = _across_lines(points, points[on_line], usual, size)
        wanted[on_line] = np.maximum(wanted[on_line], across)
    is_dense = wanted > np.where(on_line, _WIDER, _STEP) * own
    return np.where(is_dense, wanted / _DISKS, 0), is_sheet


def _graded(near: Patches, gaps: np.ndarray, regular: np.ndarray) -> np.ndarray:
    """The least sizes of neighbourhoods that fall off slowly from those of the regular points.

    They are shortest paths from an added node, whose edge to a point is shorter if its size is
    larger.
    """
    count, table = len(gaps), near.neighbors.numpy()
    is_trusted = regular[table].mean(1) > _REGULAR
    size = np.where(is_trusted, np.minimum(gaps[:, -1], np.median(gaps[table, -1], 1)), 0)
    top, edges = 2 * size.max(), near.graph(_SLOPE * gaps)
    start = sparse.csr_matrix((top - size + 1e-300)[None])
    graph = sparse.bmat([[edges.maximum(edges.T), sparse.csr_matrix((count, 1))], [start, None]])
    return top - csgraph.dijkstra(graph.tocsr(), True, count)[:count]


def _fill_a_sheet(probes: Patches) -> bool:
    """Whether wider patches are discs at two sizes. A coiled curve may be so at one."""
    points = probes.support
    sizes = (size for size in doubled(probes.neighbors.shape[1], len(points)) if size <= _WIDEST)
    return sum(are_filled(patches_of(size, probes.centers, points), 2) for size in sizes) >= 2


def _across_lines(points: Tensor, on_lines: Tensor, dim: int, least: int) -> np.ndarray:
    """At the points ``on_lines``, the size of a neighbourhood that reaches the next lines, or 0."""
    pending = on_lines[shuffled(len(on_lines))[:_LINE_SOURCES]]
    before = pending.new_full((len(pending),), torch.inf)
    places, sizes = [], []
    for count in (least, *doubled(least, len(points))):
        if count > _WIDEST or len(pending) == 0:
            break
        patches = patches_of(count, pending, points)
        radius = patches.radius()
        is_one_shape = radius < LEAP * before
        is_full = filled(patches, dim) & is_one_shape
        places.append(pending[is_full])
        sizes.append(radius[is_full])
        pending, before = pending[is_one_shape & ~is_full], radius[is_one_shape & ~is_full]
    if 2 * len(sources := torch.cat(places)) < least:
        return np.zeros(len(on_lines))
    around = Patches.nearest(on_lines, sources, _VOTES)
    size = torch.cat(sizes)[around.neighbors].median(1).values
    is_near = around.radius() < 1.5 * size  # a line's last points lie beyond any full patch
    return (size * is_near).numpy()
