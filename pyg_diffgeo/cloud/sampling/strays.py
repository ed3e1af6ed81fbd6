"""Finds outliers, or strays: points that are no part of the shape. Each test returns their rows."""

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.neighborhoods import probe_rows
from pyg_diffgeo.cloud.patches import THIN_AXIS, Patches, in_chunks
from pyg_diffgeo.cloud.rows import take

# A point's spacing is the distance to its fourth neighbour, so that strays may come in fours.
_SPACING_COLUMN = 3

# For `far_out`.
_MAX_FAR_OUT = 16  # more such points are a second shape
_MIN_POINTS = 4 * _MAX_FAR_OUT  # a smaller cloud is not tested
_FAR_OUT_RATIO = 1000.0  # times the extent of the rest, whose variance is then lost in theirs

# For `isolated`.
_ISOLATED_RATIO = 30.0  # times the radii about it: no tail of a density thins out so fast
_BULK_QUANTILE = 0.9  # of the patches' radii, which stands for the bulk of the cloud

# For `scattered`.
_THIN_QUANTILE = 0.7  # the share of the patches that must be thin for the test to apply
_TESTED_RATIO = 1.15  # times its neighbours' spacing: only such a point is held to their plane
_ALONE_RATIO = 2.5  # times the usual spacing, which random points of a surface do not reach
_SIGMAS = 3  # a stray is farther from that plane than so many of their standard deviations


def far_out(points: Tensor) -> np.ndarray:
    """The few points that are so far from the rest that they alone would set the principal axes."""
    if len(points) < _MIN_POINTS:
        return np.zeros(0, int)
    center = points[probe_rows(len(points))].median(0).values
    distance = (points - center).norm(dim=1)
    extent_of_rest = distance.topk(_MAX_FAR_OUT + 1).values[-1]
    return np.flatnonzero(distance > _FAR_OUT_RATIO * extent_of_rest)


def isolated(near: Patches, distances: np.ndarray) -> np.ndarray:
    """The points whose spacing is far above the patch radii of the bulk and of their neighbours."""
    spacing = distances[:, _SPACING_COLUMN]
    radius = distances[:, -1]
    rows = np.flatnonzero(spacing > _ISOLATED_RATIO * np.quantile(radius, _BULK_QUANTILE))
    neighbors_radius = np.median(radius[near.neighbors.numpy()[rows, 1:]], 1)
    return rows[spacing[rows] > _ISOLATED_RATIO * neighbors_radius]


def scattered(near: Patches, distances: np.ndarray, dim: int | None) -> np.ndarray:
    """The sparse points off a curve or surface that most of the points lie on closely."""
    probes = near.at(probe_rows(len(near.centers)))
    lengths = probes.axis_lengths()
    usual_dim = dim or int(probes.dimension(lengths).median())
    if usual_dim > 2 or usual_dim >= near.ambient_dim:
        return np.zeros(0, int)
    if lengths[:, usual_dim].quantile(_THIN_QUANTILE) > THIN_AXIS:
        return np.zeros(0, int)

    spacing = distances[:, _SPACING_COLUMN]
    relative_spacing = spacing / np.median(spacing[near.neighbors[:, 1:].numpy()], 1)
    is_alone = (relative_spacing > _ALONE_RATIO) | (spacing > _ALONE_RATIO * np.median(spacing))
    tested = np.flatnonzero((relative_spacing > _TESTED_RATIO) | is_alone)
    if len(tested) == 0:
        return tested

    def is_stray(chunk: Tensor) -> Tensor:
        rows = tested[chunk.numpy()]
        is_off_plane, has_no_plane = _test_against_plane(near, rows, usual_dim)
        return is_off_plane | (torch.from_numpy(is_alone[rows]) & has_no_plane)

    return tested[torch.cat(in_chunks(is_stray, len(tested), near.width)).numpy()]


def _test_against_plane(near: Patches, rows: np.ndarray, dim: int) -> tuple[Tensor, Tensor]:
    """Whether each point is far from its neighbours' principal plane, and if they lie on none."""
    points = near.centers
    neighbors = take(points, near.neighbors[rows, 1:])
    mean = neighbors.mean(1, keepdim=True)
    factor = (neighbors - mean) / neighbors.shape[1] ** 0.5
    _, deviations, axes = torch.linalg.svd(factor, full_matrices=False)
    plane = axes[:, :dim]
    step = points[rows, None] - mean
    height = (step - step @ plane.mT @ plane).norm(dim=(1, 2))

    spread = deviations[:, 0]
    roughness = deviations[:, dim:].norm(dim=1)
    thickness = deviations[:, min(2, deviations.shape[1] - 1)]
    return height > _SIGMAS * roughness + spread / 2, thickness > THIN_AXIS * spread
