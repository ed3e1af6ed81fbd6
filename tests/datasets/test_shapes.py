"""The made-up shapes, against their own exact answers."""

import pytest
import torch

import pyg_diffgeo as pdg
from pyg_diffgeo.datasets import cube, flat_torus, sphere, sphere_with_tail, torus


@pytest.mark.parametrize("make", [sphere, torus, flat_torus, cube, sphere_with_tail])
def test_the_kernel_approaches_the_exact_cometric(make):
    shape = make(6000)
    assert isinstance(shape, pdg.CometricField)
    exact = shape.cometric(shape.pos)
    assert torch.equal(exact.dimension(), shape.dimension)
    estimate = pdg.MarkovKernel.from_points(shape.pos, 96).cometric()
    assert (estimate.dense() - exact.dense()).norm(dim=(1, 2)).median() < 0.25
    assert torch.equal(shape.pos, make(6000).pos)
    assert not torch.equal(shape.pos, make(6000, seed=1).pos)


def test_densities():
    assert torus(40_000).scalar_curvature.mean().abs() < 0.02  # Gauss–Bonnet, if even by area
    counts = torch.histc(sphere(40_000, uneven=4).pos[:, 2], 10, -1, 1)
    assert counts[-1] / counts[0] == pytest.approx(3.85 / 1.15, rel=0.1)


def test_known_spectra():
    assert sphere(1).eigenvalues(6).tolist() == [0, 2, 2, 2, 6, 6]
    assert sphere(1, 1).eigenvalues(5).tolist() == [0, 1, 1, 4, 4]
    assert flat_torus(1).eigenvalues(10).tolist() == [0, 1, 1, 1, 1, 2, 2, 2, 2, 4]
