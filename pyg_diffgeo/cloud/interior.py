"""Tests of whether points are surrounded by others, as those inside a solid or a sheet are."""

import functools

import torch
from torch import Tensor

from pyg_diffgeo.cloud.patches import TINY, Patches
from pyg_diffgeo.cloud.rows import take

# For `depth`.
_SHELL_NEIGHBORS = 16  # the first shell about a point in space
_DIRECTIONS = 200
_SHEET_COSINE = 0.35  # a curved sheet leaves some direction with no neighbour this close
# Both are fitted to random points in a cube.
_SOLID_EXCESS = 0.17  # by which the cosine of a point inside exceeds that of a sheet
_BOUNDARY_SPACINGS = 1.5  # the part of the cube's side that is not inside, in point spacings

# For `is_ball`.
_MIN_BALL_AXIS = 0.6  # a full patch's last axis over its first; that of half a disc is 0.53
_MAX_MEAN_OFFSET = 0.2  # of the radius: the mean of half a disc is twice as far from its centre
_RIM = 0.7  # of the radius: a disc has half of its area beyond it
_MIN_BALL_SHARE = 0.4  # of the patches in even a small region are balls; the others reach its edge


def depth(patches: Patches) -> float:
    """How deeply the centres lie among their neighbours in R³, relative to a random solid.

    A point's depth is the cosine within which it has a neighbour in every direction, less that
    which a curved sheet can reach. The mean is 0 on a clean surface, and about 1 in a solid or a
    grid.
    """
    if patches.k <= _SHELL_NEIGHBORS:
        patches = Patches.nearest(patches.centers, patches.support, _SHELL_NEIGHBORS + 1)
    shell = patches.neighbors[:, 1 : _SHELL_NEIGHBORS + 1]
    steps = take(patches.support, shell) - patches.centers[:, None]
    directions = torch.nn.functional.normalize(steps, dim=2, eps=TINY).float()
    worst_cosine = (directions @ _test_directions()).amax(1).amin(1)
    inner_share = (1 - _BOUNDARY_SPACINGS * len(patches.support) ** (-1 / 3)) ** 3
    depth_of_solid = _SOLID_EXCESS * inner_share
    return float((worst_cosine - _SHEET_COSINE).clamp(min=0).mean()) / depth_of_solid


@functools.cache
def _test_directions() -> Tensor:
    """Evenly spread unit vectors ``[3, directions]``, on a Fibonacci spiral."""
    index = torch.arange(_DIRECTIONS, dtype=torch.float32)
    golden_angle = torch.pi * (3 - 5**0.5)
    angle = golden_angle * index
    height = 1 - (2 * index + 1) / _DIRECTIONS
    radius = (1 - height**2).sqrt()
    return torch.stack([radius * angle.cos(), radius * angle.sin(), height])


def fills_region(patches: Patches, dim: int) -> bool:
    """Whether as many of the patches are balls as in a region of this dimension."""
    return bool(is_ball(patches, dim).double().mean() > _MIN_BALL_SHARE)


def is_ball(patches: Patches, dim: int) -> Tensor:
    """Whether each patch spreads all round its centre in ``dim`` directions and no more, ``[m]``.

    If its outer points lie to one side, they belong to another shape, and the patch is no ball.
    """
    lengths = torch.nn.functional.pad(patches.axis_lengths(), (0, 1))
    radius = patches.radius()
    steps = take(patches.support, patches.neighbors) - patches.centers[:, None]
    on_rim = steps.norm(dim=2, keepdim=True) > _RIM * radius[:, None, None]
    is_round = lengths[:, dim - 1] > _MIN_BALL_AXIS
    is_flat = lengths[:, dim] < _MIN_BALL_AXIS / 2
    is_centered = steps.mean(1).norm(dim=1) < _MAX_MEAN_OFFSET * radius
    has_even_rim = (on_rim * steps).sum(1).norm(dim=1) < _RIM * radius * on_rim.sum((1, 2))
    return is_round & is_flat & is_centered & has_even_rim
