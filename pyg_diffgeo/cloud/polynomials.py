"""Weighted least-squares polynomials in local coordinates, which give derivatives at a point."""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.cloud.rows import squared_norm

MAX_CURVED_DIM = 8  # beyond this a quadratic has too many terms for a local fit

# The ridge on a monomial, by its degree. Where the neighbours cannot tell two monomials apart, the
# higher one gives way.
_RIDGE = (0.0, 1e-13, 1e-9, 1e-7, 1e-6)
_POINTS_PER_TERM = 1.5


def term_count(dim: int, degree: int) -> int:
    """The number of monomials of at most this degree in ``dim`` variables."""
    return math.comb(dim + degree, degree)


def least_points(dim: int, degree: int) -> int:
    """The fewest points that determine a fit of this degree, and leave a residual."""
    return math.ceil(_POINTS_PER_TERM * term_count(dim, degree))


def usable_degree(dim: int, points: int, most: int) -> int:
    """The highest degree up to ``most`` that can be fitted to so many points, and at least 1."""
    if dim > MAX_CURVED_DIM:
        return 1
    degrees = [degree for degree in range(1, most + 1) if least_points(dim, degree) <= points]
    return max(degrees, default=1)


@functools.cache
def _monomials(dim: int, degree: int) -> list[tuple[int, ...]]:
    """Monomials by rising degree, as sorted tuples of axes: () is 1, and (0, 0, 1) is x²y."""
    by_degree = (itertools.combinations_with_replacement(range(dim), n) for n in range(degree + 1))
    return list(itertools.chain.from_iterable(by_degree))


@functools.cache
def monomial_tables(dim: int, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arrays ``parent``, ``axis`` and ``ridge`` from which the compiled loops build a fit.

    Monomial t is the monomial ``parent[t]`` times the coordinate ``axis[t]``.
    """
    monomials = _monomials(dim, degree)
    parent = [monomials.index(monomial[:-1]) for monomial in monomials]
    axis = [monomial[-1] if monomial else 0 for monomial in monomials]
    ridge = [_RIDGE[len(monomial)] for monomial in monomials]
    return np.array(parent), np.array(axis), np.array(ridge)


class LocalFit:
    """Weighted least-squares polynomials of one degree, about each of m points.

    Args:
        offsets: the neighbours' local coordinates, ``[m, k, d]``.
        weight: their weights ``[m, k]``, which sum to 1.
        degree: the polynomial's degree.

    Attributes:
        size: the radius of each patch, ``[m, 1, 1]``. Coordinates are divided by it.
        design: the monomials at the neighbours, ``[m, terms, k]``.
        weighted: ``design`` times the weights.
        gram: the matrix of the normal equations with its ridge, ``[m, terms, terms]``.
    """

    def __init__(self, offsets: Tensor, weight: Tensor, degree: int) -> None:
        self.dim = offsets.shape[2]
        self.degree = degree
        size = squared_norm(offsets).amax(1).sqrt()
        self.size = torch.where(size > 0, size, 1.0)[:, None, None]
        coordinates = (offsets / self.size).mT.contiguous()

        monomials = _monomials(self.dim, degree)
        self.design = weight.new_empty(len(weight), len(monomials), weight.shape[1])
        values = dict(zip(monomials, self.design.unbind(1), strict=True))
        values[()].fill_(1)
        for monomial in monomials[1:]:
            torch.mul(values[monomial[:-1]], coordinates[:, monomial[-1]], out=values[monomial])

        self.weighted = self.design * weight[:, None]
        ridge = torch.diag(weight.new_tensor([_RIDGE[len(monomial)] for monomial in monomials]))
        self.gram = self.weighted @ self.design.mT + ridge

    def coefficients(self, values: Tensor | None = None) -> Tensor:
        """The coefficients ``[m, terms, F]`` that fit the ``values`` ``[m, k, F]``.

        With no values, it gives the matrices ``[m, terms, k]`` that take values to coefficients.
        """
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
        monomials = _monomials(dim, 2)
        term = [[monomials.index((min(a, b), max(a, b))) for a in range(dim)] for b in range(dim)]
        factor = (1 + torch.eye(dim, dtype=coefficients.dtype))[:, :, None]  # (x²)'' is 2
        return coefficients[:, torch.tensor(term)] * factor / self.size[..., None] ** 2
