"""The Laplacian's eigenpairs, against known spectra."""

import pytest
import torch
from scipy.linalg import eigh
from truth import close, randn

import pyg_diffgeo as pdg
from pyg_diffgeo.datasets import cube, flat_torus, sphere


def error(shape, pos=None):
    values = pdg.Geometry.from_points(shape.pos if pos is None else pos).eigenpairs(16)[0]
    assert values[0] == 0
    return float((values[1:] / shape.eigenvalues(16)[1:] - 1).abs().mean())


@pytest.mark.parametrize(
    ("shape", "bound"),
    [
        (sphere(5000, seed=1), 0.01),
        (sphere(5000, uneven=4, seed=2), 0.01),
        (sphere(5000, noise=0.03, seed=3), 0.02),
        (sphere(1000, 1), 0.003),
        (sphere(2000, 1, noise=0.03), 0.03),
        (sphere(4500, 3), 0.03),
        (sphere(3000, 4), 0.13),
        (flat_torus(5000), 0.01),
        (cube(5000), 0.02),
        (cube(3000, 3), 0.1),
    ],
)
def test_eigenvalues(shape, bound):
    assert error(shape) < bound


@pytest.mark.parametrize("noise", [0.0, 0.03])
def test_in_many_dimensions(noise):
    shape = sphere(5000, noise=noise)
    assert error(shape, shape.pos @ torch.linalg.qr(torch.randn(100, 3)).Q.T + 3) < 0.02


def test_noise_in_every_dimension():
    shape = sphere(4000)
    assert (
        error(shape, torch.nn.functional.pad(shape.pos, (0, 27)) + 0.02 * torch.randn(4000, 30))
        < 0.1
    )


def test_errors_fall_with_more_points():
    errors = [error(sphere(n)) for n in (500, 2000, 8000)]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def test_a_lattice_keeps_every_copy_of_a_repeated_value():
    u, v = (2 * torch.pi / 48 * torch.cartesian_prod(*[torch.arange(48.0).double()] * 2)).T
    assert error(flat_torus(1), torch.stack([u.cos(), u.sin(), v.cos(), v.sin()], 1)) < 0.01


def test_vectors_are_orthonormal_eigenfunctions_and_repeatable(ball):
    values, vectors = ball.eigenpairs(9)
    close(ball.inner(vectors, vectors), torch.eye(9).double(), 1e-8)
    close(ball.laplacian(vectors, weak=True), vectors * values, 1e-6)
    order = torch.randperm(5000)
    close(pdg.Geometry.from_points(ball.pos[order]).eigenpairs(9)[1], vectors[order], 1e-5)
    radius = ball.diffusion_map(3, t=0.5).norm(dim=1)
    close(radius, torch.full_like(radius, (3 / 4 / torch.pi) ** 0.5 / torch.e), 0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_values_scale_with_the_inverse_square(scale):
    pos = sphere(800).pos.double()
    unscaled, scaled = (pdg.Geometry.from_points(x).eigenpairs(8)[0] for x in (pos, scale * pos))
    close(scaled * scale**2, unscaled, 1e-7)


def test_two_blobs_are_two_components():
    geo = pdg.Geometry.from_points(torch.cat([randn(300, 2), randn(200, 2) + 100]))
    values = geo.eigenpairs(4)[0]
    assert geo.components().tolist() == [0] * 300 + [1] * 200
    assert values[:2].tolist() == [0, 0]
    assert values[2] > 0.1
    assert geo.distance(0)[300:].isinf().all()


def test_outliers_add_no_slow_mode():
    shape = sphere(4000)
    assert error(shape, torch.cat([shape.pos, 5 * sphere(6).pos])) < 0.02


@pytest.mark.parametrize("shape", ["circle", "flat torus"])
def test_every_copy_of_a_repeated_value_is_found_on_a_regular_grid(shape):
    angle = torch.arange(900 if shape == "circle" else 30).double()
    ring = torch.view_as_real(torch.exp(2j * torch.pi * angle / len(angle)))
    pairs = torch.cartesian_prod(torch.arange(30), torch.arange(30))
    geo = pdg.Geometry.from_points(ring if shape == "circle" else ring[pairs].flatten(1))
    mass = torch.diag(geo.measure())
    stiffness = mass @ geo.laplacian(torch.eye(900).double(), weak=True)
    close(geo.eigenpairs(40)[0], torch.tensor(eigh(stiffness, mass)[0][:40]), 1e-9)
