"""What valid geometry is for one molecule, read from conformations that have it.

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
_BEAD_ANGLES = np.radians([80, 150])  # from a tight helix to a stretched strand
_STRAIGHT = np.radians(160)  # a torsion across a wider angle is not defined
_TETRAHEDRAL = np.radians(35)  # the improper torsion of such a centre
_TRIGONAL_SHORTENING = 0.1  # Å: the mean of the three bonds at an aromatic or a carbonyl carbon
_FLAT_RING = np.radians(18)  # the mean torsion of a puckered ring is from 25° up
_CONJUGATED = 0.07  # Å shorter than a single bond
_TWISTED = np.radians(30)  # a short bond that is further from planar is no double bond
ISOMER = np.radians(60)  # mirror images are 70° apart, and cis and trans 180°
_AMIDES = ({"C", "N"}, {"CZ", "NE"})  # by name, since a snapshot may stretch one


@dataclass(frozen=True)
class Ranges:
    """Rows of atoms, with the least and the greatest value of what each measures, ``[P, 2]``.

    Two atoms measure a distance in Å, and three an angle in radians.
    """

    atoms: np.ndarray
    bounds: np.ndarray

    def excess(self, x: np.ndarray) -> np.ndarray:
        """How far each is out of its range at ``x`` ``[atoms, 3]``."""
        values = (_lengths if self.atoms.shape[1] == 2 else _angles)(x, self.atoms)
        return np.abs(values - values.clip(*self.bounds.T))


@dataclass(frozen=True)
class Torsions:
    """Rows of four atoms ``[Q, 4]``, with the dihedral of each in radians, ``[Q]``."""

    atoms: np.ndarray
    angles: np.ndarray

    def excess(self, x: np.ndarray) -> np.ndarray:
        return np.abs(wrapped(torsion_angles(x, self.atoms) - self.angles))


@dataclass(frozen=True)
class Restraints:
    """The geometry that every conformation of a molecule shares.

    Attributes:
        bonds: their lengths.
        angles: those between two bonds of an atom.
        torsions: those that hold each centre's handedness, each planar group, and cis or trans.
            One is left free if the references differ in it.
        rotatable: the atoms ``[Q, 4]`` of one torsion about each of the other bonds.
        radii: two atoms clash if they are closer than the sum of these, ``[atoms]``.
        exempt: the sorted ``pair_keys`` of atoms that are too few bonds apart to clash. It
            ends with the largest integer, so that every search finds a place.
    """

    bonds: Ranges
    angles: Ranges
    torsions: Torsions
    rotatable: np.ndarray
    radii: np.ndarray
    exempt: np.ndarray

    @classmethod
    def of(cls, molecule: Molecule, references: np.ndarray) -> Restraints:
        """From one or more valid conformations ``[M, atoms, 3]`` in Å."""
        x = references.astype(float)
        bonded = adjacency(molecule)
        pairs = np.stack(bonded.nonzero(), 1).astype(np.int64)
        is_virtual = _lengths(x[0], pairs) > LEAST_TRACE_SPACING
        bonds = _one_way(pairs)
        corners = _one_way(_extended(pairs, bonded))

        chemical = pairs[~is_virtual]
        linked = sparse.csr_matrix((np.ones(len(chemical)), chemical.T), bonded.shape)
        chains = _extended(_extended(chemical, linked), linked)
        exempt = np.concatenate([bonds, corners[:, [0, 2]], chains[:, [0, 3]]])

        proper = _one_about_each_bond(chains, x[0])
        centres = _centres(linked, x[0])
        is_crowded = np.diff(linked.indptr) > 3
        is_flat = _is_trigonal(molecule, centres, x) & ~is_crowded[centres[:, 0]]
        solid = np.union1d(centres[~is_flat, 0], np.flatnonzero(is_crowded))
        is_planar = _is_conjugated(molecule, proper, x[0])
        is_planar |= _in_flat_ring(proper, chains, linked, solid, x[0])
        # The nitrogen of an amide is soft, and a snapshot may show it as a pyramid.
        nitrogens = np.flatnonzero(np.array(molecule.elements) == "N")
        is_flat |= np.isin(centres[:, 0], np.intersect1d(proper[is_planar, 1:3], nitrogens))
        planar = np.concatenate([proper[is_planar], centres[is_flat]])

        is_bead = np.isin(np.arange(len(molecule)), np.setdiff1d(pairs, chemical))
        radii = np.array([_contact_radius(symbol) for symbol in molecule.elements])
        return cls(
            bonds=_bond_ranges(bonds, x),
            angles=_angle_ranges(corners, x),
            torsions=_held(planar, centres[~is_flat], x),
            rotatable=proper[~is_planar],
            radii=np.where(is_bead, _BEAD_RADIUS, radii),
            exempt=np.unique(np.r_[pair_keys(exempt), np.iinfo(np.int64).max]),
        )

    def contacts(self, x: np.ndarray, margin: float) -> Ranges:
        """The pairs that clash at ``x`` ``[atoms, 3]``, or are within ``margin`` Å of that."""
        pairs = cKDTree(x).query_pairs(2 * self.radii.max() + margin, output_type="ndarray")
        keys = pair_keys(pairs)
        pairs = pairs[self.exempt[np.searchsorted(self.exempt, keys)] != keys]
        least = self.radii[pairs[:, 0]] + self.radii[pairs[:, 1]]
        return Ranges(pairs, np.c_[least, np.full(len(pairs), np.inf)])


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """One integer for each pair of atoms, in either order."""
    first, second = pairs.T
    return np.minimum(first, second) << 32 | np.maximum(first, second)


def torsion_angles(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Dihedrals ``[..., Q]`` in radians, where Q may be 0."""
    if len(atoms) == 0:
        return np.zeros((*x.shape[:-2], 0))
    return dihedrals(torch.from_numpy(x), atoms).numpy()


