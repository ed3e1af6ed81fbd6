"""Charts of a cloud whose metric comes from a ``CometricField``, such as a trained model."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.neighborhoods import chart_size
from pyg_diffgeo.cloud.patches import Patches
from pyg_diffgeo.cloud.space import Space
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import CometricField
from pyg_diffgeo.metric.dimension import widest_gap

_CANDIDATE_FACTOR = 4  # times as many Euclidean neighbours are searched for the metric's nearest
_MIN_EIGENVALUE = 1e-4  # of Γ's top eigenvalue: a tangent direction counts as at least this mobile
_CHUNK_ENTRIES = 2**18  # coordinates that the field is given at once

# The dimension is read from gaps as for patches, but an observation may stretch one axis.
_GAP_FLOOR = 0.1
_LAST_LENGTH = 0.05
_MAX_DIM = 32
_DIMENSION_SAMPLE = 256  # about so many points are used for it
_TINY_LENGTH = 1e-30  # keeps a zero Γ from dividing by zero, in float32 too


@torch.no_grad()
def from_field(space: Space, field: CometricField, dim: int | None, k: int | None) -> Charts:
    """Charts whose frames are orthonormal in the field's metric, and neighbours nearest in it.

    ``dim`` and ``k`` are the user's choices, if any.
    """
    points = space.points
    pos = space.pos[space.first]  # the field takes the user's own coordinates
    dim = dim or min(_estimate_dimension(field, pos), points.shape[1])
    chunks = pos.split(max(1, _CHUNK_ENTRIES // pos.shape[1]))
    frames, coframes = torch.cat([_frames(space, field, chunk, dim) for chunk in chunks], 1)

    k = min(k or chart_size(len(points), dim), len(points))
    candidates = Patches.nearest(points, points, _CANDIDATE_FACTOR * k)
    charts = Charts(
        patches=candidates,
        dimension=torch.full((len(points),), dim),
        frames=frames,
        coframes=coframes,
        singularity=points.new_zeros(len(points)),
        surface_patches=None,
    )
    nearest_slots = charts.lengths.argsort(dim=1, stable=True)[:, :k]
    neighbors = candidates.neighbors.gather(1, nearest_slots)
    return replace(charts, patches=replace(candidates.first(k), neighbors=neighbors))


def _frames(space: Space, field: CometricField, pos: Tensor, dim: int) -> Tensor:
    """The frames V √Λ and coframes V / √Λ, ``[2, m, r, dim]``, for Γ = V Λ Vᵀ on its top axes."""
    gamma = field.cometric(pos)
    values = gamma.spectrum(dim).cpu().double()
    axes = gamma.tangents(dim).cpu().double()
    if not bool((values[:, 0] > 0).all()):
        raise InputError("cometric is zero at some of the points. Give points that it covers.")
    lengths = torch.maximum(values, _MIN_EIGENVALUE * values[:, :1]).sqrt()[..., None]
    return space.to_reduced(torch.stack([axes.mT * lengths, axes.mT / lengths])).mT


def _estimate_dimension(field: CometricField, pos: Tensor) -> int:
    """The number of axes before the widest gap in Γ's median spectrum, on a sample of points."""
    sample = pos[:: max(1, len(pos) // _DIMENSION_SAMPLE)]
    lengths = field.cometric(sample).spectrum(min(sample.shape[1], _MAX_DIM + 1)).sqrt()
    typical = (lengths / lengths[:, :1].clamp(min=_TINY_LENGTH)).median(0).values
    dim, _ = widest_gap(typical, _GAP_FLOOR, _LAST_LENGTH, _MAX_DIM)
    return int(dim)
