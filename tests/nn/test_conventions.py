"""PyG's flow, pairs, explainers and heterogeneous graphs, and the options of CDCNet."""

import pytest
import torch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import to_hetero
from truth import close, randn, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.nn import CDCConv, CDCNet, GradDivConv, HeatConv

POS = torch.rand(12, 3, generator=torch.Generator().manual_seed(0)).double()
LAYERS = {
    "CDCConv": (lambda **o: CDCConv(4, 4, **o), lambda f, x, edges: f(x, edges)),
    "HeatConv": (lambda **o: HeatConv(4, 4, **o), lambda f, x, edges: f(x, edges)),
    "GradDivConv": (lambda **o: GradDivConv(4, 4, **o), lambda f, x, e: f(x, None, POS, e)[0]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_flow_turns_the_edges_round(name):
    make, call = LAYERS[name]
    x = randn(12, 4)
    edges = torch.randint(12, (2, 40))
    default = make().double()
    reversed_flow = make(flow="target_to_source").double()
    reversed_flow.load_state_dict(default.state_dict())
    close(call(reversed_flow, x, edges), call(default, x, edges.flip(0)))
    mask = randn(40)
    for layer in (default, reversed_flow):
        set_masks(layer, mask, edges)
    close(call(reversed_flow, x, edges), call(default, x, edges.flip(0)))


@pytest.mark.parametrize("name", LAYERS)
def test_an_edge_mask_scales_the_messages(name):
    layer = LAYERS[name][0]().double()
    call = LAYERS[name][1]
    x = randn(12, 4)
    edges = torch.randint(12, (2, 40))
    whole = call(layer, x, edges)
    alone = call(layer, x, edges[:, :0])
    for level, expected in ((1.0, whole), (0.0, alone)):
        set_masks(layer, torch.full((40,), level).double(), edges, apply_sigmoid=False)
        close(call(layer, x, edges), expected)
        clear_masks(layer)


def test_an_explainer_finds_edges():
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(HeatConv(4, 1), GNNExplainer(5), "model", task, edge_mask_type="object")
    assert explainer(torch.randn(12, 4), torch.randint(12, (2, 40))).edge_mask.std() > 0


def test_targets_with_no_features():
    layer = CDCConv(4, 5, 3).double()
    x = randn(7, 4)
    edges = torch.cartesian_prod(torch.arange(7), torch.arange(2)).T
    a, b = layer.lin_pairs(x - x.mean(0)).chunk(2, 1)
    exact = layer.lin_root.bias + layer.lin_diffused(x.mean(0))
    exact = exact + layer.lin_gamma((a * b).mean(0).asinh())
    close(layer((x, None), edges, size=(7, 2)), exact.expand(2, 5))
    heat = HeatConv(4, 5, 30, (1e3, 1e3)).double()
    close(heat((x, None), edges, size=(7, 2)), heat.lin(x.mean(0)).expand(2, 5))


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = CDCConv(-1, 8)
        self.second = HeatConv(-1, 2)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_to_hetero():
    x = {"a": torch.randn(5, 3), "b": torch.randn(9, 6)}
    kinds = [("a", "to", "b"), ("b", "to", "a"), ("b", "to", "b")]
    model = to_hetero(TwoLayers(), (list(x), kinds))
    edges = torch.randint(5, (2, 12))
    out = model(x, dict.fromkeys(kinds, edges))
    assert (out["a"].shape, out["b"].shape) == ((5, 2), (9, 2))
    assert not torch.equal(model(x | {"a": -x["a"]}, dict.fromkeys(kinds, edges))["b"], out["b"])


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_default_heat_conv_suits_a_cloud_of_any_size(scale):
    kernel = pdg.MarkovKernel.from_points(scale * torch.rand(200, 3), 8)
    x = torch.randn(200, 4)
    layer = HeatConv(4, 8)
    graph = (kernel.edge_index, kernel.edge_weight, kernel.diffusion_time)
    out = layer(x, *graph)
    out.square().mean().backward()
    assert layer.log_time.grad.abs().max() > 1e-3
    loaded = HeatConv(4, 8)
    loaded.load_state_dict(layer.state_dict())
    close(loaded(x, *graph), out)
    loaded.load_state_dict({key: x for key, x in layer.state_dict().items() if key != "unit"})
    loaded(x, *graph)
    assert loaded.unit == 1


def test_with_a_radius_the_model_is_continuous():
    model = CDCNet(0, 8, 2, radius=1.0).double()
    grid = torch.cartesian_prod(*[torch.arange(3.0).double()] * 3)
    pos = torch.cat([grid, grid[:9] / 2 + 0.2])
    close(model(None, pos + 1e-9 * randn(36, 3)), model(None, pos), 1e-7)


@pytest.mark.parametrize("radius", [None, 2.0])
def test_vector_outputs_turn_and_edge_features_count(radius):
    model = CDCNet(0, 8, 2, radius=radius, edge_dim=3, out_vectors=2).double()
    edges = pdg.kernel.knn_graph(POS, 5)
    features = randn(60, 3)
    scalars, vectors = model(None, POS, None, edges, edge_attr=features)
    rotated = model(None, POS @ rotation(), None, edges, edge_attr=features)
    close(rotated[0], scalars)
    close(rotated[1], vectors @ rotation())
    assert (model(None, POS, None, edges, edge_attr=-features)[0] - scalars).abs().max() > 1e-3


def test_the_model_takes_a_graph_with_no_positions():
    model = CDCNet(4, 8, 2).double()
    x = randn(12, 4)
    edges = torch.randint(12, (2, 40))
    order = torch.randperm(12)
    close(model(x[order], None, None, order.argsort()[edges]), model(x, None, None, edges)[order])
