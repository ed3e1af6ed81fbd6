"""Compiled loops over the rows of a sparse partition of unity λ.

Both take λ in compressed sparse row form, as ``starts``, ``indices`` and ``data``.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)


@_compile
def top(columns: Any, values: Any, starts: Any, indices: Any, data: Any) -> None:
    """Insertion-sort each row's largest entries, descending, into arrays ``[n, q]`` of zeros."""
    last = columns.shape[1] - 1
    for i in range(len(columns)):
        for entry in range(starts[i], starts[i + 1]):
            place = min(entry - starts[i], last + 1)
            while place > 0 and values[i, place - 1] < data[entry]:
                if place <= last:
                    columns[i, place] = columns[i, place - 1]
                    values[i, place] = values[i, place - 1]
                place -= 1
            if place <= last:
                columns[i, place] = indices[entry]
                values[i, place] = data[entry]


@_compile
def slopes(
    out: Any, wanted: Any, count: Any, stencil: Any, near: Any, starts: Any, indices: Any,
    data: Any, patches: int,
) -> None:  # fmt: skip
    """Add to ``out`` ``[n, q, d]`` the derivatives of λ for the patches ``wanted[i, :count[i]]``.

    ``stencil`` ``[n, d, k]`` weighs the values at the neighbours ``near`` ``[n, k]``.
    """
    slot_of_patch = np.full(patches, -1)  # −1 unless the current point wants the patch
    for i in range(len(out)):
        for slot in range(count[i]):
            slot_of_patch[wanted[i, slot]] = slot
        for neighbor in range(near.shape[1]):
            j = near[i, neighbor]
            for entry in range(starts[j], starts[j + 1]):
                slot = slot_of_patch[indices[entry]]
                if slot >= 0:
                    for axis in range(out.shape[2]):
                        out[i, slot, axis] += stencil[i, axis, neighbor] * data[entry]
        for slot in range(count[i]):
            slot_of_patch[wanted[i, slot]] = -1
