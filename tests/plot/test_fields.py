"""Figures of functions, vector fields, forms and Γ on point clouds."""

import numpy as np
import pytest
import torch

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError


def drawn(trace):
    return np.stack([trace.x, trace.y], 1)


def test_arrows_point_along_the_field():
    pos = pdg.datasets.cube(400).pos
    path = drawn(pdg.plot.vectors(pos, torch.tensor([3.0, 4.0]).expand(400, 2), count=9).data[1])
    shafts = np.diff(path.reshape(9, -1, 2)[:, :2], axis=1)[:, 0]
    np.testing.assert_allclose(
        shafts / np.linalg.norm(shafts, axis=1)[:, None], [[0.6, 0.8]] * 9, atol=1e-4
    )


def test_ellipses_have_the_axes_of_gamma():
    gamma = pdg.Cometric.from_dense(torch.tensor([4.0, 1.0]).diag().expand(400, 2, 2))
    rim = drawn(pdg.plot.ellipses(pdg.datasets.cube(400).pos, gamma, count=9).data[1])[:33]
    assert np.ptp(rim[:, 0]) / np.ptp(rim[:, 1]) == pytest.approx(2, rel=1e-3)


def test_ellipsoids_are_level_sets_of_gamma():
    matrix = np.array([[2.0, 1, 0], [1, 3, 0], [0, 0, 0.5]])
    gamma = pdg.Cometric.from_dense(torch.tensor(matrix).expand(2, 3, 3))
    pos = np.array([[1.0, 1, 1], [3, 3, 3]])
    mesh = pdg.plot.ellipses(pos, gamma, count=1).data[1]
    points = np.stack([mesh.x, mesh.y, mesh.z], 1)
    points = points - pos[np.linalg.norm(pos - points[0], axis=1).argmin()]
    # A lone ellipsoid is drawn with a longest radius of 0.45.
    scaled = matrix * 0.45**2 / np.linalg.eigvalsh(matrix).max()
    np.testing.assert_allclose((points @ np.linalg.inv(scaled) * points).sum(1), 1, atol=1e-5)


def test_a_two_form_turns_with_its_sign():
    geo = pdg.Geometry.from_points(pdg.datasets.cube(400).pos)
    for sign in (1, -1):
        area = geo.form(sign * torch.tensor([[0.0, 1.0], [-1.0, 0.0]]).expand(400, 2, 2))
        (a, b), (c, d) = np.diff(drawn(pdg.plot.form(geo.pos, area).data[1])[:3], axis=0)
        assert np.sign(a * d - b * c) == sign


def test_an_animation_has_every_state_and_checks_shapes():
    pos = pdg.datasets.flat_torus(50).pos
    states = torch.rand(4, 50)
    frames = pdg.plot.animation(pos, states, range(4)).frames
    np.testing.assert_array_equal([frame.data[0].marker.color for frame in frames], states)
    with pytest.raises(InputError, match=r"shape \[any, 50\]"):
        pdg.plot.animation(pos, states.T, range(4))


def test_the_ellipsoid_of_a_single_point_lies_in_the_box():
    figure = pdg.plot.ellipses(torch.zeros(1, 3), pdg.Cometric(torch.eye(3)[None]))
    low, high = figure.layout.scene.xaxis.range
    assert low < min(figure.data[1].x) < 0 < max(figure.data[1].x) < high
