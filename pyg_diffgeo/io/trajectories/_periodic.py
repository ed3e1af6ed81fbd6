"""Making molecules whole across a periodic box of any shape."""

import itertools

import numpy as np
from MDAnalysis.lib.distances import self_capped_distance
from MDAnalysis.lib.mdamath import triclinic_vectors
from scipy import sparse
from scipy.sparse import csgraph

_SMALLEST_BOX = 9.0  # Å across; smaller ones are placeholders or bounding boxes, not periodic cells
_CONTACT = 6.0  # Å: molecules this close in the reference structure are kept together there
_MOST_CELL_SHARE = 1 / 3  # of its width: what MDAnalysis's grid search takes in a skewed cell too
# The costs of edges in the spanning tree. A bond is the cheapest, a contact costs its length on top
# of a base, and a link between molecules at any distance is the last resort.
_BOND_COST = 1.0
_CONTACT_BASE_COST = 2
_LINK_COST = 100.0
_LIGAND_SHARE = 0.25  # a ligand has less than this share of the atoms of the largest molecule
_HOST_ATOMS = 100  # at most so many atoms stand for the large molecules when a ligand is placed
_IMAGES = np.array(list(itertools.product((0, -1, 1), repeat=3)))  # a cell and its 26 neighbours


def usable_box(dimensions: np.ndarray | None) -> np.ndarray | None:
    """MDAnalysis box dimensions if they describe a real periodic cell, else None."""
    if dimensions is None or not np.all(np.asarray(dimensions) > 0):
        return None
    return dimensions if np.diag(triclinic_vectors(dimensions)).min() >= _SMALLEST_BOX else None


def cell_vectors(boxes: list[np.ndarray | None]) -> np.ndarray:
    """Box vectors ``[T, 3, 3]`` from vectors or dimensions; zeros where there is no cell."""
    rows = [row for row, box in enumerate(boxes) if box is not None]
    cells = np.zeros((len(boxes), 3, 3))
    if all(box is not None and box.ndim == 2 for box in boxes):
        cells = np.array(boxes)
    elif rows:  # dimensions, of which each distinct set is converted once
        distinct, which = np.unique([boxes[row] for row in rows], axis=0, return_inverse=True)
        cells[rows] = np.array([triclinic_vectors(box) for box in distinct])[which]
    is_periodic = cells.diagonal(axis1=1, axis2=2).min(1) >= _SMALLEST_BOX
    return cells * is_periodic[:, None, None]


