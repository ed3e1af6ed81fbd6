"""The HTML report of an analysis, opened in a browser."""

import dataclasses
import re

from browser import rendered

import pyg_diffgeo as pdg


def test_the_page_draws_offline_and_names_stay_text(analysis, tmp_path):
    molecule = dataclasses.replace(analysis.model.molecule, residue_names=["<b>"] * 10)
    summary = analysis.summary | {"warnings": ["<b>bold</b>.xtc is cut off"]}
    odd = dataclasses.replace(
        analysis, model=analysis.model.for_molecule(molecule), summary=summary
    )
    page = tmp_path / "report.html"
    pdg.plot.report(odd, page)
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=\"http", page.read_text())
    body, console = rendered(page, tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert body.count("js-plotly-plot") == body.count('class="plotly-graph-div') >= 8
    assert "<canvas" in body
    assert "&lt;b&gt;bold&lt;/b&gt;.xtc" in body
    assert ">&lt;b&gt;2</text>" in body
    assert f"{summary['scores']['kernel']['nll']:.2f}" in body


def test_a_report_runs_no_network(analysis, tmp_path, monkeypatch):
    analysis.save(tmp_path)
    loaded = pdg.molecules.Analysis.load(tmp_path)
    monkeypatch.setattr(pdg.learn.LearnedCometric, "cometric", None)
    for number, source in enumerate((analysis, loaded)):
        pdg.plot.report(source, tmp_path / f"{number}.html")
    assert (tmp_path / "0.html").read_bytes() == (tmp_path / "1.html").read_bytes()
