import json
import subprocess
import sys

import mdtraj
import numpy as np
import pytest
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app

FILES, TOP = pdg.datasets.alanine_dipeptide()


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def command(tmp_path):
    mdtraj.load(FILES[0], top=TOP)[:150].save(str(tmp_path / "run.dcd"))
    return ["analyze", tmp_path / "run.dcd", "--top", TOP, "--steps", 2, "--out", tmp_path / "out"]


def test_demo_ends_with_findings_and_the_report(tmp_path):
    result = run("demo", "--out", tmp_path, "--steps", 2)
    assert result.exit_code == 0, result.output
    assert "Findings" in result.stdout
    assert result.stdout.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"
    assert np.load(tmp_path / "features.npz")["atom_mobility"].shape == (16000, 10)
    assert pdg.load(tmp_path / "model").info["units"] == "Å²/ps"


def test_a_result_is_replaced_only_on_request_and_only_by_a_whole_one(command, tmp_path):
    summary = tmp_path / "out" / "summary.json"
    assert run(*command).exit_code == 0
    first = summary.read_text()
    assert json.loads(first)["units"] == "Å²/frame"
    assert "--dt" in json.loads(first)["warnings"][0]
    (tmp_path / "out" / "mine.txt").write_text("notes")
    for extra, words in [([], "--overwrite"), (["--overwrite", "--lag", "1ps"], "--dt")]:
        result = run(*command, *extra)
        assert (result.exit_code, summary.read_text()) == (1, first)
        assert words in result.stderr.splitlines()[-1]
    assert run(*command, "--overwrite", "--dt", "2ps", "--lag", "4ps").exit_code == 0
    assert json.loads(summary.read_text())["lag_frames"] == 2
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"mine.txt", "report.html"} <= names
    assert not [name for name in names if name.startswith(".")]


def test_a_refusal_is_one_message_and_leaves_no_folder(command, tmp_path):
    result = run(*command, "--select", "name XX")
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert result.stderr.startswith("Error: The selection")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("module", "absent"),
    [("cli", "torch numpy"), ("nn", "MDAnalysis lightning plotly safetensors")],
)
def test_heavy_libraries_load_only_when_needed(module, absent):
    code = f"import sys, pyg_diffgeo.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(absent.split()) & set(loaded.stdout.split())
