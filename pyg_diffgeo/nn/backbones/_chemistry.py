"""A molecule's atoms and bonds as the integer tensors that a network embeds."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor

from pyg_diffgeo.structure.molecule import AMINO_ACIDS, Molecule, adjacency, amino_acid

# Saved weights are indexed by these tables. Code 0 is "any other".
ELEMENTS = ("H", "C", "N", "O", "S", "P")
HYDROGEN = 1
MAX_DEGREE = 4
MAX_HOPS = 4  # pairs further apart along bonds all get the code MAX_HOPS + 1
ATOM_CODES = (len(ELEMENTS) + 1, MAX_DEGREE + 1, len(AMINO_ACIDS) + 1)


@dataclass(frozen=True)
class Chemistry:
    """Codes ``[atoms, 3]`` for element, degree and residue; bonds both ways; bond distances.

    If the atoms are of several molecules, ``batch`` has the molecule of each.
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
        """The number of bonds from each atom to its ``neighbors`` ``[..., atoms, K]``."""
        atoms = len(self.codes)
        keys = torch.arange(atoms, device=neighbors.device)[:, None] * atoms + neighbors
        slot = torch.searchsorted(self.pair_keys, keys)  # the last pair is the largest key of all
        return torch.where(self.pair_keys[slot] == keys, self.pair_hops[slot], MAX_HOPS + 1)


def _code(value: str | None, table: tuple[str, ...]) -> int:
    return table.index(value) + 1 if value in table else 0


def chemistry_of(
    molecule: Molecule, device: torch.device, batch: Tensor | None = None
) -> Chemistry:
    atoms = len(molecule)
    bonded = adjacency(molecule)
    degree = np.diff(bonded.indptr).clip(max=MAX_DEGREE)
    elements = [_code(element, ELEMENTS) for element in molecule.elements]
    acids = [_code(amino_acid(residue), AMINO_ACIDS) for residue in molecule.residue_names]
    reach = scipy.sparse.identity(atoms, format="csr")
    step = reach + bonded
    closeness = reach.copy()  # in how many of 0, 1, ..., MAX_HOPS steps a pair is joined
    for _ in range(MAX_HOPS):
        reach = (reach @ step).sign()
        closeness += reach
    closeness.sort_indices()
    near = closeness.tocoo()
    as_long = functools.partial(torch.tensor, dtype=torch.long, device=device)
    return Chemistry(
        codes=as_long(np.stack([elements, degree, acids], 1)),
        bonds=as_long(np.stack(bonded.nonzero())),
        pair_keys=as_long(near.row.astype(np.int64) * atoms + near.col),
        pair_hops=as_long(MAX_HOPS + 1 - near.data),
        batch=batch,
    )


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def encode(molecule: Molecule, device: torch.device) -> Chemistry:
    """The chemistry of one molecule, which is kept for its next conformations."""
    return chemistry_of(molecule, device)
