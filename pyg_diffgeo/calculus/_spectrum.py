"""The lowest solutions of L u = λ M u."""

import warnings

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lobpcg

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.calculus._laplacian import Laplacian
from pyg_diffgeo.calculus._linear import Solver
from pyg_diffgeo.errors import ConvergenceError

_DENSE_POINTS = 400
_GUARD_VECTORS = 6  # beyond the wanted ones, so that no copy of a repeated value is missed
_RESIDUAL = 1e-4  # of the lowest values' size; the values' own error is about its square
_BLOCK, _KRYLOV_FACTOR, _TOLERANCE = 8, 8, 1e-10
_ROUNDS = 3000


def eigenpairs(laplacian: Laplacian, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ascending values ``[count]``, and vectors ``[n, count]`` that are orthonormal in M.

    Each vector lives on one component, and each component has one exact zero.
    """
    labels = laplacian.components
    check_size(
        (2 * count, len(labels)),
        "The eigensolver's basis",
        "Ask for fewer; heat() and wave() need none",
    )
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
        root = sparse.diags(mass**-0.5)
        matrix = (root @ laplacian.stiffness[rows][:, rows] @ root).tocsr()
        rate, lowest = float(np.median(matrix.diagonal())), len(rows) ** (-2 / laplacian.dim)
        if len(rows) <= max(_DENSE_POINTS, _KRYLOV_FACTOR * count):
            values, vectors = linalg.eigh(matrix.toarray() / rate, subset_by_index=(0, count - 1))
        elif laplacian.factorizes(len(rows)):
            values, vectors = _shift_invert(matrix / rate, count, lowest)
        else:
            values, vectors = _preconditioned(matrix / rate, count, lowest)
        values, vectors = rate * values.clip(min=0), root @ vectors
    values[0], vectors[:, 0] = 0.0, mass.sum() ** -0.5
    return values, vectors


def _shift_invert(matrix: sparse.csr_matrix, count: int, shift: float) -> tuple[np.ndarray, ...]:
    """Block Lanczos on the inverse. ARPACK takes one vector at a time, at thrice the cost."""
    n = matrix.shape[0]
    solver = Solver(matrix + shift * sparse.identity(n), direct=True)
    most = min(n, _KRYLOV_FACTOR * count + 30 * _BLOCK) // _BLOCK * _BLOCK
    basis, small = np.empty((most, n)), np.zeros((most, most))  # rows that stay unused cost nothing
    block = _orthonormal(np.random.default_rng(0).standard_normal((_BLOCK, n)))[0]
    for end in range(_BLOCK, most + 1, _BLOCK):
        basis[end - _BLOCK : end], known = block, basis[:end]
        image = solver.solve(block.T).T
        small[end - _BLOCK : end, :end] = image @ known.T
        block, link = _orthonormal(image - small[end - _BLOCK : end, :end] @ known)
        block = _orthonormal(block - (block @ known.T) @ known)[0]  # once is not enough
        if end >= 2 * count:
            values, mixing = (x[..., ::-1][..., :count] for x in np.linalg.eigh(small[:end, :end]))
            if (np.linalg.norm(link @ mixing[-_BLOCK:], axis=0) < _TOLERANCE * values).all():
                return 1 / values - shift, known.T @ mixing
    raise ConvergenceError("The eigenvectors did not converge. Remove outliers, or ask for fewer.")


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    q, r = linalg.qr(rows.T, mode="economic", check_finite=False)
    return q.T, r


def _preconditioned(matrix: sparse.csr_matrix, count: int, lowest: float) -> tuple[np.ndarray, ...]:
    start = np.random.default_rng(0).standard_normal((matrix.shape[0], count + _GUARD_VECTORS))
    jacobi, tolerance = sparse.diags(1 / matrix.diagonal()), _RESIDUAL * lowest
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # convergence is judged below, without the guard vectors
        values, vectors = lobpcg(
            matrix, start, M=jacobi, tol=tolerance, maxiter=_ROUNDS, largest=False
        )
    values, vectors = values[:count], vectors[:, :count]
    if np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() > 10 * tolerance:
        raise ConvergenceError(
            "The eigenvectors did not converge. Remove outliers, or ask for fewer."
        )
    return values, vectors
