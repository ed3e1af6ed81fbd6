"""Kinetics with no time order: the density and Γ together fix the generator.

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

_WAVES, _MOST_HARMONICS = 480, 10  # of each kind in all, so that few angles get sharp functions
_FITTED_WORK, _LEAST_FITTED, _CHUNK_ENTRIES = 10**11, 20_000, 2**21
_REMEMBERED, _BOTH_SIDES = 0.3, 0.02  # the least autocorrelation and minority that can be timed
_FAST = 300  # an axis is kept if it is within this factor of the slowest
# Where no frame was seen, one in each radian, or in the widest gap between centres, may have been
# missed. A time across such a place is then finite, and a lower bound.
_UNSEEN_FRAMES = 1.0
_LIGHT = 0.05  # such a frame weighs as this quantile does: a bias makes those on barriers light


def effective_frames(weight: np.ndarray) -> float:
    """Kish's number of equal frames that would give a mean as exact."""
    return float(weight.sum() ** 2 / (weight @ weight))


def harmonics_for(angles: int) -> int:
    return int(np.clip(_WAVES // angles, 1, _MOST_HARMONICS))


@dataclass(frozen=True)
class Axes:
    """(features − ``mean``) @ ``matrix``. ``unseen`` is that of a ``Diffusion`` on them."""

    mean: np.ndarray
    matrix: np.ndarray
    unseen: np.ndarray


def angular_axes(
    angles: Callable[[np.ndarray], np.ndarray], weight: np.ndarray, gamma: np.ndarray, most: int
) -> Axes:
    """Among the cosines and then the sines of each harmonic. ``gamma`` is that of the angles."""
    orders = np.arange(1, harmonics_for(len(gamma)) + 1)[:, None, None]
    own = np.tile(np.arange(len(gamma)), 2 * len(orders))
    order = np.repeat(orders, 2 * len(gamma))
    mean, same, stiffness = np.zeros(len(own)), *np.zeros((2, len(own), len(own)))
    rows = spaced(len(weight), max(_FITTED_WORK // len(own) ** 2, _LEAST_FITTED))
    for part in np.array_split(rows, 1 + len(rows) * len(own) // _CHUNK_ENTRIES):
        phase = orders * angles(part)[:, None, None]
        cos, sin, share = np.cos(phase), np.sin(phase), weight[part, None] / weight[rows].sum()
        values, slopes = (
            np.concatenate(x, 2).reshape(len(part), -1) for x in ((cos, sin), (-sin, cos))
        )
        mean += (share * values).sum(0)
        values, slopes = share**0.5 * values, share**0.5 * order * slopes
        same += values.T @ values
        stiffness += slopes.T @ slopes
    unseen = np.pi * _UNSEEN_FRAMES * _light(weight) * order**2 * gamma.diagonal()[own]
    stiffness = stiffness * gamma[np.ix_(own, own)] + np.diag(unseen)
    matrix = _slowest(same - np.outer(mean, mean), stiffness, most)
    root = np.linalg.qr(unseen[:, None] ** 0.5 * matrix).R
    return Axes(mean, matrix, np.c_[-root.sum(1), root])


def linear_axes(x: np.ndarray, weight: np.ndarray, gamma: np.ndarray, most: int) -> np.ndarray:
    """Among the columns ``x``, of which ``gamma`` is the mean Γ."""
    return _slowest(np.atleast_2d(np.cov(x.T, aweights=weight, ddof=0)), gamma, most)


def _slowest(covariance: np.ndarray, stiffness: np.ndarray, most: int) -> np.ndarray:
    """The combinations of the greatest variance for a ∇f·Γ∇f of 1, which is their timescale."""
    found = tica(stiffness, covariance, np.sqrt(stiffness.diagonal()).clip(min=1e-150), 1e-6)
    count = np.clip((_FAST * found.correlations > found.correlations[0]).sum(), 2, most)
    return signed(found.slow[:, :count])


def _light(weight: np.ndarray) -> float:
    return float(np.quantile(weight[weight > 0], _LIGHT))


def bridges(microstates: Microstates, gamma: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """``unseen`` for microstates: frames along a tree that joins them, most on its longest link."""
    tree = minimum_spanning_tree(distance_matrix(microstates.centers, microstates.centers)).tocoo()
    ramp = (microstates.centers[tree.col] - microstates.centers[tree.row]) / tree.data[:, None] ** 2
    frames = _UNSEEN_FRAMES * tree.data / tree.data.max(initial=1e-300)
    flux, same = (
        frames * _light(weight) * (ramp @ gamma * ramp).sum(1),
        np.eye(len(microstates.centers)),
    )
    return flux[:, None] ** 0.5 * (same[tree.col] - same[tree.row])


def calibration(predicted: np.ndarray, slow: np.ndarray, run: np.ndarray, dt: float) -> float:
    """How many times faster than ``predicted`` the slow functions relax in some unbiased runs.

    That takes in all that a step of one lag misses, such as inertia. It rests on the slowest
    process that the runs cross often.
    """
    for time, function in zip(predicted, (slow - slow.mean(0)).T.copy(), strict=True):
        seen = crossings(function, run)
        lag = max(round(len(run) * seen.minority * (1 - seen.minority) / max(seen.count, 1)), 1)
        first = np.flatnonzero(run[:-lag] == run[lag:])
        if seen.count >= FEW_TRANSITIONS and seen.minority > _BOTH_SIDES and len(first) > lag:
            memory = np.corrcoef(function[first], function[first + lag])[0, 1]
            if memory > _REMEMBERED:
                return float(-np.log(memory) / (lag * dt) * time)
    raise InputError(
        f"The calibration runs cross no predicted process {FEW_TRANSITIONS} times with frames "
        "close enough to time it. Give longer runs, saved every few ps, or leave them out."
    )
