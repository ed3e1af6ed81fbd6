"""Cleans a point cloud and estimates its dimension and noise: the first step of a ``Geometry``."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.doubts import Doubt
from pyg_diffgeo.cloud.neighborhoods import chart_size, probes_of
from pyg_diffgeo.cloud.patches import TINY, Patches
from pyg_diffgeo.cloud.sampling import copies, density, strays
from pyg_diffgeo.cloud.scale import Scale, choose_scale
from pyg_diffgeo.cloud.space import Space

_SPACING_PATCH_SIZE = 17  # a point and two rings of neighbours show the spacing about it
_MIN_POINTS_FOR_SPACING = 100  # fewer have no usual spacing to compare with
_MAX_ROUNDS = 6  # each mends one kind of fault, and may uncover another
# Up to this many points, the first search is wide enough for the charts to reuse. A larger cloud
# may only be sampled, and never get charts.
_MAX_POINTS_FOR_REUSE = 100_000

# The step between floating-point numbers at the data.
_HARMLESS_STEP = 1e-4  # of the extent; about the origin float32 has 1e-7, and needs no search
_HARMFUL_STEP = 0.45  # of the spacing: rounding to such a grid has moved the points


@dataclass(frozen=True)
class Cloud:
    """The result of ``survey``.

    Attributes:
        space: the distinct, evenly spread points, and the map to them from the user's rows.
        scale: the dimension, the noise and the size of a neighbourhood. It is None if lengths are
            not those of the coordinates.
        doubts: what had to be guessed, for the user to be warned of.
        neighbors: each point's nearest neighbours, if they were found on the way.
    """

    space: Space
    scale: Scale | None
    doubts: tuple[Doubt, ...]
    neighbors: Patches | None


def survey(pos: Tensor, dim: int | None, k: int | None, euclidean: bool = True) -> Cloud:
    """Clean the points ``[N, D]``, and estimate their scale. The order of rows changes nothing.

    Repeated points count once, outliers are set aside, and points that are far closer than the gaps
    about them are merged. What remains is tested for noise and dimension. ``dim`` and ``k`` are
    the user's choices, if any. Unless the metric is ``euclidean``, spacing says nothing of density.
    """
    space = Space.distinct(pos)
    doubts = []
    far_out = strays.far_out(space.points)
    if len(far_out):
        doubts.append(Doubt.strays(space.first[far_out]))
        space = space.without(far_out)
    space = space.reduced()
    doubts += _precision_doubts(space)

    is_one_point = not bool(space.points.any())
    if is_one_point or (dim is not None and dim > space.points.shape[1]):
        return Cloud(space, None, tuple(doubts), None)  # Geometry refuses these

    space, neighbors, sampling_doubts = _even_out(space, dim, euclidean=euclidean)
    doubts += sampling_doubts
    scale = choose_scale(space.points, dim, k) if euclidean else None
    if scale is not None and scale.doubt is not None:
        doubts.append(scale.doubt)
    return Cloud(space, scale, tuple(dict.fromkeys(doubts)), neighbors)


def _precision_doubts(space: Space) -> list[Doubt]:
    """A doubt if the steps between floating-point numbers are as wide as the points' spacing."""
    pos = space.pos[space.first].cpu()
    step = float(np.spacing(pos.abs().max().numpy()))
    if len(pos) <= 2 or step <= _HARMLESS_STEP * float(space.points.abs().max()):
        return []
    spacing = Patches.nearest(probes_of(space.points), space.points, 2).radius().median()
    return [Doubt.precision(pos.dtype, step)] if step > _HARMFUL_STEP * spacing else []


def _even_out(
    space: Space, dim: int | None, *, euclidean: bool
) -> tuple[Space, Patches | None, list[Doubt]]:
    """Remove outliers and merge crowded points, in rounds, until the sampling is even.

    A chart holds a fixed number of neighbours, so it sees the shape only where the spacing changes
    slowly and is alike in all directions. A cloud that has that already is left as it is.

    Returns:
        The new space, its points' nearest neighbours if they are known, and the doubts.
    """
    doubts: list[Doubt] = []
    for round_number in range(_MAX_ROUNDS):
        count = len(space.points)
        if count < _MIN_POINTS_FOR_SPACING:
            break
        size = _SPACING_PATCH_SIZE
        if round_number == 0 and count <= _MAX_POINTS_FOR_REUSE:
            size = max(chart_size(count, dim=2), size)
        neighbors = Patches.nearest(space.points, space.points, size)
        near = neighbors.first(_SPACING_PATCH_SIZE)
        distances = near.distances()[:, 1:].numpy().clip(min=TINY)

        isolated = strays.isolated(near, distances)
        if len(isolated):
            doubts.append(Doubt.strays(space.first[isolated]))
            space = space.without(isolated)
            continue

        merge_radius = copies.merge_radii(near, distances)
        if euclidean and not merge_radius.any():
            scattered = strays.scattered(near, distances, dim)
            if len(scattered):
                space = space.without(scattered)
                continue
            merge_radius, are_scan_lines = density.merge_radii(near, distances, dim)
            if are_scan_lines:
                doubts.append(Doubt.scan_lines())

        labels = copies.merge_labels(space.points.numpy(), merge_radius)
        if labels.max() + 1 == count:  # nothing is left to merge
            return space, neighbors, doubts
        space = space.joined(torch.from_numpy(labels))
    return space, None, doubts
