"""Cutting frames into a given number of states by PCCA+ (robust Perron cluster analysis).

The values of the first k − 1 eigenfunctions fill a simplex, whose corners are the k states. The
PCCA+ transformation ``[k, k]`` turns 1 and those eigenfunctions into memberships.
"""

import numpy as np

from pyg_diffgeo.errors import InputError

_BORDER = 0.5  # a frame is near a border if its two largest memberships differ by less
_OUTLIERS = (0, 5e-4, 2e-3)  # shares of the weight that may lie beyond a corner, tried in turn
_EXPLAINED = 0.4  # of a membership's variance, by its state; a single well cut in two gives 0.64
_MEDIAN_ROUNDS = 4  # in which the corners move to the medians of their states


def coefficients(eigenvectors: np.ndarray, transformation: np.ndarray) -> np.ndarray:
    """The memberships' coefficients ``[L, k]`` in a basis that sums to 1."""
    return _memberships(eigenvectors, transformation)


def transformation(slow: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """The PCCA+ transformation for ``count`` states. A count that leaves one empty is refused.

    ``slow`` ``[n, r]`` holds the eigenfunctions at frames with this ``weight`` ``[n]``.
    """
    most = slow.shape[1] + 1
    if count <= most:
        matrix = _best_transformation(slow, weight, count)
        if _crispness(slow, weight, matrix) > 0:
            return matrix
    possible = [
        k
        for k in range(2, most + 1)
        if _crispness(slow, weight, _best_transformation(slow, weight, k))
    ]
    raise InputError(
        f"These data cannot be cut into {count} states. They show {slow.shape[1]} slow "
        f"process(es), and beyond a single state they support {_describe_counts(possible)}. "
        "Choose such a number, or leave it out."
    )


def _describe_counts(counts: list[int]) -> str:
    if not counts:
        return "none"
    largest = max(counts)
    text = f"from 2 to {largest} states" if largest > 2 else "only 2 states"
    gaps = [count for count in range(2, largest) if count not in counts]
    return f"{text}, except {gaps}" if gaps else text


def _memberships(slow: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Affine functions of the eigenfunctions: 1 at a state's own corner, and 0 at the others."""
    return matrix[0] + slow[:, : len(matrix) - 1] @ matrix[1:]


def _crispness(slow: np.ndarray, weight: np.ndarray, matrix: np.ndarray) -> float:
    """The least share of a state's frames that are not near its border; 0 if a state is empty."""
    memberships = _memberships(slow, matrix)
    runner_up, largest = np.sort(memberships, 1)[:, -2:].T
    state = memberships.argmax(1)
    crisp_weight = np.bincount(state, weight * (largest - runner_up > _BORDER), len(matrix))
    state_weight = np.bincount(state, weight, len(matrix)).clip(min=1e-300)
    return float((crisp_weight / state_weight).min())


def _best_transformation(slow: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Try each share of outliers. Prefer states that explain their memberships, then crisp ones."""

    def quality(matrix: np.ndarray) -> tuple[bool, float]:
        return _states_explain_memberships(slow, weight, matrix), _crispness(slow, weight, matrix)

    return max((_inner_simplex(slow, weight, count, share) for share in _OUTLIERS), key=quality)


def _states_explain_memberships(slow: np.ndarray, weight: np.ndarray, matrix: np.ndarray) -> bool:
    """Whether each state's indicator correlates with its membership, unlike that of outliers."""
    memberships = _memberships(slow, matrix)
    weight = weight / weight.sum()
    indicators = memberships.argmax(1)[:, None] == np.arange(len(matrix))
    soft = memberships - weight @ memberships
    crisp = indicators - weight @ indicators
    covariance = weight @ (soft * crisp)
    return bool((covariance**2 > _EXPLAINED * (weight @ soft**2) * (weight @ crisp**2)).all())


def _inner_simplex(slow: np.ndarray, weight: np.ndarray, count: int, outliers: float) -> np.ndarray:
    """The inner simplex algorithm, with each corner then moved to the median of its state.

    Each corner is the point farthest from the span of those before it, but for a weight of
    ``outliers`` that is passed over.
    """
    points = np.c_[np.ones(len(slow)), slow[:, : count - 1]]
    residual = points.copy()
    corners = []
    for _ in range(count):
        order = np.argsort(-np.square(residual).sum(1))
        farthest = order[np.searchsorted(weight[order].cumsum(), outliers)]
        corners.append(points[farthest])
        direction = residual[farthest]
        squared_length = max(direction @ direction, 1e-300)
        residual = residual - np.outer(residual @ direction, direction) / squared_length
    for _ in range(_MEDIAN_ROUNDS):
        state = (points @ np.linalg.pinv(corners)).argmax(1)
        for number in np.unique(state):
            members = state == number
            corners[number] = np.quantile(
                points[members],
                0.5,
                axis=0,
                weights=weight[members] + 1e-300,
                method="inverted_cdf",
            )
    return np.linalg.pinv(corners)
