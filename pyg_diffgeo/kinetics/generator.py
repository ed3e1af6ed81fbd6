"""Kinetics with no time order: the density of the frames and Γ together fix the generator.

Γ is the cometric, which for a diffusion is its diffusion tensor. This module finds the slowest axes
of that generator, bounds the times across places with no frames, and calibrates its rates on
unbiased runs.

A molecule's frames are given by angles, and its slow axes are sums of one smooth function of each.
Microstates would find the gaps between the few frames on a high barrier, and take them for walls.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import distance_matrix

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics.basis import Microstates
from pyg_diffgeo.kinetics.crossings import FEW_TRANSITIONS, crossings
from pyg_diffgeo.kinetics.tica import signed, tica
from pyg_diffgeo.series.spacing import spaced

_FOURIER_TERMS = 480  # cosines in all, and as many sines, so that few angles get sharp functions
_MOST_HARMONICS = 10
_FITTING_WORK = 10**11  # frames times functions², which sets how many frames are fitted
_LEAST_FITTED_FRAMES = 20_000
_CHUNK_ENTRIES = 2**21
_LEAST_ENERGY = 1e-6  # of a combination of the scaled functions; the others are dropped
_TIMESCALE_RANGE = 300  # an axis is kept if it is within this factor of the slowest
_LEAST_AXES = 2
# Where no frame was seen, one in each radian, or in the widest gap between centres, may have been
# missed. A time across such a place is then finite, and a lower bound.
_UNSEEN_FRAMES = 1.0
_UNSEEN_QUANTILE = 0.05  # of the weights, for such a frame: a bias makes those on barriers light
# A process can be timed in a calibration run only above these.
_LEAST_AUTOCORRELATION = 0.3
_LEAST_MINORITY = 0.02  # the share of the frames on its smaller side


def effective_frames(weight: np.ndarray) -> float:
    """Kish's effective sample size: the number of equal frames that would give a mean as exact."""
    return float(weight.sum() ** 2 / (weight @ weight))


