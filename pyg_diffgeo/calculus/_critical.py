"""Critical points of a function, by one Newton step from every point."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_diffgeo.calculus.derivatives import Derivatives

_REACH = 0.6  # of a chart's radius: every place in a random cloud is this close to some point
_DEGENERATE = 1e-7  # of the function's size: less change than this across a chart is rounding


@dataclass(frozen=True)
class CriticalPoints:
    """The C non-degenerate critical points of a function, from its lowest value up.

    Attributes:
        point: the number of the data point beside each, ``[C]``.
        position: ``[C, D]``, between the data points.
        value: the function there, ``[C]``.
        morse_index: the number of descending directions, ``[C]``: 0 at a minimum.
    """

    point: Tensor
    position: Tensor
    value: Tensor
    morse_index: Tensor


def critical_points(derivatives: Derivatives, f: Tensor) -> CriticalPoints:
    """The critical points of a function ``[n]``.

    A point is a candidate if its Hessian is not degenerate and its Newton step stays in its chart.
    Among neighbouring candidates of one Morse index, the one with the shortest step is kept.
    """
    charts = derivatives.charts
    gradient = derivatives.first(f)
    hessian = derivatives.second(f)
    least_eigenvalue = _DEGENERATE * f.abs().max() / charts.radius.square()
    # Axes beyond a point's own dimension get a positive eigenvalue, so that they change nothing.
    is_unused_axis = torch.arange(charts.max_dim) >= charts.dimension[:, None]
    padding = torch.diag_embed(2 * least_eigenvalue[:, None] * is_unused_axis)
    eigenvalues, axes = torch.linalg.eigh(hessian + padding)
    step = -(axes @ ((axes.mT @ gradient[..., None]) / eigenvalues[..., None]))[..., 0]
    step_length = step.norm(dim=1)
    morse_index = (eigenvalues < 0).sum(1)

    is_candidate = eigenvalues.abs().amin(1) > least_eigenvalue
    is_candidate &= step_length < _REACH * charts.radius
    rank = torch.where(is_candidate, step_length, torch.inf).argsort(stable=True).argsort()
    neighbors = charts.patches.neighbors
    is_closer = rank[neighbors] < rank[:, None]
    has_same_index = morse_index[neighbors] == morse_index[:, None]
    rows = (is_candidate & ~(is_closer & has_same_index).any(1)).nonzero()[:, 0]

    value = f + (gradient * step).sum(1) / 2
    position = charts.points + charts.vectors(step)
    rows = rows[value[rows].argsort()]
    return CriticalPoints(rows, position[rows], value[rows], morse_index[rows])
