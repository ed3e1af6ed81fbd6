"""Betti numbers and harmonic forms of shapes with known topology."""

import pytest
import torch
from torch_geometric.data import Data
from truth import close

import pyg_diffgeo as pdg
from benchmarks.geometry.topology import largest_angle
from benchmarks.support.clouds import MESHES, SUITE, cyclo_octane, mesh_sample, sphere_with_circles
from pyg_diffgeo.datasets import flat_torus, sphere, torus
from pyg_diffgeo.errors import DiffGeoWarning, InputError

QUICK = [
    "circle", "annulus", "figure eight", "sphere, 400 points", "two touching spheres",
    "torus, 2% outliers", "torus, noise 0.1", "torus, flat in R^4", "genus 2", "Klein bottle",
    "projective plane", "torus, sphere and circle apart", "Swiss roll",
    "Gaussian blob in the plane",
]  # fmt: skip


@pytest.mark.parametrize("name", QUICK)
def test_one_form_for_each_class(name):
    sample, exact = SUITE[name]
    geo = pdg.Geometry.from_points(sample(11))
    assert geo.betti() == exact
    assert tuple(len(geo.harmonic_forms(degree)) for degree in range(3)) == exact
    # A harmonic 1-form has no gradient part. These gradients come from local fits, not from it.
    x = (geo.pos - geo.pos.mean(0)) / geo.pos.std()
    bound = 0.2 if "outliers" in name else 0.05  # a fit at an outlier has no tangent plane
    slopes = geo.grad(torch.cat([x, x.sin(), x * x.roll(1, 1)], 1))
    sizes = geo.integrate(slopes.square().sum(2)).sqrt()
    for loop in geo.harmonic_forms(1):
        overlaps = geo.integrate(geo.dot(slopes, loop.sharp()[:, None]))
        assert (overlaps.abs() <= bound * sizes).all(), overlaps / sizes


def test_forms_are_orthonormal_in_the_true_area():
    shape = flat_torus(4000, seed=3)  # evenly sampled, so a plain mean gives an integral
    geo = pdg.Geometry.from_points(shape.pos)
    for degree, count in enumerate(shape.betti):
        values = torch.stack([a.dense().flatten() for a in geo.harmonic_forms(degree)])
        gram = values @ values.T * shape.volume / 4000 / max(degree, 1)
        close(gram, torch.eye(count).to(gram), 0.02)


def test_public_shapes(data):
    assert pdg.Geometry.from_points(cyclo_octane(data)).betti() == (1, 1, 2)
    points = mesh_sample(data / "shapes" / "double-torus.obj", 20_000, 0)
    assert pdg.Geometry.from_points(points).betti() == MESHES["double-torus"]


def test_the_forms_of_a_torus():
    geo = pdg.Geometry.from_points(torus(5000, seed=7).pos)
    a, b = geo.harmonic_forms(1)
    (void,) = geo.harmonic_forms(2)
    assert largest_angle(geo, [a, b]) < 3
    close(void.norm(), torch.full((5000,), (8 * torch.pi**2) ** -0.5), 0.07)
    assert abs(geo.cup_product(a, b)) == pytest.approx(1, abs=0.02)
    x, y, z = geo.pos.T
    exact = torch.stack([y.atan2(x), z.atan2(x.hypot(y) - 2)], 1)
    windings = []
    for angle in geo.circular_coordinates().T:
        options = torch.cartesian_prod(*[torch.arange(-3.0, 4)] * 2)
        agreement = torch.exp(1j * (angle[:, None] - exact @ options.T)).mean(0).abs()
        assert agreement.max() > 0.85
        windings.append(options[agreement.argmax()])
    assert abs(torch.stack(windings).det()) == pytest.approx(1)


def test_the_cup_product_tells_a_sphere_with_circles_from_a_torus():
    geo = pdg.Geometry.from_points(sphere_with_circles(0))
    assert geo.betti() == (1, 2, 1)
    assert abs(geo.cup_product(*geo.harmonic_forms(1))) < 0.01


def test_too_few_points_give_a_warning_and_the_scale_can_be_chosen():
    few = pdg.Geometry.from_points(sphere(30, 1).pos)
    with pytest.warns(DiffGeoWarning, match="No Betti numbers are stable"):
        few.betti()
    assert not few.topology().stable
    geo = pdg.Geometry.from_points(torus(1500).pos)
    assert (geo.betti(200), geo.betti(landmarks=2)) == ((1, 2, 1), (1, 0, 0))
    with pytest.raises(InputError, match="landmarks"):
        geo.betti(10**6)


def test_a_graph_keeps_its_own_loops():
    angle = torch.linspace(0, 2 * torch.pi, 201)[:-1]
    pos = torch.stack([angle.cos(), angle.sin()], 1)
    nodes = torch.arange(200)
    edges = torch.stack([nodes, nodes.roll(1)])
    closed, cut = (
        pdg.Geometry.from_data(Data(pos=pos, edge_index=e)) for e in (edges, edges[:, 1:])
    )
    assert (closed.betti(), cut.betti()) == ((1, 1, 0), (1, 0, 0))


def test_a_large_cloud_goes_through_a_sample(monkeypatch):
    monkeypatch.setattr("pyg_diffgeo.geometry._MOST_FORM_POINTS", 3000)
    geo = pdg.Geometry.from_points(torus(9000).pos)
    assert largest_angle(geo, geo.harmonic_forms(1)) < 8
    assert geo.circular_coordinates().shape == (9000, 2)
    # No public call shows that the whole cloud was spared its charts.
    assert "charts" not in vars(geo._ops)
