"""Evenly spaced subsamples of frames."""

import numpy as np


def spaced(total: int, most: int) -> np.ndarray:
    """Up to ``most`` evenly spaced indices from 0 to ``total − 1``."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
