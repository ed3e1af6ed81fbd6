"""Files and objects that hold frames, behind one interface. Coordinates come out in Å and ps."""

import io
import itertools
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
from pyg_diffgeo.io.trajectories._clocks import (
    dcd_steps,
    has_time_stamps,
    mdtraj_clock,
    reader_clock,
)
from pyg_diffgeo.io.trajectories.backends import file_format, open_reader, unreadable

READ_ERRORS = (OSError, EOFError, ValueError, IndexError, TypeError, RuntimeError, StopIteration)
_ANGSTROM_PER_NM = 10
_GRO_EXTRA_LINES = 3  # in a frame, beside its atoms: the title, the count and the box
_XYZ_EXTRA_LINES = 2  # the count and a comment


class Frame(NamedTuple):
    """One frame of a source. Its arrays may be reused for the next frame.

    Attributes:
        positions: ``[atoms, 3]``.
        box: MDAnalysis's six dimensions, three vectors as rows, or None.
        time, step: its time and the integrator's step; NaN if the source does not store them.
    """

    positions: np.ndarray
    box: np.ndarray | None
    time: float
    step: float = math.nan


@dataclass
class Source:
    """One file or object that holds frames.

    Attributes:
        name: what messages call it.
        atoms: the number of atoms in a frame.
        count: the number of frames; None if that is known only after reading them.
        frames: an iterator over them, which can be used once.
        notes: what the user should know. It is added to as frames are read.
        lacks_box_angles: whether its boxes have only lengths.
        time_unit: the unit of its time stamps, as ``FileClock`` names the units.
        has_origin: whether its stamps are the simulation's, and not counted from its first frame.
        steps: the integrator's step at its first frame, and the steps between two frames.
    """

    name: str
    atoms: int
    count: int | None
    frames: Iterator[Frame] = field(init=False)
    notes: list[str] = field(default_factory=list)
    lacks_box_angles: bool = False
    time_unit: str | None = "ps"
    has_origin: bool = True
    steps: tuple[int, int] | None = None


def is_mdtraj(item: Any) -> bool:
    return hasattr(item, "xyz") and hasattr(item, "topology")


def existing_file(item: Any) -> Path:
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
    """Open one of the runs that ``read`` accepts.

    Args:
        item: a path, an MDAnalysis or MDTraj object, or an array.
        number: its place among the runs, by which messages name an object.
        atoms: the number of atoms in the topology, which some formats do not store.
        stack: closes what is opened.
    """
    if isinstance(item, MDAnalysis.Universe | MDAnalysis.AtomGroup):
        reader = item.universe.trajectory
        stack.callback(reader.__getitem__, reader.ts.frame)  # leave it on the frame it was on
        return _from_reader(reader, f"Universe {number}", may_transform=True)
    if is_mdtraj(item):
        source = Source(f"mdtraj Trajectory {number}", item.n_atoms, item.n_frames)
        source.frames = mdtraj_frames(item)
        return source
    if hasattr(item, "shape"):
        return _from_array(item, f"array {number}")
    path = existing_file(item)
    return _from_hdf5(path) if path.suffix == ".h5" else _from_file(path, atoms, stack)


def _from_array(item: Any, name: str) -> Source:
    array = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
    if array.ndim != 3 or array.shape[2] != 3 or len(array) == 0:
        raise InputError(f"An array must have shape [frames, atoms, 3], not {list(array.shape)}.")
    source = Source(name, atoms=array.shape[1], count=len(array))
    source.frames = (Frame(positions, box=None, time=math.nan) for positions in array)
    return source


def _from_hdf5(path: Path) -> Source:
    mdtraj = import_mdtraj(path)
    try:
        with mdtraj.open(str(path)) as file:
            times = file.root.time[:] if "time" in file.root else np.arange(len(file))
        source = Source(str(path), mdtraj.load_frame(str(path), 0).n_atoms, len(times))
    except Exception as error:  # PyTables has its own kinds
        raise unreadable(path, "MDTraj's HDF5", error, "Check that it is complete") from error
    clock = mdtraj_clock(times, from_file=True)
    frames = (frame for chunk in mdtraj.iterload(str(path)) for frame in mdtraj_frames(chunk))
    source.frames = (frame._replace(time=clock(n, None)) for n, frame in enumerate(frames))
    return source


def _from_file(path: Path, atoms: int | None, stack: ExitStack) -> Source:
    try:
        reader = open_reader(path, atoms)
    except (*READ_ERRORS, ImportError, ArithmeticError) as error:
        remedy = (
            "Check that it is complete and that its ending names its format, such as .xtc or .nc"
        )
        if isinstance(error, NotImplementedError):
            remedy = "Convert it to XTC, with its molecules made whole"
        raise unreadable(path, "a trajectory", error, remedy) from error
    stack.callback(reader.close)
    if file_format(path) != "GRO":
        return _from_reader(reader, str(path), may_transform=False)
    source = Source(str(path), reader.n_atoms, count=None)
    source.frames = _gro_frames(path, source)
    return source


