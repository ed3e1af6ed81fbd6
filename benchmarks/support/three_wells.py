"""A Markov chain on a line of sites with three wells, whose rates are known exactly."""

import numpy as np

SITES = np.arange(31)
WELLS = [5, 15, 25]
ENERGY = 2 * np.cos(2 * np.pi * SITES / 10) + np.interp(SITES, WELLS, [0, 0.5, 0.9])
ENERGY += 3.0 * ((SITES == 0) | (SITES == 30))
WELL = np.digitize(SITES, [10.5, 20.5])
_HOPS = np.eye(31, k=1) + np.eye(31, k=-1)
_HOPS = _HOPS * np.exp(np.minimum(ENERGY[:, None] - ENERGY, 0)) / 2
MATRIX = np.linalg.matrix_power(_HOPS + np.diag(1 - _HOPS.sum(1)), 4)  # one frame
EQUILIBRIUM = np.exp(-ENERGY) / np.exp(-ENERGY).sum()
POPULATIONS = np.bincount(WELL, EQUILIBRIUM)
TIMESCALES = -1 / np.log(np.sort(np.linalg.eigvals(MATRIX).real)[-2:-4:-1])


def passage_time(start, end):
    """In frames, from the bottom of one well to the three lowest sites of another."""
    free = abs(SITES - WELLS[end]) > 1
    times = np.zeros(len(SITES))
    times[free] = np.linalg.solve(np.eye(free.sum()) - MATRIX[free][:, free], np.ones(free.sum()))
    return times[WELLS[start]]


def simulate(runs, frames, seed, starts=EQUILIBRIUM):
    """The sites ``[runs, frames]``, and noisy points of a bent line in 3-D that show them."""
    rng = np.random.default_rng(seed)
    sites = np.zeros((runs, frames), int)
    sites[:, 0] = rng.choice(SITES, runs, p=starts)
    ladder = MATRIX.cumsum(1)
    for frame in range(1, frames):
        sites[:, frame] = (ladder[sites[:, frame - 1]] < rng.random((runs, 1))).sum(1)
    points = np.stack([sites / 5, 2 * np.sin(sites / 8), 0 * sites], -1)
    return sites, list(points + 0.05 * rng.normal(size=points.shape))
