"""Clouds as they really come: copies, grids, scan lines, strays, and far from the origin."""

import math

import numpy as np
import pytest
import torch

import pyg_diffgeo as pdg
from benchmarks.support.scans import SPHERES, scan_lines
from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.datasets import sphere
from pyg_diffgeo.errors import DiffGeoWarning, LimitError


def assert_is_unit_sphere(geo):
    assert geo.betti() == (1, 0, 1)
    assert float(geo.measure().sum()) == pytest.approx(4 * math.pi, rel=0.04)
    assert geo.eigenpairs(4)[0][1:].tolist() == pytest.approx([2, 2, 2], rel=0.08)


@pytest.mark.parametrize("name", [name for name in SPHERES if "1e9" not in name])
def test_any_sampling_of_a_sphere_gives_the_sphere(name):
    assert_is_unit_sphere(pdg.Geometry.from_points(SPHERES[name](0)))


def test_a_stray_point_is_named():
    with pytest.warns(DiffGeoWarning, match=r"row\(s\) 2000"):
        geo = pdg.Geometry.from_points(SPHERES["One point at 1e9"](0))
    assert_is_unit_sphere(geo)
    assert geo.measure()[-1] == 0


def test_scan_lines_are_a_sheet():
    with pytest.warns(DiffGeoWarning, match="dim=2"):
        guessed = pdg.Geometry.from_points(scan_lines())
    for geo in (guessed, pdg.Geometry.from_points(scan_lines(), dim=2)):
        assert (geo.dimension(), geo.betti()) == (2, (1, 0, 0))
        assert float(geo.measure().sum()) == pytest.approx(1, rel=0.08)


def test_terrain_in_float32_keeps_its_relief():
    x, y = np.meshgrid(2.0 * np.arange(50), 2.0 * np.arange(50))
    pos = np.stack([x + 5e5, y + 4.2e6, 300 + 0.6 * np.sin(x / 9) * np.cos(y / 9)], 2)
    pos = torch.tensor(pos.reshape(-1, 3), dtype=torch.float32)
    single, double = (pdg.Geometry.from_points(p).scalar_curvature() for p in (pos, pos.double()))
    assert double.abs().max() > 5e-5
    torch.testing.assert_close(single.double(), double, rtol=0, atol=1e-7)


def test_lost_precision_warns():
    with pytest.warns(DiffGeoWarning, match="precision"):
        pdg.Geometry.from_points(sphere(2000).pos + 5e6)


def test_heat_on_a_tiny_sphere_ends_at_the_mean():
    pos = sphere(1000).pos.double()
    geo = pdg.Geometry.from_points(1e-9 * pos)
    assert (geo.heat(1 + pos[:, 0], [1.0]) - 1).abs().max() < 0.01


def test_what_would_not_end_is_refused():
    with pytest.raises(LimitError, match="k=5000"):
        pdg.Geometry.from_points(torch.randn(100_000, 3), k=5000)
    with pytest.raises(LimitError, match="dimensions"):
        pdg.Geometry.from_points(torch.randn(2500, 10)).betti()


def test_the_four_sphere_has_no_bias():
    values = pdg.Geometry.from_points(sphere(5000, 4).pos).eigenpairs(6)[0]
    assert values[1:].tolist() == pytest.approx([4] * 5, rel=0.03)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_normals_point_outwards(noise):
    exact = sphere(3000).pos
    normals = pdg.Geometry.from_points(exact + noise * torch.randn_like(exact)).normals()
    assert (normals * exact).sum(1).min() > 0.98


def test_curvatures_of_a_torus():
    pos = pdg.datasets.torus(5000).pos
    geo = pdg.Geometry.from_points(pos)
    ring = pos[:, :2].norm(dim=1)
    exact = torch.stack([torch.ones(5000), (ring - 2) / ring], 1)
    assert (geo.principal_curvatures() - exact).abs().mean() < 0.01
    assert (geo.mean_curvature() - exact.mean(1)).abs().mean() < 0.01


@pytest.mark.parametrize("points", [5, 300, 900])
def test_patches_are_the_nearest_points_with_ties_to_the_lower(points):
    x = torch.randint(9, (points, 3)).double()  # with many ties and copies
    exact = (x[:40, None] - x).square().sum(2).argsort(dim=1, stable=True)[:, :17]
    neighbors = Patches.nearest(x[:40], x, 17).neighbors
    assert torch.equal(neighbors.sort(1).values, exact.sort(1).values)
    assert ((x[neighbors] - x[:40, None]).square().sum(2).diff(dim=1) >= 0).all()


def test_a_circle_beside_a_surface_is_no_scan_line():
    circle = torch.nn.functional.pad(pdg.datasets.sphere(400, 1).pos, (0, 1))
    parts = pdg.datasets.torus(2500).pos, pdg.datasets.sphere(800).pos + 8
    pos = torch.cat([*parts, circle - torch.tensor([8, 0, 0])])
    assert pdg.Geometry.from_points(pos).betti() == (3, 3, 2)
