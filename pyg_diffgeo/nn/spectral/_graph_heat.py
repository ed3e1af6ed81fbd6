"""Heat flow on a graph with no positions, on all of its modes.

A surface's lowest modes are its smooth functions. Those of a network with hubs sit on its thinnest
branches, and say little of the rest. So short times are taken by a Chebyshev series in the
Laplacian, and the basis adds what is left at longer ones.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn.spectral._modes import decay
from pyg_diffgeo.nn.spectral._sparse import Matrix
from pyg_diffgeo.nn.spectral._stored import Stored
from pyg_diffgeo.nn.spectral.operators import Operators, eager

_FADED = 14.0  # e^−14 is below 1e-6: the series ends there, and so do the modes beyond the basis


@eager
def graph_heat(shapes: Operators, x: Tensor, times: Tensor, relative: bool) -> Tensor:
    """e^{−τΔ}x, for ``times`` ``[C]`` that are ``relative`` to each component's unit, or not."""
    stored, x = shapes._stored, shapes._checked(x)
    matrix, top, longest = stored.kept(("series", relative), lambda: _mapped(stored, relative))
    short = times.clamp(max=longest)
    unit = shapes.time_unit[:, None, None] if relative else 1

    def response(values: Tensor) -> Tensor:
        return decay(values * unit * times) - decay(values * unit * short)

    # Under vmap the times cannot be read, so the series is long enough for any.
    most = longest if torch._C._functorch.is_batchedtensor(short) else float(short.detach().max())
    coefficients = _coefficients(short.double() * top / 2, most * top / 2).to(x)
    series = _summed if transformed() else _Series.apply
    return shapes.filter(x, response, relative=relative) + series(x, coefficients, matrix)


def _mapped(stored: Stored, relative: bool) -> tuple[Matrix, float, float]:
    """Δ with its spectrum mapped into [−1, 1], its top, and when all beyond the basis has faded."""
    stiffness, parts = stored.stiffness, stored.components
    unit = parts.time_unit.double() ** relative
    values = stiffness.values[:, 0] * unit[parts.owner[stiffness.row]]
    is_diagonal = stiffness.row == stiffness.column
    degree = values[is_diagonal]
    # No eigenvalue exceeds the degrees at the two ends of some edge (Anderson and Morley, 1985).
    top = float(((degree[stiffness.row] + degree[stiffness.column]) * ~is_diagonal).max()) or 1.0
    is_cut = parts.owner.bincount() > parts.values.shape[1]
    longest = float((is_cut * _FADED / (parts.values.amax(1) * unit)).nan_to_num(0).max())
    mapped = (2 * values / top - is_diagonal.double())[:, None]
    return Matrix(stiffness.row, stiffness.column, mapped, stiffness.shape), top, min(longest, 1e30)


def _coefficients(rates: Tensor, most: float) -> Tensor:
    """Of y ↦ e^{−rate·(1 + y)}, ``[terms, C]``. The k-th is about e^{−k² / 2·rate}."""
    terms = math.ceil(math.sqrt(2 * _FADED * most) + _FADED / 2)
    angles = torch.arange(2 * terms).to(rates) * torch.pi / terms
    spectrum = torch.fft.rfft(decay(rates * (1 + angles.cos()[:, None])), dim=0).real / terms
    return torch.cat([spectrum[:1] / 2, spectrum[1:-1]])


def _polynomials(x: Tensor, matrix: Matrix, count: int) -> Iterator[Tensor]:
    """Tₖ(matrix)·x, for k from 0."""
    before, now = None, x
    for _ in range(count):
        yield now
        step = matrix.times(now)
        before, now = now, step if before is None else before.lerp(step, 2)  # 2·step − before


def _summed(x: Tensor, coefficients: Tensor, matrix: Matrix) -> Tensor:
    total = torch.zeros_like(x)
    for row, term in zip(coefficients, _polynomials(x, matrix, len(coefficients)), strict=True):
        total = torch.addcmul(total, row, term)
    return total


class _Series(torch.autograd.Function):
    """The matrix is symmetric, so the backward pass is the same series, and no term is kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficients: Tensor, matrix: Matrix) -> Tensor:
        ctx.save_for_backward(x, coefficients)
        ctx.matrix = matrix
        return _summed(x, coefficients, matrix)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, coefficients = ctx.saved_tensors
        terms = _polynomials(grad, ctx.matrix, len(coefficients))
        total, products = torch.zeros_like(x), []
        for row, term in zip(coefficients, terms, strict=True):
            total = torch.addcmul(total, row, term)
            products.append((term * x).sum(0))
        return total, torch.stack(products), None
