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


def has_gap(spectrum: Tensor, dimension: Tensor) -> Tensor:
    """Whether falling eigenvalues ``[M, D]`` bear out the ``dimension`` of their widest gap.

    Either the gap spans half of the longest step length, or the estimate from the moments
    agrees within a factor of two. A spectrum that decays smoothly does neither.
    """
    lengths = torch.nn.functional.pad(spectrum.sqrt(), (0, 1))
    is_wide = -lengths.diff().amin(1) >= lengths[:, 0] / 2
    by_moments = effective_dimension(spectrum.sum(1), spectrum.square().sum(1))
    return is_wide | ((by_moments / dimension).log().abs() < math.log(2))


def effective_dimension(trace: Tensor, squared_norm: Tensor) -> Tensor:
    """(tr C)² / tr C²: the number of directions that share a covariance C, and no whole number."""
    return trace.square() / squared_norm


def neighbor_dimension(distances: Tensor) -> Tensor:
    """Levina and Bickel's estimate, from rising distances ``[m, k]`` to the nearest neighbours."""
    return 1 / (distances[:, -1:] / distances[:, :-1]).log().mean()
