"""The predicted fluctuations of a structure, and all that is computed from their covariance.

``findings`` and ``saving`` work on this class, and ``result.Flexibility`` adds them to it.
"""

from __future__ import annotations

import abc
import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyg_diffgeo._options import as_count
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.molecules.flex import ensembles, response
from pyg_diffgeo.molecules.flex.confidence import LOW_PLDDT
from pyg_diffgeo.molecules.flex.evidence import Evidence
from pyg_diffgeo.molecules.flex.removal import Removal
from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf
from pyg_diffgeo.structure.motion import Motion
from pyg_diffgeo.structure.repair import Restraints, attainable, strain, strain_notes

_MOVIE_AMPLITUDE = 3.0  # standard deviations to either side, so that the eye can follow a mode


@dataclass(frozen=True)
class Origin:
    """The file, the selection and the lag in ps of a prediction, and the warnings about them."""

    file: str
    selection: str
    lag: float
    warnings: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Fluctuations(Motion, abc.ABC):
    """The arrays of a ``Flexibility``, which documents them, and what follows from them."""

    rmsf: np.ndarray
    residue_rmsf: np.ndarray
    molecule: Molecule
    b_factors: np.ndarray
    hinges: list[np.ndarray]
    plddt: np.ndarray | None
    evidence: list[Evidence]
    without: Removal | None
    _covariance: Marginal
    _origin: Origin

    @property
    @abc.abstractmethod
    def summary(self) -> dict[str, Any]:
        """The content of ``summary.json``."""

    @property
    def residue_b_factors(self) -> np.ndarray:
        """Each residue's B-factor in Å²: that of its C-alpha atom, or else its atoms' mean."""
        return residue_rmsf(self.molecule, self.b_factors**0.5) ** 2

    @functools.cached_property
    def core(self) -> np.ndarray:
        """A mask of the residues that are no ligand, and have no pLDDT below 50."""
        in_chain = ~ligand_residues(self.molecule)
        return in_chain if self.plddt is None else in_chain & (self.plddt >= LOW_PLDDT)

    @functools.cached_property
    def response(self) -> np.ndarray:
        """How far residue j moves when residue i is pushed, in Å, ``[R, R]``; symmetric.

        The push is 1 kT/Å on its C-alpha atom, and the distance a root mean square over all its
        directions. It is computed on first use.
        """
        return response.response_matrix(self._covariance, self.molecule)

    @property
    def effectiveness(self) -> np.ndarray:
        """The mean squared step of the others when a residue is pushed to a unit step, ``[R]``."""
        return response.influence(self.response, self.core)[0]

    @property
    def sensitivity(self) -> np.ndarray:
        """A residue's mean squared step, when another is pushed to a unit step, ``[R]``."""
        return response.influence(self.response, self.core)[1]

    @property
    def effectors(self) -> np.ndarray:
        """The indices into ``residues`` of the five highest peaks of ``effectiveness``."""
        return response.peaks(self.effectiveness, self.core)

    @property
    def sensors(self) -> np.ndarray:
        """The indices into ``residues`` of the five highest peaks of ``sensitivity``."""
        return response.peaks(self.sensitivity, self.core)

    def sample(self, count: int, seed: int = 0, *, progress: bool = False) -> np.ndarray:
        """Conformations ``[count, atoms, 3]`` in Å, with the spread of the lag and valid geometry.

        They are independent, and superposed on ``structure``. They stay in its basin: expect no
        other fold or state among them.
        """
        count = ensembles.checked_count(count, "count", len(self.molecule))
        seed = as_count(seed, "seed", 0)
        frames = ensembles.samples(
            self._covariance, self._restraints, self._amplitude, count, seed, progress
        )
        return self._warn_of_strain(frames)

    def movie(self, mode: int = 0, count: int = 11) -> np.ndarray:
        """Frames ``[count, atoms, 3]`` with valid geometry, along a mode from −3σ to 3σ."""
        mode = as_count(mode, "mode", 0, len(self.modes) - 1)
        count = ensembles.checked_count(count, "count", len(self.molecule), least=2)
        step = _MOVIE_AMPLITUDE * self.eigenvalues[mode] ** 0.5 * self.modes[mode]
        return self._warn_of_strain(
            ensembles.along_mode(self._restraints, self.structure, step, count)
        )

    @functools.cached_property
    def _restraints(self) -> Restraints:
        return attainable(Restraints.of(self.molecule, self.structure[None]), self.structure)

    @functools.cached_property
    def _amplitude(self) -> float:
        return ensembles.amplitude(self._covariance, self._restraints)

    def _warn_of_strain(self, frames: np.ndarray) -> np.ndarray:
        for note in strain_notes(parallel_map(functools.partial(strain, self._restraints), frames)):
            warnings.warn(note, DiffGeoWarning, stacklevel=3)
        return frames
