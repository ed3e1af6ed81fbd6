"""Compiled loops over bases in which every row has equally many entries."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=False)


@_compile
def nearest_shares(gaps: Any, columns: Any, shares: Any) -> None:
    """For each row of squared ``gaps``: where its smallest are, and the softmax of −gap/2 there."""
    width = columns.shape[1]
    for row in range(len(gaps)):
        least, where = shares[row], columns[row]
        least[:] = np.inf
        for column in range(gaps.shape[1]):
            gap, slot = gaps[row, column], width - 1
            if gap < least[slot]:
                while slot > 0 and least[slot - 1] > gap:
                    least[slot], where[slot] = least[slot - 1], where[slot - 1]
                    slot -= 1
                least[slot], where[slot] = gap, column
        first, total = least[0], 0.0
        for slot in range(width):
            least[slot] = np.exp((first - least[slot]) / 2)
            total += least[slot]
        for slot in range(width):
            least[slot] /= total


@_compile
def add_products(out: Any, columns: Any, values: Any, first: Any, second: Any, weight: Any) -> None:
    """Adds weight · (row ``first``)ᵀ (row ``second``) for each pair."""
    for pair in range(len(first)):
        x, y = first[pair], second[pair]
        for a in range(columns.shape[1]):
            row, scaled = out[columns[x, a]], weight[pair] * values[x, a]
            for b in range(columns.shape[1]):
                row[columns[y, b]] += scaled * values[y, b]
