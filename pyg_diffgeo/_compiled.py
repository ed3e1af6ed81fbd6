"""Numba's options for all compiled loops."""

from collections.abc import Callable
from typing import Any

import numba


def compiler(reorder: bool) -> Callable[[Any], Any]:
    """A decorator for loops that run beside other threads, and may ``reorder`` their sums."""
    options = {"nogil": True, "fastmath": {"reassoc", "contract"} if reorder else False}

    def compiled(loop: Any) -> Any:
        try:
            return numba.njit(cache=True, **options)(loop)
        except RuntimeError:  # nowhere to write, as in a read-only container
            return numba.njit(**options)(loop)

    return compiled
