"""Featurisation of conformations by torsions, distances and contacts, which ignore rigid motion.

The features are chosen from a sample of conformations. All of them are expressed as lengths in Å,
so that they can be compared with each other.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.structure.coordinates import dihedrals, distances
from pyg_diffgeo.structure.jacobians import jacobian
from pyg_diffgeo.structure.ligands import Parts
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, heavy_atoms
from pyg_diffgeo.structure.torsions import torsions

# Angles and contacts are scaled to lengths, since short runs keep only the widest features.
LEVER = 2.0  # Å by which the cosine and sine of a torsion are multiplied
CONTACT_LENGTH = 4.0  # Å by which a contact, from 0 to 1, is multiplied
CONTACT = 8.0  # Å at which a contact is half made
_SWITCH_EXPONENT = 6  # how sharply a contact breaks at that distance

_DISTANCE_SITES = 24  # atoms whose distances are all taken
_LIGAND_SITES = 3  # atoms that stand for a ligand
_LEAST_RESIDUES_FOR_SITES = 3  # with fewer C-alpha atoms, all heavy atoms serve as sites
_LEAST_RESIDUES_FOR_CONTACTS = 6
_CONTACT_SEPARATION = 3  # the two sites of a contact are at least so far apart in their order
_MOST_TORSIONS = 300
_MOST_CONTACTS = 200
_MOST_CONTACT_SITES = 1000
_STIFF_VARIANCE = 0.05  # circular variance: a ring or a peptide bond stays within about 18°
_STEADY_DEVIATION = 0.1  # standard deviation below which a contact is never made or broken
_SURVEYED_DISTANCES = 2**25  # frames are strided so that about so many distances choose contacts
_CHUNK_DISTANCES = 2**21  # computed at once


@dataclass(frozen=True)
class Descriptors:
    """A choice of features, as rows of atom numbers.

    Attributes:
        torsions: the dihedral angles, ``[T, 4]``.
        pairs: the distances, ``[P, 2]``.
        contacts: the distances that pass through a switching function, ``[C, 2]``.
    """

    torsions: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray

    @classmethod
    def of(cls, molecule: Molecule, parts: Parts, x: Tensor, side_chains: bool) -> Descriptors:
        """Choose the features that vary in the conformations ``x`` ``[frames, atoms, 3]``.

        A small protein keeps every φ and ψ. No feature says where a ligand is, since it binds and
        leaves whatever the polymer does.
        """
        chosen_torsions = _varying_torsions(molecule, parts, x, side_chains)
        trace = np.intersect1d(alpha_carbons(molecule), parts.polymer)
        sites = trace
        if len(sites) < _LEAST_RESIDUES_FOR_SITES:
            sites = np.intersect1d(heavy_atoms(molecule), parts.polymer)
        if len(sites) < 2:
            sites = parts.polymer
        contacts = np.zeros((0, 2), int)
        if len(trace) >= _LEAST_RESIDUES_FOR_CONTACTS:
            contact_sites = _evenly_spaced(sites, _MOST_CONTACT_SITES)
            contacts = _varying_contacts(x, _all_pairs(contact_sites, _CONTACT_SEPARATION))
        pairs = _all_pairs(_evenly_spaced(sites, _DISTANCE_SITES), separation=1)
        return cls(chosen_torsions, pairs, contacts)

    def angles(self, x: Tensor) -> Tensor:
        """The torsions in radians, ``[frames, T]``."""
        return dihedrals(x, self.torsions) if len(self.torsions) else x[:, :0, 0]

    def lengths(self, x: Tensor) -> Tensor:
        """The distances and then the contacts, in Å, ``[frames, P + C]``."""
        measured = distances(x, np.concatenate([self.pairs, self.contacts]))
        of_pairs, of_contacts = measured.split([len(self.pairs), len(self.contacts)], 1)
        return torch.cat([of_pairs, CONTACT_LENGTH * _switch(of_contacts)], 1)

    def jacobian(self, x: Tensor) -> Tensor:
        """The gradients ``[3·atoms, 2T + P + C]`` of the features at one conformation.

        The columns are the torsions' cosines and sines as in ``waves``, and then the ``lengths``.
        """

        def angle(chains: Tensor) -> Tensor:
            return dihedrals(chains, [0, 1, 2, 3])

        def distance(ends: Tensor) -> Tensor:
            return distances(ends, [0, 1])

        def contact(ends: Tensor) -> Tensor:
            return CONTACT_LENGTH * _switch(distance(ends))

        angle_gradients = jacobian(x, self.torsions, angle)
        angles = self.angles(x[None])
        columns = [
            -LEVER * angles.sin() * angle_gradients,
            LEVER * angles.cos() * angle_gradients,
            jacobian(x, self.pairs, distance),
            jacobian(x, self.contacts, contact),
        ]
        return torch.cat(columns, 1)


def ligand_contacts(parts: Parts, sites: np.ndarray, x: Tensor) -> np.ndarray:
    """The contacts ``[C, 2]`` between ligand atoms and ``sites`` that vary most in frames ``x``."""
    ligand_sites = [_evenly_spaced(ligand, _LIGAND_SITES) for ligand in parts.ligands]
    if not ligand_sites:
        return np.zeros((0, 2), int)
    grid = np.meshgrid(np.concatenate(ligand_sites), sites, indexing="ij")
    return _varying_contacts(x, np.stack(grid, -1).reshape(-1, 2))


def fourier_features(angles: Tensor, harmonics: int) -> Tensor:
    """Fourier features in Å of ``angles`` ``[frames, T]``, shaped ``[frames, 2·harmonics·T]``.

    For each harmonic come the cosines of all the angles, and then their sines.
    """
    terms = []
    for harmonic in range(1, harmonics + 1):
        terms.append(torch.cos(harmonic * angles))
        terms.append(torch.sin(harmonic * angles))
    return LEVER * torch.cat(terms, 1)


def _switch(distance: Tensor) -> Tensor:
    """A rational switching function, which is 1 for a contact that is made and 0 for none."""
    return 1 / (1 + (distance / CONTACT) ** _SWITCH_EXPONENT)


def _varying_torsions(molecule: Molecule, parts: Parts, x: Tensor, side_chains: bool) -> np.ndarray:
    """The atoms ``[T, 4]`` of the torsions with the largest circular variance in ``x``."""
    candidates = torsions(molecule, x[0].numpy())
    is_eligible = (side_chains | ~candidates.side) & np.isin(
        candidates.atoms[:, 0], parts.bound_atoms
    )
    atoms = candidates.atoms[is_eligible]
    if len(atoms) == 0:
        return atoms
    variance = 1 - (1j * dihedrals(x, atoms)).exp().mean(0).abs().numpy()
    is_phi_or_psi = np.array([name[-1] in "φψ" for name in np.array(candidates.names)[is_eligible]])
    variance += _STIFF_VARIANCE * is_phi_or_psi  # so that these always pass the threshold
    return atoms[_largest(variance, least=_STIFF_VARIANCE, most=_MOST_TORSIONS)]


def _varying_contacts(x: Tensor, pairs: np.ndarray) -> np.ndarray:
    """Those of the ``pairs`` whose contact has the largest standard deviation in ``x``."""
    stride = 1 + len(x) * len(pairs) // _SURVEYED_DISTANCES
    frames = x[::stride].float()
    chunks = np.array_split(pairs, 1 + len(frames) * len(pairs) // _CHUNK_DISTANCES)
    deviations = [_switch(distances(frames, chunk)).std(0, correction=0) for chunk in chunks]
    deviation = torch.cat(deviations).numpy()
    return pairs[_largest(deviation, least=_STEADY_DEVIATION, most=_MOST_CONTACTS)]


def _evenly_spaced(atoms: np.ndarray, most: int) -> np.ndarray:
    return atoms[np.linspace(0, len(atoms) - 1, min(len(atoms), most)).round().astype(int)]


def _all_pairs(atoms: np.ndarray, separation: int) -> np.ndarray:
    """The pairs ``[P, 2]`` of ``atoms`` that are at least so many places apart in that list."""
    return atoms[np.stack(np.triu_indices(len(atoms), separation), 1)]


def _largest(values: np.ndarray, least: float, most: int) -> np.ndarray:
    """The sorted indices of the ``most`` largest values, without those below ``least``."""
    top = np.argsort(-values, kind="stable")[:most]
    return np.sort(top[values[top] >= least])
