"""Differential forms drawn on a point cloud."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.plot import _fields, _glyphs
from pyg_diffgeo.plot._canvas import Canvas, as_array
from pyg_diffgeo.plot._style import INK

if TYPE_CHECKING:
    from pyg_diffgeo.exterior import Form

# A turning arrow in polar coordinates: most of the unit circle, and then two barbs at its tip.
_ARROW_ANGLES = np.r_[np.linspace(0, 5.2, 14), 4.6, 5.2, 4.7]
_ARROW_RADII = np.r_[np.ones(14), 1.35, 1, 0.6]
# The arrow at this quantile of size has this radius, as a share of the arrows' spacing.
_SIZE_QUANTILE = 0.95
_RADIUS = 0.36
_COLOR_HEADROOM = 1.3  # the colour scale ends at this multiple of the largest norm


def form(pos: Array, a: Form, *, count: int = 300, title: str | None = None) -> go.Figure:
    """A 1-form as arrows, and a 2-form as turning arrows on its density; colour is the norm."""
    if a.degree == 0:
        return _fields.scalar(pos, a.dense(), title=title)
    if a.degree == 1:
        return _fields.vectors(pos, a.sharp(), color=a.norm(), count=count, title=title)
    if a.degree > 2:
        raise InputError("Only forms of degree 0, 1 and 2 can be drawn. Draw a.norm() instead.")
    canvas = Canvas(pos)
    sites, spacing = canvas.sites(count)
    dense = as_array(a.dense(), "The form", canvas.count, canvas.dim, canvas.dim)
    paths = _turning_arrows(canvas.projection.T @ dense[sites] @ canvas.projection, spacing)
    arrows = _glyphs.lines(canvas.points[sites, None] + paths, INK, width=2.5)
    norm = a.norm().detach().cpu().numpy()
    dots = canvas.dots(norm, limits=np.array([0, _COLOR_HEADROOM * norm.max()]), pale=True)
    return canvas.figure([dots, arrows], title)


def _turning_arrows(matrices: np.ndarray, spacing: float) -> np.ndarray:
    """For each antisymmetric matrix, a path about the origin that turns in its oriented plane.

    The area within the path is in proportion to the matrix's size.
    """
    axes, singular_values, _ = np.linalg.svd(matrices)
    size = singular_values[:, 0]
    first_axis = axes[..., 0]
    second_axis = np.einsum("na,nab->nb", first_axis, matrices) / size[:, None].clip(min=1e-30)
    radius = _RADIUS * spacing * np.sqrt(size / (np.quantile(size, _SIZE_QUANTILE) or 1))
    directions = (
        np.cos(_ARROW_ANGLES)[:, None] * first_axis[:, None]
        + np.sin(_ARROW_ANGLES)[:, None] * second_axis[:, None]
    )
    return radius[:, None, None] * _ARROW_RADII[:, None] * directions
