"""The layers on stored operators, against Geometry, and a batch against its shapes."""

import functools
import io

import networkx as nx
import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import from_networkx
from truth import DEVICES, close, randn, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo import nn
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.transforms import AddOperators


def mesh(shape):
    return Data(pos=torch.tensor(np.array(shape.vertices)), face=torch.tensor(shape.faces.T.copy()))


@functools.cache
def prepared(name):
    ball = pdg.datasets.sphere(500).pos.double()
    raw = {
        "mesh": lambda: mesh(trimesh.creation.torus(2, 1, 20, 12)),
        "cloud": lambda: Data(pos=pdg.datasets.torus(1200).pos.double()),
        "copies": lambda: Data(pos=30 * torch.cat([ball, ball[:40]])),
    }[name]()
    data = AddOperators(24, forms=[1, 2])(raw)
    data.face = None
    return data, pdg.Geometry.from_data(raw)


@pytest.fixture(params=["mesh", "cloud", "copies"])
def shape(request):
    return prepared(request.param)


def test_derivatives_are_those_of_geometry(shape):
    data, geo = shape
    ops = nn.Operators(data)
    f = randn(data.num_nodes, 2)
    v = randn(data.num_nodes, 2, 3)
    close(ops.grad(f), geo.grad(f))
    close(ops.div(v), geo.div(v))
    close(ops.laplacian(f), geo.laplacian(f, weak=True))
    close(ops.mean(f)[0], geo.integrate(f) / geo.measure().sum())
    exact = geo.hodge_decomposition(v[:, 1])
    for part, name in zip(
        ops.hodge_decomposition(v), ("exact", "coexact", "harmonic"), strict=True
    ):
        assert (part[:, 1] - getattr(exact, name)).abs().max() < 1e-6


def test_the_curl_of_a_turning_sphere():
    data = prepared("copies")[0]
    x, y, z = data.pos.T / 30
    curl = nn.Operators(data).curl(30 * torch.stack([-y, x, 0 * z], 1)[:, None])[:, 0]
    close(curl[:, [1, 2, 0], [2, 0, 1]], 2 * z[:, None] * data.pos / 30, 0.03)


def test_cochains_are_those_of_geometry(shape):
    data, geo = shape
    ops = nn.Operators(data)
    v = data.pos.sin()
    c = ops.cochains(v[:, None])
    form = geo.flat(v)
    close(c[:, 0], form.coefficients(), 1e-5)
    close(ops.values(ops.d(c, 1), 2)[:, 0], geo.d(form).dense(), 1e-5)
    close(ops.values(ops.codifferential(c, 1), 0)[:, 0], geo.codifferential(form).dense(), 1e-5)
    close(ops.values(ops.d(ops.cochains(v), 0), 1)[:, 2], geo.d(v[:, 2]).dense(), 1e-5)


def test_heat_and_waves_are_those_of_geometry(shape):
    data, geo = shape
    t = 0.01 * float(data.time_unit)
    rough = randn(data.num_nodes, 1)
    v = randn(data.num_nodes, 1)
    rough = rough[data.site]
    v = v[data.site]
    smooth = data.eigenvectors @ randn(24, 1)
    heat, wave = (
        functools.partial(kind, 1, relative=False) for kind in (nn.HeatDiffusion, nn.WaveStep)
    )
    close(heat((t, t)).double()(smooth, data), geo.heat(smooth, [t])[0], 1e-5)
    close(heat((t, t), method="implicit").double()(rough, data), geo.heat_step(rough, t), 1e-5)
    s = t**0.5
    state, velocity = wave((s, s), method="implicit").double()(rough, s * v, data)
    exact = geo.wave_step(rough, v, s)
    close(state, exact[0], 1e-5)
    close(velocity, s * exact[1], 1e-5)
    moved = geo.wave(smooth, [s], smooth / s, dt=s / 300)[0]
    close(wave((s, s)).double()(smooth, smooth, data)[0], moved, 1e-4)


@pytest.mark.parametrize("degree", [1, 2])
def test_forms_diffuse_as_in_geometry(shape, degree):
    data, geo = shape
    t = 20 / float(data[f"eigenvalues{degree}"].max())  # by when all beyond the basis has faded
    layer = nn.FormDiffusion(1, degree, (t, t), False).double()
    x = randn(data.num_nodes, *[3] * degree)
    x = x + data.pos.sin() if degree == 1 else x - x.mT
    (exact,) = geo.form_heat(geo.form(x), [t])
    assert (layer(x[:, None], data)[:, 0] - exact.dense()).abs().max() < 1e-4
    close(layer(geo.form(x).coefficients()[:, None], data)[:, 0], exact.coefficients(), 1e-3)


def vectors(x):
    return x[..., None] * x[:, None].cos()


