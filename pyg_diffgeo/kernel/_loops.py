"""Numba loops for the sums over edges on the CPU. ``ops`` defines them, and their notation.

Every loop fills the rows ``lo:hi`` of ``out`` and no others, so threads need no locks and the
result does not depend on their number. Edge e runs from the source j = ``src[e]`` to the target
i = ``dst[e]``. Edges may be in any order unless a loop says otherwise.

``short`` and ``short_h`` are tuples that only carry a length: the number of columns of f and of h,
or 0 if there are many. A tuple's length is part of its type, so the compiler can unroll over it.
"""

from typing import Any

import numba
import numpy as np

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import fetch_row, registers, unsigned

_compile = compiler(reorder=True)
_PREFETCH_EDGES = 12  # a source's row is prefetched this many edges before it is needed


@numba.njit(inline="always")
def _upcoming_source(src: Any, e: int) -> Any:
    return src[unsigned(min(e + _PREFETCH_EDGES, len(src) - 1))]


@numba.njit(inline="always")
def _prefetch_in_range(out: Any, h: Any, j: int, lo: int, hi: int) -> None:
    """Prefetch row j, clamped to ``lo:hi`` so that no other thread loses its row of ``out``."""
    fetch_row(out, min(max(j, lo), hi - 1))
    fetch_row(h, min(max(j, lo), hi - 1))


@_compile
def normalize(out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, scale: Any, new: Any) -> None:
    """Sum the weights at each target into ``out``, and set ``new[e] = w[e] scale[i] / out[i]``.

    One pass is enough if each target's edges are consecutive and have a positive sum.
    """
    e = 0
    needs_second_pass = False
    while e < len(dst):
        i = dst[unsigned(e)]
        first = e
        total = out.dtype.type(0)
        if not lo <= i < hi:
            e += 1
            continue
        while e < len(dst) and dst[unsigned(e)] == i:
            total += w[unsigned(e)]
            e += 1
        needs_second_pass |= out[i] != 0 or not total > 0
        out[i] += total
        if not needs_second_pass:
            factor = scale[i] / total
            for edge in range(unsigned(first), unsigned(e)):
                new[edge] = w[edge] * factor
    if needs_second_pass:
        for e in range(len(dst)):
            if lo <= dst[e] < hi:
                i = unsigned(dst[e])
                new[e] = 0.0 if out[i] <= 0 else w[e] * (scale[i] / out[i])


@_compile
def outer_small(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any,
    short: Any, short_h: Any,
) -> None:  # fmt: skip
    """``outer`` for few columns: consecutive edges to one target are summed in registers."""
    width, width_h = len(short), len(short_h)
    e = 0
    total = registers(out, short, short_h)
    while e < len(dst):
        i = dst[unsigned(e)]
        if not lo <= i < hi:
            e += 1
            continue
        for entry in range(width * width_h):
            total[entry] = 0
        while e < len(dst) and dst[unsigned(e)] == i:
            fetch_row(h, _upcoming_source(src, e))
            j = unsigned(src[unsigned(e)])
            weight = w[unsigned(e)]
            e += 1
            for p in range(width):
                scale = weight * (f[j, p] - a[i, p])
                for q in range(width_h):
                    total[p * width_h + q] += scale * (h[j, q] - b[i, q])
        for p in range(width):
            for q in range(width_h):
                out[i, p, q] += total[p * width_h + q]


