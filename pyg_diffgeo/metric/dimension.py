"""The three estimates of dimension: from a gap in a spectrum, from its moments, from distances."""

import math

import torch
from torch import Tensor


def widest_gap(
    lengths: Tensor, floor: float = math.inf, last: float = 0.0, most: int | None = None
) -> tuple[Tensor, Tensor]:
    """How many of the falling ``lengths`` come before their widest gap, up to ``most``; its ratio.

    Gaps are ratios of lengths plus ``floor``, so that those among small ones do not count. With
    no floor given they are differences. ``last`` stands after the final length.
    """
    after = torch.nn.functional.pad(lengths[..., 1:], (0, 1), value=last)
    gap, place = ((lengths - after) / (1 + after / floor))[..., :most].max(-1)
    return place + 1, 1 + gap / floor


def effective_dimension(trace: Tensor, squared_norm: Tensor) -> Tensor:
    """(tr C)² / tr C²: the number of directions that share a covariance C, and no whole number."""
    return trace.square() / squared_norm


def neighbor_dimension(distances: Tensor) -> Tensor:
    """Levina and Bickel's estimate, from rising distances ``[m, k]`` to the nearest neighbours."""
    return 1 / (distances[:, -1:] / distances[:, :-1]).log().mean()
