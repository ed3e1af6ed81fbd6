"""The order of the points changes nothing, and a regular grid is taken for a solid."""

import numpy as np
import pytest
import torch

import pyg_diffgeo as pdg
from benchmarks.support.scans import SPHERES, scan_lines


def grid(*sides):
    return torch.cartesian_prod(*(torch.arange(side) for side in sides)).double()


CLOUDS = {
    "noisy": lambda: pdg.datasets.sphere(700, noise=0.03).pos,
    "grid": lambda: grid(15, 20),
    "copies": lambda: torch.tensor(SPHERES["Three copies, jitter 1e-4"](0)[:1500]),
    "scan lines": lambda: torch.tensor(scan_lines(12, 100)),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_any_order_gives_the_same_numbers(name):
    pos = CLOUDS[name]()
    order = torch.randperm(len(pos))
    first, second = (pdg.Geometry.from_points(x, dim=2) for x in (pos, pos[order]))
    assert torch.equal(first.measure()[order], second.measure())
    assert torch.equal(first.eigenpairs(6)[1][order], second.eigenpairs(6)[1])
    assert torch.equal(first.distance(int(order[0]))[order], second.distance(0))
    assert first.topology().scales == second.topology().scales


@pytest.mark.parametrize("sides", [(19, 20, 10), (5, 5, 5), (20, 20, 4)])
def test_a_solid_grid_is_a_solid(sides):
    geo = pdg.Geometry.from_points(grid(*sides))
    assert geo.dimension() == 3
    assert float(geo.measure().sum()) == pytest.approx(np.prod(np.array(sides) - 1), rel=0.01)


def test_components_are_numbered_as_they_appear():
    ball = pdg.datasets.sphere(150).pos
    geo = pdg.Geometry.from_points(torch.cat([ball + 30, 2 * ball, ball - 9]))
    assert geo.components().tolist() == [0] * 150 + [1] * 150 + [2] * 150
    first = geo.component_eigenpairs(2)[0][:, 1]
    assert first.tolist() == pytest.approx([2, 0.5, 2], rel=0.1)
