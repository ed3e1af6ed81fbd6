"""Stereochemical restraints of a molecule, derived from reference conformations that are valid.

No residue library is used, so ligands, modified residues and C-alpha traces are all covered.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo.structure.bonds import COVALENT_RADIUS, LEAST_TRACE_SPACING
from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.molecule import Molecule, adjacency

# In Å. Two of these add up to the closest contact that well refined structures have.
_CONTACT_RADIUS = {"H": 0.6, "C": 1.5, "N": 1.35, "O": 1.25, "F": 1.25, "": 1.25}
_LARGE_RADIUS = 1.5  # of sulfur and the other non-metals
_METAL_RADIUS = 0.6  # which leaves room for its bonds to ligands
_BEAD_RADIUS = 1.9  # of an atom that stands for a residue
_LEAST_BEAD_ANGLE = np.radians(80)  # as in a tight helix
_MOST_BEAD_ANGLE = np.radians(150)  # as in a stretched strand
_STRAIGHT_ANGLE = np.radians(160)  # a torsion across a wider angle is not defined
_TETRAHEDRAL_IMPROPER = np.radians(35)  # the improper torsion of a tetrahedral centre
_TRIGONAL_SHORTENING = 0.1  # Å: the mean of the three bonds at an aromatic or a carbonyl carbon
_FLAT_RING_TORSION = np.radians(18)  # the mean torsion of a puckered ring is from 25° up
_FLAT_RING_SIZES = (5, 6)
_CONJUGATED_SHORTENING = 0.07  # Å by which a conjugated bond is shorter than a single bond
_MOST_CONJUGATED_TWIST = np.radians(30)  # a short bond that is further from planar is single
ISOMER = np.radians(60)  # parts isomers: mirror images are 70° apart, and cis and trans 180°
_AMIDES = ({"C", "N"}, {"CZ", "NE"})  # by name, since a snapshot may stretch one


@dataclass(frozen=True)
class Ranges:
    """Flat-bottomed restraints on distances or on angles.

    Attributes:
        atoms: pairs ``[P, 2]`` for distances in Å, or triples ``[P, 3]`` for angles in radians.
        bounds: the least and the greatest value of each, ``[P, 2]``.
    """

    atoms: np.ndarray
    bounds: np.ndarray

    def excess(self, x: np.ndarray) -> np.ndarray:
        """How far each is out of its range at ``x`` ``[atoms, 3]``."""
        are_distances = self.atoms.shape[1] == 2
        values = _lengths(x, self.atoms) if are_distances else _angles(x, self.atoms)
        return np.abs(values - values.clip(*self.bounds.T))


@dataclass(frozen=True)
class TorsionRestraints:
    """Torsion restraints: their ``atoms`` ``[Q, 4]``, and ideal ``angles`` in radians ``[Q]``."""

    atoms: np.ndarray
    angles: np.ndarray

    def excess(self, x: np.ndarray) -> np.ndarray:
        """How far each is from its ideal angle at ``x`` ``[atoms, 3]``, in radians."""
        return np.abs(wrapped(torsion_angles(x, self.atoms) - self.angles))


@dataclass(frozen=True)
class Restraints:
    """The geometry that every conformation of a molecule shares.

    Attributes:
        bonds: the ranges of the bond lengths.
        angles: the ranges of the bond angles.
        torsions: those that hold each centre's handedness, each planar group, and cis or trans.
            One is left free if the references differ in it.
        rotatable: the atoms ``[Q, 4]`` of one torsion about each of the other bonds.
        radii: two atoms clash if they are closer than the sum of these, ``[atoms]``.
        exempt: the sorted ``pair_keys`` of atoms that are too few bonds apart to clash. It
            ends with the largest integer, so that every search finds a place.
    """

    bonds: Ranges
    angles: Ranges
    torsions: TorsionRestraints
    rotatable: np.ndarray
    radii: np.ndarray
    exempt: np.ndarray

    @classmethod
    def of(cls, molecule: Molecule, references: np.ndarray) -> Restraints:
        """Derive the restraints from one or more valid conformations ``[M, atoms, 3]`` in Å."""
        x = references.astype(float)
        bonded = adjacency(molecule)
        directed_bonds = np.stack(bonded.nonzero(), 1).astype(np.int64)
        bonds = _one_way(directed_bonds)
        corners = _one_way(_extended(directed_bonds, bonded))

        # The virtual bonds of a C-alpha trace have lengths and angles, but no torsions.
        is_virtual = _lengths(x[0], directed_bonds) > LEAST_TRACE_SPACING
        covalent_bonds = directed_bonds[~is_virtual]
        covalent = sparse.csr_matrix((np.ones(len(covalent_bonds)), covalent_bonds.T), bonded.shape)
        chains = _extended(_extended(covalent_bonds, covalent), covalent)
        torsions, rotatable = _classify_torsions(molecule, covalent, chains, x)

        beads = np.setdiff1d(directed_bonds, covalent_bonds)  # atoms with only virtual bonds
        radii = np.array([_contact_radius(symbol) for symbol in molecule.elements])
        radii[beads] = _BEAD_RADIUS
        exempt_pairs = np.concatenate([bonds, corners[:, [0, 2]], chains[:, [0, 3]]])
        return cls(
            bonds=_bond_ranges(bonds, x),
            angles=_angle_ranges(corners, x),
            torsions=torsions,
            rotatable=rotatable,
            radii=radii,
            exempt=np.unique(np.r_[pair_keys(exempt_pairs), np.iinfo(np.int64).max]),
        )

    def contacts(self, x: np.ndarray, margin: float) -> Ranges:
        """Lower bounds on the distances of the atoms that are near each other at ``x``.

        They cover every pair that clashes, or is within ``margin`` Å of that.
        """
        pairs = cKDTree(x).query_pairs(2 * self.radii.max() + margin, output_type="ndarray")
        keys = pair_keys(pairs)
        is_exempt = self.exempt[np.searchsorted(self.exempt, keys)] == keys
        pairs = pairs[~is_exempt]
        least = self.radii[pairs[:, 0]] + self.radii[pairs[:, 1]]
        return Ranges(pairs, np.c_[least, np.full(len(pairs), np.inf)])


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """Encode each pair of atoms ``[P, 2]`` as one integer, which is the same in either order."""
    first, second = pairs.T
    return np.minimum(first, second) << 32 | np.maximum(first, second)


def torsion_angles(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Dihedrals ``[..., Q]`` in radians, where Q may be 0."""
    if len(atoms) == 0:
        return np.zeros((*x.shape[:-2], 0))
    return dihedrals(torch.from_numpy(x), atoms).numpy()


