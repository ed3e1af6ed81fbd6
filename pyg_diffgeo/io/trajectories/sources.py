"""Files and objects that hold frames, behind one interface. Coordinates come out in Å and ps."""

import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import MDAnalysis
import numpy as np
from MDAnalysis.coordinates.DCD import DCDReader
from MDAnalysis.coordinates.GRO import GROReader
from MDAnalysis.coordinates.TRJ import TRJReader
from MDAnalysis.lib.formats.libmdaxdr import XTCFile
from MDAnalysis.lib.util import NamedStream, anyopen

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories._clocks import Stamps, clock_of, dcd_steps, is_stamped
from pyg_diffgeo.io.trajectories.backends import kind_of, open_reader, unreadable

READ_ERRORS = (OSError, EOFError, ValueError, IndexError, TypeError, RuntimeError, StopIteration)


class Frame(NamedTuple):
    """Positions, the box (dimensions, vectors or None), and the time and integrator's step or NaN.

    Its arrays may be reused for the next frame.
    """

    positions: np.ndarray
    box: np.ndarray | None
    time: float
    step: float = math.nan


@dataclass
class Source:
    """One file or object. ``notes`` gathers what the user should know, as frames are read."""

    name: str
    atoms: int
    count: int | None
    frames: Iterator[Frame] = field(init=False)
    notes: list[str] = field(default_factory=list)
    angleless: bool = False  # its boxes have lengths alone
    time_unit: str | None = "ps"  # of its stamps, as ``FileClock`` names the units
    has_origin: bool = True  # its stamps are the simulation's, and not counted from its first frame
    steps: tuple[int, int] | None = (
        None  # the integrator's step at its first frame, and between two
    )


def is_mdtraj(item: Any) -> bool:
    return hasattr(item, "xyz") and hasattr(item, "topology")


def existing(item: Any) -> Path:
    """The path of a file that is there and is not empty."""
    if not isinstance(item, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(item).__name__}. Give file names, an MDAnalysis Universe, an "
            "mdtraj Trajectory or arrays of shape [frames, atoms, 3]."
        )
    path = Path(item)
    if not path.is_file() or path.stat().st_size == 0:
        raise InputError(
            f"{path} is {'empty' if path.is_file() else 'not a file'}. Check the path."
        )
    return path


def open_source(item: Any, number: int, atoms: int | None, stack: ExitStack) -> Source:
    """Open one of the things that ``read`` accepts. Some formats need the number of ``atoms``."""
    if isinstance(item, MDAnalysis.Universe | MDAnalysis.AtomGroup):
        reader = item.universe.trajectory
        stack.callback(reader.__getitem__, reader.ts.frame)  # leave it on the frame it was on
        return _from_reader(reader, f"Universe {number}")
    if is_mdtraj(item):
        source = Source(f"mdtraj Trajectory {number}", item.n_atoms, item.n_frames)
        source.frames = mdtraj_frames(item)
    elif hasattr(item, "shape"):
        array = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
        if array.ndim != 3 or array.shape[2] != 3 or len(array) == 0:
            raise InputError(
                f"An array must have shape [frames, atoms, 3], not {list(array.shape)}."
            )
        source = Source(f"array {number}", array.shape[1], len(array))
        source.frames = (Frame(positions, None, math.nan) for positions in array)
    else:
        source = _from_file(existing(item), atoms, stack)
    return source


def _from_file(path: Path, atoms: int | None, stack: ExitStack) -> Source:
    if path.suffix == ".h5":
        mdtraj = mdtraj_module(path)
        try:
            with mdtraj.open(str(path)) as file:
                times = file.root.time[:] if "time" in file.root else np.arange(len(file))
            source = Source(str(path), mdtraj.load_frame(str(path), 0).n_atoms, len(times))
        except Exception as error:  # PyTables has its own kinds
            raise unreadable(path, "MDTraj's HDF5", error, "Check that it is complete") from error
        clock, parts = clock_of(Stamps(times, True)), mdtraj.iterload(str(path))
        frames = (frame for part in parts for frame in mdtraj_frames(part))
        source.frames = (frame._replace(time=clock(n, None)) for n, frame in enumerate(frames))
        return source
    try:
        kind, reader = kind_of(path), open_reader(path, atoms)
    except (*READ_ERRORS, ImportError, ArithmeticError) as error:
        remedy = (
            "Check that it is complete and that its ending names its format, such as .xtc or .nc"
        )
        if isinstance(error, NotImplementedError):
            remedy = "Convert it to XTC, with its molecules made whole"
        raise unreadable(path, "a trajectory", error, remedy) from error
    stack.callback(reader.close)
    if kind != "GRO":
        return _from_reader(reader, str(path), own=True)
    source = Source(str(path), reader.n_atoms, None)
    source.frames = _gro_frames(path, source)
    return source


