"""How far timescales can be trusted: their intervals, and the Chapman–Kolmogorov check."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.kinetics.processes import Processes, lagged
from pyg_diffgeo.series.frames import Frames

_BLOCKS, _RESAMPLES = 24, 200


@dataclass(frozen=True)
class Timescales:
    """The supported ones at one lag, and how often each process was crossed."""

    lag_frames: int
    timescales_frames: list[float]
    intervals_frames: list[list[float]]
    transitions: list[int]


@dataclass(frozen=True)
class MarkovCheck:
    """The chance of being in each soft state again after these times."""

    lag_frames: list[int]
    predicted: list[list[float]]
    counted: list[list[float]]
    largest_gap: float


def timescales(basis: sparse.csr_matrix, frames: Frames, found: Processes, seed: int) -> Timescales:
    """With 95% intervals, by resampling blocks of time."""
    x, y = ((basis @ found.modes)[ends] for ends in lagged(frames, found.lag))
    slowest = np.nan_to_num(found.timescales).max(initial=1.0)
    blocks = int(np.clip(len(x) / (4 * slowest), 4, _BLOCKS))
    terms = np.stack([np.ones_like(x), (x + y) / 2, (x * x + y * y) / 2, x * y], 1)
    sums = np.add.reduceat(terms, np.arange(blocks) * len(x) // blocks)
    totals = sums[np.random.default_rng(seed).integers(blocks, size=(_RESAMPLES, blocks))].sum(1)
    mean, square, product = (totals[:, 1:] / totals[:, :1]).transpose(1, 0, 2)
    correlation = (product - mean**2) / (square - mean**2).clip(min=1e-300)
    times = -found.lag / np.log(correlation.clip(1e-300, 1 - 1e-15))
    known = np.isfinite(found.timescales)
    parts = found.timescales[known], np.quantile(times, [0.025, 0.975], axis=0).T[known]
    return Timescales(found.lag, parts[0].tolist(), parts[1].tolist(), found.transitions.tolist())


def chapman_kolmogorov(
    basis: sparse.csr_matrix, frames: Frames, found: Processes, mixing: np.ndarray
) -> MarkovCheck:
    rank = len(mixing) - 1
    membership = mixing[0] + basis @ found.modes[:, :rank] @ mixing[1:]
    least, span = membership.min(0), np.ptp(membership, axis=0)  # into [0, 1], by a linear map
    membership = (membership - least) / span
    mixing = np.vstack([mixing[0] - least, mixing[1:]]) / span
    reach = min(2 * found.timescales[0], max(map(len, frames.runs)) / 4) / found.lag
    multiples = np.unique(np.linspace(1, max(reach, 2), 6).round().astype(int))
    predicted, counted = [], []
    for multiple in multiples:
        x, y = (membership[ends] for ends in lagged(frames, multiple * found.lag))
        decay = np.r_[1, found.correlations[:rank] ** multiple]
        predicted.append(decay @ mixing**2 / mixing[0])
        counted.append(2 * (x * y).sum(0) / (x + y).sum(0))
    a, b = np.array(predicted).T, np.array(counted).T
    lags = (multiples * found.lag).tolist()
    return MarkovCheck(lags, a.tolist(), b.tolist(), float(np.abs(a - b).max()))
