"""The channels of a transition: separate groups of the frames that lie halfway across."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pyg_diffgeo.series.spacing import spaced

_BAND = 0.25  # a frame is halfway if its committor is this close to ½
_LEAST_FRAMES = 6
_MOST_FRAMES = 1500
_GATES = 8  # frames at a channel's centre, through one of which its path must go
_CROWD, _REACH = 20, 2.5  # frames are linked within a few times the distance to a twentieth of them
_LEAST_SHARE = 0.005
_MOST_CHANNELS = 3


@dataclass(frozen=True)
class Channel:
    """Its ``share`` of the reactive flux, its number of ``frames``, and those at its centre."""

    share: float | None
    frames: int
    gates: np.ndarray


def halfway(committor: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """The rows that are near a committor of ½, or else the few nearest."""
    gap = np.where(flux > 0, np.abs(committor - 0.5), np.inf)
    rows = np.flatnonzero(gap <= _BAND)
    rows = rows if len(rows) >= _LEAST_FRAMES else np.argsort(gap)[:_LEAST_FRAMES]
    return rows[spaced(len(rows), _MOST_FRAMES)]


def channels(view: np.ndarray, committor: np.ndarray, flux: np.ndarray) -> list[Channel]:
    """Among halfway frames, which have the coordinates ``view``. The largest share comes first."""
    gaps, flux = cdist(view, view), flux + 1e-300
    near = np.median(np.sort(gaps, 1)[:, min(max(len(view) // _CROWD, 3), len(view) - 1)]) + 1e-300
    group = connected_components(gaps <= _REACH * near)[1]
    crowding = np.exp(-0.5 * (gaps / (2 * near)) ** 2) @ flux * (0.6 - np.abs(committor - 0.5))
    shares = np.bincount(group, flux) / flux.sum()
    found: list[Channel] = []
    for number in np.argsort(-shares)[:_MOST_CHANNELS]:
        rows = np.flatnonzero(group == number)
        if not found or (shares[number] >= _LEAST_SHARE and len(rows) > 1):
            gates = rows[np.argsort(-crowding[rows])[:_GATES]]
            found.append(Channel(float(shares[number]), len(rows), gates))
    return found
