"""Small drawings in SVG: the network of states, and a state's structures."""

from typing import Any

import numpy as np
from markupsafe import Markup

from pyg_diffgeo.molecules.wording import percent
from pyg_diffgeo.plot._molecule import ELEMENT_COLORS
from pyg_diffgeo.plot._style import COLORS
from pyg_diffgeo.series.clock import duration
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, alpha_carbons

_WIDTH, _HEIGHT = 860, 460
_DRAWN_SHARE = 0.1  # of a state's exits; rarer links would hide the rest
_ALONG, _LABEL = (0.33, 0.22, 0.45, 0.57, 0.7), (64, 22)  # places for a label, and its room
_MOST_ATOMS = 150  # more are drawn as a trace


def network(summary: dict[str, Any]) -> Markup:
    """A disc for each state, and on each arrow the mean time in a state for one step along it."""
    states, rates = summary["states"], summary["rates"]
    count, height = len(states), _HEIGHT if len(states) > 2 else 170
    turn = 2 * np.pi * np.arange(count) / count
    places = np.c_[_WIDTH / 2 - 310 * np.cos(turn), height / 2 - (height / 2 - 50) * np.sin(turn)]
    radii, parts = 27 + 20 * np.sqrt([state["population"] for state in states]), []
    taken = list(places)
    if rates:
        matrix = np.array(rates["rate_matrix"])
        exits = matrix / -matrix.diagonal()[:, None]
        for a, b in np.argwhere(np.maximum(exits, exits.T) >= _DRAWN_SHARE):
            bound = "≥ " * any(states[n]["lower_bound"] for n in {a, b} - {0})
            label = bound + duration(1 / matrix[a, b], 1.0 if rates["unit"] == "ps" else None)
            parts.append(
                _arrow(
                    places[[a, b]], radii[[a, b]], 1.2 + 2.3 * exits[a, b], COLORS[a], label, taken
                )
            )
    discs = [
        Markup(
            '<circle cx="{0:.0f}" cy="{1:.0f}" r="{2:.0f}" fill="{3}"/>'
            '<text x="{0:.0f}" y="{1:.0f}" fill="white" dy="-3" font-weight="bold" '
            'font-size="17">{4}</text>'
            '<text x="{0:.0f}" y="{1:.0f}" fill="white" dy="14">{5}</text>'
        ).format(*places[n], radii[n], COLORS[n], n, percent(state["population"]))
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
    atoms, bonds, alpha = (
        np.arange(len(molecule)),
        np.array(molecule.bonds, int).reshape(-1, 2),
        alpha_carbons(molecule),
    )
    colors = [ELEMENT_COLORS.get(element, "#8a7f9c") for element in molecule.elements]
    if len(alpha) > 2 and (len(molecule) > _MOST_ATOMS or len(alpha) == len(molecule)):
        joined = np.linalg.norm(np.diff(states[0][0, alpha], axis=0), axis=1) < TRACE_BOND + 0.3
        loose = bonds[
            ~np.isin(
                np.array(molecule.residue_ids)[bonds[:, 0]], np.array(molecule.residue_ids)[alpha]
            )
        ]
        bonds = np.concatenate([np.c_[alpha[:-1], alpha[1:]][joined], loose])
        for place, atom in enumerate(alpha):
            colors[atom] = f"hsl({240 * (1 - place / len(alpha)):.0f} 65% 42%)"
    atoms = np.unique(bonds) if len(bonds) else atoms
    typical = np.concatenate([frames[0, atoms] for frames in states])
    center = typical.mean(0)
    axes = np.linalg.eigh((typical - center).T @ (typical - center))[1][:, ::-1].copy()
    axes[:, 2] *= np.linalg.det(axes)  # no mirror image
    scale = 0.92 / np.abs((typical - center) @ axes[:, :2] / [130, 85]).max()
    return [
        _sticks((frames - center) @ axes * [scale, -scale, scale], bonds, colors)
        for frames in states
    ]


def _sticks(frames: np.ndarray, bonds: np.ndarray, colors: list[str]) -> Markup:
    def line(a: np.ndarray, b: np.ndarray) -> str:
        return f"M{a[0]:.1f} {a[1]:.1f}L{b[0]:.1f} {b[1]:.1f}"

    x, faint = frames[0], "".join(line(*x[bond]) for x in frames[1:] for bond in bonds)
    width = 3.5 if len(bonds) < 100 else 2
    halves = (
        f'<path d="{line(x[atom], x[bond].mean(0))}" stroke="{colors[atom]}"/>'
        for bond in bonds[np.argsort(x[bonds, 2].sum(1))]
        for atom in bond
    )
    return Markup(
        '<svg role="img" aria-label="Structures of the state" viewBox="-130 -85 260 170" '
        'stroke-linecap="round">'
        f'<path d="{faint}" stroke="#d5dbe0" stroke-width="1"/>'
        f'<g stroke-width="{width}">{"".join(halves)}</g></svg>'
    )
