"""How loops are compiled by Numba: once for each installation, and with a word to the user."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from pyg_diffgeo._progress import announce_compilation


class _Announcer(event.Listener):
    """Names each of our loops when Numba starts to compile it. A cached loop raises no event."""

    depth = 0  # a loop compiles the functions that it calls; Numba's lock keeps threads apart

    def on_start(self, started: event.Event) -> None:
        loop = started.data["dispatcher"].py_func
        self.depth += 1
        package, _, module = (loop.__module__ or "").partition(".")
        if self.depth == 1 and package == __package__:
            announce_compilation(f"{module.partition('.')[0]}.{loop.__name__.lstrip('_')}")

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1


event.register("numba:compile", _Announcer())


def compiler(reorder: bool) -> Callable[[Any], Any]:
    """A decorator for loops that run beside other threads, and may ``reorder`` their sums."""
    options = {"nogil": True, "fastmath": {"reassoc", "contract"} if reorder else False}

    def compiled(loop: Any) -> Any:
        try:
            return numba.njit(cache=True, **options)(loop)
        except RuntimeError:  # nowhere to write, as in a read-only container
            return numba.njit(**options)(loop)

    return compiled
