"""Only our own files are replaced, by one command at a time, and a kill loses nothing."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.molecules import Analysis

OLD = Path(__file__).parents[1] / "fixtures" / "analysis-1"
MINE = ("checkpoint/md.cpt", "checkpoint/last.ckpt", "states/notes.txt", "model/fit.py", "rmsf.txt")


@pytest.fixture
def command(tmp_path):
    np.save(tmp_path / "x.npy", np.sin(np.random.default_rng(0).normal(0, 0.2, (600, 2)).cumsum(0)))
    return ["analyze", str(tmp_path / "x.npy"), "--out", str(tmp_path / "out"), "--steps", "110"]


def planted(folder):
    for name in MINE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return lambda: all((folder / name).read_text() == "mine" for name in MINE)


def test_the_users_files_stay(command, tmp_path):
    intact = planted(tmp_path / "out")
    for extra in ([], ["--overwrite"]):
        result = CliRunner().invoke(app, command + extra)
        assert (result.exit_code, intact()) == (0, True), result.output
    assert len([*(tmp_path / "out" / "checkpoint").iterdir()]) == 2


def test_a_folder_of_format_1_is_replaced_around_the_users_files(tmp_path):
    folder = shutil.copytree(OLD, tmp_path / "a")
    intact = planted(folder)
    analysis = Analysis.load(folder)
    pdg.plot.report(analysis, folder / "report.html")
    analysis.save(folder, overwrite=True)
    assert (intact(), (folder / "report.html").exists()) == (True, False)
    for name in ("report.html", "rmsf.csv", "states/state_7.pdb"):
        (folder / name).write_text("mine")
        with pytest.raises(InputError, match=name):
            analysis.save(folder, overwrite=True)
        (folder / name).unlink()


def test_a_second_writer_is_refused(tmp_path):
    analysis = Analysis.load(OLD)
    with staged(tmp_path, ANALYSIS, overwrite=False) as scratch:
        with pytest.raises(InputError, match="Another command"):
            analysis.save(tmp_path, overwrite=True)
        ANALYSIS.write(scratch, {})


@pytest.mark.parametrize("moves", [0, 3, 8])
def test_a_delivery_that_was_cut_short_is_finished_on_opening(tmp_path, monkeypatch, moves):
    folder = tmp_path / "a"
    analysis = Analysis.load(OLD)
    done = []
    move = Path.replace
    analysis.save(folder)
    analysis.features["weight"][0] = analysis.summary["seed"] = 7

    def failing(path, target):
        if "-ready-summary" in str(path) and len(done) == moves:
            raise KeyboardInterrupt
        if "-ready-summary" in str(path):
            done.append(path)
        return move(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(KeyboardInterrupt):
            analysis.save(folder, overwrite=True)
    reopened = Analysis.load(folder)
    assert reopened.features["weight"][0] == reopened.summary["seed"] == 7


def test_a_full_disk_leaves_the_last_whole_checkpoint(command, monkeypatch):
    calls = []

    def full(_):
        calls.append(1)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "disk is full" in CliRunner().invoke(app, command).stderr
    assert CliRunner().invoke(app, command).exit_code == 0
    assert len(calls) == 4  # of three rounds, the first was not taken again


def test_sigterm_under_slurm_with_a_narrow_pipe(command, tmp_path):
    script = """
import os, sys
from pyg_diffgeo.cli import app
from pyg_diffgeo.learn.training.loop import _Task
step = _Task.step
_Task.step = lambda task, loss: (task.taken == 20 and os.kill(os.getpid(), 15), step(task, loss))
app()
"""
    torch.save({"state_dict": {}}, tmp_path / "hpc_ckpt_1.ckpt")
    slurm = {"SLURM_NTASKS": "8", "SLURM_JOB_NAME": "md", "SLURM_PROCID": "3", "SLURM_JOB_ID": "1"}
    options = {"cwd": tmp_path, "env": os.environ | slurm | {"PYTHONIOENCODING": "cp1252"}}
    first, second = (
        subprocess.run([sys.executable, "-c", script, *command], capture_output=True, **options)
        for _ in range(2)
    )
    assert (first.returncode, b"stopped at step 21" in first.stderr) == (143, True)
    assert second.returncode == 0, second.stderr
    assert CliRunner().invoke(app, [*command, "--out", str(tmp_path / "whole")]).exit_code == 0
    resumed, whole = (
        Analysis.load(tmp_path / name).features["mobility"] for name in ("out", "whole")
    )
    np.testing.assert_allclose(resumed, whole, rtol=1e-5)
