"""The lowest solutions of L u = λ M u."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse.linalg import lobpcg
from torch import Tensor

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.solvers._multigrid import Multigrid
from pyg_diffgeo.calculus.solvers.linear import factorize
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.metric.eigen import fix_signs

_DENSE_POINTS = 400
_GUARD_VECTORS = 6  # beyond the wanted ones, so that no copy of a repeated value is missed
_RESIDUAL = 1e-4  # of the lowest values' size; the values' own error is about its square
_BLOCK, _KRYLOV_FACTOR, _TOLERANCE = 8, 8, 1e-10
_INDEPENDENT = 1e-8  # a Gram matrix this well conditioned leaves an error that one repeat removes
_ROUNDS = 3000
_FAILED = "The eigenvectors did not converge. Remove outliers, or ask for fewer."


def lowest(
    values: np.ndarray, vectors: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of the pairs from ``by_component``, the ``count`` lowest: those of the whole space."""
    exists = np.arange(values.shape[1]) < np.bincount(labels)[:, None]
    component, mode = np.nonzero(exists)
    chosen = np.argsort(values[exists], kind="stable")[:count]
    component, mode = component[chosen], mode[chosen]
    return values[component, mode], vectors[:, mode] * (labels[:, None] == component)


def by_component(laplacian: Laplacian, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each component's own pairs: values ``[components, count]``, and vectors ``[n, count]``.

    A point's row holds the vectors of its component. One with too few points is padded with zeros.
    """
    labels = laplacian.components
    remedy = "Ask for fewer; heat() and wave() need none"
    check_size((2 * count, len(labels)), "The eigensolver's basis", remedy)
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    stiffness = laplacian.stiffness if len(sizes) == 1 else laplacian.stiffness[order][:, order]
    values, vectors = np.zeros((len(sizes), count)), np.zeros((len(labels), count))
    vectors[:, 0] = np.bincount(labels, laplacian.mass)[labels] ** -0.5
    ends = sizes.cumsum()
    for number in np.flatnonzero(np.minimum(sizes, count) > 1):
        block, modes = slice(ends[number] - sizes[number], ends[number]), min(count, sizes[number])
        found = _connected(laplacian, stiffness[block, block].copy(), order[block], modes)
        values[number, 1:modes] = found[0][1:]
        vectors[order[block], 1:modes] = fix_signs(torch.from_numpy(found[1][:, 1:])).numpy()
    return values, vectors


def _connected(
    laplacian: Laplacian, matrix: sparse.csr_matrix, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of the component with these ``rows``, whose stiffness ``matrix`` is overwritten."""
    mass = laplacian.mass[rows]
    root = mass**-0.5
    matrix.data *= np.repeat(root, np.diff(matrix.indptr)) * root[matrix.indices]
    rate, shift = float(np.median(matrix.diagonal())), len(rows) ** (-2 / laplacian.dim)
    if len(rows) <= max(_DENSE_POINTS, _KRYLOV_FACTOR * count):
        values, vectors = _dense(matrix.toarray() / rate, count)
    elif laplacian.factorizes(len(rows)):
        values, vectors = _shift_invert(matrix / rate, count, shift)
    else:
        values, vectors = _preconditioned(matrix / rate, count, shift, mass**0.5)
    return rate * values.clip(min=0), root[:, None] * vectors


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
    from pyg_diffgeo.calculus.solvers._triangular import solve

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
    matrix: sparse.csr_matrix, count: int, shift: float, constant: np.ndarray
) -> tuple[np.ndarray, ...]:
    start = np.random.default_rng(0).standard_normal((matrix.shape[0], count + _GUARD_VECTORS))
    scale, tolerance = constant[:, None], _RESIDUAL * shift
    weak = sparse.diags(constant) @ matrix @ sparse.diags(constant)
    cycle = Multigrid(weak + sparse.diags(shift * constant**2))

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
