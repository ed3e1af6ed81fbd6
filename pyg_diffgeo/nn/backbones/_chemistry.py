"""Encodes a molecule's elements, residue types and bonds as integer tensors for embedding."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo.structure.molecule import AMINO_ACIDS, Molecule, adjacency, amino_acid

# Saved weights are indexed by these tables. Code 0 is "any other".
ELEMENTS = ("H", "C", "N", "O", "S", "P")
HYDROGEN = 1  # its code
MAX_DEGREE = 4
MAX_HOPS = 4  # pairs further apart along bonds all get the code MAX_HOPS + 1
# The number of codes for an atom's element, its number of bonds, and its residue type.
ATOM_CODES = (len(ELEMENTS) + 1, MAX_DEGREE + 1, len(AMINO_ACIDS) + 1)


@dataclass(frozen=True)
class Chemistry:
    """The part of a molecular network's input that does not depend on the conformation.

    Attributes:
        codes: ``[atoms, 3]``, for the element, the number of bonds and the residue type.
        bonds: ``[2, 2 · bonds]``, each in both directions.
        pair_keys: i · atoms + j, ascending, for the pairs at most ``MAX_HOPS`` bonds apart.
        pair_hops: the number of bonds between the atoms of each such pair.
        batch: the molecule of each atom, if the atoms are of several.
    """

    codes: Tensor
    bonds: Tensor
    pair_keys: Tensor
    pair_hops: Tensor
    batch: Tensor | None = None

    @property
    def is_heavy(self) -> Tensor:
        return self.codes[:, 0] != HYDROGEN

    def hops(self, neighbors: Tensor) -> Tensor:
        """Count the bonds from each atom to its ``neighbors`` ``[..., atoms, K]``."""
        atoms = len(self.codes)
        keys = torch.arange(atoms, device=neighbors.device)[:, None] * atoms + neighbors
        slot = torch.searchsorted(self.pair_keys, keys)  # the last pair is the largest key of all
        return torch.where(self.pair_keys[slot] == keys, self.pair_hops[slot], MAX_HOPS + 1)


def _code(value: str | None, table: tuple[str, ...]) -> int:
    return table.index(value) + 1 if value in table else 0


def chemistry_of(
    molecule: Molecule, device: torch.device, batch: Tensor | None = None
) -> Chemistry:
    """Encode a molecule, or with ``batch`` the union of several."""
    bonded = adjacency(molecule)
    degree = np.diff(bonded.indptr).clip(max=MAX_DEGREE)
    elements = [_code(element, ELEMENTS) for element in molecule.elements]
    acids = [_code(amino_acid(residue), AMINO_ACIDS) for residue in molecule.residue_names]
    pair_keys, pair_hops = _hop_table(bonded)
    as_long = functools.partial(torch.tensor, dtype=torch.long, device=device)
    return Chemistry(
        codes=as_long(np.stack([elements, degree, acids], 1)),
        bonds=as_long(np.stack(bonded.nonzero())),
        pair_keys=as_long(pair_keys),
        pair_hops=as_long(pair_hops),
        batch=batch,
    )


def _hop_table(bonded: "scipy.sparse.csr_array") -> tuple[np.ndarray, np.ndarray]:
    """Compute ``pair_keys`` and ``pair_hops`` from the adjacency matrix of the bonds."""
    atoms = bonded.shape[0]
    reachable = scipy.sparse.identity(atoms, format="csr")
    step = reachable + bonded
    closeness = reachable.copy()  # in how many of 0, 1, ..., MAX_HOPS steps a pair is joined
    for _ in range(MAX_HOPS):
        reachable = (reachable @ step).sign()
        closeness += reachable
    closeness.sort_indices()
    pairs = closeness.tocoo()
    return pairs.row.astype(np.int64) * atoms + pairs.col, MAX_HOPS + 1 - pairs.data


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def encode(molecule: Molecule, device: torch.device) -> Chemistry:
    """Encode one molecule, and cache the result for its next conformations."""
    return chemistry_of(molecule, device)
