"""The one function that decides what a set of points is, and the value that it returns."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.doubts import Doubt
from pyg_diffgeo.cloud.neighborhoods import chart_size, probes_of
from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.sampling import copies, density, strays
from pyg_diffgeo.cloud.scale import Scale, choose_scale
from pyg_diffgeo.cloud.space import Space

_NEAR = 17  # a point and two rings of neighbours show the spacing about it
_LEAST_POINTS = 100  # fewer have no usual spacing to compare with
_ROUNDS = 6  # each mends one kind of fault, and may uncover another
_KEPT_POINTS = 100_000  # a larger cloud may only be sampled, and never get charts
_COARSE_GRID = 0.45  # of the spacing: rounding to such a grid has moved the points


@dataclass(frozen=True)
class Cloud:
    """What a set of points is.

    Attributes:
        space: the distinct, evenly spread points, and the map to them from the user's rows.
        scale: the dimension, the noise and the size of a neighbourhood. It is None if lengths are
            not those of the coordinates.
        doubts: what had to be guessed, for the user to be warned of.
        neighbors: those of each point, if they were found on the way.
    """

    space: Space
    scale: Scale | None
    doubts: tuple[Doubt, ...]
    neighbors: Patches | None


def survey(pos: Tensor, dim: int | None, k: int | None, euclidean: bool = True) -> Cloud:
    """Decide what the points ``[N, D]`` are. The order of the rows changes nothing.

    Repeated points count once, strays are set aside, and points that are far closer than the gaps
    about them are joined. What remains is tested for noise and dimension. ``dim`` and ``k`` are
    the user's choices, if any. Unless the metric is ``euclidean``, spacing says nothing of density.
    """
    space, doubts = Space.distinct(pos), []
    if len(far := strays.far_out(space.points)):
        doubts.append(Doubt.strays(space.first[far]))
        space = space.without(far)
    space = space.reduced()
    doubts += _lost_precision(space)
    if not bool(space.points.any()) or (dim or 0) > space.points.shape[1]:
        return Cloud(space, None, tuple(doubts), None)  # Geometry refuses these
    space, neighbors, uneven = _evened(space, dim, euclidean)
    doubts += uneven
    scale = choose_scale(space.points, dim, k) if euclidean else None
    if scale is not None and scale.doubt is not None:
        doubts.append(scale.doubt)
    return Cloud(space, scale, tuple(dict.fromkeys(doubts)), neighbors)


def _lost_precision(space: Space) -> list[Doubt]:
    """A doubt if the numbers' own steps are as wide as the gaps between the points."""
    given = space.pos[space.first].cpu()
    step = float(np.spacing(given.abs().max().numpy()))
    # About the origin, float32 has steps of 1e-7 of the extent, and needs no search.
    if len(given) <= 2 or step <= 1e-4 * float(space.points.abs().max()):
        return []
    spacing = Patches.nearest(probes_of(space.points), space.points, 2).radius().median()
    return [Doubt.precision(given.dtype, step)] if step > _COARSE_GRID * spacing else []


def _evened(
    space: Space, dim: int | None, euclidean: bool
) -> tuple[Space, Patches | None, list[Doubt]]:
    """An even sampling, its neighbours if they are known, and the doubts.

    A chart holds a fixed number of neighbours, so it sees the shape only where the spacing changes
    slowly and is alike in all directions. A cloud that has that already is left as it is.
    """
    doubts: list[Doubt] = []
    for turn in range(_ROUNDS):
        count = len(space.points)
        if count < _LEAST_POINTS:
            break
        serves_charts = turn == 0 and count <= _KEPT_POINTS
        size = max(chart_size(count, 2), _NEAR) if serves_charts else _NEAR
        neighbors = Patches.nearest(space.points, space.points, size)
        near = neighbors.first(_NEAR)
        gaps = near.distances()[:, 1:].numpy().clip(min=1e-300)
        if len(isolated := strays.isolated(near, gaps)):
            doubts.append(Doubt.strays(space.first[isolated]))
            space = space.without(isolated)
            continue
        radius = copies.radii(near, gaps)
        if euclidean and not radius.any():
            if len(scattered := strays.scattered(near, gaps, dim)):
                space = space.without(scattered)
                continue
            radius, are_scan_lines = density.radii(near, gaps, dim)
            if are_scan_lines:
                doubts.append(Doubt.scan_lines())
        labels = copies.joined(space.points.numpy(), radius)
        if labels.max() + 1 == count:
            return space, neighbors, doubts
        space = space.joined(torch.from_numpy(labels))
    return space, None, doubts
