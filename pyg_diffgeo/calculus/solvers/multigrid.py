"""One V-cycle of algebraic multigrid, on many columns at once; PyAMG's own takes one at a time."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

_COARSEST = 300  # unknowns, for which a dense inverse is used
_DAMPING = 1.5  # over each row's absolute sum; below 2 the smoother converges on any Laplacian
_STRENGTH = 0.02  # weaker links do not join points, which keeps the aggregates small


class _Level(NamedTuple):
    matrix: sparse.csr_matrix
    jacobi: np.ndarray  # the smoother's factor for each row, [n, 1]
    prolongation: sparse.csr_matrix
    restriction: sparse.csr_matrix


class Multigrid:
    """An approximate inverse of a Laplacian plus a diagonal, by smoothed aggregation.

    It is itself positive definite, so it can precondition conjugate gradients.
    """

    def __init__(self, matrix: sparse.csr_matrix) -> None:
        import pyamg

        hierarchy = pyamg.smoothed_aggregation_solver(
            sparse.csr_matrix(matrix),
            strength=("symmetric", {"theta": _STRENGTH}),
            smooth=("jacobi", {"weighting": "local"}),  # the default draws global random numbers
            improve_candidates=None,
            max_coarse=_COARSEST,
        ).levels
        self.levels = [
            _Level(
                matrix=level.A.tocsr(),
                jacobi=_DAMPING / _absolute_row_sums(level.A),
                prolongation=level.P.tocsr(),
                restriction=level.R.tocsr(),
            )
            for level in hierarchy[:-1]
        ]
        coarsest = hierarchy[-1].A
        if coarsest.shape[0] <= _COARSEST:
            self.coarsest_inverse = linalg.pinvh(coarsest.toarray())
        else:  # no strong links are left
            self.coarsest_inverse = sparse.diags(1 / _absolute_row_sums(coarsest)[:, 0])

    def __call__(self, b: np.ndarray, depth: int = 0) -> np.ndarray:
        """Solve approximately for the columns of ``b``, from the level at ``depth`` down."""
        if depth == len(self.levels):
            return self.coarsest_inverse @ b
        matrix, jacobi, prolongation, restriction = self.levels[depth]
        x = jacobi * b
        x += prolongation @ self(restriction @ (b - matrix @ x), depth + 1)
        return x + jacobi * (b - matrix @ x)


def _absolute_row_sums(matrix: sparse.csr_matrix) -> np.ndarray:
    """Σ_j |a_ij| as a column ``[n, 1]``, with 1 for an empty row."""
    sums = np.asarray(abs(matrix).sum(1)).reshape(-1, 1)
    return np.where(sums > 0, sums, 1)
