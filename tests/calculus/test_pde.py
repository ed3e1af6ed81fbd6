"""Heat, waves and flows, against closed forms and conservation laws."""

import math

import pytest
import torch
from truth import close, randn, relative_error

import pyg_diffgeo as pdg


def test_heat_and_waves_on_the_sphere(ball):
    x, y, z = ball.pos.T
    heat = ball.heat(z + x * y, [0.2, 0.0])
    wave = ball.wave(z + x * y, [1.0])
    assert relative_error(heat[0], math.exp(-0.4) * z + math.exp(-1.2) * x * y) < 0.01
    close(heat[1], z + x * y)
    assert relative_error(wave[0], math.cos(2**0.5) * z + math.cos(6**0.5) * x * y) < 0.025
    assert relative_error(ball.wave(0 * z, [1.0], z)[0], math.sin(2**0.5) / 2**0.5 * z) < 0.01
    damped = math.exp(-1) * (math.cos(1) + math.sin(1)) * z
    assert relative_error(ball.wave(z, [1.0], damping=2.0)[0], damped) < 0.01


def test_rough_data_equal_the_matrix_exponential(small):
    operator = small.laplacian(torch.eye(60).double(), weak=True)
    u = randn(60, 2)
    times = [1e-4, 0.01, 0.059, 0.3, 50.0]
    close(
        small.heat(u, times), torch.stack([(-t * operator).matrix_exp() @ u for t in times]), 1e-6
    )
    close(small.heat_step(u, 0.1), (-0.1 * operator).matrix_exp() @ u, 3e-4)


def test_a_spike_spreads_as_the_heat_kernel(ball):
    spike = (torch.arange(5000) == 7) / ball.measure()
    angle = (ball.pos @ ball.pos[7]).clamp(-1, 1).acos()
    t = 0.05
    exact = (t / 3 - angle**2 / (4 * t)).exp() / (4 * math.pi * t) / torch.sinc(angle / 3.2).sqrt()
    u = ball.heat(spike, [t])[0]
    assert relative_error(u, exact) < 0.03
    assert u.min() > -1e-6


def test_mass_and_energy_over_a_thousand_steps():
    geo = pdg.Geometry.from_points(pdg.datasets.torus(600).pos.double())
    start = torch.rand(600).double()
    heat = start
    u = start
    v = torch.zeros(600).double()
    for _ in range(1000):
        heat = geo.heat_step(heat, 0.01)
        u, v = geo.wave_step(u, v, 0.3)
    close(geo.integrate(heat), geo.integrate(start))
    close(geo.energy(u, v), geo.energy(start))
    assert heat.std() < 0.02 * start.std()


def test_sources(ball):
    z = ball.pos[:, 2]
    assert relative_error(ball.heat(0 * z, [1.0], source=z)[0], (1 - math.exp(-2)) / 2 * z) < 0.01
    close(ball.heat(0 * z, [0.5], source=2.0)[0], torch.ones_like(z), 1e-8)
    growing = ball.heat(0 * z, [0.333, 1.0], source=lambda t: (1 + 2 * t) * z, dt=0.05)
    assert relative_error(growing, torch.stack([0.333 * z, z])) < 0.01
    forced = ball.wave(0 * z, [1.0], source=lambda t: (2 + 2 * t**2) * z)
    assert relative_error(forced[0], z) < 0.01


def test_boundaries(square):
    x, y = square.pos.T
    edge = square.boundary()
    depth = torch.minimum(square.pos, 1 - square.pos).amin(1)
    assert depth[edge].max() < 0.05
    assert edge[depth < 0.001].all()
    mode = (math.pi * x).sin() * (math.pi * y).sin() * ~edge
    held = square.heat(mode, [0.02], dirichlet=edge)[0]
    assert relative_error(held, math.exp(-0.04 * math.pi**2) * mode) < 0.04
    assert relative_error(square.wave(mode, [2**-0.5], dirichlet=edge)[0], -mode) < 0.05
    assert relative_error(square.heat((x * y) * edge, [5.0], dirichlet=edge)[0], x * y) < 0.005
    free = (math.pi * x).cos()
    assert relative_error(square.heat(free, [0.1])[0], math.exp(-0.1 * math.pi**2) * free) < 0.02


def test_heat_in_three_dimensions_by_iteration():
    pos = pdg.datasets.sphere(4500, 3).pos
    u = pdg.Geometry.from_points(pos).heat_step(pos[:, 0], 0.1)
    assert relative_error(u, math.exp(-0.3) * pos[:, 0]) < 0.02


def test_flows_follow_a_rotation(ball):
    x, y, z = ball.pos.T
    field = torch.stack([-y, x, 0 * z], 1)
    curves = ball.integral_curves(field, ball.pos[:20], [math.pi / 2, -math.pi, 20 * math.pi])
    exact = torch.stack([torch.stack(p, 1)[:20] for p in ((-y, x, z), (-x, -y, z), (x, y, z))])
    close(curves, exact, 0.01)
    close(curves.norm(dim=2), torch.ones(3, 20).double(), 1e-3)
    moved = ball.transport(torch.stack([x * z, (x > 0).double()], 1), field, [math.pi / 2])[0]
    assert relative_error(moved[:, 0], y * z) < 0.005
    assert 0 <= moved[:, 1].min() <= moved[:, 1].max() <= 1
    assert ((moved[:, 1] > 0.5) == (y > 0)).double().mean() > 0.98


def test_curves_stop_at_the_edge(square):
    end = square.integral_curves(torch.tensor([1.0, 0.0]).expand(5000, 2), [[0.5, 0.5]], [3.0])
    assert end[0, 0, 0] == pytest.approx(1.0, abs=0.05)


STEPS = {
    "heat": lambda geo, u, t: geo.heat(u, torch.stack([t / 2, t]))[1],
    "heat with a source": lambda geo, u, t: geo.heat(u, [t], source=lambda _: 1.0, dt=0.07)[0],
    "heat_step": lambda geo, u, t: geo.heat_step(u, t),
    "wave": lambda geo, u, t: geo.wave(u, [t], dt=1e-3)[0],
    "wave_step": lambda geo, u, t: sum(geo.wave_step(u, u, t, damping=2 * t)),
    "form_heat": lambda geo, u, t: geo.form_heat(geo.d(u), [t])[0].norm(),
    "integral_curves": lambda geo, u, t: geo.integral_curves(geo.grad(u), geo.pos[:5], [t])[
        0, :, 0
    ],
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_are_differentiable_in_time(name):
    geo = pdg.Geometry.from_points(pdg.datasets.sphere(400).pos.double())

    def total(time):
        time = torch.tensor(time, dtype=torch.float64, requires_grad=True)
        return STEPS[name](geo, geo.pos[:, 0], time).square().sum(), time

    slope = (total(0.31)[0] - total(0.29)[0]).item() / 0.02
    assert torch.autograd.grad(*total(0.3))[0].item() == pytest.approx(slope, rel=0.02)
