"""Metastable states, as in PCCA+: the corners of the simplex that the slow coordinates fill."""

import numpy as np

from pyg_diffgeo.errors import InputError

MOST_STATES = 8  # that are found unasked
_CRISP = 0.87  # of each state's frames lie clear of its border; a single well cut in two gives 0.74
_BORDER = 0.5  # a frame is near a border if its two largest memberships differ by less
_RIM = 0.001  # of the frames; a few long visits to the rim of a well would pass for a smaller state
_STRAYS = (0, 5e-4, 2e-3)  # shares of the weight that may lie beyond a corner, tried in turn
_TELLING = 0.4  # of a membership's variance; a single well cut in two gives 0.64
_CORE = 0.8  # share of a corner's membership above which a frame is in that state for certain


def memberships(slow: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Linear in the slow coordinates: 1 at a state's own corner, and 0 at the others."""
    return mixing[0] + slow[:, : len(mixing) - 1] @ mixing[1:]


def cores(slow: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Masks ``[n, k]`` of the frames that are in each state for certain."""
    shares = memberships(slow, mixing)
    own = shares.argmax(1)[:, None] == np.arange(len(mixing))
    return own & (shares >= _CORE * np.minimum((shares * own).max(0), 1))


def cut(
    slow: np.ndarray, weight: np.ndarray, frames: np.ndarray, supported: int, count: int | None
) -> np.ndarray:
    """The matrix ``mixing`` of ``count`` states, or of as many as are crisp.

    ``slow`` holds a sample, in which each row stands for this ``weight`` and so many ``frames``.
    """
    most = min(max(supported, 1), slow.shape[1]) + 1
    if count is None:
        tried = (_simplex(slow, weight, k) for k in range(min(most, MOST_STATES), 2, -1))
        seen = (
            m
            for m in tried
            if np.bincount(memberships(slow, m).argmax(1), frames).min() > _RIM * frames.sum()
        )
        crisp = (m for m in seen if crispness(slow, weight, m) > _CRISP)
        return next(crisp, _simplex(slow, weight, 2))
    if count <= most and crispness(slow, weight, mixing := _simplex(slow, weight, count)) > 0:
        return mixing
    filled = [k for k in range(3, most + 1) if crispness(slow, weight, _simplex(slow, weight, k))]
    allowed = f"from 2 to {max(filled)}" if filled else "only 2"
    gaps = sorted(set(range(3, max(filled, default=2))) - set(filled))
    raise InputError(
        f"These data cannot be cut into {count} states. They show {supported} slow process(es), "
        f"and support {allowed} states{f', except {gaps}' if gaps else ''}. Choose such a number, "
        "or leave it out."
    )


def crispness(slow: np.ndarray, weight: np.ndarray, mixing: np.ndarray) -> float:
    """The least share of a state's frames that are not near its border; 0 if a state is empty."""
    shares = memberships(slow, mixing)
    second, first = np.sort(shares, 1)[:, -2:].T
    state, clear = shares.argmax(1), first - second > _BORDER
    sizes = np.bincount(state, weight, len(mixing))
    return float((np.bincount(state, weight * clear, len(mixing)) / sizes.clip(min=1e-300)).min())


def _simplex(slow: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    found = (_from_corners(slow, weight, count, strays) for strays in _STRAYS)
    return max(found, key=lambda m: (_is_telling(slow, weight, m), crispness(slow, weight, m)))


def _is_telling(slow: np.ndarray, weight: np.ndarray, mixing: np.ndarray) -> bool:
    """Whether being in each state accounts for its membership, as a few outlying frames do not."""
    shares, weight = memberships(slow, mixing), weight / weight.sum()
    inside = shares.argmax(1)[:, None] == np.arange(len(mixing))
    a, b = (x - weight @ x for x in (shares, inside))
    return bool(((weight @ (a * b)) ** 2 > _TELLING * (weight @ a**2) * (weight @ b**2)).all())


def _from_corners(slow: np.ndarray, weight: np.ndarray, count: int, strays: float) -> np.ndarray:
    points = np.c_[np.ones(len(slow)), slow[:, : count - 1]]
    rest, corners = points.copy(), []
    for _ in range(count):
        order = np.argsort(-np.square(rest).sum(1))
        farthest = order[np.searchsorted(weight[order].cumsum(), strays)]
        corners.append(points[farthest])
        rest = rest - np.outer(rest @ rest[farthest], rest[farthest]) / (
            rest[farthest] ** 2
        ).sum().clip(min=1e-300)
    for _ in range(4):  # move each corner in from the rim, to the bulk of its state
        state = (points @ np.linalg.pinv(corners)).argmax(1)
        for k in np.unique(state):
            own = state == k
            corners[k] = np.quantile(
                points[own], 0.5, 0, weights=weight[own] + 1e-300, method="inverted_cdf"
            )
    return np.linalg.pinv(corners)
