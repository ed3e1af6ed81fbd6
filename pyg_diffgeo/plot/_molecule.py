"""Molecules in 3-D: balls and sticks, with Γ as ellipsoids and arrows, or as a movie."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
import torch

from pyg_diffgeo._inputs import Array, as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._style import ACCENT, GREEN, WARM, as_text, figure, with_player, xyz
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion, describe

_ELEMENT_COLORS = {"C": "#444a50", "N": "#2f5fd0", "O": "#d8342c", "S": "#d9b310", "H": "#c9cdd1"}
_OTHER_ELEMENT_COLOR = "#8a7f9c"
_BOND_COLOR = "#6b737a"
_MODE_COLORS = (WARM, "#e08e0b", GREEN)  # one for each soft mode that is drawn
_SMALL_MOLECULE = 50  # atoms; fewer get larger balls

# The largest glyphs are scaled to the median bond.
_DEFAULT_BOND = 1.5  # Å, for a molecule without bonds
_ELLIPSOID_SQUARED_RADIUS = 0.36
_ARROW_LENGTH = 1.2

_MOVIE_MARGIN = 0.5  # Å
_MOVIE_BOX_DIAGONAL = 1.7  # in Plotly's units of the scene


def molecule(structure: Molecule, pos: Array, gamma: Cometric | None = None) -> go.Figure:
    """A conformation ``[atoms, 3]`` with Γ there: an ellipsoid per atom, and the softest modes.

    Ellipsoids share one scale, as do the modes' arrows. The legend turns each on and off.
    """
    x = as_points(pos, "pos", 3).detach().cpu().numpy()
    if len(x) != len(structure) or (gamma and gamma.shape != (1, x.size)):
        raise InputError(
            f"pos must be one conformation of shape [{len(structure)}, 3], and gamma the Γ at that "
            "conformation alone."
        )
    if gamma is None:
        return molecule_with_motion(structure, x, None)
    with torch.no_grad():
        motion = describe(gamma.to("cpu"), structure, torch.tensor(x[None]), len(_MODE_COLORS))
        return molecule_with_motion(structure, x, motion)


def molecule_with_motion(structure: Molecule, x: np.ndarray, motion: Motion | None) -> go.Figure:
    """The figure of ``molecule``, for a motion that is already known."""
    traces = balls_and_sticks(structure, x)
    if motion is not None:
        traces += _motion_traces(structure, x, motion)
    return figure(
        traces,
        scene=scene(x),
        showlegend=True,
        legend={"orientation": "h", "y": 1.05},
        margin={"l": 0, "r": 0, "t": 30, "b": 0},
        height=560,
    )


def _motion_traces(structure: Molecule, x: np.ndarray, motion: Motion) -> list[Any]:
    """The atoms' ellipsoids, and arrows for each soft mode. Only the first mode shows at once."""
    bond_lengths = [np.linalg.norm(x[a] - x[b]) for a, b in structure.bonds]
    bond = float(np.median(bond_lengths)) if bond_lengths else _DEFAULT_BOND
    largest = np.linalg.eigvalsh(motion.ellipsoids).max()
    matrices = motion.ellipsoids * _ELLIPSOID_SQUARED_RADIUS * bond**2 / largest
    traces = [
        _glyphs.ellipsoids(
            x, matrices, ACCENT, opacity=0.35, name="Motion of each atom", showlegend=True
        )
    ]
    count = len(_MODE_COLORS)
    modes = motion.modes[:count] * motion.eigenvalues[:count, None, None] ** 0.5
    modes = modes * _ARROW_LENGTH * bond / np.linalg.norm(modes, axis=2).max()
    for number, (mode, color) in enumerate(zip(modes, _MODE_COLORS, strict=True), 1):
        visible = True if number == 1 else "legendonly"
        traces.append(_glyphs.arrows(x, mode, color, name=f"Soft mode {number}", visible=visible))
    return traces


def movie(structure: Molecule, frames: np.ndarray) -> go.Figure:
    """Conformations ``[T, atoms, 3]``, one after another, within fixed axes."""
    points = frames.reshape(-1, 3)
    lows = points.min(0) - _MOVIE_MARGIN
    sides = np.ptp(points, axis=0) + 2 * _MOVIE_MARGIN
    view = scene(points)
    for axis, low, side in zip("xyz", lows, sides, strict=True):
        view[f"{axis}axis"]["range"] = [low, low + side]
    view["aspectmode"] = "manual"
    view["aspectratio"] = xyz(_MOVIE_BOX_DIAGONAL * sides / np.linalg.norm(sides))
    first = balls_and_sticks(structure, frames[0])
    result = figure(first, scene=view, height=480, margin={"l": 0, "r": 0, "t": 0})
    steps = [str(step) for step in range(len(frames))]
    result.frames = [
        go.Frame(name=step, data=balls_and_sticks(structure, x))
        for step, x in zip(steps, frames, strict=True)
    ]
    return with_player(result, steps, prefix="Step ")


def atom_colors(structure: Molecule) -> list[str]:
    return [_ELEMENT_COLORS.get(element, _OTHER_ELEMENT_COLOR) for element in structure.elements]


def balls_and_sticks(structure: Molecule, x: np.ndarray) -> list[go.Scatter3d]:
    """A trace of the bonds, and one of the atoms, whose labels read like ``ALA2 CB``."""
    columns = zip(structure.residue_names, structure.residue_ids, structure.names, strict=True)
    labels = [as_text(f"{residue}{number} {name}") for residue, number, name in columns]
    marker = {"color": atom_colors(structure), "size": 7 if len(x) < _SMALL_MOLECULE else 3}
    balls = _glyphs.scatter(x, mode="markers", marker=marker, text=labels, hoverinfo="text")
    bonds = np.array(structure.bonds, dtype=int).reshape(-1, 2)
    sticks = _glyphs.lines(x[bonds], _BOND_COLOR, width=7)
    return [trace.update(showlegend=False) for trace in (sticks, balls)]


def scene(points: np.ndarray) -> dict[str, Any]:
    """A Plotly scene in Å, seen from near the direction in which the points are flattest."""
    centered = points - points.mean(0)
    _, middle_axis, thin_axis = np.linalg.svd(centered, full_matrices=len(points) < 3).Vh
    eye = 1.9 * thin_axis + 0.4 * middle_axis
    return {
        "aspectmode": "data",
        "camera": {"eye": xyz(eye.tolist()), "up": xyz(middle_axis.tolist())},
        **{f"{axis}axis": {"title": f"{axis} (Å)", "nticks": 5} for axis in "xyz"},
    }
