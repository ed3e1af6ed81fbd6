"""Persistent cohomology of a nerve: its barcode, and integer cocycles for the bars that last."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.exterior.covers.nerve import MAX_DEGREE, Nerve

_PRIME = 1009  # coefficients modulo this give the real Betti numbers, bar torsion of this order
_LARGEST_DENOMINATOR = 12  # of the fractions that a cocycle modulo the prime may stand for

_SparseVector = dict[int, int]  # its non-zero entries modulo the prime, by index


def barcode(nerve: Nerve) -> np.ndarray:
    """Rows (degree, level of birth, level of death); a class that never dies has death 0."""
    import gudhi

    tree = gudhi.SimplexTree()
    for simplices, levels in zip(nerve.simplices, nerve.levels, strict=True):
        if len(simplices):
            tree.insert_batch(simplices.T, -levels)  # GUDHI's filtrations rise
    tree.compute_persistence(_PRIME, persistence_dim_max=tree.dimension() < MAX_DEGREE)
    bars = [
        tree.persistence_intervals_in_dimension(degree).reshape(-1, 2)
        for degree in range(MAX_DEGREE)
    ]
    degrees = np.repeat(np.arange(MAX_DEGREE), [len(part) for part in bars])
    return np.c_[degrees, (-np.concatenate(bars)).clip(min=0)]


def cocycles(nerve: Nerve, born_above: float) -> dict[int, np.ndarray]:
    """Integer cocycles ``[simplices, classes]`` for the degrees 1 and 2.

    There is one for each class that is born above the level and never dies. GUDHI gives no
    cocycles, so this reduces the coboundary matrices as persistent cohomology does.
    """
    # A simplex's rank is its place in the order in which those of its dimension appear.
    ranks = [np.argsort(-levels, kind="stable").argsort() for levels in nerve.levels]
    paired = _spanning_forest(nerve, ranks[1])
    by_degree = {}
    for degree in (1, 2):
        order = ranks[degree].argsort()
        d = nerve.coboundary(degree)
        filtered_d = d[ranks[degree + 1].argsort()][:, order].tocsc()
        lasting, paired = _reduce(filtered_d, skipped=paired)
        check_size((2 * len(lasting), len(order)), "The classes", "Take a part of the space")
        columns = []
        for birth, cochain in lasting.items():
            if nerve.levels[degree][order[birth]] > born_above:
                column = np.zeros(len(order), np.int64)
                column[order[list(cochain)]] = list(cochain.values())
                columns.append(_integer_lift(column, d))
        by_degree[degree] = np.array(columns[::-1], np.int64).reshape(len(columns), len(order)).T
    return by_degree


def _spanning_forest(nerve: Nerve, edge_ranks: np.ndarray) -> set[int]:
    """The ranks of the edges that join two components when they appear, and so make no loop."""
    shape = (len(nerve.simplices[0]),) * 2
    graph = sparse.csr_matrix((edge_ranks + 1.0, nerve.simplices[1].T), shape)
    forest = csgraph.minimum_spanning_tree(graph)
    return set((forest.data - 1).astype(int).tolist())


def _reduce(d: sparse.csc_matrix, skipped: set[int]) -> tuple[dict[int, _SparseVector], set[int]]:
    """Reduce the columns of a coboundary matrix modulo the prime, from the last to the first.

    Returns:
        The cocycle of each simplex whose column reduces to zero, and the pivot rows of the other
        columns. Those rows are the simplices that the next degree skips.
    """
    d.sort_indices()
    starts = d.indptr.tolist()
    rows = d.indices.tolist()
    signs = (d.data % _PRIME).tolist()
    pivot_owner: dict[int, int] = {}
    reduced: dict[int, tuple[_SparseVector, _SparseVector]] = {}  # most columns never change
    lasting = {}

    def column_and_cochain(simplex: int) -> tuple[_SparseVector, _SparseVector]:
        """A simplex's column as it stands, and the cochain whose coboundary that is."""
        if simplex in reduced:
            return reduced[simplex]
        span = slice(starts[simplex], starts[simplex + 1])
        return dict(zip(rows[span], signs[span], strict=True)), {simplex: 1}

    for simplex in range(d.shape[1] - 1, -1, -1):
        if simplex in skipped:
            continue
        if starts[simplex] < starts[simplex + 1] and rows[starts[simplex]] not in pivot_owner:
            pivot_owner[rows[starts[simplex]]] = simplex
            continue
        column, cochain = column_and_cochain(simplex)
        reduced[simplex] = column, cochain
        while column:
            pivot = min(column)
            if pivot not in pivot_owner:
                pivot_owner[pivot] = simplex
                break
            other_column, other_cochain = column_and_cochain(pivot_owner[pivot])
            factor = column[pivot] * pow(other_column[pivot], -1, _PRIME)
            _subtract_multiple(column, factor, other_column)
            _subtract_multiple(cochain, factor, other_cochain)
        if not column:
            lasting[simplex] = cochain
    return lasting, set(pivot_owner)


def _subtract_multiple(target: _SparseVector, factor: int, other: _SparseVector) -> None:
    for index, value in other.items():
        remainder = (target.get(index, 0) - factor * value) % _PRIME
        if remainder:
            target[index] = remainder
        else:
            del target[index]


def _integer_lift(column: np.ndarray, d: sparse.csr_matrix) -> np.ndarray:
    """A cocycle of integers from one modulo the prime, which may stand for fractions."""
    for denominator in range(1, _LARGEST_DENOMINATOR + 1):
        lifted = (denominator * column + _PRIME // 2) % _PRIME - _PRIME // 2
        if not (d @ lifted).any():
            return lifted
    raise ConvergenceError("A class has no small integer cocycle. Try another number of landmarks.")
