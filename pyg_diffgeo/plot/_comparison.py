"""The figures of a comparison of analyses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._style import COLORS, as_text, figure

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.comparing import Comparison

_TITLES = {
    "rmsf_angstrom": "RMSF (Å)",
    "shift_angstrom": "Shift from the first (Å)",
    "backbone_change": "Backbone change (0 to 1)",
    "mean": "Mean",
    "standard_deviation": "Standard deviation",
}


def figures(comparison: Comparison) -> dict[str, go.Figure]:
    names, states = [*map(as_text, comparison.names)], comparison.descriptions
    colors, dots = np.resize(COLORS, len(names)), []
    for number, shares in enumerate(100 * comparison.populations):
        low, high = 100 * comparison.population_intervals[number].T
        x = np.arange(len(states)) + 0.25 * (number / (len(names) - 1) - 0.5)
        bars = {"array": high - shares, "arrayminus": shares - low, "thickness": 1.5}
        marker = {"color": colors[number], "size": 9}
        dots.append(
            go.Scatter(
                x=x, y=shares, error_y=bars, mode="markers", marker=marker, name=names[number]
            )
        )
    shared = {"showlegend": True, "legend": {"orientation": "h", "y": 1.15}}
    wide = comparison.populations[comparison.populations > 0].min() < 0.02
    axes = {
        "xaxis": {
            "title": "State",
            "dtick": 1,
            "range": [-0.5, len(states) - 0.5],
            "zeroline": False,
        }
    }
    axes["yaxis"] = {"title": "Population (%)", "type": "log" if wide else "linear"}
    result = {"populations": figure(dots, height=340, **axes, **shared)}
    labels = [*map(as_text, comparison.labels)]
    ticks = np.arange(0, len(labels), -(-len(labels) // 10))
    axis = {"tickvals": ticks, "ticktext": [labels[tick] for tick in ticks], "zeroline": False}
    for kind, rows in comparison.differences.items():
        first = int(kind in ("shift_angstrom", "backbone_change"))
        curves = [
            go.Scatter(y=rows[n], text=labels, name=names[n], line_color=colors[n])
            for n in range(first, len(names))
        ]
        baseline = 0 * rows[0] if first else rows[0]
        least = -np.inf if kind == "mean" else 0
        bands = [
            _band(baseline, comparison.margins[kind][n], least, colors[n])
            for n in range(1, len(names))
        ]
        result[kind] = figure(
            [*bands, *curves],
            height=280,
            xaxis=axis,
            yaxis={"title": _TITLES[kind], "rangemode": "tozero"},
            **shared,
        )
    return result


def _band(center: np.ndarray, margin: np.ndarray, least: float, color: str) -> go.Scatter:
    """The range about the first analysis within which another does not differ from it."""
    x = np.arange(len(center))
    low = np.maximum(center - margin, least)
    outline = {"x": np.r_[x, x[::-1]], "y": np.r_[center + margin, low[::-1]], "mode": "none"}
    style = {"fill": "toself", "fillcolor": color, "opacity": 0.15}
    return go.Scatter(**outline, **style, showlegend=False, hoverinfo="skip")
