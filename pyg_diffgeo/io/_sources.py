"""Files and objects that hold frames, behind one interface. Coordinates come out in Å and ps."""

import io
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import MDAnalysis
import numpy as np
from MDAnalysis.coordinates.core import get_reader_for
from MDAnalysis.coordinates.GRO import GROReader
from MDAnalysis.lib.formats.libmdaxdr import XTCFile
from MDAnalysis.lib.util import NamedStream, anyopen, guess_format

from pyg_diffgeo.errors import InputError

_AKMA_PS = 0.04888821  # what a DCD header says when its writer set no time step
_FORMATS = {"LAMMPSTRJ": "LAMMPSDUMP", "NETCDF": "NCDF"}
_READ_ERRORS = (OSError, EOFError, ValueError, IndexError, TypeError, RuntimeError, StopIteration)


class Frame(NamedTuple):
    """Positions, the box (dimensions, vectors or None) and the time or NaN. Arrays get reused."""

    positions: np.ndarray
    box: np.ndarray | None
    time: float


@dataclass
class Source:
    """One file or object. ``notes`` gathers what the user should know, as frames are read."""

    name: str
    atoms: int
    count: int | None
    frames: Iterator[Frame] = field(init=False)
    notes: list[str] = field(default_factory=list)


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


def _link(path: Path, stack: ExitStack) -> str:
    """A plain name in a scratch folder, where MDAnalysis may leave its index and lock files."""
    link = Path(
        stack.enter_context(tempfile.TemporaryDirectory()), "in" + "".join(path.suffixes[-2:])
    )
    try:
        link.symlink_to(path.resolve())
    except OSError:
        return str(path)
    return str(link)


def open_topology(item: Any, stack: ExitStack) -> Any:
    """An MDAnalysis ``AtomGroup`` that is ours to annotate."""
    if isinstance(item, MDAnalysis.Universe | MDAnalysis.AtomGroup):
        return _private_copy(item.universe).atoms[item.atoms.indices]
    if isinstance(item, str | os.PathLike) and Path(item).suffix == ".h5":
        item = _mdtraj(item).load_frame(str(existing(item)), 0)
    if is_mdtraj(item):
        return _from_mdtraj_topology(item).atoms
    path = existing(item)
    if {".cif", ".mmcif"} & {ending.lower() for ending in path.suffixes[-2:]}:
        return _from_mmcif(path).atoms
    try:
        atoms = MDAnalysis.Universe(_link(path, stack), to_guess=()).atoms
    except Exception as error:  # its parsers raise many kinds
        raise InputError(
            f"{path} cannot be read as a topology ({_brief(error)}). Give a PDB, GRO, PSF, PRMTOP "
            "or TPR file with --top."
        ) from error
    if not hasattr(atoms, "names"):
        raise InputError(f"{path} does not name its atoms. Give a topology file with --top.")
    return atoms


def _from_mmcif(path: Path) -> Any:
    """Its first model, with the atoms in the file's order, as a trajectory has them."""
    import gemmi

    try:
        model = gemmi.read_structure(
            str(path), merge_chain_parts=False, format=gemmi.CoorFormat.Mmcif
        )[0]
    except _READ_ERRORS as error:
        raise InputError(
            f"{path} cannot be read as mmCIF ({_brief(error)}). Check that it is complete, and "
            "that it holds atoms."
        ) from error
    residues = [(chain.name, residue) for chain in model for residue in chain]
    owner = [number for number, (_, residue) in enumerate(residues) for _ in residue]
    atoms = [atom for _, residue in residues for atom in residue]
    universe = MDAnalysis.Universe.empty(len(atoms), len(residues), atom_resindex=owner)
    for name, values in {
        "names": [atom.name for atom in atoms],
        "elements": [atom.element.name.replace("X", "") for atom in atoms],
        "altLocs": [atom.altloc.strip("\0") for atom in atoms],
        "occupancies": [atom.occ for atom in atoms],
        "chainIDs": [residues[number][0] for number in owner],
        "resnames": [residue.name for _, residue in residues],
        "resids": [residue.seqid.num for _, residue in residues],
        "icodes": [residue.seqid.icode.strip() for _, residue in residues],
    }.items():
        universe.add_TopologyAttr(name, values)
    return universe.load_new(np.array([[atom.pos.tolist() for atom in atoms]], np.float32))


def _private_copy(universe: Any) -> Any:
    copy = MDAnalysis.Universe(universe._topology.copy(), to_guess=())
    if hasattr(universe, "trajectory"):
        copy.load_new(universe.atoms.positions[None], dimensions=universe.dimensions)
    return copy


