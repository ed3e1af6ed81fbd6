"""Names residues in sentences, with consecutive ones joined into stretches: ``LEU73 to GLY76``."""

import numpy as np

from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues

_TOP_STRETCHES = 5
_MOST_NAMES = 10  # in a list, after which the rest are only counted


class ResidueNames:
    """Names the residues of one molecule, which are given by their indices from 0.

    No stretch runs over a gap in the numbering, into another chain, or into a ligand.
    """

    def __init__(self, molecule: Molecule) -> None:
        atoms = first_atoms(molecule)
        self.chains = np.array(molecule.chains)[atoms]
        self.is_ligand = ligand_residues(molecule)
        names = np.array(molecule.residue_names)[atoms]
        numbers = np.array(molecule.residue_ids)[atoms]
        # A ligand's name may end in a digit: "SO4 201", and not "SO4201".
        with_space = [f"{name} {number}" for name, number in zip(names, numbers, strict=True)]
        self.labels = np.where(self.is_ligand, with_space, residues(molecule)[1])
        consecutive = (np.abs(np.diff(numbers)) <= 1) & (self.chains[1:] == self.chains[:-1])
        in_polymer = ~self.is_ligand[1:] & ~self.is_ligand[:-1]
        self._follows_previous = np.r_[False, consecutive & in_polymer]

    def stretches(self, members: np.ndarray) -> list[np.ndarray]:
        """Split sorted residue indices into stretches."""
        cuts = (np.diff(members) > 1) | ~self._follows_previous[members[1:]]
        return np.split(members, np.flatnonzero(cuts) + 1) if len(members) else []

    def name(self, stretch: np.ndarray) -> str:
        """A name such as ``LEU73 to GLY76``, with the chain if there are several."""
        text = " to ".join(self.labels[np.unique(stretch[[0, -1]])])
        one_chain = (self.chains == self.chains[0]).all()
        return text if one_chain else f"{text} in chain {self.chains[stretch[0]]}"

    def of_each(self, members: np.ndarray) -> list[str]:
        """The name of each residue by itself."""
        return [*map(self.name, members[:, None])]

    def listed(self, members: np.ndarray) -> str:
        """The stretches among these residues, in the order of the sequence."""
        return shortened([*map(self.name, self.stretches(members))])

    def top_stretches(self, members: np.ndarray, values: np.ndarray, peak_format: str = "") -> str:
        """The stretches with the largest sums of ``values`` ``[residues]``.

        Each name is followed by the stretch's largest value, in ``peak_format``.
        """
        ranked = sorted(self.stretches(members), key=lambda stretch: -values[stretch].sum())
        return ", ".join(
            self.name(stretch) + peak_format.format(values[stretch].max())
            for stretch in ranked[:_TOP_STRETCHES]
        )


def shortened(names: list[str]) -> str:
    """The first few names, followed by the number of the rest."""
    rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + rest
