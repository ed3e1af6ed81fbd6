"""The figures of a trajectory's report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo.plot._style import ACCENT, COLORS, MUTED, WARM, as_text, figure
from pyg_diffgeo.series.clock import PS_PER_UNIT
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf
from pyg_diffgeo.structure.molecule import residues as residue_labels

if TYPE_CHECKING:
    from pyg_diffgeo.kinetics.model import KineticModel
    from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov
    from pyg_diffgeo.molecules import Analysis
    from pyg_diffgeo.molecules.analysis import Surface, TransitionPath
    from pyg_diffgeo.molecules.ligands.poses import Ligand
    from pyg_diffgeo.molecules.records import Results
    from pyg_diffgeo.structure.motion import Motion

_MAP_POINTS, _TRACE_POINTS = 5000, 4000  # more make the page slow and add nothing to the eye
_PLOTTED_PROCESSES = 5
_PANELS_ACROSS = 5
_MARKED_RUNS = 60
_TRACED_COPIES = 8
_LABEL_PIXELS = 34
_GOLDEN_ANGLE = 2.4


def _clock(dt: float | None, frames: float) -> tuple[float, str]:
    """The length of a frame in a unit that suits so many ``frames``, and that unit."""
    if dt is None:
        return 1.0, "frames"
    for unit in ("ms", "µs", "ns"):
        if frames * dt >= 2 * PS_PER_UNIT[unit]:
            return dt / PS_PER_UNIT[unit], unit
    return dt, "ps"


def free_energy_map(analysis: Analysis, results: Results) -> go.Figure:
    features = analysis.features
    count = len(features["run"])
    rows = np.union1d(np.arange(0, count, -(-count // _MAP_POINTS)), analysis.kept_frames[::2])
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
    for number, structures in enumerate(results.structures):
        x, y = features["map"][analysis.kept_frames[structures[0]]].tolist()
        turn = _GOLDEN_ANGLE * number  # neighbours' labels point different ways
        result.add_annotation(
            x=x,
            y=y,
            ax=-_LABEL_PIXELS * np.sin(turn),
            ay=-_LABEL_PIXELS * np.cos(turn),
            text=f" {number} ",
            font={"color": "white"},
            bgcolor=COLORS[number],
            arrowcolor=COLORS[number],
        )
    if results.kinetics.predicted:
        name = "Predicted slow axis {} (√time)"
    elif results.study.ensemble.lag:
        name = "Slow axis {} (steps of one lag)"
    elif results.study.evidence == "Γ":
        name = "Slow axis {} (standard deviations)"
    else:
        name = "Principal axis {} (no unit)"
    return result.update_layout(xaxis_title=name.format(1), yaxis_title=name.format(2))


def _against_time(
    analysis: Analysis, dt: float | None, traces: list[tuple[np.ndarray, np.ndarray]]
) -> go.Figure:
    """Dots for each pair of values and numbers of colours, with lines between the runs."""
    run = analysis.features["run"]
    size, unit = _clock(dt, len(run))
    rows = np.arange(0, len(run), -(-len(run) // _TRACE_POINTS))
    result = figure([], height=260, xaxis_title=f"Time, run after run ({unit})")
    for values, numbers in traces:
        colors = [MUTED if n < 0 else COLORS[n % len(COLORS)] for n in numbers[rows]]
        marker = {"size": 3, "color": colors}
        result.add_scatter(x=size * rows, y=values[rows], mode="markers", marker=marker)
    starts = size * np.flatnonzero(np.diff(run))
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    line["line"] = {"color": "#dde2e6", "width": 1}
    lines = [line | {"x0": start, "x1": start} for start in starts if len(starts) <= _MARKED_RUNS]
    return result.update_layout(shapes=lines)


def slow_trace(analysis: Analysis, dt: float | None) -> go.Figure:
    features = analysis.features
    result = _against_time(analysis, dt, [(features["reduced"][:, 0], features["state"])])
    return result.update_layout(yaxis_title="Slow axis 1 (steps of one lag)")


def pose_trace(analysis: Analysis, dt: float | None, ligand: Ligand) -> go.Figure:
    poses = analysis.features["pose"][:, ligand.columns[:_TRACED_COPIES]].T
    result = _against_time(analysis, dt, [(pose, pose) for pose in poses])
    ticks = list(range(-1, len(ligand.poses), 1 + len(ligand.poses) // 12))
    return result.update_yaxes(
        title="Pose", tickvals=ticks, ticktext=["none", *ticks[1:]], zeroline=False
    ).update_layout(height=320)


def implied_timescales(kinetics: KineticModel, dt: float | None) -> go.Figure:
    """By lag, with the model's own lag marked, and the region below the lag shaded."""
    scan = kinetics.implied_timescales
    size, unit = _clock(dt, kinetics.timescales[0] / kinetics.dt)
    lags = size * np.array([each.lag for each in scan])
    shade = {"fill": "tozeroy", "fillcolor": "#edf0f2", "mode": "none", "hoverinfo": "skip"}
    result = figure([go.Scatter(x=lags, y=lags, **shade)], height=360)
    for process, color in enumerate(COLORS[:_PLOTTED_PROCESSES]):
        known = [each for each in scan if len(each.timescales) > process]
        times = size * np.array([each.timescales[process] for each in known])
        low, high = size * np.array([each.intervals[process] for each in known]).reshape(-1, 2).T
        bars = {"array": high - times, "arrayminus": times - low, "thickness": 1}
        at = [size * each.lag for each in known]
        result.add_scatter(x=at, y=times, error_y=bars, line_color=color, name=str(process + 1))
    result.add_vline(size * kinetics.lag, line={"color": MUTED, "width": 1, "dash": "dot"})
    result.update_xaxes(title=f"Lag ({unit})", type="log", tickvals=lags)
    return result.update_yaxes(title=f"Implied timescale ({unit})", type="log")


