"""Derivatives and integrals on point clouds, against closed forms and identities."""

import pytest
import torch
from truth import close, randn, relative_error

import pyg_diffgeo as pdg


def tangential(pos, v):
    return v - pos * (pos * v).sum(1, keepdim=True)


def turning(pos, axis):
    return torch.linalg.cross(torch.eye(3).double()[axis].expand_as(pos), pos)


def test_gradient_and_directional_derivative(ball):
    x, y, z = ball.pos.T
    f = (3 * x).sin() + y * z
    exact = tangential(ball.pos, torch.stack([3 * (3 * x).cos(), z, y], 1))
    assert relative_error(ball.grad(f), exact) < 0.002
    field = turning(ball.pos, 2)
    assert relative_error(ball.directional_derivative(f, field), (exact * field).sum(1)) < 0.002


def test_second_derivatives_of_harmonics(ball):
    x, y, z = ball.pos.T
    projector = torch.eye(3) - ball.pos[:, :, None] * ball.pos[:, None]
    assert relative_error(ball.laplacian(x * y), 6 * x * y) < 0.02
    assert relative_error(ball.div(ball.grad(z)), -2 * z) < 0.01
    assert relative_error(ball.hessian(z), -z[:, None, None] * projector) < 0.02
    close(ball.metric(), projector, 0.002)
    close(ball.cometric().dense(), projector, 0.002)


def test_rotation_fields(ball):
    a, b, c = (turning(ball.pos, axis) for axis in range(3))
    assert relative_error(ball.lie_bracket(a, b), -c) < 0.002
    assert relative_error(ball.connection_laplacian(c), c) < 0.03
    inward = -ball.pos * torch.tensor([1, 1, 0])
    assert relative_error(ball.covariant_derivative(c, c), tangential(ball.pos, inward)) < 0.002
    assert ball.div(c).abs().max() < 0.002
    close(ball.dot(a, b), (a * b).sum(1), 0.002)


@pytest.mark.parametrize("space", ["ball", "square"])
def test_weak_operators_are_adjoint(space, request):
    geo = request.getfixturevalue(space)
    f = randn(5000)
    h = randn(5000)
    field = randn(*geo.pos.shape)
    close(geo.inner(f, geo.div(field, weak=True)), -geo.integrate(geo.dot(geo.grad(f), field)))
    close(geo.inner(f, geo.laplacian(h, weak=True)), geo.inner(h, geo.laplacian(f, weak=True)))
    close(geo.inner(f, geo.laplacian(f, weak=True)), 2 * geo.energy(f))


def test_integrals(ball, square):
    assert ball.measure().sum() == pytest.approx(4 * torch.pi, rel=0.002)
    close(ball.inner(ball.pos, ball.pos), 4 * torch.pi / 3 * torch.eye(3).double(), 0.003)
    assert square.integrate(square.pos[:, 0]) == pytest.approx(0.5, rel=0.02)


def test_many_functions_equal_one_at_a_time(ball):
    f, fields = randn(5000, 2, 4), randn(5000, 4, 3)
    for call in (ball.grad, ball.laplacian, ball.hessian):
        close(call(f)[:, 1, 2], call(f[:, 1, 2]))
    for call in (ball.div, ball.connection_laplacian):
        close(call(fields)[:, 2], call(fields[:, 2]))
    for call in (ball.lie_bracket, ball.dot, ball.sectional_curvature):
        close(
            call(fields, ball.pos.roll(1, 1))[:, 2], call(fields[:, 2], ball.pos.roll(1, 1)), 1e-6
        )
    close(
        ball.directional_derivative(f, fields)[:, 1, 2],
        ball.directional_derivative(f[:, 1, 2], fields[:, 2]),
    )


def test_differentiable_twice(small):
    f = randn(60).requires_grad_()
    field = randn(60, 3).requires_grad_()
    for call, value in [
        (small.grad, f),
        (small.hessian, f),
        (lambda u: small.heat(u, [0.1], dirichlet=[0]), f),
        (lambda u: small.wave(u, [0.1], damping=1.0, source=u), f),
        (lambda v: small.div(v, weak=True), field),
        (lambda v: small.lie_bracket(v, v.roll(1, 1)), field),
    ]:
        assert torch.autograd.gradcheck(call, value, fast_mode=True)
        assert torch.autograd.gradgradcheck(call, value, fast_mode=True)


def test_critical_points_of_a_standing_torus():
    geo = pdg.Geometry.from_points(pdg.datasets.torus(5000).pos)
    critical = geo.critical_points(geo.pos[:, 0])
    assert critical.morse_index.tolist() == [0, 1, 1, 2]
    close(critical.position, torch.tensor([[x, 0.0, 0.0] for x in (-3, -1, 1, 3)]), 0.01)
    close(geo.pos[critical.point, 0], critical.value, 0.02)
    assert len(geo.critical_points(torch.ones(5000)).point) == 0


def test_critical_points_count_the_euler_characteristic(ball):
    critical = ball.critical_points(ball.pos.prod(1))
    assert torch.bincount(critical.morse_index).tolist() == [4, 6, 4]
