"""``MarkovKernel`` against dense formulas and exact tangent projectors."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch_geometric.data import Batch, Data
from truth import BACKENDS, DEVICES, close, dense_gamma, randn, squared_distances

from pyg_diffgeo import MarkovKernel
from pyg_diffgeo.errors import InputError


def gaussian(y, x, t, k=None, radius=None):
    """The dense transition matrix from the queries ``y`` to the data ``x``."""
    distance = squared_distances(y, x)
    reach = distance.kthvalue(k, keepdim=True).values if k else (radius or np.inf) ** 2
    return (-distance / (4 * t)).masked_fill(distance > reach, -torch.inf).softmax(1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("center", ["point", "mean"])
@pytest.mark.parametrize("graph", [{"k": 120}, {"k": 9}, {"k": 3}, {"radius": 2.5}, {}])
def test_fixed_t_is_the_dense_formula(graph, center, backend):
    x = randn(120, 4)
    y = 0.8 * randn(15, 4)
    f, h = randn(120, 2), randn(120, 5)
    t = 0.02
    kernel = MarkovKernel.from_points(x, t=t, center=center, backend=backend, **graph)
    p = gaussian(x, x, t, **graph)
    close(kernel.gamma(f, h), dense_gamma(p, t, f, h, f, h, center))
    close(kernel.cometric(x).dense(), dense_gamma(p, t, x, x, x, x, center))
    p_from_queries = gaussian(y, x, t, **graph)
    close(kernel.cometric(y).dense(), dense_gamma(p_from_queries, t, x, x, y, y, center))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{"k": 16}, {"k": 16, "t": 0.1}, {"radius": 1.0}, {"t": 0.1}])
def test_a_batch_equals_its_clouds_alone(options, device):
    batch = torch.tensor([0] + [1] * 5 + [2] * 200)[torch.randperm(206)].to(device)
    x, y = randn(206, 3).to(device), randn(6, 3).to(device)
    y_batch = torch.tensor([2, 0, 1, 2, 1, 0], device=device)
    kernel = MarkovKernel.from_points(x, batch=batch, **options)
    for cloud in range(3):
        own = batch == cloud
        own_queries = y_batch == cloud
        alone = MarkovKernel.from_points(x[own], **options)
        close(kernel.gamma(x)[own], alone.gamma(x[own]))
        close(kernel.measure[own], alone.measure)
        close(kernel.diffusion_time[own], alone.diffusion_time)
        close(
            kernel.cometric(y, y_batch).dense()[own_queries], alone.cometric(y[own_queries]).dense()
        )


@pytest.mark.parametrize("center", ["point", "mean"])
@pytest.mark.parametrize(("dim", "ambient"), [(1, 2), (2, 3), (2, 50), (3, 4)])
def test_automatic_bandwidths_give_the_tangent_projector(dim, ambient, center):
    frame = torch.linalg.qr(torch.randn(ambient, dim + 1)).Q
    x, y = (normalize(torch.randn(n, dim + 1), dim=1) @ frame.T for n in (3000, 300))
    gamma = MarkovKernel.from_points(x, center=center).cometric(y)
    projector = frame @ frame.T - y[:, :, None] * y[:, None]
    assert (gamma.spectrum()[:, :dim].mean() - 1).abs() < 0.05
    assert (gamma.dense() - projector).norm(dim=(1, 2)).mean() < 0.25 * dim**0.5
    assert (gamma.dimension() == dim).float().mean() > 0.95


@pytest.mark.parametrize(("options", "max_drift"), [({"k": 31}, 0.5), ({"radius": 0.1}, 0.05)])
def test_density_is_divided_out(options, max_drift):
    even = torch.arange(1500).double() * 2 * torch.pi / 1500
    angle = even + 0.6 * even.sin()  # the spacing varies fourfold
    kernel = MarkovKernel.from_points(torch.stack([angle.cos(), angle.sin()], 1), **options)
    close(kernel.measure, (1 + 0.6 * even.cos()) / 1500, 0.02)
    j, i = kernel.edge_index
    steps = kernel.edge_weight * (angle[j] - angle[i]).sin()
    drift = torch.zeros(1500).double().index_add(0, i, steps) / kernel.diffusion_time
    assert (drift * even.sin()).mean().abs() < max_drift


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale_changes_only_the_time(scale):
    x = torch.randn(300, 3)
    original = MarkovKernel.from_points(x)
    scaled = MarkovKernel.from_points(x * scale)
    assert torch.equal(original.edge_index, scaled.edge_index)
    close(scaled.cometric().dense(), original.cometric().dense(), 1e-4)
    close(scaled.diffusion_time / scale**2, original.diffusion_time, 1e-4)


def test_float32_far_from_the_origin_keeps_its_digits():
    x = torch.rand(300, 3) + 1000
    exact = MarkovKernel.from_points(x.double() - 1000, center="mean").cometric().dense()
    close(MarkovKernel.from_points(x, center="mean").cometric().dense().double(), exact, 1e-3)


@pytest.mark.parametrize("options", [{}, {"center": "mean"}, {"radius": 0.3}, {"k": 2}, {"k": 1}])
def test_copies_lines_and_lone_points_give_finite_values_and_derivatives(options):
    line = torch.linspace(5, 6, 40)[:, None] * torch.ones(3)
    x = torch.cat([torch.randn(60, 3), torch.zeros(50, 3), line]).requires_grad_()
    kernel = MarkovKernel.from_points(x, **options)
    assert (kernel.diffusion_time > 0).all()
    (first,) = torch.autograd.grad(kernel.cometric().dense().square().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), x)
    assert first.isfinite().all()
    assert second.isfinite().all()


def test_far_queries():
    x = randn(50, 2)
    far = torch.tensor([[1e3, 0.0]]).double()
    for options in ({}, {"t": 0.01}):
        assert MarkovKernel.from_points(x, radius=1.0, **options).cometric(far).dense().eq(0).all()
    exact = dense_gamma(gaussian(far, x, 0.01), 0.01, x, x, far, far)
    close(MarkovKernel.from_points(x, t=0.01).cometric(far).dense(), exact)
    assert MarkovKernel.from_points(x).cometric(far).dense().isfinite().all()


@pytest.mark.parametrize("options", [{"t": 0.3}, {}, {"center": "mean"}])
@pytest.mark.parametrize("dim", [2, 8])
def test_twice_differentiable_in_positions(options, dim):
    def gamma(x, y):
        kernel = MarkovKernel.from_points(x, k=6, **options)
        return kernel.gamma(x.sin(), x), kernel.cometric(y).dense()

    inputs = (randn(12, dim).requires_grad_(), randn(2, dim).requires_grad_())
    assert torch.autograd.gradcheck(gamma, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(gamma, inputs, fast_mode=True)


def test_new_points_agree_with_the_data_and_types_are_kept():
    x = np.random.default_rng(0).integers(1000, size=(200, 3))
    kernel = MarkovKernel.from_points(x)
    close(kernel.cometric(x[:20]).dense(), kernel.cometric().dense()[:20], 1e-5)
    assert kernel.gamma(x[:, 0], x).shape == (200, 3)
    assert kernel.gamma(x.astype(float)).dtype == torch.float64
    with torch.autocast("cpu"):
        half = MarkovKernel.from_points(torch.tensor(x).half()).cometric().dense()
    assert torch.equal(half, kernel.cometric().dense())


def test_round_trip_through_a_pyg_batch():
    kernels = [MarkovKernel.from_points(randn(n, 3), k=8, center="mean") for n in (30, 50)]
    both = MarkovKernel.from_data(Batch.from_data_list([k.to_data() for k in kernels]))
    y = randn(4, 3)
    close(both.cometric().dense()[30:], kernels[1].cometric().dense())
    close(both.cometric(y, [1] * 4).dense(), kernels[1].cometric(y).dense())


def test_a_users_graph_is_normalised_and_calibrated():
    x = torch.arange(10.0)[:, None].double()
    edges = (squared_distances(x, x) == 1).nonzero().T
    for weight in (None, torch.full((18,), 7.0)):
        kernel = MarkovKernel.from_data(Data(pos=x, edge_index=edges, edge_weight=weight))
        close(kernel.gamma(3 * x[:, 0]), torch.full((10,), 9.0).double())
    with pytest.raises(InputError, match="from_points"):
        kernel.cometric(x + 0.5)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"k": 3, "radius": 1}, "not both"), ({"t": -1}, "t must be"), ({"center": "x"}, "center")],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        MarkovKernel.from_points(randn(5, 2), **options)


@pytest.mark.parametrize("dim", [1, 3])
def test_the_fused_bandwidths_equal_the_differentiable_ones(dim):
    pos = torch.cat([randn(200, dim), torch.zeros(20, dim)])
    batch = (torch.arange(220) > 4).long()
    fused = MarkovKernel.from_points(pos, 12, batch=batch)
    differentiable = MarkovKernel.from_points(pos.clone().requires_grad_(), 12, batch=batch)
    for name in ("edge_weight", "diffusion_time", "measure"):
        close(getattr(fused, name), getattr(differentiable, name).detach())