def _from_reader(reader: Any, name: str, own: bool = False) -> Source:
    """A reader that is our ``own`` transforms nothing, so it can be passed by."""
    source = Source(name, reader.n_atoms, len(reader), angleless=isinstance(reader, TRJReader))
    source.has_origin = is_stamped(reader)
    source.steps = dcd_steps(reader)
    source.frames = _reader_frames(reader, source, own)
    return source


def _xtc_frames(reader: Any) -> Iterator[Frame]:
    """Straight from the file: for a small molecule, the reader's steps take far longer."""
    with XTCFile(reader.filename) as file:
        for _ in range(len(reader)):
            frame = file.read()
            yield Frame(10 * frame.x, 10 * frame.box, frame.time, frame.step)


def _reader_frames(reader: Any, source: Source, own: bool) -> Iterator[Frame]:
    clock, done = clock_of(reader), 0

    def converted(step: Any) -> Frame | None:
        if not step.has_positions:  # a TRR file may hold frames of velocities alone
            return None
        return Frame(
            step.positions, step.dimensions, clock(done, step), step.data.get("step", math.nan)
        )

    kind = "DCD" if isinstance(reader, DCDReader) else reader.format
    try:
        for frame in _xtc_frames(reader) if own and kind == "XTC" else map(converted, reader):
            if frame is not None:
                yield frame
            done += 1
    except READ_ERRORS:
        pass  # reported below, by the count
    if done < len(reader) - 1 or done == 0:
        raise InputError(
            f"{source.name} is damaged at frame {done} of {len(reader)}. Restore it, or keep "
            "only the frames before that."
        )
    if done < len(reader) or _has_stub(reader, kind):
        source.notes.append(_cut_off(source, done))


def _has_stub(reader: Any, kind: str) -> bool:
    """Whether bytes follow the last whole frame, which these readers pass over in silence."""
    if kind == "XYZ":
        with anyopen(reader.filename) as text:
            text.seek(reader._offsets[len(reader) - 1])
            return bool("".join(text.readlines()[reader.n_atoms + 2 :]).strip())
    if kind == "DCD":
        file = reader._file
        whole = file._header_size + file._firstframesize + (len(reader) - 1) * file._framesize
    elif kind in ("XTC", "TRR"):
        reader[-1]
        whole = reader._xdr._bytes_tell()
    else:
        return False
    return bool(whole < os.path.getsize(reader.filename))


def _cut_off(source: Source, frames: int) -> str:
    return f"{source.name} is cut off in its last frame; its {frames} whole frames are used."


def _gro_frames(path: Path, source: Source) -> Iterator[Frame]:
    """Every frame of a GRO file: MDAnalysis stops after the first."""
    size, done = source.atoms + 3, 0
    with anyopen(str(path), "rt") as lines:
        while any(block := [line for _, line in zip(range(size), lines, strict=False)]):
            if len(block) < size:
                if "".join(block).strip():
                    source.notes.append(_cut_off(source, done))
                return
            try:
                step = GROReader(NamedStream(io.StringIO("".join(block)), "frame.gro")).ts
            except READ_ERRORS as error:
                raise InputError(f"{path} is damaged at frame {done}. Restore it.") from error
            stamp = re.search(r"\bt=\s*(-?\d+\.?\d*)", block[0])
            yield Frame(step.positions, step.dimensions, float(stamp[1]) if stamp else math.nan)
            done += 1


def mdtraj_module(path: Any) -> Any:
    try:
        import mdtraj
        import tables  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"{path} is in MDTraj's HDF5 format. Install its reader with `pip install mdtraj "
            "tables`, or convert the file to XTC."
        ) from error
    return mdtraj


def mdtraj_frames(trajectory: Any) -> Iterator[Frame]:
    clock = clock_of(Stamps(trajectory.time, False))
    for index, nanometres in enumerate(trajectory.xyz):
        box = None
        if trajectory.unitcell_lengths is not None:
            box = np.r_[10 * trajectory.unitcell_lengths[index], trajectory.unitcell_angles[index]]
        yield Frame(10 * nanometres, box, clock(index, None))
