"""Nested dissection: an order of the points in which a Cholesky factor stays sparse."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

_LEAF = 80  # points; smaller fronts cost more in overhead than they save
_LEAST_SIDE = 0.25  # of the points, on each side of a cut
# Towards the faces, edges and corners of a cube on the principal axes, each both ways.
_DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


@dataclass(frozen=True)
class Tree:
    """No edge joins two ``children``, once the points ``own`` are taken out."""

    own: np.ndarray
    children: list[Tree]

    def parts(self) -> Iterator[np.ndarray]:
        """The points in the order of elimination: children first."""
        for child in self.children:
            yield from child.parts()
        yield self.own


def dissect(graph: scipy.sparse.csr_matrix, pos: np.ndarray, points: np.ndarray) -> Tree:
    """Of these ``points`` and the symmetric ``graph`` on them, in which each has a loop.

    Each cut is the plane with the fewest points on it for the sizes of its two sides. So it finds
    the interfaces between domains and chains.
    """
    if len(points) <= _LEAF:
        return Tree(points, [])
    x = pos[points] - pos[points].mean(0)
    heights = _DIRECTIONS @ (x @ np.linalg.eigh(x.T @ x)[1]).T
    _, below, above = min((_best_cut(graph, height) for height in heights), key=lambda cut: cut[0])
    sides = [side for side in (below, above) if side.any()]
    children = [dissect(graph[side][:, side], pos, points[side]) for side in sides]
    return Tree(points[~below & ~above], children)


def _best_cut(
    graph: scipy.sparse.csr_matrix, height: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Its cost, and the masks of the two sides. The points of neither side separate them."""
    count = len(height)
    rank = height.argsort().argsort().astype(np.int32)
    highest_neighbor = np.maximum.reduceat(rank[graph.indices], graph.indptr[:-1])
    clear_below = np.bincount(highest_neighbor, minlength=count).cumsum()
    levels = np.arange(int(_LEAST_SIDE * count), int((1 - _LEAST_SIDE) * count))
    on_cut = levels + 1 - clear_below[levels]
    costs = (on_cut + 1) / ((clear_below[levels] + 1) * (count - levels))
    level = levels[costs.argmin()]
    return float(costs.min()), highest_neighbor <= level, rank > level
