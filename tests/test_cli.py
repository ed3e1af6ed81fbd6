"""The commands, run as a user runs them: their output, refusals and folders."""

import errno
import json
import subprocess
import sys

import mdtraj
import numpy as np
import pytest
from browser import rendered
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from benchmarks.support.wells import two_states
from pyg_diffgeo.cli import app

FILES, TOP = pdg.datasets.alanine_dipeptide()


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def command(tmp_path):
    mdtraj.load(FILES[0], top=TOP)[:400].save(str(tmp_path / "run.dcd"))
    return ["analyze", tmp_path / "run.dcd", "--top", TOP, "--steps", 2, "--out", tmp_path / "out"]


def test_demo_ends_with_findings_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(pdg.datasets, "alanine_dipeptide", lambda: (FILES[:1], TOP))
    result = run("demo", "--out", tmp_path, "--steps", 2)
    assert result.exit_code == 0, result.output
    assert "Findings" in result.stdout
    assert result.stdout.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"
    assert np.load(tmp_path / "features.npz")["atom_mobility"].shape == (4000, 10)
    assert pdg.load(tmp_path / "model").info["units"] == "Å²/ps"


def test_the_demo_needs_no_training_to_beat_both_baselines(tmp_path):
    result = run("demo", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert "Training" not in result.stderr
    assert "beforehand" in result.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["warnings"] == []
    scores = summary["scores"]
    assert scores["learned"]["nll"] < min(scores["kernel"]["nll"], scores["constant"]["nll"])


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


def test_a_full_disk_keeps_the_checkpoint_and_the_same_command_finishes(
    command, tmp_path, monkeypatch
):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        result = run(*command)
    assert (result.exit_code, "disk is full" in result.stderr) == (1, True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoint"]
    assert "other data or options" in run(*command, "--seed", 1).stderr
    assert "resumed" in run(*command).stderr
    assert not (tmp_path / "out" / "checkpoint").exists()


def test_path_and_apply_use_a_saved_analysis(analysis, tmp_path):
    saved, out = tmp_path / "saved", tmp_path / "out"
    analysis.save(saved)
    ends = ["--start", 0, "--end", 1]
    end = mdtraj.load(FILES[1], top=TOP)[77]
    end.save(str(tmp_path / "end.pdb"))
    result = run(
        "path", saved, "--start", "0:5", "--end", tmp_path / "end.pdb", "--count", 7, "--out", out
    )
    assert result.exit_code == 0, result.output
    written = mdtraj.load(out / "path.pdb")
    assert len(written) == 7
    assert mdtraj.rmsd(written, end.atom_slice(end.top.select("element != H")))[-1] < 1e-3
    assert (
        "no frame"
        in run("path", saved, "--start", "9:0", "--end", 1, "--out", tmp_path / "x").stderr
    )
    assert (
        "damage"
        in run("apply", saved, FILES[0], "--top", TOP, "--out", saved, "--overwrite").stderr
    )
    assert (
        "from 3 to 1000"
        in run("path", saved, *ends, "--count", 4000, "--out", out, "--overwrite").stderr
    )
    assert run("apply", saved, FILES[0], "--top", TOP, "--out", out).exit_code == 0
    np.testing.assert_allclose(
        np.load(out / "features.npz")["slow"], analysis.features["slow"][:4000], atol=1e-4
    )
    result = run(
        "apply", saved, tmp_path / "end.pdb", "--select", "all", "--out", out, "--overwrite"
    )
    assert "another molecule" in result.stdout
    assert np.load(out / "features.npz")["atom_mobility"].shape == (1, 22)


def test_two_ranks_analyze_and_apply(command, tmp_path):
    def ranks(*arguments):
        launch = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        words = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "pyg_diffgeo.cli"]
        words += map(str, arguments)
        return subprocess.run(words, capture_output=True, text=True, timeout=300)

    done = ranks(*command)
    assert (done.returncode, done.stdout.count("Report: ")) == (0, 1), done.stderr
    assert not (tmp_path / "out" / "checkpoint").exists()
    apply = ["apply", tmp_path / "out", tmp_path / "run.dcd", "--top", TOP, "--out"]
    done = ranks(*apply, tmp_path / "two")
    assert (done.returncode, done.stdout.count("Features: ")) == (0, 1), done.stderr
    assert "200/200" in done.stderr  # the first rank's share of the frames
    assert run(*apply, tmp_path / "one").exit_code == 0
    alone = np.load(tmp_path / "one" / "features.npz")
    for shared in (np.load(tmp_path / name / "features.npz") for name in ("out", "two")):
        for key in ("frame", "atom_mobility", "slow"):
            np.testing.assert_allclose(shared[key], alone[key], rtol=1e-4, atol=1e-5)


def test_inspect_says_what_would_be_read(monkeypatch):
    monkeypatch.setattr("pyg_diffgeo.cli._inspect._COORDINATES", 400_000)
    text = run("inspect", *FILES, "--top", TOP).stdout
    for words in (
        "10 of 22 atoms",
        "16000 in 4 file(s); the first 100 of each",
        "1 ps, from the time stamps",
        "GB",
    ):
        assert words in text


def test_cloud_describes_a_torus_from_a_spreadsheet(tmp_path):
    rows = [
        ";".join(f"{x:.5f}".replace(".", ",") for x in p)
        for p in pdg.datasets.torus(1500).pos.tolist()
    ]
    (tmp_path / "<b>.csv").write_text("\n".join(["My torus", "x;y;z", *rows]), encoding="utf-8-sig")
    result = run("cloud", tmp_path / "<b>.csv", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["dimension"], summary["betti"], summary["warnings"]) == (2, [1, 2, 1], [])
    assert summary["volume"] == pytest.approx(8 * np.pi**2, rel=0.02)
    assert np.load(tmp_path / "out" / "features.npz")["one_forms"].shape == (1500, 2, 3)
    body, console = rendered(tmp_path / "out" / "report.html", tmp_path)
    assert (body.count("js-plotly-plot"), "&lt;b&gt;.csv" in body) == (6, True)
    assert not [line for line in console if "Uncaught" in line]


def test_analyze_takes_a_biased_table_with_an_angle(tmp_path):
    angle = np.random.default_rng(0).normal(0, 0.4, 1500).cumsum()
    rows = np.c_[2 * np.arange(1500), (angle + np.pi) % (2 * np.pi) - np.pi, 3 * np.cos(angle)]
    table = tmp_path / "COLVAR"
    np.savetxt(
        table,
        rows,
        header="! FIELDS time phi logweight\n! SET min_phi -pi\n! SET max_phi pi",
        comments="#",
    )
    result = run("analyze", table, "--log-weights", table, "--steps", 20, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    loaded = pdg.molecules.Analysis.load(tmp_path / "out")
    assert [loaded.summary[key] for key in ("columns", "dt_ps", "timescales_ps")] == [
        ["cos phi", "sin phi"],
        2,
        [],
    ]
    assert np.corrcoef(loaded.features["free_energy"], rows[:, 2])[0, 1] < -0.9


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli", "torch numpy"),
        ("cli._trajectories", "torch_geometric scipy.stats scipy.signal"),
        ("nn, pyg_diffgeo.transforms", "MDAnalysis lightning plotly safetensors gudhi"),
    ],
)
def test_heavy_libraries_load_only_when_needed(module, absent):
    code = f"import sys, pyg_diffgeo.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(absent.split()) & set(loaded.stdout.split())


