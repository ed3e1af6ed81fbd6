"""A mesh of polygons with any numbers of corners, and its triangulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np


@dataclass(frozen=True)
class Polygons:
    """A polygon mesh, with its faces in one flat array.

    Attributes:
        points: the vertices, ``[N, 3]``.
        sizes: each face's number of corners.
        corners: the vertex numbers of all faces, one face after another.
    """

    points: np.ndarray
    sizes: np.ndarray
    corners: np.ndarray

    @classmethod
    def of(cls, points: Sequence[Sequence[str]], faces: Sequence[Sequence[int]]) -> "Polygons":
        """From each vertex's coordinates as text, and each face's vertex numbers."""
        if any(len(point) != 3 for point in points):
            raise ValueError("a vertex has fewer than three coordinates")
        sizes = np.fromiter(map(len, faces), int)
        corners = np.fromiter(chain(*faces), int)
        return cls(np.array(points, float).reshape(-1, 3), sizes, corners)

    def triangles(self) -> np.ndarray:
        """The triangles ``[F, 3]``, with each polygon cut into a fan about its first corner."""
        counts = np.maximum(self.sizes - 2, 0)
        first = np.repeat(self.sizes.cumsum() - self.sizes, counts)
        place_in_fan = np.arange(len(first)) - np.repeat(counts.cumsum() - counts, counts)
        second = first + place_in_fan + 1
        return self.corners[np.c_[first, second, second + 1]].astype(int)
