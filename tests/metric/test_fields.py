"""One suite for the three kinds of CometricField, on the unit sphere."""

import pytest
import torch
from truth import close, relative_error

import pyg_diffgeo as pdg
from pyg_diffgeo import metric
from pyg_diffgeo.errors import InputError

SPHERE = pdg.datasets.sphere(3000)
A = torch.tensor([1.0, 0, 0])
B = torch.tensor([0, 0.6, 0.8])


@pytest.fixture(scope="module", params=["exact", "kernel", "learned"])
def field(request):
    if request.param == "learned":
        return pdg.learn.fit_rmm(SPHERE.pos, steps=250, batch_size=192, progress=False)
    if request.param == "kernel":
        return pdg.MarkovKernel.from_points(SPHERE.pos, t=0.01, center="mean")
    return SPHERE


def test_tangents_and_gradients(field):
    x = SPHERE.pos[:200]
    assert (field.cometric(x).dimension() == 2).all()
    assert (x[:, None] @ field.cometric(x).tangents(2)).abs().mean() < 0.03
    exact = torch.tensor([0, 0, 1.0]) - x * x[:, 2:]
    assert relative_error(metric.intrinsic_gradient(field, lambda p: p[:, 2], x), exact) < 0.25
    pushed_forward = metric.pushforward(field, lambda p: 3 * p[:, 2], x)[:, 0, 0]
    assert relative_error(pushed_forward, 9 * exact[:, 2]) < 0.25


def test_descent_stays_on_the_data(field):
    path = metric.descend(field, lambda p: p[:, 2], torch.stack([A, B]), 40, 0.1)
    close(path.norm(dim=2), torch.ones(41, 2), 0.08)
    assert path[-1, :, 2].max() < -0.9


def test_paths_follow_the_great_circle(field):
    angle = torch.linspace(0, torch.pi / 2, 10)[:, None]
    arc = angle.cos() * A + angle.sin() * B
    close(metric.interpolate(field, A, B, SPHERE.pos[:1500], 10), arc, 0.12)
    close(metric.geodesic(field, A, B, count=10), arc, 0.12)


def test_ends_that_no_data_join():
    with pytest.raises(InputError, match="No data lie between"):
        metric.interpolate(SPHERE, A, A + 50, torch.cat([SPHERE.pos[:200], SPHERE.pos[:200] + 50]))


@pytest.mark.parametrize("view", [0, 1])
def test_a_geometry_in_the_process_metric_forgets_the_observation(view):
    process = pdg.datasets.brownian_torus(1, 1, view=view)
    hidden = 2 * torch.pi * torch.rand(3000, 2)
    pos = process.observe(hidden)

    class Exact:
        def cometric(self, x):
            return process.exact(hidden[torch.cdist(x, pos).argmin(1)])

    geo = pdg.Geometry.from_points(pos, cometric=Exact())
    close(geo.eigenpairs(9)[0], pdg.datasets.flat_torus(1).eigenvalues(9), 0.03)
    wave = hidden[:, 0].cos()
    assert relative_error(geo.dot(geo.grad(wave), geo.grad(wave)), 1 - wave**2) < 0.05
    assert relative_error(geo.heat(wave, [1.0])[0], wave / torch.e) < 0.04
    wrapped_offsets = (hidden - hidden[0] + torch.pi) % (2 * torch.pi) - torch.pi
    assert relative_error(geo.distance(0), wrapped_offsets.norm(dim=1)) < 0.04
    assert abs(geo.cup_product(*geo.harmonic_forms(1))) == pytest.approx(1, abs=0.05)
    with pytest.raises(InputError, match="learned cometric"):
        geo.scalar_curvature()
