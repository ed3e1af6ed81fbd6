"""SciPy's sparse products and solves, as torch operations that are differentiable in the vector."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from pyg_diffgeo.calculus.solvers._multigrid import Multigrid
from pyg_diffgeo.errors import ConvergenceError

_Map = Callable[[np.ndarray], np.ndarray]
_CG_TOLERANCE = 1e-10
_CG_STEPS = 20_000


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, function: _Map, adjoint: _Map) -> Tensor:
        result = function(x.detach().reshape(len(x), x.shape[1:].numel()).numpy())
        return torch.from_numpy(np.ascontiguousarray(result).reshape(len(result), *x.shape[1:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.maps = inputs[2], inputs[1]

    @staticmethod
    def jvp(ctx: Any, x: Tensor, *_: Any) -> Tensor:
        return _Linear.apply(x, *ctx.maps[::-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(grad, *ctx.maps), None, None


def multiply(matrix: Any, x: Tensor) -> Tensor:
    """A sparse ``[m, n]`` matrix times ``[n, ...]``."""
    return _Linear.apply(x, matrix.__matmul__, lambda y: matrix.T @ y)


class Solver:
    """The inverse of a sparse positive definite matrix: factorised if ``direct``, else by CG.

    A factorisation also serves a symmetric matrix with one positive and one negative block. CG on
    a ``laplacian`` is preconditioned by multigrid, so its steps do not grow with the points.
    """

    def __init__(self, matrix: Any, direct: bool, laplacian: bool = False) -> None:
        self.matrix, self.direct, self.laplacian = sparse.csr_matrix(matrix), direct, laplacian
        self._factors: Any = None

    def __call__(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self.solve, self.solve)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_factors": None}  # SuperLU's factors cannot be pickled

    def solve(self, x: np.ndarray) -> np.ndarray:
        if len(x) == 0:
            return x.copy()
        if not self.direct:
            if self._factors is None:
                jacobi = functools.partial(np.multiply, 1 / self.matrix.diagonal()[:, None])
                self._factors = Multigrid(self.matrix) if self.laplacian else jacobi
            columns = x.reshape(len(x), -1)
            return _conjugate_gradients(self.matrix, columns, self._factors).reshape(x.shape)
        if self._factors is None:
            self._factors = factorize(self.matrix)
        return self._factors.solve(x)


def factorize(matrix: Any) -> Any:
    """SuperLU's factors of a symmetric matrix. One order of rows and columns has the least fill."""
    small = {"relax": 1, "panel_size": 4}  # a surface's supernodes are too thin for wide panels
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, **small, options={"SymmetricMode": True})


def _conjugate_gradients(matrix: Any, b: np.ndarray, guess: _Map) -> np.ndarray:
    """Preconditioned CG on all columns at once; SciPy's takes one at a time."""
    x, residual, direction = np.zeros_like(b), b.copy(), guess(b)
    size = np.einsum("ij,ij->j", residual, direction)
    goal, tiny = _CG_TOLERANCE**2 * size, np.finfo(b.dtype).tiny
    for _ in range(_CG_STEPS):
        if (size <= goal).all():
            return x
        image = matrix @ direction
        step = size / np.maximum(np.einsum("ij,ij->j", direction, image), tiny)
        x += step * direction
        residual -= step * image
        scaled, previous = guess(residual), size
        size = np.einsum("ij,ij->j", residual, scaled)
        direction = scaled + size / np.maximum(previous, tiny) * direction
    raise ConvergenceError("A linear solve did not converge. Remove outliers, or use fewer points.")
