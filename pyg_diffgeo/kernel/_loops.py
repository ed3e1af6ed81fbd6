"""Compiled CPU loops behind ``pyg_diffgeo.kernel.ops``, which defines what each computes.

Every loop fills the rows ``lo:hi`` of ``out`` and no others, so threads need no locks and the
result does not depend on their number. Edges may be in any order unless a loop says otherwise.
``short`` is a tuple whose length, when above zero, is a width: a constant that lets the compiler
unroll.
"""

from typing import Any

import numba
import numpy as np

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import fetch_row, registers, unsigned

_compile = compiler(reorder=True)
_AHEAD = 12  # edges


@numba.njit(inline="always")
def _coming(src: Any, e: int) -> Any:
    return src[unsigned(min(e + _AHEAD, len(src) - 1))]


@numba.njit(inline="always")
def _fetch_own(out: Any, h: Any, j: int, lo: int, hi: int) -> None:
    """Never another thread's row of ``out``, which that would have to give up."""
    fetch_row(out, min(max(j, lo), hi - 1))
    fetch_row(h, min(max(j, lo), hi - 1))


@_compile
def normalize(out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, scale: Any, new: Any) -> None:
    """Sums the weights into ``out``, and fills ``new``: in one pass, if each target has one run."""
    e, scattered = 0, False
    while e < len(dst):
        i, first, total = dst[unsigned(e)], e, out.dtype.type(0)
        if not lo <= i < hi:
            e += 1
            continue
        while e < len(dst) and dst[unsigned(e)] == i:
            total, e = total + w[unsigned(e)], e + 1
        scattered |= out[i] != 0 or not total > 0
        out[i] += total
        if not scattered:
            factor = scale[i] / total
            for edge in range(unsigned(first), unsigned(e)):
                new[edge] = w[edge] * factor
    for e in range(len(dst) if scattered else 0):
        if lo <= dst[e] < hi:
            i = unsigned(dst[e])
            new[e] = 0.0 if out[i] <= 0 else w[e] * (scale[i] / out[i])


@_compile
def outer_small(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any,
    short: Any, short_h: Any,
) -> None:  # fmt: skip
    """Sums each run of edges to one target before it touches ``out``."""
    width, width_h, e = len(short), len(short_h), 0
    total = registers(out, short, short_h)
    while e < len(dst):
        i = dst[unsigned(e)]
        if not lo <= i < hi:
            e += 1
            continue
        for entry in range(width * width_h):
            total[entry] = 0
        while e < len(dst) and dst[unsigned(e)] == i:
            fetch_row(h, _coming(src, e))
            j, weight, e = unsigned(src[unsigned(e)]), w[unsigned(e)], e + 1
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
    step = np.empty(h.shape[1], out.dtype)
    for e in range(len(src)):
        if lo <= dst[e] < hi:
            i, j, weight = unsigned(dst[e]), unsigned(src[e]), w[e]
            fetch_row(f, _coming(src, e))
            fetch_row(h, _coming(src, e))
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
    for e in range(len(src)):
        if lo <= dst[e] < hi:
            i, j, weight = unsigned(dst[e]), unsigned(src[e]), w[e]
            fetch_row(f, _coming(src, e))
            fetch_row(h, _coming(src, e))
            for p in range(f.shape[1]):
                out[i, p] += weight * (f[j, p] - a[i, p]) * (h[j, p] - b[i, p])


@_compile
def spread(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any,
    short: Any, short_h: Any,
) -> None:  # fmt: skip
    width, width_h = len(short) or g.shape[1], len(short_h) or h.shape[1]
    step = np.empty(width_h, out.dtype)
    for e in range(len(src)):
        _fetch_own(out, h, _coming(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j, weight = unsigned(dst[e]), unsigned(src[e]), w[e]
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
    for e in range(len(src)):
        _fetch_own(out, h, _coming(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j, weight = unsigned(dst[e]), unsigned(src[e]), w[e]
            for q in range(h.shape[1]):
                scale = weight * (h[j, q] - b[i, q])
                for p in range(g.shape[2]):
                    out[j, p] += scale * g[i, q, p]


@_compile
def spread_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any
) -> None:
    for e in range(len(src)):
        _fetch_own(out, h, _coming(src, e), lo, hi)
        if lo <= src[e] < hi:
            i, j, weight = unsigned(dst[e]), unsigned(src[e]), w[e]
            for p in range(h.shape[1]):
                out[j, p] += weight * g[i, p] * (h[j, p] - b[i, p])


@_compile
def pairing(
    out: Any, lo: int, hi: int, src: Any, dst: Any, g: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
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
    """For edges sorted by target: the spread, Σg, and the two traces of ``local_dimension``."""
    dim, first = len(short), np.searchsorted(dst, lo)
    moment = registers(np.empty(0), short, short)
    for i in range(lo, hi):
        last, spread = first, 0.0
        while last < len(dst) and dst[unsigned(last)] == i:
            fetch_row(x, _coming(src, last))
            j, size = unsigned(src[unsigned(last)]), 0.0
            for p in range(dim):
                size += np.float64(x[j, p] - y[i, p]) ** 2
            length2[unsigned(last)], spread, last = size, spread + size, last + 1
        spread = spread / (last - first) if last > first else 0.0
        rate, total, trace, own = -1 / spread if spread > 0 else 0.0, 0.0, 0.0, 0.0
        for e in range(unsigned(first), unsigned(last)):
            gaussian[e] = np.exp(out.dtype.type(rate * length2[e]))
        for entry in range(dim * dim):
            moment[entry] = 0
        for e in range(unsigned(first), unsigned(last)):
            j, g = unsigned(src[e]), np.float64(gaussian[e])
            total, trace, own = total + g, trace + g * length2[e], own + (g * length2[e]) ** 2
            for p in range(dim):
                for q in range(dim):
                    moment[p * dim + q] += g * (x[j, p] - y[i, p]) * (x[j, q] - y[i, q])
        square = 0.0
        for entry in range(dim * dim):
            square += moment[entry] ** 2
        scale = 1 / trace**2 if trace > 0 else 0.0
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = spread, total, scale * square, scale * own
        first = last


@_compile
def reweigh(
    out: Any, lo: int, hi: int, src: Any, dst: Any, measure: Any, length2: Any, weight: Any
) -> None:
    """For edges sorted by target: weight·measure normalised in place, and its mean of length2."""
    first = np.searchsorted(dst, lo)
    for i in range(lo, hi):
        last, total, moment = first, 0.0, 0.0
        while last < len(dst) and dst[last] == i:
            weight[last] *= measure[src[last]]
            total = total + weight[last]
            moment = moment + weight[last] * length2[last]
            last = last + 1
        scale = 1 / total if total > 0 else 0.0
        for e in range(first, last):
            weight[e] *= scale
        out[i], first = moment * scale, last
