"""Conductances that are safe on any triangle mesh.

They are the cotan weights of the intrinsic Delaunay triangulation of the mesh's tufted cover (Sharp
and Crane, 2020). They are never negative, and they need no manifold. The tufted cover has each face
twice, as a front and a back, and joins these into a closed surface.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyg_diffgeo.calculus import meshes


class HalfEdges(NamedTuple):
    """A closed triangulated surface, as one entry for each side of each triangle.

    Attributes:
        after: the next half-edge of the same triangle.
        twin: the half-edge that runs the other way along the same edge.
        tail: the vertex at which the half-edge starts.
        length: its length.
    """

    after: np.ndarray
    twin: np.ndarray
    tail: np.ndarray
    length: np.ndarray


def intrinsic_delaunay(points: np.ndarray, faces: np.ndarray) -> HalfEdges:
    """The intrinsic Delaunay triangulation of the tufted cover."""
    from pyg_diffgeo.calculus.cells._flips import flip

    fronts_and_backs = np.concatenate([faces, faces[:, ::-1]])
    tail = fronts_and_backs.flatten()
    length = meshes.mollified(meshes.side_lengths(points, fronts_and_backs)).ravel()
    number = np.arange(len(tail))
    after = number + np.where(number % 3 == 2, -2, 1)
    twin = _tufted_twins(tail, tail[after], number // 3 % len(faces), len(points))
    flip(after, twin, tail, length)
    return HalfEdges(after, twin, tail, length)


def cotan_conductances(
    points: np.ndarray, faces: np.ndarray
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The symmetric conductances ``[n, n]``, and Voronoi areas ``[n]``, which make tr Γ = 2."""
    n = len(points)
    after, twin, tail, length = intrinsic_delaunay(points, faces)
    head = tail[after]
    sides = np.stack([length, length[after], length[after[after]]], 1)
    area = meshes.areas(sides).clip(min=1e-300)
    opposite_cotan = (np.square(sides) @ [-1, 1, 1]) / (4 * area)
    # The usual weight is half of this sum, but each edge is in the cover twice.
    weight = ((opposite_cotan + opposite_cotan[twin]) / 4).clip(min=0)
    graph = sparse.csr_matrix((weight * (tail != head), (tail, head)), (n, n))
    graph = (graph + graph.T) / 2
    graph.eliminate_zeros()
    return graph, np.bincount(tail, weight * length**2 / 4, n)


def _tufted_twins(
    tail: np.ndarray, head: np.ndarray, face: np.ndarray, vertices: int
) -> np.ndarray:
    """Twins that join the back of each face on an edge to the front of the next, in a cycle."""
    edge = np.minimum(tail, head) * vertices + np.maximum(tail, head)
    order = np.lexsort((face, edge))
    ascending = order[(tail < head)[order]]
    descending = order[(tail > head)[order]]
    edges = edge[ascending]
    has_next_face = np.append(edges[1:], -1) == edges
    first_face = np.searchsorted(edges, edges)
    partners = descending[np.where(has_next_face, np.arange(len(edges)) + 1, first_face)]
    twin = np.empty_like(tail)
    twin[ascending] = partners
    twin[partners] = ascending
    return twin
