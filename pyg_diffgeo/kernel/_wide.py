"""Numba loops for ``ops.outer`` when f has few columns, h has many, and edges are sorted by target.

This is Γ of a few coordinates with many channels. Once the channels outgrow the cache, the time
goes into waiting for each neighbour's row. Targets are therefore taken in the order of a
breadth-first search, in which consecutive ones share their neighbours, and rows are prefetched.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import fetch_row, fetch_span, unsigned, weighted_rows

_compile = compiler(reorder=True)

# How many targets ahead each array is prefetched. Edges are found through `starts`, so that leads.
_SEARCH_STARTS_AHEAD = 16
_STARTS_AHEAD = 12
_EDGES_AHEAD = 8
_PREFETCHED_EDGES = 32  # for each target


@_compile
def find_starts(starts: Any, dst: Any) -> bool:
    """Fill in row pointers, so that target i has the edges ``starts[i]:starts[i + 1]``.

    Returns False if the edges are not sorted by target.
    """
    is_sorted = True
    for e in range(1, len(dst)):
        is_sorted &= dst[unsigned(e - 1)] <= dst[unsigned(e)]
    if not is_sorted:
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
    """Fill ``order`` with all nodes in breadth-first order. It has room for one more."""
    nodes = len(starts) - 1
    seed = 0
    end = 0  # the queue is order[place:end]
    unvisited = np.ones(nodes, np.uint8)
    for place in range(nodes):
        if place == end:  # the queue is empty, so start again from an unvisited node
            while not unvisited[seed]:
                seed += 1
            order[end] = seed
            unvisited[seed] = 0
            end += 1
        fetch_span(starts, order[min(place + _SEARCH_STARTS_AHEAD, end - 1)], 1)
        fetch_span(src, starts[order[min(place + _EDGES_AHEAD, end - 1)]], _PREFETCHED_EDGES)
        i = order[place]
        for e in range(unsigned(starts[i]), unsigned(starts[i + 1])):
            j = unsigned(src[e])
            if unvisited[j]:
                order[end] = j
                unvisited[j] = 0
                end += 1


@_compile
def outer(
    out: Any, lo: int, hi: int, order: Any, starts: Any, src: Any, w: Any, f: Any, a: Any, h: Any,
    b: Any, short: Any, lanes: Any,
) -> None:  # fmt: skip
    """Set the rows ``order[lo:hi]`` of ``out`` ``[targets, F, H]`` to Σ_e w_e δf δhᵀ.

    The tuple ``short`` has length F. Channels of h are summed ``len(lanes)`` at a time.
    """
    width = len(short)
    channels = h.shape[1]
    max_degree = 0
    for i in range(len(out)):
        max_degree = max(max_degree, starts[i + 1] - starts[i])
    scale = np.empty((max_degree, width), out.dtype)  # w_e δf on the edges of one target
    flat_out = out.reshape(len(out), -1)
    for place in range(lo, hi):
        fetch_span(starts, order[min(place + _STARTS_AHEAD, hi - 1)], 1)
        upcoming_edge = starts[order[min(place + _EDGES_AHEAD, hi - 1)]]
        fetch_span(src, upcoming_edge, _PREFETCHED_EDGES)
        fetch_span(w, upcoming_edge, _PREFETCHED_EDGES)
        next_target = order[min(place + 1, hi - 1)]
        i = order[place]
        fetch_row(flat_out, next_target)
        fetch_row(b, next_target)
        for e in range(starts[next_target], starts[next_target + 1]):
            fetch_row(f, src[unsigned(e)])
            fetch_row(h, src[unsigned(e)])

        first, last = starts[i], starts[i + 1]
        for e in range(unsigned(first), unsigned(last)):
            for p in range(width):
                scale[e - unsigned(first), p] = w[e] * (f[unsigned(src[e]), p] - a[i, p])
        for q in range(0, channels, len(lanes)):
            column = min(q, channels - len(lanes))  # the last block may overlap the one before
            weighted_rows(out[i], h, src[first:last], b[i], scale, column, short, lanes)
