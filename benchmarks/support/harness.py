"""What the benchmarks share: timing, tables, and the folder of public data."""

import ctypes
import gc
import os
import statistics
import sys
import threading
import time
from pathlib import Path

import psutil


def seconds(work, repeats=5, warm_up=True):
    """The median time of a call."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row(*cells):
    """Print one line of a Markdown table."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def public_data():
    if not os.environ.get("PYG_DIFFGEO_DATA"):
        sys.exit("Set PYG_DIFFGEO_DATA to the folder of public data; docs/accuracy.md lists it.")
    return Path(os.environ["PYG_DIFFGEO_DATA"])


def side_by_side(*works, repeats=3):
    """The median time of each call, taken in turns after a warm-up, so that all meet one load.

    A short call is warmed up in every turn, or it would pay for the caches that its rival emptied.
    """
    is_short = [seconds(work, 1, warm_up=False) < 1 for work in works]
    times = [[*map(seconds, works, [1] * len(works), is_short)] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_mb(work):
    """How far the resident memory rises during a call."""
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed memory would hide the rise
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch():
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
        seen.append(process.memory_info().rss)
    finally:
        done.set()
        watcher.join()
    return round((max(seen) - seen[0]) / 1e6)


def once(work):
    """Seconds and peak memory of one call."""
    times = []
    memory = peak_mb(lambda: times.append(seconds(work, 1, warm_up=False)))
    return times[0], memory
