"""SciPy's sparse products and solves, as torch operations that are differentiable in the vector."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from pyg_diffgeo.calculus.solvers.multigrid import Multigrid
from pyg_diffgeo.errors import ConvergenceError

_Map = Callable[[np.ndarray], np.ndarray]
_TOLERANCE = 1e-10  # of conjugate gradients, relative to the first residual
_MOST_ITERATIONS = 20_000


class _LinearMap(torch.autograd.Function):
    """Applies a linear ``function`` of NumPy matrices along a tensor's first axis."""

    @staticmethod
    def forward(x: Tensor, function: _Map, adjoint: _Map) -> Tensor:
        result = function(x.detach().reshape(len(x), x.shape[1:].numel()).numpy())
        return torch.from_numpy(np.ascontiguousarray(result).reshape(len(result), *x.shape[1:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.function, ctx.adjoint = inputs

    @staticmethod
    def jvp(ctx: Any, x: Tensor, *_: Any) -> Tensor:
        return _LinearMap.apply(x, ctx.function, ctx.adjoint)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _LinearMap.apply(grad, ctx.adjoint, ctx.function), None, None


def multiply(matrix: Any, x: Tensor) -> Tensor:
    """The product of a sparse matrix ``[m, n]`` and a tensor ``[n, ...]``."""
    return _LinearMap.apply(x, matrix.__matmul__, lambda y: matrix.T @ y)


class Solver:
    """The inverse of a sparse positive definite matrix, which is prepared on first use.

    Args:
        matrix: the matrix. A direct solver also takes a symmetric one with one positive and one
            negative block.
        direct: whether to factorise it. Otherwise it is solved by conjugate gradients.
        multigrid: whether to precondition those by multigrid, and not by the diagonal. That suits
            a Laplacian, whose iterations then do not grow with the points.
    """

    def __init__(self, matrix: Any, *, direct: bool, multigrid: bool = False) -> None:
        self.matrix = sparse.csr_matrix(matrix)
        self.direct = direct
        self.multigrid = multigrid

    def __call__(self, x: Tensor) -> Tensor:
        """Solve for a tensor ``[n, ...]``, differentiably."""
        return _LinearMap.apply(x, self.solve, self.solve)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without what was prepared, since SuperLU's factors cannot be pickled."""
        return {"matrix": self.matrix, "direct": self.direct, "multigrid": self.multigrid}

    @functools.cached_property
    def _factors(self) -> Any:
        return factorize(self.matrix)

    @functools.cached_property
    def _preconditioner(self) -> _Map:
        if self.multigrid:
            return Multigrid(self.matrix)
        return functools.partial(np.multiply, 1 / self.matrix.diagonal()[:, None])

    def solve(self, x: np.ndarray) -> np.ndarray:
        """Solve for an array ``[n]`` or ``[n, columns]``."""
        if len(x) == 0:
            return x.copy()
        if self.direct:
            return self._factors.solve(x)
        columns = x.reshape(len(x), -1)
        return _conjugate_gradients(self.matrix, columns, self._preconditioner).reshape(x.shape)


def factorize(matrix: Any) -> Any:
    """SuperLU's factors of a symmetric matrix. One order of rows and columns has the least fill."""
    return splu(
        matrix.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        relax=1,
        panel_size=4,  # a surface's supernodes are too thin for wide panels
        options={"SymmetricMode": True},
    )


def _conjugate_gradients(matrix: Any, b: np.ndarray, precondition: _Map) -> np.ndarray:
    """Preconditioned conjugate gradients on all columns at once; SciPy's takes one at a time."""
    tiny = np.finfo(b.dtype).tiny
    x = np.zeros_like(b)
    residual = b.copy()
    direction = precondition(b)
    squared_norm = np.einsum("ij,ij->j", residual, direction)  # in the preconditioner's metric
    goal = _TOLERANCE**2 * squared_norm
    for _ in range(_MOST_ITERATIONS):
        if (squared_norm <= goal).all():
            return x
        image = matrix @ direction
        step = squared_norm / np.maximum(np.einsum("ij,ij->j", direction, image), tiny)
        x += step * direction
        residual -= step * image
        preconditioned = precondition(residual)
        previous = squared_norm
        squared_norm = np.einsum("ij,ij->j", residual, preconditioned)
        direction = preconditioned + squared_norm / np.maximum(previous, tiny) * direction
    raise ConvergenceError("A linear solve did not converge. Remove outliers, or use fewer points.")
