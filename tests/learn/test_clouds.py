"""One model of Riemannian metric matching (RMM) for many clouds."""

import pytest
import torch
from torch_geometric.data import Batch, Data
from truth import close, rotation

import pyg_diffgeo as pdg
from benchmarks.geometry.clouds import cloud, error
from pyg_diffgeo.errors import InputError


@pytest.fixture(scope="module")
def model():
    clouds = [Data(pos=cloud(seed)[0][: 2000 - seed]) for seed in range(12)]
    return pdg.learn.fit_rmm(clouds, steps=120, batch_size=128, progress=False)


def test_it_beats_the_kernel_on_unseen_clouds(model):
    unseen = [cloud(100), cloud(101)]
    assert error(model.for_cloud, unseen) < error(pdg.MarkovKernel.from_points, unseen)


def test_it_turns_and_scales_with_the_cloud(model):
    pos = cloud(100)[0].double()[:500]
    turn = -rotation()
    moved = 40 * pos @ turn + 7
    field = model.for_cloud(pos)
    other = model.for_cloud(moved)
    assert isinstance(field, pdg.CometricField)
    close(other.cometric(moved).dense(), turn.T @ field.cometric(pos).dense() @ turn, 2e-3)
    close(other.denoise(moved), 40 * field.denoise(pos) @ turn + 7, 1e-3)


def test_it_is_saved_and_transforms_a_batch(model, tmp_path):
    model.save(tmp_path)
    clouds = [cloud(seed)[0][:300] for seed in (1, 2)]
    batch = Batch.from_data_list([Data(pos=pos) for pos in clouds])
    spectrum = pdg.transforms.AddLearnedGeometry(pdg.load(tmp_path), 2)(batch)[1].learned_spectrum
    close(spectrum, model.for_cloud(clouds[1]).cometric(clouds[1]).spectrum(2), 1e-5)


def test_conformations_stay_frames_of_a_molecule(alanine):
    frames = [Data(pos=torch.tensor(pos)) for pos in alanine.runs[0][:200]]
    assert pdg.learn.fit_rmm(frames, steps=2, batch_size=4, progress=False).shape == (10, 3)


def test_refusals(model):
    with pytest.raises(InputError, match="for_cloud"):
        model.cometric(torch.rand(5, 3))
    with pytest.raises(InputError, match="Sample 1 has no pos"):
        pdg.learn.fit_rmm([Data(pos=torch.rand(50, 3)), Data()])
    with pytest.raises(InputError, match="steps"):
        pdg.learn.fit_rmm([Data(pos=torch.rand(200, 3)), Data(pos=torch.rand(300, 3))], steps=0)
    with pytest.raises(InputError, match="list of Data"):
        pdg.molecules.pretrained().for_cloud(torch.rand(50, 3))