def wrapped(angles: np.ndarray) -> np.ndarray:
    """The same angles in the range from −π to π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _lengths(x: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(x[..., pairs[:, 0], :] - x[..., pairs[:, 1], :], axis=-1)


def _angles(x: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The angle in radians at the middle atom of each of the ``corners`` ``[P, 3]``."""
    u = x[..., corners[:, 0], :] - x[..., corners[:, 1], :]
    v = x[..., corners[:, 2], :] - x[..., corners[:, 1], :]
    return np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(-1))


def _circular_mean(angles: np.ndarray) -> np.ndarray:
    return np.angle(np.exp(1j * angles).sum(0))


def _extended(paths: np.ndarray, bonded: sparse.csr_matrix) -> np.ndarray:
    """Extend ``paths`` ``[P, atoms]`` by one bond, in every way that visits no atom twice."""
    rows, following = bonded[paths[:, -1]].nonzero()
    is_new = (paths[rows] != following[:, None]).all(1)
    return np.c_[paths[rows], following][is_new]


def _one_way(paths: np.ndarray) -> np.ndarray:
    """Keep one direction of paths that are listed in both."""
    return paths[paths[:, 0] < paths[:, -1]]


def _contact_radius(element: str) -> float:
    if element in _CONTACT_RADIUS:
        return _CONTACT_RADIUS[element]
    return _LARGE_RADIUS if element in COVALENT_RADIUS else _METAL_RADIUS


