"""The second fundamental form II, and curvature from it by the Gauss equation."""

import torch
from torch import Tensor

from pyg_diffgeo.cloud.charts import Charts, surface_degree
from pyg_diffgeo.cloud.patches import by_dimension
from pyg_diffgeo.cloud.polynomials import MAX_CURVED_DIM
from pyg_diffgeo.errors import InputError

_PARALLEL = 1e-10  # two vectors span no plane if the squared sine of their angle is below this


def second_fundamental_form(charts: Charts) -> Tensor:
    """II in the frames, as normal vectors ``[n, d, d, r]``, from quadratic fits of the surface."""
    patches = charts.surface_patches
    assert patches is not None
    n, ambient_dim, top = charts.frames.shape
    second_form = charts.points.new_zeros(n, top, top, ambient_dim)

    def fill(dim: int, rows: Tensor) -> None:
        if dim == ambient_dim:  # a solid is flat
            return
        degree = surface_degree(patches, dim, charts.noisy, 2)
        if degree < 2:
            raise InputError(
                f"Curvature in dimension {dim} needs more than {patches.neighbors.shape[1]} "
                f"neighbours a point, and a dimension of at most {MAX_CURVED_DIM}. Give more "
                "points, a larger k or a lower dim."
            )
        fit = patches.fit(rows, dim, degree)
        to_frames = fit.frames.mT @ charts.frames[rows]
        second_form[rows] = torch.einsum("mabr,mac,mbd->mcdr", fit.bending, to_frames, to_frames)

    by_dimension(fill, charts.dimension, patches.width)
    return second_form


def ricci(second_form: Tensor) -> Tensor:
    """The Ricci tensor in the frames, ``[n, d, d]``: Ric_ab = Σ_c II_cc·II_ab − II_ac·II_cb."""
    trace = second_form.diagonal(dim1=1, dim2=2).sum(-1)
    square = torch.einsum("nacr,nbcr->nab", second_form, second_form)
    return torch.einsum("nr,nabr->nab", trace, second_form) - square


def sectional(second_form: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The curvature of the planes spanned by components ``[n, ..., d]``; NaN where they span none.

    It is (II(x, x)·II(y, y) − |II(x, y)|²) / |x ∧ y|².
    """

    def evaluate(a: Tensor, b: Tensor) -> Tensor:
        return torch.einsum("nabr,n...a,n...b->n...r", second_form, a, b)

    x, y = torch.broadcast_tensors(x, y)
    numerator = (evaluate(x, x) * evaluate(y, y)).sum(-1) - evaluate(x, y).square().sum(-1)
    squared_norms = x.square().sum(-1) * y.square().sum(-1)
    squared_area = squared_norms - (x * y).sum(-1).square()
    spans_plane = squared_area > _PARALLEL * squared_norms
    divisor = torch.where(spans_plane, squared_area, 1.0)  # keeps NaN out of the gradient
    return torch.where(spans_plane, numerator / divisor, torch.nan)
