"""Figures of free energy, in kT: on the map of frames, along a path, and over coordinates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._style import ACCENT, COLORS, WARM, as_text, figure, stride

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.analysis import Surface, TransitionPath
    from pyg_diffgeo.molecules.records import Results

_MOST_MAP_POINTS = 5000  # more make the page slow and add nothing to the eye
_LABEL_PIXELS = 34  # from a state's point to its label
_GOLDEN_ANGLE = 2.4  # between the labels of successive states, so that they point different ways
_COLOR_SCALE = {"colorscale": "Viridis", "colorbar": {"title": "Free energy<br>(kT)"}}


def frame_map(analysis: Analysis, results: Results) -> go.Figure:
    """The frames on two axes, coloured by free energy, with the states and the main path."""
    features = analysis.features
    count = len(features["run"])
    sample = np.arange(0, count, stride(count, _MOST_MAP_POINTS))
    rows = np.union1d(sample, analysis.kept_frames[::2])
    rows = rows[np.argsort(-features["free_energy"][rows])]  # the lowest are drawn on top
    x, y = features["map"][rows].T
    dots = go.Scatter(
        x=x,
        y=y,
        mode="markers",
        marker={"size": 4, "color": features["free_energy"][rows], **_COLOR_SCALE},
        customdata=np.stack([features["run"][rows], features["frame"][rows]], 1),
        hovertemplate="run %{customdata[0]}, frame %{customdata[1]}<extra></extra>",
    )
    result = figure([dots], height=520)
    if analysis.main_path is not None:
        x, y = analysis.main_path.map.T
        line = {"color": WARM, "width": 4}
        result.add_scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip")
    for state, structures in enumerate(results.structures):
        x, y = features["map"][analysis.kept_frames[structures[0]]].tolist()
        angle = _GOLDEN_ANGLE * state
        result.add_annotation(
            x=x,
            y=y,
            ax=-_LABEL_PIXELS * np.sin(angle),
            ay=-_LABEL_PIXELS * np.cos(angle),
            text=f" {state} ",
            font={"color": "white"},
            bgcolor=COLORS[state],
            arrowcolor=COLORS[state],
        )
    return result.update_layout(
        xaxis_title=_map_axis_title(results, 1), yaxis_title=_map_axis_title(results, 2)
    )


def _map_axis_title(results: Results, axis: int) -> str:
    if results.kinetics.predicted:
        return f"Predicted slow axis {axis} (√time)"
    if results.study.ensemble.lag:
        return f"Slow axis {axis} (steps of one lag)"
    if results.study.evidence == "Γ":
        return f"Slow axis {axis} (standard deviations)"
    return f"Principal axis {axis} (no unit)"


def along_path(path: TransitionPath) -> go.Figure:
    """The free energy along a transition path, with its barrier's height, and the committor."""
    result = figure([go.Scatter(y=path.free_energy, line_color=ACCENT)], height=300)
    if path.committor is not None:
        result.add_scatter(y=path.committor, line_color=WARM, yaxis="y2")
    barrier = path.free_energy.max()
    prefix = "≥ " if path.lower_bound else ""
    result.add_annotation(
        x=int(path.free_energy.argmax()),
        y=barrier,
        text=f"{prefix}{barrier:.1f} kT",
        showarrow=False,
        yshift=12,
    )
    return result.update_layout(
        xaxis_title="Step along the path",
        yaxis={"title": "Free energy (kT)", "color": ACCENT},
        yaxis2={
            "title": "Committor (probability)",
            "color": WARM,
            "overlaying": "y",
            "side": "right",
            "showgrid": False,
            "tickmode": "linear",
            "dtick": 0.25,
        },
    )


def over_coordinates(surface: Surface) -> go.Figure:
    """A free-energy surface: a curve over one coordinate, or a heat map over two."""
    names = [as_text(name) for name in surface.names]
    if len(names) == 1:
        curve = go.Scatter(x=surface.centers[0], y=surface.free_energy, line_color=ACCENT)
        result = figure([curve], height=300)
        return result.update_layout(yaxis_title="Free energy (kT)", xaxis_title=names[0])
    cells = go.Heatmap(
        x=surface.centers[0], y=surface.centers[1], z=surface.free_energy.T, **_COLOR_SCALE
    )
    return figure([cells], height=480).update_layout(xaxis_title=names[0], yaxis_title=names[1])
