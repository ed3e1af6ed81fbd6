"""The first minute: `pyg-diffgeo demo` after an install, and again, beside an earlier commit.

A first run has an empty Numba cache, as after an install. The argument is the earlier commit.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.support.harness import header, row

EARLIER = sys.argv[1] if len(sys.argv) > 1 else "17c80eb"
ROOT = Path(__file__).resolve().parents[2]
TURNS = 3


def first_and_second(package_parent):
    """The seconds of two runs that share a fresh cache."""
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pyg_diffgeo.cli", "demo", "--overwrite"]
        env = os.environ | {"PYTHONPATH": str(package_parent), "NUMBA_CACHE_DIR": scratch}
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(command, cwd=scratch, env=env, capture_output=True, check=True)
            times.append(time.perf_counter() - start)
    return times


with tempfile.TemporaryDirectory() as earlier:
    archive = subprocess.check_output(["git", "archive", EARLIER, "pyg_diffgeo"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(earlier, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", earlier], check=True)  # as pip does
    turns = [[*first_and_second(ROOT), *first_and_second(earlier)] for _ in range(TURNS)]
first, second, earlier_first, earlier_second = map(statistics.median, zip(*turns, strict=True))
header("`demo`", "Seconds", f"At commit {EARLIER}", "Ratio")
row("First run", first, earlier_first, first / earlier_first)
row("Second run", second, earlier_second, second / earlier_second)