def _from_mdtraj_topology(trajectory: Any) -> Any:
    top = trajectory.topology
    atoms, residues = list(top.atoms), list(top.residues)
    universe = MDAnalysis.Universe.empty(
        len(atoms), len(residues), atom_resindex=[atom.residue.index for atom in atoms]
    )
    for name, values in {
        "names": [atom.name for atom in atoms],
        "elements": [atom.element.symbol if atom.element.number else "" for atom in atoms],
        "chainIDs": [chr(ord("A") + atom.residue.chain.index % 26) for atom in atoms],
        "resnames": [residue.name for residue in residues],
        "resids": [residue.resSeq for residue in residues],
        "bonds": [(a.index, b.index) for a, b in top.bonds],
    }.items():
        universe.add_TopologyAttr(name, values)
    first = next(_mdtraj_frames(trajectory))
    return universe.load_new(first.positions[None], dimensions=first.box)


def open_source(item: Any, number: int, atoms: int | None, stack: ExitStack) -> Source:
    """Open one of the things that ``read`` accepts. Some formats need the number of ``atoms``."""
    if isinstance(item, MDAnalysis.Universe | MDAnalysis.AtomGroup):
        reader = item.universe.trajectory
        stack.callback(reader.__getitem__, reader.ts.frame)  # leave it on the frame it was on
        return _from_reader(reader, f"Universe {number}")
    if is_mdtraj(item):
        source = Source(f"mdtraj Trajectory {number}", item.n_atoms, item.n_frames)
        source.frames = _mdtraj_frames(item)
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
        mdtraj = _mdtraj(path)
        source = Source(str(path), mdtraj.load_frame(str(path), 0).n_atoms, None)
        source.frames = (f for part in mdtraj.iterload(str(path)) for f in _mdtraj_frames(part))
        return source
    try:
        link = _link(path, stack)
        kind = guess_format(link)
        reader = get_reader_for(link, format=_FORMATS.get(kind, kind))(link, n_atoms=atoms)
    except _READ_ERRORS as error:
        raise InputError(
            f"{path} cannot be read as a trajectory ({_brief(error)}). Check that it is complete "
            "and that its ending names its format, such as .xtc, .dcd or .nc."
        ) from error
    stack.callback(reader.close)
    if kind != "GRO":
        return _from_reader(reader, str(path), own=True)
    source = Source(str(path), reader.n_atoms, None)
    source.frames = _gro_frames(path, source)
    return source


def _from_reader(reader: Any, name: str, own: bool = False) -> Source:
    """A reader that is our ``own`` transforms nothing, so it can be passed by."""
    source = Source(name, reader.n_atoms, len(reader))
    source.frames = _reader_frames(reader, source, own)
    return source


def _xtc_frames(reader: Any) -> Iterator[Frame]:
    """Straight from the file: for a small molecule, the reader's steps take far longer."""
    with XTCFile(reader.filename) as file:
        for _ in range(len(reader)):
            frame = file.read()
            yield Frame(10 * frame.x, 10 * frame.box, frame.time)


def _reader_frames(reader: Any, source: Source, own: bool) -> Iterator[Frame]:
    # Where a format has no time, MDAnalysis invents 1 ps a frame.
    kind = type(reader).__name__
    timed = kind not in ("DumpReader", "MemoryReader") or not math.isclose(reader.dt, 1.0)
    if kind == "DCDReader":
        timed = not math.isclose(reader.dt, _AKMA_PS, rel_tol=1e-5)
    stamped = timed and ("time" in reader.ts.data or kind == "MemoryReader")
    done = 0

    def converted(step: Any) -> Frame | None:
        if not step.has_positions:  # a TRR file may hold frames of velocities alone
            return None
        return Frame(step.positions, step.dimensions, step.time if stamped else math.nan)

    try:
        for frame in _xtc_frames(reader) if own and kind == "XTCReader" else map(converted, reader):
            if frame is not None:
                yield frame
            done += 1
    except _READ_ERRORS:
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
    if kind == "XYZReader":
        with anyopen(reader.filename) as text:
            text.seek(reader._offsets[len(reader) - 1])
            return bool("".join(text.readlines()[reader.n_atoms + 2 :]).strip())
    if kind == "DCDReader":
        file = reader._file
        whole = file._header_size + file._firstframesize + (len(reader) - 1) * file._framesize
    elif kind in ("XTCReader", "TRRReader"):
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
            except _READ_ERRORS as error:
                raise InputError(f"{path} is damaged at frame {done}. Restore it.") from error
            stamp = re.search(r"\bt=\s*(-?\d+\.?\d*)", block[0])
            yield Frame(step.positions, step.dimensions, float(stamp[1]) if stamp else math.nan)
            done += 1


def _mdtraj(path: Any) -> Any:
    try:
        import mdtraj
        import tables  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"{path} is in MDTraj's HDF5 format. Install its reader with `pip install mdtraj "
            "tables`, or convert the file to XTC."
        ) from error
    return mdtraj


def _mdtraj_frames(trajectory: Any) -> Iterator[Frame]:
    counted = np.array_equal(trajectory.time, np.arange(trajectory.n_frames))  # its placeholder
    for index, nanometres in enumerate(trajectory.xyz):
        box = None
        if trajectory.unitcell_lengths is not None:
            box = np.r_[10 * trajectory.unitcell_lengths[index], trajectory.unitcell_angles[index]]
        yield Frame(10 * nanometres, box, math.nan if counted else float(trajectory.time[index]))


def _brief(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
