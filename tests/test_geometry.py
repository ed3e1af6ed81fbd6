"""`Geometry` from graphs, PyG data and arrays, and its refusals of bad input."""

import copy
import math
import pickle

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from truth import DEVICES, close, randn, relative_error, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.datasets import sphere
from pyg_diffgeo.errors import InputError


def test_a_cycle_graph_is_a_circle():
    graph = nx.cycle_graph(200)
    geo = pdg.Geometry.from_networkx(graph, nx.circular_layout(graph))
    close(geo.eigenpairs(5)[0].float(), torch.tensor([0.0, 1, 1, 4, 4]), 0.002)
    assert geo.distance(0)[100] == pytest.approx(math.pi, rel=1e-3)


def test_a_grid_graph_is_a_square():
    graph = nx.grid_2d_graph(30, 30)
    nx.set_node_attributes(graph, {node: np.array(node) / 29 for node in graph}, "pos")
    geo = pdg.Geometry.from_networkx(graph)
    close(geo.eigenpairs(4)[0] / math.pi**2, torch.tensor([0.0, 1, 1, 2]).double(), 0.003)
    close(geo.grad(geo.pos.prod(1)), geo.pos.flip(1), 1e-4)
    assert geo.boundary().sum() == 4 * 29


def test_weights_share_out_the_diffusion():
    graph = nx.grid_2d_graph(30, 30)
    nx.set_edge_attributes(
        graph, {(a, b): 3 if a[1] == b[1] else 1 for a, b in graph.edges}, "weight"
    )
    geo = pdg.Geometry.from_networkx(graph, {node: np.array(node) / 29 for node in graph})
    close(geo.eigenpairs(3)[0] / math.pi**2, torch.tensor([0, 0.5, 1.5]).double(), 0.04)


def test_diffusion_keeps_to_the_edges():
    x = torch.linspace(0, 1, 50)
    pos = torch.cat([torch.stack([x, 0 * x + gap], 1) for gap in (0, 0.001)])
    edges = torch.tensor([[i, i + 1] for i in range(99) if i != 49]).T
    geo = pdg.Geometry.from_data(Data(pos=pos, edge_index=edges))
    assert geo.heat((torch.arange(100) < 50).float(), [1.0])[0, 50:].abs().max() == 0


@pytest.mark.parametrize(("kind", "bound"), [("points", 0.01), ("edges", 0.02), ("kernel", 0.08)])
def test_a_sphere_as_data(kind, bound):
    shape = sphere(3000)
    data = {
        "points": Data(pos=shape.pos),
        "edges": Data(pos=shape.pos, edge_index=pdg.kernel.knn_graph(shape.pos, 16)),
        "kernel": pdg.MarkovKernel.from_points(shape.pos).to_data(),
    }[kind]
    values = pdg.Geometry.from_data(data).eigenpairs(9)[0]
    assert relative_error(values, shape.eigenvalues(9)) < bound


def test_repeated_points_count_once():
    pos = sphere(500).pos.double()
    index = torch.cat([torch.arange(500), torch.full((50,), 3)]).flip(0)
    original = pdg.Geometry.from_points(pos)
    repeated = pdg.Geometry.from_points(pos[index])
    close(repeated.eigenpairs(5)[0], original.eigenpairs(5)[0], 1e-8)
    close(repeated.heat(pos[index], [0.1]), original.heat(pos, [0.1])[:, index], 1e-8)
    close(repeated.distance(0), original.distance(3)[index])
    close(repeated.measure().sum(), original.measure().sum())


