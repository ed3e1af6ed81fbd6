"""Finds where a cloud must be thinned: in dense regions beside sparse ones, and along scan lines.

In both, a point's nearest neighbours span too little of the shape. Each point gets the radius that
its neighbourhood should have, and is merged with close points if it falls far short of that.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo.cloud.interior import fills_region, is_ball
from pyg_diffgeo.cloud.neighborhoods import MAX_RADIUS_GROWTH, doubling_sizes, patches_of, probes_of
from pyg_diffgeo.cloud.patches import THIN_AXIS, TINY, Patches
from pyg_diffgeo.cloud.rows import shuffled

_MAX_DIM = 3  # clouds of a higher dimension are not thinned
_MERGE_RADII_PER_PATCH = 4.0  # a neighbourhood's radius, over the distance at which points merge

# Uneven density.
_MAX_SLOPE = 0.25  # how fast the radius of a neighbourhood may change with distance
_MAX_STEP = 2.2  # a smaller step in that radius leaves each chart neighbours on both sides
_UNEVEN_RATIO = _MAX_STEP**1.5  # a cloud whose large and small radii differ less is left alone
_LARGE_QUANTILE = 0.99  # which radii count as the large ones
_MIN_REGULAR_SHARE = 0.8  # of a point's neighbours have the usual dimension, if it can be trusted

# Scan lines.
_MIN_LINE_GROWTH = 1.2  # a line's neighbourhood that must grow less reaches the next line already
_LINE_SAMPLES = 2000  # points of lines at which the distance to the next line is measured
_MAX_PATCH_SIZE = 2048  # points in a patch: lines that are farther apart are curves
_NEAREST_SAMPLES = 5  # a point takes the median of so many measured radii
_SAMPLE_REACH = 1.5  # times that radius, since a line's last points lie beyond any full patch


def merge_radii(near: Patches, distances: np.ndarray, dim: int | None) -> tuple[np.ndarray, bool]:
    """For each point, the radius within which other points are too many, or 0.

    The second result says whether curves were taken for the scan lines of a sheet.
    """
    points = near.centers
    radius = distances[:, -1]
    probe_size = 2 * near.k
    probes = Patches.nearest(probes_of(points), points, probe_size)
    usual_dim = dim or int(probes.dimension(probes.axis_lengths()).median())
    is_sheet = dim is None and usual_dim == 1 and points.shape[1] > 1 and _curves_fill_sheet(probes)
    if is_sheet:
        usual_dim = 2
    if usual_dim > _MAX_DIM:
        return np.zeros(len(points)), is_sheet

    small_radius = np.partition(radius, probe_size)[probe_size]
    is_uneven = np.quantile(radius, _LARGE_QUANTILE) > _UNEVEN_RATIO * small_radius
    has_lines = usual_dim > 1 and bool(
        (probes.axis_lengths()[:, usual_dim - 1] < _MIN_LINE_GROWTH * THIN_AXIS).any()
    )
    if not (is_uneven or has_lines):
        return np.zeros(len(points)), is_sheet

    lengths = near.axis_lengths()
    if is_uneven:
        wanted = _graded_radii(near, distances, (near.dimension(lengths) == usual_dim).numpy())
    else:
        wanted = radius.copy()
    on_line = (lengths[:, usual_dim - 1] < THIN_AXIS).numpy()
    if on_line.any():
        across = _radii_across_lines(points, points[on_line], usual_dim, probe_size)
        wanted[on_line] = np.maximum(wanted[on_line], across)
    is_dense = wanted > np.where(on_line, _MIN_LINE_GROWTH, _MAX_STEP) * radius
    return np.where(is_dense, wanted / _MERGE_RADII_PER_PATCH, 0), is_sheet


def _graded_radii(near: Patches, distances: np.ndarray, is_regular: np.ndarray) -> np.ndarray:
    """The smallest neighbourhood radii that fall off slowly from those of the trusted points.

    That is max_j (radius_j − slope · d_ij), with d the distance along the neighbour graph. It comes
    from the shortest paths from an added node, whose edge to point j is shorter if radius_j is
    larger. ``is_regular`` marks the points that have the cloud's usual dimension.
    """
    count = len(distances)
    table = near.neighbors.numpy()
    is_trusted = is_regular[table].mean(1) > _MIN_REGULAR_SHARE
    robust_radius = np.minimum(distances[:, -1], np.median(distances[table, -1], 1))
    radius = np.where(is_trusted, robust_radius, 0)

    ceiling = 2 * radius.max()
    edges = near.graph(_MAX_SLOPE * distances)
    from_added_node = sparse.csr_matrix((ceiling - radius + TINY)[None])
    to_added_node = sparse.csr_matrix((count, 1))
    graph = sparse.bmat([[edges.maximum(edges.T), to_added_node], [from_added_node, None]])
    return ceiling - csgraph.dijkstra(graph.tocsr(), directed=True, indices=count)[:count]


def _curves_fill_sheet(probes: Patches) -> bool:
    """Whether wider patches are discs at two sizes or more. A coiled curve may be so at one."""
    points = probes.support
    sizes = [size for size in doubling_sizes(probes.k, len(points)) if size <= _MAX_PATCH_SIZE]
    are_discs = [fills_region(patches_of(size, probes.centers, points), dim=2) for size in sizes]
    return sum(are_discs) >= 2


def _radii_across_lines(points: Tensor, on_lines: Tensor, dim: int, first_size: int) -> np.ndarray:
    """At the points ``on_lines``, the radius of a neighbourhood that reaches the next lines, or 0.

    Patches about a sample of them grow until they are balls of dimension ``dim``.
    """
    pending = on_lines[shuffled(len(on_lines))[:_LINE_SAMPLES]]
    last_radius = pending.new_full((len(pending),), torch.inf)
    measured_points, measured_radii = [], []
    for size in (first_size, *doubling_sizes(first_size, len(points))):
        if size > _MAX_PATCH_SIZE or len(pending) == 0:
            break
        patches = patches_of(size, pending, points)
        radius = patches.radius()
        is_one_shape = radius < MAX_RADIUS_GROWTH * last_radius
        is_full = is_ball(patches, dim) & is_one_shape
        measured_points.append(pending[is_full])
        measured_radii.append(radius[is_full])
        keeps_growing = is_one_shape & ~is_full
        pending = pending[keeps_growing]
        last_radius = radius[keeps_growing]

    samples = torch.cat(measured_points)
    if 2 * len(samples) < first_size:
        return np.zeros(len(on_lines))
    nearest_samples = Patches.nearest(on_lines, samples, _NEAREST_SAMPLES)
    radius = torch.cat(measured_radii)[nearest_samples.neighbors].median(1).values
    is_near = nearest_samples.radius() < _SAMPLE_REACH * radius
    return torch.where(is_near, radius, 0).numpy()
