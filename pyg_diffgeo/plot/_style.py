"""What all figures share."""

import html
from typing import Any

import plotly.graph_objects as go

ACCENT, MUTED, WARM = "#1f6f8b", "#9aa5ad", "#d1495b"
COLORS = (ACCENT, WARM, "#c27a06", "#5b8c2a", "#7b5ea7", "#2a9d8f", "#b5539c", "#6b5b45", "#4361c2",
          "#7d7f1a", "#56616a", "#0f4c5c", "#9a031e", "#8a5a00", "#2f5d1a", "#4b2f7a", "#16695f",
          "#7d2a68", "#3d3327", "#22348a")  # fmt: skip


def figure(traces: list[Any], **layout: Any) -> go.Figure:
    """A figure in the house style."""
    style = {"template": "plotly_white", "margin": {"l": 60, "r": 20, "t": 40, "b": 50}}
    return go.Figure(traces, style | {"showlegend": False} | layout)


def as_text(value: object) -> str:
    """Plotly reads tags in labels, so names from files are escaped."""
    return html.escape(str(value), quote=False)


def playable(result: go.Figure, labels: list[str], prefix: str) -> go.Figure:
    """Add a play button, and a slider over the frames named "0", "1", ..."""
    pace = {"frame": {"duration": 120, "redraw": True}, "mode": "immediate", "fromcurrent": True}
    steps = [
        {"label": label, "method": "animate", "args": [[str(number)], pace]}
        for number, label in enumerate(labels)
    ]
    play = {"label": "Play", "method": "animate", "args": [None, pace]}
    return result.update_layout(
        margin={"b": 115},
        sliders=[{"steps": steps, "x": 0.15, "len": 0.8, "currentvalue": {"prefix": prefix}}],
        updatemenus=[{"type": "buttons", "buttons": [play], "x": 0.12, "y": -0.08}],
    )
