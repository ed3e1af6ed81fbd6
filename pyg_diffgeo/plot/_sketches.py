"""Small drawings in SVG: the network of states, structures, slow motions and a ligand's poses."""

from collections.abc import Callable

import numpy as np
from markupsafe import Markup

from pyg_diffgeo.kinetics.model import KineticModel
from pyg_diffgeo.molecules.ligands.poses import Ligand
from pyg_diffgeo.molecules.report.phrases import percent
from pyg_diffgeo.plot._molecule import ELEMENT_COLORS
from pyg_diffgeo.plot._style import COLORS, MUTED
from pyg_diffgeo.series.clock import duration
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, alpha_carbons

_WIDTH, _HEIGHT = 860, 460
LABELLED_STATES = 6
_DRAWN_SHARE = 0.2  # of a state's exits; rarer links would hide the rest
_ALONG, _LABEL = (0.33, 0.22, 0.45, 0.57, 0.7), (64, 22)  # places for a label, and its room
_MOST_ATOMS = 150  # more are drawn as a trace


def network(kinetics: KineticModel, ps_per_unit: float | None) -> Markup:
    """A disc for each state, and on each arrow the mean time in a state for one step along it.

    Among many states only each one's main exit is drawn, and the times are left to the table.
    """
    states = kinetics.states
    count = len(states)
    height = _HEIGHT + 20 * max(count - 10, 0) if count > 2 else 170
    turn = 2 * np.pi * np.arange(count) / count
    places = np.c_[_WIDTH / 2 - 310 * np.cos(turn), height / 2 - (height / 2 - 50) * np.sin(turn)]
    radii = 27 + 20 * np.sqrt(kinetics.populations)
    parts = []
    if kinetics.has_rates:
        taken = list(places)
        rates = kinetics.rate_matrix
        exits = rates / (-rates.diagonal()[:, None]).clip(min=1e-300)
        main = (exits == exits.max(1, keepdims=True)) & (exits > 0)
        drawn = main | main.T | ((exits >= _DRAWN_SHARE) & (count <= LABELLED_STATES))
        for a, b in np.argwhere(drawn):
            label = duration(1 / rates[a, b], ps_per_unit) if count <= LABELLED_STATES else ""
            if label and any(states[state].lower_bound for state in {a, b} - {0}):
                label = f"≥ {label}"
            width = 1.2 + 2.3 * exits[a, b]
            parts.append(_arrow(places[[a, b]], radii[[a, b]], width, COLORS[a], label, taken))
    discs = [
        Markup(
            '<circle cx="{0:.0f}" cy="{1:.0f}" r="{2:.0f}" fill="{3}"/>'
            '<text x="{0:.0f}" y="{1:.0f}" fill="white" dy="-3" font-weight="bold" '
            'font-size="17">{4}</text>'
            '<text x="{0:.0f}" y="{1:.0f}" fill="white" dy="14">{5}</text>'
        ).format(*places[n], radii[n], COLORS[n], n, percent(state.population))
        for n, state in enumerate(states)
    ]
    lines, labels = zip(*parts, strict=True) if parts else ((), ())
    return Markup(
        '<svg id="network" role="img" aria-label="The states and their rates" viewBox="0 0 {} {}" '
        'text-anchor="middle" font-size="13">{}</svg>'
    ).format(_WIDTH, height, Markup().join([*lines, *discs, *labels]))


def _arrow(
    ends: np.ndarray,
    radii: np.ndarray,
    width: float,
    color: str,
    label: str,
    taken: list[np.ndarray],
) -> tuple[Markup, Markup]:
    along = (ends[1] - ends[0]) / np.linalg.norm(ends[1] - ends[0])
    aside = np.array([-along[1], along[0]])
    tail, tip = ends + 9 * aside + np.outer([radii[0] + 2, -radii[1] - 3], along)
    neck, spots = tip - 12 * along, tail + np.outer(_ALONG, tip - tail) + 4 * aside
    room = (np.abs(spots[:, None] - taken) / _LABEL).max(2).min(1).clip(max=1)
    taken.append(spots[room.argmax()])
    line = Markup(
        '<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}" stroke="{color}" stroke-width="{width:.1f}"/>'
        '<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}L{:.0f} {:.0f}z" fill="{color}"/>'
    ).format(*tail, *neck, *tip, *(neck + 5 * aside), *(neck - 5 * aside), color=color, width=width)
    text = Markup(
        '<text x="{:.0f}" y="{:.0f}" dy="4" fill="{}" stroke="white" stroke-width="10" '
        'stroke-linejoin="round" paint-order="stroke" font-weight="600">{}</text>'
    ).format(*taken[-1], color, label)
    return line, text


