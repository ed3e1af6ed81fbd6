"""``Flexibility``, the result of ``flexibility``."""

import functools
from dataclasses import dataclass
from typing import Any

from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import FLEXIBILITY
from pyg_diffgeo.molecules.flex import findings, saving
from pyg_diffgeo.molecules.flex.fluctuations import Fluctuations


@dataclass(frozen=True, eq=False, repr=False)
class Flexibility(Fluctuations):
    """The result of ``flexibility``: a ``Motion`` of the fluctuations about the structure, in Å².

    So ``ellipsoids`` are displacement parameters, ``modes`` are the ten softest, and
    ``eigenvalues`` are the variances along them. ``coupling`` is never empty.

    Attributes:
        rmsf: the root mean square fluctuation of each selected atom in Å, ``[atoms]``.
        residue_rmsf: that of each residue's C-alpha atom, or over its atoms if that is not
            selected.
        molecule: the selected atoms.
        b_factors: the B-factor of each selected atom in Å², as a crystal would show it,
            ``[atoms]``. They are an output of their own, and depend on no lag.
        hinges: for each of the three softest modes, the indices into ``residues`` at which it bends
            the chain. A mode that is no motion of two rigid bodies has none.
        plddt: the confidence (pLDDT) of each residue of a predicted structure; None for any other.
        evidence: an ``Evidence`` for each kind in the structure's own file, and in ``against``.
        without: the ``Removal`` that was asked for, or None.
    """

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The content of ``summary.json``."""
        return findings.summary(self, self._origin)

    def save(
        self, folder: PathLike, overwrite: bool = False, *, samples: int = 0, seed: int = 0
    ) -> None:
        """Write the results and ``samples`` conformations. ``pdg.plot.report`` adds the report."""
        saving.check_samples(samples, "samples", len(self.molecule))
        inputs = [self._origin.file]
        with staged(folder, FLEXIBILITY, overwrite=overwrite, inputs=inputs) as scratch:
            saving.write(self, scratch, samples, seed, progress=False)