def _from_reader(reader: Any, name: str, *, may_transform: bool) -> Source:
    """A user's MDAnalysis reader ``may_transform`` its frames, and so cannot be bypassed."""
    source = Source(
        name,
        atoms=reader.n_atoms,
        count=len(reader),
        lacks_box_angles=isinstance(reader, TRJReader),
        has_origin=has_time_stamps(reader),
        steps=dcd_steps(reader),
    )
    source.frames = _reader_frames(reader, source, may_transform=may_transform)
    return source


def _reader_frames(reader: Any, source: Source, *, may_transform: bool) -> Iterator[Frame]:
    """A reader's frames. Damage is refused, but a last frame that is cut off only gets a note."""
    clock = reader_clock(reader)
    kind = "DCD" if isinstance(reader, DCDReader) else reader.format
    frames_read = 0
    try:
        if kind == "XTC" and not may_transform:
            for frame in _xtc_frames(reader):
                yield frame
                frames_read += 1
        else:
            for timestep in reader:
                if timestep.has_positions:  # a TRR file may hold frames of velocities alone
                    time = clock(frames_read, timestep)
                    step = timestep.data.get("step", math.nan)
                    yield Frame(timestep.positions, timestep.dimensions, time, step)
                frames_read += 1
    except READ_ERRORS:
        pass  # reported below, by the count
    if frames_read < len(reader) - 1 or frames_read == 0:
        raise InputError(
            f"{source.name} is damaged at frame {frames_read} of {len(reader)}. Restore it, or "
            "keep only the frames before that."
        )
    if frames_read < len(reader) or _ends_in_partial_frame(reader, kind):
        source.notes.append(_cut_off_note(source, frames_read))


def _xtc_frames(reader: Any) -> Iterator[Frame]:
    """Frames straight from the file. For a small molecule, the reader takes far longer."""
    with XTCFile(reader.filename) as file:
        for _ in range(len(reader)):
            frame = file.read()
            positions = _ANGSTROM_PER_NM * frame.x
            yield Frame(positions, _ANGSTROM_PER_NM * frame.box, frame.time, frame.step)


def _ends_in_partial_frame(reader: Any, kind: str) -> bool:
    """Whether bytes follow the last whole frame, which these readers pass over in silence."""
    if kind == "XYZ":
        with anyopen(reader.filename) as text:
            text.seek(reader._offsets[len(reader) - 1])
            return bool("".join(text.readlines()[reader.n_atoms + _XYZ_EXTRA_LINES :]).strip())
    if kind == "DCD":
        file = reader._file
        end = file._header_size + file._firstframesize + (len(reader) - 1) * file._framesize
    elif kind in ("XTC", "TRR"):
        reader[-1]  # moves to the end of the last whole frame
        end = reader._xdr._bytes_tell()
    else:
        return False
    return bool(end < os.path.getsize(reader.filename))


def _cut_off_note(source: Source, frames: int) -> str:
    return f"{source.name} is cut off in its last frame; its {frames} whole frames are used."


def _gro_frames(path: Path, source: Source) -> Iterator[Frame]:
    """Every frame of a GRO file, where MDAnalysis stops after the first."""
    lines_per_frame = source.atoms + _GRO_EXTRA_LINES
    with anyopen(str(path), "rt") as file:
        for number in itertools.count():
            lines = list(itertools.islice(file, lines_per_frame))
            text = "".join(lines)
            if len(lines) < lines_per_frame:
                if text.strip():
                    source.notes.append(_cut_off_note(source, number))
                return
            try:
                timestep = GROReader(NamedStream(io.StringIO(text), "frame.gro")).ts
            except READ_ERRORS as error:
                raise InputError(f"{path} is damaged at frame {number}. Restore it.") from error
            stamp = re.search(r"\bt=\s*(-?\d+\.?\d*)", lines[0])
            time = float(stamp[1]) if stamp else math.nan
            yield Frame(timestep.positions, timestep.dimensions, time)


def import_mdtraj(path: Any) -> Any:
    """The optional ``mdtraj`` module, which the HDF5 file at ``path`` needs."""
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
    clock = mdtraj_clock(trajectory.time, from_file=False)
    for number, positions_nm in enumerate(trajectory.xyz):
        box = None
        if trajectory.unitcell_lengths is not None:
            lengths = _ANGSTROM_PER_NM * trajectory.unitcell_lengths[number]
            box = np.r_[lengths, trajectory.unitcell_angles[number]]
        yield Frame(_ANGSTROM_PER_NM * positions_nm, box, clock(number, None))