def wrapped(angles: np.ndarray) -> np.ndarray:
    """Between −π and π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _lengths(x: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(x[..., pairs[:, 0], :] - x[..., pairs[:, 1], :], axis=-1)


def _angles(x: np.ndarray, corners: np.ndarray) -> np.ndarray:
    u, v = (x[..., corners[:, end], :] - x[..., corners[:, 1], :] for end in (0, 2))
    return np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(-1))


def _extended(paths: np.ndarray, bonded: sparse.csr_matrix) -> np.ndarray:
    """All paths that are one bond longer, and visit no atom twice."""
    rows, following = bonded[paths[:, -1]].nonzero()
    is_new = (paths[rows] != following[:, None]).all(1)
    return np.c_[paths[rows], following][is_new]


def _one_way(paths: np.ndarray) -> np.ndarray:
    return paths[paths[:, 0] < paths[:, -1]]


def _contact_radius(element: str) -> float:
    other = _LARGE_RADIUS if element in COVALENT_RADIUS else _METAL_RADIUS
    return _CONTACT_RADIUS.get(element, other)


def _bond_ranges(bonds: np.ndarray, x: np.ndarray) -> Ranges:
    """Within a standard deviation of the mean."""
    seen = _lengths(x, bonds)
    return Ranges(bonds, np.c_[seen.mean(0) - seen.std(0), seen.mean(0) + seen.std(0)])


def _angle_ranges(corners: np.ndarray, x: np.ndarray) -> Ranges:
    """The range of the references. An angle of a trace follows the torsions, so it gets more."""
    seen = _angles(x, corners)
    least, most = seen.min(0), seen.max(0)
    longer = np.maximum(_lengths(x[0], corners[:, :2]), _lengths(x[0], corners[:, 1:]))
    is_in_trace = longer > LEAST_TRACE_SPACING
    least[is_in_trace] = least[is_in_trace].clip(max=_BEAD_ANGLES[0])
    most[is_in_trace] = most[is_in_trace].clip(min=_BEAD_ANGLES[1])
    return Ranges(corners, np.c_[least, most])


def _is_defined(torsions: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.maximum(_angles(x, torsions[:, :3]), _angles(x, torsions[:, 1:])) < _STRAIGHT


def _one_about_each_bond(chains: np.ndarray, x: np.ndarray) -> np.ndarray:
    defined = chains[_is_defined(chains, x)]
    return defined[np.unique(pair_keys(defined[:, 1:3]), return_index=True)[1]]


def _centres(linked: sparse.csr_matrix, x: np.ndarray) -> np.ndarray:
    """An improper torsion for each atom with three neighbours or more: itself, and the first."""
    atoms = np.flatnonzero(np.diff(linked.indptr) >= 3)
    neighbours = linked.indices[linked.indptr[atoms, None] + np.arange(3)]
    improper = np.c_[atoms, neighbours]
    return improper[_is_defined(improper, x)]


def _shortening(molecule: Molecule, bonds: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How much shorter than a single bond each is, in Å; NaN unless it is among C, N and O."""
    radius = [COVALENT_RADIUS[e] if e in ("C", "N", "O") else np.nan for e in molecule.elements]
    return np.array(radius)[bonds].sum(1) - _lengths(x, bonds)


