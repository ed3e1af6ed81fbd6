"""One cycle of algebraic multigrid, on many columns at once; PyAMG's own takes one at a time."""

import numpy as np
from scipy import linalg, sparse

_COARSEST = 300
_DAMPING = 1.5  # over each row's sum of sizes; below 2 the smoother converges on any Laplacian
_STRONG = 0.02  # weaker links do not join points, which keeps the aggregates small


class Multigrid:
    """An approximate inverse of a Laplacian plus a diagonal, itself positive definite."""

    def __init__(self, matrix: sparse.csr_matrix) -> None:
        import pyamg

        hierarchy = pyamg.smoothed_aggregation_solver(
            sparse.csr_matrix(matrix),
            strength=("symmetric", {"theta": _STRONG}),
            smooth=("jacobi", {"weighting": "local"}),  # the default draws global random numbers
            improve_candidates=None,
            max_coarse=_COARSEST,
        ).levels
        self.levels = [
            (level.A.tocsr(), _DAMPING / _row_sizes(level.A), level.P.tocsr(), level.R.tocsr())
            for level in hierarchy[:-1]
        ]
        last = hierarchy[-1].A
        self.last = (
            linalg.pinvh(last.toarray())
            if last.shape[0] <= _COARSEST
            else sparse.diags(1 / _row_sizes(last)[:, 0])  # no strong links are left
        )

    def __call__(self, b: np.ndarray, depth: int = 0) -> np.ndarray:
        if depth == len(self.levels):
            return self.last @ b
        matrix, scale, up, down = self.levels[depth]
        x = scale * b
        x += up @ self(down @ (b - matrix @ x), depth + 1)
        return x + scale * (b - matrix @ x)


def _row_sizes(matrix: sparse.csr_matrix) -> np.ndarray:
    sizes = np.asarray(abs(matrix).sum(1)).reshape(-1, 1)
    return np.where(sizes > 0, sizes, 1)
