"""The command ``inspect``. It loads no torch, which would take longer than the rest."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import typer

from pyg_diffgeo.io.trajectories import Trajectory, read_start

_COORDINATES = 10_000_000  # read from all files together; this takes under a second
_BASE_GB = 1.2  # the libraries, a training, and the samples of fixed size
_BYTES_PER_FRAME, _BYTES_PER_ATOM = 1500, 8
# Seconds on the machine of docs/performance.md: for the stages of bounded cost; for each frame, and
# each atom in it that is read and that is kept; and for the fewest steps and frames of a large Γ.
_FIXED, _PER_FRAME, _PER_READ, _PER_KEPT, _PER_NETWORK_ATOM = 8, 1e-4, 1e-7, 1e-6, 0.02


def inspect(files: Sequence[Path], top: Path | None, select: str | None, dt: str | None) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are listed below
        trajectory, frames, repaired = read_start(list(files), top, select, dt, _COORDINATES)
    seen, shape = sum(map(len, trajectory.runs)), trajectory.runs[0].shape[1:]
    source = "given with --dt" if dt else "from the time stamps in the files"
    memory = _BASE_GB + frames * (_BYTES_PER_FRAME + _BYTES_PER_ATOM * shape[0]) / 1e9
    disk = 4 * frames * math.prod(shape) / 1e6
    runs = zip(trajectory.names, map(len, trajectory.runs), strict=True)
    if seen < frames:
        runs = zip(map(str, files), trajectory.window.counts, strict=True)
    lines = {
        "Kept": trajectory.selection.removeprefix("Kept "),
        "Frames": f"{frames} in {len(files)} file(s)"
        + (f"; the first {seen // len(files)} of each were read and checked" * (seen < frames)),
        "Time step": f"{trajectory.dt:g} ps, {source}"
        if trajectory.dt
        else "unknown, so times would be in frames",
        "Runs": "; ".join(f"{name}: {count}" for name, count in runs),
        "Repairs": f"{repaired} frames had molecules split across the box, and are made whole"
        if repaired
        else "none",
        "Memory": f"about {memory:.1f} GB, and {disk:.1f} MB of temporary disk",
        "Time": f"about {math.ceil(_seconds(trajectory, frames) / 60)} min on two cores, "
        "and some minutes more if Γ is tuned",
    }
    for title, text in [*lines.items(), *(("Warning", note) for note in trajectory.warnings)]:
        typer.echo(f"{title + ':':<11}{text}")


def _seconds(trajectory: Trajectory, frames: int) -> float:
    atoms = len(trajectory.molecule or ())
    each = _PER_FRAME + _PER_READ * trajectory.topology_atoms + _PER_KEPT * atoms
    return _FIXED + frames * each + _PER_NETWORK_ATOM * atoms
