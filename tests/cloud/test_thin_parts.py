"""Surfaces whose limbs and plates are not much thicker than their noise or their spacing."""

import numpy as np
import pytest
import trimesh

import pyg_diffgeo as pdg
from benchmarks.support.scans import noisy_sample, shrec
from pyg_diffgeo.errors import DiffGeoWarning


def area(geo):
    return float(geo.measure().sum())


def test_a_noisy_tube_is_a_surface_with_or_without_dim():
    tube = trimesh.creation.torus(1.0, 0.1, 96, 32)
    points = noisy_sample(tube, 8000, 0.02 / tube.scale, 0)[0]
    with pytest.warns(DiffGeoWarning, match="too noisy.*dim=2"):
        guessed = area(pdg.Geometry.from_points(points))
    for estimate in (guessed, area(pdg.Geometry.from_points(points, dim=2))):
        assert estimate == pytest.approx(tube.area, rel=0.15)


def test_a_very_noisy_sphere_keeps_its_area_and_does_not_warn():
    geo = pdg.Geometry.from_points(pdg.datasets.sphere(2000, noise=0.1).pos)
    assert area(geo) == pytest.approx(4 * np.pi, rel=0.05)
    assert geo.topology().stable


def test_a_thin_plate_on_a_body_is_no_solid():
    plate = trimesh.creation.box((2.5, 1.5, 0.11)).apply_translation((2.6, 0, 0))
    shape = trimesh.creation.icosphere() + plate
    with pytest.warns(DiffGeoWarning, match="surface from a solid"):
        estimate = area(pdg.Geometry.from_points(noisy_sample(shape, 8000, 0, 0)[0]))
    assert estimate == pytest.approx(shape.area, rel=0.05)


def test_a_solid_beside_a_surface_stays_one():
    ball = pdg.datasets.sphere(3000).pos
    block = pdg.datasets.cube(1500, 3).pos + 2
    dimension = pdg.Geometry.from_points(np.r_[ball, block]).local_dimension()
    assert (dimension[:3000] == 2).all()
    assert (dimension[3000:] == 3).float().mean() > 0.9


@pytest.mark.parametrize("sides", [(1, 1, 0.3), (1, 0.15, 0.15)])
def test_bricks_and_rods_stay_solids(sides):
    points = np.random.default_rng(0).random((3000, 3)) * sides
    assert area(pdg.Geometry.from_points(points)) == pytest.approx(np.prod(sides), rel=0.15)


def test_clean_creases_are_not_smoothed_as_noise():
    rod = trimesh.creation.box((3, 0.25, 0.25))
    estimate = area(pdg.Geometry.from_points(noisy_sample(rod, 2000, 0, 0)[0]))
    assert estimate == pytest.approx(rod.area, rel=0.07)


def test_loops_where_a_laptop_nearly_touches_itself_are_doubted(data):
    vertices, faces = next(rest for name, *rest in shrec(data, 20) if "laptop" in name)
    points = noisy_sample(trimesh.Trimesh(vertices, faces, process=False), 20_000, 0, 0)[0]
    with pytest.warns(DiffGeoWarning, match="nearly touch"):
        assert pdg.Geometry.from_points(points).betti()[1] > 0  # the mesh itself has none


@pytest.mark.parametrize(
    ("shape", "exact"),
    [(pdg.datasets.sphere(100), 4 * np.pi), (pdg.datasets.torus(300), 8 * np.pi**2)],
)
def test_few_points_of_a_smooth_surface_keep_its_area(shape, exact):
    assert area(pdg.Geometry.from_points(shape.pos)) == pytest.approx(exact, rel=0.1)
