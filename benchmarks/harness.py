"""What the benchmarks share: timing, tables, and the folder of public data."""

import os
import statistics
import sys
import time
from pathlib import Path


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
