"""Geodesic distance on triangles, by unfolding them into a plane with the source.

Each half-edge keeps the image of the source that is nearest to its middle, and passes it on through
its triangle, as in geodesic source propagation (Trettner, Bommes and Kobbelt, 2021). Saddles cast
shadows. A path into one turns at the shadow's edge, and that point becomes the source. So distances
are exact on a flat, convex mesh, and elsewhere a little too long.
"""

import heapq
from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_GAIN = 1e-7  # of a distance: a smaller improvement is not passed on
_TIE = 1e-4  # so that a corner in line with the source, as on a grid, does not replace it


@_compile
def _placed(base: float, to_start: float, to_end: float) -> complex:
    """The point above the segment from 0 to ``base`` that has these distances from its ends."""
    x = (base * base + (to_start - to_end) * (to_start + to_end)) / (2 * base)
    return complex(x, np.sqrt(max(to_start * to_start - x * x, 0.0)))


@_compile
def _slope(point: complex, source: complex) -> float:
    """The angle from the upward vertical at which the source sees a point."""
    return np.arctan2(point.real - source.real, point.imag - source.imag)


@_compile
def _last_turn(target: complex, source: complex, base: float, low: float, high: float) -> complex:
    """Of the path from a source below the segment to a target above it.

    The source shines through the segment at angles from ``low`` to ``high``.
    """
    angle = _slope(target, source)
    lit = min(max(angle, low), high)
    crossing = source.real - source.imag * np.tan(lit)
    if abs(lit - angle) < _TIE and -_TIE * base <= crossing <= (1 + _TIE) * base:
        return source
    return complex(min(max(crossing, 0.0), base), 0)


@_compile
def distances(after: Any, twin: Any, tail: Any, length: Any, is_saddle: Any, start: int) -> Any:
    """From the vertex ``start`` to all, on the half-edges of a closed surface."""
    distance = np.full(len(is_saddle), np.inf)
    distance[start] = 0.0
    to_middle = np.full(len(tail), np.inf)
    # The image's distances to the start and to the edge's two ends. Then the angles, from the
    # edge's middle, beyond which saddles cast shadows.
    images = np.zeros((len(tail), 5))
    front = []
    for edge in np.flatnonzero(tail == start):
        to_middle[edge] = length[edge] / 2
        images[edge] = 0.0, 0.0, length[edge], -np.inf, np.inf
        front.append((to_middle[edge], edge))
    heapq.heapify(front)
    while front:
        key, edge = heapq.heappop(front)
        if key > to_middle[edge]:
            continue
        right, left, base = after[edge], after[after[edge]], length[edge]
        behind, to_tail, to_head, low, high = images[edge]
        source = _placed(base, to_tail, to_head).conjugate()
        apex = _placed(base, length[left], length[right])
        ahead = _slope(base / 2 + 0j, source)
        low, high = ahead + low, ahead + high
        if is_saddle[tail[edge]] and to_tail > _TIE * base:
            low = max(low, _slope(0j, source))
        if is_saddle[tail[right]] and to_head > _TIE * base:
            high = min(high, _slope(base + 0j, source))
        turn = _last_turn(apex, source, base, low, high)
        reached = behind + abs(turn - source) + abs(apex - turn)
        distance[tail[left]] = min(distance[tail[left]], reached)
        for onward, first, last in ((twin[right], apex, base + 0j), (twin[left], 0j, apex)):
            middle = (first + last) / 2
            turn = _last_turn(middle, source, base, low, high)
            to_turn = behind + abs(turn - source)
            reached = (1 + _TIE) * to_turn + abs(middle - turn)
            if reached < (1 - _GAIN) * to_middle[onward]:
                to_middle[onward], ahead = reached, _slope(middle, source)
                lit = (low - ahead, high - ahead) if turn == source else (-np.inf, np.inf)
                images[onward] = to_turn, abs(first - turn), abs(last - turn), *lit
                heapq.heappush(front, (reached, onward))
    return distance
