"""Compiled CPU loops behind :mod:`pyg_diffgeo.kernel._ops`, which defines what each computes.

Every loop fills the rows ``lo:hi`` of ``out`` and no others, so threads need no locks and the
result depends neither on their number nor on edges being sorted. ``short`` is a tuple whose
length, when above zero, is the width of ``f``: a constant that lets the compiler unroll.
"""

from typing import Any

import numba
import numpy as np

_compile = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})


@_compile
def outer(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any,
    short: Any, short_h: Any,
) -> None:  # fmt: skip
    width, width_h = len(short) or f.shape[1], len(short_h) or h.shape[1]
    step = np.empty(width_h, out.dtype)
    for e in range(len(src)):
        i, j = dst[e], src[e]
        if lo <= i < hi:
            for q in range(width_h):
                step[q] = h[j, q] - b[i, q]
            for p in range(width):
                scale = w[e] * (f[j, p] - a[i, p])
                for q in range(width_h):
                    out[i, p, q] += scale * step[q]


@_compile
def outer_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    for e in range(len(src)):
        i, j = dst[e], src[e]
        if lo <= i < hi:
            weight = w[e]
            for p in range(f.shape[1]):
                out[i, p] += weight * (f[j, p] - a[i, p]) * (h[j, p] - b[i, p])


@_compile
def spread(out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any) -> None:
    step = np.empty(h.shape[1], out.dtype)
    for e in range(len(src)):
        i, j = dst[e], src[e]
        if lo <= j < hi:
            weight = w[e]
            for q in range(h.shape[1]):
                step[q] = weight * (h[j, q] - b[i, q])
            for p in range(g.shape[1]):
                total = out[j, p]
                for q in range(h.shape[1]):
                    total += g[i, p, q] * step[q]
                out[j, p] = total


@_compile
def spread_transposed(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any
) -> None:
    for e in range(len(src)):
        i, j = dst[e], src[e]
        if lo <= j < hi:
            for q in range(h.shape[1]):
                scale = w[e] * (h[j, q] - b[i, q])
                for p in range(g.shape[2]):
                    out[j, p] += scale * g[i, q, p]


@_compile
def spread_diagonal(
    out: Any, lo: int, hi: int, src: Any, dst: Any, w: Any, g: Any, h: Any, b: Any
) -> None:
    for e in range(len(src)):
        i, j = dst[e], src[e]
        if lo <= j < hi:
            weight = w[e]
            for p in range(h.shape[1]):
                out[j, p] += weight * g[i, p] * (h[j, p] - b[i, p])


@_compile
def pairing(
    out: Any, lo: int, hi: int, src: Any, dst: Any, g: Any, f: Any, a: Any, h: Any, b: Any
) -> None:
    for e in range(lo, hi):
        i, j = dst[e], src[e]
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
        i, j = dst[e], src[e]
        total = out[e]
        for p in range(f.shape[1]):
            total += g[i, p] * (f[j, p] - a[i, p]) * (h[j, p] - b[i, p])
        out[e] = total
