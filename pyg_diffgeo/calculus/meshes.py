"""Triangle meshes: their faces, and a Laplacian that is safe on any of them.

It is the cotan Laplacian of the intrinsic Delaunay triangulation of the mesh's tufted cover (Sharp
and Crane, 2020). Its conductances are never negative, and it needs no manifold.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._inputs import as_tensor
from pyg_diffgeo.errors import InputError

_MARGIN = 1e-6  # of the mean edge: added to all lengths if a triangle is flatter than this
_NO_AREA = 1e-7  # of the sum of the squared edges; float32 leaves a line less than this


def checked(face: Any, pos: Tensor) -> np.ndarray:
    """``face`` ``[3, F]`` as distinct triangles ``[F, 3]``."""
    given = as_tensor(face, "data.face").cpu()
    if given.dim() != 2 or len(given) != 3 or (given.is_floating_point() and given.numel()):
        raise InputError(
            f"data.face must be triangles, as integers of shape [3, faces], but has shape "
            f"{list(given.shape)} and type {given.dtype}. Transpose it, or triangulate the mesh."
        )
    faces = given.T.long().numpy()
    if len(bad := np.flatnonzero(((faces < 0) | (faces >= len(pos))).any(1))):
        raise InputError(
            f"data.face has indices out of range: face {bad[0]} is {faces[bad[0]].tolist()}, and "
            f"the vertices are 0 to {len(pos) - 1}. An OBJ file counts from 1, so subtract that."
        )
    faces = distinct(faces)
    sides = side_lengths(pos.detach().cpu().double().numpy(), faces)
    if not areas(sides).sum() > _NO_AREA * np.square(sides).sum():
        raise InputError(
            "The mesh has no area: all its faces are lines or points. Check pos and face."
        )
    return faces


def distinct(faces: np.ndarray) -> np.ndarray:
    """Each triangle once. Those that repeat a vertex are none."""
    ordered = np.sort(faces, 1)
    rows = np.sort(np.unique(ordered, return_index=True, axis=0)[1])
    return faces[rows[np.diff(ordered[rows]).all(1)]]


def joined_seams(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The new number of each vertex, and the first vertex that has each number.

    Texture seams and soups of triangles repeat their vertices. So vertices on open edges are joined
    where they coincide. Closed surfaces that only touch stay apart.
    """
    on_open_edge = np.flatnonzero(on_boundary(edge_graph(faces, len(points))))
    _, first, group = np.unique(points[on_open_edge] + 0.0, True, True, axis=0)
    owner = np.arange(len(points))
    owner[on_open_edge] = on_open_edge[first[group.ravel()]]
    first, index = np.unique(owner, return_inverse=True)
    return index, first


def side_lengths(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """From each corner to the next, ``[F, 3]``."""
    return np.linalg.norm(points[np.roll(faces, -1, 1)] - points[faces], axis=2)


def mollified(sides: np.ndarray) -> np.ndarray:
    slack = sides.sum(1) - 2 * sides.max(1)
    return sides + max(_MARGIN * sides.mean() - slack.min(), 0)


def areas(sides: np.ndarray) -> np.ndarray:
    """Heron's formula, in Kahan's stable order."""
    c, b, a = np.sort(sides, 1).T
    return np.sqrt(((a + (b + c)) * (c - (a - b)) * (c + (a - b)) * (a + (b - c))).clip(min=0)) / 4


def edge_graph(faces: np.ndarray, vertices: int) -> sparse.csr_matrix:
    """For each pair of vertices, the number of faces on their edge."""
    graph = sparse.csr_matrix(
        (np.ones(faces.size), (faces.ravel(), np.roll(faces, -1, 1).ravel())), (vertices,) * 2
    )
    return (graph + graph.T).tocsr()


def on_boundary(edges: sparse.csr_matrix) -> np.ndarray:
    """A mask of the vertices on an edge that has one face, from the ``edge_graph``."""
    return np.asarray((edges == 1).sum(1)).ravel() > 0


class HalfEdges(NamedTuple):
    """For each, the next of its triangle, the opposite one, its first vertex and its length."""

    after: np.ndarray
    twin: np.ndarray
    tail: np.ndarray
    length: np.ndarray


def delaunay(points: np.ndarray, faces: np.ndarray) -> HalfEdges:
    """The intrinsic Delaunay triangulation of the tufted cover, which has each face twice."""
    from pyg_diffgeo.calculus.cells.flips import flip

    both = np.concatenate([faces, faces[:, ::-1]])
    tail, length = both.flatten(), mollified(side_lengths(points, both)).ravel()
    own = np.arange(len(tail))
    after = own + np.where(own % 3 == 2, -2, 1)
    twin = _tufted(tail, tail[after], own // 3 % len(faces), len(points))
    flip(after, twin, tail, length)
    return HalfEdges(after, twin, tail, length)


def conductances(points: np.ndarray, faces: np.ndarray) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A symmetric matrix of them, and the area that each vertex stands for."""
    n = len(points)
    after, twin, tail, length = delaunay(points, faces)
    sides = np.stack([length, length[after], length[after[after]]], 1)
    area = areas(sides).clip(min=1e-300)
    cotan = (np.square(sides) @ [-1, 1, 1]) / (4 * area)
    weight = ((cotan + cotan[twin]) / 4).clip(min=0)  # each edge is in the cover twice
    graph = sparse.csr_matrix((weight * (tail != tail[after]), (tail, tail[after])), (n, n))
    graph = (graph + graph.T) / 2
    graph.eliminate_zeros()
    return graph, np.bincount(tail, weight * length**2 / 4, n)  # Voronoi areas, so tr Γ = 2


def _tufted(tail: np.ndarray, head: np.ndarray, face: np.ndarray, vertices: int) -> np.ndarray:
    """Twins that join the back of each face on an edge to the front of the next."""
    edge = np.minimum(tail, head) * vertices + np.maximum(tail, head)
    order = np.lexsort((face, edge))
    up, down = order[(tail < head)[order]], order[(tail > head)[order]]
    place, keys = np.arange(len(up)), edge[up]
    following = np.where(np.append(keys[1:], -1) == keys, place + 1, np.searchsorted(keys, keys))
    twin = np.empty_like(tail)
    twin[up], twin[down[following]] = down[following], up
    return twin


def vector_areas(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """In R³, the sum of the oriented areas about each vertex."""
    each = np.cross(*(points[faces[:, 1:]] - points[faces[:, :1]]).transpose(1, 0, 2)) / 2
    return np.stack(
        [np.bincount(faces.ravel(), np.repeat(axis, 3), len(points)) for axis in each.T], 1
    )


def is_oriented(faces: np.ndarray) -> bool:
    """Whether no two faces run along an edge in the same direction."""
    directed = faces * (faces.max() + 1) + np.roll(faces, -1, 1)
    return len(np.unique(directed)) == faces.size