def structures(molecule: Molecule, states: list[np.ndarray]) -> list[Markup]:
    """For each state its typical structure, over faint others. All are seen from one direction."""
    bonds, colors = _skeleton(molecule, states[0][0])
    atoms = np.unique(bonds) if len(bonds) else np.arange(len(molecule))
    view = _view(np.concatenate([frames[0, atoms] for frames in states]))
    return [_picture("Structures of the state", _sticks(view(x), bonds, colors)) for x in states]


def motions(molecule: Molecule, structure: np.ndarray, sides: list[np.ndarray]) -> list[Markup]:
    """For each process, the mean structure of its rarer side in colour, over the other in grey."""
    bonds = _skeleton(molecule, structure)[0]
    view = _view(np.concatenate(sides).reshape(-1, 3))
    pictures = []
    for x, color in zip(sides, COLORS, strict=False):
        drawings = (
            _sticks(view(side[None]), bonds, [shade] * len(molecule), width=1.6)
            for side, shade in zip(x, ("#c3cad0", color), strict=True)
        )
        pictures.append(_picture("The two sides of the process", "".join(drawings)))
    return pictures


def poses(molecule: Molecule, held: np.ndarray, ligand: Ligand) -> list[Markup]:
    """The polymer from two sides, with a numbered disc at each pose; those behind it are paler."""
    x = ligand.poses[0].structure[held]
    bonds = _skeleton(molecule.take(held), x)[0]
    centers = np.array([pose.center for pose in ligand.poses])
    view = _view(np.r_[x, centers])
    pictures = []
    for turn in np.array([[1, 1, 1], [-1, 1, -1]]):
        drawing = _sticks(turn * view(x[None]), bonds, [MUTED] * len(x), width=1)
        places = turn * view(centers)
        for number in np.argsort(places[:, 2]):
            drawing += (
                f'<g opacity="{1 if places[number, 2] > 0 else 0.45}" '
                f'transform="translate({places[number, 0]:.1f} {places[number, 1]:.1f})">'
                f'<circle r="5" fill="{COLORS[number % len(COLORS)]}"/>'
                f'<text dy="2" font-size="6" fill="white" text-anchor="middle">{number}</text></g>'
            )
        pictures.append(_picture("Where the poses lie", drawing))
    return pictures


def _skeleton(molecule: Molecule, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The bonds to draw, and each atom's colour. A protein is a trace, from blue to red."""
    bonds = np.array(molecule.bonds, int).reshape(-1, 2)
    alpha = alpha_carbons(molecule)
    colors = [ELEMENT_COLORS.get(element, "#8a7f9c") for element in molecule.elements]
    if len(alpha) > 2 and (len(molecule) > _MOST_ATOMS or len(alpha) == len(molecule)):
        joined = np.linalg.norm(np.diff(x[alpha], axis=0), axis=1) < TRACE_BOND + 0.3
        numbers = np.array(molecule.residue_ids)
        others = bonds[~np.isin(numbers[bonds[:, 0]], numbers[alpha])]
        bonds = np.concatenate([np.c_[alpha[:-1], alpha[1:]][joined], others])
        for place, atom in enumerate(alpha):
            colors[atom] = f"hsl({240 * (1 - place / len(alpha)):.0f} 65% 42%)"
    return bonds, colors


def _view(points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From Å to a picture that these points fill, seen from where they are flattest."""
    center = points.mean(0)
    axes = np.linalg.eigh((points - center).T @ (points - center))[1][:, ::-1].copy()
    axes[:, 2] *= np.linalg.det(axes)  # no mirror image
    scale = 0.92 / np.abs((points - center) @ axes[:, :2] / [130, 85]).max()
    return lambda x: (x - center) @ axes * [scale, -scale, scale]


def _picture(label: str, drawing: str) -> Markup:
    return Markup(
        f'<svg role="img" aria-label="{label}" viewBox="-130 -85 260 170" stroke-linecap="round">'
        f"{drawing}</svg>"
    )


def _sticks(
    frames: np.ndarray, bonds: np.ndarray, colors: list[str], width: float | None = None
) -> str:
    def line(a: np.ndarray, b: np.ndarray) -> str:
        return f"M{a[0]:.1f} {a[1]:.1f}L{b[0]:.1f} {b[1]:.1f}"

    x, faint = frames[0], "".join(line(*x[bond]) for x in frames[1:] for bond in bonds)
    width = width or (3.5 if len(bonds) < 100 else 2)
    halves = (
        f'<path d="{line(x[atom], x[bond].mean(0))}" stroke="{colors[atom]}"/>'
        for bond in bonds[np.argsort(x[bonds, 2].sum(1))]
        for atom in bond
    )
    return (
        f'<path d="{faint}" stroke="#d5dbe0" stroke-width="1"/>'
        f'<g stroke-width="{width}">{"".join(halves)}</g>'
    )
