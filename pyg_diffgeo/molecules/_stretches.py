"""Runs of consecutive residues, and their names in a sentence."""

import numpy as np

from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues

_LISTED = 5


class Stretches:
    """Names the residues of one molecule. No stretch runs over a gap, or into a ligand."""

    def __init__(self, molecule: Molecule) -> None:
        atoms = first_atoms(molecule)
        self.chains = np.array(molecule.chains)[atoms]
        self.is_ligand = ligand_residues(molecule)
        names, numbers = (
            np.array(molecule.residue_names)[atoms],
            np.array(molecule.residue_ids)[atoms],
        )
        apart = [f"{name} {number}" for name, number in zip(names, numbers, strict=True)]
        self.labels = np.where(self.is_ligand, apart, residues(molecule)[1])  # not "SO4201"
        follows = (np.abs(np.diff(numbers)) <= 1) & (self.chains[1:] == self.chains[:-1])
        self._follows = np.r_[False, follows & ~self.is_ligand[1:] & ~self.is_ligand[:-1]]

    def among(self, members: np.ndarray) -> list[np.ndarray]:
        """Rising residue numbers, cut into stretches."""
        cuts = (np.diff(members) > 1) | ~self._follows[members[1:]]
        return np.split(members, np.flatnonzero(cuts) + 1) if len(members) else []

    def name(self, stretch: np.ndarray) -> str:
        """Such as ``LEU73 to GLY76``, with its chain if there are several."""
        text = " to ".join(self.labels[np.unique(stretch[[0, -1]])])
        is_alone = (self.chains == self.chains[0]).all()
        return text if is_alone else f"{text} in chain {self.chains[stretch[0]]}"

    def each(self, members: np.ndarray) -> list[str]:
        """The name of each residue by itself."""
        return [*map(self.name, members[:, None])]

    def listed(self, members: np.ndarray) -> str:
        """The stretches in their order."""
        return shortened([*map(self.name, self.among(members))])

    def strongest(self, members: np.ndarray, values: np.ndarray, peak: str = "") -> str:
        """Those with the largest sums of ``values`` ``[R]``. ``peak`` formats the top of each."""
        ranked = sorted(self.among(members), key=lambda stretch: -values[stretch].sum())
        return ", ".join(self.name(s) + peak.format(values[s].max()) for s in ranked[:_LISTED])


def shortened(names: list[str], most: int = 2 * _LISTED) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
