"""A protein's backbone in 3-D: as a tube that shows a value for each residue, or as a trace."""

import numpy as np
import plotly.graph_objects as go
from scipy.interpolate import CubicSpline, PchipInterpolator

from pyg_diffgeo.io.viewers import TUBE_COLORS, TUBE_RADII
from pyg_diffgeo.plot._molecule import balls_and_sticks, scene
from pyg_diffgeo.plot._style import figure, xyz
from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.trace import are_linked, linked_trace

_MOST_ATOMS = 300  # more balls and sticks make the page slow and add nothing to the eye
_SIDES = 10  # the points of one of the tube's rings
_MOST_RINGS = 6000  # more make the page slow
_MOST_RINGS_IN_A_RESIDUE = 6
_CAMERA_DISTANCE = 0.8  # of the usual one


def simplified(molecule: Molecule, x: np.ndarray, alpha: np.ndarray) -> tuple[Molecule, np.ndarray]:
    """What to draw of a molecule, and the numbers of those atoms.

    A large protein becomes the trace of the C-alpha atoms ``alpha``. Anything else stays whole.
    """
    if len(x) <= _MOST_ATOMS or len(alpha) < 3:
        return molecule, np.arange(len(x))
    return linked_trace(molecule.take(alpha), are_linked(x[alpha])), alpha


def tube(
    molecule: Molecule,
    x: np.ndarray,
    values: np.ndarray,
    labels: list[str],
    limits: tuple[float, float],
    title: str,
) -> go.Figure:
    """A tube whose width and colour show ``values``, in Å, on a scale between the ``limits``.

    ``values`` and ``labels`` are the residues'. What is in no chain is drawn as balls and sticks.
    """
    residue_of_atom = residues(molecule)[0]
    alpha = alpha_carbons(molecule)
    segments = np.split(alpha, np.flatnonzero(~are_linked(x[alpha])) + 1)
    segments = [segment for segment in segments if len(segment) > 1]
    traces = []
    if segments:
        rings_per_residue = int(np.clip(_MOST_RINGS // len(alpha), 1, _MOST_RINGS_IN_A_RESIDUE))
        surfaces = [
            _rings(x[segment], values[residue_of_atom[segment]], limits, rings_per_residue)
            for segment in segments
        ]
        traces.append(_mesh(surfaces, limits, title))

    tube_residues = [residue for segment in segments for residue in residue_of_atom[segment]]
    in_tube = np.isin(residue_of_atom, tube_residues)
    others = np.flatnonzero(~in_tube | ligand_residues(molecule)[residue_of_atom])
    if len(others):
        traces += balls_and_sticks(molecule.take(others), x[others])

    hover_targets = go.Scatter3d(
        **xyz(x[alpha].T),
        text=[f"{labels[residue]}: {values[residue]:.2f} Å" for residue in residue_of_atom[alpha]],
        mode="markers",
        marker={"size": 12, "opacity": 0},
        hoverinfo="text",
    )
    view = scene(x)
    for axis in "xyz":
        view[f"{axis}axis"] = {"visible": False}
        view["camera"]["eye"][axis] *= _CAMERA_DISTANCE
    return figure([*traces, hover_targets], scene=view, margin=dict.fromkeys("lrtb", 0), height=520)


def _rings(
    trace: np.ndarray, values: np.ndarray, limits: tuple[float, float], rings_per_residue: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rings of points ``[K, sides, 3]`` about a spline through the trace, and their values."""
    knots = np.arange(len(trace))
    # Each end has a second ring, of radius 0, which closes the tube.
    along = np.r_[0, np.linspace(0, knots[-1], rings_per_residue * knots[-1] + 1), knots[-1]]
    ring_values = PchipInterpolator(knots, values)(along)
    radii = np.interp(ring_values, limits, TUBE_RADII)
    radii[[0, -1]] = 0

    spline = CubicSpline(knots, trace, bc_type="natural")
    tangents = spline(along, nu=1)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = [np.linalg.svd(tangents[:1]).Vh[1]]
    for tangent in tangents[1:]:  # parallel transport, so that the tube is not wrung
        normal = normals[-1] - (normals[-1] @ tangent) * tangent
        normals.append(normal / np.linalg.norm(normal))
    angles = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    unit_rings = circle @ np.stack([normals, np.cross(tangents, normals)], 1)
    return spline(along)[:, None] + radii[:, None, None] * unit_rings, ring_values


def _mesh(
    surfaces: list[tuple[np.ndarray, np.ndarray]], limits: tuple[float, float], title: str
) -> go.Mesh3d:
    """One mesh for all segments, from the ``_rings`` of each."""
    points = np.concatenate([rings for rings, _ in surfaces])
    values = np.concatenate([ring_values for _, ring_values in surfaces])
    vertices = np.arange(len(points) * _SIDES).reshape(-1, _SIDES)
    last_rings = np.cumsum([len(rings) for rings, _ in surfaces]) - 1
    # Two triangles join each vertex and the one beside it to those of the next ring.
    here = np.delete(vertices, last_rings, 0)
    beside = np.roll(here, -1, 1)
    triangles = np.r_[
        np.stack([here, beside, here + _SIDES], 2),
        np.stack([beside, beside + _SIDES, here + _SIDES], 2),
    ]
    i, j, k = triangles.reshape(-1, 3).T
    return go.Mesh3d(
        **xyz(points.reshape(-1, 3).T.astype(np.float32)),
        i=i,
        j=j,
        k=k,
        intensity=values.repeat(_SIDES).astype(np.float32),
        cmin=limits[0],
        cmax=limits[1],
        colorscale=list(TUBE_COLORS),
        colorbar={"title": title, "thickness": 12, "len": 0.6},
        lighting={"ambient": 0.6, "diffuse": 0.7, "specular": 0.2},
        hoverinfo="skip",
    )
