"""The network of states and their rates, drawn in Scalable Vector Graphics. Lengths are pixels."""

import numpy as np
from markupsafe import Markup

from pyg_diffgeo.kinetics.model import KineticModel
from pyg_diffgeo.molecules.report.phrases import percent
from pyg_diffgeo.plot._style import COLORS
from pyg_diffgeo.series.clock import duration

MOST_LABELLED_STATES = 6
_LEAST_EXIT_SHARE = 0.2  # of a state's exits; rarer links would hide the rest

# The states lie on an ellipse.
_WIDTH = 860
_HEIGHT = 460
_TWO_STATE_HEIGHT = 170
_STATES_IN_HEIGHT = 10  # the picture grows for each state beyond these
_HEIGHT_PER_STATE = 20
_SEMI_MAJOR_AXIS = 310
_VERTICAL_MARGIN = 50
_LEAST_RADIUS = 27
_RADIUS_RANGE = 20  # times the square root of the population

_LEAST_ARROW_WIDTH = 1.2
_ARROW_WIDTH_RANGE = 2.3  # times the share of the state's exits
_ARROW_OFFSET = 9  # to one side, which leaves room for the opposite arrow
_TAIL_GAP = 2
_TIP_GAP = 3
_HEAD_LENGTH = 12
_HEAD_HALF_WIDTH = 5
_LABEL_PLACES = (0.33, 0.22, 0.45, 0.57, 0.7)  # along an arrow, in order of preference
_LABEL_OFFSET = 4
_LABEL_SIZE = (64, 22)


def network(kinetics: KineticModel, ps_per_unit: float | None) -> Markup:
    """A disc for each state, and on each arrow the mean time in a state for one step along it.

    Among many states only each one's main exit is drawn, and the times are left to the table.
    """
    count = len(kinetics.states)
    if count > 2:
        height = _HEIGHT + _HEIGHT_PER_STATE * max(count - _STATES_IN_HEIGHT, 0)
    else:
        height = _TWO_STATE_HEIGHT
    angle = 2 * np.pi * np.arange(count) / count
    x = _WIDTH / 2 - _SEMI_MAJOR_AXIS * np.cos(angle)
    y = height / 2 - (height / 2 - _VERTICAL_MARGIN) * np.sin(angle)
    centers = np.c_[x, y]
    radii = _LEAST_RADIUS + _RADIUS_RANGE * np.sqrt(kinetics.populations)

    arrows = []
    labels = []
    occupied = list(centers)
    for source, target, exit_share in _drawn_links(kinetics):
        ends = [source, target]
        width = _LEAST_ARROW_WIDTH + _ARROW_WIDTH_RANGE * exit_share
        arrow, label_places = _arrow(centers[ends], radii[ends], width, COLORS[source])
        arrows.append(arrow)
        place = _roomiest(label_places, occupied)
        occupied.append(place)
        text = _link_time(kinetics, source, target, ps_per_unit)
        labels.append(_label(place, text, COLORS[source]))
    discs = [
        _disc(centers[number], radii[number], number, state.population)
        for number, state in enumerate(kinetics.states)
    ]
    return Markup(
        '<svg id="network" role="img" aria-label="The states and their rates" viewBox="0 0 {} {}" '
        'text-anchor="middle" font-size="13">{}</svg>'
    ).format(_WIDTH, height, Markup().join([*arrows, *discs, *labels]))


def _drawn_links(kinetics: KineticModel) -> list[tuple[int, int, float]]:
    """The source, the target and the share of the source's exits, for each link that is drawn."""
    if not kinetics.has_rates:
        return []
    rates = kinetics.rate_matrix
    exit_share = rates / (-rates.diagonal()[:, None]).clip(min=1e-300)
    is_main_exit = (exit_share == exit_share.max(1, keepdims=True)) & (exit_share > 0)
    is_drawn = is_main_exit | is_main_exit.T
    if len(rates) <= MOST_LABELLED_STATES:
        is_drawn |= exit_share >= _LEAST_EXIT_SHARE
    return [(a, b, exit_share[a, b]) for a, b in np.argwhere(is_drawn)]


def _link_time(kinetics: KineticModel, source: int, target: int, ps_per_unit: float | None) -> str:
    """The inverse of a link's rate as text; nothing if there are too many states."""
    if len(kinetics.states) > MOST_LABELLED_STATES:
        return ""
    time = duration(1 / kinetics.rate_matrix[source, target], ps_per_unit)
    is_lower_bound = any(kinetics.states[state].lower_bound for state in {source, target} - {0})
    return f"≥ {time}" if is_lower_bound else time


def _arrow(
    centers: np.ndarray, radii: np.ndarray, width: float, color: str
) -> tuple[Markup, np.ndarray]:
    """An arrow from the first of two discs to the second, and the places for its label."""
    along = (centers[1] - centers[0]) / np.linalg.norm(centers[1] - centers[0])
    aside = np.array([-along[1], along[0]])
    clearances = [radii[0] + _TAIL_GAP, -radii[1] - _TIP_GAP]
    tail, tip = centers + _ARROW_OFFSET * aside + np.outer(clearances, along)
    neck = tip - _HEAD_LENGTH * along
    barb = _HEAD_HALF_WIDTH * aside
    arrow = Markup(
        '<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}" stroke="{color}" stroke-width="{width:.1f}"/>'
        '<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}L{:.0f} {:.0f}z" fill="{color}"/>'
    ).format(*tail, *neck, *tip, *(neck + barb), *(neck - barb), color=color, width=width)
    return arrow, tail + np.outer(_LABEL_PLACES, tip - tail) + _LABEL_OFFSET * aside


def _roomiest(places: np.ndarray, occupied: list[np.ndarray]) -> np.ndarray:
    """The first place where a label is clear of the occupied ones, or else the most nearly so."""
    room = (np.abs(places[:, None] - occupied) / _LABEL_SIZE).max(2).min(1).clip(max=1)
    return places[room.argmax()]


def _label(place: np.ndarray, text: str, color: str) -> Markup:
    return Markup(
        '<text x="{:.0f}" y="{:.0f}" dy="4" fill="{}" stroke="white" stroke-width="10" '
        'stroke-linejoin="round" paint-order="stroke" font-weight="600">{}</text>'
    ).format(*place, color, text)


def _disc(center: np.ndarray, radius: float, state: int, population: float) -> Markup:
    x, y = center
    return Markup(
        '<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius:.0f}" fill="{color}"/>'
        '<text x="{x:.0f}" y="{y:.0f}" fill="white" dy="-3" font-weight="bold" '
        'font-size="17">{state}</text>'
        '<text x="{x:.0f}" y="{y:.0f}" fill="white" dy="14">{share}</text>'
    ).format(x=x, y=y, radius=radius, color=COLORS[state], state=state, share=percent(population))
