"""TICA: the combinations of some functions that forget most slowly."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg

from pyg_diffgeo.metric.eigen import fix_signs

_PAIRS_PER_AXIS = 30  # more axes than this would fit noise as slow motion
_PRINCIPAL_AXES = 6
_LEAST_AXES, _SLOW = 2, 0.25  # an axis is kept if its autocorrelation is above this


@dataclass(frozen=True)
class Tica:
    """Axes of variance 1, as columns: the ``principal`` ones, and the ``slow`` ones."""

    variances: np.ndarray
    principal: np.ndarray
    correlations: np.ndarray
    slow: np.ndarray


def tica(
    same: np.ndarray, later: np.ndarray, unit: np.ndarray, least: float, most: int | None = None
) -> Tica:
    """Solve C(τ) v = λ C(0) v, with C(τ) made symmetric, among the top principal axes.

    Those are the ``most`` with a variance above ``least``, with each function in its ``unit``.
    """
    variances, axes = linalg.eigh(same / unit / unit[:, None])
    top = np.flatnonzero(variances > least)[::-1][:most]
    white = signed(axes[:, top] / variances[top] ** 0.5) / unit[:, None]
    correlations, turn = linalg.eigh(white.T @ ((later + later.T) / 2) @ white)
    return Tica(variances[top], white, correlations[::-1], white @ turn[:, ::-1])


@dataclass(frozen=True)
class Reduction:
    """A few axes about a ``mean``. One step has length 1 along each of the ``slow`` ones."""

    mean: np.ndarray
    slow: np.ndarray
    principal: np.ndarray
    ordered: bool  # whether successive frames are more alike than any two


def reduce(x: np.ndarray, y: np.ndarray, one_unit: bool, most_axes: int) -> Reduction:
    """From features at the starts and at the ends of steps, which are centred in place."""
    mean, unit = (x.mean(0) + y.mean(0)) / 2, np.ones(x.shape[1]) if one_unit else x.std(0)
    x -= mean
    y -= mean
    same, later = (x.T @ x + y.T @ y) / (2 * len(x)), x.T @ y / len(x)
    unit, most = np.where(unit > 0, unit, 1), max(len(x) // _PAIRS_PER_AXIS, _LEAST_AXES + 1)
    found = tica(same, later, unit, 1e-10 * (same.diagonal() / unit**2).sum(), most)
    memory = (found.principal * (later @ found.principal)).sum(0)[:10].max()
    kept = np.clip((found.correlations > _SLOW).sum(), _LEAST_AXES, most_axes)
    slow = found.slow / (2 - 2 * found.correlations).clip(min=1e-9) ** 0.5
    principal = found.principal * (found.variances / found.variances[0]) ** 0.5
    ordered = bool(memory > 4 / len(x) ** 0.5)  # four standard errors
    return Reduction(mean, signed(slow[:, :kept]), principal[:, :_PRINCIPAL_AXES], ordered)


def signed(axes: np.ndarray) -> np.ndarray:
    return fix_signs(torch.from_numpy(axes)).numpy()
