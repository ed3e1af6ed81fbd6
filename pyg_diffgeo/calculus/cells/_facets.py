"""Compiled loops that measure the faces of convex cells {x : n·x ≤ b for each plane}.

Normals have length 1, planes with infinite b are absent, and no face reaches further than 2 from
the origin. Each loop fills ``size`` with the faces' sizes, and ``corner`` with the cell's vertex
that lies furthest out.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_REACH = 2.0
_NEAR_WALL = 0.35  # inside a cloud, the neighbours reach further than this in every direction
_SAME = 1e-11  # of two planes that agree this well, the first one owns the face


@_compile
def edges(normal: Any, bound: Any, size: Any, corner: Any) -> None:
    """Cells in the plane: each face is an interval on its line."""
    for cell in range(len(bound)):
        n, b, furthest = normal[cell], bound[cell], 0.0
        for p in range(len(b)):
            if b[p] > _REACH:
                continue
            x, y, low, high = b[p] * n[p, 0], b[p] * n[p, 1], -_REACH, _REACH
            for q in range(len(b)):
                if q == p or b[q] > _REACH:
                    continue
                slope = n[q, 1] * n[p, 0] - n[q, 0] * n[p, 1]
                room = b[q] - n[q, 0] * x - n[q, 1] * y
                if slope > _SAME:
                    high = min(high, room / slope)
                elif slope < -_SAME:
                    low = max(low, room / slope)
                elif room < (_SAME if q < p else -_SAME):
                    high = low
                if high <= low:
                    break
            if high > low:
                size[cell, p], end = high - low, high if high > -low else low
                if b[p] ** 2 + end**2 > furthest:
                    furthest = b[p] ** 2 + end**2
                    corner[cell, 0], corner[cell, 1] = x - end * n[p, 1], y + end * n[p, 0]


@_compile
def _clip(old: Any, count: int, new: Any, a: float, b: float, room: float) -> int:
    """Keep the part of a convex polygon where a·s + b·t ≤ room. Gives its number of vertices."""
    kept, last = 0, count - 1
    for here in range(count):
        before = a * old[last, 0] + b * old[last, 1] - room
        now = a * old[here, 0] + b * old[here, 1] - room
        if (before > 0) != (now > 0):
            for axis in range(2):
                gap = old[here, axis] - old[last, axis]
                new[kept, axis] = old[last, axis] + gap * before / (before - now)
            kept += 1
        if now <= 0:
            new[kept, 0], new[kept, 1] = old[here, 0], old[here, 1]
            kept += 1
        last = here
    return kept


@_compile
def polygons(normal: Any, bound: Any, size: Any, corner: Any) -> None:
    """Cells in space: each face is a polygon, with coordinates s and t along u and v."""
    old, new = np.empty((4 * bound.shape[1] + 8, 2)), np.empty((4 * bound.shape[1] + 8, 2))
    for cell in range(len(bound)):
        n, b, furthest = normal[cell], bound[cell], 0.0
        for p in range(len(b)):
            if b[p] > _REACH:
                continue
            x, y, z = n[p, 0], n[p, 1], n[p, 2]
            u = (-y, x, 0.0) if abs(z) < 0.7 else (0.0, -z, y)
            length = (u[0] ** 2 + u[1] ** 2 + u[2] ** 2) ** 0.5
            u = (u[0] / length, u[1] / length, u[2] / length)
            v = (y * u[2] - z * u[1], z * u[0] - x * u[2], x * u[1] - y * u[0])
            count = 4
            for i in range(4):
                old[i, 0], old[i, 1] = _REACH * (1 - 2 * (i in (1, 2))), _REACH * (1 - 2 * (i > 1))
            for q in range(len(b)):
                if q == p or b[q] > _REACH or count == 0:
                    continue
                on_u = n[q, 0] * u[0] + n[q, 1] * u[1] + n[q, 2] * u[2]
                on_v = n[q, 0] * v[0] + n[q, 1] * v[1] + n[q, 2] * v[2]
                room = b[q] - b[p] * (n[q, 0] * x + n[q, 1] * y + n[q, 2] * z)
                if abs(on_u) + abs(on_v) > _SAME:
                    count = _clip(old, count, new, on_u, on_v, room)
                    old, new = new, old
                elif room < (_SAME if q < p else -_SAME):
                    count = 0
            for i in range(count):
                s, t, j = old[i, 0], old[i, 1], (i + 1) % count
                size[cell, p] += (s * old[j, 1] - t * old[j, 0]) / 2
                if b[p] ** 2 + s**2 + t**2 > furthest:
                    furthest = b[p] ** 2 + s**2 + t**2
                    for axis in range(3):
                        corner[cell, axis] = b[p] * n[p, axis] + s * u[axis] + t * v[axis]


@compiler(reorder=True)
def exits(offsets: Any, inverse: Any, rays: Any, volume: Any) -> None:
    """Add each ray's length to the power d to the face that ends it, or to the last column.

    ``inverse`` is 2 / |offset|² for a neighbour that has a face, and ``rays`` is ``[d, count]``.
    """
    k, (dim, count) = offsets.shape[1], rays.shape
    along, steepest, support = np.empty(count), np.empty(count), np.empty(count)
    owner = np.empty(count, np.int64)
    for cell in range(len(offsets)):
        steepest[:], support[:], owner[:] = 1e-9, 0.0, k
        for p in range(k):
            along[:] = 0.0
            for axis in range(dim):
                step = offsets[cell, p, axis]
                for ray in range(count):
                    along[ray] += step * rays[axis, ray]
            for ray in range(count):
                slope = along[ray] * inverse[cell, p]
                owner[ray] = p if slope > steepest[ray] else owner[ray]
                steepest[ray], support[ray] = (
                    max(slope, steepest[ray]),
                    max(along[ray], support[ray]),
                )
        for wall in range(count):  # the planes that hold all the neighbours behind them
            if support[wall] < _NEAR_WALL:
                along[:] = 0.0
                for axis in range(dim):
                    step = rays[axis, wall] / max(support[wall], 1e-3)
                    for ray in range(count):
                        along[ray] += step * rays[axis, ray]
                for ray in range(count):
                    owner[ray] = k if along[ray] > steepest[ray] else owner[ray]
                    steepest[ray] = max(along[ray], steepest[ray])
        for ray in range(count):
            volume[cell, owner[ray]] += max(steepest[ray], 1.0) ** -dim
