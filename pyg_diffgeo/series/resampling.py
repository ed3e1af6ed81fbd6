"""Confidence intervals by the Bayesian bootstrap of blocks of successive frames.

Resampled quantities have a first axis of length ``1 + resamples``: the estimate itself, and then
its resamples. ``interval`` turns such an array into a 95% interval.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

RESAMPLES = 400
_SINGLE_EVENT = 0.025  # the lower 95% bound of a rate from one event, as a share of its estimate
_BLOCKS = 30  # few, since the frames of a biased run stay alike for long
_INTERVAL_QUANTILES = (0.025, 0.975)
# These are appended to a seed, so that each use of it has random numbers of its own.
_EVENT_NOISE_STREAM = 1
_COUNTS_STREAM = 2


@dataclass(frozen=True, eq=False)
class Blocks:
    """The block bootstrap of a series of ``frames``, cut into ``count`` blocks of equal length."""

    frames: int
    count: int = _BLOCKS

    def sums(self, rows: np.ndarray, terms: np.ndarray, seed: int) -> np.ndarray:
        """Sums ``[1 + resamples, r]`` of ``terms`` ``[s, r]``, which belong to the frames ``rows``.

        The first is the plain sum. Each of the others gives the blocks random weights, which are
        the same in every call with one seed. No block is ever left out.
        """
        column_starts = np.arange(len(rows) + 1)
        entries = (np.ones(len(rows)), self._block_of(rows), column_starts)
        membership = sparse.csc_matrix(entries, (self.count, len(rows)))
        block_sums = membership @ terms
        return np.vstack([np.ones(self.count), self._draws(seed)]) @ block_sums

    def shares(self, rows: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """The ``sums`` of ``weights``, with each resample normalised to a total of 1."""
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
        block: the block of each frame, ``[frames]``.
        factors: by which each resample multiplies the weights in each block,
            ``[resamples, count]``. They are drawn once, so a seed does not change them.
    """

    block: np.ndarray
    factors: np.ndarray

    def take(self, rows: np.ndarray) -> WindowBlocks:
        """The blocks of these frames, in this order."""
        return replace(self, frames=len(rows), block=self.block[rows])

    def normalized(self, weight: np.ndarray) -> WindowBlocks:
        """Rescale the factors so that every resample keeps the sum of the frames' ``weight``."""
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
    """Widen resampled ``rates`` ``[1 + resamples, r, ...]`` that rest on few ``events`` ``[r]``.

    A rate from n events has a relative variance of 1/n. Resampling shows only the share 1 − 1/n of
    it, and so nothing for a single event. Gamma variables supply the missing 1/n². No resample
    falls below what a single event allows, as one may whose blocks part an entry from its exit.
    """
    shape = np.maximum(events, 1.0) ** 2
    rng = np.random.default_rng([seed, _EVENT_NOISE_STREAM])
    draws = rng.gamma(shape, scale=1 / shape, size=(RESAMPLES, len(shape)))
    factors = np.vstack([np.ones(len(shape)), draws])
    noisy = rates * np.expand_dims(factors, tuple(range(2, rates.ndim)))
    estimate = rates[0]
    lower_bound = np.minimum(_SINGLE_EVENT * estimate, estimate)
    return np.maximum(noisy, lower_bound)


def resampled_counts(counts: np.ndarray, seed: int) -> np.ndarray:
    """Counts of independent events, and draws from their posterior, ``[1 + resamples, ...]``."""
    rng = np.random.default_rng([seed, _COUNTS_STREAM])
    draws = rng.gamma(counts, size=(RESAMPLES, *counts.shape))
    return np.concatenate([counts[None], draws])


def interval(samples: np.ndarray) -> np.ndarray:
    """95% intervals ``[..., 2]`` from an estimate and its resamples ``[1 + resamples, ...]``.

    They are percentile intervals, widened where needed to contain the estimate.
    """
    estimate = samples[0]
    low, high = np.quantile(samples[1:], _INTERVAL_QUANTILES, axis=0)
    return np.stack([np.minimum(low, estimate), np.maximum(high, estimate)], -1)
