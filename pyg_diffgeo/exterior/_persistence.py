"""The barcode of a nerve as its level falls, and integer cocycles for the bars that last."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.exterior._nerve import TOP, Nerve

_PRIME = 1009  # gives the real Betti numbers unless a space has torsion of this order
_DENOMINATORS = 12


def barcode(nerve: Nerve) -> np.ndarray:
    """Rows (degree, level of birth, level of death); a class that never dies has death 0."""
    import gudhi

    tree = gudhi.SimplexTree()
    for simplices, levels in zip(nerve.simplices, nerve.levels, strict=True):
        if len(simplices):
            tree.insert_batch(simplices.T, -levels)
    tree.compute_persistence(_PRIME, persistence_dim_max=tree.dimension() < TOP)
    parts = [
        tree.persistence_intervals_in_dimension(degree).reshape(-1, 2) for degree in range(TOP)
    ]
    degrees = np.repeat(np.arange(TOP), [len(part) for part in parts])
    return np.c_[degrees, (-np.concatenate(parts)).clip(min=0)]


def cocycles(nerve: Nerve, born_above: float) -> dict[int, np.ndarray]:
    """For degrees 1 and 2, a column for each class that is born above a level and never dies.

    GUDHI gives no cocycles, so this reduces the coboundary matrices as persistent cohomology does.
    """
    ranks = [np.argsort(-levels, kind="stable").argsort() for levels in nerve.levels]
    edges, vertices = nerve.simplices[1], len(nerve.simplices[0])
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_matrix((ranks[1] + 1.0, edges.T), (vertices,) * 2)
    )
    paired, result = set((tree.data - 1).astype(int).tolist()), {}
    for degree in (1, 2):
        order, d = ranks[degree].argsort(), nerve.coboundary(degree)
        lasting, paired = _reduce(d[ranks[degree + 1].argsort()][:, order].tocsc(), paired)
        check_size((2 * len(lasting), len(order)), "The classes", "Take a part of the space")
        columns = []
        for birth, cochain in lasting.items():
            if nerve.levels[degree][order[birth]] > born_above:
                column = np.zeros(len(order), np.int64)
                column[order[list(cochain)]] = list(cochain.values())
                columns.append(_lifted(column, d))
        result[degree] = np.array(columns[::-1], np.int64).reshape(len(columns), len(order)).T
    return result


def _reduce(d: sparse.csc_matrix, skipped: set[int]) -> tuple[dict[int, dict[int, int]], set[int]]:
    """The cocycle of each simplex whose column reduces to zero, and the pivots of the others."""
    d.sort_indices()
    starts, rows, signs = d.indptr.tolist(), d.indices.tolist(), (d.data % _PRIME).tolist()
    owners: dict[int, int] = {}
    changed: dict[int, tuple[dict[int, int], dict[int, int]]] = {}  # most columns never are
    lasting = {}

    def entries(simplex: int) -> tuple[dict[int, int], dict[int, int]]:
        span = slice(starts[simplex], starts[simplex + 1])
        return changed.get(simplex) or (
            dict(zip(rows[span], signs[span], strict=True)),
            {simplex: 1},
        )

    for simplex in range(d.shape[1] - 1, -1, -1):
        if simplex in skipped:
            continue
        if starts[simplex] < starts[simplex + 1] and rows[starts[simplex]] not in owners:
            owners[rows[starts[simplex]]] = simplex
            continue
        column, cochain = changed[simplex] = entries(simplex)
        while column and (pivot := min(column)) in owners:
            other = entries(owners[pivot])
            factor = column[pivot] * pow(other[0][pivot], -1, _PRIME)
            for mine, theirs in zip((column, cochain), other, strict=True):
                for key, value in theirs.items():
                    if rest := (mine.get(key, 0) - factor * value) % _PRIME:
                        mine[key] = rest
                    else:
                        del mine[key]
        if column:
            owners[pivot] = simplex
        else:
            lasting[simplex] = cochain
    return lasting, set(owners)


def _lifted(column: np.ndarray, d: sparse.csr_matrix) -> np.ndarray:
    """A cocycle of integers from one modulo the prime, which may stand for fractions."""
    for denominator in range(1, _DENOMINATORS + 1):
        lifted = (denominator * column + _PRIME // 2) % _PRIME - _PRIME // 2
        if not (d @ lifted).any():
            return lifted
    raise ConvergenceError("A class has no small integer cocycle. Try another number of landmarks.")
