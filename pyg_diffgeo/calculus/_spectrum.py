"""The lowest solutions of L u = λ M u."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse.linalg import lobpcg
from torch import Tensor

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.calculus._multigrid import Multigrid
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.linear import factorize
from pyg_diffgeo.errors import ConvergenceError

_DENSE_POINTS = 400
_GUARD_VECTORS = 6  # beyond the wanted ones, so that no copy of a repeated value is missed
_RESIDUAL = 1e-4  # of the lowest values' size; the values' own error is about its square
_BLOCK, _KRYLOV_FACTOR, _TOLERANCE = 8, 8, 1e-10
_INDEPENDENT = 1e-8  # a Gram matrix this well conditioned leaves an error that one repeat removes
_ROUNDS = 3000
_FAILED = "The eigenvectors did not converge. Remove outliers, or ask for fewer."


def eigenpairs(laplacian: Laplacian, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ascending values ``[count]``, and vectors ``[n, count]`` that are orthonormal in M.

    Each vector lives on one component, and each component has one exact zero.
    """
    labels = laplacian.components
    remedy = "Ask for fewer; heat() and wave() need none"
    check_size((2 * count, len(labels)), "The eigensolver's basis", remedy)
    sizes = np.bincount(labels)
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    wanted = max(1, count - len(groups) + 1)
    found = []
    for rows in groups:
        values, vectors = _connected(laplacian, rows, min(wanted, len(rows)))
        found += [(value, rows, vector) for value, vector in zip(values, vectors.T, strict=True)]
    found.sort(key=lambda entry: entry[0])
    result = np.zeros((count, len(labels)))
    for column, (_, rows, vector) in zip(result, found, strict=False):
        column[rows] = vector
    return np.array([entry[0] for entry in found[:count]]), result.T


def _connected(laplacian: Laplacian, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    mass = laplacian.mass[rows]
    values, vectors = np.zeros(1), np.zeros((len(rows), 1))
    if count > 1:
        root, whole = mass**-0.5, len(rows) == len(laplacian.mass)
        matrix = laplacian.stiffness.copy() if whole else laplacian.stiffness[rows][:, rows]
        matrix.data *= np.repeat(root, np.diff(matrix.indptr)) * root[matrix.indices]
        rate, lowest = float(np.median(matrix.diagonal())), len(rows) ** (-2 / laplacian.dim)
        if len(rows) <= max(_DENSE_POINTS, _KRYLOV_FACTOR * count):
            values, vectors = _dense(matrix.toarray() / rate, count)
        elif laplacian.factorizes(len(rows)):
            values, vectors = _shift_invert(matrix / rate, count, lowest)
        else:
            values, vectors = _preconditioned(matrix / rate, count, lowest, mass**0.5)
        values, vectors = rate * values.clip(min=0), root[:, None] * vectors
    values[0], vectors[:, 0] = 0.0, mass.sum() ** -0.5
    return values, vectors


def _dense(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    if _KRYLOV_FACTOR * count < len(matrix):
        return linalg.eigh(matrix, subset_by_index=(0, count - 1))
    values, vectors = np.linalg.eigh(matrix)  # divide and conquer finds all in less time
    return values[:count], vectors[:, :count]


def _shift_invert(matrix: sparse.csr_matrix, count: int, shift: float) -> tuple[np.ndarray, ...]:
    """Block Lanczos on the inverse. ARPACK takes one vector at a time, which is slower."""
    n = matrix.shape[0]
    invert, order = _inverse(matrix + shift * sparse.identity(n))
    most = min(n, _KRYLOV_FACTOR * count + 30 * _BLOCK) // _BLOCK * _BLOCK
    basis = torch.empty(most, n, dtype=torch.float64)  # rows that stay unused cost nothing
    small = basis.new_zeros(most + _BLOCK, most)
    block = _orthonormal(torch.from_numpy(np.random.default_rng(0).standard_normal((_BLOCK, n))))[0]
    for end in range(_BLOCK, most + 1, _BLOCK):
        last = slice(end - _BLOCK, end)
        basis[last] = block
        known, recent, image = basis[:end], basis[max(end - 2 * _BLOCK, 0) : end], invert(block)
        shares = image @ recent.T
        block, first = _orthonormal(image.addmm_(shares, recent, alpha=-1))
        block, second = _orthonormal(block.addmm_(block @ known.T, known, alpha=-1))  # rounding
        link = second @ first
        small[last, last], small[end : end + _BLOCK, last] = shares[:, -_BLOCK:], link
        if end >= 2 * count:
            values, mixing = (x.flip(-1)[..., :count] for x in torch.linalg.eigh(small[:end, :end]))
            residual = link @ mixing[-_BLOCK:] / values
            if bool((residual.norm(dim=0) < _TOLERANCE).all()):
                # Adding the residual applies the inverse once more, which smooths what is left.
                vectors = (known.T @ mixing).addmm_(block.T, residual)
                return (1 / values - shift).numpy(), vectors.numpy()[order]
    raise ConvergenceError(_FAILED)


def _inverse(matrix: sparse.csr_matrix) -> tuple[Callable[[Tensor], Tensor], np.ndarray]:
    """The inverse on blocks of rows, in which entry ``order[i]`` belongs to point i."""
    from pyg_diffgeo.calculus._triangular import solve

    factors = factorize(matrix)  # positive definite, so no pivoting: U is diag(pivots)·Lᵀ
    lower, pivots = sparse.tril(factors.L, -1, "csc"), factors.U.diagonal()

    def invert(rows: Tensor) -> Tensor:
        x = rows.T.clone(memory_format=torch.contiguous_format)
        solve(lower.indptr, lower.indices, lower.data, pivots, x.numpy(), (0,) * _BLOCK)
        return x.T.contiguous()

    return invert, factors.perm_c.copy()


def _orthonormal(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal rows Q, and R with rows = RᵀQ: from the Gram matrix where that is accurate."""
    values, axes = torch.linalg.eigh(rows @ rows.T)
    if values[0] > _INDEPENDENT * values[-1]:
        return (axes / values.sqrt()).T @ rows, (axes * values.sqrt()).T
    q, r = torch.linalg.qr(rows.T)
    return q.T, r


def _preconditioned(
    matrix: sparse.csr_matrix, count: int, lowest: float, constant: np.ndarray
) -> tuple[np.ndarray, ...]:
    start = np.random.default_rng(0).standard_normal((matrix.shape[0], count + _GUARD_VECTORS))
    scale, tolerance = constant[:, None], _RESIDUAL * lowest
    weak = sparse.diags(constant) @ matrix @ sparse.diags(constant)
    cycle = Multigrid(weak + sparse.diags(lowest * constant**2))

    def guess(x: np.ndarray) -> np.ndarray:
        return scale * cycle(scale * x)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # convergence is judged below, without the guard vectors
        values, vectors = lobpcg(
            matrix, start, M=guess, tol=tolerance, maxiter=_ROUNDS, largest=False
        )
    values, vectors = values[:count], vectors[:, :count]
    if np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() > 10 * tolerance:
        raise ConvergenceError(_FAILED)
    return values, vectors