LAYERS = {
    "heat": (lambda: nn.HeatDiffusion(3), lambda f, x, d: f(x, d)),
    "implicit heat": (lambda: nn.HeatDiffusion(3, method="implicit"), lambda f, x, d: f(x, d)),
    "wave": (lambda: nn.WaveStep(3), lambda f, x, d: sum(f(x, x.sin(), d))),
    "implicit wave": (
        lambda: nn.WaveStep(3, method="implicit"),
        lambda f, x, d: sum(f(x, None, d)),
    ),
    "gradients": (lambda: nn.GradientFeatures(3), lambda f, x, d: f(x / 10, d)),
    "div": (lambda: nn.DivCurl(3, 2), lambda f, x, d: f(vectors(x), d)[0]),
    "curl": (lambda: nn.DivCurl(3, 2), lambda f, x, d: f(vectors(x), d)[1]),
    "hodge": (lambda: nn.HodgeConv(3, 2), lambda f, x, d: f(vectors(x), d)),
    "1-forms": (lambda: nn.FormDiffusion(3), lambda f, x, d: f(vectors(x), d)),
    "2-forms": (lambda: nn.FormDiffusion(1, 2), lambda f, x, d: f(vectors(x)[:, None], d)),
    "net": (lambda: nn.OperatorNet(3, 8, 2, 2), lambda f, x, d: f(x, d)),
    "CDCNet": (
        lambda: nn.CDCNet(3, 8, 2, 1, long_range=True),
        lambda f, x, d: f(x, d.pos, d.batch, operators=d),
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_batch_in_float32_gives_what_its_shapes_give(name, device):
    layer = LAYERS[name][0]().to(device)
    call = LAYERS[name][1]
    samples = [prepared(kind)[0].clone() for kind in ("mesh", "copies", "cloud")]
    for data in samples:
        data.apply(lambda x: x.float() if x.is_floating_point() else x).to(device)
        data.x = torch.randn(data.num_nodes, 3, device=device)
    (batch,) = DataLoader(samples, batch_size=3)
    call(layer, samples[0].x, samples[0])
    together = call(layer, batch.x, batch)
    for part, data in zip(together.split(batch.ptr.diff().tolist()), samples, strict=True):
        close(part, call(layer, data.x, data), 1e-4)
    together.square().sum().backward()
    assert all(w.grad.isfinite().all() for w in layer.parameters() if w.grad is not None)


@pytest.mark.parametrize("name", LAYERS)
def test_derivatives_in_both_modes(name):
    layer = LAYERS[name][0]().double()
    call = LAYERS[name][1]
    data = prepared("mesh")[0]
    x = randn(data.num_nodes, 3)
    names = dict(layer.named_parameters())
    first = next(key for key in names if "time" in key or "lin" in key)

    def run(x, weight):
        bound = lambda *a, **k: torch.func.functional_call(layer, {first: weight}, a, k)  # noqa: E731
        return call(bound, x, data)

    inputs = x, names[first].detach()
    steps = tuple(map(torch.randn_like, inputs))
    ahead, behind = (
        run(*(a + h * b for a, b in zip(inputs, steps, strict=True))) for h in (1e-4, -1e-4)
    )
    slope = ((ahead - behind) / 2e-4).detach()
    probe = torch.randn_like(ahead)
    close(torch.func.jvp(run, inputs, steps)[1], slope, 1e-3)
    pulled = torch.autograd.functional.vjp(run, inputs, probe)[1]
    close(
        sum((a * b).sum() for a, b in zip(pulled, steps, strict=True)), (slope * probe).sum(), 1e-3
    )
    close(torch.func.grad(lambda x: (run(x, inputs[1]) * probe).sum())(x), pulled[0], 1e-6)
    close(torch.vmap(run, (0, None))(torch.stack([steps[0], x]), inputs[1])[1], run(*inputs), 1e-6)


def test_a_basis_that_ends_among_repeated_values_does_not_matter():
    raw = mesh(trimesh.creation.icosphere(2))
    order = torch.randperm(162)
    moved = Data(pos=1000 * raw.pos[order] @ rotation(), face=order.argsort()[raw.face])
    first, second = (AddOperators(7, forms=[1])(data) for data in (raw, moved))
    x = randn(162, 3)
    v = randn(162, 3, 3)
    for name in ("heat", "wave"):
        layer = LAYERS[name][0]().double()
        call = LAYERS[name][1]
        close(call(layer, x[order], second), call(layer, x, first)[order], 1e-6)
    close(nn.OperatorNet.signature(second), nn.OperatorNet.signature(first)[order], 1e-6)
    layer = nn.FormDiffusion(3).double()
    close(layer(v[order] @ rotation(), second), layer(v, first)[order] @ rotation(), 1e-6)


def test_graphs_with_no_positions():
    graphs = [from_networkx(graph) for graph in (nx.cycle_graph(9), nx.octahedral_graph())]
    batch = AddOperators(8, forms=[1])(Batch.from_data_list(graphs))
    saved = io.BytesIO()
    torch.save(batch[0].to_dict(), saved)
    ring = Data(**torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    u = torch.randn(9, 1)
    heat = nn.HeatDiffusion(1, (2, 2), False, "implicit")
    close(heat(u, ring), pdg.Geometry.from_data(graphs[0]).heat(u, [2.0])[0], 1e-3)
    flow = nn.FormDiffusion(1, 1, (100, 100), False)(torch.eye(21)[:, :1], batch).detach()
    close(flow.abs()[:, 0], torch.cat([torch.full((9,), 1 / 9), torch.zeros(12)]), 1e-4)
    layer = nn.GradientFeatures(1)
    steps = torch.stack([u.roll(1, 0) - u, u.roll(-1, 0) - u])
    close(layer(u, ring), (layer.lin.weight * steps.square().sum(0) / 4).tanh(), 1e-5)
    with pytest.raises(InputError, match="positions"):
        nn.Operators(ring).grad(u)


def test_a_layer_names_the_transform_that_it_lacks():
    data = mesh(trimesh.creation.icosphere(1))
    with pytest.raises(InputError, match=r"AddOperators\(\)"):
        nn.HeatDiffusion(3)(data.pos, data)
    with pytest.raises(InputError, match=r"AddOperators\(\)"):
        nn.CDCNet(0, 8, 2, long_range=True)(None, data.pos.float())
    with pytest.raises(InputError, match=r"AddOperators\(forms=\[1\]\)"):
        nn.HodgeConv(1, 1)(data.pos[:, None], AddOperators()(data))
    with pytest.raises(InputError, match=r"AddOperators\(forms=\[2\]\)"):
        nn.FormDiffusion(1, 2)(randn(42, 1, 3, 3), AddOperators(forms=[1])(data))
