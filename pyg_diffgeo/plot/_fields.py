"""Functions, vector fields, cometrics, curves and solutions drawn on a point cloud."""

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._canvas import Canvas, as_array
from pyg_diffgeo.plot._style import ACCENT, INK, with_player

# The glyph at a high quantile of size is drawn at a set share of the glyphs' spacing.
_ARROW_QUANTILE = 0.95
_ARROW_LENGTH = 1.1
_ELLIPSE_QUANTILE = 0.9
_ELLIPSE_RADIUS = 0.45


def scalar(pos: Array, f: Array, *, title: str | None = None) -> go.Figure:
    """A function ``[N]`` as colours on the points ``[N, D]``."""
    canvas = Canvas(pos)
    return canvas.figure([canvas.dots(f)], title)


def vectors(
    pos: Array,
    field: Array,
    *,
    color: Array | None = None,
    count: int = 300,
    title: str | None = None,
) -> go.Figure:
    """A vector field ``[N, D]`` as ``count`` arrows of one scale, over a function's ``color``."""
    canvas = Canvas(pos)
    sites, spacing = canvas.sites(count)
    steps = as_array(field, "field", canvas.count, canvas.dim)[sites] @ canvas.projection
    long_step = np.quantile(np.linalg.norm(steps, axis=1), _ARROW_QUANTILE) or 1
    steps *= _ARROW_LENGTH * spacing / long_step
    dots = canvas.dots(color, pale=True)
    return canvas.figure([dots, _glyphs.arrows(canvas.points[sites], steps, INK)], title)


def ellipses(
    pos: Array, gamma: Cometric, *, count: int = 150, title: str | None = None
) -> go.Figure:
    """Γ at the points as ``count`` ellipses or ellipsoids of one scale: the reach of one step."""
    canvas = Canvas(pos)
    if gamma.shape != (canvas.count, canvas.dim):
        raise InputError(f"gamma must be Γ at the {canvas.count} points of pos, but is {gamma}.")
    sites, spacing = canvas.sites(count)
    projections = np.tile(canvas.projection, (len(sites), 1, 1))
    matrices = canvas.projection.T @ gamma[sites].apply(projections).detach().cpu().numpy()
    values, axes = np.linalg.eigh(matrices)
    scale = (_ELLIPSE_RADIUS * spacing) ** 2 / (np.quantile(values[:, -1], _ELLIPSE_QUANTILE) or 1)
    centers = canvas.points[sites]
    if canvas.is_3d:
        shapes = _glyphs.ellipsoids(centers, scale * matrices, ACCENT, opacity=0.8)
    else:
        shapes = _glyphs.ellipses(centers, axes, np.sqrt(scale * values.clip(min=0)), ACCENT)
    return canvas.figure([canvas.dots(None), shapes], title)


def curves(
    pos: Array, paths: Array, *, color: Array | None = None, title: str | None = None
) -> go.Figure:
    """Curves ``[T, M, D]`` on the points, each with a dot at its start."""
    canvas = Canvas(pos)
    by_time = as_array(paths, "paths", None, None, canvas.dim) @ canvas.projection
    by_curve = by_time.transpose(1, 0, 2)
    starts = _glyphs.scatter(by_curve[:, 0], mode="markers", marker={"size": 4, "color": INK})
    dots = canvas.dots(color, pale=True)
    return canvas.figure([dots, _glyphs.lines(by_curve, INK, width=4), starts], title)


def animation(pos: Array, states: Array, times: Array, *, title: str | None = None) -> go.Figure:
    """A solution ``[T, N]`` with a play button and a slider over its ``times``."""
    canvas = Canvas(pos)
    values = as_array(states, "states", None, canvas.count)
    labels = [f"{time:.3g}" for time in as_array(times, "times", len(values))]
    result = canvas.figure([canvas.dots(values[0], limits=values)], title)
    trace_type = type(result.data[0])
    colors = values[:, canvas.drawn_rows].astype(np.float32)
    result.frames = [
        go.Frame(name=str(number), data=[trace_type(marker={"color": color})])
        for number, color in enumerate(colors)
    ]
    return with_player(result, labels, prefix="t = ")
