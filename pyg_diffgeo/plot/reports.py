"""HTML reports that open offline: a Jinja template, filled with the figures from ``pages/``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pyg_diffgeo._version import __version__
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.plot.pages import comparison, flex, morph
from pyg_diffgeo.structure.motion import Motion

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.comparing import Comparison
    from pyg_diffgeo.molecules.flex import Flexibility
    from pyg_diffgeo.molecules.morphing import Morph


def report(analysis: Analysis | Flexibility | Morph | Comparison, path: PathLike) -> None:
    """Write an analysis, comparison, flexibility or morph as an HTML page that needs no network."""
    if isinstance(analysis, Motion):  # a flexibility, whose page needs none of the imports below
        _write_page("flex.html", path, flex.figures(analysis), summary=analysis.summary)
        return
    from pyg_diffgeo.molecules.comparing import Comparison
    from pyg_diffgeo.molecules.morphing import Morph
    from pyg_diffgeo.molecules.report import phrases
    from pyg_diffgeo.plot.pages import trajectory

    if isinstance(analysis, Morph):
        _write_page("morph.html", path, morph.figures(analysis), summary=analysis.summary)
        return
    # Of the summary, these pages print only the sentences.
    sentences = {key: analysis.summary[key] for key in ("findings", "warnings")}
    values = {"summary": sentences, "percent": phrases.percent}
    if isinstance(analysis, Comparison):
        figures = comparison.figures(analysis)
        _write_page("comparison.html", path, figures, comparison=analysis, **values)
    else:
        figures = trajectory.figures(analysis)
        _write_page("report.html", path, figures, **values, **trajectory.template_values(analysis))


def cloud_report(summary: dict[str, Any], figures: list[go.Figure], path: PathLike) -> None:
    """Write the page of a point cloud: its summary, and these figures in order."""
    named = {f"figure-{number}": figure for number, figure in enumerate(figures)}
    _write_page("cloud.html", path, named, summary=summary)


def _write_page(
    template: str, path: PathLike, figures: dict[str, go.Figure], **values: Any
) -> None:
    """Fill a template. Plotly's script and the figures are inlined; other values are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pyg_diffgeo.plot"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(template).render(
        figures={name: _as_html(figure, name) for name, figure in figures.items()},
        plotly=Markup(get_plotlyjs()),
        version=__version__,
        **values,
    )
    Path(path).write_text(page, encoding="utf-8")


def _as_html(figure: go.Figure, name: str) -> Markup:
    html = figure.to_html(
        div_id=name,
        full_html=False,
        include_plotlyjs=False,
        auto_play=False,
        config={"displaylogo": False},
    )
    return Markup(html)
