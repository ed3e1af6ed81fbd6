"""Time-lagged independent component analysis (TICA): the combinations that forget most slowly."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg

from pyg_diffgeo.metric.eigen import fix_signs
from pyg_diffgeo.series.spacing import spaced

PAIRS_PER_AXIS = 30  # more principal axes than this would fit noise as slow motion
_FITTED_ENTRIES = 2**23
_LEAST_FITTED_PAIRS = 20_000
_PRINCIPAL_AXES = 6
_LEAST_AXES = 2
_SLOW = 0.25  # an axis is kept if its autocorrelation is above this
_MEMORY = 5  # standard errors of an autocorrelation; chance gives less, even in 10,000 features
_LEADING_MEMORY = 4  # the same for the ten leading principal axes


@dataclass(frozen=True)
class Tica:
    """Axes of variance 1, as columns.

    Attributes:
        variances, principal: the principal axes, and the variance that each had.
        correlations, slow: the independent components, and their autocorrelations.
    """

    variances: np.ndarray
    principal: np.ndarray
    correlations: np.ndarray
    slow: np.ndarray


def tica(
    instant: np.ndarray, lagged: np.ndarray, unit: np.ndarray, least: float, most: int | None = None
) -> Tica:
    """Solve C(τ) v = λ C(0) v, with C(τ) made symmetric, among the top principal axes.

    Those are the ``most`` with a variance above ``least``, with each function in its ``unit``.
    """
    variances, axes = linalg.eigh(instant / unit / unit[:, None])
    top = np.flatnonzero(variances > least)[::-1][:most]
    white = signed(axes[:, top] / variances[top] ** 0.5) / unit[:, None]
    correlations, rotation = linalg.eigh(white.T @ ((lagged + lagged.T) / 2) @ white)
    return Tica(variances[top], white, correlations[::-1], white @ rotation[:, ::-1])


@dataclass(frozen=True)
class Reduction:
    """A few axes among the features.

    Attributes:
        mean: that of the features.
        slow: the independent components, on each of which one step has length 1.
        principal: the principal axes, for frames with no time order.
        ordered: whether successive frames are more alike than any two.
    """

    mean: np.ndarray
    slow: np.ndarray
    principal: np.ndarray
    ordered: bool


def fitted_pairs(pairs: int, features: int) -> np.ndarray:
    """The numbers of the pairs that TICA is fitted on: all, or as many as are cheap to hold."""
    return spaced(pairs, max(_FITTED_ENTRIES // features, _LEAST_FITTED_PAIRS))


def reduce(
    x: np.ndarray, y: np.ndarray, most_axes: int, *, one_unit: bool, least_axes: int = _LEAST_AXES
) -> Reduction:
    """TICA of the features at the starts and at the ends of steps, which are centred in place.

    Unless all features have ``one_unit``, each is measured in its own steps. The principal axes
    that TICA searches then hold the slow features, however many others are noise.
    """
    mean = (x.mean(0) + y.mean(0)) / 2
    x -= mean
    y -= mean
    instant = (x.T @ x + y.T @ y) / (2 * len(x))
    lagged = x.T @ y / len(x)
    variance = np.where(instant.diagonal() > 0, instant.diagonal(), 1)
    autocorrelation = lagged.diagonal() / variance
    step = np.sqrt(variance * (1 - autocorrelation).clip(min=1 / len(x)))
    unit = np.ones(len(mean)) if one_unit else step
    most = max(len(x) // PAIRS_PER_AXIS, least_axes + 1)
    found = tica(instant, lagged, unit, 1e-10 * (instant.diagonal() / unit**2).sum(), most)

    leading = found.principal[:, :10]
    ordered = (
        autocorrelation.max() > _MEMORY / len(x) ** 0.5
        or (leading * (lagged @ leading)).sum(0).max() > _LEADING_MEMORY / len(x) ** 0.5
    )
    noise = 2.5 * (len(found.correlations) / len(x)) ** 0.5  # what fitting so many axes can reach
    kept = np.clip((found.correlations > max(_SLOW, noise)).sum(), least_axes, most_axes)
    slow = in_steps(found.slow, found.correlations)
    principal = found.principal * (found.variances / found.variances[0]) ** 0.5
    return Reduction(mean, signed(slow[:, :kept]), principal[:, :_PRINCIPAL_AXES], bool(ordered))


def in_steps(axes: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Axes of variance 1 with these autocorrelations, scaled so that one step has length 1."""
    return axes / (2 - 2 * correlations).clip(min=1e-9) ** 0.5


def signed(axes: np.ndarray) -> np.ndarray:
    """The columns, each with a sign that does not depend on the solver."""
    return fix_signs(torch.from_numpy(axes)).numpy()
