"""Whether a source really stores time. Where it does not, its reader invents 1 ps a frame."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from MDAnalysis.coordinates.DCD import DCDReader
from MDAnalysis.lib.formats.libdcd import DCDFile

from pyg_diffgeo.io.trajectories.backends import kind_of

Clock = Callable[[int, Any], float]  # from a frame's number, and its reader's step, to ps or NaN

_AKMA_PS = 0.04888821  # CHARMM's unit of time, and a DCD's step if its writer set none
_STAMPED = ("XTC", "TRR", "NC", "NCDF", "TNG", "H5MD", "TRZ", "TRC", "HISTORY")
_LONGEST_METAL_STEP = 0.05  # LAMMPS's "metal" units count ps and its "real" ones fs
_WIDEST_STRIDE = 50


def clock_of(item: Any) -> Clock:
    """For an MDAnalysis reader, or for the time stamps of an mdtraj object or of its HDF5 file."""
    if isinstance(item, Stamps):
        return _stepping(None) if item.are_counts() else lambda number, _: float(item.times[number])
    if hasattr(item, "readers"):  # a chain of files
        steps = [_step(reader) for reader in item.readers]
        alike = all(step and math.isclose(step, steps[0] or 0, rel_tol=1e-3) for step in steps)
        return _stepping(steps[0] if alike else None)
    if is_stamped(item):
        return lambda _, step: step.time
    return _stepping(_step(item))


def is_stamped(reader: Any) -> bool:
    """Whether each frame stores its own time."""
    chained = hasattr(reader, "readers")
    return not chained and _format(reader) in _STAMPED and "time" in reader.ts.data


def dcd_steps(reader: Any) -> tuple[int, int] | None:
    """The integrator's step at a DCD's first frame, and the steps between two frames.

    None for any other format, and for a DCD whose writer knew neither.
    """
    if not isinstance(reader, DCDReader):
        return None
    with DCDFile(str(reader.filename)) as file:
        first, interval = int(file.header["istart"]), int(file.header["nsavc"])
    return (first, interval) if interval > 1 else None


class Stamps:
    """mdtraj fills in frame numbers: as integers, which become floats once they are ``saved``."""

    def __init__(self, times: np.ndarray, saved: bool) -> None:
        self.times, self.saved = times, saved

    def are_counts(self) -> bool:
        times = self.times
        if times.dtype.kind in "iu" and not self.saved and len(times) > 1:
            return bool(times[1] - times[0] <= _WIDEST_STRIDE)
        if np.array_equal(times, np.arange(len(times))):
            return True
        step = times[1] - times[0] if len(times) > 1 else 1
        whole = np.array_equal(times, times.round()) and step <= _WIDEST_STRIDE
        return bool(self.saved and whole and times[0] != step)  # a simulation saves after one step


def _stepping(step: float | None) -> Clock:
    return lambda number, _: number * step if step else math.nan


def _format(reader: Any) -> str:
    return "DCD" if isinstance(reader, DCDReader) else str(np.ravel(reader.format)[0])


def _step(reader: Any) -> float | None:
    """In ps, from the file or from the user who made the reader."""
    kind, name = _format(reader), str(reader.filename)
    if kind == "DCD":
        read, true = _dcd_time_steps(name)
        return true if math.isclose(reader.dt, read, rel_tol=1e-5) else reader.dt
    if kind == "MEMORY" and Path(name).is_file():  # copied from that file, perhaps with a stride
        if kind_of(name) == "DCD":
            read, true = _dcd_time_steps(name)
            return true and true * reader.dt / read
        if kind_of(name) in _STAMPED:
            return reader.dt
        return None if float(reader.dt).is_integer() else reader.dt
    if kind in _STAMPED:
        return reader.dt if "time" in reader.ts.data else None
    return (
        reader.dt if kind in ("MEMORY", "LAMMPSDUMP") and not math.isclose(reader.dt, 1) else None
    )


def _dcd_time_steps(path: str) -> tuple[float, float | None]:
    """The step that MDAnalysis reads from the header, and the true one if there is one."""
    with DCDFile(path) as file:
        header = file.header
    delta, interval = header["delta"], header["nsavc"]
    read = delta * interval * _AKMA_PS
    if "LAMMPS" in header["remarks"]:
        return read, delta * interval * (1 if delta < _LONGEST_METAL_STEP else 1e-3) or None
    return read, None if delta == 1 or read <= 0 else read
