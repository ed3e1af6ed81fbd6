"""How the basis functions change in time: measured on pairs of frames, or predicted by Γ.

Both give the equilibrium weights and a Dirichlet form, E(f, f) = Σ flux · (Δf)² over some steps.
Timescales, committors, rates and channels need nothing else.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from pyg_diffgeo.kinetics.basis import (
    LinearBasis,
    Microstates,
    discretized,
    products,
    sample_weights,
)
from pyg_diffgeo.series.resampling import Blocks
from pyg_diffgeo.series.runs import Runs

# The blocks of time in the bootstrap of measured dynamics.
_LEAST_BLOCKS = 8
_MOST_BLOCKS = 100
_LAGS_PER_BLOCK = 50

_CONNECTED_SHARE = 0.5  # of the frames must be strongly connected for the counts to correct weights
_TRANSIENT_WEIGHT = 1e-3  # the relative weight of frames that the runs left and never came back to


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Frames and the steps from them: the interface of ``Measured`` and ``Predicted``.

    Attributes:
        basis: the basis functions at the frames, ``[n, L]``.
        weight: each frame's equilibrium weight.
        origin: the frame at which each step starts.
        flux: each step's weight in the Dirichlet form.
        lag: the length of a step: in frames if measured, and in Γ's unit of time if predicted.
    """

    basis: sparse.csr_matrix
    weight: np.ndarray
    origin: np.ndarray
    flux: np.ndarray
    lag: int

    def changes(self, coefficients: np.ndarray) -> np.ndarray:
        """Δf in each step, for the functions with these coefficients ``[L, r]``."""
        raise NotImplementedError

    @property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The mass matrix E[χχᵀ] and the stiffness matrix E(χ, χ) of the basis χ."""
        raise NotImplementedError

    def timescales(self, rates: np.ndarray) -> np.ndarray:
        """Implied timescales, from the Rayleigh quotients E(f, f) / Var f."""
        raise NotImplementedError

    def exchange(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays ``[steps, r]`` whose rows' outer products sum to −E(f, h) ``[r, r]``.

        f and h are the functions with these coefficients. The second array is Δh. For measured
        steps the sum keeps the direction of time, and so need not be symmetric.
        """
        raise NotImplementedError

    @property
    def blocks(self) -> Blocks:
        """The blocks of time that are resampled."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Measured(Dynamics):
    """Dynamics that are measured on pairs of frames ``lag`` apart within a run."""

    @classmethod
    def of(cls, basis: sparse.csr_matrix, runs: Runs, lag: int, weight: np.ndarray) -> Measured:
        """The pairs that start in a microstate share its weight, however few they are."""
        first = runs.pairs(lag)
        flux = sample_weights(discretized(basis), weight, first)
        return cls(basis, weight, origin=first, flux=flux / (2 * flux.sum()), lag=lag)

    def changes(self, coefficients: np.ndarray) -> np.ndarray:
        functions = self.basis @ coefficients
        return functions[self.origin + self.lag] - functions[self.origin]

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        ends = self.origin, self.origin + self.lag
        at_ends = np.bincount(np.concatenate(ends), np.tile(self.flux, 2), len(self.weight))
        mass = products(self.basis, at_ends)
        lagged = products(self.basis, self.flux, *ends)
        return mass, mass - lagged - lagged.T

    def timescales(self, rates: np.ndarray) -> np.ndarray:
        return -self.lag / np.log((1 - rates).clip(1e-300, 1 - 1e-15))

    def exchange(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        functions = self.basis @ coefficients
        starts = functions[self.origin]
        return 2 * self.flux[:, None] * starts, functions[self.origin + self.lag] - starts

    @property
    def blocks(self) -> Blocks:
        """Short blocks will do, since the innovations of a Markov process are uncorrelated."""
        count = len(self.origin) // (_LAGS_PER_BLOCK * self.lag)
        return Blocks(len(self.weight), int(np.clip(count, _LEAST_BLOCKS, _MOST_BLOCKS)))


@dataclass(frozen=True)
class Diffusion:
    """Γ of the reduced coordinates at a sample of frames.

    Attributes:
        rows: the frames.
        share: the weight that each stands for.
        gamma: ``[rows, m, m]``.
        unseen: frames that may have gone unseen add ‖``unseen`` v‖² to the energy E(v, v).
    """

    rows: np.ndarray
    share: np.ndarray
    gamma: np.ndarray
    unseen: np.ndarray

    def faster(self, factor: float) -> Diffusion:
        """The same diffusion with all rates multiplied by ``factor``."""
        return replace(self, gamma=factor * self.gamma, unseen=factor**0.5 * self.unseen)


@dataclass(frozen=True, eq=False)
class Predicted(Dynamics):
    """Dynamics that Γ predicts, for which E(f, f) is the mean of ∇f·Γ∇f.

    Each sampled frame takes one step along each of Γ's axes. The steps of unseen frames come last.

    Attributes:
        slopes: the change of the basis functions in each step of a real frame, ``[steps, L]``.
        unseen: the same for the unseen frames, as in ``Diffusion``.
        frame_blocks: the blocks of time that are resampled.
    """

    slopes: sparse.csr_matrix
    unseen: np.ndarray
    frame_blocks: Blocks

    @classmethod
    def of(
        cls,
        functions: Microstates | LinearBasis,
        reduced: np.ndarray,
        weight: np.ndarray,
        diffusion: Diffusion,
        blocks: Blocks,
    ) -> Predicted:
        values, axes = np.linalg.eigh(diffusion.gamma)
        steps = values.clip(min=0)[..., None] ** 0.5 * axes.mT
        # Unseen steps start at no real frame, so they are spread evenly over the blocks.
        unseen_origins = np.linspace(0, len(weight) - 1, len(diffusion.unseen)).astype(int)
        return cls(
            basis=functions.values(reduced),
            weight=weight,
            origin=np.r_[np.repeat(diffusion.rows, values.shape[1]), unseen_origins],
            flux=np.r_[np.repeat(diffusion.share, values.shape[1]), np.ones(len(unseen_origins))],
            lag=1,
            slopes=functions.slopes(reduced[diffusion.rows], steps),
            unseen=diffusion.unseen,
            frame_blocks=blocks,
        )

    @property
    def blocks(self) -> Blocks:
        return self.frame_blocks

    def changes(self, coefficients: np.ndarray) -> np.ndarray:
        return np.vstack([self.slopes @ coefficients, self.unseen @ coefficients])

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        seen = products(self.slopes, self.flux[: self.slopes.shape[0]])
        return products(self.basis, self.weight), seen + self.unseen.T @ self.unseen

    def timescales(self, rates: np.ndarray) -> np.ndarray:
        return 1 / rates.clip(min=1e-300)

    def exchange(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes = self.changes(coefficients)
        return -self.flux[:, None] * changes, changes

    def barrier_frames(self, coefficients: np.ndarray) -> np.ndarray:
        """The effective number of real frames that carry each function's energy."""
        energy = self.flux[:, None] * self.changes(coefficients) ** 2
        real = energy[: self.slopes.shape[0]]
        by_frame = np.stack([np.bincount(self.origin[: len(real)], part) for part in real.T], 1)
        effective_frames = by_frame.sum(0) ** 2 / (by_frame**2).sum(0).clip(min=1e-300)
        real_share = real.sum(0) / energy.sum(0).clip(min=1e-300)
        return effective_frames * real_share**2


