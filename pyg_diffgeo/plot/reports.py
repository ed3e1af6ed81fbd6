"""The offline HTML reports."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pyg_diffgeo._version import __version__
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.plot import _analysis, _comparison, _flex
from pyg_diffgeo.plot._molecule import drawn, movie
from pyg_diffgeo.plot._style import COLORS
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.comparing import Comparison
    from pyg_diffgeo.molecules.flex import Flexibility


def report(analysis: Analysis | Flexibility | Comparison, path: PathLike) -> None:
    """Write an analysis, a comparison or a flexibility as one HTML page that needs no network."""
    if isinstance(analysis, Motion):
        return write_page("flex.html", path, _flex.figures(analysis), summary=analysis.summary)
    from pyg_diffgeo.molecules import comparing, wording
    from pyg_diffgeo.plot import _sketches

    values = {"summary": analysis.summary, "percent": wording.percent}
    if isinstance(analysis, comparing.Comparison):
        return write_page("comparison.html", path, _comparison.figures(analysis), **values)
    summary, molecule = analysis.summary, analysis.molecule
    structures = [*map(analysis.structures, range(len(summary["states"])))]
    values |= {
        "info": analysis.model and analysis.model.info,
        "network": _sketches.network(summary),
        "structures": _sketches.structures(molecule, structures) if molecule else structures,
        "colors": COLORS,
        "passage": partial(wording.passage, summary),
        "timescale": partial(wording.timescale, summary),
    }
    write_page("report.html", path, _figures(analysis), **values)


def _figures(analysis: Analysis) -> dict[str, go.Figure]:
    model, molecule, summary, main = (
        analysis.model,
        analysis.molecule,
        analysis.summary,
        analysis.main_path,
    )
    figures = {"map": _analysis.free_energy_map(analysis)}
    for number, names in enumerate(summary["surfaces"]):
        figures[f"surface-{number}"] = _analysis.surface(analysis.surface(*names))
    if model and model.info.get("pretrained") != "untuned" and model.info.get("validation_loss"):
        figures["training"] = _analysis.training(model.info["validation_loss"])
    if summary["objective"] == "igm":
        figures["trace"] = _analysis.slow_trace(analysis)
    if summary["timescales_frames"] and summary["kinetics"]["chapman_kolmogorov"]:
        figures["checks"] = _analysis.checks(summary)
    if main is not None:
        figures["profile"] = _analysis.profile(main)
    if molecule and main is not None:
        figures["movie"] = movie(molecule, main.frames)
    if molecule and analysis.rmsf is not None:
        figures["rmsf"] = _analysis.rmsf(molecule, analysis.rmsf)
    if molecule and model:
        states = [*map(analysis.motion, range(len(summary["states"])))]
        figures["molecule"] = drawn(molecule, states[0].structure, states[0])
        figures["residues"] = _analysis.residues(molecule, states, model.info["units"])
    return figures


def cloud_report(summary: dict[str, Any], figures: list[go.Figure], path: PathLike) -> None:
    write_page(
        "cloud.html", path, {f"figure-{i}": item for i, item in enumerate(figures)}, summary=summary
    )


def write_page(template: str, path: PathLike, figures: dict[str, go.Figure], **values: Any) -> None:
    """Fill a template. Plotly's script and the figures are inlined; other values are escaped."""
    loader = jinja2.PackageLoader("pyg_diffgeo.plot")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    options: dict[str, Any] = dict.fromkeys(("full_html", "include_plotlyjs", "auto_play"), False)
    options["config"] = {"displaylogo": False}
    drawn = {name: Markup(item.to_html(div_id=name, **options)) for name, item in figures.items()}
    page = pages.get_template(template).render(
        figures=drawn, plotly=Markup(get_plotlyjs()), version=__version__, **values
    )
    Path(path).write_text(page, encoding="utf-8")
