"""A point cloud as the background of a figure: its projection, its dots and its axes."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.spatial import cKDTree

from pyg_diffgeo._inputs import Array, as_float, as_points
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel.sampling import farthest_points
from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._style import MUTED, as_text, figure, stride, xyz

_MOST_POINTS = 20_000  # more make a page slow and add nothing to the eye
_COLOR_QUANTILES = (0.002, 0.998)  # the values at the ends of a colour scale
_SIGNED_SHARE = 0.05  # a function is signed if this much of its range lies on each side of 0
_DIVERGING = ["#2166ac", "#d5d5d0", "#b2182b"]
_SEQUENTIAL = "Viridis"
# Pale scales lie under dark glyphs.
_PALE_DIVERGING = ["#5b9bd5", "#e0e0da", "#e8726a"]
_PALE_SEQUENTIAL = ["#c6dbef", "#f5e08a", "#f08a4b"]

# The box of a 3-D scene
_THICKENING = 0.05  # of its longest side, added to each, so that a flat cloud has a box too
_POINT_BOX = 2.0  # the side of the box about a single point, which holds a glyph of spacing 1
_HALF_RANGE = 0.55  # of a side: how far its axis runs from the middle
_BOX_DIAGONAL = 1.9  # in Plotly's units of the scene


class Canvas:
    """A cloud in two or three coordinates. One with more is shown in its principal components.

    Attributes:
        count: the number of points, N.
        dim: the number of their own coordinates, D.
        projection: from those to the coordinates that are drawn, ``[D, 2]`` or ``[D, 3]``.
        points: the projected points.
        drawn_rows: the points that get a dot.
    """

    def __init__(self, pos: Array) -> None:
        x = as_points(pos, "pos").detach().cpu().double().numpy()
        self.count, self.dim = x.shape
        if self.dim > 3:
            self.projection = np.linalg.eigh(np.cov(x.T)).eigenvectors[:, ::-1][:, :3]
        else:
            self.projection = np.eye(self.dim, max(self.dim, 2))
        self.points = x @ self.projection
        self.drawn_rows = slice(None, None, stride(self.count, _MOST_POINTS))

    @property
    def is_3d(self) -> bool:
        return self.points.shape[1] == 3

    def dots(
        self, color: Array | None, *, limits: np.ndarray | None = None, pale: bool = False
    ) -> Any:
        """The points, coloured by a function ``[N]``, or grey.

        The colour scale spans the values in ``limits``, which are by default the function's own.
        """
        marker: dict[str, Any] = {"size": 2.5 if self.is_3d else 5, "color": MUTED}
        if color is not None:
            values = as_array(color, "The colouring function", self.count)[self.drawn_rows]
            if not pale:
                marker["size"] += 1.5
            marker["color"] = values.astype(np.float32)
            marker |= _color_scale(values if limits is None else limits, pale=pale)
            marker["colorbar"] = {"len": 0.7, "thickness": 14}
        return _glyphs.scatter(self.points[self.drawn_rows], mode="markers", marker=marker)

    def sites(self, count: int) -> tuple[np.ndarray, float]:
        """The numbers of evenly spread points for glyphs, and their spacing."""
        candidates = np.arange(self.count)[self.drawn_rows]
        rows = candidates[farthest_points(self.points[candidates], as_count(count, "count"))]
        sites = self.points[rows]
        spacing = np.median(cKDTree(sites).query(sites, [2])[0])
        return rows, float(spacing) if 0 < spacing < np.inf else 1.0

    def figure(self, traces: list[Any], title: str | None) -> go.Figure:
        """A figure of the traces, whose axes have one scale."""
        names = ("PC 1", "PC 2", "PC 3") if self.dim > 3 else "xyz"
        axes = {f"{axis}axis": {"title": name, "nticks": 5} for axis, name in xyz(names).items()}
        layout: dict[str, Any] = {"title": title and as_text(title), "height": 520}
        if self.is_3d:
            layout["scene"] = self._scene(axes)
            layout["margin"] = {"l": 0, "r": 0, "t": 40, "b": 0}
        else:
            layout["xaxis"] = axes["xaxis"]
            layout["yaxis"] = axes["yaxis"] | {"scaleanchor": "x"}
        return figure(traces, **layout)

    def _scene(self, axes: dict[str, dict[str, Any]]) -> dict[str, Any]:
        extent = np.ptp(self.points, axis=0)
        sides = extent + _THICKENING * extent.max() if extent.any() else np.full(3, _POINT_BOX)
        middle = (self.points.min(0) + self.points.max(0)) / 2
        scene: dict[str, Any] = {
            "aspectmode": "manual",
            "aspectratio": xyz((_BOX_DIAGONAL * sides / np.linalg.norm(sides)).tolist()),
            "camera": {"eye": {"x": 1.1, "y": 1.1, "z": 1.25}, "center": {"z": -0.15}},
        }
        for name, center, side in zip(axes, middle, sides, strict=True):
            limits = [center - _HALF_RANGE * side, center + _HALF_RANGE * side]
            scene[name] = axes[name] | {"range": limits}
        return scene


def as_array(value: Array, name: str, *shape: int | None) -> np.ndarray:
    """Convert an argument and check its shape, in which None stands for any size."""
    array = as_float(value, name).detach().cpu().numpy()
    if array.ndim != len(shape) or any(
        wanted not in (size, None) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have shape [{sizes}], not {list(array.shape)}.")
    return array


def _color_scale(values: np.ndarray, *, pale: bool) -> dict[str, Any]:
    """A marker's colour scale for these values. Signed ones get zero in the middle."""
    low, high = np.quantile(values, _COLOR_QUANTILES)
    if min(-low, high) > _SIGNED_SHARE * (high - low):
        limit = max(-low, high)
        colors = _PALE_DIVERGING if pale else _DIVERGING
        return {"colorscale": colors, "cmin": -limit, "cmax": limit}
    return {"colorscale": _PALE_SEQUENTIAL if pale else _SEQUENTIAL, "cmin": low, "cmax": high}
