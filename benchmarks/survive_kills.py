"""Kill `analyze` at 30 random moments, as it replaces an earlier result beside a user's files."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import header, row

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import Analysis

KILLS, MINE = 30, ("checkpoint/md.cpt", "states/notes.txt", "notes.txt")
FILES, TOP = pdg.datasets.alanine_dipeptide()


def start(out, seed):
    words = ["analyze", FILES[0], "--top", TOP, "--stop", 600, "--steps", 60, "--seed", seed]
    command = [
        sys.executable,
        "-m",
        "pyg_diffgeo.cli",
        *map(str, words),
        "--out",
        out,
        "--overwrite",
    ]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def mobility(folder):
    return Analysis.load(folder).features["mobility"]


with tempfile.TemporaryDirectory() as scratch:
    earlier, whole, out = (Path(scratch, name) for name in ("earlier", "whole", "out"))
    assert start(earlier, 0).wait() == 0
    began = time.time()
    assert start(whole, 1).wait() == 0
    duration, results, counts = time.time() - began, [mobility(earlier), mobility(whole)], {}
    for number, moment in enumerate(np.random.default_rng(0).uniform(0, duration, KILLS)):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(earlier, out)
        for name in MINE:
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).write_text("mine")
        kind, process = (signal.SIGKILL, signal.SIGTERM)[number % 2], start(out, 1)
        time.sleep(moment)
        process.send_signal(kind)
        status, left = process.wait(), mobility(out)
        opens = any(np.array_equal(left, each) for each in results[status == 0 :])
        same = start(out, 1).wait() == 0 and np.array_equal(mobility(out), results[1])
        kept = all((out / name).read_text() == "mine" for name in MINE)
        counts[kind.name] = counts.get(kind.name, 0) + np.array([1, status != 0, opens, kept, same])
header("Signal", "Sent", "Stopped the run", "A result opens", "User's files kept", "Rerun the same")
for name, found in counts.items():
    row(name, *found)
