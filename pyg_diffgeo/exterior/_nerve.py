"""The nerve of a cover: a simplex is present at level τ if some point has all its λ above τ."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.errors import LimitError

_MAX_TETRAHEDRA = 30_000_000
_TANGLED, _TANGLED_TETRAHEDRA = 2500, 3_000_000  # at a vertex, as above 4-D: reduction is then slow
TOP = 3  # tetrahedra decide which voids are filled
MAX_LANDMARKS, MAX_VERTICES = 55_000, 2**21  # four, and three, of them make one 63-bit key


def keys_of(simplices: np.ndarray) -> np.ndarray:
    """One integer for each row of ascending vertices."""
    size = simplices.shape[-1]
    return simplices @ (2 ** (63 // size) if size in (2, 3) else MAX_LANDMARKS) ** np.arange(
        size - 1, -1, -1
    )


def _distinct(sets: np.ndarray, values: np.ndarray, last: int, lowest: float) -> np.ndarray:
    """Of the points whose top patches up to ``last`` are one set, those deepest in it."""
    rows = np.flatnonzero(values[:, last] > lowest)
    rows = rows[np.argsort(sets[rows, last])]
    if len(rows) == 0:
        return rows
    keys, depth = sets[rows, last], values[rows, last]
    first = np.r_[True, keys[1:] != keys[:-1]]
    return rows[depth == np.maximum.reduceat(depth, np.flatnonzero(first))[first.cumsum() - 1]]


@dataclass(frozen=True)
class Nerve:
    """By dimension: simplices ``[count, dim + 1]`` in sorted order, and the level of each."""

    simplices: list[np.ndarray]
    levels: list[np.ndarray]

    @classmethod
    def of(cls, columns: np.ndarray, values: np.ndarray, lowest: float) -> Nerve:
        """From each point's largest λ ``[n, q]``, in descending order."""
        vertices = int(columns.max()) + 1
        simplices, levels = [np.arange(vertices)[:, None]], [np.ones(vertices)]
        codes = np.random.default_rng(0).integers(2**64, size=vertices, dtype=np.uint64)
        sets = codes[columns].cumsum(1)
        prefixes = [_distinct(sets, values, last, lowest) for last in range(columns.shape[1])]
        for size in (2, 3):
            found, heights = [np.zeros((0, size), np.int64)], [np.zeros(0)]
            for last in range(size - 1, columns.shape[1]):
                rows = prefixes[last]
                subsets = [(*rest, last) for rest in itertools.combinations(range(last), size - 1)]
                found.append(np.sort(columns[rows][:, subsets], 2).reshape(-1, size))
                heights.append(np.repeat(values[rows, last], len(subsets)))
            every, height = np.concatenate(found), np.concatenate(heights)
            keys = keys_of(every)
            order = keys.argsort()
            starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            simplices.append(every[order[starts]])
            levels.append(np.maximum.reduceat(height[order], starts) if len(starts) else height)
        return cls(simplices, levels).filled()

    def filled(self) -> Nerve:
        """With a tetrahedron wherever its four faces are: four are too few to hold a void."""
        triangles, levels = self.simplices[2], self.levels[2]
        edge, rows = keys_of(triangles[:, :2]), np.arange(len(triangles))
        later = np.searchsorted(edge, edge, side="right") - rows - 1  # triangles on the same edge
        most = np.clip(_TANGLED * len(self.simplices[0]), _TANGLED_TETRAHEDRA, _MAX_TETRAHEDRA)
        if later.sum() > most:
            raise LimitError(
                f"The complex could have {later.sum():,} tetrahedra, above the limit of "
                f"{most:,}. Give fewer landmarks, or a graph fewer edges."
            )
        first = np.repeat(rows, later)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
        corners = np.c_[triangles[first], triangles[second, 2]]
        faces = np.c_[first, second, self.find(corners[:, [0, 2, 3]]), self.find(corners[:, 1:])]
        closed = (faces >= 0).all(1)
        return Nerve(
            [*self.simplices, corners[closed]], [*self.levels, levels[faces[closed]].min(1)]
        )

    def above(self, level: float) -> Nerve:
        kept = [levels > level for levels in self.levels]
        parts = self.simplices, self.levels
        return Nerve(*([x[rows] for x, rows in zip(part, kept, strict=True)] for part in parts))

    def find(self, simplices: np.ndarray) -> np.ndarray:
        """The number of each simplex, given by ascending vertices; −1 if it is absent."""
        known, keys = keys_of(self.simplices[simplices.shape[-1] - 1]), keys_of(simplices)
        place = np.searchsorted(known, keys)
        return np.where(np.append(known, -1)[place] == keys, place, -1)

    def coboundary(self, degree: int) -> sparse.csr_matrix:
        """d from cochains of this degree to the next, as a matrix of ±1."""
        cofaces = self.simplices[degree + 1]
        faces = np.stack([self.find(np.delete(cofaces, i, 1)) for i in range(degree + 2)], 1)
        signs = np.tile((-1) ** np.arange(degree + 2), len(cofaces))
        starts = np.arange(0, faces.size + 1, degree + 2)
        shape = (len(cofaces), len(self.simplices[degree]))
        return sparse.csr_matrix((signs, faces.ravel(), starts), shape)
