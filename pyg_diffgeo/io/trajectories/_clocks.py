"""The true times of a trajectory's frames.

MDAnalysis and MDTraj invent 1 ps a frame where a file stores no time. The clocks here tell stored
times from invented ones, and give NaN in place of the latter.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from MDAnalysis.coordinates.DCD import DCDReader
from MDAnalysis.lib.formats.libdcd import DCDFile

from pyg_diffgeo.io.trajectories.backends import file_format

# From a frame's number, and its MDAnalysis Timestep if it has one, to its time in ps or NaN.
Clock = Callable[[int, Any], float]

_AKMA_PS = 0.04888821  # CHARMM's unit of time, and a DCD's step if its writer set none
_PS_PER_FS = 1e-3
_STAMPED_FORMATS = ("XTC", "TRR", "NC", "NCDF", "TNG", "H5MD", "TRZ", "TRC", "HISTORY")
_LONGEST_METAL_STEP = 0.05  # LAMMPS's "metal" units count ps and its "real" ones fs
_WIDEST_STRIDE = 50  # whole times that are further apart are not taken for frame numbers


def reader_clock(reader: Any) -> Clock:
    """The clock of an MDAnalysis reader. A chain of files has one only if all steps are alike."""
    if hasattr(reader, "readers"):
        steps = [_time_step(part) for part in reader.readers]
        alike = all(step and math.isclose(step, steps[0] or 0, rel_tol=1e-3) for step in steps)
        return _even_clock(steps[0] if alike else None)
    if has_time_stamps(reader):
        return lambda _, timestep: timestep.time
    return _even_clock(_time_step(reader))


def mdtraj_clock(times: np.ndarray, *, from_file: bool) -> Clock:
    """The clock of an MDTraj object, or of an HDF5 file that MDTraj wrote."""
    if _are_frame_numbers(times, from_file=from_file):
        return _even_clock(None)
    return lambda number, _: float(times[number])


def has_time_stamps(reader: Any) -> bool:
    """Whether each frame stores its own time."""
    is_chain = hasattr(reader, "readers")
    return not is_chain and _reader_format(reader) in _STAMPED_FORMATS and "time" in reader.ts.data


def dcd_steps(reader: Any) -> tuple[int, int] | None:
    """The integrator's step at a DCD's first frame, and the steps between two frames.

    None for any other format, and for a DCD whose writer knew neither.
    """
    if not isinstance(reader, DCDReader):
        return None
    with DCDFile(str(reader.filename)) as file:
        first = int(file.header["istart"])
        interval = int(file.header["nsavc"])
    return (first, interval) if interval > 1 else None


def _are_frame_numbers(times: np.ndarray, *, from_file: bool) -> bool:
    """MDTraj fills in frame numbers for unknown times: as integers, which a file makes floats."""
    if times.dtype.kind in "iu" and not from_file and len(times) > 1:
        return bool(times[1] - times[0] <= _WIDEST_STRIDE)
    if np.array_equal(times, np.arange(len(times))):
        return True
    step = times[1] - times[0] if len(times) > 1 else 1
    could_be_strided = np.array_equal(times, times.round()) and step <= _WIDEST_STRIDE
    starts_after_one_step = times[0] == step  # as a simulation's output does
    return bool(from_file and could_be_strided and not starts_after_one_step)


def _even_clock(step: float | None) -> Clock:
    return lambda number, _: number * step if step else math.nan


def _reader_format(reader: Any) -> str:
    return "DCD" if isinstance(reader, DCDReader) else str(np.ravel(reader.format)[0])


def _time_step(reader: Any) -> float | None:
    """The ps between frames, if the file gives them or the user who made the reader did."""
    kind = _reader_format(reader)
    path = str(reader.filename)
    if kind == "DCD":
        assumed, true = _dcd_time_steps(path)
        return true if math.isclose(reader.dt, assumed, rel_tol=1e-5) else reader.dt
    if kind == "MEMORY" and Path(path).is_file():
        return _time_step_of_copy(reader.dt, path)
    if kind in _STAMPED_FORMATS:
        return reader.dt if "time" in reader.ts.data else None
    if kind in ("MEMORY", "LAMMPSDUMP") and not math.isclose(reader.dt, 1):
        return reader.dt
    return None


def _time_step_of_copy(dt: float, path: str) -> float | None:
    """The true step of frames that were copied from a file to memory, perhaps with a stride."""
    kind = file_format(path)
    if kind == "DCD":
        assumed, true = _dcd_time_steps(path)
        return true * dt / assumed if true else None
    if kind in _STAMPED_FORMATS:
        return dt
    return None if float(dt).is_integer() else dt


def _dcd_time_steps(path: str) -> tuple[float, float | None]:
    """The ps between frames that MDAnalysis assumes from the header, and the true ones if known."""
    with DCDFile(path) as file:
        header = file.header
    delta = header["delta"]
    between_frames = delta * header["nsavc"]  # in the writer's unit
    assumed = between_frames * _AKMA_PS
    if "LAMMPS" in header["remarks"]:
        ps_per_unit = 1 if delta < _LONGEST_METAL_STEP else _PS_PER_FS
        return assumed, between_frames * ps_per_unit or None
    is_unset = delta == 1 or assumed <= 0
    return assumed, None if is_unset else assumed
