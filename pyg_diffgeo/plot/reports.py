"""The offline HTML reports."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pyg_diffgeo._version import __version__
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.plot import _comparison, _flex
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.comparing import Comparison
    from pyg_diffgeo.molecules.flex import Flexibility
    from pyg_diffgeo.molecules.morphing import Morph


def report(analysis: Analysis | Flexibility | Morph | Comparison, path: PathLike) -> None:
    """Write an analysis, comparison, flexibility or morph as an HTML page that needs no network."""
    if isinstance(analysis, Motion):
        return write_page("flex.html", path, _flex.figures(analysis), summary=analysis.summary)
    from pyg_diffgeo.molecules.comparing import Comparison
    from pyg_diffgeo.molecules.morphing import Morph
    from pyg_diffgeo.molecules.report import phrases
    from pyg_diffgeo.plot import _trajectory_page

    if isinstance(analysis, Morph):
        figures = _flex.morph_figures(analysis)
        return write_page("morph.html", path, figures, summary=analysis.summary)
    # Of the summary, a page prints only the sentences.
    sentences = {key: analysis.summary[key] for key in ("findings", "warnings")}
    values = {"summary": sentences, "percent": phrases.percent}
    if isinstance(analysis, Comparison):
        figures = _comparison.figures(analysis)
        return write_page("comparison.html", path, figures, comparison=analysis, **values)
    figures = _trajectory_page.figures(analysis)
    write_page("report.html", path, figures, **values, **_trajectory_page.values(analysis))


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
