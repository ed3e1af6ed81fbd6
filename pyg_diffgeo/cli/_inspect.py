"""The command ``inspect``."""

import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import typer

from pyg_diffgeo import molecules
from pyg_diffgeo.io.trajectories import read_start
from pyg_diffgeo.learn.fit import default_steps, molecular_steps
from pyg_diffgeo.learn.source import default_batch_size
from pyg_diffgeo.nn import ResidualMLP

_COORDINATES = 20_000_000  # read from each file; this takes a few seconds
_BASE_GB = 1.3  # the libraries, a training, and the samples of fixed size
_BYTES_PER_FRAME, _BYTES_PER_ATOM = 1500, 16
_STEP_COST, _OTHER_SECONDS = 4, 40  # a training step in forward passes; scores, kinetics and report


def inspect(files: Sequence[Path], top: Path | None, select: str | None, dt: str | None) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are listed below
        trajectory, frames, repaired = read_start(list(files), top, select, dt, _COORDINATES)
    seen, shape = sum(map(len, trajectory.runs)), trajectory.runs[0].shape[1:]
    source = "given with --dt" if dt else "from the time stamps in the files"
    memory = _BASE_GB + frames * (_BYTES_PER_FRAME + _BYTES_PER_ATOM * shape[0]) / 1e9
    disk = 4 * frames * math.prod(shape) / 1e6
    lines = {
        "Kept": trajectory.selection.removeprefix("Kept "),
        "Frames": f"{frames} in {len(files)} file(s)"
        + (f"; the first {seen} were read and checked" if seen < frames else ""),
        "Time step": f"{trajectory.dt:g} ps, {source}"
        if trajectory.dt
        else "unknown, so times would be in frames",
        "Runs": "; ".join(
            f"{name}: {len(run)}"
            for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        ),
        "Repairs": f"{repaired} frames had molecules split across the box, and are made whole"
        if repaired
        else "none",
        "Memory": f"about {memory:.1f} GB, and {disk:.1f} MB of temporary disk",
        "Time": f"about {math.ceil(_seconds(trajectory, frames) / 60)} min on this machine's CPU",
    }
    for title, text in [*lines.items(), *(("Warning", note) for note in trajectory.warnings)]:
        typer.echo(f"{title + ':':<11}{text}")


@torch.no_grad()
def _seconds(trajectory: molecules.Trajectory, frames: int) -> float:
    """From timing the network on one batch."""
    molecule, first = trajectory.molecule, torch.tensor(trajectory.runs[0][0]).float()
    batch = first.expand(default_batch_size(first.numel(), molecule), *first.shape)
    network: torch.nn.Module = ResidualMLP(first.numel())
    steps = default_steps(network, [])
    if molecule:
        network = molecules.pretrained().for_molecule(molecule)
        steps = molecular_steps(len(molecule), len(batch), frames)
    times = []
    for _ in range(2):
        start = time.perf_counter()
        network(batch).squared_norm()
        times.append(time.perf_counter() - start)
    return _OTHER_SECONDS + min(times) * (_STEP_COST * steps + frames / len(batch))
