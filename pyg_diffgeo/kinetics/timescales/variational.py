"""The variational eigenproblem at one lag: the slowest combinations of the basis functions.

A function's rate is its Rayleigh quotient E(f, f) / Var f, where E is the Dirichlet form.
"""

import numpy as np

from pyg_diffgeo.kinetics.dynamics import Dynamics, Measured, Predicted
from pyg_diffgeo.kinetics.tica import tica
from pyg_diffgeo.kinetics.timescales.results import MOST_PROCESSES, ImpliedTimescales, SlowProcesses
from pyg_diffgeo.series.resampling import interval

_CANDIDATES = 24  # the slowest eigenfunctions, which are looked at further
_LEAST_VARIANCE = 1e-4  # of a combination of the scaled basis functions; the others are dropped
_SIGN_FRAMES = 20_000  # about so many frames decide an eigenfunction's sign
_LEAST_FRAMES = 10  # in effect, on the far side of a predicted process; fewer are stray frames
_NOISE_ERRORS = 4  # an autocorrelation below this many standard errors is noise


def solve(dynamics: Dynamics, subspace: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Rates ``[r]`` and eigenvectors ``[L, r]`` of E(χ, χ) v = rate · Cov(χ) v, slowest first.

    Each eigenfunction has mean 0 and variance 1, and its longer tail is the positive one.
    ``subspace`` ``[L, m]`` holds the coefficients of the only functions that may be combined.
    """
    mass, stiffness = dynamics.matrices
    mean = mass.sum(0)
    covariance = mass - np.outer(mean, mean)
    if subspace is None:
        frame_weight = np.median(dynamics.weight[dynamics.weight > 0])
        unit = np.sqrt(mass.diagonal() + frame_weight)
    else:
        covariance = subspace.T @ covariance @ subspace
        stiffness = subspace.T @ stiffness @ subspace
        unit = np.sqrt(covariance.diagonal().clip(min=1e-300))
    components = tica(covariance, covariance - stiffness, unit, _LEAST_VARIANCE)
    rates = 1 - components.correlations[:_CANDIDATES]
    vectors = components.slow[:, :_CANDIDATES] if subspace is None else subspace @ components.slow
    vectors = vectors - mean @ vectors  # this centres the functions, since the basis sums to 1
    values = dynamics.basis[:: 1 + len(dynamics.weight) // _SIGN_FRAMES] @ vectors
    skew = np.einsum("nr,nr,nr->r", values, values, values)
    return rates, vectors * np.where(skew < 0, -1, 1)


def is_resolved(dynamics: Dynamics, rates: np.ndarray) -> np.ndarray:
    """Whether each measured process outlasts the lag, with an autocorrelation above the noise.

    The noise includes what fitting so many basis functions would give by chance.
    """
    functions = dynamics.basis.shape[1]
    noise = (_NOISE_ERRORS + 2 * functions**0.5) / len(dynamics.origin) ** 0.5
    return (1 - rates > noise) & (dynamics.timescales(rates) > dynamics.lag)


def searched_eigenvectors(dynamics: Dynamics) -> np.ndarray:
    """Coefficients ``[L, r]`` of the functions along which a barrier could outlast the lag."""
    rates, vectors = solve(dynamics)
    if isinstance(dynamics, Predicted):
        return vectors[:, :MOST_PROCESSES]
    return vectors[:, is_resolved(dynamics, rates)]


def resampled_rates(
    dynamics: Dynamics, rates: np.ndarray, vectors: np.ndarray, seed: int
) -> np.ndarray:
    """The ``rates`` and their block bootstrap, ``[1 + resamples, r]``.

    The eigenfunctions are not fitted again, since the Rayleigh quotient is stationary at them.
    """
    blocks = dynamics.blocks
    values = dynamics.basis @ vectors
    left, change = dynamics.exchange(vectors)
    energy = -blocks.sums(dynamics.origin, left * change, seed)
    rows = np.arange(len(values))
    weight = dynamics.weight[:, None]
    total_weight = blocks.sums(rows, weight, seed)
    first_moment = blocks.sums(rows, weight * values, seed)
    second_moment = blocks.sums(rows, weight * values**2, seed)
    if isinstance(dynamics, Measured):  # the slope of Δf against f, whatever the starts were
        drift = blocks.sums(dynamics.origin, 2 * dynamics.flux[:, None] * change, seed)
        energy += first_moment / total_weight * drift
    quotients = energy / (second_moment - first_moment**2 / total_weight)
    return rates * quotients / quotients[0]


def predicted_processes(dynamics: Predicted, seed: int) -> SlowProcesses:
    """The slow processes that Γ predicts, without those that set only stray frames apart."""
    rates, vectors = solve(dynamics)
    frame_variance = dynamics.weight[:, None] * (dynamics.basis @ vectors) ** 2
    # Kish's effective number of the frames that carry each function's variance.
    has_enough_frames = frame_variance.sum(0) ** 2 >= _LEAST_FRAMES * (frame_variance**2).sum(0)
    kept = np.flatnonzero(has_enough_frames) if has_enough_frames.any() else np.arange(len(rates))
    kept = kept[:MOST_PROCESSES]
    rates = rates[kept]
    vectors = vectors[:, kept]
    implied = ImpliedTimescales(
        lag=0,
        timescales=dynamics.timescales(rates),
        intervals=interval(dynamics.timescales(resampled_rates(dynamics, rates, vectors, seed))),
        transitions=np.zeros(len(kept), int),
    )
    return SlowProcesses(vectors, implied, barrier_frames=dynamics.barrier_frames(vectors))
