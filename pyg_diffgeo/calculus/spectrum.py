"""The lowest eigenpairs of the weak Laplacian: the solutions of L u = λ M u.

Each connected component is solved alone, as the symmetric matrix M^{-1/2} L M^{-1/2}. A small one
goes to a dense solver, one that can be factorised to shift-invert block Lanczos, and any other to
LOBPCG (locally optimal block preconditioned conjugate gradients) with multigrid.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse.linalg import lobpcg
from torch import Tensor

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.solvers.linear import factorize
from pyg_diffgeo.calculus.solvers.multigrid import Multigrid
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.metric.eigen import fix_signs

_DENSE_POINTS = 400
_NOT_CONVERGED = "The eigenvectors did not converge. Remove outliers, or ask for fewer."

# Block Lanczos
_BLOCK = 8  # vectors that are iterated together
_KRYLOV_FACTOR = 8  # the basis may hold so many vectors for each wanted one
_SPARE_BLOCKS = 30  # and so many blocks more
_LANCZOS_TOLERANCE = 1e-10
_INDEPENDENT = 1e-8  # a Gram matrix this well conditioned leaves an error that one repeat removes

# LOBPCG
_GUARD_VECTORS = 6  # beyond the wanted ones, so that no copy of a repeated value is missed
_LOBPCG_TOLERANCE = 1e-4  # of the lowest values' size; the values' own error is about its square
_LOBPCG_SLACK = 10  # a result is accepted with so many times that residual
_LOBPCG_ITERATIONS = 3000

_Eigenpairs = tuple[np.ndarray, np.ndarray]  # values, and vectors as columns


def by_component(laplacian: Laplacian, count: int) -> _Eigenpairs:
    """Each component's own pairs: values ``[components, count]``, and vectors ``[n, count]``.

    A point's row holds the vectors of its component. One with too few points is padded with zeros.
    """
    labels = laplacian.components
    remedy = "Ask for fewer; heat() and wave() need none"
    check_size((2 * count, len(labels)), "The eigensolver's basis", remedy)
    sizes = np.bincount(labels)
    ends = sizes.cumsum()
    order = np.argsort(labels, kind="stable")
    stiffness = laplacian.stiffness if len(sizes) == 1 else laplacian.stiffness[order][:, order]

    # The first pair of each component is known exactly: 0, and a constant.
    values = np.zeros((len(sizes), count))
    vectors = np.zeros((len(labels), count))
    vectors[:, 0] = np.bincount(labels, laplacian.mass)[labels] ** -0.5
    for component in np.flatnonzero(np.minimum(sizes, count) > 1):
        block = slice(ends[component] - sizes[component], ends[component])
        rows = order[block]
        modes = min(count, sizes[component])
        own_values, own_vectors = _of_component(
            laplacian, stiffness[block, block].copy(), rows, modes
        )
        values[component, 1:modes] = own_values[1:]
        vectors[rows, 1:modes] = fix_signs(torch.from_numpy(own_vectors[:, 1:])).numpy()
    return values, vectors


def lowest(values: np.ndarray, vectors: np.ndarray, labels: np.ndarray, count: int) -> _Eigenpairs:
    """The ``count`` lowest pairs of the whole space, from the results of ``by_component``."""
    exists = np.arange(values.shape[1]) < np.bincount(labels)[:, None]
    component, mode = np.nonzero(exists)
    chosen = np.argsort(values[exists], kind="stable")[:count]
    component, mode = component[chosen], mode[chosen]
    return values[component, mode], vectors[:, mode] * (labels[:, None] == component)


def _of_component(
    laplacian: Laplacian, matrix: sparse.csr_matrix, rows: np.ndarray, count: int
) -> _Eigenpairs:
    """The pairs of the component with these ``rows``. Its stiffness ``matrix`` is overwritten."""
    mass = laplacian.mass[rows]
    inverse_root = mass**-0.5
    matrix.data *= np.repeat(inverse_root, np.diff(matrix.indptr)) * inverse_root[matrix.indices]
    rate = float(np.median(matrix.diagonal()))
    shift = len(rows) ** (-2 / laplacian.dim)  # the size of the lowest values, over the rate
    if len(rows) <= max(_DENSE_POINTS, _KRYLOV_FACTOR * count):
        values, vectors = _dense(matrix.toarray() / rate, count)
    elif laplacian.is_factorizable(len(rows)):
        values, vectors = _block_lanczos(matrix / rate, count, shift)
    else:
        values, vectors = _multigrid_lobpcg(matrix / rate, count, shift, mass**0.5)
    return rate * values.clip(min=0), inverse_root[:, None] * vectors


def _dense(matrix: np.ndarray, count: int) -> _Eigenpairs:
    if _KRYLOV_FACTOR * count < len(matrix):
        return linalg.eigh(matrix, subset_by_index=(0, count - 1))
    values, vectors = np.linalg.eigh(matrix)  # divide and conquer finds all in less time
    return values[:count], vectors[:, :count]


def _block_lanczos(matrix: sparse.csr_matrix, count: int, shift: float) -> _Eigenpairs:
    """Block Lanczos on (matrix + shift)⁻¹. ARPACK takes one vector at a time, which is slower.

    Vectors are held as rows.
    """
    n = matrix.shape[0]
    invert, order = _block_inverse(matrix + shift * sparse.identity(n))
    capacity = min(n, _KRYLOV_FACTOR * count + _SPARE_BLOCKS * _BLOCK) // _BLOCK * _BLOCK
    basis = torch.empty(capacity, n, dtype=torch.float64)  # rows that stay unused cost nothing
    tridiagonal = basis.new_zeros(capacity + _BLOCK, capacity)  # only its lower half is read
    start = np.random.default_rng(0).standard_normal((_BLOCK, n))
    block, _ = _orthonormalize(torch.from_numpy(start))
    for end in range(_BLOCK, capacity + 1, _BLOCK):
        newest = slice(end - _BLOCK, end)
        basis[newest] = block
        so_far = basis[:end]
        last_two_blocks = basis[max(end - 2 * _BLOCK, 0) : end]

        image = invert(block)
        overlaps = image @ last_two_blocks.T
        block, first_factor = _orthonormalize(image.addmm_(overlaps, last_two_blocks, alpha=-1))
        # A second pass, against the whole basis, removes what rounding left.
        block, second_factor = _orthonormalize(block.addmm_(block @ so_far.T, so_far, alpha=-1))
        off_diagonal = second_factor @ first_factor
        tridiagonal[newest, newest] = overlaps[:, -_BLOCK:]
        tridiagonal[end : end + _BLOCK, newest] = off_diagonal
        if end < 2 * count:
            continue

        ritz_values, ritz_vectors = torch.linalg.eigh(tridiagonal[:end, :end])
        ritz_values = ritz_values.flip(-1)[:count]
        ritz_vectors = ritz_vectors.flip(-1)[:, :count]
        residual = off_diagonal @ ritz_vectors[-_BLOCK:] / ritz_values
        if bool((residual.norm(dim=0) < _LANCZOS_TOLERANCE).all()):
            # Adding the residual applies the inverse once more, which smooths what is left.
            vectors = (so_far.T @ ritz_vectors).addmm_(block.T, residual)
            return (1 / ritz_values - shift).numpy(), vectors.numpy()[order]
    raise ConvergenceError(_NOT_CONVERGED)


def _block_inverse(matrix: sparse.csr_matrix) -> tuple[Callable[[Tensor], Tensor], np.ndarray]:
    """The inverse as a function of blocks ``[block, n]``, and the order of their entries.

    The factorisation permutes the points: entry ``order[i]`` of a row belongs to point i.
    """
    from pyg_diffgeo.calculus.solvers._triangular import solve

    factors = factorize(matrix)  # positive definite, so no pivoting: U is diag(pivots)·Lᵀ
    lower = sparse.tril(factors.L, -1, "csc")
    pivots = factors.U.diagonal()

    def invert(rows: Tensor) -> Tensor:
        x = rows.T.clone(memory_format=torch.contiguous_format)
        solve(lower.indptr, lower.indices, lower.data, pivots, x.numpy(), (0,) * _BLOCK)
        return x.T.contiguous()

    return invert, factors.perm_c.copy()


def _orthonormalize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal rows Q, and R with rows = RᵀQ: from the Gram matrix where that is accurate."""
    values, axes = torch.linalg.eigh(rows @ rows.T)
    if values[0] > _INDEPENDENT * values[-1]:
        return (axes / values.sqrt()).T @ rows, (axes * values.sqrt()).T
    q, r = torch.linalg.qr(rows.T)
    return q.T, r


def _multigrid_lobpcg(
    matrix: sparse.csr_matrix, count: int, shift: float, root_mass: np.ndarray
) -> _Eigenpairs:
    """LOBPCG, preconditioned by multigrid on L + shift·M."""
    start = np.random.default_rng(0).standard_normal((matrix.shape[0], count + _GUARD_VECTORS))
    tolerance = _LOBPCG_TOLERANCE * shift
    stiffness = sparse.diags(root_mass) @ matrix @ sparse.diags(root_mass)
    cycle = Multigrid(stiffness + sparse.diags(shift * root_mass**2))

    def precondition(x: np.ndarray) -> np.ndarray:
        return root_mass[:, None] * cycle(root_mass[:, None] * x)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # convergence is judged below, without the guard vectors
        values, vectors = lobpcg(
            matrix, start, M=precondition, tol=tolerance, maxiter=_LOBPCG_ITERATIONS, largest=False
        )
    values, vectors = values[:count], vectors[:, :count]
    residual = np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max()
    if residual > _LOBPCG_SLACK * tolerance:
        raise ConvergenceError(_NOT_CONVERGED)
    return values, vectors
