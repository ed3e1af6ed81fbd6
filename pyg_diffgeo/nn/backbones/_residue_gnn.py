"""A graph neural network on a protein's C-alpha trace, whichever other atoms the molecule has."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo.nn.backbones._atom_gnn import AtomGNN
from pyg_diffgeo.nn.backbones._chemistry import Chemistry, chemistry_of
from pyg_diffgeo.nn.backbones._surroundings import BEAD_SPACING
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.trace import steps_to_end, trace_of

_END_DECAY_LENGTHS = (0.7, 2.0, 5.0, 15.0)  # residues, over which a chain's end is felt
_END_GAIN = 2  # on those input features
_USUAL_RESIDUES = 150  # the length of a protein is given to the network relative to this
# The network's share rises from none, for a peptide, to all, for the smallest folded proteins.
_PEPTIDE_RESIDUES = 10
_PROTEIN_RESIDUES = 20


@dataclass(frozen=True)
class Residues:
    """A molecule's C-alpha trace, as the tensors that ``ResidueGNN`` takes.

    Attributes:
        atoms: the indices of the C-alpha atoms in the molecule.
        owner: the residue of each atom of the molecule, or −1 if it is bonded to no protein.
        chemistry: that of the trace alone.
        place: each residue's closeness to an end of its chain, and the log of the protein's length.
        share: ``[residues, 1]``, from 0 in a peptide to 1 in a protein.
    """

    atoms: Tensor
    owner: Tensor
    chemistry: Chemistry
    place: Tensor
    share: Tensor


@dataclass(frozen=True)
class ResidueFeatures:
    """What each atom gets from its residue, ``[M, atoms, ...]``.

    Attributes:
        scalar: invariant features.
        share: how far the atom is a protein's, from 0 to 1. The features are scaled by it.
    """

    scalar: Tensor
    share: Tensor


def residues_of(
    molecule: Molecule, device: torch.device, batch: Tensor | None = None, peptides: bool = False
) -> Residues | None:
    """Extract the C-alpha trace, or return None if there is no protein.

    With ``peptides``, a peptide counts as the smallest proteins do.
    """
    trace = trace_of(molecule)
    atom_batch = np.zeros(len(molecule), int) if batch is None else batch.cpu().numpy()
    residue_batch = np.unique(atom_batch[trace.atoms], return_inverse=True)[1]
    length = np.bincount(residue_batch)[residue_batch]  # of each residue's molecule
    if peptides:
        length = np.where(length > 1, length.clip(min=_PROTEIN_RESIDUES), length)
    if not (length > _PEPTIDE_RESIDUES).any():
        return None
    end_closeness = np.exp(-steps_to_end(trace.chain)[:, None] / _END_DECAY_LENGTHS)
    share = (length - _PEPTIDE_RESIDUES) / (_PROTEIN_RESIDUES - _PEPTIDE_RESIDUES)
    tensor = functools.partial(torch.tensor, device=device)
    trace_batch = None if batch is None else tensor(residue_batch)
    return Residues(
        atoms=tensor(trace.atoms),
        owner=tensor(trace.owner),
        chemistry=chemistry_of(trace.chain, device, trace_batch),
        place=tensor(np.c_[_END_GAIN * end_closeness, np.log(length / _USUAL_RESIDUES)]),
        share=tensor(share.clip(0, 1)[:, None]),
    )


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def encode_residues(molecule: Molecule, device: torch.device) -> Residues | None:
    """Extract the trace of one molecule, and cache it for the next conformations."""
    return residues_of(molecule, device)


class ResidueGNN(AtomGNN):
    """Computes features of each residue, and copies them to the residue's atoms.

    It reads the C-alpha atoms alone, so what it learns from traces holds for heavy atoms too.
    """

    def __init__(self, channels: int, layers: int, k: int) -> None:
        super().__init__(channels, layers, k)
        self.place = nn.Linear(len(_END_DECAY_LENGTHS) + 1, channels)

    def forward(self, pos: Tensor, residues: Residues | None) -> ResidueFeatures:
        if residues is None:
            zeros = pos.new_zeros(*pos.shape[:2], self.options["channels"])
            return ResidueFeatures(scalar=zeros, share=zeros[..., :1])
        place = self.place(residues.place.to(pos.dtype))
        features = self.atom_features(pos[:, residues.atoms], residues.chemistry, place)
        # An alkane has the bonds of a trace, but not its spacing.
        is_residue = features.graph.length2[:, :, :2].amax(2) > BEAD_SPACING**2
        share = residues.share.to(pos.dtype) * is_residue
        has_owner = residues.owner[:, None] >= 0
        share = share[:, residues.owner] * has_owner
        return ResidueFeatures(scalar=share * features.scalar[:, residues.owner], share=share)
