"""Compares predicted fluctuations with B-factors, ensembles and other conformations."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.molecules.flex.observations import Kind, Observation
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.motion import mode_overlap

OVERLAP_MODES = 5
_DISAGREEMENT = 1.5  # standard deviations between the two profiles


@dataclass(frozen=True, eq=False)
class Evidence:
    """One kind of evidence from one file, at the C-alpha atoms that it shares with the structure.

    Attributes:
        source: the file.
        kind: ``"B-factors"``, ``"ensemble"`` (models or a trajectory), or ``"conformation"``.
        residues: indices into ``Flexibility.residues``.
        observed: the B-factor in Å², the root mean square fluctuation (RMSF) in Å, or the distance
            to the other conformation in Å.
        predicted: the B-factor, or else the RMSF when superposed on these atoms.
        frames: how many conformations were used.
        overlap: of a change of conformation with the five softest modes, from 0 to 1; else None.
    """

    source: str
    kind: Kind
    residues: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray
    frames: int
    overlap: float | None

    @property
    def correlation(self) -> float:
        """The Pearson correlation of the observed and the predicted values."""
        return float(np.corrcoef(self.observed, self.predicted)[0, 1])

    @property
    def disagreement(self) -> np.ndarray:
        """The observed z-score minus the predicted one at each residue; 0 where within ±1.5."""
        from scipy.stats import zscore  # slow to import, and seldom needed

        difference = zscore(self.observed) - zscore(self.predicted)
        return np.where(np.abs(difference) > _DISAGREEMENT, difference, 0)


def compare_with(
    observation: Observation, covariance: Marginal, b_factors: np.ndarray, owner: np.ndarray
) -> Evidence:
    """Set the prediction against one observation. ``owner`` holds each atom's residue index."""
    shared = covariance.take(observation.atoms)
    is_crystal = observation.kind == "B-factors"
    overlap = None
    if observation.change is not None:
        modes = shared.modes(OVERLAP_MODES)[1].numpy()
        overlap = float(mode_overlap(modes, observation.change)[-1])
    return Evidence(
        source=observation.source,
        kind=observation.kind,
        residues=owner[observation.atoms],
        observed=observation.values,
        predicted=b_factors[observation.atoms] if is_crystal else shared.rmsf().numpy(),
        frames=observation.frames,
        overlap=overlap,
    )
