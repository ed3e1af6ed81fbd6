"""The bonds of an MDAnalysis topology: those in its file, and those that its structure shows.

Bonds are arrays ``[B, 2]`` of atom numbers, and lengths are in Å.
"""

from typing import Any

import numpy as np
from MDAnalysis.lib.distances import calc_bonds, self_capped_distance
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.io.trajectories.elements import WATER_NAMES, column, martini_beads, residue_sizes
from pyg_diffgeo.structure.bonds import BOND_SLACK, COVALENT_RADIUS
from pyg_diffgeo.structure.molecule import TRACE_BOND

_HALOGENS = ("F", "Cl", "Br", "I")
_LEAST_DISTANCE = 0.4  # atoms that are closer are not taken as bonded
_POLYMER_LINKS = ({"C", "N"}, {"O3'", "P"})  # the atoms of a peptide and of a phosphodiester bond
_DISULFIDE = {"SG"}
_BACKBONE_SITES = ("CA", "BB")  # of a C-alpha trace, and of a Martini model
_MOST_BEADS = 7  # in a Martini residue
_BEAD_LINK = 5.2  # Martini's backbone beads are linked up to this distance
_TRACE_LINK = TRACE_BOND + 0.3  # and C-alpha atoms up to this one
# The limits that ``longest_bonds`` sets.
_UNKNOWN_RADIUS = 2.5
_STRETCH = 0.25  # beyond the length up to which a bond is found
_LONGEST_COARSE_BOND = 7.0


def find_bonds(universe: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """The file's own bonds, completed from the structure unless they are a force field's."""
    atoms = universe.atoms
    stated = np.empty((0, 2), np.int64)
    if hasattr(universe, "bonds") and len(universe.bonds):
        stated = universe.bonds.indices.astype(np.int64)
    is_bead = martini_beads(atoms)
    if is_bead.any():
        return _martini_bonds(atoms, is_bead, stated, positions, box)
    if len(stated) and hasattr(atoms, "charges"):  # CONECT records are partial; a force field's not
        return stated
    links = backbone_links(atoms, positions, box)
    bonds = _merged(stated, links, _bonds_by_distance(atoms, positions, box))

    # Water is bonded to no other residue.
    residue_names = set(column(atoms.residues, "resnames", ""))
    water = [name for name in residue_names if name.upper() in WATER_NAMES]
    has_water = np.isin(column(atoms, "resnames", ""), water)[bonds].any(1)
    within_residue = np.ptp(atoms.resindices[bonds], axis=1) == 0
    return bonds[~has_water | within_residue]


def _merged(*bond_lists: np.ndarray) -> np.ndarray:
    """Each bond once, with its lower atom first."""
    return np.unique(np.sort(np.concatenate(bond_lists), 1), axis=0)


def _bonds_by_distance(atoms: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Pairs within the sum of their covalent radii and some slack, other than two hydrogens."""
    radius = np.array([COVALENT_RADIUS.get(symbol, np.nan) for symbol in atoms.elements])
    is_free_ion = (residue_sizes(atoms) == 1) & np.isin(atoms.elements, _HALOGENS)
    radius[is_free_ion] = np.nan
    bondable = np.flatnonzero(np.isfinite(radius + positions.sum(1)))
    if len(bondable) < 2:
        return np.empty((0, 2), np.int64)
    cutoff = 2 * radius[bondable].max() + BOND_SLACK
    pairs, length = self_capped_distance(
        positions[bondable], cutoff, min_cutoff=_LEAST_DISTANCE, box=box
    )
    pairs = bondable[pairs]
    both_hydrogen = (atoms.elements[pairs] == "H").all(1)
    pairs = pairs[(length < radius[pairs].sum(1) + BOND_SLACK) & ~both_hydrogen]
    direct_length = np.linalg.norm(np.diff(positions[pairs], axis=1)[:, 0], axis=1)
    crosses_box = direct_length > 2 * cutoff
    return pairs if _box_cuts_a_molecule(atoms, pairs[crosses_box]) else pairs[~crosses_box]


def _box_cuts_a_molecule(atoms: Any, crossing: np.ndarray) -> bool:
    """Whether one of the pairs that only the periodic box brings together is surely a bond.

    If none is, the box cuts no molecule. The pairs are then a crystal's chains that overlap their
    images, as they do once the structure is turned in its cell.
    """
    residues_apart = np.ptp(atoms.resindices[crossing], axis=1)
    names = [set(pair) for pair in atoms.names[crossing]]
    is_link = np.array([pair in _POLYMER_LINKS for pair in names], bool) & (residues_apart == 1)
    return bool(((residues_apart == 0) | is_link).any()) or _DISULFIDE in names


def _martini_bonds(
    atoms: Any,
    is_bead: np.ndarray,
    stated: np.ndarray,
    positions: np.ndarray,
    box: np.ndarray | None,
) -> np.ndarray:
    """The backbone, each residue's minimum spanning tree, and stated bonds but an elastic net's."""
    residue = atoms.resindices
    is_elastic = (atoms.names[stated] == "BB").all(1) & (abs(np.diff(residue[stated])[:, 0]) > 1)
    beads = np.flatnonzero(is_bead)
    pairs = np.concatenate([np.c_[beads[:-gap], beads[gap:]] for gap in range(1, _MOST_BEADS)])
    pairs = pairs[residue[pairs[:, 0]] == residue[pairs[:, 1]]]
    cost = _lengths(pairs, positions, box) + 1  # a cost of 0 would be no edge
    graph = sparse.csr_matrix((cost, pairs.T), (len(atoms), len(atoms)))
    within_residues = np.stack(csgraph.minimum_spanning_tree(graph).nonzero(), 1)
    return _merged(stated[~is_elastic], within_residues, backbone_links(atoms, positions, box))


def backbone_links(atoms: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Links between the C-alpha atoms or beads of consecutive residues that have no N and C."""
    names = atoms.names
    residue = atoms.resindices
    has_backbone = np.isin(residue, residue[names == "N"]) & np.isin(residue, residue[names == "C"])
    is_site = np.isin(names, _BACKBONE_SITES) & (atoms.elements != "Ca")
    sites = np.flatnonzero(is_site & ~has_backbone)
    pairs = np.stack([sites[:-1], sites[1:]], 1)
    is_consecutive = np.diff(residue[pairs])[:, 0] == 1
    longest = np.where(names[pairs[:, 0]] == "BB", _BEAD_LINK, _TRACE_LINK)
    return pairs[is_consecutive & (_lengths(pairs, positions, box) < longest)]


def _lengths(pairs: np.ndarray, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """The distance within each pair, to the nearest periodic image."""
    if not len(pairs):
        return np.zeros(0)
    return calc_bonds(positions[pairs[:, 0]], positions[pairs[:, 1]], box)


def longest_bonds(universe: Any, bonds: np.ndarray) -> np.ndarray:
    """For each bond, a length that no simulation or rough structure exceeds for long."""
    atoms = universe.atoms
    radius = np.array([COVALENT_RADIUS.get(symbol, _UNKNOWN_RADIUS) for symbol in atoms.elements])
    is_coarse = np.isin(atoms.names, _BACKBONE_SITES)[bonds].all(1) | ("BB" in atoms.names)
    return np.where(is_coarse, _LONGEST_COARSE_BOND, radius[bonds].sum(1) + BOND_SLACK + _STRETCH)
