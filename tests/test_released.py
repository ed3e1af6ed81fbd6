"""The two promises: released programs keep working, and what they stored still opens."""

import dataclasses
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import released
import torch

import pyg_diffgeo as pdg

FIXTURES = Path(__file__).parent / "fixtures"
WITH_MODELS = [*sorted(FIXTURES.glob("model-*/")), FIXTURES / "analysis-1"]
RELEASES = {path.stem: json.loads(path.read_text()) for path in FIXTURES.glob("api-*.json")}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)


def accepts(new, old):
    """Whether each call that fits ``old`` means the same to ``new``."""

    def same(now, before):
        return before in (star + text for text in (now, now.split("=")[0]) for star in ("", "*"))

    placed = [before for before in old if before[0] != "*"]
    kept = {now for now in new for before in old if same(now, before)}
    return (
        len(kept) == len(old)
        and all(map(same, new, placed))
        and all("=" in now for now in set(new) - kept)
    )


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b=1 *c=2", True),
        ("a=0 b=1 d=3 c=2", True),
        ("a b=2 *c=2", False),
        ("a b=1", False),
        ("a *b=1 *c=2", False),
        ("a d=3 b=1 *c=2", False),
        ("a b=1 *c=2 *d", False),
        ("x b=1 *c=2", False),
    ],
)
def test_what_counts_as_a_break(new, fits):
    assert accepts(new.split(), ["a", "b=1", "*c=2"]) == fits


@each_release
def test_names_and_signatures(release):
    now = released.calls()
    assert set(release["calls"]) - set(now) == set()
    changed = {name: (old, now[name]) for name, old in release["calls"].items() if old is not None}
    assert {name: pair for name, pair in changed.items() if not accepts(*pair[::-1])} == {}


@each_release
def test_import_paths(release):
    items = released.exported()
    for name, module in release["homes"].items():
        assert getattr(importlib.import_module(module), name.split(".")[-1]) is items[name]


@each_release
def test_command_line_flags(release):
    now = released.commands()
    for command, flags in release["commands"].items():
        if command == "demo":  # how long the demo trains is ours to choose
            flags = flags | {"--steps": flags["--steps"] | {"default": "None"}}
        assert {flag: now[command].get(flag) for flag in flags} == flags
        assert not any(p["required"] for flag, p in now[command].items() if flag not in flags)


def test_a_cometric_is_still_made_of_its_parts():
    factor = torch.randn(4, 2, 5)
    floor = torch.rand(4)
    gamma = dataclasses.replace(pdg.Cometric(factor), floor=floor)
    assert (gamma.factor, gamma.floor, gamma.blocks, gamma.null) == (factor, floor, None, None)
    exact = factor.mT @ factor + floor[:, None, None] * torch.eye(5)
    torch.testing.assert_close(gamma.dense(), exact)


@pytest.mark.parametrize("folder", WITH_MODELS, ids=lambda path: path.name)
def test_each_format_gives_the_same_gamma(folder, tmp_path):
    stored = np.load(FIXTURES / f"gamma-{folder.name.split('-')[1]}.npz")
    pdg.load(folder).save(tmp_path)
    for model in map(pdg.load, (folder, tmp_path)):
        gamma = model.cometric(stored[f"{folder.name} x"])
        exact = stored[f"{folder.name} gamma"]
        np.testing.assert_allclose(gamma.dense(), exact, atol=1e-4 * abs(exact).max())


def test_an_analysis_of_format_1_opens_whole(tmp_path):
    folder = FIXTURES / "analysis-1"
    pdg.molecules.Analysis.load(folder).save(tmp_path)
    stored = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    for analysis in map(pdg.molecules.Analysis.load, (folder, tmp_path)):
        for key, value in stored.items():
            assert re.match("format|written", key) or analysis.summary[key] == value
        for name, array in np.load(folder / "features.npz").items():
            np.testing.assert_array_equal(analysis.features[name], array)
        motion = np.load(folder / "motion.npz")
        np.testing.assert_allclose(
            analysis.motion(1).coupling, motion["state_coupling"][1], atol=1e-4
        )
        frames = np.load(folder / "landscape.npz")["path_frames"]
        np.testing.assert_array_equal(analysis.main_path.frames, frames)


@pytest.mark.parametrize("name", ["analysis-2-excursion", "analysis-2-predicted"])
def test_other_kinds_of_format_2_open_whole(name, tmp_path):
    folder = FIXTURES / name
    pdg.molecules.Analysis.load(folder).save(tmp_path)
    stored = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    for analysis in map(pdg.molecules.Analysis.load, (folder, tmp_path)):
        for key, value in stored.items():
            assert re.match("format|written|files", key) or analysis.summary[key] == value
        kinetics = analysis.kinetics
        assert kinetics.timescales.tolist() == stored["predicted_timescales_ps"]
        assert kinetics.populations == pytest.approx([s["population"] for s in stored["states"]])
        assert (kinetics.mfpt.tolist() if kinetics.has_rates else []) == stored["mfpt_ps"]
        np.testing.assert_array_equal(kinetics.assignments[0], analysis.features["state"])
        pdg.plot.report(analysis, tmp_path / "report.html")
        assert stored["findings"][1] in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_visit_that_format_2_set_aside_becomes_a_state_when_it_is_cut_again():
    analysis = pdg.molecules.Analysis.load(FIXTURES / "analysis-2-excursion").with_states()
    state = analysis.features["state"]
    assert not set(state[1000:1100]) & set(np.delete(state, np.s_[1000:1100]))
    sentences = analysis.summary["findings"] + analysis.summary["warnings"]
    assert not [text for text in sentences if "set aside" in text]


def test_an_analysis_of_format_2_opens_whole(tmp_path):
    folder = FIXTURES / "analysis-2"
    pdg.molecules.Analysis.load(folder).save(tmp_path)
    stored = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    for analysis in map(pdg.molecules.Analysis.load, (folder, tmp_path)):
        for key, value in stored.items():
            assert re.match("format|written|files", key) or analysis.summary[key] == value
        for name, array in np.load(folder / "features.npz").items():
            np.testing.assert_array_equal(analysis.features[name], array)
        assert analysis.network()[0][1]["mfpt"] == stored["mfpt_ps"][0][1]
        assert analysis.kinetics.timescales.tolist() == stored["timescales_ps"]
        assert analysis.pathways(0, 1)[0].share == pytest.approx(1)
        np.testing.assert_allclose(
            analysis.with_states(2).summary["mfpt_ps"], stored["mfpt_ps"], 0.05
        )
        np.testing.assert_array_equal(analysis.rmsf, np.load(folder / "landscape.npz")["rmsf"])
