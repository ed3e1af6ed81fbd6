"""The geometries that the tests of calculus share."""

import pytest
import torch

import pyg_diffgeo as pdg


@pytest.fixture(scope="package")
def ball():
    """A unit sphere of 5,000 points, in float64."""
    pos = pdg.datasets.sphere(5000, seed=3).pos.double()
    return pdg.Geometry.from_points(torch.nn.functional.normalize(pos))


@pytest.fixture(scope="package")
def square():
    return pdg.Geometry.from_points(pdg.datasets.cube(5000).pos.double())


@pytest.fixture(scope="package")
def small():
    return pdg.Geometry.from_points(pdg.datasets.sphere(60).pos.double(), dim=2)
