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


def random_gamma(points=40, sets=2, k=7, apart=0.0):
    """A cometric with random strengths on a random walk, whose halves are ``apart``."""
    pos = randn(sets, points, 3).cumsum(1) + apart * (torch.arange(points) < points // 2)[:, None]
    roots = randn(sets, points, 2, 3, 3)
    stiffness = Stiffness(
        pos=pos,
        neighbors=torch.cdist(pos, pos).topk(k, largest=False).indices,
        springs=randn(sets, points, k, 2).exp(),
        weights=randn(sets, points, 2, 5).exp(),
        ridge=randn(sets, points, 2).exp() / 10,
        tether=randn(sets, points).exp() / 100,
        measure=roots @ roots.mT,
        strains=randn(sets, points, 2, 4, 3),
    )
    return SparseCometric(stiffness, 0.2 * randn(sets, 3, 3 * points), rigid_motions(pos))


def reference_stiffness(pos, neighbors, springs, weights, ridge, measure, strains, tether):
    """G at one conformation, from the formulas in the docstring of ``Stiffness``."""
    select = np.eye(len(pos))
    matrix = np.kron(np.diag(tether), np.eye(3))
    for i in range(len(pos)):
        for j, (axial, isotropic) in zip(neighbors[i, 1:], springs[i, 1:], strict=True):
            u = (pos[j] - pos[i]) / np.linalg.norm(pos[j] - pos[i])
            difference = select[j] - select[i]
            spring = axial * np.outer(u, u) + isotropic * np.eye(3)
            matrix += np.kron(np.outer(difference, difference), spring)
        for w, penalty, a in zip(weights[i], ridge[i], measure[i], strict=True):
            patch = select[neighbors[i, : len(w)]]
            r = patch @ pos - pos[i]
            cov = np.diag(w) - np.outer(w, w) / w.sum()
            fit = np.linalg.solve(r.T @ cov @ r + penalty * w.sum() * np.eye(3), r.T @ cov)
            matrix += np.kron(patch.T @ (cov - cov @ r @ fit) @ patch, a)
        for v in strains[i]:
            row = ((select[neighbors[i, 1:5]] - select[i]).T @ v).ravel()
            matrix += np.outer(row, row)
    return matrix


def reference_gamma(gamma):
    """G⁻¹ + UᵀU as dense matrices, in a basis of the displacements that are not null."""
    matrices = []
    for m in range(len(gamma)):
        stiffness = reference_stiffness(*(part[m].numpy() for part in gamma.stiffness.parts()))
        basis = null_space(gamma.null[m].numpy())
        factor = gamma.factor[m].numpy() @ basis
        internal = np.linalg.inv(basis.T @ stiffness @ basis) + factor.T @ factor
        matrices.append(basis @ internal @ basis.T)
    return torch.tensor(np.array(matrices))


@pytest.fixture(params=["dense", "dissected"])
def route(request, monkeypatch):
    """Run a test as it is, and again with small molecules sent through nested dissection."""
    if request.param == "dissected":
        for module in (sparse, matching):
            monkeypatch.setattr(module, "DENSE_POINTS", 0)
        monkeypatch.setattr(_dissection, "_LEAF", 6)
    return request.param


@pytest.mark.parametrize("apart", [0, 100], ids=["one piece", "two pieces"])
def test_every_operation(route, apart, monkeypatch):
    monkeypatch.setattr(sparse, "_DENSE_EIGEN_DIM", 0)
    gamma = random_gamma(apart=apart)
    v = randn(2, 120)
    exact = reference_gamma(gamma)
    projector = torch.eye(120) - gamma.null.mT @ gamma.null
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
        full = exact + damping * projector + gamma.null.mT @ gamma.null
        solved = (projector @ torch.linalg.solve(full, v[..., None]))[..., 0]
        close(gamma.solve(v, damping), solved, 1e-7)
        close(gamma.gaussian_nll(v, damping), (full.logdet() + (v * solved).sum(1)) / 2, 1e-7)


def test_scaling_joining_and_the_released_parts():
    gamma = random_gamma(12)
    exact = reference_gamma(gamma)
    scale = torch.tensor([2.0, 0.5]).double()
    close((gamma * scale).dense(), exact * scale[:, None, None], 1e-8)
    close(concatenate([gamma[1], gamma[:1]]).dense(), exact.flip(0), 1e-8)
    close(gamma.to(torch.float32).dense(), exact.float(), 1e-4)
    close(pdg.Cometric(gamma.factor, gamma.floor, gamma.blocks, gamma.null).dense(), exact, 1e-8)


def test_replacing_a_part_is_as_for_any_cometric():
    gamma = random_gamma(12)
    general = pdg.Cometric(gamma.factor, gamma.floor, gamma.blocks, gamma.null)
    for change in ({}, {"floor": randn(2).exp()}, {"factor": 2 * gamma.factor}, {"null": None}):
        close(replace(gamma, **change).dense(), replace(general, **change).dense(), 1e-8)


def test_traces_between_groups(route):
    gamma = random_gamma(sets=1)
    atoms = torch.randperm(40)[:30]
    groups = torch.arange(30) % 7
    member = torch.zeros(7, 40).double().index_put((groups, atoms), torch.ones(30).double())
    exact = member @ torch.einsum("aibi->ab", reference_gamma(gamma).view(40, 3, 40, 3)) @ member.T
    for form in (gamma, pdg.Cometric.from_dense(reference_gamma(gamma))):
        close(group_traces(form, atoms, groups), exact, 1e-6)


@pytest.mark.parametrize("sampled", [False, True])
def test_mobility_and_its_gradient(route, sampled, monkeypatch):
    gamma = random_gamma(20, sets=1)
    weights = randn(20).exp()
    springs = gamma.stiffness.springs.requires_grad_()
    exact = gamma.dense()[0].diagonal().view(20, 3).sum(1)
    if sampled:
        monkeypatch.setattr(matching, "_EXACT_MOBILITY_POINTS", 0)
        monkeypatch.setattr(matching, "_MOBILITY_SAMPLES", 8000)
    mobility = matching.mobility(gamma[:], seed=0)
    close(mobility, exact, 1e-8)
    (gradient,) = torch.autograd.grad(mobility @ weights, springs, retain_graph=True)
    (exact_gradient,) = torch.autograd.grad(exact @ weights, springs)
    close(gradient, exact_gradient, 0.06 if sampled else 1e-7)


def test_gradients(route):
    gamma = random_gamma(7, sets=1)
    v = randn(1, 21)

    def results(pos, tether):
        stiffness = replace(gamma.stiffness, pos=pos, tether=tether)
        moved = SparseCometric(stiffness, gamma.factor, rigid_motions(pos))
        return moved.apply(v), moved.gaussian_nll(v, 0.1), moved.diagonal(), moved.spectrum(2)

    inputs = [x.clone().requires_grad_() for x in (gamma.stiffness.pos, gamma.stiffness.tether)]
    assert torch.autograd.gradcheck(results, inputs, atol=1e-4, fast_mode=True)


def test_exact_training_terms_and_their_gradients():
    gamma = random_gamma(7, sets=1)
    steps = randn(1, 2, 21)
    steps = steps - steps @ gamma.null.mT @ gamma.null

    def terms(springs, factor):
        moved = SparseCometric(replace(gamma.stiffness, springs=springs), factor, gamma.null)
        match = matching.match(moved, steps, damping=0.1, seed=0)
        return match.nll, match.distance, match.mobility

    inputs = [x.clone().requires_grad_() for x in (gamma.stiffness.springs, gamma.factor)]
    misfit = reference_gamma(gamma)[:, None] - steps[..., None] * steps[:, :, None]
    close(terms(*inputs)[1], misfit.square().sum((2, 3)).mean(1), 1e-8)
    assert torch.autograd.gradcheck(terms, inputs, atol=1e-4, fast_mode=True)


def test_sampled_training_terms_agree_with_exact_ones(route, monkeypatch):
    gamma = random_gamma(20)
    steps = randn(2, 3, 60)
    steps = steps - steps @ gamma.null.mT @ gamma.null
    weights = [gamma.stiffness.springs, gamma.stiffness.weights, gamma.factor]

    def terms():
        match = matching.match(gamma[:], steps, damping=0.0, seed=0)
        results = [match.nll, match.distance, match.mobility]
        for total in (match.nll.sum(), match.distance.sum(), match.mobility.log().sum()):
            results.extend(torch.autograd.grad(total, weights, retain_graph=True))
        return results

    nll = torch.stack([gamma.gaussian_nll(step) for step in steps.unbind(1)]).mean(0)
    for weight in weights:
        weight.requires_grad_()
    exact = terms()
    close(exact[0], nll, 1e-8)
    monkeypatch.setattr(matching, "_EXACT_POINTS", 0)
    monkeypatch.setattr(matching, "_SAMPLES", 8000)
    for sampled, known in zip(terms(), exact, strict=True):
        close(sampled, known, 0.06)
