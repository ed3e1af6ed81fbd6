"""Evenly spread samples of a cloud."""

import numpy as np


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Row numbers from 0 on, each the farthest from those before it."""
    chosen, gap = [0], np.full(len(points), np.inf)
    for _ in range(min(count, len(points)) - 1):
        gap = np.minimum(gap, np.square(points - points[chosen[-1]]).sum(1))
        chosen.append(int(gap.argmax()))
    return np.array(chosen)
