"""The carré du champ Γ on a weighted graph, as both ``MarkovKernel`` and the layers compute it.

``edges`` ``[2, E]`` run from sources j to targets i, which may be different sets of points.
"""

import torch
from torch import Tensor

from pyg_diffgeo.kernel import ops

CENTERS = ("point", "mean")


def normalize_rows(weight: Tensor, edges: Tensor, sources: int, targets: int) -> Tensor:
    """The weights ``[E]``, scaled to sum to 1 at each target that has any."""
    return ops.normalize(edges, weight, weight.new_ones(targets), sources)


def centers(edges: Tensor, weight: Tensor, source: Tensor, target: Tensor, center: str) -> Tensor:
    """The value ``[targets, F]`` that each target subtracts from its neighbours' values.

    It is the target's own value if ``center`` is "point", and their weighted mean if it is "mean".
    """
    if center == "point":
        return target
    probability = normalize_rows(weight, edges, source.shape[0], target.shape[0])
    return target + ops.mean_step(edges, probability, source, target)


def carre_du_champ(
    edges: Tensor,
    weight: Tensor,
    time: Tensor,
    f: tuple[Tensor, Tensor],
    h: tuple[Tensor, Tensor],
    center: str,
) -> Tensor:
    """Γ(f, h)_i = (1 / 2t_i) Σ_j p_ij (f_j − f_i)(h_j − h_i), ``[targets, F, H]``.

    ``f`` and ``h`` each hold the values at the sources and at the targets. The weights are
    normalised to p here.
    """
    f_center = centers(edges, weight, *f, center)
    h_center = f_center if h is f else centers(edges, weight, *h, center)
    rate = ops.normalize(edges, weight, 0.5 / time, len(f[0]))
    return ops.outer(edges, rate, f[0], f_center, h[0], h_center, ops.FULL_MATRIX)


def step_factor(edges: Tensor, weight: Tensor, x: Tensor, origin: Tensor) -> Tensor:
    """A factor L of the steps' second moment LᵀL, with a row √w_e (x_j − origin_i) for each edge.

    It is padded with zeros to ``[targets, highest degree, D]``. Edges must be sorted by target.
    """
    degree = torch.bincount(edges[1], minlength=len(origin))
    first_edge = degree.cumsum(0) - degree
    slot = torch.arange(edges.shape[1], device=x.device) - first_edge[edges[1]]
    root = torch.where(weight > 0, weight, 1.0).sqrt() * (weight > 0)  # a finite derivative at 0
    steps = root[:, None] * (x[edges[0]] - origin[edges[1]])
    factor = x.new_zeros(len(origin), max(int(degree.max()), 1), x.shape[1])
    return factor.index_put((edges[1], slot), steps)
