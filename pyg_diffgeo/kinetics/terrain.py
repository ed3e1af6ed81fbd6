"""All frames on a landscape, with their dynamics: what questions about ends and states need."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics.cells import carried, own_cell, products
from pyg_diffgeo.kinetics.density import Density, from_nearest
from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured, Predicted, committors
from pyg_diffgeo.kinetics.landscape import Landscape
from pyg_diffgeo.kinetics.states import cut


@dataclass(frozen=True)
class Committor:
    """Its value at each frame, and the coefficients of a smooth function that is close to it.

    ``activity`` is the mean square of its change in a step there, which the reactive flux follows.
    """

    chance: np.ndarray
    values: np.ndarray
    activity: np.ndarray


@dataclass(frozen=True, eq=False)
class Terrain:
    """``lag`` is that of the frames' steps, or 0 if they have no order. ``biased`` steps are taken
    as they are, with no weights. ``overlap`` holds the cells at the frames.
    """

    landscape: Landscape
    reduced: np.ndarray
    overlap: sparse.csr_matrix
    run: np.ndarray
    weight: np.ndarray
    lag: int
    biased: bool

    @functools.cached_property
    def cell(self) -> np.ndarray:
        return own_cell(self.overlap)

    @functools.cached_property
    def kept_weight(self) -> np.ndarray:
        return carried(self.cell, self.weight, self.landscape.sample_index)

    def mixing(self, supported: int, count: int | None) -> np.ndarray:
        """That of ``count`` states, or of as many as so many ``supported`` processes set apart."""
        kept = self.landscape.sample_index
        slow, frames = (
            self.basis[kept] @ self.landscape.modes,
            carried(self.cell, np.ones(len(self.run)), kept),
        )
        return cut(slow, self.kept_weight, frames, supported, count)

    @functools.cached_property
    def density(self) -> Density:
        return Density.of(self.landscape.cells, self.reduced, self.cell, self.weight)

    @functools.cached_property
    def steps(self) -> Dynamics | None:
        """The shortest that are known."""
        kept = self.landscape
        if kept.diffusion is not None:
            return Predicted.of(kept.functions, self.reduced, self.weight, kept.diffusion)
        return self.measured(self.lag) if self.lag else None

    @property
    def basis(self) -> sparse.csr_matrix:
        return self.overlap if self.steps is None else self.steps.basis

    def measured(self, lag: int) -> Measured:
        weight = np.full(len(self.run), 1 / len(self.run)) if self.biased else self.weight
        return Measured.of(self.overlap, self.run, lag, weight)

    def free_energy(self) -> np.ndarray:
        """At each frame, above the lowest."""
        kept = self.landscape.sample_index
        energy = self.density.at(self.reduced[kept])[0]
        return (energy - energy.min())[from_nearest(self.reduced, self.cell, kept)].astype(
            "float32"
        )

    def committor(self, start: np.ndarray, end: np.ndarray) -> Committor:
        """The function of frames that is 0 on ``start``, 1 on ``end``, and changes least."""
        steps, frames = self.steps, len(self.run)
        if steps is None:
            raise InputError(
                "These frames have no time order and no Γ that predicts one, so they have no "
                "committor. Analyse them with a geometry that was learned from time steps."
            )
        if not self.weight[start].any() or not self.weight[end].any() or (start & end).any():
            raise InputError(
                "start and end must each hold some frames, and share none. Choose ends further "
                "apart."
            )
        if isinstance(steps, Predicted):
            values = committors(steps, np.c_[start, end])[:, 1]
            chance = np.where(start | end, end, steps.basis @ values).clip(0, 1)
            seen = slice(steps.slopes.shape[0])
            activity = np.bincount(steps.origin[seen], (steps.slopes @ values) ** 2, frames)
            return Committor(chance, values, activity)
        chance = _between(steps, start, end)
        ends = steps.origin, steps.origin + steps.lag
        squares = np.tile((chance[ends[1]] - chance[ends[0]]) ** 2, 2)
        activity = np.bincount(np.concatenate(ends), squares, frames)
        mass = products(steps.basis, np.ones(frames))
        ridge = 1e-3 * np.diag(mass.diagonal() + 1)  # pulls each value to the mean of its cell
        means = steps.basis.T @ chance / mass.sum(0).clip(min=1e-300)
        values = np.linalg.solve(mass + ridge, steps.basis.T @ chance + ridge @ means)
        return Committor(chance, values, activity)


def _between(steps: Dynamics, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """With the basis cut off at the two ends, so that they may have any shape."""
    free, first, second = steps.basis.copy(), steps.origin, steps.origin + steps.lag
    free.data *= np.repeat(~start & ~end, np.diff(free.indptr))
    stiffness = replace(steps, basis=free).matrices[1]
    jump = steps.flux * (end[second].astype(float) - end[first])
    pull = free.T @ (np.bincount(second, jump, len(end)) - np.bincount(first, jump, len(end)))
    # A cell that no step links to either end gets the undecided value, one half.
    ridge = 1e-6 * stiffness.diagonal().max() + 1e-18
    values = np.linalg.solve(stiffness + ridge * np.eye(len(stiffness)), ridge / 2 - pull)
    return np.where(start | end, end, steps.basis @ values).clip(0, 1)
