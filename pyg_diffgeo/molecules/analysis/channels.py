"""The reaction channels of a transition, as clusters of its transition state ensemble.

Frames with a committor near ½ are clustered by single linkage. Each cluster is one channel, and its
share is that of the reactive flux through its frames.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pyg_diffgeo.series.spacing import spaced

_COMMITTOR_BAND = 0.25  # a frame is a transition state if its committor is this close to ½
_MIN_FRAMES = 6
_MAX_FRAMES = 1500
_GATES = 8  # frames at a channel's centre, through one of which its path must go
# The length scale is the median distance to the k-th neighbour, with k a twentieth of the frames.
_NEIGHBOUR_DIVISOR = 20
_MIN_NEIGHBOURS = 3
_LINK_DISTANCE = 2.5  # in length scales; frames that are closer belong to one channel
_KERNEL_WIDTH = 2  # in length scales, of the density that finds a channel's centre
_COMMITTOR_TAPER = 0.6  # a frame's centrality falls linearly, to 0 at this distance from ½
_MIN_SHARE = 0.005  # of the flux, for any channel but the first
_MAX_CHANNELS = 3


@dataclass(frozen=True)
class Channel:
    """One cluster of transition state frames.

    Attributes:
        share: its share of the reactive flux; None if too few frames resolve it.
        frames: the number of frames in it.
        gates: the indices of the frames at its centre.
    """

    share: float | None
    frames: int
    gates: np.ndarray


def transition_state_rows(committor: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """The frames that carry flux and have a committor near ½, or else the few nearest to ½."""
    gap = np.where(flux > 0, np.abs(committor - 0.5), np.inf)
    rows = np.flatnonzero(gap <= _COMMITTOR_BAND)
    if len(rows) < _MIN_FRAMES:
        rows = np.argsort(gap)[:_MIN_FRAMES]
    return rows[spaced(len(rows), _MAX_FRAMES)]


def channels(points: np.ndarray, committor: np.ndarray, flux: np.ndarray) -> list[Channel]:
    """Cluster transition state frames ``[n, D]`` into channels, the one with most flux first."""
    distances = cdist(points, points)
    flux = flux + 1e-300
    neighbour = min(max(len(points) // _NEIGHBOUR_DIVISOR, _MIN_NEIGHBOURS), len(points) - 1)
    scale = np.median(np.sort(distances, 1)[:, neighbour]) + 1e-300
    cluster = connected_components(distances <= _LINK_DISTANCE * scale)[1]
    flux_density = np.exp(-0.5 * (distances / (_KERNEL_WIDTH * scale)) ** 2) @ flux
    centrality = flux_density * (_COMMITTOR_TAPER - np.abs(committor - 0.5))
    shares = np.bincount(cluster, flux) / flux.sum()
    kept: list[Channel] = []
    for number in np.argsort(-shares)[:_MAX_CHANNELS]:
        rows = np.flatnonzero(cluster == number)
        if not kept or (shares[number] >= _MIN_SHARE and len(rows) > 1):
            gates = rows[np.argsort(-centrality[rows])[:_GATES]]
            kept.append(Channel(float(shares[number]), len(rows), gates))
    return kept
