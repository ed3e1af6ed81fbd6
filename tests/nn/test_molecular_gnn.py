"""The symmetries of the molecular backbones, with random weights."""

import pytest
import torch
from truth import DEVICES, close, randn, rotation

from pyg_diffgeo.molecules import Molecule
from pyg_diffgeo.nn import MolecularGNN, StiffnessGNN

pytestmark = pytest.mark.parametrize("kind", [MolecularGNN, StiffnessGNN])


def chain(atoms, frames=3):
    x = (1.5 * torch.nn.functional.normalize(randn(frames, atoms, 3), dim=2)).cumsum(1)
    elements = ["CNOS"[atom % 4] for atom in range(atoms)]
    return x, Molecule(elements, [(atom, atom + 1) for atom in range(atoms - 1)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("atoms", [2, 10, 45, 110])
def test_rotating_moving_and_renumbering(kind, atoms, dtype, tolerance, device):
    x, molecule = chain(atoms)
    network = kind().to(device, dtype)
    order = torch.randperm(atoms)
    gamma = network(x.to(device, dtype), molecule).dense().cpu().double()
    moved = (x @ rotation().T + 20)[:, order]
    change = torch.kron(torch.eye(atoms).double()[order], rotation())
    moved_gamma = network(moved.to(device, dtype), molecule.take(order)).dense().cpu().double()
    close(moved_gamma, change @ gamma @ change.T, tolerance)
    rigid = torch.linalg.cross(randn(1, 1, 3), x) + randn(3)
    assert (gamma @ rigid.reshape(3, -1, 1)).norm() < tolerance * gamma.norm() * rigid.norm()
    assert torch.linalg.eigvalsh(gamma).min() > -tolerance


def test_frames_do_not_see_each_other_and_mirror_images_differ(kind):
    x, molecule = chain(30)
    network = kind().double()
    gamma = network(x, molecule).dense()
    close(network(x[1:2], molecule).dense(), gamma[1:2])
    assert (network(-x, molecule).dense() - gamma).norm() > 1e-3 * gamma.norm()


def test_a_flat_molecule_can_leave_its_plane_collectively(kind):
    x, molecule = chain(8)
    factor = kind().double()(x * torch.tensor([1, 1, 0]), molecule).factor
    assert factor[..., 2::3].norm() > 0.1 * factor.norm()


def test_tied_neighbours_do_not_break_renumbering(kind):
    x = 1.5 * torch.cartesian_prod(*[torch.arange(3.0)] * 3).double()[None]
    molecule = Molecule(["C"] * 27, [])
    network = kind().double()
    order = torch.randperm(27)
    blocks = network(x, molecule).diagonal_blocks(3)
    close(network(x[:, order], molecule).diagonal_blocks(3), blocks[:, order], 1e-8)
