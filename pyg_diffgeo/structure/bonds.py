"""Bond perception from elements and distances, and checks of a conformation's units and clashes."""

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, atom_label

# In Å.
COVALENT_RADIUS = {"H": 0.31, "C": 0.76, "N": 0.71, "O": 0.66, "F": 0.57, "P": 1.07, "S": 1.05,
                   "Cl": 1.02, "Se": 1.2, "Br": 1.2, "I": 1.39}  # fmt: skip
BOND_SLACK = 0.4  # Å by which a bond may exceed the sum of the covalent radii
_EDGE_SLACK = BOND_SLACK + 0.4  # Å: a graph's own edge may be stretched further, and still count
_SYMBOLS = {0: "", 1: "H", 6: "C", 7: "N", 8: "O", 9: "F", 15: "P", 16: "S", 17: "Cl", 34: "Se",
            35: "Br", 53: "I"}  # fmt: skip
_CLASH = 0.8  # Å; the shortest bond between heavy atoms is 1.1
_HYDROGEN_CLASH = 0.4  # Å; the shortest bond to a hydrogen is 0.74
LEAST_TRACE_SPACING = 2.5  # Å: no chemical bond is this long, and a cis peptide spans 2.9
_LEAST_MEDIAN_TRACE_SPACING = 3.2  # Å: a C–C bond in Bohr is at most 3.0
_MOST_LISTED = 3  # atoms or clashes that a message names


def from_numbers(z: np.ndarray, pos: np.ndarray, edges: np.ndarray | None) -> Molecule:
    """Build a molecule from atomic numbers, positions in Å and a graph's ``edges`` ``[E, 2]``.

    The bonds are the edges that have a bond's length. If most do not, as in a nearest-neighbour
    graph, bonds are found from distances instead. Atoms that are too far apart for any chemical
    bond are taken as a C-alpha trace. If its edges branch, it is bonded in the order of its atoms.
    """
    elements = [_SYMBOLS.get(number, f"Z{number}") for number in z.tolist()]
    radius = np.array([COVALENT_RADIUS.get(symbol or "C", 0) for symbol in elements])
    tree = scipy.spatial.cKDTree(pos)
    to_nearest, _ = tree.query(pos, k=[2])
    is_trace = np.median(to_nearest) > LEAST_TRACE_SPACING

    def bonds_among(pairs: np.ndarray, slack: float) -> np.ndarray:
        length = np.linalg.norm(pos[pairs[:, 0]] - pos[pairs[:, 1]], axis=1)
        longest = TRACE_BOND if is_trace else radius[pairs].sum(1) + slack
        return _unique_pairs(pairs[(length < longest) & (length > 0)])

    edges = np.zeros((0, 2), int) if edges is None else edges[edges[:, 0] != edges[:, 1]]
    bonds = bonds_among(edges, _EDGE_SLACK)
    # PyG lists a bond in both directions, so this asks that over two thirds of the edges be bonds.
    edges_are_bonds = 3 * len(bonds) > len(edges)
    if edges_are_bonds and is_trace:
        edges_are_bonds = np.bincount(bonds.ravel()).max() <= 2
    if not edges_are_bonds:
        if is_trace:
            candidates = np.c_[: len(pos) - 1, 1 : len(pos)]
        else:
            candidates = tree.query_pairs(2 * radius.max() + BOND_SLACK, output_type="ndarray")
        bonds = bonds_among(candidates, BOND_SLACK)
    return Molecule(elements, bonds.tolist())


def check_units(molecule: Molecule, pos: np.ndarray, name: str) -> None:
    """Refuse atoms of known elements that lie too far apart to be bonded, as they do in Bohr.

    Atoms that are mostly carbon, with no hydrogen, pass if they have a C-alpha trace's spacing.
    """
    elements = np.array(molecule.elements)
    radius = np.array([COVALENT_RADIUS.get(symbol, np.nan) for symbol in elements])
    is_known = ~np.isnan(radius)
    if is_known.sum() < 2:
        return
    elements, radius, pos = elements[is_known], radius[is_known], pos[is_known]
    distances, neighbors = scipy.spatial.cKDTree(pos).query(pos, k=[2])
    to_nearest = distances[:, 0]
    if (to_nearest < radius + radius[neighbors[:, 0]] + BOND_SLACK).any():
        return
    spacing = float(np.median(to_nearest))
    may_be_trace = (elements == "C").mean() > 0.5 and "H" not in elements
    if not (may_be_trace and _LEAST_MEDIAN_TRACE_SPACING < spacing < TRACE_BOND):
        raise InputError(
            f"No distance in {name} is a bond's length in Å: an atom's nearest is typically "
            f"{spacing:.2f} away. If it is in Bohr, multiply it by 0.529177."
        )


def check_conformation(molecule: Molecule, pos: np.ndarray, name: str) -> None:
    """Refuse coordinates that are not finite, and atoms that lie on top of each other."""
    not_finite = np.flatnonzero(~np.isfinite(pos).all(1))
    if len(not_finite):
        listed = ", ".join(atom_label(molecule, atom) for atom in not_finite[:_MOST_LISTED])
        raise InputError(
            f"{name} has coordinates that are not finite at {len(not_finite)} atom(s): {listed}. "
            "Mend or remove them."
        )
    clashes = _clashes(molecule, pos)
    if len(clashes):
        listed = "; ".join(
            f"{atom_label(molecule, a)} and {atom_label(molecule, b)} are "
            f"{np.linalg.norm(pos[a] - pos[b]):.2f} Å apart"
            for a, b in clashes[:_MOST_LISTED]
        )
        raise InputError(
            f"{name} has {len(clashes)} clash(es): {listed}. Remove one atom of each pair, or "
            "minimise the structure, and check that it is in Å."
        )


def _clashes(molecule: Molecule, pos: np.ndarray) -> np.ndarray:
    """The pairs ``[P, 2]`` of an atom and its nearest neighbour that are closer than any bond."""
    distances, neighbors = scipy.spatial.cKDTree(pos).query(pos, k=2)
    atoms = np.arange(len(pos))
    # Of two atoms at the same place, either may be listed first.
    nearest = np.where(neighbors[:, 1] == atoms, neighbors[:, 0], neighbors[:, 1])
    nearest = nearest.clip(max=len(pos) - 1)  # a lone atom's missing neighbour is out of range
    is_hydrogen = np.array(molecule.elements) == "H"
    least = np.where(is_hydrogen | is_hydrogen[nearest], _HYDROGEN_CLASH, _CLASH)
    return _unique_pairs(np.c_[atoms, nearest][distances[:, 1] < least])


def _unique_pairs(pairs: np.ndarray) -> np.ndarray:
    """Each unordered pair once, with its lower index first."""
    return np.unique(np.sort(pairs, 1), axis=0)
