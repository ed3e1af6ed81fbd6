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
B_PER_MOBILITY = 8 * math.pi**2 / 3  # a B-factor over the mean squared fluctuation
_EMPHASIS = 3.0  # a gain on the few inputs that matter most, beside the many features
# In ps. The labels are of slow motions, so the factors set in between these two lags.
_SLOW_LAGS = (10.0, 1000.0)
_MOST_LOG_FACTOR = 4.0  # bounds the change of a stiffness, so that G stays well conditioned


class ProteinGNN(StiffnessGNN):
    """A ``StiffnessGNN`` whose local stiffnesses are each multiplied by a learned factor.

    The factors follow from a ``ResidueGNN``, which predicts how mobile each residue is. Γ keeps
    its form, so it stays a covariance. Any other molecule gets the Γ of ``StiffnessGNN``.

    Args:
        channels, layers, rank, k: as in ``StiffnessGNN``.
        residue_layers: rounds of message passing on the C-alpha trace.
        residue_k: neighbours per residue, itself included.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, their ``Molecule``, and the lag in ps.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, in Å².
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
        """Compute the covariance of a step over ``lag`` ps at each conformation."""
        atoms = self._features(pos, molecule)
        gamma = self.unadjusted(atoms, lag)
        if lag <= _SLOW_LAGS[0] or encode_residues(molecule, pos.device) is None:
            return gamma
        return self.adjusted(gamma, atoms, self._residue_features(atoms, molecule), lag)

    def unadjusted(self, atoms: AtomFeatures, lag: float) -> SparseCometric:
        """Compute the covariance that ``StiffnessGNN`` gives."""
        return self._cometric(atoms, lag)

    def adjusted(
        self, gamma: SparseCometric, atoms: AtomFeatures, residues: ResidueFeatures, lag: float
    ) -> SparseCometric:
        """Multiply the local terms of ``gamma`` by the learned factors."""
        return self.adjustment(gamma, atoms, residues, self.log_mobility(residues), lag)

    def embed(self, pos: Tensor, molecule: Molecule) -> Tensor:
        """Compute invariant features ``[M, atoms, 2·channels]``: the atom's, then its residue's."""
        return torch.cat([part.scalar for part in self.features(pos, molecule)], 2)

    def b_factors(self, pos: Tensor, molecule: Molecule) -> Tensor:
        """Predict crystallographic B-factors ``[M, atoms]``, in Å²."""
        atoms = self._features(pos, molecule)
        # Γ of a peptide needs no residues, but B-factors were learned from them alone.
        trace = residues_of(molecule, pos.device, peptides=True)
        residues = self.residues(atoms.surroundings.pos, trace)
        if trace is not None and len(trace.atoms) == len(molecule):  # each atom is a residue
            return B_PER_MOBILITY * self.log_mobility(residues)[..., _CRYSTAL].exp()
        return B_PER_MOBILITY * self.log_crystal_mobility(atoms.scalar, residues).exp()

    def features(self, pos: Tensor, molecule: Molecule) -> tuple[AtomFeatures, ResidueFeatures]:
        """Run the network on the atoms, and the one on the C-alpha trace."""
        atoms = self._features(pos, molecule)
        return atoms, self._residue_features(atoms, molecule)

    def log_mobility(self, residues: ResidueFeatures) -> Tensor:
        """Predict the log of the mean squared fluctuation in Å² of each atom's residue.

        The result is ``[M, atoms, 3]``, with one value for each of the ``LABELS``.
        """
        return residues.share * self.mobility(residues.scalar)

    def log_crystal_mobility(self, scalar: Tensor, residues: ResidueFeatures) -> Tensor:
        """Predict each atom's log mobility in a crystal: its residue's, plus its own difference."""
        difference = self.crystal(torch.cat([scalar, residues.scalar, residues.share], 2))
        return self.log_mobility(residues)[..., _CRYSTAL] + difference[..., 0]

    def _residue_features(self, atoms: AtomFeatures, molecule: Molecule) -> ResidueFeatures:
        pos = atoms.surroundings.pos
        return self.residues(pos, encode_residues(molecule, pos.device))


class _Adjustment(nn.Module):
    """Multiplies each local term of the stiffness G, and each atom's part of the modes U.

    The factors are learned, and all start at 1.
    """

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
        lag_features = atoms.scalar.new_tensor(lag_code(lag)[1])
        lag_features = lag_features.expand(*atoms.scalar.shape[:2], -1)
        inputs = [atoms.scalar, residues.scalar, _EMPHASIS * log_mobility, _EMPHASIS * lag_features]
        hidden = self.atom_hidden(torch.cat(inputs, 2))
        as_target, as_source = self.ends(hidden).chunk(2, 2)
        ends = as_target[:, :, None] + at_neighbors(as_source, atoms.graph.rows)
        edge_logs = self.edge_logs(silu(self.edge_hidden(atoms.graph.edge) + ends))

        onset = math.log(lag / _SLOW_LAGS[0]) / math.log(_SLOW_LAGS[1] / _SLOW_LAGS[0])
        strength = residues.share * min(onset, 1.0)
        springs, fits = _bounded_factors(edge_logs * strength[:, :, None]).split([2, 1], 3)
        strains, modes = _bounded_factors(self.atom_logs(hidden) * strength).unbind(2)

        original = gamma.stiffness
        stiffness = replace(
            original,
            springs=original.springs * springs,
            weights=original.weights * fits[:, :, : original.weights.shape[3]].mT,
            strains=original.strains * strains.sqrt()[:, :, None, None, None],
        )
        factor = gamma.factor * modes.rsqrt().repeat_interleave(3, 1)[:, None]
        return SparseCometric(stiffness, factor, gamma.null)


def _bounded_factors(logs: Tensor) -> Tensor:
    return (_MOST_LOG_FACTOR * (logs / _MOST_LOG_FACTOR).tanh()).exp()
