"""Bonds from elements and distances, and the check that a conformation could be real."""

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, atom_label

COVALENT_RADIUS = {"H": 0.31, "C": 0.76, "N": 0.71, "O": 0.66, "F": 0.57, "P": 1.07, "S": 1.05,
                   "Cl": 1.02, "Se": 1.2, "Br": 1.2, "I": 1.39}  # fmt: skip
BOND_SLACK = 0.4  # Å beyond the sum of covalent radii
_STRETCHED = 0.4  # Å more, up to which a given edge is still a bond
_SYMBOLS = {0: "", 1: "H", 6: "C", 7: "N", 8: "O", 9: "F", 15: "P", 16: "S", 17: "Cl", 34: "Se",
            35: "Br", 53: "I"}  # fmt: skip
_CLASH, _HYDROGEN_CLASH = 0.8, 0.4  # Å; the shortest bonds are 1.1 and 0.74
LEAST_TRACE_SPACING = 2.5  # Å: no chemical bond is this long, and a cis peptide spans 2.9
_TRACE_SPACING = (3.2, TRACE_BOND)  # Å, of the median: a C–C bond in Bohr is at most 3.0
_NAMED = 3


def from_numbers(z: np.ndarray, pos: np.ndarray, edges: np.ndarray | None) -> Molecule:
    """From atomic numbers, with those of the ``edges`` ``[E, 2]`` that have a bond's length.

    If most do not, as in a kNN graph, bonds come from distances, or along a trace from the order.
    """
    elements = [_SYMBOLS.get(number, f"Z{number}") for number in z.tolist()]
    radius = np.array([COVALENT_RADIUS.get(symbol or "C", 0) for symbol in elements])
    tree = scipy.spatial.cKDTree(pos)
    trace = np.median(tree.query(pos, [2])[0]) > LEAST_TRACE_SPACING

    def bonded(pairs: np.ndarray, slack: float) -> np.ndarray:
        length = np.linalg.norm(pos[pairs[:, 0]] - pos[pairs[:, 1]], axis=1)
        reach = TRACE_BOND if trace else radius[pairs].sum(1) + slack
        return np.unique(np.sort(pairs[(length < reach) & (length > 0)], 1), axis=0)

    given = np.zeros((0, 2), int) if edges is None else edges[edges[:, 0] != edges[:, 1]]
    bonds = bonded(given, BOND_SLACK + _STRETCHED)
    if 3 * len(bonds) <= len(given) or (trace and np.bincount(bonds.ravel()).max() > 2):
        near = tree.query_pairs(2 * radius.max() + BOND_SLACK, output_type="ndarray")
        bonds = bonded(np.c_[: len(pos) - 1, 1 : len(pos)] if trace else near, BOND_SLACK)
    return Molecule(elements, bonds.tolist())


def check_units(molecule: Molecule, pos: np.ndarray, name: str) -> None:
    """Refuse atoms of known elements that lie too far apart to be bonded, as they do in Bohr.

    Carbons alone may be a C-alpha trace, and then need its spacing.
    """
    elements = np.array(molecule.elements)
    radius = np.array([COVALENT_RADIUS.get(symbol, np.nan) for symbol in elements])
    is_known = ~np.isnan(radius)
    if is_known.sum() < 2:
        return
    elements, radius, pos = elements[is_known], radius[is_known], pos[is_known]
    gaps, nearest = (part[:, 0] for part in scipy.spatial.cKDTree(pos).query(pos, [2]))
    if (gaps < radius + radius[nearest] + BOND_SLACK).any():
        return
    spacing = float(np.median(gaps))
    is_trace = (elements == "C").mean() > 0.5 and "H" not in elements
    if not (is_trace and _TRACE_SPACING[0] < spacing < _TRACE_SPACING[1]):
        raise InputError(
            f"No distance in {name} is a bond's length in Å: an atom's nearest is typically "
            f"{spacing:.2f} away. If it is in Bohr, multiply it by 0.529177."
        )


def check_conformation(molecule: Molecule, pos: np.ndarray, name: str) -> None:
    """Refuse coordinates that are not finite, and atoms that lie on top of each other."""
    if len(bad := np.flatnonzero(~np.isfinite(pos).all(1))):
        listed = ", ".join(atom_label(molecule, atom) for atom in bad[:_NAMED])
        raise InputError(
            f"{name} has coordinates that are not finite at {len(bad)} atom(s): {listed}. Mend or "
            "remove them."
        )
    gaps, nearest = scipy.spatial.cKDTree(pos).query(pos, 2)
    own = np.arange(len(pos))
    other = np.where(nearest[:, 1] == own, nearest[:, 0], nearest[:, 1]).clip(max=len(pos) - 1)
    light = np.array(molecule.elements) == "H"
    close = gaps[:, 1] < np.where(light | light[other], _HYDROGEN_CLASH, _CLASH)
    pairs = np.unique(np.sort(np.c_[own, other][close], 1), axis=0)
    if len(pairs):
        listed = "; ".join(
            f"{atom_label(molecule, a)} and {atom_label(molecule, b)} are "
            f"{np.linalg.norm(pos[a] - pos[b]):.2f} Å apart"
            for a, b in pairs[:_NAMED]
        )
        raise InputError(
            f"{name} has {len(pairs)} clash(es): {listed}. Remove one atom of each pair, or "
            "minimise the structure, and check that it is in Å."
        )