@given(st.integers(2, 60), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_any_small_cloud_gives_a_finite_diffusion(n, ambient, lattice, seed):
    torch.manual_seed(seed)
    pos = torch.cat([torch.eye(2, ambient) * 9, (2 * torch.randn(n, ambient))])
    geo = pdg.Geometry.from_points(pos.round() if lattice else pos)
    f = randn(n + 2).abs()
    u = geo.heat(f, [0.5])[0]
    assert all(x.isfinite().all() for x in (geo.grad(f), geo.laplacian(f), geo.eigenpairs(2)[1]))
    assert -1e-5 < u.min() <= u.max() < f.max() + 1e-5
    close(geo.integrate(u), geo.integrate(f), 1e-8)


def test_rigid_motion_moves_the_results():
    pos = pdg.datasets.torus(800).pos.double()
    turn = rotation()
    original = pdg.Geometry.from_points(pos)
    moved = pdg.Geometry.from_points(pos @ turn + 1000)
    close(moved.grad(pos[:, 0]), original.grad(pos[:, 0]) @ turn, 1e-6)
    close(moved.eigenpairs(5)[0], original.eigenpairs(5)[0], 1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_results_keep_precision_and_device(device):
    pos = sphere(200).pos.to(device)
    geo = pdg.Geometry.from_points(pos)
    with torch.autocast(device, torch.bfloat16):
        results = [geo.grad(pos[:, 0]), geo.eigenpairs(3)[1], geo.heat_step(pos, 0.1)]
    assert {(x.dtype, x.device) for x in results} == {(torch.float32, pos.device)}
    assert geo.grad(np.arange(200.0)).dtype == torch.float64
    close(copy.deepcopy(geo).heat_step(pos, 0.1), results[2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda geo: geo.grad(torch.ones(3)), "one row per point"),
        (lambda geo: geo.div(torch.ones(100, 2)), "a vector at each point"),
        (lambda geo: geo.dot(torch.ones(100, 2, 3), torch.ones(100, 4, 3)), "broadcast"),
        (lambda geo: geo.eigenpairs(101), "from 1 to 100"),
        (lambda geo: geo.heat(torch.ones(100), [-1.0]), "from 0 on"),
        (lambda geo: geo.heat(torch.ones(100), [1.0], source=torch.ones(100, 2)), "source must"),
        (lambda geo: geo.wave_step(torch.ones(100), torch.ones(100), 0), "dt must"),
        (lambda geo: geo.distance(100), "point numbers"),
        (lambda geo: pdg.Geometry.from_points(geo.pos, dim=4), "dim must"),
        (lambda geo: pdg.Geometry.from_points(torch.ones(5, 3)), "one distinct point"),
        (lambda geo: pdg.Geometry.from_data(Data(x=geo.pos)), "data.pos"),
        (
            lambda geo: pdg.Geometry.from_data(Batch.from_data_list([Data(pos=geo.pos)] * 2)),
            "batch",
        ),
        (
            lambda geo: pdg.Geometry.from_networkx(nx.path_graph(3)).tangents(),
            "without coordinates",
        ),
        (
            lambda geo: pdg.Geometry.from_networkx(nx.path_graph(3)).div(torch.ones(3, 0), True),
            "without coordinates",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(pdg.Geometry.from_points(sphere(100).pos))


def test_the_constructor_points_to_from_points():
    with pytest.raises(InputError, match="from_points"):
        pdg.Geometry(randn(20, 3))


def test_a_geometry_is_a_field():
    shape = sphere(3000)
    fresh = sphere(50, seed=1).pos
    geo = pdg.Geometry.from_points(shape.pos)
    assert type(geo).__bases__ == (object,)
    close(geo.cometric(shape.pos[:9]).dense(), geo.cometric()[:9].dense(), 1e-6)
    exact = shape.cometric(fresh).dense()
    assert relative_error(geo.cometric(fresh).dense(), exact) < 0.06
    gradient = pdg.metric.intrinsic_gradient(geo, lambda x: x[:, 2], fresh)
    assert relative_error(gradient, exact[:, 2]) < 0.06


def test_a_given_cometric_reaches_the_kernel_and_new_points():
    class Stretched:
        matrix = torch.tensor([[9.0, 0], [0, 1]])

        def cometric(self, x):
            return pdg.Cometric.from_dense(self.matrix.expand(len(x), 2, 2))

    pos = torch.rand(4000, 2) * torch.tensor([3.0, 1])
    pos = torch.cat([pos, pos[:5]])
    geo = pdg.Geometry.from_points(pos, dim=2, cometric=Stretched())
    close(geo.kernel.gamma(pos).mean(0), Stretched.matrix, 0.03)
    close(geo.kernel.measure.sum(), torch.tensor(1.0), 1e-5)
    close(geo.cometric([[5.0, 5.0]]).dense()[0].float(), Stretched.matrix, 1e-5)


def test_positions_that_want_a_gradient_get_a_warning():
    with pytest.warns(pdg.errors.DiffGeoWarning, match="requires a gradient"):
        pdg.Geometry.from_points(sphere(100).pos.requires_grad_())


def test_a_pickle_holds_no_operators():
    geo = pdg.Geometry.from_points(sphere(600).pos)
    values = geo.eigenpairs(8)[0]
    size = len(pickle.dumps(geo.pos))
    geo.hodge_spectrum(1, 4)
    assert len(pickle.dumps(geo)) < 10 * size
    torch.testing.assert_close(pickle.loads(pickle.dumps(geo)).eigenpairs(8)[0], values)
