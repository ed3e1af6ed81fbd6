"""Kill each command that writes at random moments, as it replaces a result beside a user's files.

Half of the moments are spread over the whole run. The others fall within a few milliseconds of the
rename that starts the delivery, which chance alone would hardly ever hit. Each command is forked
from this process, so that no kill is spent on its imports.
"""

import json
import os
import shutil
import signal
import tempfile
import time
import warnings
from pathlib import Path

import mdtraj
import numpy as np
import torch

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, row
from pyg_diffgeo.cli import _cloud, _flex, _saved, _trajectories, app  # noqa: F401
from pyg_diffgeo.io.folders import recover

KILLS = 12  # for each command
DELIVERY_SECONDS = 0.001
MINE = ("checkpoint/md.cpt", "states/notes.txt", "notes.txt")
FILES, TOP = pdg.datasets.alanine_dipeptide()
warnings.simplefilter("ignore")
torch.set_num_threads(1)  # a fork would inherit a pool of threads without its threads


def commands(folder):
    """For each command, the arguments of an earlier result and those of a different one."""
    from MDAnalysisTests.datafiles import PDB_closed, PDB_small

    a, b = folder / "a", folder / "b"
    analyze = ["analyze", "--top", TOP, "--geometry", "none"]
    for out, files in ((a, FILES[:2]), (b, FILES[2:])):
        assert wait(start([*analyze, *files], out)) == 0
    for name, count in (("few.npy", 400), ("more.npy", 500)):
        np.save(folder / name, pdg.datasets.sphere(count).pos.numpy())
    mdtraj.load(FILES[0], top=TOP)[9].save(str(folder / "frame.pdb"))
    morph = ["morph", PDB_small, PDB_closed, "--select", "name CA and resid 1:60", "--count"]
    trained = ["analyze", FILES[0], "--top", TOP, "--stop", 600, "--steps", 20]
    return [
        ([*trained, "--seed", 0], [*trained, "--seed", 1]),
        (["states", a, "--states", 2], ["states", a, "--states", 1]),
        (["path", a, "--start", 0, "--end", 1], ["path", a, "--start", 1, "--end", 0]),
        (["apply", a, FILES[0], "--top", TOP], ["apply", a, FILES[1], "--top", TOP]),
        (["compare", a, b], ["compare", b, a]),
        (["export", a], ["export", b]),
        (["flex", TOP, "--samples", 2], ["flex", folder / "frame.pdb"]),
        ([*morph, 5], [*morph, 6]),
        (["cloud", folder / "few.npy"], ["cloud", folder / "more.npy"]),
    ]


def start(words, out):
    if process := os.fork():
        return process
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    status = 1
    try:
        status = app([*map(str, words), f"--out={out}", "--overwrite"], standalone_mode=False) or 0
    finally:
        os._exit(status)


def wait(process):
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def contents(folder):
    """Each visible file. Arrays stand for a zip file, which also holds the time of its writing."""
    files = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not name.startswith((".", "checkpoint/last", "checkpoint/.")):
            if path.suffix == ".npz":
                files[name] = json.dumps({k: x.tobytes().hex() for k, x in np.load(path).items()})
            else:
                files[name] = path.stat().st_size if path.suffix == ".pt" else path.read_bytes()
    return files


def with_users_files(folder):
    for name in MINE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return folder


def kill(words, out, number, duration, rng):
    """Returns whether the signal stopped the command, and whether that was amid its delivery."""
    process = start(words, out)
    if number % 2:
        deadline = time.time() + 2 * duration
        while time.time() < deadline and not any("-ready-" in x for x in os.listdir(out)):
            pass
        moment = time.perf_counter() + rng.uniform(0, DELIVERY_SECONDS)
        while time.perf_counter() < moment:
            pass
    else:
        time.sleep(rng.uniform(0, duration))
    os.kill(process, signal.SIGTERM if number % 3 == 0 else signal.SIGKILL)
    return wait(process) != 0, any(out.glob(".*-ready-*"))


header("Command", "Kills", "Stopped it", "Amid the delivery", "Wholly old", "Wholly new", "Rerun")
with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch)
    rng = np.random.default_rng(0)
    for earlier_words, words in commands(root):
        earlier, whole, out = (root / f"{words[0]}-{name}" for name in ("earlier", "whole", "out"))
        assert wait(start(earlier_words, with_users_files(earlier))) == 0
        began = time.time()
        assert wait(start(words, with_users_files(whole))) == 0
        duration = time.time() - began
        counts = np.zeros(4, int)
        for number in range(KILLS):
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(earlier, out)
            stopped, amid = kill(words, out, number, duration, rng)
            recover(out)  # as whoever opens the folder next does
            left = contents(out)
            counts += [stopped, amid, left == contents(earlier), left == contents(whole)]
        same = wait(start(words, out)) == 0 and contents(out) == contents(whole)
        row(words[0], KILLS, *counts, "the same" if same else "differs")
