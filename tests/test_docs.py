"""The examples and the manual's code run, and the manual matches the package."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import pyg_diffgeo as pdg
from pyg_diffgeo.learn import fit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {  # with a line that each must print
    "add_a_layer": r"CDCConv first, .* 0\.00",
    "adenylate_kinase": r"The path stays within (0\.\d|1\.[0-3])",
    "calculus": r"curvature: 0\.0",
    "digits": r"bars, RMM +\[0\.",
    "harmonic_forms": r"\(1, 2, 1\)",
    "heat_and_waves": r"totals (0\.\d+), then \1",
    "learned_features": r"CA +0\.",
    "peptide_folding": r"cos ψ: 0\.9",
    "transform_a_dataset": r"\[1, 0, 1\], \[1, 2, 1\]",
    "video": r"IGM +0\.",
}

pytestmark = pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")


@pytest.fixture(autouse=True)
def _short_trainings_in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "default_steps", lambda backbone: 3)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name, monkeypatch, capsys):
    path = ROOT / "examples" / f"{name}.py"
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "argv", [name, *["--steps", "3"] * ("steps=(" in path.read_text())])
    runpy.run_path(str(path))
    assert re.search(EXAMPLES[name], capsys.readouterr().out)


def test_no_example_is_left_out():
    others = {"gallery", "simulate_alanine"}  # a helper, and a script that needs OpenMM
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXAMPLES, *others}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_lead_somewhere(page):
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["reference"](pdg)
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == written, "run `make docs`"
