"""Whether points have others all round them, as those inside a solid do."""

import functools

import torch
from torch import Tensor

from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.rows import take

_AROUND = 16  # neighbours: the first shell in space
_DIRECTIONS = 200
_COVERED = 0.35  # cosine: a curved sheet leaves some direction with no neighbour this close
_FULL = 0.6  # a filled patch's last axis over its first; that of half a disc is 0.53
_CENTRED = 0.2  # of the radius: the mean of half a disc is twice as far from its centre
_INNER = 0.4  # of the patches in even a small region are filled; the others reach its edge
_RIM = 0.7  # of the radius: a disc has half of its area beyond it


def depth(patches: Patches) -> float:
    """How deeply the centres lie among their neighbours in R³, where a random solid has 1.

    A point's depth is the cosine within which it has a neighbour in every direction, less that
    which a curved sheet can reach. The mean is 0 on a clean surface, and about 1 in a grid.
    """
    if patches.neighbors.shape[1] <= _AROUND:
        patches = Patches.nearest(patches.centers, patches.support, _AROUND + 1)
    steps = take(patches.support, patches.neighbors[:, 1 : _AROUND + 1]) - patches.centers[:, None]
    directions = torch.nn.functional.normalize(steps, dim=2, eps=1e-300).float()
    cover = (directions @ _rays()).amax(1).amin(1)
    inner_share = (1 - 1.5 * len(patches.support) ** (-1 / 3)) ** 3
    of_solid = 0.17 * inner_share  # both numbers are fitted to random points in a cube
    return float((cover - _COVERED).clamp(min=0).mean()) / of_solid


@functools.cache
def _rays() -> Tensor:
    """Unit vectors ``[3, directions]`` on a Fibonacci spiral."""
    count = torch.arange(_DIRECTIONS, dtype=torch.float32)
    height, angle = 1 - (2 * count + 1) / _DIRECTIONS, torch.pi * (3 - 5**0.5) * count
    radius = (1 - height**2).sqrt()
    return torch.stack([radius * angle.cos(), radius * angle.sin(), height])


def are_filled(patches: Patches, dim: int) -> bool:
    """Whether as many are ``filled`` as in a region of this dimension."""
    return bool(filled(patches, dim).double().mean() > _INNER)


def filled(patches: Patches, dim: int) -> Tensor:
    """Whether each spreads all round its centre in ``dim`` directions, and in no more.

    A rim that lies to one side is another shape.
    """
    lengths, radius = torch.nn.functional.pad(patches.lengths(), (0, 1)), patches.radius()
    steps = take(patches.support, patches.neighbors) - patches.centers[:, None]
    rim = steps.norm(dim=2, keepdim=True) > _RIM * radius[:, None, None]
    return (
        (lengths[:, dim - 1] > _FULL)
        & (lengths[:, dim] < _FULL / 2)
        & (steps.mean(1).norm(dim=1) < _CENTRED * radius)
        & ((rim * steps).sum(1).norm(dim=1) < _RIM * radius * rim.sum((1, 2)))
    )
