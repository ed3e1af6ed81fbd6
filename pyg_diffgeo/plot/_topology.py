"""The evidence for Betti numbers: how they change with the resolution, and a barcode."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._style import ACCENT, GREEN, MUTED, WARM, figure

if TYPE_CHECKING:
    from pyg_diffgeo.exterior.topology import Topology

_DEGREES = (("Components", GREEN), ("Loops", ACCENT), ("Voids", WARM))
_MOST_BARS = 15  # of each degree, longest first
_BAR_OVERRUN = 1.5  # a bar that never ends is drawn this factor past the window
_MOST_TICKS = 8


def topology(evidence: Topology) -> go.Figure:
    """The Betti numbers at each resolution, beside the barcode of the chosen one."""
    verdict = "stable" if evidence.stable else "not stable"
    title = f"Betti numbers {evidence.betti}: {verdict}"
    empty = figure([], showlegend=True, height=400, title=title)
    result = make_subplots(1, 2, figure=empty, horizontal_spacing=0.1)
    left = {"row": 1, "col": 1}
    right = {"row": 1, "col": 2}

    landmarks = [str(count) for count in evidence.scales]
    first_row = 0
    for degree, (name, color) in enumerate(_DEGREES):
        numbers = [betti[degree] for betti in evidence.scales.values()]
        marker = {"size": 15 - 4 * degree, "color": color}  # shrinking, so that equal ones show
        result.add_scatter(x=landmarks, y=numbers, name=name, marker=marker, **left)
        bars = _longest_bars(evidence, degree)
        rows = np.repeat(first_row + np.arange(len(bars)), 2).reshape(-1, 2)
        segments = np.stack([bars, rows], 2)
        result.add_trace(_glyphs.lines(segments, color, width=5, showlegend=False), **right)
        first_row += len(bars) + 1
    for level in evidence.window:
        result.add_vline(level, line={"color": MUTED, "dash": "dash"}, **right)

    tick = 1 + max(map(max, evidence.scales.values())) // _MOST_TICKS
    result.update_xaxes(title="Landmarks, from fine to coarse", type="category", **left)
    result.update_yaxes(title="Classes", rangemode="tozero", dtick=tick, **left)
    result.update_xaxes(
        title="Level of overlap", type="log", dtick=1, autorange="reversed", **right
    )
    return result.update_yaxes(visible=False, autorange="reversed", **right)


def _longest_bars(evidence: Topology, degree: int) -> np.ndarray:
    """Rows (birth, death) of the bars that are longest on a logarithmic axis."""
    lowest_level = evidence.window[1] / _BAR_OVERRUN
    bars = evidence.barcode[evidence.barcode[:, 0] == degree, 1:].clip(min=lowest_level)
    birth, death = bars.T
    return bars[np.argsort(death / birth)][: max(_MOST_BARS, evidence.betti[degree])]
