"""What a mesh file holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np


@dataclass(frozen=True)
class Polygons:
    """Vertices ``[N, 3]``, each face's number of corners, and all their corners in turn."""

    points: np.ndarray
    sizes: np.ndarray
    corners: np.ndarray

    @classmethod
    def of(cls, points: Sequence[Sequence[str]], faces: Sequence[Sequence[int]]) -> "Polygons":
        if any(len(point) != 3 for point in points):
            raise ValueError("a vertex has fewer than three coordinates")
        sizes, corners = (np.fromiter(x, int) for x in (map(len, faces), chain(*faces)))
        return cls(np.array(points, float).reshape(-1, 3), sizes, corners)

    def triangles(self) -> np.ndarray:
        """``[F, 3]``: each polygon as a fan about its first corner."""
        counts = np.maximum(self.sizes - 2, 0)
        first = np.repeat(self.sizes.cumsum() - self.sizes, counts)
        step = np.arange(len(first)) - np.repeat(counts.cumsum() - counts, counts)
        return self.corners[np.c_[first, first + step + 1, first + step + 2]].astype(int)
