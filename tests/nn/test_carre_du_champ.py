"""The carré du champ layer, against the dense formula."""

import pytest
import torch
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_csr_tensor
from truth import DEVICES, close, dense_gamma, randn

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn import CarreDuChamp


def graph(targets, sources):
    """A weight matrix, and its edges in random order."""
    p = torch.rand(targets, sources).double() * (torch.rand(targets, sources) < 0.5)
    p[:, 0] = 0.5
    i, j = p.nonzero()[torch.randperm(int(p.count_nonzero()))].T
    return p, torch.stack([j, i]), p[i, j]


@pytest.mark.usefixtures("edge_loops")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("center", ["point", "mean"])
def test_bipartite_values_and_derivatives(center, device):
    p, edges, weight = graph(4, 7)
    tensors = [
        randn(7, 2),
        randn(4, 2),
        randn(7, 3),
        randn(4, 3),
        weight,
        1 + torch.rand(4).double(),
    ]
    f, f_at, h, h_at, _, time = tensors
    exact = dense_gamma(p, time, f, h, f_at, h_at, center)

    def layer(f, f_at, h, h_at, weight, time):
        return CarreDuChamp(center)((f, f_at), (h, h_at), edges.to(device), weight, time)

    tensors = [x.to(device).requires_grad_() for x in tensors]
    close(layer(*tensors).cpu(), exact)
    assert torch.autograd.gradcheck(layer, tensors, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(layer, tensors, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_route_gives_the_same_answer():
    p, edges, weight = graph(9, 9)
    f = randn(9, 3)
    h = randn(9, 3)
    layer = CarreDuChamp()
    exact = dense_gamma(p, 0.5, f, h, f, h)
    close(layer(f, h, to_torch_csr_tensor(edges.flip(0), weight, 9)), exact)
    close(CarreDuChamp(diagonal=True)(f, h, edges, weight), exact.diagonal(dim1=1, dim2=2))
    close(torch.compile(layer, fullgraph=True, backend="aot_eager")(f, h, edges, weight), exact)
    set_masks(layer, torch.full_like(weight, 0.5), edges, apply_sigmoid=False)
    close(layer(f, h, edges, weight), exact / 2)
    clear_masks(layer)


def test_the_fused_path_runs_and_saves_nothing_per_edge_and_channel():
    _, edges, weight = graph(60, 60)
    f = randn(60, 8).requires_grad_()
    layer = CarreDuChamp("mean")
    fused = []
    saved = []
    layer.register_message_and_aggregate_forward_hook(lambda *_: fused.append(1))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.numel()) or x, lambda x: x
    ):
        layer(f, f, edges, weight.requires_grad_())
    assert fused == [1]
    assert max(saved) <= edges.numel()


def test_isolated_nodes_get_zero_and_wrong_shapes_are_named():
    f = torch.randn(3, 2)
    assert CarreDuChamp()(f, f, torch.empty(2, 0, dtype=torch.long)).eq(0).all()
    with pytest.raises(InputError, match=r"\[3, 2\].*\[2, 2\]"):
        CarreDuChamp()(f, f[:2], torch.zeros(2, 1, dtype=torch.long))
