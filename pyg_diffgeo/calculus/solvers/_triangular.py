"""Compiled triangular solves with sparse factors, much faster than SuperLU's on many columns."""

from typing import Any

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.intrinsics import registers, unsigned


@compiler(reorder=True)
def solve(starts: Any, rows: Any, entries: Any, pivots: Any, x: Any, columns: Any) -> None:
    """Turn ``x`` ``[n, len(columns)]`` into (L·diag(pivots)·Lᵀ)⁻¹x.

    The first three arguments are L in compressed sparse column form, without its unit diagonal.
    Only the length of ``columns`` is used. It is a tuple, so that the compiler knows that length.
    """
    width = len(columns)
    row = registers(x, columns, (0,))
    for j in range(len(x)):  # forward substitution
        for c in range(width):
            row[c] = x[j, c]
        for e in range(unsigned(starts[j]), unsigned(starts[j + 1])):
            i = unsigned(rows[e])
            entry = entries[e]
            for c in range(width):
                x[i, c] -= entry * row[c]
    for j in range(len(x) - 1, -1, -1):  # division by the pivots, and back substitution
        for c in range(width):
            row[c] = x[j, c] / pivots[j]
        for e in range(unsigned(starts[j]), unsigned(starts[j + 1])):
            i = unsigned(rows[e])
            entry = entries[e]
            for c in range(width):
                row[c] -= entry * x[i, c]
        for c in range(width):
            x[j, c] = row[c]
