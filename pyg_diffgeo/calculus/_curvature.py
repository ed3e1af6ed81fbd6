"""Curvature from the second fundamental form II, by the Gauss equation."""

import torch
from torch import Tensor

from pyg_diffgeo.cloud.charts import Charts, surface_degree
from pyg_diffgeo.cloud.patches import by_dimension
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM
from pyg_diffgeo.errors import InputError


def second_fundamental_form(charts: Charts) -> Tensor:
    """II in the frames, as normal vectors: ``[n, d, d, r]``."""
    shape = charts.shape
    assert shape is not None
    n, ambient, top = charts.frames.shape
    bending = charts.points.new_zeros(n, top, top, ambient)

    def fill(dim: int, rows: Tensor) -> None:
        if dim == ambient:
            return
        degree = surface_degree(shape, dim, charts.noisy, 2)
        if degree < 2:
            raise InputError(
                f"Curvature in dimension {dim} needs more than {shape.neighbors.shape[1]} "
                f"neighbours a point, and a dimension of at most {MAX_CURVED_DIM}. Give more "
                "points, a larger k or a lower dim."
            )
        fit = shape.fit(rows, dim, degree)
        turn = fit.frames.mT @ charts.frames[rows]
        bending[rows] = torch.einsum("mabr,mac,mbd->mcdr", fit.bending, turn, turn)

    by_dimension(fill, charts.dimension, shape.width)
    return bending


def ricci(bending: Tensor) -> Tensor:
    """Ric_ab = Σ_c II_cc·II_ab − II_ac·II_cb, ``[n, d, d]``."""
    mean = bending.diagonal(dim1=1, dim2=2).sum(-1)
    squares = torch.einsum("nacr,nbcr->nab", bending, bending)
    return torch.einsum("nr,nabr->nab", mean, bending) - squares


def sectional(bending: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """K of the planes spanned by components ``[n, ..., d]``; NaN where they span none."""

    def form(a: Tensor, b: Tensor) -> Tensor:
        return torch.einsum("nabr,n...a,n...b->n...r", bending, a, b)

    x, y = torch.broadcast_tensors(x, y)
    top = (form(x, x) * form(y, y)).sum(-1) - form(x, y).square().sum(-1)
    product = x.square().sum(-1) * y.square().sum(-1)
    area = product - (x * y).sum(-1).square()
    spans = area > 1e-10 * product
    return torch.where(spans, top / torch.where(spans, area, 1.0), torch.nan)
