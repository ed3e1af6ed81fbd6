"""Compiled loops over the rows of a sparse partition of unity λ."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)


@_compile
def top(columns: Any, values: Any, starts: Any, indices: Any, data: Any) -> None:
    """Each row's largest entries, falling, into zeros."""
    last = columns.shape[1] - 1
    for i in range(len(columns)):
        for entry in range(starts[i], starts[i + 1]):
            place = min(entry - starts[i], last + 1)
            while place > 0 and values[i, place - 1] < data[entry]:
                if place <= last:
                    columns[i, place], values[i, place] = (
                        columns[i, place - 1],
                        values[i, place - 1],
                    )
                place -= 1
            if place <= last:
                columns[i, place], values[i, place] = indices[entry], data[entry]


@_compile
def slopes(
    out: Any, wanted: Any, count: Any, stencil: Any, near: Any, starts: Any, indices: Any,
    data: Any, patches: int,
) -> None:  # fmt: skip
    """The derivatives ``[n, q, d]`` of each point's first ``count`` ``wanted`` columns."""
    slot = np.full(patches, -1)
    for i in range(len(out)):
        for c in range(count[i]):
            slot[wanted[i, c]] = c
        for a in range(near.shape[1]):
            for entry in range(starts[near[i, a]], starts[near[i, a] + 1]):
                c = slot[indices[entry]]
                for d in range(out.shape[2] if c >= 0 else 0):
                    out[i, c, d] += stencil[i, d, a] * data[entry]
        for c in range(count[i]):
            slot[wanted[i, c]] = -1
