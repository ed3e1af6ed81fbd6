"""A compiled solve with a sparse factorisation, much faster than SuperLU's on a block."""

from typing import Any

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import registers, unsigned


@compiler(reorder=True)
def solve(starts: Any, rows: Any, entries: Any, pivots: Any, x: Any, columns: Any) -> None:
    """Turn ``x`` ``[n, len(columns)]`` into (L·diag(pivots)·Lᵀ)⁻¹x.

    The first three arguments are L in CSC form, without its unit diagonal. ``columns`` is a tuple,
    so that its length is a constant.
    """
    width = len(columns)
    own = registers(x, columns, (0,))
    for j in range(len(x)):
        for c in range(width):
            own[c] = x[j, c]
        for e in range(unsigned(starts[j]), unsigned(starts[j + 1])):
            i, entry = unsigned(rows[e]), entries[e]
            for c in range(width):
                x[i, c] -= entry * own[c]
    for j in range(len(x) - 1, -1, -1):
        for c in range(width):
            own[c] = x[j, c] / pivots[j]
        for e in range(unsigned(starts[j]), unsigned(starts[j + 1])):
            i, entry = unsigned(rows[e]), entries[e]
            for c in range(width):
                own[c] -= entry * x[i, c]
        for c in range(width):
            x[j, c] = own[c]
