"""Differential forms and Hodge theory, against closed forms and identities."""

import math

import numpy as np
import pytest
import torch
from truth import close, randn, relative_error

import pyg_diffgeo as pdg
from pyg_diffgeo.datasets import cube, sphere, torus
from pyg_diffgeo.errors import InputError


@pytest.fixture(scope="module")
def ball():
    return pdg.Geometry.from_points(sphere(3000, seed=5).pos.double())


@pytest.fixture(scope="module")
def ring():
    return pdg.Geometry.from_points(torus(3000).pos.double())


def spin(pos):
    return torch.stack([-pos[:, 1], pos[:, 0], 0 * pos[:, 0]], 1)


def test_the_matrices_form_a_complex(ring):
    complex_ = ring.complex()
    for degree in (0, 1):
        d = complex_.d(degree)
        low = complex_.mass(degree)
        high = complex_.mass(degree + 1)
        assert (complex_.d(degree + 1) @ d).count_nonzero() == 0
        a, b = (randn(size).numpy() for size in d.shape[::-1])
        assert a @ low @ (complex_.codifferential(degree + 1) @ b) == pytest.approx(
            b @ high @ d @ a
        )
    parts = [complex_.laplacian(1, part) @ a for part in ("both", "up", "down")]
    np.testing.assert_allclose(parts[0], parts[1] + parts[2], atol=1e-8 * abs(parts[0]).max())


def test_the_spectra_of_the_sphere(ball):
    close(ball.hodge_spectrum(1, 6)[0], torch.full((6,), 2.0).double(), 0.08)
    for degree, part in [(0, "up"), (1, "up"), (1, "down"), (2, "down")]:
        values, forms = ball.hodge_spectrum(degree, 4, part)
        assert relative_error(values, torch.tensor([2.0, 2, 2, 6])) < 0.08
        close(
            ball.hodge_laplacian(forms[0], part).coefficients(),
            values[0] * forms[0].coefficients(),
            1e-3,
        )
    assert ball.hodge_spectrum(2, 2)[0][0] == 0


def test_derivatives_on_the_sphere(ball):
    z = ball.pos[:, 2]
    rotation = ball.flat(spin(ball.pos))
    assert relative_error(ball.d(z).sharp(), ball.grad(z)) < 0.25
    assert ball.d(ball.d(z)).coefficients().abs().max() < 1e-12
    area = ball.form(torch.linalg.cross(torch.eye(3).double()[None], ball.pos[:, None]).mT)
    assert ball.inner(ball.d(rotation), z * area) == pytest.approx(8 * math.pi / 3, rel=0.06)
    assert ball.inner(ball.codifferential(ball.d(z)), z) == pytest.approx(8 * math.pi / 3, rel=0.08)
    later = ball.form_heat(rotation, [0.3])[0]
    assert ball.inner(later, rotation) == pytest.approx(math.exp(-0.6) * 8 * math.pi / 3, rel=0.06)


def test_harmonic_forms_are_closed_and_coclosed(ring):
    a, b = ring.harmonic_forms(1)
    for change in (
        ring.d(a - 2 * b),
        ring.codifferential(a),
        ring.codifferential(*ring.harmonic_forms(2)),
    ):
        assert ring.inner(change, change) < 1e-10
    end = ring.form_heat(a + ring.flat(ring.grad(ring.pos[:, 0])), [200.0])[0]
    assert relative_error(end.coefficients(), a.coefficients()) < 0.1


def test_hodge_decomposition(ring):
    x, y, z = ring.pos.T
    normal = torch.linalg.cross(*ring.tangents().unbind(2))
    normal *= (
        (normal * (ring.pos - 2 * torch.stack([x, y, 0 * z], 1) / x.hypot(y)[:, None]))
        .sum(1, True)
        .sign()
    )
    exact = (
        ring.grad(x * z),
        torch.linalg.cross(normal, ring.grad(y)),
        3 * spin(ring.pos) / (x**2 + y**2)[:, None],
    )
    parts = ring.hodge_decomposition(sum(exact))
    for computed, part in zip((parts.exact, parts.coexact, parts.harmonic), exact, strict=True):
        assert relative_error(computed, part) < 0.05
    assert relative_error(parts.potential, x * z) < 0.03


def test_algebra_equals_the_dense_formulas():
    geo = pdg.Geometry.from_points(cube(300, 4).pos.double())
    u = randn(300, 4)
    v = randn(300, 4)
    w = randn(300, 4)
    f = randn(300)
    a, b = geo.flat(u), geo.form(v)
    product = geo.wedge(a, b)
    dense = u[:, :, None] * v[:, None] - v[:, :, None] * u[:, None]
    close(product.dense(), dense)
    close(geo.form(dense).dense(), dense)
    close(geo.interior(w, product).sharp(), torch.einsum("ni,nij->nj", w, dense))
    close(geo.interior(w, a).dense(), (w * u).sum(1))
    close(geo.dot(product, product), dense.square().sum((1, 2)) / 2)
    close((f.numpy() * a - b * 2).dense(), f[:, None] * u - 2 * v)
    close(geo.wedge(product, w).norm(), torch.stack([u, v, w], 1).svd().S.prod(1), 1e-8)
    close(geo.inner(a, b), geo.integrate((u * v).sum(1)))


def test_differentiable_in_the_values(ball):
    field = randn(3000, 3).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: ball.d(ball.flat(x)).dense() + ball.hodge_decomposition(x).exact[:, None],
        field,
        eps=1e-2,
        fast_mode=True,
    )


def test_refusals(ball, ring):
    a = ball.flat(ball.pos)
    for call, message in [
        (lambda: ring.wedge(a, a), "another geometry"),
        (lambda: a + ball.wedge(a, a), "adds only"),
        (lambda: ball.inner(a, ball.wedge(a, a)), "no inner product"),
        (lambda: ball.wedge(a, a).sharp(), "Only a 1-form"),
        (lambda: ball.harmonic_forms(3), "from 0 to 2"),
        (lambda: ball.hodge_spectrum(2, 3, "up"), "no such"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
