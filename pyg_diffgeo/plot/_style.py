"""The colours, layout and controls that all figures share."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go

ACCENT = "#1f6f8b"
WARM = "#d1495b"
GREEN = "#5b8c2a"
MUTED = "#9aa5ad"
INK = "#20262b"
# For numbered things, such as states and slow processes.
COLORS = (ACCENT, WARM, "#c27a06", GREEN, "#7b5ea7", "#2a9d8f", "#b5539c", "#6b5b45", "#4361c2",
          "#7d7f1a", "#56616a", "#0f4c5c", "#9a031e", "#8a5a00", "#2f5d1a", "#4b2f7a", "#16695f",
          "#7d2a68", "#3d3327", "#22348a")  # fmt: skip
LEGEND_ABOVE = {"orientation": "h", "y": 1.15}

_FRAME_MILLISECONDS = 120


def figure(traces: list[Any], **layout: Any) -> go.Figure:
    """A figure with the shared layout, which ``layout`` adds to or overrides."""
    defaults = {
        "template": "plotly_white",
        "margin": {"l": 60, "r": 20, "t": 40, "b": 50},
        "showlegend": False,
    }
    return go.Figure(traces, defaults | layout)


def as_text(value: object) -> str:
    """Escape a label. Plotly reads tags in labels, and names from files may hold them."""
    return html.escape(str(value), quote=False)


def stride(count: int, most: int) -> int:
    """The least step that takes at most ``most`` of ``count`` items."""
    return -(-count // most)


def label_ticks(labels: list[str], most: int) -> dict[str, Any]:
    """The options of an axis over numbered items, on which up to ``most`` show their labels."""
    ticks = np.arange(0, len(labels), stride(len(labels), most))
    return {"tickvals": ticks, "ticktext": [labels[tick] for tick in ticks]}


def error_bars(values: np.ndarray, intervals: np.ndarray, thickness: float = 1) -> dict[str, Any]:
    """A trace's ``error_y``, for values ``[n]`` with intervals ``[n, 2]``."""
    low, high = intervals.T
    return {"array": high - values, "arrayminus": values - low, "thickness": thickness}


def xyz(values: Any) -> dict[str, Any]:
    """Three values as Plotly takes a vector, or the coordinates of a trace."""
    return dict(zip("xyz", values, strict=True))


def with_player(animated: go.Figure, labels: list[str], prefix: str) -> go.Figure:
    """Add a play button, and a slider over the frames named "0", "1", ..."""
    pace = {
        "frame": {"duration": _FRAME_MILLISECONDS, "redraw": True},
        "mode": "immediate",
        "fromcurrent": True,
    }
    steps = [
        {"label": label, "method": "animate", "args": [[str(number)], pace]}
        for number, label in enumerate(labels)
    ]
    play = {"label": "Play", "method": "animate", "args": [None, pace]}
    return animated.update_layout(
        margin={"b": 115},
        sliders=[{"steps": steps, "x": 0.15, "len": 0.8, "currentvalue": {"prefix": prefix}}],
        updatemenus=[{"type": "buttons", "buttons": [play], "x": 0.12, "y": -0.08}],
    )
