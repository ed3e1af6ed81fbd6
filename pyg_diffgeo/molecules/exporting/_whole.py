"""The order in which PLUMED must visit atoms to make a complex whole in a periodic box.

``WHOLEMOLECULES`` moves each atom of a list to the image nearest the atom before it. So every step
of a list must be short. The steps here follow bonds, and one close contact joins two molecules.
"""

from dataclasses import dataclass

import networkx
import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.ligands import bonded_components
from pyg_diffgeo.structure.molecule import Molecule

_FRAMES = 200  # in which a contact must stay short
_CANDIDATES = 50  # the closest contacts of the mean structure, which are then checked in those


@dataclass(frozen=True)
class Walks:
    """The lists of atoms for ``WHOLEMOLECULES``.

    Attributes:
        paths: lists of atoms. Each after the first starts at an atom of an earlier one.
        longest_contact: the longest step between two molecules, in Å.
    """

    paths: list[list[int]]
    longest_contact: float


def walks(molecule: Molecule, frames: np.ndarray, needed: np.ndarray) -> Walks:
    """Paths that reach all ``needed`` atoms. ``frames`` are whole and superposed conformations."""
    contacts, lengths = _contacts(
        bonded_components(molecule), frames[spaced(len(frames), _FRAMES)], needed
    )
    graph = networkx.Graph([*molecule.bonds, *contacts])
    root = int(needed[0])
    parent = dict(networkx.bfs_predecessors(graph, root))
    placed = {root}
    paths: list[list[int]] = []
    for atom in needed.tolist():
        path = [atom]
        while path[-1] not in placed:
            path.append(parent[path[-1]])
        placed.update(path)
        path.reverse()
        if paths and paths[-1][-1] == path[0]:
            paths[-1] += path[1:]
        elif len(path) > 1:
            paths.append(path)
    return Walks(paths, max(lengths, default=0.0))


def _contacts(
    piece: np.ndarray, frames: np.ndarray, needed: np.ndarray
) -> tuple[list[tuple[int, int]], list[float]]:
    """Atom pairs that join the bonded pieces into a tree by Prim's method, and their lengths.

    ``piece`` holds the piece of each atom. A pair's length is its greatest in any of the
    ``frames``.
    """
    mean = frames.mean(0)
    newest = piece[needed[0]]
    outside = np.flatnonzero(piece != newest)
    distance = np.full(len(piece), np.inf)
    partner = np.zeros(len(piece), int)
    contacts = []
    lengths = []
    while np.isin(outside, needed).any():
        members = np.flatnonzero(piece == newest)
        gap, nearest = cKDTree(mean[members]).query(mean[outside])
        closer = gap < distance[outside]
        distance[outside[closer]] = gap[closer]
        partner[outside[closer]] = members[nearest[closer]]
        atoms = outside[np.argsort(distance[outside], kind="stable")[:_CANDIDATES]]
        greatest = np.linalg.norm(frames[:, atoms] - frames[:, partner[atoms]], axis=2).max(0)
        atom = atoms[greatest.argmin()]
        contacts.append((int(partner[atom]), int(atom)))
        lengths.append(float(greatest.min()))
        newest = piece[atom]
        outside = outside[piece[outside] != newest]
    return contacts, lengths
