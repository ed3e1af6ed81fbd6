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
TUNING = ("--steps", "70")  # what commit 17c80eb does by default


def first_and_second(package_parent, *options):
    """The seconds of two runs that share a fresh cache."""
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pyg_diffgeo.cli", "demo", "--overwrite", *options]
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
    cases = {
        "Default options": (ROOT,),
        f"With `{' '.join(TUNING)}`": (ROOT, *TUNING),
        f"At commit {EARLIER}": (earlier,),
    }
    turns = [{name: first_and_second(*case) for name, case in cases.items()} for _ in range(TURNS)]
header("`demo`", "First run (s)", "Second run (s)")
for name in cases:
    row(name, *(statistics.median(turn[name][run] for turn in turns) for run in range(2)))
