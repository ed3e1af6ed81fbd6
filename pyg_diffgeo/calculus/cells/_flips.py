"""A compiled loop that flips the edges of a closed surface until it is intrinsically Delaunay."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_TIE = 1e-10  # an edge is Delaunay if the angles that face it sum to at most π plus this
_MOST_FLIPS = 200  # for each edge; rounding could otherwise flip a degenerate one for ever


@_compile
def _angle(a: float, b: float, opposite: float) -> float:
    """The angle between the sides a and b of a triangle, by the law of cosines."""
    return np.arccos(min(max((a * a + b * b - opposite * opposite) / (2 * a * b), -1.0), 1.0))


@_compile
def flip(after: Any, twin: Any, tail: Any, length: Any) -> None:
    """Make the triangulation Delaunay, in place. The arguments are the fields of ``HalfEdges``."""
    count = len(after)
    stack = np.arange(count)  # its first ``size`` entries are the half-edges yet to be checked
    size = count
    is_stacked = np.ones(count, np.bool_)
    for _ in range(_MOST_FLIPS * count):
        if size == 0:
            return
        size -= 1
        # The two triangles on the edge are (h, h1, h2) and (t, t1, t2).
        h = stack[size]
        is_stacked[h] = False
        t = twin[h]
        h1, h2 = after[h], after[after[h]]
        t1, t2 = after[t], after[after[t]]
        facing_h = _angle(length[h1], length[h2], length[h])
        facing_t = _angle(length[t1], length[t2], length[h])
        if facing_h + facing_t <= np.pi + _TIE or t in (h1, h2):
            continue

        # The new edge faces the whole corner at h's tail, between the sides a and b.
        a, b = length[h2], length[t1]
        corner = _angle(length[h], a, length[h1]) + _angle(length[h], b, length[t2])
        length[h] = length[t] = np.sqrt((a - b) ** 2 + 4 * a * b * np.sin(corner / 2) ** 2)
        tail[h], tail[t] = tail[t2], tail[h2]
        after[h], after[h2], after[t1] = h2, t1, h
        after[t], after[t2], after[h1] = t2, h1, t
        for side in (h1, h2, t1, t2):
            if not is_stacked[side]:
                is_stacked[side] = True
                stack[size] = side
                size += 1
