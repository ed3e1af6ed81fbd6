"""Superposition and rigid motions, against SciPy and identities."""

import torch
from scipy.spatial.transform import Rotation
from truth import close, randn, rotation

from pyg_diffgeo.structure.rigid import best_rotation, centered, internal_increment, rigid_motions


def test_superposition_agrees_with_scipy_even_for_a_mirror_image():
    x = centered(randn(7, 3))
    for y in (centered(randn(7, 3)), -x):
        exact = torch.tensor(Rotation.align_vectors(x.numpy(), y.numpy())[0].as_matrix())
        close(best_rotation(y[None], x[None])[0], exact.T)


def test_the_increment_ignores_rigid_motion_and_holds_none():
    x, y = randn(5, 7, 3), randn(5, 7, 3)
    step = internal_increment(x, y)
    close(internal_increment(x, y @ rotation() + 3), step)
    assert (rigid_motions(x) @ step[..., None]).abs().max() < 1e-12


def test_a_linear_molecule_has_five_rigid_motions():
    motions = rigid_motions(torch.arange(4.0)[None, :, None] * torch.tensor([1.0, 2, 3]))[0]
    close(motions @ motions.T, torch.diag(torch.tensor([1.0, 1, 1, 1, 1, 0])), 1e-6)
