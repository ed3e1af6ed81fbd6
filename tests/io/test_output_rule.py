"""No command touches an input, or a file that a sound manifest of its own does not list."""

import errno
import fcntl
import itertools
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import FormatError, InputError
from pyg_diffgeo.molecules import Analysis

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES, TOP = pdg.datasets.alanine_dipeptide()
SAVED = FIXTURES / "analysis-2"
COMMANDS = {  # by the fixture that each one wrote
    "analysis-2": ["analyze", FILES[0], "--top", TOP, "--geometry", "none"],
    "features-1": ["apply", SAVED, FILES[1], "--top", TOP],
    "comparison-1": ["compare", SAVED, SAVED],
    "path-1": ["path", SAVED, "--start", 0, "--end", 1, "--count", 5],
    "export-1": ["export", SAVED],
    "flexibility-1": ["flex", TOP],
    "cloud-1": ["cloud", FIXTURES / "cloud-1" / "fields.ply"],
}
EVERY_COMMAND = [*COMMANDS.values(), ["morph", TOP, TOP], ["states", SAVED]]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(words, out, watched=None):
    """The one message of a command that must fail, and must leave every file as it is."""
    before = contents(watched or out)
    result = CliRunner().invoke(app, [*map(str, words), "--out", str(out), "--overwrite"])
    assert (result.exit_code, type(result.exception)) == (1, SystemExit), result.output
    assert result.stderr.startswith("Error: ")
    assert contents(watched or out) == before
    return result.stderr


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "saved")


def test_no_command_overwrites_the_folder_of_another(tmp_path):
    for name in COMMANDS:
        shutil.copytree(FIXTURES / name, tmp_path / name)
    for own, other in itertools.permutations(COMMANDS, 2):
        assert "another command's result" in refusal(COMMANDS[own], tmp_path / other)


def test_an_input_is_never_replaced(saved, tmp_path):
    (tmp_path / "link.pdb").symlink_to(saved / "path.pdb")
    analyze = COMMANDS["analysis-2"]
    for words in (
        ["analyze", saved / "path.pdb"],
        ["analyze", tmp_path / "link.pdb"],
        ["analyze", FILES[0], "--top", saved / "states" / "state_0.pdb"],
        [*analyze, "--log-weights", saved / "path.csv"],
        [*analyze, "--calibrate", saved / "path.pdb"],
    ):
        assert "would replace its input" in refusal(words, saved)
    old = shutil.copytree(FIXTURES / "analysis-1", tmp_path / "old")
    assert "its input" in refusal([*analyze, "--geometry", old], old)
    path = shutil.copytree(FIXTURES / "path-1", tmp_path / "path")
    assert "its input" in refusal(["path", SAVED, "--start", path / "path.pdb", "--end", 1], path)
    cloud = shutil.copytree(FIXTURES / "cloud-1", tmp_path / "cloud")
    assert "its input" in refusal(["cloud", cloud / "fields.ply"], cloud)


@pytest.mark.parametrize(
    "manifest", [None, "", '{"format": "pyg_diffgeo path", "format_ver', '{"files": ["path.csv"]}']
)
def test_a_users_path_stays_without_a_sound_manifest(manifest, tmp_path):
    folder = shutil.copytree(FIXTURES / "path-1", tmp_path / "path")
    (folder / "path.json").unlink()
    if manifest is not None:
        (folder / "path.json").write_text(manifest)
    assert "path.csv" in refusal(COMMANDS["path-1"], folder)
    (folder / "path.csv").write_text("free_energy_kT,mine\n0,1\n2,3\n4,5\n")
    assert "path.csv" in refusal(COMMANDS["path-1"], folder)


def test_a_damaged_manifest_lists_nothing(saved):
    summary = json.loads((saved / "summary.json").read_text(encoding="utf-8"))
    for damage in ({"files": "all"}, {"files": None}, {"format_version": "two"}):
        (saved / "summary.json").write_text(json.dumps(summary | damage))
        assert "no sound manifest" in refusal(COMMANDS["analysis-2"], saved)
    (saved / "summary.json").write_text(json.dumps(summary | {"format_version": 99}))
    assert "newer release" in refusal(COMMANDS["analysis-2"], saved)


def test_the_first_releases_path_had_no_manifest_and_is_replaced(tmp_path):
    for name in ("path.csv", "path.pdb"):
        shutil.copy(FIXTURES / "analysis-1" / name, tmp_path)
    words = [*map(str, COMMANDS["path-1"]), f"--out={tmp_path}", "--overwrite"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert len((tmp_path / "path.csv").read_text().splitlines()) == 6


def test_nothing_is_written_through_a_link(saved, tmp_path):
    other = shutil.copytree(SAVED, tmp_path / "other")
    shutil.rmtree(saved / "states")
    (saved / "states").symlink_to(other / "states")
    assert "states is a symbolic link" in refusal(COMMANDS["analysis-2"], saved, tmp_path)


@pytest.mark.parametrize("words", EVERY_COMMAND, ids=lambda words: words[0])
def test_an_output_that_is_no_folder_is_refused(words, tmp_path):
    (tmp_path / "a").symlink_to(tmp_path / "b")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "file").write_text("mine")
    for out in ("a", "a/below", "file"):
        assert "Cannot write to" in refusal(words, tmp_path / out, tmp_path)


def test_an_export_to_a_full_disk_is_refused(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = shutil.copytree(FIXTURES / "export-1", tmp_path / "export")
    monkeypatch.setattr(Path, "write_bytes", full)
    assert "disk is full" in refusal(COMMANDS["export-1"], folder)


@pytest.mark.parametrize(
    "name", ["analysis-1", "analysis-2-excursion", "analysis-2-predicted", None]
)
def test_another_analysiss_landscape_is_damage(name, saved, tmp_path):
    other = FIXTURES / str(name)
    if name is None:  # the same frames, cut into other states
        Analysis.load(SAVED).with_states(1).save(other := tmp_path / "other")
    shutil.copy(other / "landscape.npz", saved)
    with pytest.raises(FormatError, match="damaged"):
        Analysis.load(saved)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_it_saves_without_flock_and_names_a_lock_that_is_held(number, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(number, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    analysis = Analysis.load(SAVED)
    analysis.save(tmp_path)
    assert not list(tmp_path.glob(".*"))
    messages = []

    def second_writer(*_):
        with pytest.raises(InputError, match="delete its lock") as refused:
            analysis.save(tmp_path, overwrite=True)
        messages.append(str(refused.value))
        assert any(str(lock) in messages[0] for lock in tmp_path.glob(".pyg_diffgeo.*"))
        raise KeyboardInterrupt

    monkeypatch.setattr("numpy.savez", lambda *_, **__: second_writer())
    with pytest.raises(KeyboardInterrupt):
        analysis.save(tmp_path, overwrite=True)
    assert len(messages) == 1
