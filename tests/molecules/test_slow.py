"""Slow coordinates from Γ, and the analysis's choice of geometry."""

import dataclasses

import numpy as np
import pytest
import torch
from browser import rendered
from MDAnalysisTests.datafiles import DCD, PSF, PDB_multiframe
from scipy import linalg
from truth import close, rotation

import pyg_diffgeo as pdg
from benchmarks.support.systems import trajectory
from benchmarks.support.wells import one_well
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import analyze, dihedrals, read, slow_coordinates
from pyg_diffgeo.molecules.projection import unfitted_projection
from pyg_diffgeo.molecules.slow import axes
from pyg_diffgeo.molecules.slow.gamma import feature_gamma
from pyg_diffgeo.series.frames import Frames

PSI = [3, 4, 6, 8]


def with_runs(whole, runs, **changes):
    names = [str(number) for number in range(len(runs))]
    return dataclasses.replace(whole, runs=runs, names=names, **changes)


@pytest.fixture(scope="module")
def trace():
    return read(DCD, PSF, "backbone and resid 115:150", dt=1)


def test_the_features_gamma_is_the_pushforward(trace):
    x = torch.tensor(trace.runs[0][:4]).double()
    projection = unfitted_projection(trace.molecule, torch.tensor(trace.runs[0]).double())[0]
    assert min(len(projection.torsions), len(projection.pairs), len(projection.contacts)) > 0
    model = pdg.molecules.pretrained().for_molecule(trace.molecule, "2ns")
    exact = pdg.metric.pushforward(model, projection.describe, x).mean(0)
    features = projection.describe(x).numpy()
    held = np.arange(len(trace.molecule))
    gamma = feature_gamma(projection, trace.molecule, held, Frames([x]), features)
    close(torch.tensor(gamma), exact, 1e-3)


@pytest.mark.parametrize("frames", [15, 500], ids=["fewer frames than features", "more"])
def test_with_no_order_the_axes_solve_the_dense_eigenproblem(frames, monkeypatch):
    monkeypatch.setattr(axes, "_SHRINK", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(frames, 30)) @ rng.normal(size=(30, 30))
    root = rng.normal(size=(30, 60))
    exact = linalg.eigh(np.cov(x.T), root @ root.T)[1][:, :-4:-1]
    values = (x - x.mean(0)) @ axes.without_order(x, root @ root.T, 3).axes
    np.testing.assert_allclose(values.T @ values / frames, np.eye(3), atol=1e-8)
    np.testing.assert_allclose(abs(np.corrcoef(values.T, (x @ exact).T).diagonal(3)), 1)


def test_a_misleading_gamma_gets_little_weight():
    rng = np.random.default_rng(0)
    x = np.c_[one_well(rng, 4000, 1, 30), one_well(rng, 4000, 19, 2)]
    gamma = np.diag(np.r_[30, np.ones(19)])  # it calls the one slow direction fast
    slow = axes.with_order(x[:-2], x[2:], gamma, 1, lag=2)
    assert slow.weight < 0.1
    assert abs(slow.axes[0, 0]) > 0.9 * np.linalg.norm(slow.axes)


@pytest.mark.parametrize("lag", [None, 2], ids=["no order", "in order"])
def test_it_finds_psi_and_is_an_invariant_differentiable_module(alanine, lag):
    slow = slow_coordinates(with_runs(alanine, [alanine.runs[0][:1000:4]]), count=2, lag=lag)
    assert isinstance(slow, torch.nn.Module)
    assert slow.evidence[0] == "Γ"
    x = torch.tensor(alanine.runs[1][::10]).double()
    values = slow(x)
    assert abs(np.corrcoef(values[:, 0], dihedrals(x, PSI)[:, 0].cos())[0, 1]) > 0.9
    close(slow(x @ rotation() + 5), values, 1e-8)
    assert torch.autograd.gradcheck(slow, x[:2].requires_grad_(), atol=1e-4)
    assert slow.float()(alanine.runs[1][:3]).dtype == torch.float32


def test_the_order_of_the_runs_changes_nothing(alanine):
    runs = [run[:200] for run in alanine.runs]
    forward, backward = (slow_coordinates(with_runs(alanine, each)) for each in (runs, runs[::-1]))
    assert torch.equal(forward(runs[0]), backward(runs[0]))


