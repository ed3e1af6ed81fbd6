"""Γ on a weighted graph: the one formula that the kernel and the layers share."""

import torch
from torch import Tensor

from pyg_diffgeo.kernel import _ops

CENTERS = ("point", "mean")


def row_sum(values: Tensor, edges: Tensor, rows: int) -> Tensor:
    """Sum per-edge values at their targets."""
    return values.new_zeros(rows).scatter_add(0, edges[1], values)


def safe_divide(top: Tensor, bottom: Tensor) -> Tensor:
    """top / bottom, and 0 with finite derivatives where bottom is not positive."""
    positive = bottom > 0
    return top * positive / torch.where(positive, bottom, 1.0)


def normalize_rows(weight: Tensor, edges: Tensor, rows: int) -> Tensor:
    """Weights scaled to sum to 1 at each target that has any."""
    total = row_sum(weight, edges, rows)
    return weight * safe_divide(torch.ones_like(total), total).index_select(0, edges[1])


def centers(edges: Tensor, weight: Tensor, source: Tensor, target: Tensor, center: str) -> Tensor:
    """What each target subtracts from its neighbours' values: its own, or their mean."""
    return target if center == "point" else target + _ops.mean_step(edges, weight, source, target)


def carre_du_champ(
    edges: Tensor,
    weight: Tensor,
    time: Tensor,
    f: tuple[Tensor, Tensor],
    h: tuple[Tensor, Tensor],
    center: str,
    diagonal: bool = False,
) -> Tensor:
    """(1 / 2t_i) Σ_j p_ij (f_j − f_i)(h_j − h_i), from values at (sources, targets)."""
    a = centers(edges, weight, *f, center)
    b = a if h is f else centers(edges, weight, *h, center)
    rate = weight * (0.5 / time).index_select(0, edges[1])
    return _ops.outer(edges, rate, f[0], a, h[0], b, diagonal)


def step_factor(edges: Tensor, weight: Tensor, x: Tensor, origin: Tensor) -> Tensor:
    """Rows √w_e (x_j − origin_i), padded with zeros to ``[targets, most edges, D]``.

    The edges must be sorted by target.
    """
    degree = torch.bincount(edges[1], minlength=len(origin))
    slot = torch.arange(edges.shape[1], device=x.device) - (degree.cumsum(0) - degree)[edges[1]]
    root = torch.where(weight > 0, weight, 1.0).sqrt() * (weight > 0)
    steps = root[:, None] * (x[edges[0]] - origin[edges[1]])
    factor = x.new_zeros(len(origin), max(int(degree.max()), 1), x.shape[1])
    return factor.index_put((edges[1], slot), steps)
