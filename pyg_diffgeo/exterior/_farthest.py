"""A compiled loop for farthest-point sampling along a graph."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler


@compiler(reorder=False)
def add_landmarks(
    starts: Any, ends: Any, lengths: Any, distance: Any, cell: Any, first: int, last: int
) -> None:
    """Add the landmarks ``first:last``, and update each point's ``distance`` and ``cell``."""
    n = len(distance)
    queue, waiting = np.empty(n + 1, np.int64), np.zeros(n, np.bool_)
    for landmark in range(first, last):
        source = 0
        for i in range(n):
            if distance[i] > distance[source]:
                source = i
        distance[source], cell[source], queue[0], head, tail = 0.0, landmark, source, 0, 1
        while head != tail:
            i, head = queue[head], (head + 1) % (n + 1)
            waiting[i] = False
            for edge in range(starts[i], starts[i + 1]):
                j = ends[edge]
                if distance[i] + lengths[edge] < distance[j]:
                    distance[j], cell[j] = distance[i] + lengths[edge], landmark
                    if not waiting[j]:
                        queue[tail], waiting[j], tail = j, True, (tail + 1) % (n + 1)