def test_what_gamma_does_not_know_gets_tica(trace):
    run = one_well(np.random.default_rng(0), 3000, 3, 2)
    run[:, 1] = one_well(np.random.default_rng(1), 3000, 1, 40)[:, 0]
    table = read([run], dt=1)
    with pytest.warns(DiffGeoWarning, match="a table, so these coordinates are plain TICA"):
        slow = slow_coordinates(table, count=2, lag=5)
    assert slow.evidence == "time"
    assert abs(np.corrcoef(slow(run)[:, 0], run[:, 1])[0, 1]) > 0.99
    beads = dataclasses.replace(trace.molecule, names=["BB"] * len(trace.molecule))
    for unknown, words in (
        (table, "a table"),
        (dataclasses.replace(trace, molecule=beads), "beads"),
    ):
        with pytest.raises(InputError, match=f"does not know .*{words}"):
            slow_coordinates(unknown, lag=None)


@pytest.mark.parametrize(
    ("frames", "options", "words"),
    [
        (slice(4), {"lag": None}, "more than 4 frames, but there are 4"),
        (slice(12), {}, "pairs of frames 10 apart"),
        ([0] * 20, {"lag": None}, "All frames are the same"),
        ([0, 1, 2] * 9, {"lag": None}, "only 2 directions"),
        (slice(50), {"count": 0}, "whole number"),
    ],
)
def test_too_little_is_refused_with_the_cause(alanine, frames, options, words):
    with pytest.raises(InputError, match=words):
        slow_coordinates(with_runs(alanine, [alanine.runs[0][frames]]), **options)


def test_a_tenth_of_trypsin_does_as_well_as_tica_on_all(data):
    from benchmarks.molecules.slow import peer, score

    whole = trajectory(data, "trypsin")
    blocks = [run[start : start + 50] for run in whole.runs for start in range(0, 200, 50)]
    slow = slow_coordinates(with_runs(whole, [block[::10] for block in blocks[::2]]), lag=1)
    ours, theirs = (score(f, blocks[1::2], 10) for f in (slow, peer(whole, blocks[::2], 10)))
    assert ours > 0.95 * theirs


def test_a_short_run_names_and_shows_its_motions(tmp_path):
    trace = read(DCD, PSF, "name CA and resid 30:160", dt=1)  # the two lids, which open
    analysis = analyze(trace, geometry="pretrained", progress=False)
    summary = analysis.summary
    assert summary["timescales_ps"] == []
    assert summary["processes"][0]["evidence"] == "Γ and time"
    assert "times as long" in summary["findings"][1]
    opening = abs(np.corrcoef(analysis.features["slow"][:, 0], np.arange(98))[0, 1])
    assert opening > 0.85  # this run is driven one way
    analysis.save(tmp_path)
    loaded = pdg.molecules.Analysis.load(tmp_path)
    assert loaded.with_states().summary == summary
    pdg.plot.report(loaded, tmp_path / "report.html")
    body, console = rendered(tmp_path / "report.html", tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert body.count("The two sides of the process") == len(summary["processes"][:4])
    exported = pdg.molecules.export(loaded, tmp_path / "export")(torch.tensor(trace.runs[0]))
    np.testing.assert_allclose(exported[:, 0], analysis.features["slow"][:, 0], atol=1e-3)


@pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")
def test_an_nmr_ensemble_gets_its_coordinates_from_gamma():
    ensemble = read(PDB_multiframe, select="name CA")
    evidence = [
        analyze(ensemble, geometry=geometry, unordered=True, progress=False).summary["processes"][
            0
        ]["evidence"]
        for geometry in ("auto", "none")
    ]
    assert evidence == ["Γ", "spread"]


def test_auto_tunes_only_a_poor_gamma_or_when_asked(alanine, tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_diffgeo.learn.training.defaults.default_steps", lambda *_: 2)
    short = with_runs(alanine, [alanine.runs[0][:300]])

    def is_tuned(runs, **options):
        return analyze(runs, progress=False, **options).model.info["pretrained"] != "untuned"

    assert not is_tuned(short)
    frozen = short.runs[0][0] + 0.003 * one_well(np.random.default_rng(0), 300, 30, 3).reshape(
        300, 10, 3
    )
    assert is_tuned(with_runs(alanine, [frozen]))
    assert is_tuned(dataclasses.replace(short, dt=None))
    for options in ({"geometry": "tune"}, {"steps": 2}, {"checkpoint": tmp_path / "checkpoint"}):
        assert is_tuned(short, **options)
