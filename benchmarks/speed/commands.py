"""The commands as a user runs them, in new processes, beside a script of mdtraj and deeptime."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.harness import header, public_data, row

OURS = [Path(sys.executable).with_name("pyg-diffgeo")]
PEER = [sys.executable, Path(__file__).resolve().parents[1] / "support" / "peer_script.py"]
SYSTEMS = {  # the folder, our options, and the script's lag
    "Pentapeptide, 125,025 frames": ("md/pentapeptide", [], 10),
    "NTL9's backbone, 52 residues, 500 frames": (
        "proteins/train/ntl9",
        ["--select", "backbone"],
        2,
    ),
    "UbcE2's backbone, 149 residues, 151 frames": (
        "proteins/test/ubc_e2",
        ["--select", "backbone"],
        2,
    ),
    "p38's backbone, 351 residues, 100 frames": ("proteins/test/p38", ["--select", "backbone"], 2),
}


def cost(*command):
    """Seconds on the clock, and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        child = subprocess.Popen([*map(str, command)], cwd=scratch, **quiet)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        assert child.returncode == 0, command
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    cost(*OURS, "demo", "--steps", "1")  # compiles the loops, if that is still to do
    header("Command", "Seconds", "Peak memory (GB)", "The script's seconds", "Ratio")
    for title, (name, options, lag) in SYSTEMS.items():
        folder = (public_data() / name).resolve()
        files = sorted(folder.glob("*.xtc"))
        top = folder / "top.pdb"
        turns = [
            (
                *cost(*OURS, "analyze", *files, "--top", top, *options, "--out", "result"),
                cost(*PEER, top, lag, *files)[0],
            )
            for _ in range(3)
        ]
        ours, memory, theirs = map(statistics.median, zip(*turns, strict=True))
        row(title, ours, memory, theirs, ours / theirs)
