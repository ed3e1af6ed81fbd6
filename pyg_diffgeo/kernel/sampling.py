"""Evenly spread samples of a cloud."""

import numpy as np


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Row numbers from 0 on, each the farthest from those before it."""
    chosen, gap, axes = [0], np.full(len(points), np.inf), np.ascontiguousarray(points.T)
    for _ in range(min(count, len(points)) - 1):
        offsets = axes - axes[:, chosen[-1], None]
        gap = np.minimum(gap, np.einsum("an,an->n", offsets, offsets))
        chosen.append(int(gap.argmax()))
    return np.array(chosen)
