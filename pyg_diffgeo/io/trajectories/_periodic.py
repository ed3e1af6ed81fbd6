"""Making molecules whole across a periodic box of any shape."""

import itertools

import numpy as np
from MDAnalysis.lib.distances import self_capped_distance
from MDAnalysis.lib.mdamath import triclinic_vectors
from scipy import sparse
from scipy.sparse import csgraph

_SMALLEST_BOX = 9.0  # Å across; smaller ones are placeholders or bounding boxes, not periodic cells
_CONTACT = 6.0  # Å: molecules this close in the reference structure are kept together there
_LIGAND, _HOST_ATOMS = 0.25, 100  # of the largest molecule; the atoms that stand for large ones
_IMAGES = np.array(list(itertools.product((0, -1, 1), repeat=3)))


def usable_box(dimensions: np.ndarray | None) -> np.ndarray | None:
    """MDAnalysis box dimensions if they describe a real periodic cell, else None."""
    if dimensions is None or not np.all(np.asarray(dimensions) > 0):
        return None
    return dimensions if np.diag(triclinic_vectors(dimensions)).min() >= _SMALLEST_BOX else None


def cell_vectors(boxes: list[np.ndarray | None]) -> np.ndarray:
    """Box vectors ``[T, 3, 3]`` from vectors or dimensions; zeros where there is no cell."""
    cells = np.zeros((len(boxes), 3, 3))
    if all(box is not None and box.ndim == 2 for box in boxes):
        cells = np.array(boxes)
    elif given := [row for row, box in enumerate(boxes) if box is not None]:
        distinct, which = np.unique([boxes[row] for row in given], axis=0, return_inverse=True)
        cells[given] = np.array([triclinic_vectors(box) for box in distinct])[which]
    return cells * (cells.diagonal(0, 1, 2).min(1) >= _SMALLEST_BOX)[:, None, None]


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
        sizes = np.bincount(molecule)
        small = (sizes > 0) & (sizes < _LIGAND * sizes.max())
        rest = np.flatnonzero(~small[molecule])
        self.ligands = [np.flatnonzero(molecule == number) for number in np.flatnonzero(small)]
        self.host = rest[:: 1 + len(rest) // _HOST_ATOMS]

    def nearest(self, frames: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """In whole ``frames``, move each small molecule to its image nearest the large ones."""
        rows = np.flatnonzero(cells[:, 0, 0] > 0)
        for atoms in self.ligands if len(rows) else ():
            host, cell = frames[rows[:, None], self.host], cells[rows]
            center = frames[rows[:, None], atoms].mean(1, keepdims=True)
            shifts = (
                np.rint((host.mean(1, keepdims=True) - center) @ np.linalg.inv(cell)) + _IMAGES
            ) @ cell
            offsets = host - center
            gaps = np.square(offsets).sum(2)[:, None] - 2 * shifts @ offsets.mT
            best = (gaps.min(2) + np.square(shifts).sum(2)).argmin(1)
            frames[rows[:, None], atoms] += shifts[np.arange(len(rows)), best][:, None]
        return frames

    def whole(self, frames: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """``frames`` ``[T, atoms, 3]`` made whole; ``cells`` has box vectors as rows, or zeros."""
        periodic = cells[:, 0, 0] > 0
        if not periodic.any():
            return frames
        step = frames - frames.take(self.parent, 1)
        if not len(self.contacts) and np.abs(step).max() < _SMALLEST_BOX / 4:
            return frames  # no bond comes near to crossing any box
        cells = np.where(periodic[:, None, None], cells, np.eye(3)).astype(frames.dtype)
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
