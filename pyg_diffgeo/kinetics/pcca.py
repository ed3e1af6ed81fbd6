"""A given number of states by PCCA+: the corners of the simplex that the eigenfunctions fill.

The PCCA+ transformation ``[k, k]`` turns 1 and the first k − 1 eigenfunctions into memberships.
"""

import numpy as np

from pyg_diffgeo.errors import InputError

_BORDER = 0.5  # a frame is near a border if its two largest memberships differ by less
_OUTLIERS = (0, 5e-4, 2e-3)  # shares of the weight that may lie beyond a corner, tried in turn
_EXPLAINED = 0.4  # of a membership's variance; a single well cut in two gives 0.64
_ROUNDS = 4


def coefficients(eigenvectors: np.ndarray, transformation: np.ndarray) -> np.ndarray:
    """The memberships' coefficients ``[L, k]`` in a basis that sums to 1."""
    return _memberships(eigenvectors, transformation)


def transformation(slow: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """For ``count`` states, from eigenfunctions ``[n, r]`` at frames with this ``weight``."""
    most = slow.shape[1] + 1
    if count <= most:
        matrix = _simplex(slow, weight, count)
        if _crispness(slow, weight, matrix) > 0:
            return matrix
    filled = [k for k in range(2, most + 1) if _crispness(slow, weight, _simplex(slow, weight, k))]
    largest = max(filled, default=2)
    allowed = f"from 2 to {largest} states" if largest > 2 else "only 2 states"
    if gaps := sorted(set(range(2, largest)) - set(filled)):
        allowed += f", except {gaps}"
    raise InputError(
        f"These data cannot be cut into {count} states. They show {slow.shape[1]} slow "
        f"process(es), and beyond a single state they support {allowed if filled else 'none'}. "
        "Choose such a number, or leave it out."
    )


def _memberships(slow: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Linear in the eigenfunctions: 1 at a state's own corner, and 0 at the others."""
    return matrix[0] + slow[:, : len(matrix) - 1] @ matrix[1:]


def _crispness(slow: np.ndarray, weight: np.ndarray, matrix: np.ndarray) -> float:
    """The least share of a state's frames that are not near its border; 0 if a state is empty."""
    shares = _memberships(slow, matrix)
    second, first = np.sort(shares, 1)[:, -2:].T
    state = shares.argmax(1)
    clear = np.bincount(state, weight * (first - second > _BORDER), len(matrix))
    return float((clear / np.bincount(state, weight, len(matrix)).clip(min=1e-300)).min())


def _simplex(slow: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    def quality(matrix: np.ndarray) -> tuple[bool, float]:
        return _states_explain_memberships(slow, weight, matrix), _crispness(slow, weight, matrix)

    return max((_from_corners(slow, weight, count, share) for share in _OUTLIERS), key=quality)


def _states_explain_memberships(slow: np.ndarray, weight: np.ndarray, matrix: np.ndarray) -> bool:
    """Whether being in each state accounts for its membership, as a few outlying frames do not."""
    shares = _memberships(slow, matrix)
    weight = weight / weight.sum()
    inside = shares.argmax(1)[:, None] == np.arange(len(matrix))
    a, b = (x - weight @ x for x in (shares, inside))
    return bool(((weight @ (a * b)) ** 2 > _EXPLAINED * (weight @ a**2) * (weight @ b**2)).all())


def _from_corners(slow: np.ndarray, weight: np.ndarray, count: int, outliers: float) -> np.ndarray:
    """The inner simplex algorithm, with each corner then moved to the median of its state."""
    points = np.c_[np.ones(len(slow)), slow[:, : count - 1]]
    residual = points.copy()
    corners = []
    for _ in range(count):
        order = np.argsort(-np.square(residual).sum(1))
        farthest = order[np.searchsorted(weight[order].cumsum(), outliers)]
        corners.append(points[farthest])
        direction = residual[farthest]
        length = max(direction @ direction, 1e-300)
        residual = residual - np.outer(residual @ direction, direction) / length
    for _ in range(_ROUNDS):
        state = (points @ np.linalg.pinv(corners)).argmax(1)
        for number in np.unique(state):
            own = state == number
            corners[number] = np.quantile(
                points[own], 0.5, 0, weights=weight[own] + 1e-300, method="inverted_cdf"
            )
    return np.linalg.pinv(corners)
