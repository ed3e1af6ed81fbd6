"""Compiled loops that measure the faces of convex cells {x : n·x ≤ b for each plane}.

``edges`` and ``polygons`` are exact, in two and three dimensions. They take unit normals
``[cells, planes, d]`` and bounds b ``[cells, planes]``; a plane with infinite b is absent. They
fill ``size`` with the faces' sizes, and ``corner`` with the cell's vertex that lies furthest out.
``exits`` measures cells of higher dimension by casting rays.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)
_REACH = 2.0  # no face reaches further than this from the origin
_SAME = 1e-11  # of two planes that agree this well, the first one owns the face
_POLAR = 0.7  # a normal with this much z gets its face's axes from the x axis, and not the z axis
_NEAR_WALL = 0.35  # inside a cloud, the neighbours reach further than this in every direction
_NEAREST_WALL = 1e-3  # a wall is put at least this far from the origin


@_compile
def edges(normal: Any, bound: Any, size: Any, corner: Any) -> None:
    """Measure cells in the plane. Each face is an interval on its line, which the others cut."""
    for cell in range(len(bound)):
        n, b = normal[cell], bound[cell]
        furthest = 0.0  # squared
        for p in range(len(b)):
            if b[p] > _REACH:
                continue
            x, y = b[p] * n[p, 0], b[p] * n[p, 1]  # the line's closest point, from which it is run
            low, high = -_REACH, _REACH
            for q in range(len(b)):
                if q == p or b[q] > _REACH:
                    continue
                slope = n[q, 1] * n[p, 0] - n[q, 0] * n[p, 1]
                room = b[q] - n[q, 0] * x - n[q, 1] * y
                if slope > _SAME:
                    high = min(high, room / slope)
                elif slope < -_SAME:
                    low = max(low, room / slope)
                elif room < (_SAME if q < p else -_SAME):  # a parallel line hides this one
                    high = low
                if high <= low:
                    break
            if high > low:
                size[cell, p] = high - low
                far_end = high if high > -low else low
                if b[p] ** 2 + far_end**2 > furthest:
                    furthest = b[p] ** 2 + far_end**2
                    corner[cell, 0] = x - far_end * n[p, 1]
                    corner[cell, 1] = y + far_end * n[p, 0]


@_compile
def _clip(old: Any, count: int, new: Any, a: float, b: float, room: float) -> int:
    """Write to ``new`` the part of the convex polygon ``old[:count]`` where a·s + b·t ≤ room.

    Gives its number of vertices.
    """
    kept = 0
    last = count - 1
    for here in range(count):
        last_excess = a * old[last, 0] + b * old[last, 1] - room
        excess = a * old[here, 0] + b * old[here, 1] - room
        if (last_excess > 0) != (excess > 0):
            for axis in range(2):
                step = old[here, axis] - old[last, axis]
                new[kept, axis] = old[last, axis] + step * last_excess / (last_excess - excess)
            kept += 1
        if excess <= 0:
            new[kept, 0], new[kept, 1] = old[here, 0], old[here, 1]
            kept += 1
        last = here
    return kept


@_compile
def polygons(normal: Any, bound: Any, size: Any, corner: Any) -> None:
    """Measure cells in space. Each face starts as a large square, which the other planes clip."""
    most_vertices = 4 * bound.shape[1] + 8
    polygon = np.empty((most_vertices, 2))
    spare = np.empty((most_vertices, 2))
    for cell in range(len(bound)):
        n, b = normal[cell], bound[cell]
        furthest = 0.0  # squared
        for p in range(len(b)):
            if b[p] > _REACH:
                continue
            # The face has the coordinates s and t along the orthonormal axes u and v.
            x, y, z = n[p, 0], n[p, 1], n[p, 2]
            u = (-y, x, 0.0) if abs(z) < _POLAR else (0.0, -z, y)
            length = (u[0] ** 2 + u[1] ** 2 + u[2] ** 2) ** 0.5
            u = (u[0] / length, u[1] / length, u[2] / length)
            v = (y * u[2] - z * u[1], z * u[0] - x * u[2], x * u[1] - y * u[0])
            count = 4
            for i in range(4):
                polygon[i, 0] = -_REACH if i in (1, 2) else _REACH
                polygon[i, 1] = -_REACH if i > 1 else _REACH

            for q in range(len(b)):
                if q == p or b[q] > _REACH or count == 0:
                    continue
                on_u = n[q, 0] * u[0] + n[q, 1] * u[1] + n[q, 2] * u[2]
                on_v = n[q, 0] * v[0] + n[q, 1] * v[1] + n[q, 2] * v[2]
                room = b[q] - b[p] * (n[q, 0] * x + n[q, 1] * y + n[q, 2] * z)
                if abs(on_u) + abs(on_v) > _SAME:
                    count = _clip(polygon, count, spare, on_u, on_v, room)
                    polygon, spare = spare, polygon
                elif room < (_SAME if q < p else -_SAME):  # a parallel plane hides this one
                    count = 0

            for i in range(count):
                s, t = polygon[i, 0], polygon[i, 1]
                j = (i + 1) % count
                size[cell, p] += (s * polygon[j, 1] - t * polygon[j, 0]) / 2  # shoelace formula
                if b[p] ** 2 + s**2 + t**2 > furthest:
                    furthest = b[p] ** 2 + s**2 + t**2
                    for axis in range(3):
                        corner[cell, axis] = b[p] * n[p, axis] + s * u[axis] + t * v[axis]


@compiler(reorder=True)
def exits(offsets: Any, inverse: Any, rays: Any, volume: Any) -> None:
    """Cast rays from the origin of each Voronoi cell, and sum their lengths to the power d.

    A ray's term goes to the column of ``volume`` ``[cells, k + 1]`` for the neighbour whose face
    ends it. It goes to the last column if it first leaves the data. No ray is longer than 1.

    Args:
        offsets: the neighbours, ``[cells, k, d]``.
        inverse: 2 / |offset|² for a neighbour that has a face, and 0 for any other.
        rays: unit vectors, ``[d, count]``.
        volume: the sums.
    """
    k = offsets.shape[1]
    dim, count = rays.shape
    along = np.empty(count)  # the dot product of each ray with one vector
    inverse_length = np.empty(count)
    support = np.empty(count)  # how far the neighbours reach along each ray
    owner = np.empty(count, np.int64)
    for cell in range(len(offsets)):
        inverse_length[:] = 1e-9
        support[:] = 0.0
        owner[:] = k
        for p in range(k):
            along[:] = 0.0
            for axis in range(dim):
                step = offsets[cell, p, axis]
                for ray in range(count):
                    along[ray] += step * rays[axis, ray]
            for ray in range(count):
                at_face = along[ray] * inverse[cell, p]
                owner[ray] = p if at_face > inverse_length[ray] else owner[ray]
                inverse_length[ray] = max(at_face, inverse_length[ray])
                support[ray] = max(along[ray], support[ray])
        for wall in range(count):  # the planes that hold all the neighbours behind them
            if support[wall] < _NEAR_WALL:
                along[:] = 0.0
                for axis in range(dim):
                    step = rays[axis, wall] / max(support[wall], _NEAREST_WALL)
                    for ray in range(count):
                        along[ray] += step * rays[axis, ray]
                for ray in range(count):
                    owner[ray] = k if along[ray] > inverse_length[ray] else owner[ray]
                    inverse_length[ray] = max(along[ray], inverse_length[ray])
        for ray in range(count):
            volume[cell, owner[ray]] += max(inverse_length[ray], 1.0) ** -dim
