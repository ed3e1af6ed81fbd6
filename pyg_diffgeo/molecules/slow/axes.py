"""Slow axes among features, from their covariance C, their lagged covariance T, and their Γ.

Γ says how fast each direction would move, so one whose variance is large for its Γ is slow. With
no time order the axes solve C v = λ Γ v. With it they solve T v = λ (C + w Γ) v, which for w = 0 is
time-lagged independent component analysis (TICA). Γ is scaled so that tr(Γ⁻¹C) is the number of
features, which makes w a pure number.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pyg_diffgeo.kinetics.tica import signed

_WEIGHTS = (0.003, 0.03, 0.3, 3.0, 10.0)  # the values of w that are tried
_DEFAULT_WEIGHT = 3.0  # for pairs that are too few to tell; it is seldom far from the best
_TIE = 0.99  # of the best held-out score; within it the heavier weight, which is safer, is taken
_FOLDS = 4
_BLOCKS = 16  # of successive pairs, which go to the folds in turn
_MOST_AXES = 300  # that are slowest by Γ alone; the time order chooses among them
# Γ is a mean over a few frames, so it has directions in which nothing seems to move by chance.
_SHRINK = 0.2  # of each feature's own Γ, which is added to it
_FLOOR = 1e-3  # of the mean of those, for a feature that is flat at all those frames
_RANK_TOLERANCE = 1e-9  # of the largest eigenvalue; axes with smaller ones are dropped


@dataclass(frozen=True)
class SlowAxes:
    """Axes ``[F, count]``, the slowest first, such that (features − mean) @ axes has variance 1.

    ``weight`` is the weight w of Γ: infinite with no time order, and 0 with no Γ.
    """

    mean: np.ndarray
    axes: np.ndarray
    weight: float


def evidence(weight: float) -> str:
    """The label for what found axes with this weight of Γ, as in ``Study.evidence``."""
    if weight == 0:
        return "time"
    return "Γ" if np.isinf(weight) else "Γ and time"


def without_order(features: np.ndarray, gamma: np.ndarray, count: int) -> SlowAxes:
    """Solve C v = λ Γ v, for the features ``[n, F]`` of frames and their mean Γ ``[F, F]``."""
    mean = features.mean(0)
    axes, variances = _gamma_eigenvectors(features - mean, gamma)
    return SlowAxes(mean, signed(axes[:, :count] / variances[:count] ** 0.5), np.inf)


def with_order(
    starts: np.ndarray, ends: np.ndarray, gamma: np.ndarray, count: int, lag: int
) -> SlowAxes:
    """Solve T v = λ (C + w Γ) v, for the features ``[n, F]`` at both ends of lagged pairs.

    The weight w is chosen by cross-validation.
    """
    mean = (starts.mean(0) + ends.mean(0)) / 2
    basis = _gamma_eigenvectors(np.concatenate([starts, ends]) - mean, gamma)[0]
    x, y = ((values - mean) @ basis for values in (starts, ends))
    weight = _cross_validated_weight(x, y, count, lag)
    (vectors,) = _regularized_tica(x, y, [weight], count)
    spread = np.sqrt(((x @ vectors) ** 2 + (y @ vectors) ** 2).mean(0) / 2)
    return SlowAxes(mean, signed(basis @ vectors / spread), weight)


def vamp2(x: np.ndarray, y: np.ndarray) -> float:
    """The VAMP-2 score (variational approach for Markov processes) of lagged pairs.

    It is the sum of their squared canonical correlations, without the constant function's 1.
    """
    first, second = (linalg.orth(values - values.mean(0)) for values in (x, y))
    return float(np.square(first.T @ second).sum())


def _gamma_eigenvectors(centered: np.ndarray, gamma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading solutions of C v = λ Γ v, each with vᵀΓv = 1 once Γ is scaled, and their λ."""
    diagonal = gamma.diagonal()
    lower = np.linalg.cholesky(
        (gamma + gamma.T) / 2 + _SHRINK * np.diag(diagonal + _FLOOR * diagonal.mean())
    )
    whitened = linalg.solve_triangular(lower, centered.T, lower=True).T / len(centered) ** 0.5
    if len(whitened) < whitened.shape[1]:  # the frames' inner products are the smaller matrix
        variances, frame_vectors = np.linalg.eigh(whitened @ whitened.T)
        axes = whitened.T @ frame_vectors / np.sqrt(variances.clip(min=1e-300))
    else:
        variances, axes = np.linalg.eigh(whitened.T @ whitened)
    scale = variances.sum() / len(diagonal)
    top = np.flatnonzero(variances > _RANK_TOLERANCE * variances[-1])[::-1][:_MOST_AXES]
    vectors = linalg.solve_triangular(lower.T, axes[:, top]) / scale**0.5
    return vectors, variances[top] / scale


def _regularized_tica(
    x: np.ndarray, y: np.ndarray, weights: list[float], count: int
) -> list[np.ndarray]:
    """For each weight the top solutions of T v = λ (C + w I) v, in a basis where Γ is I."""
    mean = (x.mean(0) + y.mean(0)) / 2
    x, y = x - mean, y - mean
    variances, axes = np.linalg.eigh((x.T @ x + y.T @ y) / (2 * len(x)))
    lagged = axes.T @ (x.T @ y + y.T @ x) @ axes / (2 * len(x))
    solutions = []
    for weight in weights:
        scale = (variances + weight) ** -0.5
        top = [max(len(scale) - count, 0), len(scale) - 1]
        vectors = linalg.eigh(lagged * scale * scale[:, None], subset_by_index=top)[1]
        solutions.append(axes * scale @ vectors[:, ::-1])
    return solutions


def _cross_validated_weight(x: np.ndarray, y: np.ndarray, count: int, lag: int) -> float:
    """The w with the best VAMP-2 score on held-out blocks of pairs.

    Pairs that share frames with a held-out block are left out of the fit.
    """
    fold = np.arange(len(x)) * _BLOCKS // len(x) % _FOLDS
    scores = np.zeros(len(_WEIGHTS))
    for number in range(_FOLDS):
        held_out = fold == number
        fitted = np.convolve(held_out, np.ones(2 * lag + 1))[lag:-lag] == 0
        if min(held_out.sum(), fitted.sum()) <= 2 * count:
            return _DEFAULT_WEIGHT
        solutions = _regularized_tica(x[fitted], y[fitted], list(_WEIGHTS), count)
        scores += [vamp2(x[held_out] @ vectors, y[held_out] @ vectors) for vectors in solutions]
    return _WEIGHTS[np.flatnonzero(scores >= _TIE * scores.max())[-1]]
