"""Reading files and objects into a ``Trajectory``."""

import itertools
import math
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import numpy as np

from pyg_diffgeo._options import as_count
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.tables import Table, is_table, read_table
from pyg_diffgeo.io.trajectories._periodic import cell_vectors
from pyg_diffgeo.io.trajectories._runs import ReadFile, assembled, checked_against_motion
from pyg_diffgeo.io.trajectories.backends import COORDINATE_FORMATS, file_format
from pyg_diffgeo.io.trajectories.sources import Source, existing_file, open_source
from pyg_diffgeo.io.trajectories.system import System
from pyg_diffgeo.io.trajectories.trajectory import Trajectory, kept_columns
from pyg_diffgeo.series import clock
from pyg_diffgeo.series.window import Window

_CHUNK_ATOMS = 2**19  # atom positions handled at once
_IN_MEMORY_BYTES = 2**28  # larger selections stay in a temporary file
_FRAME_COST = 1000  # coordinates that take as long to read as an empty frame
_LEAST_FRAMES = 10  # from each file, however few coordinates are asked for
_CHECKED_FRAMES = 25  # in which the topology's bonds must have possible lengths


def read(
    files: Any,
    top: Any = None,
    select: str | None = None,
    dt: float | str | None = None,
    *,
    progress: bool = False,
    start: int | str = 0,
    stop: int | str | None = None,
    stride: int = 1,
) -> Trajectory:
    """Read runs of one system, and make its molecules whole.

    Args:
        files: one run or a list of them: trajectory files, MDAnalysis Universes or AtomGroups,
            mdtraj Trajectories, or arrays ``[frames, atoms, 3]`` in Å. Table files and arrays
            ``[frames, D]`` are read as features over time.
        top: the topology file; not needed if the first run names its atoms.
        select: the atoms to keep, in MDAnalysis syntax. By default the solute's heavy atoms.
            For tables, column names with commas between them.
        dt: the time between frames, in ps or as text such as ``"5ns"``. It overrides the files.
        progress: show progress on standard error.
        start, stop: in each file, the first frame to read and the first to leave out. Each is a
            number from 0, or a time after the file's first frame, such as ``"5ns"``.
        stride: read one frame in so many. ``dt`` is still the step in the files.
    """
    step = None
    if clock.is_duration(start) or clock.is_duration(stop):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DiffGeoWarning)  # they come again below
            step = read_start(files, top, select, dt, coordinates=1)[0].dt
    last = None if stop is None else clock.frame_number(stop, "stop", step)
    window = Window(clock.frame_number(start, "start", step), last, as_count(stride, "stride"))
    return read_start(files, top, select, dt, coordinates=None, progress=progress, window=window)[0]


def names_its_atoms(item: Any) -> bool:
    """Whether a run can be read with no topology beside it."""
    if isinstance(item, str | os.PathLike):
        return file_format(existing_file(item)) not in COORDINATE_FORMATS
    return not hasattr(item, "shape")


def read_start(
    files: Any,
    top: Any,
    select: str | None,
    dt: float | str | None,
    coordinates: int | None,
    progress: bool = False,
    window: Window | None = None,
) -> tuple[Trajectory, int, int]:
    """As ``read``, but only up to so many ``coordinates``, from the start of each file.

    Returns the trajectory, the number of frames in the files, and how many were made whole.
    """
    items = list(files) if isinstance(files, list | tuple) else [files]
    if not items:
        raise InputError("files is empty; give at least one trajectory.")
    window = window or Window()
    given_dt = None if dt is None else clock.duration_ps(dt, "dt") * window.stride
    if all(is_table(item) or getattr(item, "ndim", 0) == 2 for item in items):
        tables = _read_tables(items, select, given_dt, window)
        return tables, sum(map(len, tables.runs)), 0
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="MDAnalysis")  # what matters is reported below
        system = System(items[0], top, select, stack)
        sources = [open_source(item, n, system.atoms, stack) for n, item in enumerate(items)]
        for source in sources:
            if source.atoms != system.atoms:
                raise InputError(
                    f"{source.name} has {source.atoms} atoms, but the topology has {system.atoms}. "
                    "Give the topology that was written with this trajectory."
                )
            if coordinates is not None and source.count:
                most = coordinates // (max(3 * system.atoms, _FRAME_COST) * len(sources))
                source.frames = itertools.islice(source.frames, max(most, _LEAST_FRAMES))
            window.check(source.name, source.count or window.start + 1)
        total = sum(len(range(s.count)[window.frames]) if s.count else math.nan for s in sources)
        cache = stack.enter_context(tempfile.TemporaryFile())
        with progress_bar("Reading", int(total) if total > 0 else None, progress) as advance:
            read_files = [
                _copy_frames(source, system, window, cache, advance) for source in sources
            ]
        frames = _open_cache(cache, len(system.molecule))
    window = replace(window, counts=tuple(source.count or 0 for source in sources))
    empty = Trajectory(
        runs=[],
        dt=None,
        molecule=system.molecule,
        names=[],
        selection=system.selection,
        warnings=[],
        select=select,
        window=window,
        indices=tuple(system.chosen.tolist()),
        topology_atoms=system.atoms,
        volume=system.mean_volume,
    )
    repaired = system.unwrapper.repaired if system.unwrapper else 0
    read_files = checked_against_motion(read_files, frames, system.molecule, given_dt)
    return assembled(read_files, frames, given_dt, empty), sum(window.counts), repaired


