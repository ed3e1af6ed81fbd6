"""Charts in the metric of a given ``CometricField``."""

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

_CANDIDATES = 4  # times as many ambient neighbours are searched for the nearest in the metric
_MOST_DIM = 32
_GAP_FLOOR, _LAST_LENGTH = 0.1, 0.05  # as for patches, but an observation may stretch one axis
_WEAKEST = 1e-4  # of Γ's top eigenvalue: a tangent direction counts as at least this mobile
_CHUNK_ENTRIES = 2**18


@torch.no_grad()
def from_field(space: Space, field: CometricField, dim: int | None, k: int | None) -> Charts:
    """With Γ = V Λ Vᵀ on its top ``dim`` axes, the frames are V √Λ."""
    points, given = space.points, space.pos[space.first]
    dim = dim or min(_dimension(field, given[:: max(1, len(given) // 256)]), points.shape[1])
    parts = []
    for rows in given.split(max(1, _CHUNK_ENTRIES // given.shape[1])):
        gamma = field.cometric(rows)
        values, axes = gamma.spectrum(dim).cpu().double(), gamma.tangents(dim).cpu().double()
        if not bool((values[:, 0] > 0).all()):
            raise InputError("cometric is zero at some of the points. Give points that it covers.")
        lengths = torch.maximum(values, _WEAKEST * values[:, :1]).sqrt()[..., None]
        parts.append(space.lowered(torch.stack([axes.mT * lengths, axes.mT / lengths])).mT)
    frames, coframes = torch.cat(parts, 1)
    k = min(k or chart_size(len(points), dim), len(points))
    wide = Patches.nearest(points, points, _CANDIDATES * k)
    charts = Charts(
        wide, torch.full((len(points),), dim), frames, coframes, points.new_zeros(len(points)), None
    )
    table = wide.neighbors.gather(1, charts.lengths.argsort(dim=1, stable=True)[:, :k])
    return replace(charts, near=replace(wide, neighbors=table, valid=wide.valid[:, :k]))


def _dimension(field: CometricField, sample: Tensor) -> int:
    lengths = field.cometric(sample).spectrum(min(sample.shape[1], _MOST_DIM + 1)).sqrt()
    typical = (lengths / lengths[:, :1].clamp(min=1e-30)).median(0).values
    return int(widest_gap(typical, _GAP_FLOOR, _LAST_LENGTH, _MOST_DIM)[0])
