"""Thread pools for work that releases Python's global interpreter lock.

``torch.get_num_threads()`` bounds the size of every pool. Nothing here calls
``torch.set_num_threads``, after which PyTorch's batched LU factorisation hangs in the whole
process. A thread limits its own OpenMP team instead.
"""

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
    """Cut ``range(rows)`` into up to ``most`` ranges, and run ``work(start, stop)`` on each.

    The calls run in parallel, so ``work`` should be a compiled loop that releases the lock.
    """
    threads = max(1, min(torch.get_num_threads(), most))
    if threads == 1:
        work(0, rows)
        return
    cuts = [rows * part // threads for part in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:
        other_ranges = pool.map(work, cuts[1:-1], cuts[2:])
        work(0, cuts[1])  # the calling thread takes the first range
        list(other_ranges)  # waits for the others, and raises their errors


def parallel_map(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """A parallel ``map`` without gradients, in which each item is worked on by a single thread.

    Torch would share each operation among its threads instead. For many small operations that
    gains little, and is ten times slower once another program takes a core.
    """
    chunks = list(items)
    threads = torch.get_num_threads()
    inference = torch.is_inference_mode_enabled()

    def task(item: _Item) -> _Result:
        with torch.inference_mode(inference), torch.no_grad():
            return work(item)

    if min(threads, len(chunks)) < 2:
        return [task(chunk) for chunk in chunks]
    pool = ThreadPoolExecutor(
        max_workers=min(threads, _MOST_THREADS),
        initializer=_keep_to_one_thread,
        initargs=(_openmp(),),
    )
    try:
        return list(pool.map(task, chunks))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run torch on the calling thread only, for jobs that cost less than waking the others."""
    torch.get_num_threads()  # must come first; see ``_keep_to_one_thread``
    with _openmp().limit(limits=1):
        yield


@functools.cache
def _openmp() -> threadpoolctl.ThreadpoolController:
    """The OpenMP runtimes in which a limit binds only the thread that sets it."""
    return threadpoolctl.ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _keep_to_one_thread(openmp: threadpoolctl.ThreadpoolController) -> None:
    """Limit the calling thread's OpenMP team to itself, for the rest of its life."""
    # A thread's first call sets its number of threads, which would undo an earlier limit.
    torch.get_num_threads()
    openmp.limit(limits=1)
