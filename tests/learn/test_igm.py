"""Intrinsic geometry matching (IGM): what ``fit_igm`` learns, takes, saves and refuses."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from truth import DEVICES, close, randn, relative_error, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import ConvergenceError, DiffGeoWarning, FormatError, InputError
from pyg_diffgeo.learn import fit_igm
from pyg_diffgeo.molecules import Molecule
from pyg_diffgeo.series.pairs import LaggedPairs


def ellipse_walk(frames, dt=0.002):
    """Brownian motion on an ellipse's angle, so that Γ = JJᵀ."""
    angle = 6.3 * torch.rand(1) + (randn(frames) * (2 * dt) ** 0.5).cumsum(0)
    jacobian = torch.stack([-2 * angle.sin(), angle.cos()], 1)
    return torch.stack([2 * angle.cos(), angle.sin()], 1), jacobian[:, :, None] * jacobian[:, None]


@pytest.mark.parametrize("device", DEVICES)
def test_it_finds_the_diffusion_in_the_units_of_the_data(device):
    runs = [1000 + 30 * ellipse_walk(5000)[0].numpy() for _ in range(8)]
    model = fit_igm(runs, lag=2, dt=0.002, steps=250, device=device, progress=False)
    x, exact = ellipse_walk(5000)
    assert relative_error(model.cometric(1000 + 30 * x).dense(), 900 * exact) < 0.1


def test_a_seed_fixes_the_result_and_leaves_the_global_state_alone():
    run = ellipse_walk(300)[0]
    state = torch.get_rng_state()
    a, b, c = (
        fit_igm(run, steps=8, seed=s, progress=False).cometric(run).dense() for s in (1, 1, 2)
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_training_stops_when_held_out_runs_get_no_better():
    runs = [randn(30, 4)]
    model = fit_igm(runs, validation=[randn(200, 4)], steps=1000, batch_size=32, progress=False)
    assert model.info["stopped_early"]
    assert (model.info["training_samples"], model.info["validation_samples"]) == (29, 199)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.integers(1, 9))
def test_pairs_stay_in_their_run_and_clear_of_held_out_time(lengths, lag):
    runs = [1000.0 * n + np.arange(length)[:, None] for n, length in enumerate([*lengths, 200])]
    pairs = LaggedPairs.of(runs, lag, 1.0, rigid=False)
    assert len(pairs) == sum(max(len(run) - lag, 0) for run in runs)
    assert pairs.steps(np.arange(len(pairs))).increment.eq(lag).all()
    training, held = pairs.split(0.2)
    assert np.abs(training.first[:, None] - held.first).min() >= lag
    back = training.back(np.arange(len(training))).increment[:, 0].numpy()
    assert (back == np.where(np.isin(training.first, training.second), -lag, lag)).all()
    assert len(held) / len(pairs) == pytest.approx(0.2, abs=0.04)


def test_a_trained_molecular_model_is_equivariant_and_inductive(analysis, alanine):
    model = analysis.model
    x = torch.tensor(alanine.runs[0][:20])
    order = torch.randperm(10)
    change = torch.kron(torch.eye(10)[order], rotation().float())
    other = model.for_molecule(model.molecule.take(order))
    moved = other.cometric((x @ rotation().float().T + 30)[:, order]).dense()
    close(moved, change @ model.cometric(x).dense() @ change.T, 1e-4)
    everything = pdg.molecules.read(
        pdg.datasets.alanine_dipeptide()[0][0], pdg.datasets.alanine_dipeptide()[1], "all"
    )
    larger = model.for_molecule(everything.molecule).cometric(everything.runs[0][:2])
    assert larger.spectrum().gt(1e-7).sum(1).tolist() == [60, 60]
    with pytest.raises(InputError, match="for_molecule"):
        model.cometric(everything.runs[0][:2])


def test_bare_conformations_get_their_bonds_from_distances(alanine):
    model = fit_igm([alanine.runs[0][:200]], dt=1.0, steps=2, progress=False)
    assert model.molecule.bonds == alanine.molecule.bonds
    assert model.info["units"] == "Å²/ps"


