"""Time-lagged independent component analysis (TICA): the slowest linear functions of features."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg

from pyg_diffgeo.metric.eigen import fix_signs
from pyg_diffgeo.series.spacing import spaced

PAIRS_PER_AXIS = 30  # more principal axes than this would fit noise as slow motion
_FITTED_ENTRIES = 2**23  # pairs times features that are held for a fit
_LEAST_FITTED_PAIRS = 20_000
_PRINCIPAL_AXES = 6  # that are kept
_LEAST_AXES = 2
_LEAST_VARIANCE_SHARE = 1e-10  # a principal axis with less of the total variance is dropped
_SLOW_CORRELATION = 0.25  # an independent component is kept if its autocorrelation is above this
_FITTING_NOISE = 2.5  # times √(axes / pairs) is the autocorrelation that fitting noise can reach
# Frames are in time order if an autocorrelation is so many standard errors above 0:
_FEATURE_ERRORS = 5  # that of any feature, where chance gives less even among 10,000,
_LEADING_AXIS_ERRORS = 4  # or that of a leading principal axis.
_LEADING_AXES = 10


@dataclass(frozen=True)
class Tica:
    """The result of TICA. Axes are columns, scaled so that the data have variance 1 along each.

    Attributes:
        variances, principal: the principal axes, and the variance that each had.
        correlations, slow: the independent components, and their autocorrelations.
    """

    variances: np.ndarray
    principal: np.ndarray
    correlations: np.ndarray
    slow: np.ndarray


def tica(
    covariance: np.ndarray,
    lagged: np.ndarray,
    unit: np.ndarray,
    least_variance: float,
    most_axes: int | None = None,
) -> Tica:
    """Solve C(τ) v = λ C(0) v among the top principal axes, with the largest λ first.

    Args:
        covariance: C(0), ``[d, d]``.
        lagged: C(τ), which is made symmetric.
        unit: the scale ``[d]`` in which each feature is measured for its principal axes.
        least_variance: principal axes with no more variance than this are dropped.
        most_axes: the greatest number of principal axes that are kept.
    """
    variances, axes = linalg.eigh(covariance / unit / unit[:, None])
    top = np.flatnonzero(variances > least_variance)[::-1][:most_axes]
    whitening = signed(axes[:, top] / variances[top] ** 0.5) / unit[:, None]
    correlations, rotation = linalg.eigh(whitening.T @ ((lagged + lagged.T) / 2) @ whitening)
    return Tica(
        variances=variances[top],
        principal=whitening,
        correlations=correlations[::-1],
        slow=whitening @ rotation[:, ::-1],
    )


@dataclass(frozen=True)
class Reduction:
    """A linear map from features to a few reduced coordinates: ``(features − mean) @ axes``.

    Attributes:
        mean: the mean of the features.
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
    """Reduce features by TICA, from their values ``[pairs, d]`` at the starts and ends of steps.

    ``x`` and ``y`` are centred in place. Unless all features have ``one_unit``, each is measured in
    its own steps. The principal axes that TICA searches then hold the slow features, however many
    others are noise.
    """
    pairs = len(x)
    mean = (x.mean(0) + y.mean(0)) / 2
    x -= mean
    y -= mean
    covariance = (x.T @ x + y.T @ y) / (2 * pairs)
    lagged = x.T @ y / pairs
    variance = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
    autocorrelation = lagged.diagonal() / variance
    step_size = np.sqrt(variance * (1 - autocorrelation).clip(min=1 / pairs))
    unit = np.ones(len(mean)) if one_unit else step_size
    components = tica(
        covariance,
        lagged,
        unit,
        least_variance=_LEAST_VARIANCE_SHARE * (covariance.diagonal() / unit**2).sum(),
        most_axes=max(pairs // PAIRS_PER_AXIS, least_axes + 1),
    )

    leading = components.principal[:, :_LEADING_AXES]
    ordered = (
        autocorrelation.max() > _FEATURE_ERRORS / pairs**0.5
        or (leading * (lagged @ leading)).sum(0).max() > _LEADING_AXIS_ERRORS / pairs**0.5
    )
    noise = _FITTING_NOISE * (len(components.correlations) / pairs) ** 0.5
    slow_count = (components.correlations > max(_SLOW_CORRELATION, noise)).sum()
    kept = np.clip(slow_count, least_axes, most_axes)
    slow = in_steps(components.slow, components.correlations)
    principal = components.principal * (components.variances / components.variances[0]) ** 0.5
    return Reduction(
        mean=mean,
        slow=signed(slow[:, :kept]),
        principal=principal[:, :_PRINCIPAL_AXES],
        ordered=bool(ordered),
    )


def in_steps(axes: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Axes of variance 1 with these autocorrelations, scaled so that one step has length 1."""
    return axes / (2 - 2 * correlations).clip(min=1e-9) ** 0.5


def signed(axes: np.ndarray) -> np.ndarray:
    """The columns, each with a sign that does not depend on the solver."""
    return fix_signs(torch.from_numpy(axes)).numpy()
