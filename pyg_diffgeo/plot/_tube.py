"""A protein as a tube, whose width and colour show one value for each residue."""

import numpy as np
import plotly.graph_objects as go
from scipy.interpolate import CubicSpline, PchipInterpolator

from pyg_diffgeo.io.viewers import TUBE_COLORS, TUBE_RADII
from pyg_diffgeo.plot._molecule import scene, skeleton
from pyg_diffgeo.plot._style import figure
from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.trace import are_linked

_SIDES = 10
_MOST_RINGS = 6000  # more make the page slow
_MOST_RINGS_IN_A_RESIDUE = 6


def tube(
    molecule: Molecule,
    x: np.ndarray,
    values: np.ndarray,
    labels: list[str],
    limits: tuple[float, float],
    title: str,
) -> go.Figure:
    """``values`` and ``labels`` are the residues'. What is in no chain is drawn as sticks."""
    owner, alpha = residues(molecule)[0], alpha_carbons(molecule)
    pieces = np.split(alpha, np.flatnonzero(~are_linked(x[alpha])) + 1)
    pieces = [piece for piece in pieces if len(piece) > 1]
    traces = []
    if pieces:
        rings = int(np.clip(_MOST_RINGS // len(alpha), 1, _MOST_RINGS_IN_A_RESIDUE))
        parts = [_surface(x[piece], values[owner[piece]], limits, rings) for piece in pieces]
        traces.append(_mesh(parts, limits, title))
    in_tube = np.isin(owner, owner[np.concatenate([alpha[:0], *pieces])])
    rest = np.flatnonzero(~in_tube | ligand_residues(molecule)[owner])
    if len(rest):
        traces += skeleton(molecule.take(rest), x[rest])
    names = [f"{labels[residue]}: {values[residue]:.2f} Å" for residue in owner[alpha]]
    a, b, c = x[alpha].T
    marks = {"mode": "markers", "marker": {"size": 12, "opacity": 0}, "hoverinfo": "text"}
    traces.append(go.Scatter3d(x=a, y=b, z=c, text=names, **marks))
    view = scene(x)
    view.update({f"{axis}axis": {"visible": False} for axis in "xyz"})
    view["camera"]["eye"] = {axis: 0.8 * part for axis, part in view["camera"]["eye"].items()}
    return figure(traces, scene=view, margin=dict.fromkeys("lrtb", 0), height=520)


def _surface(
    trace: np.ndarray, values: np.ndarray, limits: tuple[float, float], rings: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rings of points ``[K, sides, 3]`` about a spline through the trace, and their values."""
    knots = np.arange(len(trace))
    along = np.r_[0, np.linspace(0, knots[-1], rings * knots[-1] + 1), knots[-1]]
    curve, smooth = CubicSpline(knots, trace, bc_type="natural"), PchipInterpolator(knots, values)
    tangents = curve(along, 1)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = [np.linalg.svd(tangents[:1])[2][1]]
    for tangent in tangents[1:]:  # parallel transport, so that the tube is not wrung
        normal = normals[-1] - (normals[-1] @ tangent) * tangent
        normals.append(normal / np.linalg.norm(normal))
    angles = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    around = circle @ np.stack([normals, np.cross(tangents, normals)], 1)
    radii = np.interp(smooth(along), limits, TUBE_RADII)
    radii[[0, -1]] = 0  # closes the ends
    return curve(along)[:, None] + radii[:, None, None] * around, smooth(along)


def _mesh(
    parts: list[tuple[np.ndarray, np.ndarray]], limits: tuple[float, float], title: str
) -> go.Mesh3d:
    points, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    numbers = np.arange(len(points) * _SIDES).reshape(-1, _SIDES)
    last_rings = np.cumsum([len(rings) for rings, _ in parts]) - 1
    here = np.delete(numbers, last_rings, 0)
    beside = np.roll(here, -1, 1)
    corners = np.r_[
        np.stack([here, beside, here + _SIDES], 2),
        np.stack([beside, beside + _SIDES, here + _SIDES], 2),
    ]
    return go.Mesh3d(
        **dict(zip("xyz", points.reshape(-1, 3).T.astype(np.float32), strict=True)),
        **dict(zip("ijk", corners.reshape(-1, 3).T, strict=True)),
        intensity=values.repeat(_SIDES).astype(np.float32),
        cmin=limits[0],
        cmax=limits[1],
        colorscale=list(TUBE_COLORS),
        colorbar={"title": title, "thickness": 12, "len": 0.6},
        lighting={"ambient": 0.6, "diffuse": 0.7, "specular": 0.2},
        hoverinfo="skip",
    )
