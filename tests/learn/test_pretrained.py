"""The pretrained molecular model: its predictions, its lags, and tuning it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from truth import close

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.learn.scores import held_out_scores
from pyg_diffgeo.molecules import analyze, pretrained
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_weights_are_small():
    folder = Path(pdg.learn.__file__).parent / "pretrained"
    assert 1e5 < sum(file.stat().st_size for file in folder.iterdir()) <= 3e6


def test_it_predicts_the_steps_of_a_simulation_that_it_never_saw(alanine):
    """The bundled runs are in implicit solvent, and are not among its data."""
    for lag in (1, 100):
        pairs = LaggedPairs.of(alanine.runs, lag, alanine.dt, rigid=True)
        steps = pairs.steps(spaced(len(pairs), 300))
        gamma = pretrained().for_molecule(alanine.molecule, lag).cometric(steps.at)
        assert 0.4 < (2 * lag * gamma.diagonal()).mean() / steps.increment.square().mean() < 2
        size = steps.delta.square().sum(1).mean() / 24
        isotropic = 12 * (size.log() + 1)
        assert gamma.gaussian_nll(steps.delta, 1e-3 * size).mean() < isotropic - 12


def test_unseen_public_molecules(data):
    for folder, limit in (("md/pentapeptide", -130), ("proteins/test/ubm2", -980)):
        trajectory = pdg.molecules.read(
            sorted((data / folder).glob("*.xtc"))[:5], data / folder / "top.pdb"
        )
        pairs = LaggedPairs.of(trajectory.runs, 1, trajectory.dt, rigid=True)
        rows = spaced(len(pairs), 30_000 // len(trajectory.molecule))
        training, held = (pairs.steps(part) for part in np.split(rows, [len(rows) * 4 // 5]))
        model = pretrained().for_molecule(trajectory.molecule, trajectory.dt)
        size = training.delta.square().mean()
        assert 0.5 < model.cometric(training.at[::4]).diagonal().mean() / size < 2
        gamma = model.cometric(held.at) * (1 / size)
        assert gamma.gaussian_nll(held.delta / size.sqrt(), 1e-3).mean() < limit


def test_lags(alanine, tmp_path):
    model = pretrained()
    x = alanine.runs[0][:20]

    def spread(lag, field=model):
        return 2 * lag * field.for_molecule(alanine.molecule, lag).cometric(x).diagonal().sum()

    before = model.cometric(x).dense()
    assert spread(1) < spread(10) < spread(1000) < 100 * spread(1)
    assert torch.equal(model.cometric(x).dense(), before)
    for lag, exact in ((0.25, spread(1) / 4), (1e6, spread(1e5))):
        with pytest.warns(DiffGeoWarning, match="1 ps to 100 ns"):
            close(spread(lag), exact, 1e-4)
    model.for_molecule(alanine.molecule, "2ns").save(tmp_path)
    close(4000 * pdg.load(tmp_path).cometric(x).diagonal().sum(), spread(2000), 1e-4)
    close(spread(10, pdg.load(tmp_path)), spread(10), 1e-4)
    with pytest.raises(InputError, match="leave lag out"):
        pdg.load(FIXTURES / "analysis-1").for_molecule(alanine.molecule, 5)


def test_a_pyg_graph_is_a_molecule_and_its_gamma_can_be_replaced(alanine):
    data = pdg.molecules.TrajectoryDataset(alanine)[0]
    gamma = pretrained().for_molecule(data, 1.0).cometric(data.pos[None])
    exact = pretrained().for_molecule(alanine.molecule, 1.0).cometric(data.pos[None])
    close(gamma.dense(), exact.dense(), 1e-5)
    raised = replace(gamma, floor=torch.tensor([0.5]))
    close(raised.spectrum(3), gamma.spectrum(3) + 0.5, 1e-4)


def test_tuning_starts_from_it_and_improves_on_it(analysis, alanine):
    pairs = LaggedPairs.of(alanine.runs, 1, 1.0, rigid=True).split(0.1)
    untuned = held_out_scores(pretrained().for_molecule(alanine.molecule), *pairs).learned
    assert analysis.model.info["validation_loss"][0][0] == 0
    assert analysis.summary["scores"]["learned"]["nll"] < untuned.nll - 1


@pytest.mark.parametrize(("unit", "dt"), [(1, None), (1000, 1.0)], ids=["no clock", "not in Å"])
def test_tuning_gets_the_size_right_in_any_units(alanine, unit, dt):
    run = unit * alanine.runs[0][:2000]
    model = pdg.learn.fit_igm(run, 2, dt, molecule=alanine.molecule, steps=30, progress=False)
    pairs = LaggedPairs.of([run], 2, 1.0, rigid=True)
    steps = pairs.steps(spaced(len(pairs), 500))
    assert 0.6 < model.cometric(steps.at).diagonal().mean() / steps.delta.square().mean() < 1.6


def test_rmm_finds_the_soft_directions_of_unordered_frames(alanine):
    frames = np.random.default_rng(0).permutation(alanine.runs[0])
    model = pdg.learn.fit_rmm(frames, molecule=alanine.molecule, steps=120, progress=False)
    assert isinstance(model.backbone, pdg.nn.StiffnessGNN)
    steps = LaggedPairs.of(alanine.runs[1:2], 1, 1.0, rigid=True).steps(np.arange(0, 3000, 10))
    along = steps.delta[:, None] @ model.cometric(steps.at).tangents(3)
    assert along.square().sum() > 0.4 * steps.delta.square().sum()  # by chance, 3 in 24


def test_an_analysis_with_no_training(analysis, alanine, tmp_path, monkeypatch):
    monkeypatch.delattr("pyg_diffgeo.learn.training.loop.train")
    short = replace(alanine, runs=[alanine.runs[0][:1500]], names=["start"])
    analysis.model.save(tmp_path / "mine")
    expected = {
        "pretrained": pretrained().for_molecule(alanine.molecule, 2.0),
        tmp_path / "mine": analysis.model.for_molecule(alanine.molecule, 2.0),
        FIXTURES / "analysis-1": pdg.load(FIXTURES / "analysis-1"),
    }
    for geometry, model in expected.items():
        result = analyze(short, 2, geometry=geometry, progress=False)
        assert list(result.features) == list(analysis.features)
        traces = model.cometric(short.runs[0][:3]).diagonal().view(3, 10, 3).sum(2)
        np.testing.assert_allclose(result.features["atom_mobility"][:3], traces, rtol=1e-3)
        assert (result.summary["scores"] is None) == (model.lag_ps is None)  # that one's lag is 1
        pdg.plot.report(result, tmp_path / "report.html")
    for trajectory, options, words in [
        (replace(short, dt=None), {"geometry": "pretrained"}, "--dt"),
        (short, {"geometry": "pretrained", "steps": 5}, "takes no steps"),
        (short, {"geometry": "pertrained"}, "no folder"),
        (short, {"geometry": FIXTURES / "model-1-points"}, r"points of shape \[3\]"),
    ]:
        with pytest.raises(InputError, match=words):
            analyze(trajectory, **options)
