"""Functions, vector fields, cometrics and solutions drawn on a point cloud."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.spatial import cKDTree

from pyg_diffgeo._inputs import Array, as_float, as_points
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel.sampling import farthest_points
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._style import ACCENT, MUTED, as_text, figure, playable

_MOST_POINTS = 20_000  # more make a page slow and add nothing to the eye
INK = "#20262b"
_SCALES = {  # by (signed, pale); pale ones lie under dark glyphs
    (True, False): ["#2166ac", "#d5d5d0", "#b2182b"],
    (True, True): ["#5b9bd5", "#e0e0da", "#e8726a"],
    (False, False): "Viridis",
    (False, True): ["#c6dbef", "#f5e08a", "#f08a4b"],
}


class Canvas:
    """A cloud in two or three coordinates. One with more is shown in its principal ones."""

    def __init__(self, pos: Array) -> None:
        x = as_points(pos, "pos").detach().cpu().double().numpy()
        self.count, self.dim = x.shape
        self.axes = np.eye(self.dim, max(self.dim, 2))
        if self.dim > 3:
            self.axes = np.linalg.eigh(np.cov(x.T))[1][:, :-4:-1]
        self.points = x @ self.axes
        self.rows = slice(None, None, -(-self.count // _MOST_POINTS))

    def array(self, value: Array, name: str, *shape: int | None) -> np.ndarray:
        """``value`` checked against a shape, in which None stands for any size."""
        array = as_float(value, name).detach().cpu().numpy()
        if array.ndim != len(shape) or any(
            a not in (b, None) for a, b in zip(shape, array.shape, strict=True)
        ):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"{name} must have shape [{wanted}], not {list(array.shape)}.")
        return array

    def dots(
        self, color: Array | None, limits: np.ndarray | None = None, pale: bool = False
    ) -> Any:
        """The points, coloured by a function. A signed one gets a scale with zero in the middle."""
        marker: dict[str, Any] = {"size": 2.5 if self.points.shape[1] == 3 else 5, "color": MUTED}
        if color is not None:
            values = self.array(color, "The colouring function", self.count)[self.rows]
            low, high = np.quantile(values if limits is None else limits, [0.002, 0.998])
            signed = min(-low, high) > 0.05 * (high - low)
            marker |= {
                "size": marker["size"] + (0 if pale else 1.5),
                "color": values.astype(np.float32),
                "colorscale": _SCALES[bool(signed), pale],
                "cmin": -max(-low, high) if signed else low,
                "cmax": max(-low, high) if signed else high,
                "colorbar": {"len": 0.7, "thickness": 14},
            }
        return _glyphs.scatter(self.points[self.rows], mode="markers", marker=marker)

    def sites(self, count: int) -> tuple[np.ndarray, float]:
        """Evenly spread points for glyphs, and their spacing."""
        pool = np.arange(self.count)[self.rows]
        chosen = farthest_points(self.points[pool], as_count(count, "count"))
        sites = self.points[pool[chosen]]
        spacing = np.median(cKDTree(sites).query(sites, [2])[0])
        return pool[chosen], float(spacing) if 0 < spacing < np.inf else 1.0

    def figure(self, traces: list[Any], title: str | None) -> go.Figure:
        names = [f"PC {i}" for i in (1, 2, 3)] if self.dim > 3 else "xyz"
        titled = zip("xyz", names, strict=True)
        axes = {f"{axis}axis": {"title": name, "nticks": 5} for axis, name in titled}
        layout: dict[str, Any] = {"title": title and as_text(title), "height": 520}
        if self.points.shape[1] == 2:
            layout |= {"xaxis": axes["xaxis"], "yaxis": axes["yaxis"] | {"scaleanchor": "x"}}
        else:
            extent = np.ptp(self.points, axis=0) + 0.05 * np.ptp(self.points, axis=0).max()
            ratio = dict(zip("xyz", (1.9 * extent / np.linalg.norm(extent)).tolist(), strict=True))
            middle = (self.points.min(0) + self.points.max(0)) / 2
            for axis, center, size in zip(axes.values(), middle, extent, strict=True):
                axis["range"] = [center - 0.55 * size, center + 0.55 * size]
            camera = {"eye": {"x": 1.1, "y": 1.1, "z": 1.25}, "center": {"z": -0.15}}
            scene = {"aspectmode": "manual", "aspectratio": ratio, "camera": camera, **axes}
            layout |= {"scene": scene, "margin": {"l": 0, "r": 0, "t": 40, "b": 0}}
        return figure(traces, **layout)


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
    arrows = canvas.array(field, "field", canvas.count, canvas.dim)[sites] @ canvas.axes
    arrows *= 1.1 * spacing / (np.quantile(np.linalg.norm(arrows, axis=1), 0.95) or 1)
    return canvas.figure(
        [canvas.dots(color, pale=True), _glyphs.arrows(canvas.points[sites], arrows, INK)], title
    )


def ellipses(
    pos: Array, gamma: Cometric, *, count: int = 150, title: str | None = None
) -> go.Figure:
    """Γ at the points as ``count`` ellipses or ellipsoids of one scale: the reach of one step."""
    canvas = Canvas(pos)
    if gamma.shape != (canvas.count, canvas.dim):
        raise InputError(f"gamma must be Γ at the {canvas.count} points of pos, but is {gamma}.")
    sites, spacing = canvas.sites(count)
    images = gamma[sites].apply(np.tile(canvas.axes, (len(sites), 1, 1))).detach().cpu().numpy()
    matrices = canvas.axes.T @ images
    values, axes = np.linalg.eigh(matrices)
    scale = (0.45 * spacing) ** 2 / (np.quantile(values[:, -1], 0.9) or 1)
    if matrices.shape[1] == 3:
        shapes = _glyphs.ellipsoids(canvas.points[sites], scale * matrices, ACCENT, opacity=0.8)
    else:
        angle = np.linspace(0, 2 * np.pi, 33)
        circle = np.stack([np.cos(angle), np.sin(angle)])
        rims = (axes * np.sqrt(scale * values.clip(min=0))[:, None]) @ circle
        shapes = _glyphs.lines(canvas.points[sites, None] + rims.transpose(0, 2, 1), ACCENT, 1.5)
    return canvas.figure([canvas.dots(None), shapes], title)


def curves(
    pos: Array, paths: Array, *, color: Array | None = None, title: str | None = None
) -> go.Figure:
    """Curves ``[T, M, D]`` on the points, each with a dot at its start."""
    canvas = Canvas(pos)
    lines = (canvas.array(paths, "paths", None, None, canvas.dim) @ canvas.axes).transpose(1, 0, 2)
    starts = _glyphs.scatter(lines[:, 0], mode="markers", marker={"size": 4, "color": INK})
    return canvas.figure(
        [canvas.dots(color, pale=True), _glyphs.lines(lines, INK, 4), starts], title
    )


def animation(pos: Array, states: Array, times: Array, *, title: str | None = None) -> go.Figure:
    """A solution ``[T, N]`` with a play button and a slider over its ``times``."""
    canvas = Canvas(pos)
    values = canvas.array(states, "states", None, canvas.count)
    labels = [f"{time:.3g}" for time in canvas.array(times, "times", len(values))]
    result = canvas.figure([canvas.dots(values[0], limits=values)], title)
    kind = type(result.data[0])
    dots = (kind(marker={"color": state[canvas.rows].astype(np.float32)}) for state in values)
    result.frames = [go.Frame(name=str(number), data=[trace]) for number, trace in enumerate(dots)]
    return playable(result, labels, "t = ")
