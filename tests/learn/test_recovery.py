"""Trainings that are killed, that blow up, or that run on two processes."""

import signal
import subprocess
import sys

import pytest
import torch
from truth import close, relative_error

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.learn.objectives.source import Source

SETUP = """
import os, sys, torch, pyg_diffgeo as pdg
process = pdg.datasets.brownian_torus(20, 500, 5)
def fit(**options):
    options |= dict(dt=process.dt, steps=150, batch_size=128, progress=False)
    return pdg.learn.fit_igm(list(process.runs), **options)
"""


@pytest.fixture(scope="module")
def uninterrupted():
    names = {}
    exec(SETUP, names)
    return names["process"], names["fit"], names["fit"]()


def failing_after(calls, action, monkeypatch):
    """Multiply each loss after so many calls by ``action()``. Return a list that logs the calls."""
    original = Source.loss
    log = []

    def loss(self, model, steps):
        log.append(1)
        return original(self, model, steps) * (action() if len(log) > calls else 1)

    monkeypatch.setattr(Source, "loss", loss)
    return log


def test_a_killed_run_resumes_from_its_checkpoint(uninterrupted, tmp_path, monkeypatch):
    killer = """
from pyg_diffgeo.learn.objectives.source import Source
draw = Source.batch
def batch(self, step, rng, ranks):
    if step == 120:
        os.kill(os.getpid(), 9)
    return draw(self, step, rng, ranks)
Source.batch = batch
fit(checkpoint=sys.argv[1])
"""
    assert (
        subprocess.run([sys.executable, "-c", SETUP + killer, tmp_path]).returncode
        == -signal.SIGKILL
    )
    process, fit, model = uninterrupted
    calls = failing_after(10**6, None, monkeypatch)
    close(
        fit(checkpoint=tmp_path).cometric(process.runs[0]).dense(),
        model.cometric(process.runs[0]).dense(),
        1e-3,
    )
    assert 50 <= len(calls) < 75  # the last 50 steps, and one validation


def test_divergence_keeps_the_best_model(uninterrupted, tmp_path, monkeypatch):
    process, fit, _ = uninterrupted
    failing_after(70, lambda: torch.nan, monkeypatch)
    with pytest.raises(ConvergenceError, match="best model so far") as caught:
        fit(checkpoint=tmp_path)
    kept = pdg.load(tmp_path / "best").cometric(process.runs[0]).dense()
    close(kept, caught.value.model.cometric(process.runs[0]).dense())


def test_two_processes_reach_the_score_of_one_and_share_the_features(uninterrupted, tmp_path):
    shared = """
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.learn.features import frame_features
model = fit()
folder = os.path.join(sys.argv[1], os.environ["RANK"])
model.save(folder)
features = frame_features(model, Frames([process.runs[0]]), False)
torch.save(torch.from_numpy(features.mobility), os.path.join(folder, "mobility.pt"))
torch.distributed.destroy_process_group()
"""
    (tmp_path / "train.py").write_text(SETUP + shared)
    launch = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [sys.executable, "-m", *launch, tmp_path / "train.py", tmp_path], check=True, timeout=300
    )
    process, _, model = uninterrupted
    x = process.runs[:, ::10].flatten(0, 1)
    exact = process.exact(process.hidden[:, ::10].flatten(0, 1)).dense()
    first, second, alone = (
        m.cometric(x).dense() for m in (pdg.load(tmp_path / "0"), pdg.load(tmp_path / "1"), model)
    )
    close(first, second, 1e-5)
    assert relative_error(first, exact) < 1.15 * relative_error(alone, exact) < 0.4
    trace = pdg.load(tmp_path / "0").cometric(process.runs[0]).spectrum().mean(1)
    close(torch.load(tmp_path / "0" / "mobility.pt"), trace, 1e-4)
