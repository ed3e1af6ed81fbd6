"""The examples and the manual's code run, and the manual matches the package."""

import pkgutil
import re
import runpy
import sys
from pathlib import Path

import pytest
import released

import pyg_diffgeo as pdg
from pyg_diffgeo.learn.training import defaults

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {  # optimiser steps, a line that each must print, and the range of its number
    "add_a_layer": (0, r"CDCConv first, .* is (.*)", 0, 0.005),
    "adenylate_kinase": (3, r"The path stays within (\S+)", 0, 1.35),
    "calculus": (0, r"curvature: (.*)", 0, 0.1),
    "classify_shapes": (60, r"finer shapes: (.*)", 7, 8),
    "digits": (60, r"bars, RMM +\[(\S+)", 0.5, 1),  # 16 random directions capture 0.06
    "harmonic_forms": (0, r"\(1, (\d+), 1\)", 2, 2),
    "heat_and_waves": (0, r"totals (\S+), then \1", 0.25, 0.35),  # the bump's integral is 0.31
    "learned_features": (0, r"CB +(\S+)", 0.03, 0.05),  # 0.039 in the public runs of md/ala2
    "learned_pde": (60, r"unseen torus: (.*)", 0, 0.3),
    "peptide_folding": (3, r"cos ψ: (.*)", 0.9, 1),
    "segment_bodies": (150, r"right label: (.*)", 0.9, 1),  # the ball alone is 0.77 of the faces
    "slow_coordinates": (0, r"Γ and time, .* (\S+)\]", 0.6, 1.2),  # ψ alone gives 0.8
    "transform_a_dataset": (0, r"\[1, 0, 1\], \[1, (\d+), 1\]", 2, 2),
    "video": (60, r"IGM +(.*)", 0.5, 1),
}

pytestmark = pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")


@pytest.fixture(autouse=True)
def _short_trainings_in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "default_steps", lambda *_: 3)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name, monkeypatch, capsys):
    path = ROOT / "examples" / f"{name}.py"
    monkeypatch.syspath_prepend(path.parent)
    steps, line, least, most = EXAMPLES[name]
    monkeypatch.setattr(sys, "argv", [name, "--steps", str(steps)] if steps else [name])
    runpy.run_path(str(path), run_name="__main__")
    assert least <= float(re.search(line, capsys.readouterr().out)[1]) <= most


def test_no_example_is_left_out():
    others = {"gallery", "closed_loop"}  # a helper, and one that needs OpenMM
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXAMPLES, *others}


def check_what_the_loops_learned(names):
    normals = pdg.datasets.sphere(100, seed=99).pos
    planes = pdg.Cometric(names["network"](normals)[:, :9].view(-1, 3, 3)).tangents(2)
    assert (normals[:, None] @ planes).norm(dim=2).mean() < 0.2
    assert names["auxiliary"] < -2.5  # it starts above that


def check_the_layer_tutorial(names):
    assert names["accuracy"]["CDCConv"] > max(names["accuracy"]["GCNConv"], 0.8)


def without_numbers(text):
    """The words of a printed text. Its numbers may differ a little between machines."""
    return re.sub(r"[\d.]+", "", text).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_runs_and_links_lead_somewhere(page, capsys):
    text = page.read_text(encoding="utf-8")
    names = {}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.DOTALL):
        exec(code, names)
        printed = capsys.readouterr().out
        if shown and page.parent.name == "tutorials":
            assert without_numbers(printed) == without_numbers(shown)
    if page.name == "own-loop.md":
        check_what_the_loops_learned(names)
    if page.name == "layer.md":
        check_the_layer_tutorial(names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/api").glob("*.md"))
    documented = [pkgutil.resolve_name(name) for name in re.findall(r"^::: (\S+)", pages, re.M)]
    public = released.exported() | released.results()
    assert [name for name, item in public.items() if item not in documented] == []