def chapman_kolmogorov(test: ChapmanKolmogorov, dt: float | None) -> go.Figure:
    """One panel for each state."""
    size, unit = _clock(dt, test.lags[-1])
    columns = min(len(test.verdicts), _PANELS_ACROSS)
    rows = -(-len(test.verdicts) // columns)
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
    for state, (predicted, counted) in enumerate(zip(test.predicted, test.counted, strict=True)):
        panel = {"x": size * test.lags, "row": 1 + state // columns, "col": 1 + state % columns}
        low, high = test.counted_intervals[state].T
        bars = {"array": high - counted, "arrayminus": counted - low, "thickness": 1}
        line = {"color": COLORS[state], "dash": "dash"}
        result.add_scatter(y=predicted, mode="lines", line=line, **panel)
        result.add_scatter(
            y=counted, error_y=bars, mode="markers", marker_color=COLORS[state], **panel
        )
    return result.update_yaxes(range=[0, 1.02]).update_annotations(font_size=13)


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


def displacements(molecule: Molecule, sides: list[np.ndarray]) -> go.Figure:
    """How far each residue moves between the two sides ``[2, atoms, 3]`` of each process."""
    curves = [
        go.Scatter(
            y=residue_rmsf(molecule, np.linalg.norm(x[1] - x[0], axis=1)),
            name=f"Process {number}",
            line_color=color,
        )
        for number, (x, color) in enumerate(zip(sides, COLORS, strict=False), 1)
    ]
    axes = {
        "xaxis": _residue_axis(molecule),
        "yaxis": {"title": "Shift (Å)", "rangemode": "tozero"},
    }
    return figure(
        curves, height=320, showlegend=True, legend={"orientation": "h", "y": 1.15}, **axes
    )


def _residue_axis(molecule: Molecule) -> dict[str, Any]:
    labels = [as_text(label) for label in residue_labels(molecule)[1]]
    ticks = np.arange(0, len(labels), -(-len(labels) // 10))
    return {"title": "Residue", "tickvals": ticks, "ticktext": [labels[tick] for tick in ticks]}


def residues(molecule: Molecule, states: list[Motion], held: np.ndarray, units: str) -> go.Figure:
    """Mobility in each state, and the coupling in the first, for the residues of ``held`` atoms."""
    axis = _residue_axis(molecule.take(held))
    shown = np.unique(residue_labels(molecule)[0][held])
    layout = figure([], height=400, showlegend=True, legend={"orientation": "h", "y": 1.12})
    result = make_subplots(1, 2, figure=layout, horizontal_spacing=0.15)
    for number, (moves, color) in enumerate(zip(states, COLORS, strict=False)):
        result.add_scatter(
            y=moves.residue_mobility[shown], name=f"State {number}", line_color=color, row=1, col=1
        )
    bar = {"title": "Coupling<br>(correlation)", "thickness": 12}
    result.add_heatmap(
        z=states[0].coupling[np.ix_(shown, shown)],
        zmin=-1,
        zmax=1,
        colorscale="RdBu_r",
        colorbar=bar,
        row=1,
        col=2,
    )
    result.update_yaxes(title=f"Mobility ({units})", rangemode="tozero", row=1, col=1)
    return result.update_xaxes(axis).update_yaxes(axis, row=1, col=2)


def training(history: list[list[float]]) -> go.Figure:
    steps, losses = zip(*history, strict=True)
    curve = go.Scatter(x=steps, y=losses, mode="lines+markers", line_color=ACCENT)
    return figure([curve], height=300).update_layout(
        xaxis_title="Optimiser steps", yaxis_title="Validation loss (no unit)"
    )
