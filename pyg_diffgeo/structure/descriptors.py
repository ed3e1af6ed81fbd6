"""Numbers that describe a conformation whatever its position: torsions, distances and contacts."""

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

# A turn and a contact count as lengths in Å, since short runs keep only the widest features.
LEVER, CONTACT_LENGTH = 2.0, 4.0
CONTACT = 8.0  # Å at which a contact is half made
_SITES = 24  # atoms whose distances are all taken
_LIGAND_SITES = 3  # atoms that stand for a ligand
_LEAST_TRACE = 6
_MOST_TORSIONS, _MOST_CONTACTS, _MOST_CONTACT_SITES = 300, 200, 1000
_STIFF = 0.05  # circular variance: a ring or a peptide bond stays within about 18°
_STEADY = 0.1  # standard deviation below which a contact is never made or broken


@dataclass(frozen=True)
class Descriptors:
    """Atom numbers: ``torsions`` ``[T, 4]``, and ``pairs`` and ``contacts`` ``[P, 2]``."""

    torsions: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray

    @classmethod
    def of(cls, molecule: Molecule, parts: Parts, x: Tensor, side_chains: bool) -> Descriptors:
        """Those that vary in the conformations ``x``, and every φ and ψ of a small protein.

        None says where a ligand is, since it binds and leaves whatever the polymer does.
        """
        named = torsions(molecule, x[0].numpy())
        wanted = (side_chains | ~named.side) & np.isin(named.atoms[:, 0], parts.held)
        chains = named.atoms[wanted]
        if len(chains):
            spread = 1 - (1j * dihedrals(x, chains)).exp().mean(0).abs().numpy()
            spread += _STIFF * np.array(
                [name[-1] in "φψ" for name in np.array(named.names)[wanted]]
            )
            chains = chains[_largest(spread, _STIFF, _MOST_TORSIONS)]
        trace = np.intersect1d(alpha_carbons(molecule), parts.polymer)
        sites = trace if len(trace) >= 3 else np.intersect1d(heavy_atoms(molecule), parts.polymer)
        sites = sites if len(sites) > 1 else parts.polymer
        contacts = np.zeros((0, 2), int)
        if len(trace) >= _LEAST_TRACE:
            contacts = _varying(x, _all_pairs(_spread(sites, _MOST_CONTACT_SITES), 3))
        return cls(chains, _all_pairs(_spread(sites, _SITES), 1), contacts)

    def angles(self, x: Tensor) -> Tensor:
        return dihedrals(x, self.torsions) if len(self.torsions) else x[:, :0, 0]

    def lengths(self, x: Tensor) -> Tensor:
        """The distances, and then the contacts."""
        both = distances(x, np.concatenate([self.pairs, self.contacts]))
        plain, near = both.split([len(self.pairs), len(self.contacts)], 1)
        return torch.cat([plain, CONTACT_LENGTH * _made(near)], 1)

    def jacobian(self, x: Tensor) -> Tensor:
        """Of the angles' cosines and sines and then the lengths, ``[3·atoms, F]`` at one frame."""
        turning = jacobian(x, self.torsions, lambda chain: dihedrals(chain, [0, 1, 2, 3]))
        angles = self.angles(x[None])
        return torch.cat(
            [
                -LEVER * angles.sin() * turning,
                LEVER * angles.cos() * turning,
                jacobian(x, self.pairs, lambda ends: distances(ends, [0, 1])),
                jacobian(
                    x, self.contacts, lambda ends: CONTACT_LENGTH * _made(distances(ends, [0, 1]))
                ),
            ],
            1,
        )


def ligand_contacts(parts: Parts, sites: np.ndarray, x: Tensor) -> np.ndarray:
    """The pairs of a ligand's atom and one of the ``sites`` that make and break most in ``x``."""
    atoms = [_spread(ligand, _LIGAND_SITES) for ligand in parts.ligands]
    if not atoms:
        return np.zeros((0, 2), int)
    grid = np.meshgrid(np.concatenate(atoms), sites, indexing="ij")
    return _varying(x, np.stack(grid, -1).reshape(-1, 2))


def waves(angles: Tensor, harmonics: int) -> Tensor:
    """For each harmonic, the cosines of all the angles and then their sines, as lengths."""
    terms = [f(k * angles) for k in range(1, harmonics + 1) for f in (torch.cos, torch.sin)]
    return LEVER * torch.cat(terms, 1)


def _made(distance: Tensor) -> Tensor:
    return 1 / (1 + (distance / CONTACT) ** 6)


def _spread(atoms: np.ndarray, most: int) -> np.ndarray:
    return atoms[np.linspace(0, len(atoms) - 1, min(len(atoms), most)).round().astype(int)]


def _all_pairs(atoms: np.ndarray, apart: int) -> np.ndarray:
    return atoms[np.stack(np.triu_indices(len(atoms), apart), 1)]


def _largest(values: np.ndarray, least: float, most: int) -> np.ndarray:
    top = np.argsort(-values, kind="stable")[:most]
    return np.sort(top[values[top] >= least])


def _varying(x: Tensor, pairs: np.ndarray) -> np.ndarray:
    some = x[:: 1 + len(x) * len(pairs) // 2**25].float()
    parts = np.array_split(pairs, 1 + len(some) * len(pairs) // 2**21)
    spread = torch.cat([_made(distances(some, part)).std(0, correction=0) for part in parts])
    return pairs[_largest(spread.numpy(), _STEADY, _MOST_CONTACTS)]
