"""How functions of the cells change in time: measured on pairs of frames, or predicted by Γ.

Both give the equilibrium weights and a Dirichlet form, E(f, f) = Σ flux · (Δf)² over some steps.
Slow processes, committors, rates and channels need nothing else.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from pyg_diffgeo.kinetics.cells import Cells, Linear, own_cell, products
from pyg_diffgeo.kinetics.resampling import Blocks

_LEAST_BLOCKS, _MOST_BLOCKS, _LAGS_PER_BLOCK = 8, 100, 50
_CONNECTED = 0.5  # share of the frames that must lead to each other for steps to correct weights
_LEFT_BEHIND = 1e-3  # the weight of frames that the runs left and never came back to


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The ``basis`` ``[n, L]`` and ``weight`` of the frames, and steps from the frames ``origin``.

    A step lasts ``lag``, in frames if it was measured and in Γ's unit of time if it is predicted.
    """

    basis: sparse.csr_matrix
    weight: np.ndarray
    origin: np.ndarray
    flux: np.ndarray
    lag: int

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Δf in each step, for the functions with the coefficients ``values`` ``[L, r]``."""
        raise NotImplementedError

    @property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """E[χχᵀ] and E(χ, χ)."""
        raise NotImplementedError

    def times(self, rates: np.ndarray) -> np.ndarray:
        """Timescales, from E(f, f) / Var f."""
        raise NotImplementedError

    def exchange(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays whose outer products sum to −E(f, h), with the direction of time kept."""
        raise NotImplementedError

    @property
    def blocks(self) -> Blocks:
        return Blocks(len(self.weight))


@dataclass(frozen=True, eq=False)
class Measured(Dynamics):
    """From pairs of frames. Runs may start anywhere: the weights make the steps stationary."""

    @classmethod
    def of(
        cls, basis: sparse.csr_matrix, run: np.ndarray, lag: int, weight: np.ndarray | None = None
    ) -> Measured:
        """``run`` numbers each frame's run. Without a ``weight``, it is found from the steps."""
        first = np.flatnonzero(run[:-lag] == run[lag:])
        weight = _equilibrium(basis, first, lag) if weight is None else weight
        return cls(basis, weight, first, weight[first] / weight[first].sum() / 2, lag)

    def changes(self, values: np.ndarray) -> np.ndarray:
        functions = self.basis @ values
        return functions[self.origin + self.lag] - functions[self.origin]

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        ends, frames = (self.origin, self.origin + self.lag), len(self.weight)
        same = products(
            self.basis, np.bincount(np.concatenate(ends), np.tile(self.flux, 2), frames)
        )
        later = products(self.basis, self.flux, *ends)
        return same, same - later - later.T

    def times(self, rates: np.ndarray) -> np.ndarray:
        return -self.lag / np.log((1 - rates).clip(1e-300, 1 - 1e-15))

    def exchange(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 2 * self.flux[:, None] * (self.basis @ values)[self.origin], self.changes(values)

    @property
    def blocks(self) -> Blocks:
        """Short ones will do: the surprises of a Markov process's steps are uncorrelated."""
        fitting = len(self.origin) // (_LAGS_PER_BLOCK * self.lag)
        return Blocks(len(self.weight), int(np.clip(fitting, _LEAST_BLOCKS, _MOST_BLOCKS)))


@dataclass(frozen=True)
class Diffusion:
    """Γ ``[s, m, m]`` of the reduced coordinates at the frames ``rows``, which stand for ``share``.

    Frames that may have gone unseen add ‖``unseen`` v‖² to the energy of the coefficients v.
    """

    rows: np.ndarray
    share: np.ndarray
    gamma: np.ndarray
    unseen: np.ndarray

    def faster(self, factor: float) -> Diffusion:
        return replace(self, gamma=factor * self.gamma, unseen=factor**0.5 * self.unseen)


@dataclass(frozen=True, eq=False)
class Predicted(Dynamics):
    """E(f, f) is the mean of ∇f·Γ∇f: each frame steps along Γ's axes. Unseen steps come last."""

    slopes: sparse.csr_matrix
    unseen: np.ndarray

    @classmethod
    def of(
        cls, functions: Cells | Linear, reduced: np.ndarray, weight: np.ndarray, known: Diffusion
    ) -> Predicted:
        values, axes = np.linalg.eigh(known.gamma)
        steps = values.clip(min=0)[..., None] ** 0.5 * axes.mT
        rows, flux = (np.repeat(part, values.shape[1]) for part in (known.rows, known.share))
        anywhere = np.linspace(0, len(weight) - 1, len(known.unseen)).astype(int)
        origin, flux = np.r_[rows, anywhere], np.r_[flux, np.ones(len(anywhere))]
        slopes = functions.slopes(reduced[known.rows], steps)
        return cls(functions.weights(reduced), weight, origin, flux, 1, slopes, known.unseen)

    def changes(self, values: np.ndarray) -> np.ndarray:
        return np.vstack([self.slopes @ values, self.unseen @ values])

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        seen = products(self.slopes, self.flux[: self.slopes.shape[0]])
        return products(self.basis, self.weight), seen + self.unseen.T @ self.unseen

    def times(self, rates: np.ndarray) -> np.ndarray:
        return 1 / rates.clip(min=1e-300)

    def exchange(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes = self.changes(values)
        return -self.flux[:, None] * changes, changes


def stationary(flux: np.ndarray) -> np.ndarray:
    """Factors for the rows of ``flux`` ``[..., k, k]`` that make as much enter each as leaves."""
    balance = (flux - flux.sum(-1, keepdims=True) * np.eye(flux.shape[-1])).mT
    balance = balance / np.abs(balance).max((-2, -1), keepdims=True).clip(min=1e-300)
    balance[..., -1, :] = 1
    return np.linalg.solve(balance, np.eye(flux.shape[-1])[-1])


def _equilibrium(basis: sparse.csr_matrix, first: np.ndarray, lag: int) -> np.ndarray:
    """Weights by cell under which the counted steps leave the distribution as it is."""
    cell, count = own_cell(basis), basis.shape[1]
    counts = np.bincount(cell[first] * count + cell[first + lag], minlength=count**2)
    counts, sizes = counts.reshape(count, count).astype(float), np.bincount(cell, minlength=count)
    group = connected_components(counts, connection="strong")[1]
    main, factor = np.flatnonzero(group == np.bincount(group, sizes).argmax()), np.ones(count)
    if sizes[main].sum() > _CONNECTED * len(cell):
        factor[breadth_first_order(counts.T, main[0], return_predecessors=False)] = _LEFT_BEHIND
        found = stationary(counts[np.ix_(main, main)])
        factor[main] = found * sizes[main].sum() / (found @ sizes[main])
    return factor[cell] / (factor @ sizes)


def committors(dynamics: Dynamics, cores: np.ndarray) -> np.ndarray:
    """Coefficients ``[L, k]`` of the steadiest functions with mean 1 on one core and 0 on the rest.

    ``cores`` ``[n, k]`` are masks of the frames. The functions sum to 1.
    """
    mass, stiffness = dynamics.matrices
    means = dynamics.basis.T @ (cores * dynamics.weight[:, None])
    means = means / means.sum(0)
    # The ridge settles cells that no step reaches. The last term, which the means fix, gives the
    # constant function a cost.
    ridge = 1e-9 * np.diag(stiffness.diagonal() + mass.diagonal() * stiffness.trace() + 1e-12)
    total = means.sum(1)
    pull = linalg.solve(
        stiffness + ridge + stiffness.trace() * np.outer(total, total), means, assume_a="sym"
    )
    return pull @ np.linalg.pinv(means.T @ pull)
