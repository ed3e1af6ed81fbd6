"""Residence times and on and off rates, from counts of a ligand's passages between milestones.

A milestone is a pose, given by its number from 0, or the solvent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from pyg_diffgeo.series.runs import Runs

FREE = -1  # the milestone of a ligand that is away
BETWEEN = -2  # a frame that is at no milestone
LEAST_EVENTS = 3  # with fewer, a rate's 95% interval spans more than a factor of 15


@dataclass(frozen=True)
class Rate:
    """A rate from ``events`` that were counted in a ``time`` at risk, in ps or in frames.

    Attributes:
        value: events over time; None if there were fewer than three.
        interval: the 95% Poisson interval, which starts at 0 if there were no events; None if no
            time was spent at risk.
    """

    events: int
    time: float
    value: float | None
    interval: list[float] | None

    @classmethod
    def of(cls, events: int, frames: int, dt: float) -> Rate:
        """The rate of ``events`` in so many ``frames`` at risk, which are ``dt`` apart."""
        time = float(frames * dt)
        if not frames:
            return cls(int(events), time, None, None)
        low = gammaincinv(events, 0.025) / time if events else 0.0
        high = min(gammaincinv(events + 1, 0.975) / time, 1 / dt)  # at most once in a frame
        value = events / time if events >= LEAST_EVENTS else None
        return cls(int(events), time, value, [float(low), float(high)])


def last_milestones(milestone: np.ndarray, runs: Runs) -> np.ndarray:
    """For each frame and copy, the last milestone in its run; ``BETWEEN`` before the first."""
    rows = np.arange(len(milestone))[:, None]
    starts = np.r_[True, np.diff(runs.run) != 0][:, None]
    last = np.maximum.accumulate(np.where((milestone != BETWEEN) | starts, rows, 0), axis=0)
    return np.take_along_axis(milestone, last, axis=0)


def passages(source: np.ndarray, target: np.ndarray, runs: Runs, dt: float) -> Rate:
    """The rate from one set of frames to another; both are masks ``[frames, copies]``."""
    first = runs.pairs(1)
    return Rate.of((source[first] & target[first + 1]).sum(), source[first].sum(), dt)
