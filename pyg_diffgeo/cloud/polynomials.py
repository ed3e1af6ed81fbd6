"""Weighted least-squares polynomials in local coordinates."""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.rows import squared_norm

# By degree. Where neighbours cannot tell terms apart, the higher term gives way.
_RIDGE = (0.0, 1e-13, 1e-9, 1e-7, 1e-6)
_POINTS_PER_TERM = 1.5
MAX_CURVED_DIM = 8  # beyond this a quadratic has too many terms for a local fit


def term_count(dim: int, degree: int) -> int:
    return math.comb(dim + degree, degree)


def least_points(dim: int, degree: int) -> int:
    """The fewest that can carry a fit of this degree, and leave a residual."""
    return math.ceil(_POINTS_PER_TERM * term_count(dim, degree))


def usable_degree(dim: int, points: int, most: int) -> int:
    """The highest degree up to ``most`` that so many points can carry."""
    most = most if dim <= MAX_CURVED_DIM else 1
    fitting = [n for n in range(1, most + 1) if least_points(dim, n) <= points]
    return max(fitting, default=1)


@functools.cache
def _terms(dim: int, degree: int) -> list[tuple[int, ...]]:
    """Monomials as sorted tuples of axes: 1, then the linear ones, and so on."""
    by_degree = (itertools.combinations_with_replacement(range(dim), n) for n in range(degree + 1))
    return list(itertools.chain.from_iterable(by_degree))


@functools.cache
def recipe(dim: int, degree: int) -> tuple[np.ndarray, ...]:
    """For the compiled loops: the term and the axis whose product each term is, and its ridge."""
    terms = _terms(dim, degree)
    rows = [(terms.index(t[:-1]), t[-1] if t else 0, _RIDGE[len(t)]) for t in terms]
    return tuple(map(np.array, zip(*rows, strict=True)))


class LocalFit:
    """Fits of one degree about many points, as weights on their neighbours' values.

    Args:
        offsets: the neighbours' local coordinates, ``[m, k, d]``.
        weight: their weights ``[m, k]``, which sum to 1.
        degree: the polynomial's degree.
    """

    def __init__(self, offsets: Tensor, weight: Tensor, degree: int) -> None:
        self.dim, self.degree = offsets.shape[2], degree
        size = squared_norm(offsets).amax(1).sqrt()
        self.size = torch.where(size > 0, size, 1.0)[:, None, None]
        terms, axes = _terms(self.dim, degree), (offsets / self.size).mT.contiguous()
        self.design = weight.new_empty(len(weight), len(terms), weight.shape[1])
        columns = dict(zip(terms, self.design.unbind(1), strict=True))
        columns[()].fill_(1)
        for term in terms[1:]:
            torch.mul(columns[term[:-1]], axes[:, term[-1]], out=columns[term])
        self.weighted = self.design * weight[:, None]
        ridge = torch.diag(weight.new_tensor([_RIDGE[len(term)] for term in terms]))
        self.gram = self.weighted @ self.design.mT + ridge

    def coefficients(self, values: Tensor | None = None) -> Tensor:
        """``[m, terms, F]`` for values ``[m, k, F]``; with none, the weights that give them."""
        moments = self.weighted if values is None else self.weighted @ values
        return torch.cholesky_solve(moments, torch.linalg.cholesky_ex(self.gram).L)

    def first(self, coefficients: Tensor) -> Tensor:
        """First derivatives at the origin, ``[m, d, F]``."""
        return coefficients[:, 1 : 1 + self.dim] / self.size

    def second(self, coefficients: Tensor) -> Tensor:
        """Second derivatives at the origin, ``[m, d, d, F]``; zero for a linear fit."""
        dim = self.dim
        if self.degree < 2:
            return coefficients.new_zeros(len(coefficients), dim, dim, coefficients.shape[2])
        terms = _terms(dim, 2)
        place = [[terms.index((min(a, b), max(a, b))) for a in range(dim)] for b in range(dim)]
        doubled = (1 + torch.eye(dim, dtype=coefficients.dtype))[:, :, None]
        return coefficients[:, torch.tensor(place)] * doubled / self.size[..., None] ** 2
