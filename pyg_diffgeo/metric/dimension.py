"""Estimators of intrinsic dimension.

There is one for each kind of evidence: a gap in the spectrum of a local covariance, the moments of
that spectrum, and the distances to nearest neighbours.
"""

import math

import torch
from torch import Tensor

_WIDE_GAP = 0.5  # a gap that spans this share of the longest step length needs no other support
_AGREEMENT = 2  # the factor within which two estimates of dimension agree


def widest_gap(
    lengths: Tensor, floor: float = math.inf, last: float = 0.0, most: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find the widest gap in descending ``lengths`` ``[..., D]``, such as singular values.

    Args:
        lengths: sorted from the largest to the smallest.
        floor: the gap between a and b is the ratio (a + floor) / (b + floor), so that gaps among
            small lengths do not count. With an infinite floor, gaps are ranked by a − b.
        last: the value that follows the final length.
        most: only the gaps after the first so many lengths are considered.

    Returns:
        The number of lengths before the gap, and the gap's ratio, both ``[...]``.
    """
    following = torch.nn.functional.pad(lengths[..., 1:], (0, 1), value=last)
    gaps = (lengths - following) / (1 + following / floor)
    widest, index = gaps[..., :most].max(-1)
    return index + 1, 1 + widest / floor


def has_gap(spectrum: Tensor, dimension: Tensor) -> Tensor:
    """Whether descending eigenvalues ``[M, D]`` support the ``dimension`` of their widest gap.

    They do if that gap is wide, or if the estimate from the moments agrees. A spectrum that decays
    smoothly passes neither test.
    """
    lengths = torch.nn.functional.pad(spectrum.sqrt(), (0, 1))
    is_wide = -lengths.diff().amin(1) >= _WIDE_GAP * lengths[:, 0]
    by_moments = effective_dimension(spectrum.sum(1), spectrum.square().sum(1))
    agrees = (by_moments / dimension).log().abs() < math.log(_AGREEMENT)
    return is_wide | agrees


def effective_dimension(trace: Tensor, squared_norm: Tensor) -> Tensor:
    """The participation ratio (tr C)² / tr C² of a covariance C.

    It counts the directions that share the variance, and need not be a whole number.
    """
    return trace.square() / squared_norm


def neighbor_dimension(distances: Tensor) -> Tensor:
    """Levina and Bickel's maximum-likelihood estimate of dimension, pooled over m points.

    ``distances`` ``[m, k]`` are those to each point's nearest neighbours, in ascending order.
    """
    return 1 / (distances[:, -1:] / distances[:, :-1]).log().mean()
