"""Farthest point sampling, which picks an evenly spread subset of a cloud."""

import numpy as np


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` rows of ``points`` ``[N, D]``: row 0, then each the farthest from those."""
    coordinates = np.ascontiguousarray(points.T)
    chosen = [0]
    length2_to_chosen = np.full(len(points), np.inf)
    for _ in range(min(count, len(points)) - 1):
        offsets = coordinates - coordinates[:, chosen[-1], None]
        length2_to_chosen = np.minimum(length2_to_chosen, np.einsum("an,an->n", offsets, offsets))
        chosen.append(int(length2_to_chosen.argmax()))
    return np.array(chosen)
