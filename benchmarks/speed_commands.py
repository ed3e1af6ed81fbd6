"""The commands as a user runs them, each in a new process, beside mdtraj's reading of the files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mdtraj
from harness import header, public_data, row, seconds

FOLDER = public_data() / "md" / "pentapeptide"
FILES, TOP = sorted(FOLDER.glob("*.xtc")), FOLDER / "top.pdb"


def cost(*words):
    """Seconds on the clock and of CPU, and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as scratch:
        command, start = (
            [Path(sys.executable).with_name("pyg-diffgeo"), *words],
            time.perf_counter(),
        )
        child = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        assert child.returncode == 0, words
        took = time.perf_counter() - start
    return took, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def reading():
    return seconds(lambda: [mdtraj.load(file, top=TOP) for file in FILES], 3)


if __name__ == "__main__":
    cost("demo", "--steps", "1")  # compiles the loops, if that is still to do
    results = {"demo": cost("demo"), "inspect, pentapeptide": cost("inspect", *FILES, "--top", TOP)}
    before, whole = reading(), cost("analyze", *FILES, "--top", TOP, "--out", "result")
    read = (before + reading()) / 2
    header("Command", "Seconds", "CPU seconds", "Peak memory (GB)")
    for name, result in (results | {"analyze, pentapeptide": whole}).items():
        row(name, *result)
    print(f"\nmdtraj reads the files in {read:.2f} s, {whole[0] / read:.0f} times less.")
