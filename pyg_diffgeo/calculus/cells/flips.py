"""A compiled loop that flips the edges of a closed surface until it is intrinsically Delaunay."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_TIE = 1e-10
_MOST_FLIPS = 200  # for each edge; rounding could otherwise flip a degenerate one for ever


@_compile
def _angle(a: float, b: float, opposite: float) -> float:
    return np.arccos(min(max((a * a + b * b - opposite * opposite) / (2 * a * b), -1.0), 1.0))


@_compile
def flip(after: Any, twin: Any, tail: Any, length: Any) -> None:
    """In place. Each half-edge has the next one of its triangle, a twin, a tail and a length."""
    count = len(after)
    stack, waiting, size = np.arange(count), np.ones(count, np.bool_), count
    for _ in range(_MOST_FLIPS * count):
        if size == 0:
            return
        size -= 1
        h, waiting[stack[size]] = stack[size], False
        t = twin[h]
        h1, h2, t1, t2 = after[h], after[after[h]], after[t], after[after[t]]
        facing = _angle(length[h1], length[h2], length[h]) + _angle(
            length[t1], length[t2], length[h]
        )
        if facing <= np.pi + _TIE or t in (h1, h2):
            continue
        corner = _angle(length[h], length[h2], length[h1]) + _angle(
            length[h], length[t1], length[t2]
        )
        a, b = length[h2], length[t1]
        length[h] = length[t] = np.sqrt((a - b) ** 2 + 4 * a * b * np.sin(corner / 2) ** 2)
        tail[h], tail[t] = tail[t2], tail[h2]
        after[h], after[h2], after[t1] = h2, t1, h
        after[t], after[t2], after[h1] = t2, h1, t
        for side in (h1, h2, t1, t2):
            if not waiting[side]:
                stack[size], waiting[side], size = side, True, size + 1