@_compile
def outer(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    """Add w_e δf δhᵀ to each edge's target in ``out`` ``[targets, F, H]``."""
    step = np.empty(h.shape[1], out.dtype)
    for e in range(len(src)):
        if lo <= dst[e] < hi:
            i, j = unsigned(dst[e]), unsigned(src[e])
            weight = w[e]
            fetch_row(f, _upcoming_source(src, e))
            fetch_row(h, _upcoming_source(src, e))
            for q in range(h.shape[1]):
                step[q] = h[j, q] - b[i, q]
            for p in range(f.shape[1]):
                scale = weight * (f[j, p] - a[i, p])
                for q in range(h.shape[1]):
                    out[i, p, q] += scale * step[q]


@_compile
def outer_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    """Add w_e δf δh, channel by channel, to each edge's target in ``out`` ``[targets, F]``."""
    for e in range(len(src)):
        if lo <= dst[e] < hi:
            i, j = unsigned(dst[e]), unsigned(src[e])
            weight = w[e]
            fetch_row(f, _upcoming_source(src, e))
            fetch_row(h, _upcoming_source(src, e))
            for p in range(f.shape[1]):
                out[i, p] += weight * (f[j, p] - a[i, p]) * (h[j, p] - b[i, p])


@_compile
def spread(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any,
    short: Any, short_h: Any,
) -> None:  # fmt: skip
    """Add w_e g_i δh to each edge's source in ``out`` ``[sources, F]``."""
    width = len(short) or g.shape[1]
    width_h = len(short_h) or h.shape[1]
    step = np.empty(width_h, out.dtype)
    for e in range(len(src)):
        _prefetch_in_range(out, h, _upcoming_source(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j = unsigned(dst[e]), unsigned(src[e])
            weight = w[e]
            for q in range(width_h):
                step[q] = weight * (h[j, q] - b[i, q])
            for p in range(width):
                total = out[j, p]
                for q in range(width_h):
                    total += g[i, p, q] * step[q]
                out[j, p] = total


@_compile
def spread_transposed(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any
) -> None:
    """``spread`` with g stored as ``[targets, H, F]``, which keeps a long F innermost."""
    for e in range(len(src)):
        _prefetch_in_range(out, h, _upcoming_source(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j = unsigned(dst[e]), unsigned(src[e])
            weight = w[e]
            for q in range(h.shape[1]):
                scale = weight * (h[j, q] - b[i, q])
                for p in range(g.shape[2]):
                    out[j, p] += scale * g[i, q, p]


@_compile
def spread_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any
) -> None:
    """``spread`` for a diagonal g, ``[targets, F]``."""
    for e in range(len(src)):
        _prefetch_in_range(out, h, _upcoming_source(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j = unsigned(dst[e]), unsigned(src[e])
            weight = w[e]
            for p in range(h.shape[1]):
                out[j, p] += weight * g[i, p] * (h[j, p] - b[i, p])


@_compile
def pairing(
    out: Any, lo: int, hi: int, src: Any, dst: Any, g: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    """Add δfᵀ g_i δh to each edge's entry of ``out`` ``[edges]``."""
    for e in range(lo, hi):
        i, j = unsigned(dst[e]), unsigned(src[e])
        total = out[e]
        for p in range(f.shape[1]):
            scale = f[j, p] - a[i, p]
            for q in range(h.shape[1]):
                total += scale * g[i, p, q] * (h[j, q] - b[i, q])
        out[e] = total


@_compile
def pairing_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, g: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    """``pairing`` for a diagonal g, ``[targets, F]``."""
    for e in range(lo, hi):
        i, j = unsigned(dst[e]), unsigned(src[e])
        total = out[e]
        for p in range(f.shape[1]):
            total += g[i, p] * (f[j, p] - a[i, p]) * (h[j, p] - b[i, p])
        out[e] = total


@_compile
def gaussian_moments(
    out: Any, lo: int, hi: int, src: Any, dst: Any, x: Any, y: Any, length2: Any, gaussian: Any,
    short: Any,
) -> None:  # fmt: skip
    """The first pass of ``bandwidth.automatic``, over edges that are sorted by target.

    For each edge it sets ``length2`` to |x_j − y_i|² and ``gaussian`` to exp(−length2 / s_i), where
    the bandwidth s_i is the target's mean of ``length2``. Row i of ``out`` ``[targets, 4]`` gets
    s_i, the sum of the Gaussians, tr C², and the part of tr C² that pairs a step with itself.
    C is the weighted second moment of the steps, scaled to tr C = 1.
    """
    dim = len(short)
    first = np.searchsorted(dst, lo)
    moment = registers(np.empty(0), short, short)
    for i in range(lo, hi):
        last = first
        bandwidth = 0.0
        while last < len(dst) and dst[unsigned(last)] == i:
            fetch_row(x, _upcoming_source(src, last))
            j = unsigned(src[unsigned(last)])
            squared_length = 0.0
            for p in range(dim):
                squared_length += np.float64(x[j, p] - y[i, p]) ** 2
            length2[unsigned(last)] = squared_length
            bandwidth += squared_length
            last += 1
        bandwidth = bandwidth / (last - first) if last > first else 0.0
        rate = -1 / bandwidth if bandwidth > 0 else 0.0

        total = trace = self_terms = 0.0
        for e in range(unsigned(first), unsigned(last)):
            gaussian[e] = np.exp(out.dtype.type(rate * length2[e]))
        for entry in range(dim * dim):
            moment[entry] = 0
        for e in range(unsigned(first), unsigned(last)):
            j = unsigned(src[e])
            g = np.float64(gaussian[e])
            total += g
            trace += g * length2[e]
            self_terms += (g * length2[e]) ** 2
            for p in range(dim):
                for q in range(dim):
                    moment[p * dim + q] += g * (x[j, p] - y[i, p]) * (x[j, q] - y[i, q])

        trace_of_square = 0.0
        for entry in range(dim * dim):
            trace_of_square += moment[entry] ** 2
        scale = 1 / trace**2 if trace > 0 else 0.0
        out[i, 0] = bandwidth
        out[i, 1] = total
        out[i, 2] = scale * trace_of_square
        out[i, 3] = scale * self_terms
        first = last


@_compile
def reweigh(
    out: Any, lo: int, hi: int, src: Any, dst: Any, measure: Any, length2: Any, weight: Any
) -> None:
    """The second pass of ``bandwidth.automatic``, over edges that are sorted by target.

    In place, it multiplies each weight by its source's measure, and normalises the weights at each
    target. ``out`` ``[targets]`` gets the weighted mean of ``length2``.
    """
    first = np.searchsorted(dst, lo)
    for i in range(lo, hi):
        last = first
        total = moment = 0.0
        while last < len(dst) and dst[last] == i:
            weight[last] *= measure[src[last]]
            total += weight[last]
            moment += weight[last] * length2[last]
            last += 1
        scale = 1 / total if total > 0 else 0.0
        for e in range(first, last):
            weight[e] *= scale
        out[i] = moment * scale
        first = last
