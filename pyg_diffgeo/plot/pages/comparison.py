"""The figures of the page that compares several analyses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._style import COLORS, LEGEND_ABOVE, as_text, error_bars, figure, label_ticks

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.comparing import Comparison

_TITLES = {
    "rmsf_angstrom": "RMSF (Å)",
    "shift_angstrom": "Shift from the first (Å)",
    "backbone_change": "Backbone change (0 to 1)",
    "mean": "Mean",
    "standard_deviation": "Standard deviation",
}
_MEASURED_FROM_FIRST = ("shift_angstrom", "backbone_change")  # so the first has no curve of them
_DOT_SPREAD = 0.25  # the analyses' dots for one state spread over this much of the axis
_RARE_POPULATION = 0.02  # with a rarer state, the axis of populations is logarithmic
_MOST_TICKS = 10


def figures(comparison: Comparison) -> dict[str, go.Figure]:
    """The states' populations, and a figure for each quantity that is compared."""
    names = [as_text(name) for name in comparison.names]
    colors = np.resize(COLORS, len(names))
    named = {"populations": _populations(comparison, names, colors)}
    for quantity in comparison.differences:
        named[quantity] = _differences(comparison, quantity, names, colors)
    return named


def _populations(comparison: Comparison, names: list[str], colors: np.ndarray) -> go.Figure:
    """For each state, a dot with error bars for each analysis."""
    state_count = len(comparison.descriptions)
    dots = []
    for number, percent in enumerate(100 * comparison.populations):
        offset = _DOT_SPREAD * (number / (len(names) - 1) - 0.5)
        intervals = 100 * comparison.population_intervals[number]
        dots.append(
            go.Scatter(
                x=np.arange(state_count) + offset,
                y=percent,
                error_y=error_bars(percent, intervals, thickness=1.5),
                mode="markers",
                marker={"color": colors[number], "size": 9},
                name=names[number],
            )
        )
    has_rare_state = comparison.populations[comparison.populations > 0].min() < _RARE_POPULATION
    return figure(
        dots,
        height=340,
        xaxis={"title": "State", "dtick": 1, "range": [-0.5, state_count - 0.5], "zeroline": False},
        yaxis={"title": "Population (%)", "type": "log" if has_rare_state else "linear"},
        showlegend=True,
        legend=LEGEND_ABOVE,
    )


def _differences(
    comparison: Comparison, quantity: str, names: list[str], colors: np.ndarray
) -> go.Figure:
    """Each analysis's curve of one quantity, over the bands in which it is like the first's."""
    labels = [as_text(label) for label in comparison.labels]
    rows = comparison.differences[quantity]
    others = range(1, len(names))
    if quantity in _MEASURED_FROM_FIRST:
        drawn = others
        baseline = 0 * rows[0]
    else:
        drawn = range(len(names))
        baseline = rows[0]
    curves = [
        go.Scatter(y=rows[n], text=labels, name=names[n], line_color=colors[n]) for n in drawn
    ]
    floor = -np.inf if quantity == "mean" else 0
    bands = [_band(baseline, comparison.margins[quantity][n], floor, colors[n]) for n in others]
    return figure(
        [*bands, *curves],
        height=280,
        xaxis=label_ticks(labels, _MOST_TICKS) | {"zeroline": False},
        yaxis={"title": _TITLES[quantity], "rangemode": "tozero"},
        showlegend=True,
        legend=LEGEND_ABOVE,
    )


def _band(center: np.ndarray, margin: np.ndarray, floor: float, color: str) -> go.Scatter:
    """The range about the first analysis within which another does not differ from it."""
    x = np.arange(len(center))
    low = np.maximum(center - margin, floor)
    return go.Scatter(
        x=np.r_[x, x[::-1]],
        y=np.r_[center + margin, low[::-1]],
        mode="none",
        fill="toself",
        fillcolor=color,
        opacity=0.15,
        showlegend=False,
        hoverinfo="skip",
    )
