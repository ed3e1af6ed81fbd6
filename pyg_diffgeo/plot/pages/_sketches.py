"""Small stick drawings in Scalable Vector Graphics: states, slow motions and a ligand's poses."""

from collections.abc import Callable

import numpy as np
from markupsafe import Markup

from pyg_diffgeo.molecules.ligands.poses import Ligand
from pyg_diffgeo.plot._molecule import atom_colors
from pyg_diffgeo.plot._style import COLORS, MUTED
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, alpha_carbons

_HALF_WIDTH = 130  # of a picture, in its own units
_HALF_HEIGHT = 85
_FILLED_SHARE = 0.92  # of the picture's width or height
_MOST_ATOMS = 150  # a protein of more is drawn as the trace of its C-alpha atoms
_TRACE_SLACK = 0.3  # Å; C-alpha atoms this much further apart than usual are still joined
_MANY_BONDS = 100  # from so many on, sticks are thinner
_BLUE_HUE = 240
_COMMON_SIDE_COLOR = "#c3cad0"
_FRONT_AND_BACK = np.array([[1, 1, 1], [-1, 1, -1]])  # the second is half a turn about the vertical
_HIDDEN_POSE_OPACITY = 0.45


def structures(molecule: Molecule, states: list[np.ndarray]) -> list[Markup]:
    """For each state's frames, the first and typical one over faint others, in a shared view."""
    bonds, colors = _bonds_and_colors(molecule, states[0][0])
    atoms = np.unique(bonds) if len(bonds) else np.arange(len(molecule))
    view = _view(np.concatenate([frames[0, atoms] for frames in states]))
    return [
        _picture("Structures of the state", _sticks(view(frames), bonds, colors))
        for frames in states
    ]


def motions(
    molecule: Molecule, structure: np.ndarray, process_sides: list[np.ndarray]
) -> list[Markup]:
    """For each process, the mean structure of its rarer side in colour, over the other in grey."""
    bonds, _ = _bonds_and_colors(molecule, structure)
    view = _view(np.concatenate(process_sides).reshape(-1, 3))

    def draw(side: np.ndarray, color: str) -> str:
        return _sticks(view(side[None]), bonds, [color] * len(molecule), width=1.6)

    pictures = []
    for (common, rare), color in zip(process_sides, COLORS, strict=False):
        drawing = draw(common, _COMMON_SIDE_COLOR) + draw(rare, color)
        pictures.append(_picture("The two sides of the process", drawing))
    return pictures


def poses(molecule: Molecule, atoms: np.ndarray, ligand: Ligand) -> list[Markup]:
    """The polymer's ``atoms`` from the front and the back, with a numbered disc at each pose."""
    x = ligand.poses[0].structure[atoms]
    bonds, _ = _bonds_and_colors(molecule.take(atoms), x)
    centers = np.array([pose.center for pose in ligand.poses])
    view = _view(np.r_[x, centers])
    pictures = []
    for turn in _FRONT_AND_BACK:
        drawing = _sticks(turn * view(x[None]), bonds, [MUTED] * len(x), width=1)
        places = turn * view(centers)
        for number in np.argsort(places[:, 2]):
            drawing += _pose_disc(number, places[number])
        pictures.append(_picture("Where the poses lie", drawing))
    return pictures


def _pose_disc(number: int, place: np.ndarray) -> str:
    """A numbered disc, which is paler if it lies behind the middle of the picture."""
    x, y, depth = place
    opacity = 1 if depth > 0 else _HIDDEN_POSE_OPACITY
    return (
        f'<g opacity="{opacity}" transform="translate({x:.1f} {y:.1f})">'
        f'<circle r="5" fill="{COLORS[number % len(COLORS)]}"/>'
        f'<text dy="2" font-size="6" fill="white" text-anchor="middle">{number}</text></g>'
    )


def _bonds_and_colors(molecule: Molecule, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The bonds to draw, and each atom's colour. A protein is a trace, from blue to red."""
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    colors = atom_colors(molecule)
    alpha = alpha_carbons(molecule)
    is_trace = len(alpha) > 2 and (len(molecule) > _MOST_ATOMS or len(alpha) == len(molecule))
    if not is_trace:
        return bonds, colors
    is_joined = np.linalg.norm(np.diff(x[alpha], axis=0), axis=1) < TRACE_BOND + _TRACE_SLACK
    trace_bonds = np.c_[alpha[:-1], alpha[1:]][is_joined]
    residue_ids = np.array(molecule.residue_ids)
    other_bonds = bonds[~np.isin(residue_ids[bonds[:, 0]], residue_ids[alpha])]
    for place, atom in enumerate(alpha):
        colors[atom] = f"hsl({_BLUE_HUE * (1 - place / len(alpha)):.0f} 65% 42%)"
    return np.concatenate([trace_bonds, other_bonds]), colors


def _view(points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from Å to a picture that these points fill, seen from where they are flattest.

    Its coordinates run right, down, and towards the viewer.
    """
    center = points.mean(0)
    axes = np.linalg.eigh((points - center).T @ (points - center)).eigenvectors[:, ::-1].copy()
    axes[:, 2] *= np.linalg.det(axes)  # no mirror image
    extent = np.abs((points - center) @ axes[:, :2] / [_HALF_WIDTH, _HALF_HEIGHT]).max()
    scale = _FILLED_SHARE / extent
    return lambda x: (x - center) @ axes * [scale, -scale, scale]


def _picture(label: str, drawing: str) -> Markup:
    box = f"{-_HALF_WIDTH} {-_HALF_HEIGHT} {2 * _HALF_WIDTH} {2 * _HALF_HEIGHT}"
    return Markup(
        f'<svg role="img" aria-label="{label}" viewBox="{box}" stroke-linecap="round">'
        f"{drawing}</svg>"
    )


def _sticks(
    frames: np.ndarray, bonds: np.ndarray, colors: list[str], width: float | None = None
) -> str:
    """The first frame's bonds from back to front, each half in its atom's colour.

    The bonds of any other frames lie faintly under them.
    """

    def segment(a: np.ndarray, b: np.ndarray) -> str:
        return f"M{a[0]:.1f} {a[1]:.1f}L{b[0]:.1f} {b[1]:.1f}"

    if width is None:
        width = 3.5 if len(bonds) < _MANY_BONDS else 2
    faint = "".join(segment(*frame[bond]) for frame in frames[1:] for bond in bonds)
    x = frames[0]
    halves = "".join(
        f'<path d="{segment(x[atom], x[bond].mean(0))}" stroke="{colors[atom]}"/>'
        for bond in bonds[np.argsort(x[bonds, 2].sum(1))]
        for atom in bond
    )
    return (
        f'<path d="{faint}" stroke="#d5dbe0" stroke-width="1"/>'
        f'<g stroke-width="{width}">{halves}</g>'
    )
