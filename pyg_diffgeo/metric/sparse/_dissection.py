"""Nested dissection: an order of the points in which a Cholesky factor stays sparse."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

_LEAF = 80  # so many points are not cut further; smaller fronts cost more than they save
_LEAST_SIDE = 0.25  # the least share of the points on each side of a cutting plane
# The normals that are tried: towards the faces, edges and corners of a cube on the principal axes.
_DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


@dataclass(frozen=True)
class SeparatorTree:
    """A separator, and the parts into which it cuts a graph. No edge joins two ``children``.

    At a leaf, ``points`` are all that remain.
    """

    points: np.ndarray
    children: list[SeparatorTree]

    def postorder(self) -> Iterator[np.ndarray]:
        """The points of each node in the order of elimination, which has children first."""
        for child in self.children:
            yield from child.postorder()
        yield self.points


@dataclass(frozen=True)
class _Cut:
    """Masks of the two sides of a cut. The points that are on neither side are the separator."""

    cost: float
    below: np.ndarray
    above: np.ndarray


def dissect(graph: scipy.sparse.csr_matrix, pos: np.ndarray, points: np.ndarray) -> SeparatorTree:
    """Cut a graph recursively by planes.

    Each cut is the plane with the fewest points on it for the sizes of its two sides. So it finds
    the interfaces between domains and chains.

    Args:
        graph: the symmetric adjacency matrix among ``points``, with a self-loop at each.
        pos: the positions of all points, ``[N, 3]``.
        points: the indices in ``pos`` of the graph's nodes.
    """
    if len(points) <= _LEAF:
        return SeparatorTree(points, [])
    centered = pos[points] - pos[points].mean(0)
    _, principal_axes = np.linalg.eigh(centered.T @ centered)
    heights = _DIRECTIONS @ (centered @ principal_axes).T
    best = min((_best_cut(graph, height) for height in heights), key=lambda cut: cut.cost)
    sides = [side for side in (best.below, best.above) if side.any()]
    children = [dissect(graph[side][:, side], pos, points[side]) for side in sides]
    return SeparatorTree(points[~best.below & ~best.above], children)


def _best_cut(graph: scipy.sparse.csr_matrix, height: np.ndarray) -> _Cut:
    """The cheapest cut across one direction, given each point's ``height`` along it.

    The separator of a plane holds the points below it that have a neighbour above it.
    """
    count = len(height)
    rank = height.argsort().argsort().astype(np.int32)
    highest_neighbor = np.maximum.reduceat(rank[graph.indices], graph.indptr[:-1])
    wholly_below = np.bincount(highest_neighbor, minlength=count).cumsum()
    levels = np.arange(int(_LEAST_SIDE * count), int((1 - _LEAST_SIDE) * count))
    separator_size = levels + 1 - wholly_below[levels]
    costs = (separator_size + 1) / ((wholly_below[levels] + 1) * (count - levels))
    level = levels[costs.argmin()]
    return _Cut(cost=float(costs.min()), below=highest_neighbor <= level, above=rank > level)
