"""One suite for every layer: each is called as (features, positions, graph, batch)."""

import pytest
import torch
from torch_geometric.nn import GCNConv, Sequential
from truth import DEVICES, close, randn, relative_error, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.nn import CDCConv, CDCNet, DynamicCDCConv, GradDivConv, HeatConv

LAYERS = {
    "CDCConv": (lambda n: CDCConv(n, 6), lambda f, x, pos, graph, batch: f(x, *graph)),
    "HeatConv": (lambda n: HeatConv(n, 6, steps=3), lambda f, x, pos, graph, batch: f(x, *graph)),
    "GradDivConv": (
        lambda n: GradDivConv(n, 6, 0, 3),
        lambda f, x, pos, graph, batch: f(x, None, pos, *graph)[0],
    ),
    "DynamicCDCConv": (
        lambda n: DynamicCDCConv(n, 6, k=6),
        lambda f, x, pos, graph, batch: f(x, pos, batch),
    ),
    "CDCNet": (
        lambda n: CDCNet(n, 8, 6, 2),
        lambda f, x, pos, graph, batch: f(x, pos, batch, *graph),
    ),
}


def graph_of(pos, batch=None):
    kernel = pdg.MarkovKernel.from_points(pos, 6, batch=batch)
    return kernel.edge_index, kernel.edge_weight, kernel.diffusion_time


@pytest.fixture(params=LAYERS)
def kind(request):
    return LAYERS[request.param]


@pytest.fixture
def run(kind):
    layer = kind[0](4).double()
    return lambda x, pos, batch=None: kind[1](layer, x, pos, graph_of(pos, batch), batch)


def test_gradients_to_features_and_positions(run):
    inputs = randn(12, 4).requires_grad_(), randn(12, 3).requires_grad_()
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.grad(run(*inputs).square().sum(), inputs[1])[0].abs().max() > 0


def test_permutation_and_rigid_motion(run):
    x = randn(30, 4)
    pos = randn(30, 3)
    order = torch.randperm(30)
    close(run(x[order], pos[order] @ rotation() + 5), run(x, pos)[order], 1e-8)


def test_each_cloud_gets_what_it_gets_alone(run):
    x = randn(36, 4)
    pos = randn(36, 3)
    sizes = [1, 5, 30]
    alone = [run(*cloud) for cloud in zip(x.split(sizes), pos.split(sizes), strict=True)]
    close(run(x, pos, torch.repeat_interleave(torch.tensor(sizes))), torch.cat(alone), 1e-8)


def test_repeated_points_have_finite_second_derivatives(run):
    pos = torch.cat([randn(10, 3), torch.zeros(8, 3)]).requires_grad_()
    (first,) = torch.autograd.grad(run(randn(18, 4), pos).square().sum(), pos, create_graph=True)
    assert torch.autograd.grad(first.square().sum(), pos)[0].isfinite().all()


@pytest.mark.parametrize("device", DEVICES)
def test_lazy_width_reset_and_autocast(kind, device):
    layer = kind[0](-1).to(device)
    pos = torch.randn(40, 3, device=device)
    inputs = torch.randn(40, 7, device=device), pos, graph_of(pos), None
    exact = kind[1](layer, *inputs)
    with torch.autocast(device, torch.bfloat16):
        rounded = kind[1](layer, *inputs)
    assert relative_error(rounded.detach().float(), exact.detach()) < 0.05
    rounded.float().square().sum().backward()
    assert all(
        weight.grad.isfinite().all() for weight in layer.parameters() if weight.grad is not None
    )
    with torch.no_grad():
        for weight in layer.parameters():
            weight.fill_(torch.nan)
    layer.reset_parameters()
    assert all(weight.isfinite().all() for weight in layer.parameters())


@pytest.mark.parametrize("name", ["CDCConv", "HeatConv", "GradDivConv", "CDCNet"])
def test_compiles_without_a_graph_break(name):
    layer = LAYERS[name][0](4)
    pos = torch.randn(20, 3)
    inputs = torch.randn(20, 4), pos, graph_of(pos), None
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    close(LAYERS[name][1](compiled, *inputs), LAYERS[name][1](layer, *inputs), 1e-5)


