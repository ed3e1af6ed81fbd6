"""A network on a protein's C-alpha trace, whichever other atoms are given beside it."""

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

_END_REACHES = (0.7, 2.0, 5.0, 15.0)  # residues, over which a chain's end is felt
_USUAL_RESIDUES = 150
# The network's share rises from none, for a peptide, to all, for the smallest folded proteins.
_PEPTIDE_RESIDUES, _PROTEIN_RESIDUES = 10, 20


@dataclass(frozen=True)
class Residues:
    """The tensors of a ``Trace``, with each residue's ``place`` in its chain and its ``share``."""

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
    """None if there is no protein. With ``peptides``, those count as the smallest proteins do."""
    trace = trace_of(molecule)
    members = np.zeros(len(molecule), int) if batch is None else batch.cpu().numpy()
    members = np.unique(members[trace.atoms], return_inverse=True)[1]
    count = np.bincount(members)[members]
    if peptides:
        count = np.where(count > 1, count.clip(min=_PROTEIN_RESIDUES), count)
    if not (count > _PEPTIDE_RESIDUES).any():
        return None
    ends = np.exp(-steps_to_end(trace.chain)[:, None] / _END_REACHES)
    share = (count - _PEPTIDE_RESIDUES) / (_PROTEIN_RESIDUES - _PEPTIDE_RESIDUES)
    tensor = functools.partial(torch.tensor, device=device)
    return Residues(
        atoms=tensor(trace.atoms),
        owner=tensor(trace.owner),
        chemistry=chemistry_of(trace.chain, device, None if batch is None else tensor(members)),
        place=tensor(np.c_[2 * ends, np.log(count / _USUAL_RESIDUES)]),
        share=tensor(share.clip(0, 1)[:, None]),
    )


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def encode_residues(molecule: Molecule, device: torch.device) -> Residues | None:
    """The residues of one molecule, which are kept for its next conformations."""
    return residues_of(molecule, device)


class ResidueGNN(AtomGNN):
    """Features of each residue, which it hands to the residue's atoms.

    It reads the C-alpha atoms alone. So what it learns from traces holds for heavy atoms too.
    """

    def __init__(self, channels: int, layers: int, k: int) -> None:
        super().__init__(channels, layers, k)
        self.place = nn.Linear(len(_END_REACHES) + 1, channels)

    def forward(self, pos: Tensor, residues: Residues | None) -> ResidueFeatures:
        if residues is None:
            nothing = pos.new_zeros(*pos.shape[:2], self.options["channels"])
            return ResidueFeatures(scalar=nothing, share=nothing[..., :1])
        place = self.place(residues.place.to(pos.dtype))
        features = self.atom_features(pos[:, residues.atoms], residues.chemistry, place)
        # An alkane has the bonds of a trace, but not its spacing.
        is_residue = features.graph.length2[:, :, :2].amax(2) > BEAD_SPACING**2
        share = residues.share.to(pos.dtype) * is_residue
        has_owner = residues.owner[:, None] >= 0
        share = share[:, residues.owner] * has_owner
        return ResidueFeatures(scalar=share * features.scalar[:, residues.owner], share=share)
