"""Intervals, by the Bayesian bootstrap of blocks of successive frames."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

RESAMPLES = 400
_SINGLE_EVENT = 0.025  # the lower 95% bound of a rate from one event, as a share of its estimate
_BLOCKS = 30  # few, since the frames of a biased run stay alike for long


@dataclass(frozen=True, eq=False)
class Blocks:
    """A number of ``frames``, cut into ``count`` blocks of equal length."""

    frames: int
    count: int = _BLOCKS

    def sums(self, rows: np.ndarray, terms: np.ndarray, seed: int) -> np.ndarray:
        """Sums ``[1 + resamples, r]`` of ``terms`` ``[s, r]``, which belong to the frames ``rows``.

        The first is the plain sum. Each of the others gives the blocks random weights, which are
        the same in every call with one seed. No block is ever left out.
        """
        membership = (np.ones(len(rows)), self._block_of(rows), np.arange(len(rows) + 1))
        totals = sparse.csc_matrix(membership, (self.count, len(rows))) @ terms
        return np.vstack([np.ones(self.count), self._draws(seed)]) @ totals

    def shares(self, rows: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """The same sums, divided by their total over the columns."""
        totals = self.sums(rows, weights, seed)
        return totals / totals.sum(1, keepdims=True)

    def _block_of(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.count // self.frames

    def _draws(self, seed: int) -> np.ndarray:
        """The weight of each block in each resample, ``[resamples, count]``."""
        draws = np.random.default_rng(seed).exponential(size=(RESAMPLES, self.count))
        return draws / draws.mean(1, keepdims=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowBlocks(Blocks):
    """Blocks of umbrella windows. A resample also changes how the windows are joined.

    Attributes:
        block: that of each frame.
        factors: by which each resample multiplies the weights in each block,
            ``[resamples, count]``. They are drawn once, so a seed does not change them.
    """

    block: np.ndarray
    factors: np.ndarray

    def take(self, rows: np.ndarray) -> WindowBlocks:
        """The blocks of these frames, in this order."""
        return replace(self, frames=len(rows), block=self.block[rows])

    def normalized(self, weight: np.ndarray) -> WindowBlocks:
        """With factors that keep the sum of the frames' ``weight``."""
        totals = self.factors @ np.bincount(self.block, weight, self.count) / weight.sum()
        return replace(self, factors=self.factors / totals[:, None])

    def histograms(self, place: np.ndarray, weight: np.ndarray, bins: int) -> np.ndarray:
        """The weight in each bin, ``[1 + resamples, bins]``. ``place`` is each frame's bin."""
        totals = np.bincount(self.block * bins + place, weight, self.count * bins)
        return np.vstack([np.ones(self.count), self.factors]) @ totals.reshape(self.count, bins)

    def _block_of(self, rows: np.ndarray) -> np.ndarray:
        return self.block[rows]

    def _draws(self, seed: int) -> np.ndarray:
        return self.factors


def with_event_noise(rates: np.ndarray, events: np.ndarray, seed: int) -> np.ndarray:
    """Resampled ``rates`` ``[1 + resamples, r, ...]``, given that they rest on ``events`` ``[r]``.

    A rate from n events has a relative variance of 1/n. Resampling shows only the share 1 − 1/n of
    it, and so nothing for a single event. Gamma variables supply the missing 1/n². No resample
    falls below what a single event allows, as one may whose blocks part an entry from its exit.
    """
    shape = np.maximum(events, 1.0) ** 2
    draws = np.random.default_rng([seed, 1]).gamma(shape, 1 / shape, (RESAMPLES, len(shape)))
    factors = np.vstack([np.ones(len(shape)), draws])
    noisy = rates * np.expand_dims(factors, tuple(range(2, rates.ndim)))
    return np.maximum(noisy, np.minimum(_SINGLE_EVENT * rates[0], rates[0]))


def resampled_counts(counts: np.ndarray, seed: int) -> np.ndarray:
    """Counts of independent events, and draws from their posterior, ``[1 + resamples, ...]``."""
    draws = np.random.default_rng([seed, 2]).gamma(counts, size=(RESAMPLES, *counts.shape))
    return np.concatenate([counts[None], draws])


def interval(samples: np.ndarray) -> np.ndarray:
    """95% intervals ``[..., 2]`` from an estimate and its resamples ``[1 + resamples, ...]``."""
    low, high = np.quantile(samples[1:], [0.025, 0.975], axis=0)
    return np.stack([np.minimum(low, samples[0]), np.maximum(high, samples[0])], -1)
