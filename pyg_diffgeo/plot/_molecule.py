"""Γ drawn on a molecule."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
import torch

from pyg_diffgeo._inputs import Array, as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.plot import _glyphs
from pyg_diffgeo.plot._style import ACCENT, WARM, as_text, figure, playable
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion, describe

ELEMENT_COLORS = {"C": "#444a50", "N": "#2f5fd0", "O": "#d8342c", "S": "#d9b310", "H": "#c9cdd1"}
_MODE_COLORS = (WARM, "#e08e0b", "#5b8c2a")


def atom_labels(structure: Molecule) -> list[str]:
    """A label such as ``ALA2 CB`` for each atom."""
    columns = zip(structure.residue_names, structure.residue_ids, structure.names, strict=True)
    return [as_text(f"{residue}{number} {name}") for residue, number, name in columns]


def skeleton(structure: Molecule, x: np.ndarray) -> list[go.Scatter3d]:
    """Bonds and atoms."""
    bonds = np.array(structure.bonds, dtype=int).reshape(-1, 2)
    colors = [ELEMENT_COLORS.get(element, "#8a7f9c") for element in structure.elements]
    marker = {"color": colors, "size": 7 if len(x) < 50 else 3}
    labels = atom_labels(structure)
    atoms = _glyphs.scatter(x, mode="markers", marker=marker, text=labels, hoverinfo="text")
    sticks = _glyphs.lines(x[bonds], "#6b737a", 7)
    return [trace.update(showlegend=False) for trace in (sticks, atoms)]


def scene(points: np.ndarray) -> dict[str, Any]:
    """Axes in Å, seen from the direction in which the points are flattest."""
    _, middle, thin = np.linalg.svd(points - points.mean(0), full_matrices=len(points) < 3)[2]
    camera = {"eye": 1.9 * thin + 0.4 * middle, "up": middle}
    return {
        "aspectmode": "data",
        "camera": {key: dict(zip("xyz", v.tolist(), strict=True)) for key, v in camera.items()},
        **{f"{axis}axis": {"title": f"{axis} (Å)", "nticks": 5} for axis in "xyz"},
    }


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
        return drawn(structure, x, None)
    with torch.no_grad():
        return drawn(structure, x, describe(gamma.to("cpu"), structure, torch.tensor(x[None]), 3))


def drawn(structure: Molecule, x: np.ndarray, motion: Motion | None) -> go.Figure:
    traces, count = skeleton(structure, x), len(_MODE_COLORS)
    if motion is not None:
        lengths = [np.linalg.norm(x[a] - x[b]) for a, b in structure.bonds]
        spacing = float(np.median(lengths)) if lengths else 1.5
        blocks = motion.ellipsoids * 0.36 * spacing**2 / np.linalg.eigvalsh(motion.ellipsoids).max()
        options = {"opacity": 0.35, "name": "Motion of each atom", "showlegend": True}
        traces.append(_glyphs.ellipsoids(x, blocks, ACCENT, **options))
        moves = motion.modes[:count] * motion.eigenvalues[:count, None, None] ** 0.5
        moves = moves * 1.2 * spacing / np.linalg.norm(moves, axis=2).max()
        for number, (move, color) in enumerate(zip(moves, _MODE_COLORS, strict=True), 1):
            shown = True if number == 1 else "legendonly"
            traces.append(_glyphs.arrows(x, move, color, name=f"Soft mode {number}", visible=shown))
    margin = {"l": 0, "r": 0, "t": 30, "b": 0}
    legend = {"orientation": "h", "y": 1.05}
    return figure(traces, scene=scene(x), showlegend=True, legend=legend, margin=margin, height=560)


def movie(structure: Molecule, frames: np.ndarray) -> go.Figure:
    """Conformations ``[T, atoms, 3]``, one after another, within fixed axes."""
    points = frames.reshape(-1, 3)
    view, extent = scene(points), np.ptp(points, axis=0) + 1
    for axis, low, size in zip("xyz", points.min(0) - 0.5, extent, strict=True):
        view[f"{axis}axis"] |= {"range": [low, low + size]}
    ratio = dict(zip("xyz", 1.7 * extent / np.linalg.norm(extent), strict=True))
    view |= {"aspectmode": "manual", "aspectratio": ratio}
    result = figure(
        skeleton(structure, frames[0]), scene=view, height=480, margin={"l": 0, "r": 0, "t": 0}
    )
    result.frames = [
        go.Frame(name=str(step), data=skeleton(structure, x)) for step, x in enumerate(frames)
    ]
    return playable(result, [*map(str, range(len(frames)))], "Step ")
