"""Making molecules whole across a periodic box of any shape."""

import itertools

import numpy as np
from MDAnalysis.lib.distances import self_capped_distance
from MDAnalysis.lib.mdamath import triclinic_vectors
from scipy import sparse
from scipy.sparse import csgraph

_SMALLEST_BOX = 9.0  # Å across; smaller ones are placeholders or bounding boxes, not periodic cells
_CONTACT = 6.0  # Å: molecules this close in the reference structure are kept together there
_IMAGES = np.array(list(itertools.product((0, -1, 1), repeat=3)))


def usable_box(dimensions: np.ndarray | None) -> np.ndarray | None:
    """MDAnalysis box dimensions if they describe a real periodic cell, else None."""
    if dimensions is None or not np.all(np.asarray(dimensions) > 0):
        return None
    return dimensions if np.diag(triclinic_vectors(dimensions)).min() >= _SMALLEST_BOX else None


class Unwrapper:
    """Walks a tree of bonds and contacts, putting each atom in the image nearest its parent.

    Args:
        chosen: the atoms wanted.
        bonds: all bonds, ``[B, 2]``; the tree may pass through atoms that are not wanted.
        positions: a reference structure of all atoms, which need not be whole.
        box: its periodic cell, or None.

    Attributes:
        atoms: the atoms to read: those of every molecule that holds a chosen one.
        repaired: how many frames had to be changed so far.
    """

    def __init__(
        self, chosen: np.ndarray, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
    ) -> None:
        graph = _graph(bonds, np.ones(len(bonds)), len(positions))
        molecule = csgraph.connected_components(graph, directed=False)[1]
        self.atoms = np.flatnonzero(np.isin(molecule, molecule[chosen]))
        self.chosen, self.repaired = np.searchsorted(self.atoms, chosen), 0
        graph, molecule = graph[self.atoms][:, self.atoms], molecule[self.atoms]
        firsts = np.unique(molecule, return_index=True)[1]
        if len(firsts) > 1:  # bonds cost 1, contacts more, and a link at any distance most
            reference = positions[self.atoms]
            pairs, length = self_capped_distance(reference, _CONTACT, box=box)
            apart = molecule[pairs[:, 0]] != molecule[pairs[:, 1]]
            graph = graph + _graph(pairs[apart], 2 + length[apart], len(reference))
            last_resort = np.stack([np.full(len(firsts) - 1, firsts[0]), firsts[1:]], 1)
            graph = graph + _graph(last_resort, np.full(len(last_resort), 100.0), len(reference))
        tree = csgraph.minimum_spanning_tree(graph)
        self.parent = csgraph.breadth_first_order(tree, 0, directed=False)[1].clip(min=0)
        self.contacts = np.flatnonzero(molecule != molecule[self.parent])

    def whole(self, frames: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """``frames`` ``[T, atoms, 3]`` made whole; ``cells`` has box vectors as rows, or zeros."""
        periodic = cells[:, 0, 0] > 0
        if not periodic.any():
            return frames
        cells = np.where(periodic[:, None, None], cells, np.eye(3)).astype(frames.dtype)
        step = frames - frames[:, self.parent]
        shift = -np.rint(step @ np.linalg.inv(cells))
        if len(self.contacts):  # these may be long, and in a skewed cell rounding can then miss
            near = step[:, self.contacts] + shift[:, self.contacts] @ cells
            images = near[:, :, None] + (_IMAGES @ cells)[:, None]
            shift[:, self.contacts] += _IMAGES[np.square(images).sum(3).argmin(2)]
        shift *= periodic[:, None, None]
        if not shift.any():
            return frames
        self.repaired += int(shift.any((1, 2)).sum())
        ancestor = self.parent
        while ancestor.any():  # sum shifts up to the root, doubling the reach each time
            shift, ancestor = shift + shift[:, ancestor], ancestor[ancestor]
        return frames + shift @ cells


def _graph(pairs: np.ndarray, weight: np.ndarray, nodes: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((weight, np.sort(pairs, 1).T), (nodes, nodes))
