"""The compiled loop for Γ of a few coordinates and many channels, on edges sorted by target.

Once the channels outgrow the cache, the time goes into waiting for each neighbour's row. Targets
are therefore taken in the order of a breadth-first search, in which they share their neighbours.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import fetch_row, fetch_span, unsigned, weighted_rows

_compile = compiler(reorder=True)
_AHEAD = 4  # targets


@_compile
def find_starts(starts: Any, dst: Any) -> bool:
    """Fills in each target's first edge, and the end. False if the edges are not sorted."""
    rising = True
    for e in range(1, len(dst)):
        rising &= dst[unsigned(e - 1)] <= dst[unsigned(e)]
    if not rising:
        return False
    e = 0
    for i in range(len(starts)):
        guess = 2 * e - starts[i - 2] if i > 1 else e  # as many edges as the last target had
        if e < guess < len(dst) and dst[guess - 1] < i:
            e = guess
        while e < len(dst) and dst[unsigned(e)] < i:
            e += 1
        starts[i] = e
    return True


@_compile
def search(order: Any, src: Any, starts: Any) -> None:
    """Fills ``order``, which has room for one more, with all the nodes."""
    count, seed, end = len(starts) - 1, 0, 0
    fresh = np.ones(count, np.uint8)
    for place in range(count):
        if place == end:
            while not fresh[seed]:
                seed += 1
            order[end], fresh[seed], end = seed, 0, end + 1
        fetch_span(starts, order[min(place + 4 * _AHEAD, end - 1)], 1)
        fetch_span(src, starts[order[min(place + 2 * _AHEAD, end - 1)]], 32)
        i = order[place]
        for e in range(unsigned(starts[i]), unsigned(starts[i + 1])):
            j = unsigned(src[e])
            if fresh[j]:
                order[end], fresh[j], end = j, 0, end + 1


@_compile
def outer(
    out: Any, lo: int, hi: int, order: Any, starts: Any, src: Any, w: Any, f: Any, a: Any, h: Any,
    b: Any, short: Any, lanes: Any,
) -> None:  # fmt: skip
    """Sets the rows ``order[lo:hi]``, as many channels at a time as ``lanes`` is long."""
    width, channels, most = len(short), h.shape[1], 0
    for i in range(len(out)):
        most = max(most, starts[i + 1] - starts[i])
    scale, flat = np.empty((most, width), out.dtype), out.reshape(len(out), -1)
    for place in range(lo, hi):
        fetch_span(starts, order[min(place + 3 * _AHEAD, hi - 1)], 1)
        coming = starts[order[min(place + 2 * _AHEAD, hi - 1)]]
        fetch_span(src, coming, 32)
        fetch_span(w, coming, 32)
        soon, i = order[min(place + 1, hi - 1)], order[place]
        fetch_row(flat, soon)
        fetch_row(b, soon)
        for e in range(starts[soon], starts[soon + 1]):
            fetch_row(f, src[unsigned(e)])
            fetch_row(h, src[unsigned(e)])
        first, last = starts[i], starts[i + 1]
        for e in range(unsigned(first), unsigned(last)):
            for p in range(width):
                scale[e - unsigned(first), p] = w[e] * (f[unsigned(src[e]), p] - a[i, p])
        for q in range(0, channels, len(lanes)):
            column = min(q, channels - len(lanes))  # the last block may overlap the one before
            weighted_rows(out[i], h, src[first:last], b[i], scale, column, short, lanes)
