"""Chooses the size of the noise that Riemannian metric matching (RMM) adds to the data."""

import math

import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric.dimension import neighbor_dimension
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import mean_structure, superpose

# The sample of the data that is measured:
_SAMPLE_ENTRIES = 2**23
_LEAST_POINTS = 500
_MOST_POINTS = 10_000
_QUERIES = 500  # points of it whose nearest neighbours are found
_NEIGHBORS = 12
_LEAST_DISTINCT = 4

# The noise's size over the points' spacing. It must reach a point's neighbours, or Γ sees the
# point alone.
_NOISE_OVER_SPACING = 1.0
# Its bounds, as shares of the data's extent in one of the data's own directions.
_LEAST_SHARE = 0.18
_MOST_SHARE = 0.6
_NOISE_RANGE = (0.6, 2.5)  # the noise levels that one model serves, as multiples of the chosen one


def noise_level(frames: Frames, rigid: bool) -> tuple[float, float]:
    """Return the standard deviation of noise that suits the data, and its rough dimension.

    With ``rigid``, the frames are conformations, and are superposed first.
    """
    affordable = max(_SAMPLE_ENTRIES // math.prod(frames.shape), _LEAST_POINTS)
    sample = frames.take(spaced(len(frames), min(_MOST_POINTS, affordable)))
    if rigid:
        sample = superpose(sample, mean_structure(sample))
    points = sample.flatten(1).unique(dim=0)
    if len(points) < _LEAST_DISTINCT:
        raise InputError(
            f"There are {len(points)} distinct points, and RMM needs at least {_LEAST_DISTINCT}."
        )
    distances = _neighbor_distances(points)
    dim = float(neighbor_dimension(distances).clamp(1, min(points.shape)))
    extent = float(points.var(0).sum() / dim) ** 0.5
    sigma = _NOISE_OVER_SPACING * float(distances[:, 0].median()) / dim**0.5
    return min(max(sigma, _LEAST_SHARE * extent), _MOST_SHARE * extent), dim


def time_range_about(t: float) -> tuple[float, float]:
    """Return the range of diffusion times that one model serves, about the chosen time ``t``."""
    low, high = _NOISE_RANGE
    return t * low**2, t * high**2


def _neighbor_distances(points: Tensor) -> Tensor:
    """Return the ascending distances from some of the points to their nearest other points."""
    queries = points[spaced(len(points), _QUERIES)]
    neighbors = knn_graph(points, _NEIGHBORS, query=queries)[0].view(len(queries), -1)
    distances = (points[neighbors] - queries[:, None]).norm(dim=2).sort(1).values
    return distances[:, 1:].clamp(min=torch.finfo(points.dtype).tiny)
