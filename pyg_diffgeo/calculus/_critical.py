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
    """Among neighbours that find a critical point of one index, the closest to it speaks."""
    charts = derivatives.charts
    gradient, hessian = derivatives.first(f), derivatives.second(f)
    unused = torch.arange(charts.top) >= charts.dimension[:, None]
    least = _DEGENERATE * f.abs().max() / charts.radius.square()
    values, axes = torch.linalg.eigh(hessian + torch.diag_embed(2 * least[:, None] * unused))
    step = -(axes @ ((axes.mT @ gradient[..., None]) / values[..., None]))[..., 0]
    index, gap = (values < 0).sum(1), step.norm(dim=1)
    found = (values.abs().amin(1) > least) & (gap < _REACH * charts.radius)
    rank = torch.where(found, gap, torch.inf).argsort(stable=True).argsort()
    table = charts.near.neighbors
    beaten = ((rank[table] < rank[:, None]) & (index[table] == index[:, None])).any(1)
    value = f + (gradient * step).sum(1) / 2
    rows = (found & ~beaten).nonzero()[:, 0]
    rows = rows[value[rows].argsort()]
    return CriticalPoints(
        rows, (charts.points + charts.vectors(step))[rows], value[rows], index[rows]
    )
