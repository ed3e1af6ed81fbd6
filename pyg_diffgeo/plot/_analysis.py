"""The figures of a trajectory's report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo.plot._style import ACCENT, COLORS, MUTED, WARM, as_text, figure
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf
from pyg_diffgeo.structure.molecule import residues as residue_labels

if TYPE_CHECKING:
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.analysis import Surface, TransitionPath
    from pyg_diffgeo.structure.motion import Motion

_MAP_POINTS, _TRACE_POINTS = 5000, 4000  # more make the page slow and add nothing to the eye
_PLOTTED_PROCESSES = 5


def _clock(summary: dict[str, Any]) -> tuple[float, str]:
    """The length of a frame, and its unit."""
    dt = summary["dt_ps"]
    return (1.0, "frames") if dt is None else (dt, "ps") if dt < 100 else (dt / 1000, "ns")


def free_energy_map(analysis: Analysis) -> go.Figure:
    features, summary = analysis.features, analysis.summary
    even = np.arange(0, summary["frames"], -(-summary["frames"] // _MAP_POINTS))
    rows = np.union1d(even, analysis.kept_frames[::2])
    rows = rows[np.argsort(-features["free_energy"][rows])]
    scale = {"colorscale": "Viridis", "colorbar": {"title": "Free energy<br>(kT)"}}
    marker = {"size": 4, "color": features["free_energy"][rows], **scale}
    frames = np.stack([features["run"][rows], features["frame"][rows]], 1)
    x, y = features["map"][rows].T
    hover = "run %{customdata[0]}, frame %{customdata[1]}<extra></extra>"
    dots = go.Scatter(x=x, y=y, mode="markers", marker=marker, customdata=frames)
    result = figure([dots.update(hovertemplate=hover)], height=520)
    if analysis.main_path is not None:
        x, y = analysis.main_path.map.T
        result.add_scatter(
            x=x, y=y, mode="lines", line={"color": WARM, "width": 4}, hoverinfo="skip"
        )
    for number, state in enumerate(summary["states"]):
        x, y = features["map"][analysis.kept_frames[state["sample"]]].tolist()
        result.add_annotation(x=x, y=y, text=f"State {number}", bgcolor="white", arrowcolor="white")
    name = (
        "Slow axis {} (steps of one lag)"
        if summary["objective"] == "igm"
        else "Principal axis {} (no unit)"
    )
    name = "Predicted slow axis {} (√time)" if summary["prediction"] else name
    return result.update_layout(xaxis_title=name.format(1), yaxis_title=name.format(2))


def slow_trace(analysis: Analysis) -> go.Figure:
    (size, unit), features = _clock(analysis.summary), analysis.features
    rows = np.arange(0, len(features["run"]), -(-len(features["run"]) // _TRACE_POINTS))
    marker = {"size": 3, "color": [COLORS[state] for state in features["state"][rows]]}
    dots = go.Scatter(x=size * rows, y=features["slow"][rows, 0], mode="markers", marker=marker)
    result = figure([dots], height=260)
    for start in np.flatnonzero(np.diff(features["run"]))[:40]:
        result.add_vline(size * start, line={"color": MUTED, "width": 1})
    return result.update_layout(
        xaxis_title=f"Time, run after run ({unit})", yaxis_title="Slowest coordinate (no unit)"
    )


def checks(summary: dict[str, Any]) -> go.Figure:
    """Implied timescales by lag, and the Chapman–Kolmogorov check."""
    (size, unit), kinetics = _clock(summary), summary["kinetics"]
    result = make_subplots(1, 2, figure=figure([], height=360), horizontal_spacing=0.13)
    for process, color in enumerate(COLORS[:_PLOTTED_PROCESSES]):
        found = [entry for entry in kinetics["scan"] if len(entry["timescales_frames"]) > process]
        times = size * np.array([entry["timescales_frames"][process] for entry in found])
        bounds = np.array([entry["intervals_frames"][process] for entry in found])
        low, high = size * bounds.reshape(-1, 2).T
        bars = {"array": high - times, "arrayminus": times - low, "thickness": 1}
        at = [size * entry["lag_frames"] for entry in found]
        result.add_scatter(x=at, y=times, error_y=bars, line_color=color, row=1, col=1)
    tried = [size * entry["lag_frames"] for entry in kinetics["scan"]]
    check = kinetics["chapman_kolmogorov"]
    lags = size * np.array(check["lag_frames"])
    for state, (predicted, counted) in enumerate(
        zip(check["predicted"], check["counted"], strict=True)
    ):
        spans = check["counted_intervals"][state] if "passed" in check else np.c_[counted, counted]
        color, (low, high) = COLORS[state], np.array(spans).T
        bars = {"array": high - counted, "arrayminus": counted - low, "thickness": 1}
        result.add_scatter(
            x=lags, y=predicted, mode="lines", line={"color": color, "dash": "dash"}, row=1, col=2
        )
        result.add_scatter(
            x=lags,
            y=counted,
            error_y=bars,
            mode="markers",
            marker={"color": color, "size": 8},
            row=1,
            col=2,
        )
    result.update_xaxes(title=f"Lag ({unit})", type="log", tickvals=tried, row=1, col=1)
    result.update_yaxes(title=f"Implied timescale ({unit})", rangemode="tozero", row=1, col=1)
    result.update_xaxes(title=f"Time ({unit})", row=1, col=2)
    return result.update_yaxes(title="Chance of the same state", range=[0, 1.02], row=1, col=2)


def profile(path: TransitionPath) -> go.Figure:
    result = figure([go.Scatter(y=path.free_energy, line_color=ACCENT)], height=300)
    if path.committor is not None:
        result.add_scatter(y=path.committor, line_color=WARM, yaxis="y2")
    top, height = int(path.free_energy.argmax()), path.free_energy.max()
    result.add_annotation(
        x=top,
        y=height,
        text=f"{'≥ ' * path.lower_bound}{height:.1f} kT",
        showarrow=False,
        yshift=12,
    )
    left = {"title": "Free energy (kT)", "color": ACCENT}
    right = {"title": "Committor (probability)", "color": WARM, "overlaying": "y", "side": "right"}
    ticks = {"showgrid": False, "tickmode": "linear", "dtick": 0.25}
    return result.update_layout(xaxis_title="Step along the path", yaxis=left, yaxis2=right | ticks)


def surface(found: Surface) -> go.Figure:
    titles = {
        f"{axis}axis_title": as_text(name) for axis, name in zip("xy", found.names, strict=False)
    }
    if len(found.names) == 1:
        curve = go.Scatter(x=found.centers[0], y=found.free_energy, line_color=ACCENT)
        return figure([curve], height=300).update_layout(yaxis_title="Free energy (kT)", **titles)
    scale = {"colorscale": "Viridis", "colorbar": {"title": "Free energy<br>(kT)"}}
    cells = go.Heatmap(x=found.centers[0], y=found.centers[1], z=found.free_energy.T, **scale)
    return figure([cells], height=480).update_layout(**titles)


def rmsf(molecule: Molecule, values: np.ndarray) -> go.Figure:
    curve = go.Scatter(y=residue_rmsf(molecule, values), line_color=ACCENT)
    return figure(
        [curve],
        height=280,
        xaxis=_residue_axis(molecule),
        yaxis={"title": "RMSF (Å)", "rangemode": "tozero"},
    )


def _residue_axis(molecule: Molecule) -> dict[str, Any]:
    labels = [as_text(label) for label in residue_labels(molecule)[1]]
    ticks = np.arange(0, len(labels), -(-len(labels) // 10))
    return {"title": "Residue", "tickvals": ticks, "ticktext": [labels[tick] for tick in ticks]}


def residues(molecule: Molecule, states: list[Motion], units: str) -> go.Figure:
    """Mobility in each state, and the coupling in the first."""
    axis = _residue_axis(molecule)
    layout = figure([], height=400, showlegend=True, legend={"orientation": "h", "y": 1.12})
    result = make_subplots(1, 2, figure=layout, horizontal_spacing=0.15)
    for number, (moves, color) in enumerate(zip(states, COLORS, strict=False)):
        result.add_scatter(
            y=moves.residue_mobility, name=f"State {number}", line_color=color, row=1, col=1
        )
    bar = {"title": "Coupling<br>(correlation)", "thickness": 12}
    result.add_heatmap(
        z=states[0].coupling, zmin=-1, zmax=1, colorscale="RdBu_r", colorbar=bar, row=1, col=2
    )
    result.update_yaxes(title=f"Mobility ({units})", rangemode="tozero", row=1, col=1)
    return result.update_xaxes(axis).update_yaxes(axis, row=1, col=2)


def training(history: list[list[float]]) -> go.Figure:
    steps, losses = zip(*history, strict=True)
    curve = go.Scatter(x=steps, y=losses, mode="lines+markers", line_color=ACCENT)
    return figure([curve], height=300).update_layout(
        xaxis_title="Optimiser steps", yaxis_title="Validation loss (no unit)"
    )
