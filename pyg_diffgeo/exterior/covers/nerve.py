"""The nerve of a cover, as a filtered simplicial complex of dimension up to 3.

Its vertices are the patches. A simplex is present at the level τ if, at some point, the λ of all
its patches are above τ. So the complex grows as the level falls from 1.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.errors import LimitError

MAX_DEGREE = 3  # tetrahedra decide which voids are filled
MAX_LANDMARKS = 55_000  # four such vertex numbers fit in one 63-bit key
MAX_VERTICES = 2**21  # three such vertex numbers fit in one 63-bit key
# More tetrahedra at a vertex, as in over four dimensions, make the matrix reduction slow.
_TETRAHEDRA_PER_VERTEX = 2500
_TETRAHEDRA_LIMITS = (3_000_000, 30_000_000)  # the limit on their total is kept in this range


@dataclass(frozen=True)
class Nerve:
    """A filtered simplicial complex.

    Attributes:
        simplices: for each dimension, sorted rows ``[count, dim + 1]`` of ascending vertices.
        levels: for each dimension, the level ``[count]`` below which each simplex is present.
    """

    simplices: list[np.ndarray]
    levels: list[np.ndarray]

    @classmethod
    def of_cover(cls, patches: np.ndarray, weights: np.ndarray, lowest_level: float) -> Nerve:
        """The nerve down to a level, from each point's largest λ in descending order.

        ``weights`` ``[n, q]`` are those λ, and ``patches`` ``[n, q]`` are their patches.
        """
        vertex_count = int(patches.max()) + 1
        # A sum of random codes identifies a set of patches, whatever their order.
        codes = np.random.default_rng(0).integers(2**64, size=vertex_count, dtype=np.uint64)
        set_codes = codes[patches].cumsum(1)
        witnesses = [
            _witnesses(set_codes[:, rank], weights[:, rank], lowest_level)
            for rank in range(patches.shape[1])
        ]
        vertices = np.arange(vertex_count)[:, None]
        edges, edge_levels = _witnessed_simplices(patches, weights, witnesses, size=2)
        triangles, triangle_levels = _witnessed_simplices(patches, weights, witnesses, size=3)
        levels = [np.ones(vertex_count), edge_levels, triangle_levels]
        return cls([vertices, edges, triangles], levels).with_tetrahedra()

    def with_tetrahedra(self) -> Nerve:
        """Add a tetrahedron wherever its four faces are: four are too few to hold a void."""
        triangles = self.simplices[2]
        rows = np.arange(len(triangles))
        # Each candidate is a pair of triangles (a, b, c) and (a, b, d) with the same first edge.
        first_edge = _keys(triangles[:, :2])
        partners = np.searchsorted(first_edge, first_edge, side="right") - rows - 1
        limit = np.clip(_TETRAHEDRA_PER_VERTEX * len(self.simplices[0]), *_TETRAHEDRA_LIMITS)
        if partners.sum() > limit:
            raise LimitError(
                f"The complex could have {partners.sum():,} tetrahedra, above the limit of "
                f"{limit:,}. Give fewer landmarks, or a graph fewer edges."
            )
        abc = np.repeat(rows, partners)
        abd = abc + 1 + np.arange(len(abc)) - np.repeat(np.cumsum(partners) - partners, partners)
        corners = np.c_[triangles[abc], triangles[abd, 2]]
        faces = np.c_[abc, abd, self.find(corners[:, [0, 2, 3]]), self.find(corners[:, 1:])]
        has_all_faces = (faces >= 0).all(1)
        levels = self.levels[2][faces[has_all_faces]].min(1)
        return Nerve([*self.simplices, corners[has_all_faces]], [*self.levels, levels])

    def above(self, level: float) -> Nerve:
        """The subcomplex that is present at a level."""
        pairs = zip(self.simplices, self.levels, strict=True)
        return Nerve(
            simplices=[simplices[levels > level] for simplices, levels in pairs],
            levels=[levels[levels > level] for levels in self.levels],
        )

    def find(self, simplices: np.ndarray) -> np.ndarray:
        """The number of each simplex, given by ascending vertices; −1 if it is absent."""
        own_keys = _keys(self.simplices[simplices.shape[-1] - 1])
        keys = _keys(simplices)
        place = np.searchsorted(own_keys, keys)
        return np.where(np.append(own_keys, -1)[place] == keys, place, -1)

    def coboundary(self, degree: int) -> sparse.csr_matrix:
        """The coboundary d from cochains of this degree to the next, as a matrix of ±1."""
        cofaces = self.simplices[degree + 1]
        faces = np.stack([self.find(np.delete(cofaces, i, 1)) for i in range(degree + 2)], 1)
        signs = np.tile((-1) ** np.arange(degree + 2), len(cofaces))
        starts = np.arange(0, faces.size + 1, degree + 2)
        shape = (len(cofaces), len(self.simplices[degree]))
        return sparse.csr_matrix((signs, faces.ravel(), starts), shape)


def _keys(simplices: np.ndarray) -> np.ndarray:
    """One integer for each row of ascending vertices. The integers sort as the rows do."""
    size = simplices.shape[-1]
    base = 2 ** (63 // size) if size in (2, 3) else MAX_LANDMARKS
    return simplices @ base ** np.arange(size - 1, -1, -1)


def _witnesses(set_codes: np.ndarray, depths: np.ndarray, lowest_level: float) -> np.ndarray:
    """For each set of patches, the points that lie deepest in its intersection.

    ``set_codes`` ``[n]`` identifies one set at each point, and ``depths`` ``[n]`` is the least λ
    in it. The other points of a set would only give the same simplices at lower levels.
    """
    rows = np.flatnonzero(depths > lowest_level)
    rows = rows[np.argsort(set_codes[rows])]
    if len(rows) == 0:
        return rows
    codes = set_codes[rows]
    depth = depths[rows]
    starts_set = np.r_[True, codes[1:] != codes[:-1]]
    deepest = np.maximum.reduceat(depth, np.flatnonzero(starts_set))
    return rows[depth == deepest[starts_set.cumsum() - 1]]


def _witnessed_simplices(
    patches: np.ndarray, weights: np.ndarray, witnesses: list[np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct simplices of ``size`` vertices in sorted order, and each one's highest level.

    ``witnesses[rank]`` are the points that stand for their sets of patches up to that rank.
    """
    simplex_parts = [np.zeros((0, size), np.int64)]
    level_parts = [np.zeros(0)]
    for rank in range(size - 1, patches.shape[1]):
        rows = witnesses[rank]
        subsets = [(*rest, rank) for rest in itertools.combinations(range(rank), size - 1)]
        simplex_parts.append(np.sort(patches[rows][:, subsets], 2).reshape(-1, size))
        level_parts.append(np.repeat(weights[rows, rank], len(subsets)))
    simplices = np.concatenate(simplex_parts)
    levels = np.concatenate(level_parts)
    keys = _keys(simplices)
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if len(starts):
        levels = np.maximum.reduceat(levels[order], starts)
    return simplices[order[starts]], levels