def _is_trigonal(molecule: Molecule, centres: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether each is nearer to a flat centre with short bonds than to a tetrahedral one.

    The angle alone is not enough: a snapshot may bend the first, or flatten the second.
    """
    pyramidal = np.abs(_mean_angles(torsion_angles(x, centres))) / _TETRAHEDRAL
    shortenings = [_shortening(molecule, centres[:, [0, end]], x[0]) for end in (1, 2, 3)]
    conjugated = np.mean(shortenings, axis=0) / _TRIGONAL_SHORTENING
    return pyramidal < np.nan_to_num(conjugated, nan=0.5)  # unknown lengths favour neither


def _is_conjugated(molecule: Molecule, torsions: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether each turns about an amide, or a short and planar bond among C, N and O."""
    middle = torsions[:, 1:3]
    is_short = _shortening(molecule, middle, x) > _CONJUGATED
    is_planar = np.abs(np.sin(torsion_angles(x, torsions))) < np.sin(_TWISTED)
    names = np.array(molecule.names)[middle]
    is_amide = np.array([set(pair) in _AMIDES for pair in names], bool)
    is_amide &= "CA" in molecule.names  # atoms that have no names go by their elements
    return is_amide | (is_short & is_planar)


def _in_flat_ring(
    torsions: np.ndarray,
    chains: np.ndarray,
    linked: sparse.csr_matrix,
    solid: np.ndarray,
    x: np.ndarray,
) -> np.ndarray:
    """Whether each turns about a bond of a flat ring of five or six atoms, none ``solid``."""
    bond_keys = pair_keys(np.stack(linked.nonzero(), 1).astype(np.int64))
    is_inside = np.zeros(len(torsions), bool)
    paths = chains
    for size in (5, 6):
        paths = _extended(paths, linked)
        rings = paths[np.isin(pair_keys(paths[:, [0, -1]]), bond_keys)]  # from each of its atoms
        around = rings[:, (np.arange(size)[:, None] + np.arange(4)) % size]
        twists = torsion_angles(x, around.reshape(-1, 4)).reshape(-1, size)
        flat = rings[(np.abs(twists).mean(1) < _FLAT_RING) & ~np.isin(rings, solid).any(1)]
        is_inside |= np.isin(pair_keys(torsions[:, 1:3]), pair_keys(flat[:, :2]))
    return is_inside


def _mean_angles(seen: np.ndarray) -> np.ndarray:
    return np.angle(np.exp(1j * seen).sum(0))


def _held(planar: np.ndarray, tetrahedral: np.ndarray, x: np.ndarray) -> Torsions:
    """The torsions on which the references agree, with the planar ones made exact."""
    atoms = np.concatenate([planar, tetrahedral])
    seen = torsion_angles(x, atoms)
    angles = _mean_angles(seen)
    angles[: len(planar)] = np.pi * np.round(angles[: len(planar)] / np.pi)
    agree = (np.abs(wrapped(seen - seen[0])) < ISOMER).all(0)
    return Torsions(atoms[agree], angles[agree])
