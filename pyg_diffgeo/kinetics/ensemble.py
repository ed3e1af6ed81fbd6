"""The frames of a model in their basis, with their weights and their dynamics."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.kinetics.basis import (
    LinearBasis,
    Microstates,
    discretized,
    sample_weights,
    stratified,
)
from pyg_diffgeo.kinetics.dynamics import Diffusion, Dynamics, Measured, Predicted, equal_weights
from pyg_diffgeo.kinetics.free_energy import Density, nearest_in_sample
from pyg_diffgeo.series.resampling import Blocks, WindowBlocks
from pyg_diffgeo.series.runs import Runs

SAMPLE_FRAMES = 6000


@dataclass(frozen=True, eq=False)
class Ensemble:
    """All frames, in the canonical order of their ``runs``.

    Attributes:
        reduced: the frames' reduced coordinates, ``[n, m]``.
        weight: each frame's equilibrium weight; they sum to 1.
        sample: the rows of some frames that are spread evenly over the microstates.
        lag: the shortest step in frames, or 0 if the order of the frames is not used.
        biased: whether the weights were given. The steps then say nothing about rates.
        linear: whether the basis is the reduced coordinates, and not the microstates.
        diffusion: the Γ that predicts the dynamics, if they are not measured.
        evaluated: the microstates' values at the frames, if they are already computed.
        windows: the blocks of umbrella windows, if the weights were made by joining such.
    """

    runs: Runs
    reduced: np.ndarray
    microstates: Microstates
    weight: np.ndarray
    sample: np.ndarray
    lag: int
    biased: bool = False
    linear: bool = False
    diffusion: Diffusion | None = None
    evaluated: sparse.csr_matrix | None = None
    windows: WindowBlocks | None = None

    @classmethod
    def of(
        cls,
        runs: Runs,
        reduced: np.ndarray,
        microstates: Microstates,
        lag: int,
        weight: np.ndarray | None = None,
        sample_size: int = SAMPLE_FRAMES,
        windows: WindowBlocks | None = None,
    ) -> Ensemble:
        """An ensemble with the ``weight`` of each frame of a biased run, or else equal weights."""
        values = microstates.values(reduced)
        if weight is None:
            weights = equal_weights(runs, lag)
        else:
            weights = weight * runs.usable / (weight @ runs.usable)
        return cls(
            runs=runs,
            reduced=reduced,
            microstates=microstates,
            weight=weights,
            sample=stratified(discretized(values), sample_size),
            lag=lag,
            biased=weight is not None,
            evaluated=values,
            windows=windows,
        )

    @property
    def blocks(self) -> Blocks:
        """The blocks of time that are resampled for the intervals of weighted means."""
        return self.windows or Blocks(len(self.weight))

    @property
    def functions(self) -> Microstates | LinearBasis:
        return LinearBasis() if self.linear else self.microstates

    @functools.cached_property
    def _soft_microstates(self) -> sparse.csr_matrix:
        return self.microstates.values(self.reduced) if self.evaluated is None else self.evaluated

    @functools.cached_property
    def basis(self) -> sparse.csr_matrix:
        """The basis functions at the frames, ``[n, L]``."""
        return self.functions.values(self.reduced) if self.linear else self._soft_microstates

    @functools.cached_property
    def microstate(self) -> np.ndarray:
        """The discrete trajectory: each frame's nearest microstate."""
        return discretized(self._soft_microstates)

    @functools.cached_property
    def sample_weight(self) -> np.ndarray:
        """The weight that each frame of the ``sample`` stands for."""
        return sample_weights(self.microstate, self.weight, self.sample)

    @functools.cached_property
    def density(self) -> Density:
        return Density.of(self.microstates, self.reduced, self.microstate, self.weight, self.blocks)

    @functools.cached_property
    def dynamics(self) -> Dynamics | None:
        """The dynamics that Γ predicts, or those measured at the shortest lag; else None."""
        if self.diffusion is not None:
            return Predicted.of(
                self.functions, self.reduced, self.weight, self.diffusion, self.blocks
            )
        return self._measured(self.lag) if self.lag else None

    def dynamics_at(self, lag: int) -> Dynamics | None:
        """The dynamics at a longer lag. Only measured dynamics depend on it."""
        return self._measured(lag) if self.lag and lag != self.lag else self.dynamics

    def _measured(self, lag: int) -> Measured:
        weight = equal_weights(self.runs, lag) if self.biased else self.weight
        return Measured.of(self.basis, self.runs, lag, weight)

    def free_energy(self) -> np.ndarray:
        """Each frame's free energy in kT above the lowest, from the nearest frame of the sample."""
        energy = self.density.at(self.reduced[self.sample])[0]
        nearest = nearest_in_sample(self.reduced, self.microstate, self.sample)
        return (energy - energy.min())[nearest].astype(np.float32)
