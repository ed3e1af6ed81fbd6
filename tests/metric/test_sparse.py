"""The sparse form against dense matrices that are built term by term, in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from truth import close, randn

import pyg_diffgeo as pdg
from pyg_diffgeo.metric.cometric import concatenate, group_traces
from pyg_diffgeo.metric.sparse import SparseCometric, _dissection, matching
from pyg_diffgeo.metric.sparse import cometric as sparse
from pyg_diffgeo.metric.sparse.stiffness import Stiffness
from pyg_diffgeo.structure.rigid import rigid_motions


def made_up(points=40, sets=2, k=7, apart=0.0):
    pos = randn(sets, points, 3).cumsum(1) + apart * (torch.arange(points) < points // 2)[:, None]
    near = torch.cdist(pos, pos).topk(k, largest=False).indices
    roots = randn(sets, points, 2, 3, 3)
    springs, weights = randn(sets, points, k, 2).exp(), randn(sets, points, 2, 5).exp()
    ridge, tether = randn(sets, points, 2).exp() / 10, randn(sets, points).exp() / 100
    stiffness = Stiffness(
        pos, near, springs, weights, ridge, roots @ roots.mT, randn(sets, points, 2, 4, 3), tether
    )
    return SparseCometric(stiffness, 0.2 * randn(sets, 3, 3 * points), rigid_motions(pos))


def plain(gamma):
    found = []
    for *parts, factor, null in zip(
        *gamma.stiffness.parts(), gamma.factor, gamma.null, strict=True
    ):
        pos, near, springs, weights, ridge, measure, strains, tether = (
            part.numpy() for part in parts
        )
        pick, metric = np.eye(len(pos)), np.kron(np.diag(tether), np.eye(3))
        for i in range(len(pos)):
            for j, (along, even) in zip(near[i, 1:], springs[i, 1:], strict=True):
                u, d = (pos[j] - pos[i]) / np.linalg.norm(pos[j] - pos[i]), pick[j] - pick[i]
                metric += np.kron(np.outer(d, d), along * np.outer(u, u) + even * np.eye(3))
            for w, penalty, a in zip(weights[i], ridge[i], measure[i], strict=True):
                patch = pick[near[i, : len(w)]]
                r, cov = patch @ pos - pos[i], np.diag(w) - np.outer(w, w) / w.sum()
                fit = np.linalg.solve(r.T @ cov @ r + penalty * w.sum() * np.eye(3), r.T @ cov)
                metric += np.kron(patch.T @ (cov - cov @ r @ fit) @ patch, a)
            for v in strains[i]:
                row = ((pick[near[i, 1:5]] - pick[i]).T @ v).ravel()
                metric += np.outer(row, row)
        basis = null_space(null.numpy())
        low = factor.numpy() @ basis
        found.append(basis @ (np.linalg.inv(basis.T @ metric @ basis) + low.T @ low) @ basis.T)
    return torch.tensor(np.array(found))


@pytest.fixture(params=["dense", "dissected"])
def route(request, monkeypatch):
    if request.param == "dissected":
        for module in (sparse, matching):
            monkeypatch.setattr(module, "DENSE_POINTS", 0)
        monkeypatch.setattr(_dissection, "_LEAF", 6)
    return request.param


@pytest.mark.parametrize("apart", [0, 100], ids=["one piece", "two pieces"])
def test_every_operation(route, apart, monkeypatch):
    monkeypatch.setattr(sparse, "_DENSE_EIGEN_DIM", 0)
    gamma, v = made_up(apart=apart), randn(2, 120)
    exact, keep = plain(gamma), torch.eye(120) - gamma.null.mT @ gamma.null
    values, vectors = torch.linalg.eigh(exact)
    close(gamma.dense(), exact, 1e-8)
    close(gamma.apply(v), (exact @ v[..., None])[..., 0], 1e-8)
    close(gamma.diagonal(), exact.diagonal(dim1=1, dim2=2), 1e-8)
    for size in (3, 6):
        close(
            gamma.diagonal_blocks(size), pdg.Cometric.from_dense(exact).diagonal_blocks(size), 1e-8
        )
    close(gamma.squared_norm(), exact.square().sum((1, 2)), 1e-8 if route == "dense" else 0.01)
    close(gamma.spectrum(3), values.flip(1)[:, :3], 1e-7)
    close(
        (gamma.tangents(3) * vectors.flip(2)[..., :3]).sum(1).abs(), torch.ones(2, 3).double(), 1e-6
    )
    for damping in (0.0, 0.3):
        full = exact + damping * keep + gamma.null.mT @ gamma.null
        solved = (keep @ torch.linalg.solve(full, v[..., None]))[..., 0]
        close(gamma.solve(v, damping), solved, 1e-7)
        close(gamma.gaussian_nll(v, damping), (full.logdet() + (v * solved).sum(1)) / 2, 1e-7)


def test_scaling_joining_and_the_released_parts():
    gamma = made_up(12)
    exact, scale = plain(gamma), torch.tensor([2.0, 0.5]).double()
    close((gamma * scale).dense(), exact * scale[:, None, None], 1e-8)
    close(concatenate([gamma[1], gamma[:1]]).dense(), exact.flip(0), 1e-8)
    close(gamma.to(torch.float32).dense(), exact.float(), 1e-4)
    close(pdg.Cometric(gamma.factor, gamma.floor, gamma.blocks, gamma.null).dense(), exact, 1e-8)


def test_replacing_a_part_is_as_for_any_cometric():
    gamma = made_up(12)
    general = pdg.Cometric(gamma.factor, gamma.floor, gamma.blocks, gamma.null)
    for change in ({}, {"floor": randn(2).exp()}, {"factor": 2 * gamma.factor}, {"null": None}):
        close(replace(gamma, **change).dense(), replace(general, **change).dense(), 1e-8)


def test_traces_between_groups(route):
    gamma, atoms = made_up(sets=1), torch.randperm(40)[:30]
    groups = torch.arange(30) % 7
    member = torch.zeros(7, 40).double().index_put((groups, atoms), torch.ones(30).double())
    exact = member @ torch.einsum("aibi->ab", plain(gamma).view(40, 3, 40, 3)) @ member.T
    for form in (gamma, pdg.Cometric.from_dense(plain(gamma))):
        close(group_traces(form, atoms, groups), exact, 1e-6)


@pytest.mark.parametrize("sampled", [False, True])
def test_mobility_and_its_gradient(route, sampled, monkeypatch):
    gamma, weights = made_up(20, 1), randn(20).exp()
    springs = gamma.stiffness.springs.requires_grad_()
    exact = gamma.dense()[0].diagonal().view(20, 3).sum(1)
    if sampled:
        monkeypatch.setattr(matching, "_EXACT_MOBILITY_POINTS", 0)
        monkeypatch.setattr(matching, "_MOBILITY_SAMPLES", 8000)
    found = matching.mobility(gamma._rows(slice(None)), 0)
    close(found, exact, 1e-8)
    slopes = [torch.autograd.grad(x @ weights, springs, retain_graph=True) for x in (found, exact)]
    close(slopes[0][0], slopes[1][0], 0.06 if sampled else 1e-7)


def test_gradients(route):
    gamma, v = made_up(7, 1), randn(1, 21)

    def results(pos, tether):
        stiffness = Stiffness(pos, *gamma.stiffness.parts()[1:-1], tether)
        moved = SparseCometric(stiffness, gamma.factor, rigid_motions(pos))
        return moved.apply(v), moved.gaussian_nll(v, 0.1), moved.diagonal(), moved.spectrum(2)

    inputs = [x.clone().requires_grad_() for x in (gamma.stiffness.pos, gamma.stiffness.tether)]
    assert torch.autograd.gradcheck(results, inputs, atol=1e-4, fast_mode=True)


def test_exact_training_terms_and_their_gradients():
    gamma, steps = made_up(7, 1), randn(1, 2, 21)
    steps = steps - steps @ gamma.null.mT @ gamma.null

    def terms(springs, factor):
        pos, near, _, *rest = gamma.stiffness.parts()
        moved = SparseCometric(Stiffness(pos, near, springs, *rest), factor, gamma.null)
        return tuple(vars(matching.match(moved, steps, 0.1, 0)).values())

    inputs = [x.clone().requires_grad_() for x in (gamma.stiffness.springs, gamma.factor)]
    misfit = plain(gamma)[:, None] - steps[..., None] * steps[:, :, None]
    close(terms(*inputs)[1], misfit.square().sum((2, 3)).mean(1), 1e-8)
    assert torch.autograd.gradcheck(terms, inputs, atol=1e-4, fast_mode=True)


def test_sampled_training_terms_agree_with_exact_ones(route, monkeypatch):
    gamma, steps = made_up(20), randn(2, 3, 60)
    steps = steps - steps @ gamma.null.mT @ gamma.null
    weights = [gamma.stiffness.springs, gamma.stiffness.weights, gamma.factor]

    def terms():
        found = matching.match(gamma._rows(slice(None)), steps, 0.0, 0)
        totals = found.nll.sum(), found.distance.sum(), found.mobility.log().sum()
        grads = [torch.autograd.grad(x, weights, retain_graph=True) for x in totals]
        return [*vars(found).values(), *(part for grad in grads for part in grad)]

    nll = torch.stack([gamma.gaussian_nll(step) for step in steps.unbind(1)]).mean(0)
    for weight in weights:
        weight.requires_grad_()
    exact = terms()
    close(exact[0], nll, 1e-8)
    monkeypatch.setattr(matching, "_EXACT_POINTS", 0)
    monkeypatch.setattr(matching, "_SAMPLES", 8000)
    for sampled, known in zip(terms(), exact, strict=True):
        close(sampled, known, 0.06)
