"""Heat flow on a graph with no positions, by a Chebyshev series joined to the eigenbasis.

A surface's lowest eigenvectors are its smooth functions. Those of a network with hubs sit on its
thinnest branches, and say little of the rest. So short times are taken by a Chebyshev series in
the Laplacian, which covers all modes, and the eigenbasis adds what is left at longer times.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pyg_diffgeo.kernel.unfused import transformed
from pyg_diffgeo.nn.spectral._modes import decay
from pyg_diffgeo.nn.spectral._sparse import SparseMatrix
from pyg_diffgeo.nn.spectral._stored import StoredOperators
from pyg_diffgeo.nn.spectral.operators import Operators, eager

# e^−14 is below 1e-6. The series ends at terms of that size, and the modes beyond the eigenbasis
# count as gone once they have decayed that far.
_NEGLIGIBLE_EXPONENT = 14.0
_LONGEST_TIME = 1e30  # a finite stand-in for infinity


@eager
def graph_heat(shapes: Operators, x: Tensor, times: Tensor, relative: bool) -> Tensor:
    """Compute e^{−τΔ}x for ``x`` ``[N, C]`` and the times τ ``[C]``.

    With ``relative``, the times are in each connected component's own time unit.
    """
    stored = shapes._stored
    x = shapes._checked(x)
    laplacian, spectral_bound, fading_time = stored.cached(
        ("series", relative), lambda: _rescaled_laplacian(stored, relative)
    )
    series_times = times.clamp(max=fading_time)
    unit = shapes.time_unit[:, None, None] if relative else 1

    def remainder(values: Tensor) -> Tensor:
        return decay(values * unit * times) - decay(values * unit * series_times)

    if torch._C._functorch.is_batchedtensor(series_times):
        longest = fading_time  # under vmap the times cannot be read, so allow for any
    else:
        longest = float(series_times.detach().max())
    rates = series_times.double() * spectral_bound / 2
    coefficients = _coefficients(rates, longest * spectral_bound / 2).to(x)
    series = _chebyshev_sum if transformed() else _ChebyshevSum.apply
    return shapes.filter(x, remainder, relative=relative) + series(x, coefficients, laplacian)


def _rescaled_laplacian(
    stored: StoredOperators, relative: bool
) -> tuple[SparseMatrix, float, float]:
    """Map the Laplacian's spectrum into [−1, 1], where Chebyshev polynomials are bounded.

    Returns:
        The mapped matrix, the bound on the eigenvalues that was mapped to 1, and the time by which
        all modes beyond the eigenbasis have decayed.
    """
    stiffness = stored.stiffness
    components = stored.components
    unit = components.time_unit.double()
    if not relative:
        unit = torch.ones_like(unit)
    values = stiffness.values[:, 0] * unit[components.label[stiffness.row]]
    is_diagonal = stiffness.row == stiffness.column
    degree = values[is_diagonal]
    # No eigenvalue exceeds the degrees at the two ends of some edge (Anderson and Morley, 1985).
    edge_degrees = (degree[stiffness.row] + degree[stiffness.column]) * ~is_diagonal
    spectral_bound = float(edge_degrees.max()) or 1.0

    is_truncated = components.label.bincount() > components.values.shape[1]
    fading_times = is_truncated * _NEGLIGIBLE_EXPONENT / (components.values.amax(1) * unit)
    fading_time = min(float(fading_times.nan_to_num(0).max()), _LONGEST_TIME)

    mapped = (2 * values / spectral_bound - is_diagonal.double())[:, None]
    matrix = SparseMatrix(stiffness.row, stiffness.column, mapped, stiffness.shape)
    return matrix, spectral_bound, fading_time


def _coefficients(rates: Tensor, largest_rate: float) -> Tensor:
    """Return the Chebyshev coefficients ``[terms, C]`` of y ↦ e^{−rate·(1 + y)}.

    The k-th is about e^{−k² / 2·rate}, so the largest rate sets the number of terms.
    """
    terms = math.ceil(math.sqrt(2 * _NEGLIGIBLE_EXPONENT * largest_rate) + _NEGLIGIBLE_EXPONENT / 2)
    angles = torch.arange(2 * terms).to(rates) * torch.pi / terms
    spectrum = torch.fft.rfft(decay(rates * (1 + angles.cos()[:, None])), dim=0).real / terms
    return torch.cat([spectrum[:1] / 2, spectrum[1:-1]])


def _chebyshev_terms(x: Tensor, matrix: SparseMatrix, count: int) -> Iterator[Tensor]:
    """Yield Tₖ(matrix)·x for k from 0, by the three-term recurrence."""
    previous = None
    current = x
    for _ in range(count):
        yield current
        product = matrix.times(current)
        # lerp gives 2·product − previous in one operation.
        following = product if previous is None else previous.lerp(product, 2)
        previous, current = current, following


def _chebyshev_sum(x: Tensor, coefficients: Tensor, matrix: SparseMatrix) -> Tensor:
    total = torch.zeros_like(x)
    for row, term in zip(coefficients, _chebyshev_terms(x, matrix, len(coefficients)), strict=True):
        total = torch.addcmul(total, row, term)
    return total


class _ChebyshevSum(torch.autograd.Function):
    """A Chebyshev series in a symmetric matrix.

    Its backward pass is the same series, so no term is kept.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficients: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.save_for_backward(x, coefficients)
        ctx.matrix = matrix
        return _chebyshev_sum(x, coefficients, matrix)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, coefficients = ctx.saved_tensors
        terms = _chebyshev_terms(grad, ctx.matrix, len(coefficients))
        total = torch.zeros_like(x)
        products = []
        for row, term in zip(coefficients, terms, strict=True):
            total = torch.addcmul(total, row, term)
            products.append((term * x).sum(0))
        return total, torch.stack(products), None
