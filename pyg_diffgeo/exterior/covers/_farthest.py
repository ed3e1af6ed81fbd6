"""A compiled loop for farthest-point sampling along a graph."""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler


@compiler(reorder=False)
def add_landmarks(
    starts: Any, ends: Any, lengths: Any, distance: Any, cell: Any, first: int, last: int
) -> None:
    """Add the landmarks numbered ``first:last``, each at the point farthest from those before it.

    ``starts``, ``ends`` and ``lengths`` are the graph in compressed sparse row form. Each point's
    ``distance`` to its nearest landmark, and that landmark's number ``cell``, are updated in place.
    """
    n = len(distance)
    queue = np.empty(n + 1, np.int64)  # a ring buffer of the points whose distance has fallen
    is_queued = np.zeros(n, np.bool_)
    for landmark in range(first, last):
        source = 0
        for i in range(n):
            if distance[i] > distance[source]:
                source = i
        distance[source] = 0.0
        cell[source] = landmark
        queue[0] = source
        head, tail = 0, 1
        while head != tail:
            i = queue[head]
            head = (head + 1) % (n + 1)
            is_queued[i] = False
            for edge in range(starts[i], starts[i + 1]):
                j = ends[edge]
                if distance[i] + lengths[edge] < distance[j]:
                    distance[j] = distance[i] + lengths[edge]
                    cell[j] = landmark
                    if not is_queued[j]:
                        is_queued[j] = True
                        queue[tail] = j
                        tail = (tail + 1) % (n + 1)
