"""Forms, and the evidence for Betti numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.plot import _fields, _glyphs
from pyg_diffgeo.plot._style import ACCENT, MUTED, WARM, figure

if TYPE_CHECKING:
    from pyg_diffgeo.exterior import Form
    from pyg_diffgeo.exterior.topology import Topology

_DEGREES = (("Components", "#5b8c2a"), ("Loops", ACCENT), ("Voids", WARM))
_MOST_BARS = 15  # of each degree, longest first


def form(pos: Array, a: Form, *, count: int = 300, title: str | None = None) -> go.Figure:
    """A 1-form as arrows, and a 2-form as turning arrows on its density; colour is the norm."""
    if a.degree == 0:
        return _fields.scalar(pos, a.dense(), title=title)
    if a.degree == 1:
        return _fields.vectors(pos, a.sharp(), color=a.norm(), count=count, title=title)
    if a.degree > 2:
        raise InputError("Only forms of degree 0, 1 and 2 can be drawn. Draw a.norm() instead.")
    canvas = _fields.Canvas(pos)
    sites, spacing = canvas.sites(count)
    dense = canvas.array(a.dense(), "The form", canvas.count, canvas.dim, canvas.dim)
    planes = canvas.axes.T @ dense[sites] @ canvas.axes
    axes, sizes, _ = np.linalg.svd(planes)
    first = axes[..., 0]
    second = np.einsum("na,nab->nb", first, planes) / sizes[:, :1].clip(min=1e-30)
    radius = 0.36 * spacing * np.sqrt(sizes[:, 0] / (np.quantile(sizes[:, 0], 0.95) or 1))
    angle = np.r_[np.linspace(0, 5.2, 14), 4.6, 5.2, 4.7]  # most of a circle, and two barbs
    reach = radius[:, None, None] * np.r_[np.ones(14), 1.35, 1, 0.6][:, None]
    turn = np.cos(angle)[:, None] * first[:, None] + np.sin(angle)[:, None] * second[:, None]
    arrows = _glyphs.lines(canvas.points[sites, None] + reach * turn, _fields.INK, 2.5)
    norm = a.norm().detach().cpu().numpy()
    return canvas.figure(
        [canvas.dots(norm, limits=np.array([0, 1.3 * norm.max()]), pale=True), arrows], title
    )


def topology(evidence: Topology) -> go.Figure:
    """The Betti numbers at each resolution, beside the barcode of the chosen one."""
    verdict = "stable" if evidence.stable else "not stable"
    result = figure(
        [], showlegend=True, height=400, title=f"Betti numbers {evidence.betti}: {verdict}"
    )
    result = make_subplots(1, 2, figure=result, horizontal_spacing=0.1)
    counts, place, floor = list(evidence.scales), 0, evidence.window[1] / 1.5
    for degree, (name, color) in enumerate(_DEGREES):
        numbers = [betti[degree] for betti in evidence.scales.values()]
        marker = {"size": 15 - 4 * degree, "color": color}
        result.add_scatter(
            x=list(map(str, counts)), y=numbers, name=name, marker=marker, row=1, col=1
        )
        bars = evidence.barcode[evidence.barcode[:, 0] == degree, 1:].clip(min=floor)
        bars = bars[np.argsort(bars[:, 1] / bars[:, 0])][: max(_MOST_BARS, evidence.betti[degree])]
        rows = np.repeat(place + np.arange(len(bars)), 2).reshape(-1, 2)
        result.add_trace(_glyphs.lines(np.stack([bars, rows], 2), color, 5, showlegend=False), 1, 2)
        place += len(bars) + 1
    for level in evidence.window:
        result.add_vline(level, line={"color": MUTED, "dash": "dash"}, row=1, col=2)
    result.update_xaxes(title="Landmarks, from fine to coarse", type="category", row=1, col=1)
    tick = 1 + max(map(max, evidence.scales.values())) // 8
    result.update_yaxes(title="Classes", rangemode="tozero", dtick=tick, row=1, col=1)
    result.update_xaxes(
        title="Level of overlap", type="log", dtick=1, autorange="reversed", row=1, col=2
    )
    return result.update_yaxes(visible=False, autorange="reversed", row=1, col=2)