def harmonics_for(angles: int) -> int:
    """How many harmonics of each angle are used, for a molecule with so many angles."""
    return int(np.clip(_FOURIER_TERMS // angles, 1, _MOST_HARMONICS))


@dataclass(frozen=True)
class Axes:
    """Slow coordinates, ``(features − mean) @ matrix``.

    ``unseen`` is that of a ``Diffusion`` in the ``LinearBasis`` of these coordinates.
    """

    mean: np.ndarray
    matrix: np.ndarray
    unseen: np.ndarray


def angular_axes(
    angles: Callable[[np.ndarray], np.ndarray], weight: np.ndarray, gamma: np.ndarray, most: int
) -> Axes:
    """The slowest combinations of the angles' Fourier features.

    The features are, for each harmonic in turn, the cosines of all angles and then their sines.

    Args:
        angles: gives the angles ``[rows, A]`` in radians at some rows of the frames.
        weight: each frame's equilibrium weight.
        gamma: the mean Γ of the angles, ``[A, A]``.
        most: the greatest number of axes.
    """
    harmonics = np.arange(1, harmonics_for(len(gamma)) + 1)[:, None, None]
    angle_of_feature = np.tile(np.arange(len(gamma)), 2 * len(harmonics))
    frequency = np.repeat(harmonics, 2 * len(gamma))
    features = len(frequency)

    mean = np.zeros(features)
    second_moment = np.zeros((features, features))
    slope_moment = np.zeros((features, features))
    rows = spaced(len(weight), max(_FITTING_WORK // features**2, _LEAST_FITTED_FRAMES))
    for chunk in np.array_split(rows, 1 + len(rows) * features // _CHUNK_ENTRIES):
        phase = harmonics * angles(chunk)[:, None, None]
        cos = np.cos(phase)
        sin = np.sin(phase)
        values = np.concatenate((cos, sin), 2).reshape(len(chunk), -1)
        slopes = np.concatenate((-sin, cos), 2).reshape(len(chunk), -1)
        share = weight[chunk, None] / weight[rows].sum()
        mean += (share * values).sum(0)
        weighted_values = share**0.5 * values
        weighted_slopes = share**0.5 * frequency * slopes
        second_moment += weighted_values.T @ weighted_values
        slope_moment += weighted_slopes.T @ weighted_slopes

    # A unit weight in each radian of a circle gives cos(kθ) and sin(kθ) an energy π k² Γ each.
    unseen_weight = np.pi * _UNSEEN_FRAMES * _unseen_frame_weight(weight)
    unseen_energy = unseen_weight * frequency**2 * gamma.diagonal()[angle_of_feature]
    feature_gamma = gamma[np.ix_(angle_of_feature, angle_of_feature)]
    stiffness = slope_moment * feature_gamma + np.diag(unseen_energy)
    matrix = _slowest_axes(second_moment - np.outer(mean, mean), stiffness, most)
    root = np.linalg.qr(unseen_energy[:, None] ** 0.5 * matrix).R
    return Axes(mean, matrix, unseen=np.c_[-root.sum(1), root])


def linear_axes(x: np.ndarray, weight: np.ndarray, gamma: np.ndarray, most: int) -> np.ndarray:
    """The slowest combinations ``[d, m]`` of features ``x`` ``[n, d]``, whose mean Γ is given."""
    return _slowest_axes(np.atleast_2d(np.cov(x.T, aweights=weight, ddof=0)), gamma, most)


def _slowest_axes(covariance: np.ndarray, stiffness: np.ndarray, most: int) -> np.ndarray:
    """The combinations with the greatest variance at a mean ∇f·Γ∇f of 1.

    That variance is their timescale. This is TICA's eigenproblem, with the stiffness as its metric.
    """
    unit = np.sqrt(stiffness.diagonal()).clip(min=1e-150)
    components = tica(stiffness, covariance, unit, _LEAST_ENERGY)
    timescales = components.correlations
    count = np.clip((_TIMESCALE_RANGE * timescales > timescales[0]).sum(), _LEAST_AXES, most)
    return signed(components.slow[:, :count])


def _unseen_frame_weight(weight: np.ndarray) -> float:
    return float(np.quantile(weight[weight > 0], _UNSEEN_QUANTILE))


def bridges(microstates: Microstates, gamma: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """``Diffusion.unseen`` for a basis of microstates, ``[links, L]``.

    The unseen frames lie along the minimum spanning tree of the centres, in proportion to the
    length of each link. ``gamma`` ``[m, m]`` is the mean Γ.
    """
    centers = microstates.centers
    tree = minimum_spanning_tree(distance_matrix(centers, centers)).tocoo()
    lengths = tree.data
    # The gradient of a function that rises by 1 along a link.
    gradient = (centers[tree.col] - centers[tree.row]) / lengths[:, None] ** 2
    frames = _UNSEEN_FRAMES * lengths / lengths.max(initial=1e-300)
    energy = frames * _unseen_frame_weight(weight) * (gradient @ gamma * gradient).sum(1)
    identity = np.eye(len(centers))
    return energy[:, None] ** 0.5 * (identity[tree.col] - identity[tree.row])


def calibration(predicted: np.ndarray, slow: np.ndarray, run: np.ndarray, dt: float) -> float:
    """How many times faster than predicted the slow functions relax in some unbiased runs.

    That takes in all that a step of one lag misses, such as inertia. It rests on the slowest
    process that the runs cross often.

    Args:
        predicted: the predicted timescales ``[r]``, in the unit of ``dt``.
        slow: their eigenfunctions at the frames of the runs, ``[n, r]``.
        run: the run of each frame.
        dt: the time between frames.
    """
    functions = (slow - slow.mean(0)).T.copy()
    for timescale, function in zip(predicted, functions, strict=True):
        crossed = crossings(function, run)
        if crossed.count < FEW_TRANSITIONS or crossed.minority <= _LEAST_MINORITY:
            continue
        # The lag is about the relaxation time that the count of transitions suggests.
        lag = max(round(len(run) * crossed.minority * (1 - crossed.minority) / crossed.count), 1)
        first = np.flatnonzero(run[:-lag] == run[lag:])
        if len(first) <= lag:
            continue
        autocorrelation = np.corrcoef(function[first], function[first + lag])[0, 1]
        if autocorrelation > _LEAST_AUTOCORRELATION:
            measured_rate = -np.log(autocorrelation) / (lag * dt)
            return float(measured_rate * timescale)
    raise InputError(
        f"The calibration runs cross no predicted process {FEW_TRANSITIONS} times with frames "
        "close enough to time it. Give longer runs, saved every few ps, or leave them out."
    )
