"""Work that releases the interpreter's lock, shared among as many threads as torch may use."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import threadpoolctl
import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 8  # more would only queue for the lock, and hold more chunks in memory


def split_among(most: int, rows: int, work: Callable[[int, int], object]) -> None:
    """Call a compiled ``work(lo, hi)`` on up to ``most`` ranges that cover the rows, at once."""
    threads = max(1, min(torch.get_num_threads(), most))
    cuts = [rows * part // threads for part in range(threads + 1)]
    if threads == 1:
        work(0, rows)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(work, cuts[1:-1], cuts[2:])
        work(0, cuts[1])
        list(others)


def each(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """``work`` on every item, with one item to a thread and no gradients.

    Torch would share each operation among its threads instead. For many small operations that
    gains little, and is ten times slower once another program takes a core.
    """
    chunks, threads = list(items), torch.get_num_threads()
    inference = torch.is_inference_mode_enabled()

    def task(item: _Item) -> _Result:
        with torch.inference_mode(inference), torch.no_grad():
            return work(item)

    if min(threads, len(chunks)) < 2:
        return [*map(task, chunks)]
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS), "", _keep_to_one_thread, (_openmp(),))
    try:
        return list(pool.map(task, chunks))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def alone() -> Iterator[None]:
    """Keep the calling thread's operations to itself: waking others costs more than a tiny job."""
    torch.get_num_threads()
    with _openmp().limit(limits=1):
        yield


@functools.cache
def _openmp() -> threadpoolctl.ThreadpoolController:
    """The OpenMP runtimes in which a limit binds only the thread that sets it."""
    return threadpoolctl.ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _keep_to_one_thread(openmp: threadpoolctl.ThreadpoolController) -> None:
    """Never by ``torch.set_num_threads``: after it, batched LU hangs in the whole process."""
    torch.get_num_threads()  # a thread's first call sets its number, so that must come before
    openmp.limit(limits=1)
