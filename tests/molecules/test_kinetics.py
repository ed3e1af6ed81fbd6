"""Timescales, committors and paths from ``analyze``, on processes with known answers."""

import numpy as np
import pytest
import torch
from MDAnalysisTests.datafiles import DCD, PSF, PDB_multiframe
from scipy.signal import lfilter

import pyg_diffgeo as pdg
from benchmarks.support.muller_brown_truth import errors
from pyg_diffgeo.molecules import analyze, dihedrals, read

PSI = [3, 4, 6, 8]


def quick(runs, steps=10, dt=1.0, **options):
    return analyze(read(runs, dt=dt), steps=steps, progress=False, **options)


def noise(frames, seed=0):
    return np.random.default_rng(seed).normal(size=(frames, 3))


def test_a_known_timescale_at_two_strides():
    run = noise(30_000)
    run[:, 0] = lfilter([1], [1, -np.exp(-1 / 20)], run[:, 0])
    for stride in (1, 5):
        summary = quick([run[::stride]], dt=2.0 * stride).summary
        assert summary["timescales_ps"][0] == pytest.approx(40, rel=0.12)
        low, high = 2.0 * stride * np.array(summary["kinetics"]["intervals_frames"][0])
        assert 28 < low < summary["timescales_ps"][0] < high < 56
        assert summary["kinetics"]["chapman_kolmogorov"]["largest_gap"] < 0.1


@pytest.mark.parametrize(
    "runs",
    [
        [noise(3000).cumsum(0)],
        [noise(3000, 1).cumsum(0)[:, :1]],
        [noise(2000) + 10.0 * (np.arange(2000) > 900)[:, None]],
        [noise(1000), noise(1000, 1) + 10],
    ],
    ids=["walk", "walk on a line", "one jump", "two stuck runs"],
)
def test_not_sampled_enough(runs):
    summary = quick(runs).summary
    assert summary["timescales_ps"] == []
    assert "not sampled enough" in summary["findings"][0]


@pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")
def test_ensembles_and_driven_runs_claim_no_kinetics(alanine, tmp_path):
    shuffled = read([np.random.default_rng(0).permutation(alanine.runs[0])[:400]])
    for trajectory in (shuffled, read(PDB_multiframe, select="name CA")):
        analysis = analyze(trajectory, steps=2, progress=False)
        assert analysis.summary["timescales_frames"] == []
        assert analysis.model.info["objective"] == "rmm"
        assert any("no kinetics" in note and "RMM" in note for note in analysis.summary["warnings"])
    analysis.save(tmp_path)
    pdg.plot.report(analysis, tmp_path / "report.html")
    driven = analyze(read(DCD, PSF, "name CA and resid 110:160"), steps=2, progress=False)
    assert "not sampled enough" in driven.summary["findings"][0]


def test_muller_brown_path_and_committor():
    process = pdg.datasets.muller_brown(40, 1500, dt=0.004)
    deviations = errors(process, quick(list(process.runs), steps=100))
    assert deviations.pop("committor") < 0.03
    assert deviations.pop("committor from 0.1 to 0.9") < 0.2  # about ten transitions are seen
    assert max(deviations.values()) < 0.15


def test_alanine_states_timescale_and_path(analysis, alanine):
    psi = [dihedrals(run, PSI)[:, 0].rad2deg().numpy() for run in alanine.runs]
    angle = np.concatenate(psi)
    helix = (angle > -120) & (angle < 70)
    clear = (abs(angle - 70) > 30) & (abs(angle + 120) > 30)
    agreement = (helix == analysis.features["state"])[clear].mean()
    assert max(agreement, 1 - agreement) > 0.99
    lag = 5
    series = helix.reshape(4, -1) - helix.mean()
    counted = -lag / np.log((series[:, lag:] * series[:, :-lag]).mean() / series.var())
    assert analysis.summary["timescales_ps"][0] == pytest.approx(counted, rel=0.2)
    assert not [note for note in analysis.summary["warnings"] if "spread" in note]
    path = analysis.main_path
    bonds = alanine.molecule.bonds
    lengths = pdg.molecules.distances(path.frames, bonds) - pdg.molecules.distances(
        alanine.runs[0], bonds
    ).mean(0)
    assert lengths.abs().max() < 0.06
    assert abs(path.committor[path.free_energy.argmax()] - 0.5) < 0.35
    assert np.diff(path.committor).min() > -0.15


def test_far_apart_frames_measure_spread(analysis, alanine):
    sparse = read([run[::10] for run in alanine.runs], dt="5ns")
    notes = analyze(sparse, model=analysis.model, progress=False).summary["warnings"]
    assert any("measure of spread, not of diffusion" in note for note in notes)


def test_one_model_for_several_molecules(alanine):
    files, top = pdg.datasets.alanine_dipeptide()
    both = [alanine, read(files[0], top, "all")]
    history = pdg.molecules.train(both, steps=4, progress=False).info
    assert history["training_samples"] + history["validation_samples"] == pytest.approx(
        20_000, rel=0.01
    )
    assert torch.tensor(history["validation_loss"]).isfinite().all()
