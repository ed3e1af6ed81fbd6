"""How far timescales can be trusted: intervals, frames at barriers, and Chapman–Kolmogorov."""

import functools
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured, Predicted
from pyg_diffgeo.kinetics.processes import Processes
from pyg_diffgeo.kinetics.resampling import interval

FEW_FRAMES = 10  # at a barrier; with fewer, its density is known only from above
_GAP = 0.1  # of a chance; a smaller one passes the Chapman–Kolmogorov test, however certain it is


@dataclass(frozen=True)
class MarkovCheck:
    """For each state, the chance of being in it again after these times."""

    lag_frames: list[int]
    predicted: list[list[float]]
    counted: list[list[float]]
    largest_gap: float
    counted_intervals: list[list[list[float]]]
    passed: list[bool]


def timescale_intervals(found: Processes, seed: int) -> np.ndarray:
    """Of the supported ones, ``[r, 2]``. The functions stay fixed, being stationary points."""
    dynamics, modes = found.dynamics, found.modes[:, : found.supported]
    values, resampled = dynamics.basis @ modes, functools.partial(dynamics.blocks.sums, seed=seed)
    if not found.supported:
        return np.zeros((0, 2))
    left, change = dynamics.exchange(modes)
    energy = -resampled(dynamics.origin, left * change)
    rows, weight = np.arange(len(values)), dynamics.weight[:, None]
    total, mean, square = (
        resampled(rows, x) for x in (weight, weight * values, weight * values**2)
    )
    if isinstance(dynamics, Measured):  # the slope of Δf against f, whatever the starts were
        energy += mean / total * resampled(dynamics.origin, 2 * dynamics.flux[:, None] * change)
    rates = energy / (square - mean**2 / total)
    return interval(dynamics.times(found.rates[: found.supported] * rates / rates[0]))


def barrier_frames(dynamics: Predicted, values: np.ndarray) -> np.ndarray:
    """How many real frames carry each function's energy, in effect."""
    energy = dynamics.flux[:, None] * dynamics.changes(values) ** 2
    real = energy[: dynamics.slopes.shape[0]]
    by_frame = np.stack([np.bincount(dynamics.origin[: len(real)], e) for e in real.T], 1)
    effective = by_frame.sum(0) ** 2 / (by_frame**2).sum(0).clip(min=1e-300)
    return effective * (real.sum(0) / energy.sum(0).clip(min=1e-300)) ** 2


def chapman_kolmogorov(
    dynamics: Dynamics, values: np.ndarray, run: np.ndarray, slowest: float, seed: int
) -> MarkovCheck:
    """For the states' committors, which have the coefficients ``values``."""
    reach = min(2 * slowest, np.bincount(run).max() / 4) / dynamics.lag
    multiples = np.unique(np.linspace(1, max(reach, 2), 6).round().astype(int))
    multiples = multiples[multiples * dynamics.lag < np.bincount(run).max()]
    same, stiffness = (values.T @ matrix @ values for matrix in dynamics.matrices)
    step, share = np.linalg.lstsq(same, same - stiffness)[0], dynamics.basis @ values
    predicted, counted = [], []
    for multiple in multiples:
        later = Measured.of(dynamics.basis, run, multiple * dynamics.lag, dynamics.weight)
        x, y = later.flux[:, None] * share[later.origin], share[later.origin + later.lag]
        both, first = (dynamics.blocks.sums(later.origin, terms, seed) for terms in (x * y, x))
        counted.append(both / first)
        ahead = x.T @ share[later.origin] @ np.linalg.matrix_power(step, multiple)
        predicted.append(ahead.diagonal() / first[0])
    model, samples = np.array(predicted).T, np.stack(counted, 2)
    bounds, gaps = interval(samples), np.abs(model - samples[0])
    passed = ((gaps < _GAP) | ((bounds[..., 0] <= model) & (model <= bounds[..., 1]))).all(1)
    lags = (multiples * dynamics.lag).tolist()
    curves = model.tolist(), samples[0].tolist()
    return MarkovCheck(lags, *curves, float(gaps.max()), bounds.tolist(), passed.tolist())
