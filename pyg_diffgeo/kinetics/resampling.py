"""Intervals, by the Bayesian bootstrap of blocks of successive frames."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_RESAMPLES = 400
_BLOCKS = 30  # few, since the frames of a biased run stay alike for long


@dataclass(frozen=True)
class Blocks:
    """So many ``frames``, in ``count`` blocks."""

    frames: int
    count: int = _BLOCKS

    def sums(self, rows: np.ndarray, terms: np.ndarray, seed: int) -> np.ndarray:
        """Of ``terms`` ``[s, r]`` that belong to the frames ``rows``: as they are, then resampled.

        One seed gives the blocks the same weights in every call. None is ever left out.
        """
        block, each = rows * self.count // self.frames, np.arange(len(rows) + 1)
        totals = (
            sparse.csc_matrix((np.ones(len(rows)), block, each), (self.count, len(rows))) @ terms
        )
        draws = np.random.default_rng(seed).exponential(size=(_RESAMPLES, self.count))
        return np.vstack([np.ones(self.count), draws / draws.mean(1, keepdims=True)]) @ totals

    def shares(self, rows: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """The same, divided by their total over the columns."""
        totals = self.sums(rows, weights, seed)
        return totals / totals.sum(1, keepdims=True)


def interval(samples: np.ndarray) -> np.ndarray:
    """95% intervals ``[..., 2]`` from an estimate and its resamples ``[R, ...]``."""
    low, high = np.quantile(samples[1:], [0.025, 0.975], axis=0)
    return np.stack([np.minimum(low, samples[0]), np.maximum(high, samples[0])], -1)