def _read_tables(
    items: list[Any], select: str | None, given_dt: float | None, window: Window
) -> Trajectory:
    wanted = None if select is None else [name.strip() for name in select.split(",")]
    tables: list[Table] = []
    read_files: list[ReadFile] = []
    for number, item in enumerate(items):
        name, table = _named_table(item, number, wanted)
        if tables and table.point_names != tables[0].point_names:
            raise InputError(
                f"{name} has the columns {table.point_names}, but {read_files[0].source.name} has "
                f"{tables[0].point_names}. Choose the same with --select."
            )
        rows = len(table.values)
        window.check(name, rows)
        source = Source(
            name, atoms=0, count=rows, notes=list(table.notes), time_unit=table.time_unit
        )
        stamps = np.full(rows, np.nan) if table.time is None else table.time
        stamps = stamps[window.frames] * (table.ps_per_unit or 1)
        timing = clock.read_stamps(stamps, np.zeros(len(stamps), bool))
        if not table.ps_per_unit:
            timing = replace(timing, dt=None)
        read_files.append(ReadFile(source, stamps, timing))
        tables.append(table)
    columns = tables[0].point_names
    empty = Trajectory(
        runs=[],
        dt=None,
        molecule=None,
        names=[],
        selection=kept_columns(columns),
        warnings=[],
        select=select,
        columns=columns,
        window=replace(window, counts=tuple(len(table.values) for table in tables)),
    )
    points = np.concatenate([table.points[window.frames] for table in tables])
    return assembled(read_files, points, given_dt, empty)


def _named_table(item: Any, number: int, wanted: list[str] | None) -> tuple[str, Table]:
    if is_table(item):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DiffGeoWarning)  # its notes are passed on
            return str(item), read_table(item, wanted)
    from pyg_diffgeo._inputs import as_points  # with it comes torch, which files do not need

    values = as_points(item, f"Array {number}").detach().cpu().numpy()
    return f"array {number}", Table(values, [str(n + 1) for n in range(values.shape[1])])


def _copy_frames(
    source: Source,
    system: System,
    window: Window,
    cache: IO[bytes],
    advance: Callable[..., None],
) -> ReadFile:
    """Append the source's selected, whole frames to the cache."""
    unwrapper = system.unwrapper
    atoms = np.arange(system.atoms) if unwrapper is None else unwrapper.atoms
    times: list[float] = []
    steps = []
    repeats = []
    last = np.full((1, len(atoms), 3), np.nan, np.float32)
    counted = itertools.count()  # the frames taken from the source, wanted or not
    all_frames = (frame for frame, _ in zip(source.frames, counted, strict=False))
    wanted = itertools.islice(all_frames, window.start, window.stop, window.stride)
    while True:
        rows = []
        boxes = []
        for frame in itertools.islice(wanted, max(1, _CHUNK_ATOMS // len(atoms))):
            rows.append(frame.positions.take(atoms, 0))
            boxes.append(system.box_of(source, frame))
            times.append(frame.time)
            steps.append(frame.step)
        if not rows:
            break
        chunk = np.array(rows, np.float32)
        start = len(times) - len(rows)
        finite = np.isfinite(chunk).all((1, 2))
        if not finite.all():
            raise InputError(
                f"{source.name} holds NaN or infinite coordinates, first in frame "
                f"{start + finite.argmin()}. The simulation blew up there: cut the file before it."
            )
        repeats.append((chunk == np.concatenate([last, chunk[:-1]])).all((1, 2)))
        last = chunk[-1:]
        if unwrapper is not None:
            cells = cell_vectors(boxes)
            chunk = unwrapper.with_ligands_near_host(unwrapper.whole(chunk, cells), cells)
            system.volumes.append(np.linalg.det(cells))
            if source.lacks_box_angles:
                system.check_whole(chunk, source)
            if start == 0:
                system.check_bonds(chunk[:_CHECKED_FRAMES], source)
            chunk = chunk[:, unwrapper.chosen]
        cache.write(chunk.tobytes())
        advance(len(chunk))
    if not source.count:
        source.count = next(counted) + sum(1 for _ in source.frames)
    if not times:
        window.check(source.name, source.count or window.start + 1)
        raise InputError(f"{source.name} holds no frame with coordinates.")
    stamps = np.array(times, np.float64)
    timing = clock.read_stamps(stamps, np.concatenate(repeats))
    return ReadFile(source, stamps, timing, np.array(steps, np.float64))


def _open_cache(cache: IO[bytes], atoms: int) -> np.ndarray:
    cache.flush()
    frames = np.memmap(cache, np.float32, "c").reshape(-1, atoms, 3)
    return frames if frames.nbytes > _IN_MEMORY_BYTES else np.array(frames)