def _bond_ranges(bonds: np.ndarray, x: np.ndarray) -> Ranges:
    """Hold each bond within a standard deviation of its mean length in the references ``x``."""
    lengths = _lengths(x, bonds)
    mean = lengths.mean(0)
    deviation = lengths.std(0)
    return Ranges(bonds, np.c_[mean - deviation, mean + deviation])


def _angle_ranges(corners: np.ndarray, x: np.ndarray) -> Ranges:
    """Hold each angle within its range in the references ``x``.

    An angle of a C-alpha trace follows the backbone's torsions, so it gets a wider range.
    """
    angles = _angles(x, corners)
    least = angles.min(0)
    most = angles.max(0)
    longer_bond = np.maximum(_lengths(x[0], corners[:, :2]), _lengths(x[0], corners[:, 1:]))
    is_in_trace = longer_bond > LEAST_TRACE_SPACING
    least[is_in_trace] = least[is_in_trace].clip(max=_LEAST_BEAD_ANGLE)
    most[is_in_trace] = most[is_in_trace].clip(min=_MOST_BEAD_ANGLE)
    return Ranges(corners, np.c_[least, most])


def _classify_torsions(
    molecule: Molecule, covalent: sparse.csr_matrix, chains: np.ndarray, x: np.ndarray
) -> tuple[TorsionRestraints, np.ndarray]:
    """Decide which torsions hold planarity and handedness, and which are free to rotate.

    Args:
        molecule: gives the elements and atom names.
        covalent: the adjacency matrix of the covalent bonds.
        chains: all paths of three such bonds, ``[P, 4]``.
        x: the reference conformations, ``[M, atoms, 3]``.

    Returns:
        The restrained torsions, and the atoms ``[Q, 4]`` of the rotatable ones.
    """
    impropers = _impropers(covalent, x[0])
    centres = impropers[:, 0]
    has_four_bonds = np.diff(covalent.indptr) > 3
    is_flat = _is_trigonal(molecule, impropers, x) & ~has_four_bonds[centres]
    tetrahedral_atoms = np.union1d(centres[~is_flat], np.flatnonzero(has_four_bonds))

    propers = _one_about_each_bond(chains, x[0])
    is_planar = _is_conjugated(molecule, propers, x[0])
    is_planar |= _in_flat_ring(propers, chains, covalent, tetrahedral_atoms, x[0])

    # The nitrogen of an amide is soft, and a snapshot may show it as a pyramid.
    nitrogens = np.flatnonzero(np.array(molecule.elements) == "N")
    is_flat |= np.isin(centres, np.intersect1d(propers[is_planar, 1:3], nitrogens))

    planar = np.concatenate([propers[is_planar], impropers[is_flat]])
    return _torsion_restraints(planar, impropers[~is_flat], x), propers[~is_planar]


