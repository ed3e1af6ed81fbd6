"""Geodesic distance on triangles, by unfolding them into a plane with the source.

Each half-edge keeps the image of the source that is nearest to its middle, and passes it on through
its triangle, as in geodesic source propagation (Trettner, Bommes and Kobbelt, 2021). Saddles cast
shadows. A path into one turns at the shadow's edge, and that point becomes the source. So distances
are exact on a flat, convex mesh, and elsewhere a little too long.

Points of the plane are complex numbers. The current half-edge runs from 0 to ``base`` on the real
axis, with its triangle above it and the source below.
"""

import heapq
from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_LEAST_GAIN = 1e-7  # of a distance: a smaller improvement is not passed on
_TIE = 1e-4  # so that a corner in line with the source, as on a grid, does not replace it


@_compile
def _placed(base: float, to_start: float, to_end: float) -> complex:
    """The point above the segment from 0 to ``base`` that has these distances from its ends."""
    x = (base * base + (to_start - to_end) * (to_start + to_end)) / (2 * base)
    return complex(x, np.sqrt(max(to_start * to_start - x * x, 0.0)))


@_compile
def _bearing(point: complex, source: complex) -> float:
    """The angle from the upward vertical at which the source sees a point."""
    return np.arctan2(point.real - source.real, point.imag - source.imag)


@_compile
def _last_turn(target: complex, source: complex, base: float, low: float, high: float) -> complex:
    """Where the path from the source to a target above the segment last turns.

    The source shines through the segment at bearings from ``low`` to ``high``. If it lights the
    target, the result is the source itself. Otherwise it is a point of the segment.
    """
    bearing = _bearing(target, source)
    nearest_lit = min(max(bearing, low), high)
    crossing = source.real - source.imag * np.tan(nearest_lit)
    if abs(nearest_lit - bearing) < _TIE and -_TIE * base <= crossing <= (1 + _TIE) * base:
        return source
    return complex(min(max(crossing, 0.0), base), 0)


@_compile
def distances(after: Any, twin: Any, tail: Any, length: Any, is_saddle: Any, start: int) -> Any:
    """Distances from the vertex ``start`` to all, on the ``HalfEdges`` of a closed surface."""
    distance = np.full(len(is_saddle), np.inf)
    distance[start] = 0.0
    to_middle = np.full(len(tail), np.inf)  # the distance to the middle of each half-edge
    # For each half-edge, its image's distances to the start and to the edge's two ends. Then the
    # bearings, counted from the edge's middle, beyond which saddles cast shadows.
    images = np.zeros((len(tail), 5))
    front = []
    for edge in np.flatnonzero(tail == start):
        to_middle[edge] = length[edge] / 2
        images[edge] = 0.0, 0.0, length[edge], -np.inf, np.inf
        front.append((to_middle[edge], edge))
    heapq.heapify(front)
    while front:
        key, edge = heapq.heappop(front)
        if key > to_middle[edge]:  # a nearer image has come since
            continue

        # Lay out the triangle and the source, and narrow the light by the edge's own ends.
        right = after[edge]
        left = after[right]
        base = length[edge]
        to_source, to_tail, to_head, low, high = images[edge]
        source = _placed(base, to_tail, to_head).conjugate()
        apex = _placed(base, length[left], length[right])
        middle_bearing = _bearing(base / 2 + 0j, source)
        low += middle_bearing
        high += middle_bearing
        if is_saddle[tail[edge]] and to_tail > _TIE * base:
            low = max(low, _bearing(0j, source))
        if is_saddle[tail[right]] and to_head > _TIE * base:
            high = min(high, _bearing(base + 0j, source))

        turn = _last_turn(apex, source, base, low, high)
        to_apex = to_source + abs(turn - source) + abs(apex - turn)
        distance[tail[left]] = min(distance[tail[left]], to_apex)

        # Offer the image to the triangles beyond the other two sides.
        for onward, first, last in ((twin[right], apex, base + 0j), (twin[left], 0j, apex)):
            middle = (first + last) / 2
            turn = _last_turn(middle, source, base, low, high)
            to_turn = to_source + abs(turn - source)
            offered = (1 + _TIE) * to_turn + abs(middle - turn)
            if offered < (1 - _LEAST_GAIN) * to_middle[onward]:
                to_middle[onward] = offered
                bearing = _bearing(middle, source)
                lit = (low - bearing, high - bearing) if turn == source else (-np.inf, np.inf)
                images[onward] = to_turn, abs(first - turn), abs(last - turn), *lit
                heapq.heappush(front, (offered, onward))
    return distance
