"""`Cometric`, against the same operations on dense matrices."""

import itertools

import numpy as np
import pytest
import torch
from truth import close, randn

from pyg_diffgeo import Cometric
from pyg_diffgeo.errors import DiffGeoWarning, InputError

FORMS = list(itertools.product([0, 2, 15], [False, True], [0, 3, 12], [0, 2]))


def build(rank, floor, block, null, points=4, dim=12):
    """A random cometric, its dense matrices, and a basis of the directions that are not null."""
    factor = randn(points, rank, dim)
    dense = factor.mT @ factor
    parts = {}
    if floor:
        parts["floor"] = 0.1 + torch.rand(points).double()
        dense = dense + parts["floor"][:, None, None] * torch.eye(dim)
    if block:
        roots = randn(points, dim // block, block, block + 2)
        parts["blocks"] = roots @ roots.mT
        dense = dense + torch.stack([torch.block_diag(*blocks) for blocks in parts["blocks"]])
    basis = torch.linalg.qr(randn(points, dim, dim)).Q
    if null:
        parts["null"] = basis[..., :null].mT
    inner = basis[..., null:]
    return Cometric(factor, **parts), inner @ inner.mT @ dense @ inner @ inner.mT, inner


@pytest.mark.parametrize("form", FORMS[6:])
def test_every_method_matches_the_dense_matrix(form):
    gamma, dense, inner = build(*form)
    v = randn(4, 12)
    close(gamma.dense(), dense)
    close((gamma * 2.5).dense(), 2.5 * dense)
    close(gamma[1:3].dense(), dense[1:3])
    close(gamma.apply(v.numpy()), (dense @ v[..., None])[..., 0])
    close(gamma.squared_norm(), dense.square().sum((1, 2)))
    close(gamma.diagonal_blocks(2)[:, 1], dense[:, 2:4, 2:4])
    close(gamma.spectrum(), torch.linalg.eigvalsh(dense).flip(1))
    columns = randn(4, 12, 3)
    close(gamma.solve(columns), torch.linalg.pinv(dense, rtol=1e-12) @ columns, 1e-7)
    tangents = gamma.tangents(5)
    close(tangents.mT @ tangents, torch.eye(5).double().expand(4, 5, 5))
    close(dense @ tangents, tangents * gamma.spectrum(5)[:, None], 1e-9)
    reduced = inner.mT @ dense @ inner + 0.25 * torch.eye(inner.shape[2])
    z = inner.mT @ v[..., None]
    solution = torch.linalg.solve(reduced, z)
    close(gamma.solve(v, damping=0.25), (inner @ solution)[..., 0])
    close(gamma.gaussian_nll(v, 0.25), (reduced.logdet() + (z * solution).sum((1, 2))) / 2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-3)])
def test_top_modes_of_a_large_molecule_come_by_iteration(dtype, tolerance, monkeypatch):
    gamma, dense, _ = build(3, False, 3, 6, points=2, dim=450)
    monkeypatch.setattr(Cometric, "dense", None)
    values, vectors = gamma.to(dtype).spectrum(6).double(), gamma.to(dtype).tangents(6).double()
    close(values, torch.linalg.eigvalsh(dense).flip(1)[:, :6], tolerance)
    close(dense @ vectors, vectors * values[:, None], 10 * tolerance)


def test_a_singular_dense_matrix_is_solved_on_its_range():
    factor = torch.randn(50, 2, 3)
    dense = factor.mT @ factor
    v = torch.randn(50, 3)
    exact = torch.linalg.pinv(factor.double()) @ torch.linalg.pinv(factor.double()).mT
    close(
        Cometric.from_dense(dense).solve(v).double(), (exact @ v.double()[..., None])[..., 0], 1e-3
    )


def test_dimension_counts_the_directions_that_move():
    factor = torch.diag_embed(torch.tensor([[1.2, 0.8, 0.1], [1, 0.02, 0], [1, 1, 0.9], [0, 0, 0]]))
    assert Cometric(factor).dimension().tolist() == [2, 1, 3, 0]


def test_a_spectrum_that_decays_smoothly_has_no_dimension():
    lengths = torch.arange(1.0, 65) ** -0.4  # as in images of digits
    with pytest.warns(DiffGeoWarning, match="no gap"):
        Cometric(torch.diag_embed(lengths.expand(20, 64))).dimension()


def test_derivatives_are_right_and_stay_finite_when_isotropic():
    def outputs(factor):
        tangents = Cometric(factor).tangents(2)
        return Cometric(factor).spectrum(), tangents @ tangents.mT

    assert torch.autograd.gradgradcheck(outputs, randn(2, 5, 4).requires_grad_())
    factor = torch.eye(3)[None].requires_grad_()
    (first,) = torch.autograd.grad(
        sum(x.square().sum() for x in outputs(factor)), factor, create_graph=True
    )
    (second,) = torch.autograd.grad(first.square().sum(), factor)
    assert first.isfinite().all()
    assert second.isfinite().all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Cometric(np.ones((3, 2))), r"\[M, r, D\]"),
        (lambda: Cometric(torch.ones(3, 1, 4), blocks=torch.ones(3, 1, 3, 3)), "blocks must"),
        (lambda: Cometric(torch.ones(3, 1, 4)).apply(torch.ones(3, 5)), r"shape \[3, 4\]"),
        (lambda: Cometric(torch.ones(3, 1, 4)).tangents(5), "from 1 to 4"),
        (lambda: Cometric(torch.ones(3, 1, 4)).gaussian_nll(torch.ones(3, 4)), "damping"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(InputError, match=words):
        call()