def _is_defined(torsions: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A mask of the torsions in which neither bond angle is nearly straight."""
    return np.maximum(_angles(x, torsions[:, :3]), _angles(x, torsions[:, 1:])) < _STRAIGHT_ANGLE


def _one_about_each_bond(chains: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each middle bond, keep the first of its ``chains`` ``[P, 4]`` with a defined torsion."""
    defined = chains[_is_defined(chains, x)]
    _, first = np.unique(pair_keys(defined[:, 1:3]), return_index=True)
    return defined[first]


def _impropers(covalent: sparse.csr_matrix, x: np.ndarray) -> np.ndarray:
    """An improper torsion for each atom with at least three neighbours: itself, and three."""
    centres = np.flatnonzero(np.diff(covalent.indptr) >= 3)
    neighbours = covalent.indices[covalent.indptr[centres, None] + np.arange(3)]
    impropers = np.c_[centres, neighbours]
    return impropers[_is_defined(impropers, x)]


def _shortening(molecule: Molecule, bonds: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How much shorter than a single bond each is, in Å; NaN unless it is among C, N and O."""
    radius = [
        COVALENT_RADIUS[element] if element in ("C", "N", "O") else np.nan
        for element in molecule.elements
    ]
    return np.array(radius)[bonds].sum(1) - _lengths(x, bonds)


def _is_trigonal(molecule: Molecule, impropers: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A mask of the centres that are more like a flat one with short bonds than a tetrahedral one.

    The angle alone is not enough: a snapshot may bend the first, or flatten the second.
    """
    # Each score is about 1 for its own kind of centre, and about 0 for the other.
    tetrahedral_score = np.abs(_circular_mean(torsion_angles(x, impropers))) / _TETRAHEDRAL_IMPROPER
    shortenings = [_shortening(molecule, impropers[:, [0, end]], x[0]) for end in (1, 2, 3)]
    trigonal_score = np.mean(shortenings, axis=0) / _TRIGONAL_SHORTENING
    return tetrahedral_score < np.nan_to_num(trigonal_score, nan=0.5)  # NaN favours neither


def _is_conjugated(molecule: Molecule, torsions: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A mask of the torsions about an amide, or about a short and planar bond among C, N and O."""
    middle = torsions[:, 1:3]
    is_short = _shortening(molecule, middle, x) > _CONJUGATED_SHORTENING
    is_planar = np.abs(np.sin(torsion_angles(x, torsions))) < np.sin(_MOST_CONJUGATED_TWIST)
    names = np.array(molecule.names)[middle]
    is_amide = np.array([set(pair) in _AMIDES for pair in names], bool)
    # Atoms without names go by their elements, and every C–N bond would pass for an amide.
    is_amide &= "CA" in molecule.names
    return is_amide | (is_short & is_planar)


def _in_flat_ring(
    torsions: np.ndarray,
    chains: np.ndarray,
    covalent: sparse.csr_matrix,
    tetrahedral_atoms: np.ndarray,
    x: np.ndarray,
) -> np.ndarray:
    """A mask of the torsions about a bond of a flat ring of five or six atoms, none tetrahedral."""
    bond_keys = pair_keys(np.stack(covalent.nonzero(), 1).astype(np.int64))
    is_inside = np.zeros(len(torsions), bool)
    paths = chains
    for size in _FLAT_RING_SIZES:
        paths = _extended(paths, covalent)
        # A ring is listed from each of its atoms, so each of its bonds comes first in some row.
        rings = paths[np.isin(pair_keys(paths[:, [0, -1]]), bond_keys)]
        ring_torsions = rings[:, (np.arange(size)[:, None] + np.arange(4)) % size]
        twists = torsion_angles(x, ring_torsions.reshape(-1, 4)).reshape(-1, size)
        is_flat = np.abs(twists).mean(1) < _FLAT_RING_TORSION
        flat_rings = rings[is_flat & ~np.isin(rings, tetrahedral_atoms).any(1)]
        is_inside |= np.isin(pair_keys(torsions[:, 1:3]), pair_keys(flat_rings[:, :2]))
    return is_inside


def _torsion_restraints(
    planar: np.ndarray, tetrahedral: np.ndarray, x: np.ndarray
) -> TorsionRestraints:
    """Hold each torsion at its mean in the references ``x``, and a planar one at 0 or ±π.

    A torsion in which the references are different isomers is left free.
    """
    atoms = np.concatenate([planar, tetrahedral])
    observed = torsion_angles(x, atoms)
    angles = _circular_mean(observed)
    angles[: len(planar)] = np.pi * np.round(angles[: len(planar)] / np.pi)
    is_one_isomer = (np.abs(wrapped(observed - observed[0])) < ISOMER).all(0)
    return TorsionRestraints(atoms[is_one_isomer], angles[is_one_isomer])
