"""Riemannian metric matching (RMM): its loss against exact formulas, and ``fit_rmm``."""

import numpy as np
import pytest
import torch
from truth import DEVICES, close, randn, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import IGMLoss, RMMLoss, fit_rmm, mismatch


def test_the_conditional_loss_is_the_true_one_plus_a_constant():
    """Both expectations over Y are taken exactly, by Gauss–Hermite quadrature."""
    data = randn(5, 2)
    t = 0.3
    nodes, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(70))
    y = (data[:, None] + (2 * t) ** 0.5 * torch.cartesian_prod(nodes, nodes)).flatten(0, 1)
    x = data.repeat_interleave(70**2, 0)
    weight = torch.outer(weights, weights).flatten().repeat(5)
    kept = weight > 1e-16
    x = x[kept]
    y = y[kept]
    weight = weight[kept] / weight.sum()
    exact = pdg.MarkovKernel.from_points(data, t=t).cometric(y).dense()
    gaps = []
    for _ in range(2):
        theta = randn(2, 4).requires_grad_()
        factor = (0.5 * y @ theta).sin().view(-1, 2, 2)
        # Scaling the factor and the step by w^¼ weighs each term of the mean by w.
        scale = (len(y) * weight[:, None]) ** 0.25
        conditional = RMMLoss()(scale[..., None] * factor, scale * x, scale * y, t)
        true = weight @ (factor.mT @ factor - exact).square().sum((1, 2))
        close(
            *(
                torch.autograd.grad(loss, theta, retain_graph=True)[0]
                for loss in (conditional, true)
            ),
            1e-4,
        )
        gaps.append(conditional - true)
    close(*gaps, 1e-4)


def test_low_rank_losses_equal_the_dense_ones():
    gamma = pdg.Cometric(randn(6, 2, 5), floor=randn(6).exp())
    x, y, mean = randn(3, 6, 5)
    t = randn(6).exp()
    for loss, other in ((RMMLoss, x), (IGMLoss, y)):
        for center, start in ((None, x + y - other), (mean, mean)):
            delta = (other - start) / (2 * t[:, None]).sqrt()
            extra = 0 if center is None else delta.square().sum(1).mean()
            distance = (gamma.dense() - delta[:, :, None] * delta[:, None]).square().sum((1, 2))
            normal = torch.distributions.MultivariateNormal(
                0 * delta, gamma.dense() + 1e-3 * torch.eye(5).double()
            )
            nll = -normal.log_prob(delta) - 2.5 * np.log(2 * np.pi)
            close(loss()(gamma, x, y, t, center), distance.mean() + extra)
            close(loss("likelihood")(gamma, x, y, t, center), nll.mean() + extra)
    # The training loss is linear in 1 / fourth_moment, so two values separate its two terms.
    likelihood_term = mismatch.combined(gamma, delta, fourth_moment=np.inf)
    frobenius_term = mismatch.combined(gamma, delta, fourth_moment=1.0) - likelihood_term
    frobenius_weight = 5
    terms = torch.stack([frobenius_term / frobenius_weight, likelihood_term * delta.shape[1]])
    close(terms, torch.stack([distance, nll]), 1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_tangents_of_a_sphere_in_many_dimensions(device, tmp_path):
    turn = torch.linalg.qr(torch.randn(20, 4)).Q
    fresh = pdg.datasets.sphere(200, 3, seed=1)
    points = 50 * pdg.datasets.sphere(3000, 3).pos @ turn.T + 7
    x = 50 * fresh.pos @ turn.T + 7
    model = fit_rmm(points, steps=600, batch_size=192, device=device, progress=False)
    for t in model.info["t_range"][0], None:
        gamma = model.cometric(x, t)
        exact = turn @ fresh.cometric(fresh.pos).dense() @ turn.T
        assert (gamma.tangents(3) @ gamma.tangents(3).mT - exact).norm(dim=(1, 2)).mean() < 0.15
        assert (gamma.dimension() == 3).all()
    assert ((model.denoise(x + 3 * torch.randn(200, 20)) - 7).norm(dim=1) - 50).abs().mean() < 2.5
    model.save(tmp_path)
    close(pdg.load(tmp_path).cometric(x).dense(), gamma.dense(), 1e-5)
    with pytest.raises(InputError, match="trained range"):
        model.cometric(x, 1e9)


class Constant(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = torch.nn.Parameter(0.5 * torch.eye(2))

    def forward(self, x, level):
        return self.factor.expand(len(x), 2, 2)


def test_the_plain_loss_with_a_network_of_ones_own(tmp_path):
    options = {"backbone": Constant(), "learning_rate": 0.03, "steps": 150, "progress": False}
    model = fit_rmm(randn(200, 2), 0.1, center="point", **options)
    close(model.cometric(randn(1, 2)).dense()[0], torch.eye(2).double(), 0.08)  # E[εεᵀ]
    model.save(tmp_path)
    assert torch.equal(pdg.load(tmp_path, Constant()).backbone.factor, model.backbone.factor)
    with pytest.raises(InputError, match="Pass one as backbone"):
        pdg.load(tmp_path)
    with pytest.raises(InputError, match="shift"):
        fit_rmm(randn(200, 2), **options)


def test_an_ensemble_of_conformations(alanine):
    x = torch.tensor(alanine.runs[0][::40])
    turn = rotation().float()
    model = fit_rmm(x, molecule=alanine.molecule, steps=3, batch_size=8, progress=False)
    close(model.denoise(x @ turn) - x @ turn, (model.denoise(x) - x) @ turn, 1e-3)
    close(model.cometric(x @ turn).spectrum(), model.cometric(x).spectrum(), 1e-4)
