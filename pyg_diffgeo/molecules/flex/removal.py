"""How the fluctuations change when a ligand, a chain or a domain is taken away."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.molecules.flex.inputs import Remainder
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residue_rmsf, residues
from pyg_diffgeo.structure.motion import residue_coupling


@dataclass(frozen=True, eq=False)
class Removal:
    """The remaining residues with and without a part. Both are superposed on what remains.

    Attributes:
        selection: the part that was taken away.
        residues: the indices into ``Flexibility.residues`` of the K that remain.
        rmsf_with, rmsf_without: their root mean square fluctuations in Å, ``[K]``.
        coupling_change: the couplings without the part, less those with it, ``[K, K]``.
    """

    selection: str
    residues: np.ndarray
    rmsf_with: np.ndarray
    rmsf_without: np.ndarray
    coupling_change: np.ndarray

    @property
    def rmsf_change(self) -> np.ndarray:
        """``rmsf_without`` − ``rmsf_with``: positive where the part restrains a residue."""
        return self.rmsf_without - self.rmsf_with

    @property
    def residue_coupling_change(self) -> np.ndarray:
        """The root mean square of each row of ``coupling_change``."""
        return np.sqrt(np.square(self.coupling_change).mean(1))


def removal(molecule: Molecule, remainder: Remainder, whole: Marginal, alone: Marginal) -> Removal:
    """Compare the covariance of the ``whole`` molecule with that of the remainder ``alone``."""
    rest = molecule.take(remainder.atoms)
    in_whole = whole.take(remainder.atoms)
    return Removal(
        selection=remainder.selection,
        residues=residues(molecule)[0][remainder.atoms][first_atoms(rest)],
        rmsf_with=residue_rmsf(rest, in_whole.rmsf().numpy()),
        rmsf_without=residue_rmsf(rest, alone.rmsf().numpy()),
        coupling_change=(residue_coupling(alone, rest) - residue_coupling(in_whole, rest)).numpy(),
    )
