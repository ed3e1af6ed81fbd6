"""The multistate Bennett acceptance ratio (MBAR), which joins runs that had different biases.

With u_k(x) the bias of window k in kT, and N_k its number of frames, a frame's unbiased weight is

    w(x) = 1 / Σ_k N_k exp(f_k − u_k(x)),

and the free energies f solve exp(−f_k) = Σ_n w(x_n) exp(−u_k(x_n)). See Shirts and Chodera,
J. Chem. Phys. 129, 124105 (2008).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.special import logsumexp

from pyg_diffgeo.series.resampling import RESAMPLES, WindowBlocks
from pyg_diffgeo.series.spacing import spaced

BLOCKS_PER_WINDOW = 10  # few, so that each outlasts the memory of its run
_FIRST_FRAMES = 200  # of each window give a start from which a few steps on all frames will do
_CHUNK_ENTRIES = 2**20
_GRADIENT = 1e-9  # the share of all frames by which a window's count may be off

Biases = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Mbar:
    """The solution of MBAR's equations.

    Attributes:
        biases: gives the bias in kT of every window at some frames, ``[rows] -> [rows, windows]``.
        window: the window in which each frame was sampled. Within one, frames are in time order.
        free_energy: f of each window in kT, with 0 for the first.
    """

    biases: Biases
    window: np.ndarray
    free_energy: np.ndarray

    @classmethod
    def solve(cls, biases: Biases, window: np.ndarray) -> Mbar:
        """By Newton's method, on the convex function whose gradient the equations set to zero."""
        members = [np.flatnonzero(window == number) for number in range(window.max() + 1)]
        few = np.concatenate([rows[spaced(len(rows), _FIRST_FRAMES)] for rows in members])
        start = _minimum(lambda rows: biases(few[rows]), window[few], np.zeros(len(members)))
        return cls(biases, window, _minimum(biases, window, start))

    @functools.cached_property
    def log_weights(self) -> np.ndarray:
        """log w of each frame."""
        return -np.concatenate([log_mixture for _, log_mixture, _ in self._posteriors()])

    @functools.cached_property
    def shared_frames(self) -> np.ndarray:
        """Σ_n P(i | x_n) P(j | x_n), ``[windows, windows]``: the frames that two have in common.

        P(k | x) is the chance that a frame at x came from window k. Each row sums to its window's
        frames; divided by those, this is MBAR's overlap matrix.
        """
        return np.sum([chance.T @ chance for _, _, chance in self._posteriors()], 0)

    def resampled(self, seed: int) -> tuple[WindowBlocks, np.ndarray]:
        """Blocks that carry MBAR's own error, and resamples of f ``[1 + resamples, windows]``.

        Each window's blocks get random weights, and f follows them to first order.
        """
        block = _blocks_in_time(self.window)
        block_window = np.arange(block.max() + 1) // BLOCKS_PER_WINDOW
        sizes = np.bincount(block)
        # This shape makes the variance of a weighted mean that of the mean, with no bias.
        shape = 1 - 2 / BLOCKS_PER_WINDOW
        draws = np.random.default_rng(seed).gamma(shape, size=(RESAMPLES, len(sizes)))
        own = np.eye(len(self.free_energy))[block_window]
        draws /= ((draws * sizes) @ own / (sizes @ own))[:, block_window]

        # The equations say that each window expects as many frames as it has.
        surplus = self._block_sums(block, np.ones(len(block))) - sizes[:, None] * own
        hessian = np.diag(self.shared_frames.sum(1)) - self.shared_frames
        shifts = -(draws - 1) @ surplus @ np.linalg.pinv(hessian, hermitian=True)

        top = np.full(len(sizes), -np.inf)
        np.maximum.at(top, block, self.log_weights)
        chance = self._block_sums(block, np.exp(self.log_weights - top[block]))
        chance /= chance.sum(1, keepdims=True).clip(min=1e-300)
        factors = draws * np.exp(-shifts @ chance.T)
        energies = self.free_energy + np.vstack([np.zeros(len(hessian)), shifts - shifts[:, :1]])
        return WindowBlocks(len(block), len(sizes), block=block, factors=factors), energies

    def _posteriors(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return _posteriors(self.biases, np.bincount(self.window), self.free_energy)

    def _block_sums(self, block: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Σ weight · P(k | x) over each block, ``[blocks, windows]``."""
        membership = sparse.csc_matrix((weight, (block, np.arange(len(block)))))
        return np.sum([membership[:, rows] @ chance for rows, _, chance in self._posteriors()], 0)


def _posteriors(
    biases: Biases, counts: np.ndarray, free_energy: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each chunk of frames: their rows, −log w, and P(k | x) ``[rows, windows]``."""
    chunks = 1 + counts.sum() * len(counts) // _CHUNK_ENTRIES
    for rows in np.array_split(np.arange(counts.sum()), chunks):
        exponents = np.log(counts) + free_energy - biases(rows)
        log_mixture = logsumexp(exponents, 1)
        yield rows, log_mixture, np.exp(exponents - log_mixture[:, None])


def _minimum(biases: Biases, window: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The f with f₀ = 0 that minimises (Σ_n −log w(x_n) − Σ_k N_k f_k) / N."""
    counts = np.bincount(window)

    @functools.lru_cache(maxsize=1)
    def expansion(others: tuple[float, ...]) -> tuple[float, np.ndarray, np.ndarray]:
        free_energy = np.array([0, *others])
        value = -counts @ free_energy
        shared = np.zeros((len(counts), len(counts)))
        for _, log_mixture, chance in _posteriors(biases, counts, free_energy):
            value += log_mixture.sum()
            shared += chance.T @ chance
        gradient = shared.sum(1) - counts
        hessian = np.diag(shared.sum(1)) - shared
        return value / len(window), gradient[1:] / len(window), hessian[1:, 1:] / len(window)

    result = optimize.minimize(
        lambda others: expansion(tuple(others))[:2],
        start[1:],
        jac=True,
        hess=lambda others: expansion(tuple(others))[2],
        method="trust-exact",
        options={"gtol": _GRADIENT},
    )
    return np.r_[0, result.x]


def _blocks_in_time(window: np.ndarray) -> np.ndarray:
    """Each frame's block. Window k has the blocks from ``k * BLOCKS_PER_WINDOW`` on."""
    block = np.empty(len(window), int)
    for number in range(window.max() + 1):
        rows = np.flatnonzero(window == number)
        within = np.arange(len(rows)) * BLOCKS_PER_WINDOW // len(rows)
        block[rows] = number * BLOCKS_PER_WINDOW + within
    return block
