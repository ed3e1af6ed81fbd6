"""The command ``inspect``. It loads no torch, which would take longer than the rest."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import typer

from pyg_diffgeo.io.trajectories import Trajectory, read_start

_COORDINATES = 10_000_000  # read from all files together; this takes under a second

# The memory and the time of an analysis, as measured on the machine of docs/performance.md.
_BASE_GB = 1.2  # the libraries, a training, and the samples of fixed size
_BYTES_PER_FRAME = 1500
_BYTES_PER_ATOM = 8  # in each frame
_BYTES_PER_COORDINATE = 4  # in the temporary file
_FIXED_SECONDS = 8  # the stages whose cost is bounded
_SECONDS_PER_FRAME = 1e-4
_SECONDS_PER_READ_ATOM = 1e-7  # in each frame
_SECONDS_PER_KEPT_ATOM = 1e-6  # in each frame
_SECONDS_PER_NETWORK_ATOM = 0.02  # for the fewest steps and frames that a large Γ gets


def inspect(files: Sequence[Path], top: Path | None, select: str | None, dt: str | None) -> None:
    """Read the start of each file, and print what an analysis would keep, repair and need."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are listed below
        trajectory, frames, repaired = read_start(list(files), top, select, dt, _COORDINATES)
    frames_read = sum(map(len, trajectory.runs))
    frame_count = f"{frames} in {len(files)} file(s)"
    runs = zip(trajectory.names, map(len, trajectory.runs), strict=True)
    if frames_read < frames:
        frame_count += f"; the first {frames_read // len(files)} of each were read and checked"
        runs = zip(map(str, files), trajectory.window.counts, strict=True)
    repairs = "none"
    if repaired:
        repairs = f"{repaired} frames had molecules split across the box, and are made whole"
    minutes = math.ceil(_seconds(trajectory, frames) / 60)
    lines = [
        ("Kept", trajectory.selection.removeprefix("Kept ")),
        ("Frames", frame_count),
        ("Time step", _time_step(trajectory, is_given=bool(dt))),
        ("Runs", "; ".join(f"{name}: {count}" for name, count in runs)),
        ("Repairs", repairs),
        ("Memory", _memory(trajectory, frames)),
        ("Time", f"about {minutes} min on two cores, and some minutes more if Γ is tuned"),
        *(("Warning", note) for note in trajectory.warnings),
    ]
    for title, text in lines:
        typer.echo(f"{title + ':':<11}{text}")


def _time_step(trajectory: Trajectory, *, is_given: bool) -> str:
    if not trajectory.dt:
        return "unknown, so times would be in frames"
    source = "given with --dt" if is_given else "from the time stamps in the files"
    return f"{trajectory.dt:g} ps, {source}"


def _memory(trajectory: Trajectory, frames: int) -> str:
    shape = trajectory.runs[0].shape[1:]
    gigabytes = _BASE_GB + frames * (_BYTES_PER_FRAME + _BYTES_PER_ATOM * shape[0]) / 1e9
    megabytes = _BYTES_PER_COORDINATE * frames * math.prod(shape) / 1e6
    return f"about {gigabytes:.1f} GB, and {megabytes:.1f} MB of temporary disk"


def _seconds(trajectory: Trajectory, frames: int) -> float:
    atoms = len(trajectory.molecule or ())
    per_frame = (
        _SECONDS_PER_FRAME
        + _SECONDS_PER_READ_ATOM * trajectory.topology_atoms
        + _SECONDS_PER_KEPT_ATOM * atoms
    )
    return _FIXED_SECONDS + frames * per_frame + _SECONDS_PER_NETWORK_ATOM * atoms
