"""What all figures share."""

import html
from typing import Any

import plotly.graph_objects as go

ACCENT, MUTED, WARM = "#1f6f8b", "#9aa5ad", "#d1495b"


def figure(traces: list[Any], **layout: Any) -> go.Figure:
    """A figure in the house style."""
    style = {"template": "plotly_white", "margin": {"l": 60, "r": 20, "t": 40, "b": 50}}
    return go.Figure(traces, style | {"showlegend": False} | layout)


def as_text(value: object) -> str:
    """Plotly reads tags in labels, so names from files are escaped."""
    return html.escape(str(value), quote=False)