def test_cdc_conv_is_its_formula_on_a_bipartite_graph():
    layer = CDCConv((4, 2), 5, 3).double()
    source = randn(7, 4)
    target = randn(3, 2)
    edges = torch.cartesian_prod(torch.arange(7), torch.arange(3)).T
    p = torch.rand(7, 3).double()
    t = randn(3).exp()
    a, b = (layer.lin_pairs(source)[:, None] - layer.lin_target_pairs(target)).chunk(2, 2)
    gamma = ((p / p.sum(0))[..., None] * a * b).sum(0) / (2 * t[:, None])
    exact = (
        layer.lin_root(target)
        + (p / p.sum(0)).T @ layer.lin_diffused(source)
        + layer.lin_gamma(gamma.asinh())
    )
    close(layer((source, target), edges, p.flatten(), t), exact)
    assert DynamicCDCConv(4, 5, k=3).double()((source, source[:2])).shape == (2, 5)


def test_heat_conv_follows_the_heat_equation():
    pos = pdg.datasets.sphere(3000).pos
    kernel = pdg.MarkovKernel.from_points(pos, 64)
    layer = HeatConv(1, 2, 200, (0.05, 0.2), bias=False)
    torch.nn.init.ones_(layer.lin.weight)
    u = layer(pos[:, 2:], kernel.edge_index, kernel.edge_weight, kernel.diffusion_time).detach()
    assert relative_error(u, pos[:, 2:] * torch.tensor([-0.1, -0.4]).exp()) < 0.08


def test_heat_conv_fixes_its_unit_of_time_in_training_alone():
    layer = HeatConv(4, 2).double()
    x = randn(30, 4)
    edges = graph_of(randn(30, 3))[0]
    evaluated = layer.eval()(x, edges, None, 1e4)
    assert layer.unit == 1
    close(layer.train()(x, edges, None, 1e4), evaluated)
    assert layer.unit > 1e4


def test_vectors_turn_and_reflect_with_the_points():
    layer = GradDivConv(4, 5, 2, 3).double()
    x = randn(30, 4)
    v = randn(30, 2, 3)
    pos = randn(30, 3)
    edges = graph_of(pos)[0]
    scalars, vectors = layer(x, v, pos, edges)
    moved = layer(x, v @ -rotation(), 7 * pos @ -rotation(), edges)
    close(moved[0], scalars)
    close(moved[1], vectors @ -rotation())


def test_in_a_sequential_model_on_a_plain_graph():
    steps = [
        (layer, "x, edge_index -> x") for layer in (GCNConv(4, 8), CDCConv(8, 8), HeatConv(8, 2))
    ]
    model = Sequential("x, edge_index", steps)
    x = torch.randn(9, 4)
    edges = torch.randint(8, (2, 20))
    expected = x
    for layer, _ in steps:
        expected = layer(expected, edges)
    close(model(x, edges), expected)


def test_the_model_pools_each_graph():
    model = CDCNet(0, 8, 2, level="graph", k=6).double()
    pos = randn(30, 3)
    close(
        model(None, pos, torch.arange(30) // 20),
        torch.cat([model(None, p) for p in pos.split(20)]),
        1e-8,
    )


def test_forward_mode_and_torch_func_agree_with_the_backward_pass(kind):
    layer = kind[0](4).double()
    x = randn(12, 4)
    pos = randn(12, 3)

    def run(x, pos):
        return kind[1](layer, x, pos, graph_of(pos), None)

    exact = torch.autograd.functional.jacobian(run, (x, pos))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        for jacobian, expected in zip(transform(run, (0, 1))(x, pos), exact, strict=True):
            close(jacobian, expected, 1e-8)
    with torch.autograd.forward_ad.dual_level():
        dual = run(x, torch.autograd.forward_ad.make_dual(pos, pos.sin()))
        close(
            torch.autograd.forward_ad.unpack_dual(dual)[1],
            exact[1].flatten(2) @ pos.sin().flatten(),
            1e-8,
        )
    close(
        torch.vmap(run)(torch.stack([-x, x]), torch.stack([pos.sin(), pos]))[1], run(x, pos), 1e-8
    )
