"""The offline HTML report of an analysis."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pyg_diffgeo._folders import PathLike
from pyg_diffgeo._version import __version__
from pyg_diffgeo.plot._molecule import atom_labels, molecule
from pyg_diffgeo.plot._style import ACCENT, figure

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis

_MAP_POINTS = 5000  # more make the page slow and add nothing to the eye


def report(analysis: Analysis, path: PathLike) -> None:
    """Write an analysis as one HTML page that needs no network."""
    model, features = analysis.model, analysis.features
    assert model.molecule is not None
    structure = features["structure"]
    figures = {
        "map": _map(features, model.info["units"]),
        "molecule": molecule(model.molecule, structure, model.cometric(structure[None])),
        "mobility": _mobility(features, atom_labels(model.molecule), model.info["units"]),
        "training": _training(model.info["validation_loss"]),
    }
    write_page("report.html", path, figures, summary=analysis.summary, info=model.info)


def write_page(template: str, path: PathLike, figures: dict[str, go.Figure], **values: Any) -> None:
    """Fill a template. Plotly's script and the figures are inlined; other values are escaped."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("pyg_diffgeo.plot"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displaylogo": False}}
    drawn = {name: Markup(item.to_html(div_id=name, **options)) for name, item in figures.items()}
    page = pages.get_template(template).render(
        figures=drawn, plotly=Markup(get_plotlyjs()), version=__version__, **values
    )
    Path(path).write_text(page, encoding="utf-8")


def _map(features: dict[str, np.ndarray], units: str) -> go.Figure:
    rows = slice(None, None, -(-len(features["run"]) // _MAP_POINTS))
    low, high = np.quantile(features["mobility"], [0.01, 0.99])
    points = go.Scatter(
        x=features["map"][rows, 0],
        y=features["map"][rows, 1],
        mode="markers",
        marker={
            "size": 4,
            "color": features["mobility"][rows],
            "cmin": low,
            "cmax": high,
            "colorscale": "Viridis",
            "colorbar": {"title": f"Mobility<br>({units})"},
        },
        customdata=np.stack([features["run"][rows], features["frame"][rows]], 1),
        hovertemplate="run %{customdata[0]}, frame %{customdata[1]}<extra></extra>",
    )
    titles = {
        "xaxis_title": "Principal component 1 (Å)",
        "yaxis_title": "Principal component 2 (Å)",
    }
    return figure([points], height=520).update_layout(**titles)


def _mobility(features: dict[str, np.ndarray], labels: list[str], units: str) -> go.Figure:
    bars = go.Bar(y=features["atom_mobility"].mean(0), hovertext=labels, marker_color=ACCENT)
    ticks = np.arange(0, len(labels), -(-len(labels) // 24))
    xaxis = {"title": "Atom", "tickvals": ticks, "ticktext": [labels[tick] for tick in ticks]}
    return figure([bars], height=320, xaxis=xaxis, yaxis={"title": f"Mobility ({units})"})


def _training(history: list[list[float]]) -> go.Figure:
    steps, losses = zip(*history, strict=True)
    curve = go.Scatter(x=steps, y=losses, mode="lines+markers", line_color=ACCENT)
    titles = {"xaxis_title": "Optimiser steps", "yaxis_title": "Validation loss (no unit)"}
    return figure([curve], height=300).update_layout(**titles)