def test_states_compare_and_export_need_only_the_folders(tmp_path):
    a = tmp_path / "a"
    b = tmp_path / "b"
    shared = ["--top", TOP, "--geometry", "none", "--out"]
    assert run("analyze", *FILES[:2], "--stop", "3ns", "--stride", 2, *shared, a).exit_code == 0
    assert run("analyze", *FILES[2:], "--surface", "Ala2 phi,Ala2 psi", *shared, b).exit_code == 0
    assert json.loads((a / "summary.json").read_text())["frames"] == 3000
    assert (
        "cannot be cut into 9" in run("states", a, "--states", 9, "--out", a, "--overwrite").stderr
    )
    assert (
        "2 metastable states" in run("states", a, "--states", 2, "--out", a, "--overwrite").stdout
    )
    assert "2 shared state(s)" in run("compare", a, b, "--out", tmp_path / "c").stdout
    assert "damage" in run("compare", a, b, "--out", b, "--overwrite").stderr
    assert "plumed.dat" in run("export", a, "--out", tmp_path / "d").stdout
    assert (
        "needs a bias"
        in run("analyze", FILES[0], "--temperature", 300, *shared, tmp_path / "e").stderr
    )


def test_one_state_and_apply_with_a_time_step(tmp_path):
    table, saved = tmp_path / "run.npy", tmp_path / "saved"
    np.save(table, two_states(np.random.default_rng(0), 2000)[1])
    shared = ["--dt", "1ps", "--out"]
    result = run("analyze", table, "--geometry", "none", "--states", 1, *shared, saved)
    assert "There is one state, as asked for." in result.stdout
    result = run("apply", saved, table, *shared, tmp_path / "same")
    assert ("0 are novel" in result.stdout, "Warning" in result.output) == (True, False)
    np.save(table, np.load(table) + 50)
    result = run("apply", saved, table, *shared, tmp_path / "other")
    assert result.output.count("unlike any") == 1
    assert np.load(tmp_path / "other" / "features.npz")["novel"].all()


def test_what_could_not_finish_is_refused_at_once(command, tmp_path, monkeypatch):
    assert "no float64" in run(*command, "--device", "mps").stderr
    monkeypatch.setattr("pyg_diffgeo.cli._cloud._MOST_WIDE_ENTRIES", 1_000_000)
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).normal(size=(1100, 1100)))
    result = run("cloud", tmp_path / "wide.npy", "--out", tmp_path / "out")
    assert (result.exit_code, "principal components" in result.stderr) == (1, True)
