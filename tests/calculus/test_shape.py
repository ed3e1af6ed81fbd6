"""Dimension, normals and curvature, against closed forms."""

import pytest
import torch
from truth import close, randn, relative_error

import pyg_diffgeo as pdg
from pyg_diffgeo.datasets import cube, flat_torus, sphere, sphere_with_tail, torus


@pytest.mark.parametrize(
    ("shape", "bound"),
    [(torus(5000), 0.01), (torus(5000, noise=0.02), 0.3), (sphere(3000, 3), 0.15)],
)
def test_scalar_curvature(shape, bound):
    geo = pdg.Geometry.from_points(shape.pos)
    assert relative_error(geo.scalar_curvature(), shape.scalar_curvature) < bound


def test_bent_but_flat():
    geo = pdg.Geometry.from_points(flat_torus(4000).pos)
    assert geo.scalar_curvature().abs().mean() < 0.01
    assert geo.second_fundamental_form().square().sum((1, 2, 3)).mean() == pytest.approx(
        2, rel=0.01
    )


def test_curvature_tensors_of_the_sphere(ball):
    projector = torch.eye(3) - ball.pos[:, :, None] * ball.pos[:, None]
    close(ball.ricci_curvature(), projector, 0.01)
    close(ball.second_fundamental_form(), -torch.eye(2)[..., None] * ball.pos[:, None, None], 0.01)
    a, b = ball.tangents().unbind(2)
    close(ball.sectional_curvature(a, a + 2 * b), torch.ones(5000).double(), 0.01)
    assert ball.sectional_curvature(a, 2 * a).isnan().all()


def test_second_fundamental_form_is_in_the_tangents():
    geo = pdg.Geometry.from_points(torus(4000).pos)
    tangents = geo.tangents()
    exact = torch.einsum("nrij,nia,njb->nabr", geo.hessian(geo.pos), tangents, tangents)
    assert relative_error(geo.second_fundamental_form(), exact) < 0.08


@pytest.mark.parametrize(
    "shape",
    [
        sphere(300),
        sphere(2000, 1, noise=0.05),
        torus(2000, noise=0.1),
        cube(2000, 3),
        sphere(3000, 8),
    ],
)
def test_dimension(shape):
    assert (
        pdg.Geometry.from_points(shape.pos).local_dimension() == shape.dimension
    ).float().mean() > 0.99


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_a_sphere_joined_to_a_curve(noise):
    shape = sphere_with_tail(5000, noise=noise)
    geo = pdg.Geometry.from_points(shape.pos)
    gap = (shape.pos - torch.tensor([0, 0, 1])).norm(dim=1)
    for dim in (1, 2):
        assert (
            geo.local_dimension()[(shape.dimension == dim) & (gap > 0.3)] == dim
        ).float().mean() > 0.95
    assert geo.dimension() == 2
    assert gap[geo.singularity().topk(10).indices].max() < 0.3
    u = geo.heat((shape.dimension == 2).float(), [2.0])[0]
    assert u[shape.pos[:, 2] > 2.5].min() > 0.4
    far = geo.distance(int(shape.pos[:, 2].argmin()))[shape.pos[:, 2].argmax()]
    assert far == pytest.approx(torch.pi + 2, rel=0.04)


def test_distance(ball):
    exact = (ball.pos @ ball.pos[[0, 9]].T).clamp(-1, 1).acos()
    assert (ball.distance([0, 9]) - exact).abs().mean() < 0.005 * exact.mean()
    close(ball.distance(9), ball.distance([0, 9])[:, 1])


def test_distance_goes_round_a_hole():
    pos = 4 * torch.rand(8000, 2) - 2
    pos = torch.cat([torch.tensor([[-1.0, 0.0], [1.0, 0.0]]), pos[pos.norm(dim=1) > 1]])
    assert pdg.Geometry.from_points(pos).distance(0)[1] == pytest.approx(torch.pi, rel=0.02)


def test_a_given_dimension_is_used():
    pos = randn(500, 3) * torch.tensor([1, 1, 0.3])
    assert pdg.Geometry.from_points(pos, dim=2).tangents().shape == (500, 3, 2)
