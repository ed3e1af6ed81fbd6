"""Made-up runs whose states are known: one harmonic well, and two wells with a barrier."""

import numpy as np
from scipy.signal import lfilter


def one_well(rng, frames, columns, memory):
    """Independent AR(1) columns of variance 1, which start in equilibrium."""
    kept = np.exp(-1 / memory)
    noise = rng.normal(size=(frames, columns))
    noise[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], noise, axis=0)


def two_wells(rng, runs, frames, dt, barrier=2.0):
    """Diffusion in barrier · (x² − 1)², ``[runs, frames]``."""
    inner = max(round(dt / 0.005), 2)
    x = rng.choice([-1.0, 1.0], runs)
    path = np.empty((frames, runs))
    for frame in range(frames):
        for noise in rng.normal(size=(inner, runs)):
            x = x - 4 * barrier * x * (x**2 - 1) * dt / inner + np.sqrt(2 * dt / inner) * noise
        path[frame] = x
    return path.T


def two_states(rng, frames, leaving=(0.005, 0.02)):
    """A Markov chain that leaves each state with these chances, and a noisy view of it."""
    state = np.zeros(frames, int)
    draws = rng.random(frames)
    for frame in range(1, frames):
        state[frame] = state[frame - 1] ^ (draws[frame] < leaving[state[frame - 1]])
    return state, np.c_[2.0 * state, 0 * state] + 0.2 * rng.normal(size=(frames, 2))
