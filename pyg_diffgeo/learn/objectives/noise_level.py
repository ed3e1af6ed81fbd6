"""The size of the noise that RMM adds, chosen from the spacing of the data."""

import math

import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric.dimension import neighbor_dimension
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import mean_structure, superpose

_SAMPLE_ENTRIES, _MOST_POINTS, _QUERIES, _NEIGHBORS = 2**23, 10_000, 500, 12
_OVER_SPACING = 1.0  # noise must reach a point's neighbours, or Γ sees the point alone
_LEAST_SHARE, _MOST_SHARE = 0.18, 0.6  # of the data's extent in one of its own directions
RANGE = (0.6, 2.5)  # the noise levels that one model serves, about the chosen one


def noise_level(frames: Frames, rigid: bool) -> tuple[float, float]:
    """The standard deviation of noise that suits the data, and a rough dimension of the data."""
    sample = frames.take(
        spaced(len(frames), min(_MOST_POINTS, max(_SAMPLE_ENTRIES // math.prod(frames.shape), 500)))
    )
    points = (
        (superpose(sample, mean_structure(sample)) if rigid else sample).flatten(1).unique(dim=0)
    )
    if len(points) < 4:
        raise InputError(f"There are {len(points)} distinct points, and RMM needs at least 4.")
    gaps = _neighbor_distances(points)
    dim = float(neighbor_dimension(gaps).clamp(1, min(points.shape)))
    extent = float(points.var(0).sum() / dim) ** 0.5
    sigma = _OVER_SPACING * float(gaps[:, 0].median()) / dim**0.5
    return min(max(sigma, _LEAST_SHARE * extent), _MOST_SHARE * extent), dim


def _neighbor_distances(points: Tensor) -> Tensor:
    queries = points[spaced(len(points), _QUERIES)]
    table = knn_graph(points, _NEIGHBORS, query=queries)[0].view(len(queries), -1)
    gaps = (points[table] - queries[:, None]).norm(dim=2).sort(1).values
    return gaps[:, 1:].clamp(min=torch.finfo(points.dtype).tiny)