class Unwrapper:
    """Makes molecules whole along a spanning tree of their bonds and contacts.

    Each atom is put in the periodic image that is nearest to its parent in the tree.

    Args:
        chosen: the atoms wanted.
        bonds: all bonds, ``[B, 2]``; the tree may pass through atoms that are not wanted.
        positions: a reference structure of all atoms, which need not be whole.
        box: its periodic cell, or None.

    Attributes:
        atoms: the atoms to read: those of every molecule that holds a chosen one. The other
            attributes count atoms by their places in this array.
        chosen: the atoms wanted.
        parent: each atom's parent in the tree. Atom 0 is the root, and its own parent.
        contacts: the atoms whose parent is in another molecule.
        ligands: the atoms of each small molecule.
        host: a sample of the atoms of the large molecules.
        repaired: how many frames had to be changed so far.
    """

    def __init__(
        self, chosen: np.ndarray, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
    ) -> None:
        graph = _graph(bonds, np.full(len(bonds), _BOND_COST), len(positions))
        molecule = csgraph.connected_components(graph, directed=False)[1]
        self.atoms = np.flatnonzero(np.isin(molecule, molecule[chosen]))
        self.chosen = np.searchsorted(self.atoms, chosen)
        self.repaired = 0
        graph = graph[self.atoms][:, self.atoms]
        molecule = molecule[self.atoms]

        graph = _with_molecules_joined(graph, molecule, positions[self.atoms], box)
        tree = csgraph.minimum_spanning_tree(graph)
        self.parent = csgraph.breadth_first_order(tree, 0, directed=False)[1].clip(min=0)
        self.contacts = np.flatnonzero(molecule != molecule[self.parent])

        sizes = np.bincount(molecule)
        is_ligand = (sizes > 0) & (sizes < _LIGAND_SHARE * sizes.max())
        self.ligands = [np.flatnonzero(molecule == number) for number in np.flatnonzero(is_ligand)]
        host = np.flatnonzero(~is_ligand[molecule])
        self.host = host[:: 1 + len(host) // _HOST_ATOMS]

    def whole(self, frames: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """``frames`` ``[T, atoms, 3]`` made whole; ``cells`` has box vectors as rows, or zeros."""
        periodic = cells[:, 0, 0] > 0
        if not periodic.any():
            return frames
        from_parent = frames - frames.take(self.parent, 1)
        if not len(self.contacts) and np.abs(from_parent).max() < _SMALLEST_BOX / 4:
            return frames  # no bond comes near to crossing any box
        cells = np.where(periodic[:, None, None], cells, np.eye(3)).astype(frames.dtype)
        shift = -np.rint(from_parent @ np.linalg.inv(cells))  # in box vectors
        if len(self.contacts):  # these may be long, and in a skewed cell rounding can then miss
            rounded = from_parent[:, self.contacts] + shift[:, self.contacts] @ cells
            images = rounded[:, :, None] + (_IMAGES @ cells)[:, None]
            shift[:, self.contacts] += _IMAGES[np.square(images).sum(3).argmin(2)]
        shift *= periodic[:, None, None]
        if not shift.any():
            return frames
        self.repaired += int(shift.any((1, 2)).sum())
        ancestor = self.parent
        while ancestor.any():  # sum shifts up to the root, doubling the reach each time
            shift = shift + shift[:, ancestor]
            ancestor = ancestor[ancestor]
        return frames + shift @ cells

    def with_ligands_near_host(self, frames: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """In whole ``frames``, move each ligand to its image nearest the host. Works in place."""
        rows = np.flatnonzero(cells[:, 0, 0] > 0)
        if not len(rows):
            return frames
        cell = cells[rows]
        for ligand in self.ligands:
            host = frames[rows[:, None], self.host]
            center = frames[rows[:, None], ligand].mean(1, keepdims=True)
            to_host = np.rint((host.mean(1, keepdims=True) - center) @ np.linalg.inv(cell))
            shifts = (to_host + _IMAGES) @ cell  # [frames, images, 3]
            offsets = host - center
            # |offset − shift|², expanded, to the nearest atom of the host.
            partial_squares = np.square(offsets).sum(2)[:, None] - 2 * shifts @ offsets.mT
            nearest_image = (partial_squares.min(2) + np.square(shifts).sum(2)).argmin(1)
            frames[rows[:, None], ligand] += shifts[np.arange(len(rows)), nearest_image][:, None]
        return frames


def _with_molecules_joined(
    graph: sparse.csr_matrix, molecule: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> sparse.csr_matrix:
    """The graph of bonds, with the contacts between molecules and a link from the first to each."""
    first_atoms = np.unique(molecule, return_index=True)[1]
    if len(first_atoms) < 2:
        return graph
    pairs, length = self_capped_distance(positions, _contact_cutoff(box), box=box)
    between = molecule[pairs[:, 0]] != molecule[pairs[:, 1]]
    contacts = _graph(pairs[between], _CONTACT_BASE_COST + length[between], len(positions))
    links = np.stack([np.full(len(first_atoms) - 1, first_atoms[0]), first_atoms[1:]], 1)
    return graph + contacts + _graph(links, np.full(len(links), _LINK_COST), len(positions))


def _contact_cutoff(box: np.ndarray | None) -> float:
    """The contact distance, or less in a cell that is too narrow for a search that far."""
    if box is None:
        return _CONTACT
    widths = 1 / np.linalg.norm(np.linalg.inv(triclinic_vectors(box)), axis=0)
    return min(_CONTACT, _MOST_CELL_SHARE * float(widths.min()))


def _graph(pairs: np.ndarray, weight: np.ndarray, nodes: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((weight, np.sort(pairs, 1).T), (nodes, nodes))
