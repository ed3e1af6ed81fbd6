"""Γ on a weighted graph: the one formula that the kernel and the layers share."""

import torch
from torch import Tensor

from pyg_diffgeo.kernel import ops

CENTERS = ("point", "mean")


def normalize_rows(weight: Tensor, edges: Tensor, sources: int, targets: int) -> Tensor:
    """Weights scaled to sum to 1 at each target that has any."""
    return ops.normalize(edges, weight, weight.new_ones(targets), sources)


def centers(edges: Tensor, weight: Tensor, source: Tensor, target: Tensor, center: str) -> Tensor:
    """What each target subtracts from its neighbours' values: its own, or their mean."""
    if center == "point":
        return target
    share = normalize_rows(weight, edges, source.shape[0], target.shape[0])
    return target + ops.mean_step(edges, share, source, target)


def carre_du_champ(
    edges: Tensor,
    weight: Tensor,
    time: Tensor,
    f: tuple[Tensor, Tensor],
    h: tuple[Tensor, Tensor],
    center: str,
) -> Tensor:
    """(1 / 2t_i) Σ_j p_ij (f_j − f_i)(h_j − h_i), from values at (sources, targets)."""
    a = centers(edges, weight, *f, center)
    b = a if h is f else centers(edges, weight, *h, center)
    rate = ops.normalize(edges, weight, 0.5 / time, len(f[0]))
    return ops.outer(edges, rate, f[0], a, h[0], b, False)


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