def test_saving_keeps_every_bit(analysis, alanine, tmp_path):
    run = 5 + ellipse_walk(100)[0]
    cases = [(analysis.model, alanine.runs[0][:5]), (fit_igm(run, steps=2, progress=False), run)]
    for model, x in cases:
        model.save(tmp_path, overwrite=True)
        loaded = pdg.load(tmp_path)
        assert torch.equal(loaded.cometric(x).dense(), model.cometric(x).dense())
        assert (loaded.info, loaded.molecule) == (model.info, model.molecule)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]
    with pytest.raises(InputError, match="overwrite"):
        model.save(tmp_path)


def test_missing_damaged_and_newer_models_are_refused_by_name(analysis, tmp_path):
    with pytest.raises(FormatError, match=r"no model.json"):
        pdg.load(tmp_path)
    analysis.model.save(tmp_path)
    weights = tmp_path / "weights.safetensors"
    manifest = tmp_path / "model.json"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(FormatError, match="checksum"):
        pdg.load(tmp_path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(FormatError, match=r"version 99.*Upgrade"):
        pdg.load(tmp_path)


def test_divergence_is_an_error():
    with pytest.raises(ConvergenceError, match="learning_rate"):
        fit_igm(ellipse_walk(300)[0], learning_rate=1e6, steps=50, progress=False)


def test_uneven_steps_explicit_pairs_and_other_spaces():
    times = 0.01 * (0.1 + torch.rand(4000).double() ** 3).cumsum(0)
    run = (randn(4000, 1) * (2 * 3 * times.diff(prepend=times[:1])[:, None]).sqrt()).cumsum(0)
    even = (randn(4000, 1) * (2 * 3) ** 0.5).cumsum(0)
    for options in (
        {"runs": run, "times": times},
        {"pairs": (run[:-1], run[1:]), "dt": times.diff()},
        {"runs": even[:5] / 3, "others": [([even / 2], lambda x: 2 * x)]},
    ):
        model = fit_igm(**options, steps=60, batch_size=256, progress=False)
        x = even if "others" in options else run
        assert model.cometric(x).dense().mean() == pytest.approx(3, rel=0.15)


def test_images_on_disk_or_in_a_dataset(tmp_path):
    pattern = torch.linspace(0, 6, 90).sin().view(9, 10)
    video = (randn(300, 1, 1) * pattern + 0.01 * randn(300, 9, 10)).float()
    np.save(tmp_path / "video.npy", video.numpy())
    runs = np.load(tmp_path / "video.npy", mmap_mode="r"), torch.utils.data.TensorDataset(video)
    a, b = (fit_igm(run, steps=40, batch_size=8, progress=False) for run in runs)
    assert isinstance(a.backbone, pdg.nn.UNet)
    assert torch.equal(a.cometric(video[:2]).factor, b.cometric(video[:2]).factor)
    assert (
        abs(a.cometric(video[:1]).tangents(1).flatten() @ pattern.flatten()) > 0.9 * pattern.norm()
    )


def test_a_short_run_is_named():
    with pytest.warns(DiffGeoWarning, match=r"Runs \[1\]"):
        fit_igm([randn(100, 2), randn(3, 2)], lag=3, steps=1, progress=False)


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ([np.ones((9, 2)), np.ones((9, 3))], {}, r"run 1 has shape \[9, 3\]"),
        ([np.r_[np.ones((4, 1)), [[np.nan]]]], {}, "first in frame 4"),
        ([np.ones((9, 2))], {"lag": 9}, "Lower the lag"),
        ([np.ones((99, 2))], {}, "Nothing moves"),
        ([np.ones((9, 4, 3))], {"molecule": Molecule(["C"] * 3, [])}, "to match the molecule"),
        ([np.eye(50)], {"device": "cuda:99"}, "not available"),
    ],
)
def test_refusals(runs, options, words):
    with pytest.raises(InputError, match=words):
        fit_igm(runs, **options)