def stationary_factors(flux: np.ndarray) -> np.ndarray:
    """Factors for the rows of ``flux`` ``[..., k, k]`` that make as much enter each as leaves."""
    identity = np.eye(flux.shape[-1])
    balance = (flux - flux.sum(-1, keepdims=True) * identity).mT
    balance = balance / np.abs(balance).max((-2, -1), keepdims=True).clip(min=1e-300)
    balance[..., -1, :] = 1  # one equation is redundant, and makes the factors sum to 1 instead
    return np.linalg.solve(balance, identity[-1])


def equal_weights(runs: Runs, lag: int) -> np.ndarray:
    """The same weight for all frames that count at this lag, and none for the others."""
    counted = runs.counted(lag)
    return counted / counted.sum()


def equilibrium_weights(
    microstate: np.ndarray, runs: Runs, lag: int, connected_set: np.ndarray | None = None
) -> np.ndarray:
    """Weights of the frames that make the counted steps stationary, wherever the runs started.

    ``connected_set`` numbers sets of frames between which no equilibrium was seen. Each of them
    keeps its share of the frames.
    """
    counted = runs.counted(lag)
    first = runs.pairs(lag)
    labels = np.zeros(len(runs), int) if connected_set is None else connected_set
    count = microstate.max() + 1
    weight = np.zeros(len(runs))
    for label in np.unique(labels[counted]):
        inside = counted & (labels == label)
        starts = first[inside[first] & inside[first + lag]]
        entries = microstate[starts] * count + microstate[starts + lag]
        count_matrix = np.bincount(entries, minlength=count**2).reshape(count, count)
        sizes = np.bincount(microstate[inside], minlength=count)
        factors = _microstate_factors(count_matrix.astype(float), sizes)
        weight[inside] = factors[microstate[inside]] * sizes.sum() / (factors @ sizes)
    return weight / weight.sum()


def _microstate_factors(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The stationary probability of each microstate, over its share of the frames.

    It is estimated in the largest strongly connected set of the count matrix. Microstates that only
    lead into that set are transient, and all others keep the factor 1.
    """
    factors = np.ones(len(sizes))
    component = connected_components(counts, connection="strong")[1]
    main = np.flatnonzero(component == np.bincount(component, sizes).argmax())
    within = counts[np.ix_(main, main)]
    if sizes[main].sum() > _CONNECTED_SHARE * sizes.sum() and within.any():
        leading_to_main = breadth_first_order(counts.T, main[0], return_predecessors=False)
        factors[leading_to_main] = _TRANSIENT_WEIGHT
        probability = stationary_factors(within) * within.sum(1)
        factors[main] = probability / probability.sum() * sizes[main].sum() / sizes[main]
    return factors
