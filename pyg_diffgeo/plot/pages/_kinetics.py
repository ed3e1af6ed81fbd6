"""Figures against time: traces of the runs, implied timescales and the Chapman–Kolmogorov test.

``dt`` is the time between frames in ps, or None if that is not known.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo.plot._style import COLORS, MUTED, error_bars, figure, stride
from pyg_diffgeo.series.clock import PS_PER_UNIT

if TYPE_CHECKING:
    from pyg_diffgeo.kinetics.model import KineticModel
    from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.ligands.poses import Ligand

_MOST_TRACE_POINTS = 4000  # more make the page slow and add nothing to the eye
_MOST_RUN_DIVIDERS = 60  # with more runs, no lines are drawn between them
_MOST_LIGAND_COPIES = 8
_MOST_POSE_TICKS = 12
_MOST_PROCESSES = 5
_PANELS_ACROSS = 5


def _time_unit(dt: float | None, frames: float) -> tuple[float, str]:
    """The length of a frame in a unit that suits a span of so many ``frames``, and that unit."""
    if dt is None:
        return 1.0, "frames"
    for unit in ("ms", "µs", "ns"):
        if frames * dt >= 2 * PS_PER_UNIT[unit]:
            return dt / PS_PER_UNIT[unit], unit
    return dt, "ps"


def _against_time(
    analysis: Analysis, dt: float | None, traces: list[tuple[np.ndarray, np.ndarray]]
) -> go.Figure:
    """Dots over all frames, with a line between runs.

    Each trace is the frames' values and their labels. A label picks a colour, and −1 is grey.
    """
    run = analysis.features["run"]
    frame_time, unit = _time_unit(dt, len(run))
    rows = np.arange(0, len(run), stride(len(run), _MOST_TRACE_POINTS))
    result = figure([], height=260, xaxis_title=f"Time, run after run ({unit})")
    for values, labels in traces:
        colors = [MUTED if label < 0 else COLORS[label % len(COLORS)] for label in labels[rows]]
        marker = {"size": 3, "color": colors}
        result.add_scatter(x=frame_time * rows, y=values[rows], mode="markers", marker=marker)
    run_ends = frame_time * np.flatnonzero(np.diff(run))
    dividers = []
    if len(run_ends) <= _MOST_RUN_DIVIDERS:
        vertical = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        style = {"color": "#dde2e6", "width": 1}
        dividers = [vertical | {"line": style, "x0": end, "x1": end} for end in run_ends]
    return result.update_layout(shapes=dividers)


def slow_trace(analysis: Analysis, dt: float | None) -> go.Figure:
    """The slowest coordinate against time, coloured by state."""
    features = analysis.features
    result = _against_time(analysis, dt, [(features["reduced"][:, 0], features["state"])])
    return result.update_layout(yaxis_title="Slow axis 1 (steps of one lag)")


def pose_trace(analysis: Analysis, dt: float | None, ligand: Ligand) -> go.Figure:
    """The pose of each copy of a ligand against time."""
    poses = analysis.features["pose"][:, ligand.columns[:_MOST_LIGAND_COPIES]].T
    result = _against_time(analysis, dt, [(pose, pose) for pose in poses])
    ticks = list(range(-1, len(ligand.poses), 1 + len(ligand.poses) // _MOST_POSE_TICKS))
    result.update_yaxes(title="Pose", tickvals=ticks, ticktext=["none", *ticks[1:]], zeroline=False)
    return result.update_layout(height=320)


def implied_timescales(kinetics: KineticModel, dt: float | None) -> go.Figure:
    """Implied timescales by lag. The model's own lag is marked, and times below the lag shaded."""
    scan = kinetics.implied_timescales
    frame_time, unit = _time_unit(dt, kinetics.timescales[0] / kinetics.dt)
    lags = frame_time * np.array([estimate.lag for estimate in scan])
    below_lag = go.Scatter(
        x=lags, y=lags, fill="tozeroy", fillcolor="#edf0f2", mode="none", hoverinfo="skip"
    )
    result = figure([below_lag], height=360)
    for process, color in enumerate(COLORS[:_MOST_PROCESSES]):
        estimates = [estimate for estimate in scan if len(estimate.timescales) > process]
        times = frame_time * np.array([estimate.timescales[process] for estimate in estimates])
        intervals = frame_time * np.array([estimate.intervals[process] for estimate in estimates])
        result.add_scatter(
            x=[frame_time * estimate.lag for estimate in estimates],
            y=times,
            error_y=error_bars(times, intervals.reshape(-1, 2)),
            line_color=color,
            name=str(process + 1),
        )
    result.add_vline(frame_time * kinetics.lag, line={"color": MUTED, "width": 1, "dash": "dot"})
    result.update_xaxes(title=f"Lag ({unit})", type="log", tickvals=lags)
    return result.update_yaxes(title=f"Implied timescale ({unit})", type="log")


def chapman_kolmogorov(test: ChapmanKolmogorov, dt: float | None) -> go.Figure:
    """A panel for each state: the probability of being in it again, as predicted and as counted."""
    frame_time, unit = _time_unit(dt, test.lags[-1])
    columns = min(len(test.verdicts), _PANELS_ACROSS)
    rows = math.ceil(len(test.verdicts) / columns)
    result = make_subplots(
        rows,
        columns,
        figure=figure([], height=90 + 190 * rows),
        subplot_titles=[f"State {state}: {verdict}" for state, verdict in enumerate(test.verdicts)],
        shared_yaxes=True,
        vertical_spacing=0.3 / rows,
        x_title=f"Time ({unit})",
        y_title="Chance of the same state",
    )
    times = frame_time * test.lags
    for state, (predicted, counted) in enumerate(zip(test.predicted, test.counted, strict=True)):
        panel = {"row": 1 + state // columns, "col": 1 + state % columns}
        line = {"color": COLORS[state], "dash": "dash"}
        result.add_scatter(x=times, y=predicted, mode="lines", line=line, **panel)
        bars = error_bars(counted, test.counted_intervals[state])
        result.add_scatter(
            x=times, y=counted, error_y=bars, mode="markers", marker_color=COLORS[state], **panel
        )
    return result.update_yaxes(range=[0, 1.02]).update_annotations(font_size=13)
