"""The faces ``[F, 3]`` of triangle meshes: checking and cleaning them, and measuring them."""

from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._inputs import as_tensor
from pyg_diffgeo.errors import InputError

_MARGIN = 1e-6  # of the mean edge: every triangle inequality is made to hold by this much
_NO_AREA = 1e-7  # of the sum of the squared edges; float32 leaves a line less area than this


def as_faces(face: Any, pos: Tensor) -> np.ndarray:
    """Check PyG's ``face`` ``[3, F]``, and give its distinct triangles ``[F, 3]``."""
    tensor = as_tensor(face, "data.face").cpu()
    if tensor.dim() != 2 or len(tensor) != 3 or (tensor.is_floating_point() and tensor.numel()):
        raise InputError(
            f"data.face must be triangles, as integers of shape [3, faces], but has shape "
            f"{list(tensor.shape)} and type {tensor.dtype}. Transpose it, or triangulate the mesh."
        )
    faces = tensor.T.long().numpy()
    out_of_range = np.flatnonzero(((faces < 0) | (faces >= len(pos))).any(1))
    if len(out_of_range):
        first = out_of_range[0]
        raise InputError(
            f"data.face has indices out of range: face {first} is {faces[first].tolist()}, and "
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
    """Drop repeated triangles, and those that repeat a vertex."""
    corners = np.sort(faces, 1)
    rows = np.sort(np.unique(corners, return_index=True, axis=0)[1])
    has_three_vertices = np.diff(corners[rows]).all(1)
    return faces[rows[has_three_vertices]]


def joined_seams(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weld the vertices on boundary edges that coincide.

    Texture seams and soups of triangles repeat their vertices. Closed surfaces that only touch
    have no boundary edges, so they stay apart.

    Returns:
        The new number of each vertex, and the first vertex that has each number.
    """
    boundary = np.flatnonzero(on_boundary(edge_graph(faces, len(points))))
    places = points[boundary] + 0.0  # turns −0 into 0
    _, first_at_place, place = np.unique(places, return_index=True, return_inverse=True, axis=0)
    welded_to = np.arange(len(points))
    welded_to[boundary] = boundary[first_at_place[place.ravel()]]
    first_vertex, new_number = np.unique(welded_to, return_inverse=True)
    return new_number, first_vertex


def side_lengths(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The distance from each corner to the next, ``[F, 3]``."""
    return np.linalg.norm(points[np.roll(faces, -1, 1)] - points[faces], axis=2)


def mollified(sides: np.ndarray) -> np.ndarray:
    """Intrinsic mollification: add to all lengths the least amount that leaves no face flat."""
    slack = sides.sum(1) - 2 * sides.max(1)
    return sides + max(_MARGIN * sides.mean() - slack.min(), 0)


def areas(sides: np.ndarray) -> np.ndarray:
    """Areas ``[F]`` from side lengths ``[F, 3]``, by Heron's formula in Kahan's stable order."""
    c, b, a = np.sort(sides, 1).T
    return np.sqrt(((a + (b + c)) * (c - (a - b)) * (c + (a - b)) * (a + (b - c))).clip(min=0)) / 4


def edge_graph(faces: np.ndarray, vertices: int) -> sparse.csr_matrix:
    """The symmetric matrix that counts the faces on the edge between each pair of vertices."""
    ends = faces.ravel(), np.roll(faces, -1, 1).ravel()
    directed = sparse.csr_matrix((np.ones(faces.size), ends), (vertices, vertices))
    return (directed + directed.T).tocsr()


def on_boundary(edges: sparse.csr_matrix) -> np.ndarray:
    """A mask of the vertices on an edge that has one face, from the ``edge_graph``."""
    return np.asarray((edges == 1).sum(1)).ravel() > 0


def vector_areas(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """In R³, the sum of the faces' oriented areas about each vertex, ``[n, 3]``."""
    a, b, c = points[faces].transpose(1, 0, 2)
    of_faces = np.cross(b - a, c - a) / 2
    sums = [np.bincount(faces.ravel(), np.repeat(axis, 3), len(points)) for axis in of_faces.T]
    return np.stack(sums, 1)


def is_oriented(faces: np.ndarray) -> bool:
    """Whether no two faces run along an edge in the same direction."""
    directed_edges = faces * (faces.max() + 1) + np.roll(faces, -1, 1)
    return len(np.unique(directed_edges)) == faces.size
