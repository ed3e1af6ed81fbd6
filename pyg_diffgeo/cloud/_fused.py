"""Compiled loops over the patches of a cloud in few coordinates.

Each does in one pass what ``patches`` and ``_polynomials`` define in torch, which serves more
coordinates. A polynomial's term t is its term ``parent[t]`` times the coordinate ``axis[t]``.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=True)
_SWEEPS = 30


@_compile
def sort(table: Any, rows: Any, centers: Any, support: Any) -> None:
    """Nearest first, and else in the order that they have."""
    length2, near = np.empty(table.shape[1]), np.empty(table.shape[1], np.int64)
    for i in rows:
        for a in range(len(near)):
            near[a], total = table[i, a], 0.0
            for p in range(support.shape[1]):
                total += (support[near[a], p] - centers[i, p]) ** 2
            length2[a] = total
        for a in range(len(near)):
            place, own = 0, length2[a]
            for b in range(len(near)):
                place += (length2[b] < own) | ((length2[b] == own) & (b < a))
            table[i, place] = near[a]


@_compile
def nearest(table: Any, centers: Any, support: Any) -> None:
    """By trying all of the support, ``[r, n]``. Among equally distant points the lower one wins."""
    k, length2 = table.shape[1], np.empty(support.shape[1])
    near, kept, reach = np.empty(len(length2), np.int64), np.empty(len(length2)), 0.0
    for i in range(len(table)):
        length2.fill(0.0)
        for p in range(len(support)):
            for j in range(len(length2)):
                length2[j] += (support[p, j] - centers[i, p]) ** 2
        count = 0
        while count < k:  # the last point's reach is a good first guess
            reach, count = 1.3 * reach if reach > 1e-300 else length2.max(), 0
            for j in range(len(length2)):
                near[count], kept[count] = j, length2[j]
                count += not length2[j] > reach
        for a in range(count):
            place, own = 0, kept[a]
            for b in range(count):
                place += (kept[b] < own) | ((kept[b] == own) & (b < a))
            if place < k:
                table[i, place] = near[a]
        reach = length2[table[i, k - 1]]


@_compile
def rings(table: Any, sizes: Any, points: Any, starts: Any, ends: Any) -> None:
    """Fill each row after its first entry by a breadth-first search, with each ring by distance."""
    seen_by, ring = np.full(len(table), -1), np.empty(len(table), np.int64)
    for center in range(len(table)):
        seen_by[center], inner = center, 0
        while inner < sizes[center] < table.shape[1]:
            count = 0
            for node in table[center, inner : sizes[center]]:
                for other in ends[starts[node] : starts[node + 1]]:
                    if seen_by[other] != center:
                        seen_by[other], ring[count] = center, other
                        count += 1
            found, length2 = np.sort(ring[:count]), np.zeros(count)
            for slot in range(count):
                for axis in range(points.shape[1]):
                    length2[slot] += (points[found[slot], axis] - points[center, axis]) ** 2
            inner = sizes[center]
            for slot in np.argsort(length2, kind="mergesort")[: table.shape[1] - inner]:
                table[center, sizes[center]] = found[slot]
                sizes[center] += 1


@_compile
def _gather(
    steps: Any, weight: Any, center: Any, support: Any, near: Any, valid: Any, margin: float
) -> None:
    """Fills the steps ``[r, k]`` and their tapered weights."""
    farthest = 0.0
    for a in range(len(near)):
        total = 0.0
        for p in range(len(center)):
            steps[p, a] = support[near[a], p] - center[p]
            total += steps[p, a] ** 2
        weight[a], farthest = total, max(farthest, total)
    nearest, total = max(weight[0], weight[min(1, len(near) - 1)]), 0.0
    rate = 1 / max(margin * farthest - nearest, 1e-300)
    for a in range(len(near)):
        weight[a] = valid[a] * (1 - max(weight[a] - nearest, 0.0) * rate)
        total += weight[a]
    for a in range(len(near)):
        weight[a] /= total


@_compile
def _axes(moment: Any, axes: Any, mean: Any, steps: Any, weight: Any) -> None:
    """By Jacobi's method: falling variances on ``moment``'s diagonal, and rows of ``axes``."""
    size = len(steps)
    for p in range(size):
        total = 0.0
        for a in range(len(weight)):
            total += weight[a] * steps[p, a]
        mean[p] = total
        for q in range(p + 1):
            total = 0.0
            for a in range(len(weight)):
                total += weight[a] * (steps[p, a] - mean[p]) * (steps[q, a] - mean[q])
            moment[p, q] = moment[q, p] = total
            axes[p, q] = axes[q, p] = p == q
    for _ in range(_SWEEPS):
        done = True
        for p in range(size):
            for q in range(p):
                if abs(moment[p, q]) <= 1e-15 * (abs(moment[p, p]) + abs(moment[q, q])):
                    continue
                done, ratio = False, (moment[q, q] - moment[p, p]) / (2 * moment[p, q])
                t = (1.0 if ratio >= 0 else -1.0) / (abs(ratio) + np.sqrt(ratio * ratio + 1))
                c = 1 / np.sqrt(t * t + 1)
                s = t * c
                for j in range(size):
                    x, y = moment[j, p], moment[j, q]
                    moment[j, p], moment[j, q] = c * x - s * y, s * x + c * y
                for j in range(size):
                    x, y, u, v = moment[p, j], moment[q, j], axes[p, j], axes[q, j]
                    moment[p, j], moment[q, j] = c * x - s * y, s * x + c * y
                    axes[p, j], axes[q, j] = c * u - s * v, s * u + c * v
        if done:
            break
    for p in range(size):
        for q in range(p + 1, size):
            if moment[q, q] > moment[p, p]:
                moment[p, p], moment[q, q] = moment[q, q], moment[p, p]
                for j in range(size):
                    axes[p, j], axes[q, j] = axes[q, j], axes[p, j]


@_compile
def variances(
    out: Any, rows: Any, centers: Any, support: Any, table: Any, valid: Any, margin: float
) -> None:
    size, k = support.shape[1], table.shape[1]
    steps, weight, mean = np.empty((size, k)), np.empty(k), np.empty(size)
    moment, axes = np.empty((size, size)), np.empty((size, size))
    for place, i in enumerate(rows):
        _gather(steps, weight, centers[i], support, table[i], valid[place], margin)
        _axes(moment, axes, mean, steps, weight)
        for p in range(out.shape[1]):
            out[place, p] = moment[p, p]


@_compile
def _factor(
    lower: Any, design: Any, steps: Any, plane: Any, weight: Any, parent: Any, axis: Any, ridge: Any
) -> float:
    """The design ``[terms, k]`` over ``plane``'s rows, and its Gram matrix's Cholesky factor.

    The factor's diagonal is inverted. Gives the size that the offsets were divided by.
    """
    dim, k, size = len(plane), len(weight), 0.0
    for a in range(k):
        design[0, a], length2 = 1.0, 0.0
        for d in range(dim):
            total = 0.0
            for p in range(len(steps)):
                total += plane[d, p] * steps[p, a]
            design[1 + d, a], length2 = total, length2 + total * total
        size = max(size, length2)
    size = np.sqrt(size) if size > 0 else 1.0
    for t in range(1, len(parent)):
        x, y, inverse = design[parent[t]], design[1 + axis[t]], 1 / size if t <= dim else 1.0
        for a in range(k):
            design[t, a] = x[a] * y[a] * inverse
    for t in range(len(parent)):
        for u in range(t + 1):
            total = ridge[t] if t == u else 0.0
            for a in range(k):
                total += weight[a] * design[t, a] * design[u, a]
            for v in range(u):
                total -= lower[t, v] * lower[u, v]
            lower[t, u] = (
                total * lower[u, u] if u < t else 1 / np.sqrt(max(total, ridge[t], 1e-300))
            )
    return size


@_compile
def _solve(lower: Any, x: Any) -> None:
    for t in range(len(x)):
        total = x[t]
        for u in range(t):
            total -= lower[t, u] * x[u]
        x[t] = total * lower[t, t]
    for t in range(len(x) - 1, -1, -1):
        x[t] *= lower[t, t]
        for u in range(t):
            x[u] -= lower[t, u] * x[t]


@_compile
def surfaces(
    frames: Any, shift: Any, sizes: Any, rows: Any, centers: Any, support: Any, table: Any,
    valid: Any, margin: float, parent: Any, axis: Any, ridge: Any,
) -> None:  # fmt: skip
    """``sizes`` gets the squares of the residual and of the extent."""
    (_, ambient, dim), k, terms = frames.shape, table.shape[1], len(parent)
    steps, weight, mean = np.empty((ambient, k)), np.empty(k), np.empty(ambient)
    moment, axes = np.empty((ambient, ambient)), np.empty((ambient, ambient))
    lower, design = np.empty((terms, terms)), np.empty((terms, k))
    height, fit = np.empty(k), np.empty(terms)
    for place, i in enumerate(rows):
        _gather(steps, weight, centers[i], support, table[i], valid[place], margin)
        _axes(moment, axes, mean, steps, weight)
        size = _factor(lower, design, steps, axes[:dim], weight, parent, axis, ridge)
        frame, misfit, extent, square = frames[place], 0.0, 0.0, 0.0
        for p in range(ambient):
            shift[place, p], extent = 0.0, extent + moment[p, p]
            for d in range(dim):
                frame[p, d] = axes[d, p]
        for normal in range(dim, ambient):
            height.fill(0.0)
            for p in range(ambient):
                for a in range(k):
                    height[a] += axes[normal, p] * steps[p, a]
            for t in range(terms):
                total = 0.0
                for a in range(k):
                    total += weight[a] * design[t, a] * height[a]
                fit[t] = total
            _solve(lower, fit)
            for t in range(terms):
                for a in range(k):
                    height[a] -= fit[t] * design[t, a]
            for a in range(k):
                misfit += weight[a] * height[a] ** 2
            for p in range(ambient):
                shift[place, p] += fit[0] * axes[normal, p]
                for d in range(dim):
                    frame[p, d] += fit[1 + d] / size * axes[normal, p]
        for d in range(dim):
            for e in range(d + 1):
                total = 0.0
                for p in range(ambient):
                    total += frame[p, d] * frame[p, e]
                for p in range(ambient):
                    x = frame[p, d]
                    frame[p, d] = x - total * frame[p, e] if e < d else x / np.sqrt(total)
        for a in range(k):
            square += weight[a] ** 2
        sizes[place, 0], sizes[place, 1] = misfit / max(1 - terms * square, 0.2), max(extent, 0.0)


@_compile
def slopes(
    out: Any, rows: Any, points: Any, table: Any, valid: Any, margin: float, planes: Any,
    parent: Any, axis: Any, ridge: Any,
) -> None:  # fmt: skip
    """The weights ``[rows, d, k]`` of first derivatives along the ``planes`` ``[rows, d, r]``."""
    k, terms = table.shape[1], len(parent)
    steps, weight, x = np.empty((points.shape[1], k)), np.empty(k), np.empty(terms)
    lower, design = np.empty((terms, terms)), np.empty((terms, k))
    for place, i in enumerate(rows):
        _gather(steps, weight, points[i], points, table[i], valid[place], margin)
        size = _factor(lower, design, steps, planes[place], weight, parent, axis, ridge)
        for d in range(planes.shape[1]):
            x.fill(0.0)
            x[1 + d] = 1 / size
            _solve(lower, x)
            out[place, d].fill(0.0)
            for t in range(terms):
                for a in range(k):
                    out[place, d, a] += x[t] * design[t, a] * weight[a]


@_compile
def offsets(out: Any, rows: Any, points: Any, table: Any, coframes: Any) -> None:
    for place, i in enumerate(rows):
        for a in range(table.shape[1]):
            for d in range(coframes.shape[2]):
                total = 0.0
                for p in range(points.shape[1]):
                    total += (points[table[i, a], p] - points[i, p]) * coframes[place, p, d]
                out[place, a, d] = total


@_compile
def distances(out: Any, centers: Any, support: Any, table: Any) -> None:
    for i in range(len(table)):
        for a in range(table.shape[1]):
            total = 0.0
            for p in range(support.shape[1]):
                total += (support[table[i, a], p] - centers[i, p]) ** 2
            out[i, a] = np.sqrt(total)
