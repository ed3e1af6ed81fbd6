"""The pretrained network: ``StiffnessGNN``, adjusted by a second network on a protein's trace."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.nn.backbones._atom_gnn import AtomFeatures
from pyg_diffgeo.nn.backbones._messages import EDGE_CHANNELS, at_neighbors
from pyg_diffgeo.nn.backbones._residue_gnn import (
    ResidueFeatures,
    ResidueGNN,
    encode_residues,
    residues_of,
)
from pyg_diffgeo.nn.backbones.stiffness_gnn import USUAL_LAG, StiffnessGNN, lag_code
from pyg_diffgeo.structure.molecule import Molecule

LABELS = ("simulation", "nmr", "crystal")  # the kinds of evidence, with an output each
_CRYSTAL = LABELS.index("crystal")
B_PER_MOBILITY = 8 * math.pi**2 / 3
_EMPHASIS = 3.0  # of the few inputs that matter most, beside the many features
# In ps. The labels are of slow motions, so the factors set in between these two lags.
_SLOW_LAGS = (10.0, 1000.0)
_MOST_CHANGE = 4.0  # of the log of a stiffness, so that G stays well conditioned


class ProteinGNN(StiffnessGNN):
    """A ``StiffnessGNN`` whose local stiffnesses are each multiplied by a learned factor.

    The factors follow from a ``ResidueGNN``, which predicts how mobile each residue is. Γ keeps
    its form, so it stays a covariance. What is no protein gets the Γ of ``StiffnessGNN``.
    """

    def __init__(
        self,
        channels: int = 64,
        layers: int = 3,
        rank: int = 24,
        k: int = 24,
        residue_layers: int = 4,
        residue_k: int = 20,
    ) -> None:
        super().__init__(channels, layers, rank, k)
        self.options |= {"residue_layers": residue_layers, "residue_k": residue_k}
        self.residues = ResidueGNN(channels, residue_layers, residue_k)
        self.mobility = nn.Sequential(
            nn.Linear(channels, channels), nn.SiLU(), nn.Linear(channels, len(LABELS))
        )
        self.adjustment = _Adjustment(channels)
        self.crystal = nn.Sequential(
            nn.Linear(2 * channels + 1, channels), nn.SiLU(), nn.Linear(channels, 1)
        )

    def forward(self, pos: Tensor, molecule: Molecule, lag: float = USUAL_LAG) -> Cometric:
        """The covariance at each conformation."""
        atoms = self._features(pos, molecule)
        gamma = self.unadjusted(atoms, lag)
        if lag <= _SLOW_LAGS[0] or encode_residues(molecule, pos.device) is None:
            return gamma
        return self.adjusted(gamma, atoms, self._of_residues(atoms, molecule), lag)

    def unadjusted(self, atoms: AtomFeatures, lag: float) -> SparseCometric:
        """The covariance that ``StiffnessGNN`` gives."""
        return self._cometric(atoms, lag)

    def adjusted(
        self, gamma: SparseCometric, atoms: AtomFeatures, residues: ResidueFeatures, lag: float
    ) -> SparseCometric:
        """``gamma`` with its local terms multiplied by the learned factors."""
        return self.adjustment(gamma, atoms, residues, self.log_mobility(residues), lag)

    def embed(self, pos: Tensor, molecule: Molecule) -> Tensor:
        """Invariant features ``[M, atoms, 2·channels]``: each atom's own, and its residue's."""
        return torch.cat([part.scalar for part in self.features(pos, molecule)], 2)

    def b_factors(self, pos: Tensor, molecule: Molecule) -> Tensor:
        """In Å², as a crystal would show them, ``[M, atoms]``."""
        atoms = self._features(pos, molecule)
        # Γ of a peptide needs no residues, but B-factors were learned from them alone.
        trace = residues_of(molecule, pos.device, peptides=True)
        residues = self.residues(atoms.around.pos, trace)
        if trace is not None and len(trace.atoms) == len(molecule):  # each atom is a residue
            return B_PER_MOBILITY * self.log_mobility(residues)[..., _CRYSTAL].exp()
        return B_PER_MOBILITY * self.log_crystal_mobility(atoms.scalar, residues).exp()

    def features(self, pos: Tensor, molecule: Molecule) -> tuple[AtomFeatures, ResidueFeatures]:
        atoms = self._features(pos, molecule)
        return atoms, self._of_residues(atoms, molecule)

    def log_mobility(self, residues: ResidueFeatures) -> Tensor:
        """The log of a residue's mean squared fluctuation in Å², by each of the ``LABELS``."""
        return residues.share * self.mobility(residues.scalar)

    def log_crystal_mobility(self, scalar: Tensor, residues: ResidueFeatures) -> Tensor:
        """That of each atom in a crystal: its residue's, and a difference of its own."""
        difference = self.crystal(torch.cat([scalar, residues.scalar, residues.share], 2))
        return self.log_mobility(residues)[..., _CRYSTAL] + difference[..., 0]

    def _of_residues(self, atoms: AtomFeatures, molecule: Molecule) -> ResidueFeatures:
        pos = atoms.around.pos
        return self.residues(pos, encode_residues(molecule, pos.device))


class _Adjustment(nn.Module):
    """A factor for each local term of G and for each atom's part in U. All start as 1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        inputs = 2 * channels + len(LABELS) + 2
        self.atom_hidden = nn.Sequential(
            nn.Linear(inputs, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, channels), nn.SiLU()
        )
        self.ends = nn.Linear(channels, 2 * EDGE_CHANNELS)
        self.edge_hidden = nn.Linear(EDGE_CHANNELS, EDGE_CHANNELS)
        self.edge_logs = nn.Linear(EDGE_CHANNELS, 3)  # two kinds of spring, and the affine fits
        self.atom_logs = nn.Linear(channels, 2)  # the strains, and U
        for linear in (self.edge_logs, self.atom_logs):
            nn.init.zeros_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(
        self,
        gamma: SparseCometric,
        atoms: AtomFeatures,
        residues: ResidueFeatures,
        log_mobility: Tensor,
        lag: float,
    ) -> SparseCometric:
        told = atoms.scalar.new_tensor(lag_code(lag)[1]).expand(*atoms.scalar.shape[:2], -1)
        inputs = [atoms.scalar, residues.scalar, _EMPHASIS * log_mobility, _EMPHASIS * told]
        hidden = self.atom_hidden(torch.cat(inputs, 2))
        own, other = self.ends(hidden).chunk(2, 2)
        ends = own[:, :, None] + at_neighbors(other, atoms.graph.rows)
        edge_logs = self.edge_logs(silu(self.edge_hidden(atoms.graph.edge) + ends))
        slowness = math.log(lag / _SLOW_LAGS[0]) / math.log(_SLOW_LAGS[1] / _SLOW_LAGS[0])
        share = residues.share * min(slowness, 1.0)
        springs, fits = _factors(edge_logs * share[:, :, None]).split([2, 1], 3)
        strains, modes = _factors(self.atom_logs(hidden) * share).unbind(2)
        before = gamma.stiffness
        stiffness = replace(
            before,
            springs=before.springs * springs,
            weights=before.weights * fits[:, :, : before.weights.shape[3]].mT,
            strains=before.strains * strains.sqrt()[:, :, None, None, None],
        )
        factor = gamma.factor * modes.rsqrt().repeat_interleave(3, 1)[:, None]
        return SparseCometric(stiffness, factor, gamma.null)


def _factors(logs: Tensor) -> Tensor:
    return (_MOST_CHANGE * (logs / _MOST_CHANGE).tanh()).exp()
