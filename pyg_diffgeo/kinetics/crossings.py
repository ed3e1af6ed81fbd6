"""How often a slow function goes from one side to the other, and where a rare one strays."""

from dataclasses import dataclass

import numpy as np

LEAST_TRANSITIONS = 6
FEW_TRANSITIONS = 20  # a rate from fewer is uncertain by more than 40%
_RARE = 0.1  # a process with fewer frames than this on one side is an excursion if seldom seen
_BINS = 256
_CORE = 0.2  # a core starts this far in from the mean of its side, as a share of the gap


@dataclass(frozen=True)
class Crossings:
    """Their ``count`` within runs, and the share of the frames on the smaller side."""

    count: int
    minority: float

    @property
    def is_excursion(self) -> bool:
        return self.minority < _RARE and self.count < LEAST_TRANSITIONS


def peaks(function: np.ndarray) -> np.ndarray:
    """The two values between which a centred function mostly moves, the lower first.

    A side of few frames lies where half of its variance does. If both sides are so, then the
    function also mixes in another rare state, and the bulk stands in for the lesser side.
    """
    reach = max(function.max(), -function.min(), 1e-300)
    counts = np.bincount(
        ((function + reach) * (_BINS / reach)).astype(np.intp), minlength=2 * _BINS + 1
    )
    levels = (np.arange(_BINS + 1) + 0.5) * reach / _BINS
    found, masses, rare = np.zeros(2), np.zeros(2), np.zeros(2, bool)
    for side, count in enumerate((np.r_[counts[:_BINS][::-1], 0], counts[_BINS:])):
        mass = np.cumsum(count * levels**2)
        found[side], masses[side] = levels[np.searchsorted(mass, mass[-1] / 2)], mass[-1]
        rare[side] = count[levels > found[side] / 2].sum() < _RARE * len(function)
        if not rare[side]:
            found[side] = mass[-1] / (count @ levels)
    if rare.any() and (rare[lesser := masses.argmin()] or masses[lesser] < _RARE * masses.sum()):
        found[lesser] = (2 * lesser - 1) * np.median(function[:: 1 + len(function) // 2000])
    return found * [-1, 1]


def sides(function: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the frames at a function's two ends, the heavier first."""
    low, high = peaks(function - function.mean()) + function.mean()
    ends = function < low + _CORE * (high - low), function > high - _CORE * (high - low)
    return ends if weight @ ends[0] >= weight @ ends[1] else ends[::-1]


def crossings(function: np.ndarray, run: np.ndarray, pieced: int = 0) -> Crossings:
    """From one core of a centred function to the other.

    Short runs each show only part of a way across. Given a lag, ``pieced`` adds such parts up: a
    whole crossing has squared steps that sum to the square of the gap.
    """
    low, high = peaks(function)
    above = function > high - _CORE * (high - low)
    inside = np.flatnonzero(above | (function < low + _CORE * (high - low)))
    changes = np.flatnonzero(np.diff(above[inside]))
    side = np.count_nonzero(function > (low + high) / 2) / len(function)
    count = int((run[inside[changes]] == run[inside[changes + 1]]).sum())
    if pieced:
        steps = (function[pieced:] - function[:-pieced])[run[pieced:] == run[:-pieced]]
        count = max(count, int(steps @ steps / pieced / (high - low) ** 2))
    return Crossings(count, min(side, 1 - side))


def visits(function: np.ndarray, run: np.ndarray) -> list[tuple[int, int]]:
    """The first and last row of each stay on a rare function's far side."""
    low, high = peaks(function)
    function, low, high = (function, low, high) if high > -low else (-function, -high, -low)
    away = function > (low + high) / 2
    stay = np.cumsum(function < low + _CORE * (high - low))[away] + run[away]
    rows = np.split(np.flatnonzero(away), np.flatnonzero(np.diff(stay)) + 1)
    return [(int(part[0]), int(part[-1])) for part in rows if len(part)]
