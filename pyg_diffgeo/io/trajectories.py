"""Trajectories as whole molecules in Å, in runs of evenly spaced frames."""

import itertools
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from pyg_diffgeo._options import as_count
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io import _sources
from pyg_diffgeo.io._periodic import cell_vectors
from pyg_diffgeo.io._readers import FRAMES_ALONE, kind_of
from pyg_diffgeo.io._system import System
from pyg_diffgeo.io.tables import Table, is_table, read_table
from pyg_diffgeo.series import clock, jumps
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.series.window import Window
from pyg_diffgeo.structure.molecule import Molecule, heavy_atoms

_CHUNK_ATOMS = 2**19  # atom positions handled at once
_IN_MEMORY_BYTES = 2**28  # larger selections stay in a temporary file
_FRAME_COST = 1000  # coordinates that take as long to read as an empty frame
_LISTED_BREAKS = 5
_SWAPS = 0.002  # of the frames: more jumps than this are no mere joins of runs


@dataclass(frozen=True, repr=False, eq=False)
class Trajectory:
    """Frames of one molecule, as :func:`read` gives them.

    Attributes:
        runs: one array ``[frames, atoms, 3]`` in Å per run. A break in a file starts a new run.
        dt: ps between frames, or None when the files do not say.
        molecule: the atoms kept, and their bonds; None for a table.
        names: where each run came from.
        selection: what was kept and what was dropped, in words.
        warnings: what was repaired or is in doubt.
        select: the selection that was asked for, if any.
        columns: for a table of features, their names. Its runs are ``[frames, columns]``.
        window: the ``start``, ``stop`` and ``stride`` with which each file was read.
        indices: each atom's number in the topology, from 0.
        topology_atoms: how many atoms the topology has.
        volume: that of the periodic box in Å³, averaged over the frames; None if there is none.
    """

    runs: Sequence[np.ndarray]
    dt: float | None
    molecule: Molecule | None
    names: Sequence[str]
    selection: str
    warnings: Sequence[str]
    select: str | None = None
    columns: Sequence[str] = ()
    window: Window = field(default_factory=Window)
    indices: Sequence[int] = ()
    topology_atoms: int = 0
    volume: float | None = None

    def __repr__(self) -> str:
        frames = [len(run) for run in self.runs]
        return f"Trajectory(frames={frames}, shape={list(self.runs[0].shape[1:])}, dt={self.dt})"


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
            step = read_start(files, top, select, dt, 1)[0].dt
    last = None if stop is None else clock.frame_number(stop, "stop", step)
    window = Window(clock.frame_number(start, "start", step), last, as_count(stride, "stride"))
    return read_start(files, top, select, dt, None, progress, window)[0]


def names_its_atoms(item: Any) -> bool:
    """Whether a run can be read with no topology beside it."""
    if isinstance(item, str | os.PathLike):
        return kind_of(_sources.existing(item)) not in FRAMES_ALONE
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
    """Up to so many ``coordinates``, from the start of each file; all frames; those made whole."""
    items = list(files) if isinstance(files, list | tuple) else [files]
    if not items:
        raise InputError("files is empty; give at least one trajectory.")
    window = window or Window()
    given = None if dt is None else clock.duration_ps(dt, "dt") * window.stride
    if all(is_table(item) or getattr(item, "ndim", 0) == 2 for item in items):
        tables = _read_tables(items, select, given, window)
        return tables, sum(map(len, tables.runs)), 0
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="MDAnalysis")  # what matters is reported below
        system = System(items[0], top, select, stack)
        sources = [_sources.open_source(x, n, system.atoms, stack) for n, x in enumerate(items)]
        for source in sources:
            if source.atoms != system.atoms:
                raise InputError(
                    f"{source.name} has {source.atoms} atoms, but the topology has {system.atoms}. "
                    "Give the topology that was written with this trajectory."
                )
            if coordinates is not None and source.count:
                most = coordinates // (max(3 * system.atoms, _FRAME_COST) * len(sources))
                source.frames = itertools.islice(source.frames, max(most, 10))
            window.check(source.name, source.count or window.start + 1)
        total = sum(len(range(s.count)[window.frames]) if s.count else math.nan for s in sources)
        cache = stack.enter_context(tempfile.TemporaryFile())
        with progress_bar("Reading", total if total > 0 else None, progress) as advance:  # type: ignore[arg-type]
            results = [_copy_frames(source, system, window, cache, advance) for source in sources]
        frames = _open_cache(cache, len(system.molecule))
    window = replace(window, counts=tuple(source.count or 0 for source in sources))
    atoms = tuple(system.chosen.tolist()), system.atoms
    empty = Trajectory(
        [], None, system.molecule, [], system.selection, [], select, (), window, *atoms
    )
    empty = replace(empty, volume=system.mean_volume)
    repaired = system.unwrapper.repaired if system.unwrapper else 0
    results = list(_moving(sources, results, frames, system.molecule, given))
    return _assemble(sources, results, frames, given, empty), sum(window.counts), repaired


def _moving(
    sources: list[_sources.Source],
    results: list[tuple[int, clock.Timing]],
    frames: np.ndarray,
    molecule: Molecule,
    given: float | None,
) -> Iterator[tuple[int, clock.Timing]]:
    """The timings, checked against how the atoms move."""
    heavy, start = heavy_atoms(molecule), 0
    probes = heavy[spaced(len(heavy), jumps.PROBES)]
    for source, (count, timing) in zip(sources, results, strict=True):
        x, start = np.asarray(frames[start : start + count][:, probes]), start + count
        if given is None and timing.dt and (far := jumps.too_fast(x, timing.dt)):
            source.notes.append(
                f"The clock of {source.name} is not plausible: atoms move {far:.1f} Å between "
                f"frames, too far for {timing.dt:g} ps. Give the real step with --dt."
            )
        found = [n for n in jumps.jumps(x, given or timing.dt).tolist() if n not in timing.breaks]
        if len(found) > max(_SWAPS * count, _LISTED_BREAKS):
            source.notes.append(
                f"{source.name} jumps {len(found)} times, as one slot of a replica exchange does. "
                "Slow kinetics need its frames sorted by replica, or else --unordered."
            )
        breaks = dict.fromkeys(found, "a jump in the coordinates") | timing.breaks
        yield count, replace(timing, breaks=dict(sorted(breaks.items())))


def _read_tables(
    items: list[Any], select: str | None, given: float | None, window: Window
) -> Trajectory:
    wanted = None if select is None else [name.strip() for name in select.split(",")]
    sources: list[_sources.Source] = []
    tables: list[Table] = []
    results = []
    for number, item in enumerate(items):
        if is_table(item):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DiffGeoWarning)  # its notes are passed on
                table, name = read_table(item, wanted), str(item)
        else:
            from pyg_diffgeo._inputs import (
                as_points,
            )  # with it comes torch, which files do not need

            values = as_points(item, f"Array {number}").detach().cpu().numpy()
            name = f"array {number}"
            table = Table(values, [str(column + 1) for column in range(values.shape[1])])
        if tables and table.point_names != tables[0].point_names:
            raise InputError(
                f"{name} has the columns {table.point_names}, but {sources[0].name} has "
                f"{tables[0].point_names}. Choose the same with --select."
            )
        window.check(name, rows := len(table.values))
        stamps = (
            np.full(rows, np.nan) if table.time is None else table.time * (table.ps_per_unit or 1)
        )
        stamps = stamps[window.frames]
        timing = clock.read_stamps(stamps, np.zeros(len(stamps), bool))
        sources.append(_sources.Source(name, 0, rows, list(table.notes)))
        results.append((len(stamps), timing if table.ps_per_unit else replace(timing, dt=None)))
        tables.append(table)
    columns = tables[0].point_names
    window = replace(window, counts=tuple(len(table.values) for table in tables))
    kept = f"Kept the columns {', '.join(columns)}."
    empty = Trajectory([], None, None, [], kept, [], select, columns, window)
    points = np.concatenate([table.points[window.frames] for table in tables])
    return _assemble(sources, results, points, given, empty)


def _assemble(
    sources: list[_sources.Source],
    results: list[tuple[int, clock.Timing]],
    frames: np.ndarray,
    given: float | None,
    empty: Trajectory,
) -> Trajectory:
    """Cut the frames of all sources into runs, and warn of what was noted on the way."""
    notes = [note for source in sources for note in source.notes]
    step = _common_step(sources, [timing for _, timing in results], given, notes)
    runs, names, start = [], [], 0
    for source, (count, timing) in zip(sources, results, strict=True):
        at = empty.window.numbers([count])[1]
        for first, end in itertools.pairwise([0, *timing.breaks, count]):
            runs.append(frames[start + first : start + end])
            names.append(
                source.name + (f" (frames {at[first]} to {at[end - 1]})" if timing.breaks else "")
            )
        notes += _describe_breaks(source, timing, at)
        start += count
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=3)
    return replace(empty, runs=runs, dt=step, names=names, warnings=notes)


def _copy_frames(
    source: _sources.Source,
    system: System,
    window: Window,
    cache: IO[bytes],
    advance: Callable[..., None],
) -> tuple[int, clock.Timing]:
    """Append the source's selected, whole frames to the cache. Gives their count and timing."""
    unwrapper = system.unwrapper
    atoms = np.arange(system.atoms) if unwrapper is None else unwrapper.atoms
    times: list[float] = []
    repeats, last = [], np.full((1, len(atoms), 3), np.nan, np.float32)
    counted = itertools.count()
    every = (frame for frame, _ in zip(source.frames, counted, strict=False))
    wanted = itertools.islice(every, window.start, window.stop, window.stride)
    while True:
        rows, boxes = [], []
        for frame in itertools.islice(wanted, max(1, _CHUNK_ATOMS // len(atoms))):
            rows.append(frame.positions.take(atoms, 0))
            boxes.append(system.box_of(source, frame))
            times.append(frame.time)
        if not rows:
            break
        chunk, start = np.array(rows, np.float32), len(times) - len(rows)
        finite = np.isfinite(chunk).all((1, 2))
        if not finite.all():
            raise InputError(
                f"{source.name} holds NaN or infinite coordinates, first in frame "
                f"{start + finite.argmin()}. The simulation blew up there: cut the file before it."
            )
        repeats.append((chunk == np.concatenate([last, chunk[:-1]])).all((1, 2)))
        last = chunk[-1:]
        if unwrapper is not None:
            chunk = unwrapper.nearest(unwrapper.whole(chunk, cells := cell_vectors(boxes)), cells)
            system.volumes.append(np.linalg.det(cells))
            if source.angleless:
                system.check_whole(chunk, source)
            if start == 0:
                system.check_bonds(chunk[:25], source)
            chunk = chunk[:, unwrapper.chosen]
        cache.write(chunk.tobytes())
        advance(len(chunk))
    if not source.count:
        source.count = next(counted) + sum(1 for _ in source.frames)
    if not times:
        window.check(source.name, source.count or window.start + 1)
        raise InputError(f"{source.name} holds no frame with coordinates.")
    return len(times), clock.read_stamps(np.array(times, np.float64), np.concatenate(repeats))


def _open_cache(cache: IO[bytes], atoms: int) -> np.ndarray:
    cache.flush()
    frames = np.memmap(cache, np.float32, "c").reshape(-1, atoms, 3)
    return frames if frames.nbytes > _IN_MEMORY_BYTES else np.array(frames)


def _common_step(
    sources: list[_sources.Source],
    timings: list[clock.Timing],
    given: float | None,
    notes: list[str],
) -> float | None:
    """The one time step of all files."""
    stated = {s.name: t.dt for s, t in zip(sources, timings, strict=True) if t.dt is not None}
    step = given or next(iter(stated.values()), None)
    other = {k: v for k, v in stated.items() if step and abs(v / step - 1) > clock.SAME_TIME}
    if other:
        name, value = next(iter(other.items()))
        if given is None:
            raise InputError(
                f"{next(iter(stated))} has {step:g} ps between frames, but {name} has {value:g}. "
                "Analyse them apart or stride them to one step; if the stamps are wrong, give --dt."
            )
        notes.append(f"{name} says {value:g} ps between frames; the given {given:g} ps is used.")
    silent = [s.name for s in sources if s.name not in stated and s.count != 1]
    if silent and given is None:
        notes.append(
            f"{silent[0]} gives no reliable time step, so times are in frames. Give the real step "
            "with --dt."
        )
        return None
    return step


def _describe_breaks(source: _sources.Source, timing: clock.Timing, at: np.ndarray) -> list[str]:
    if not timing.breaks:
        return []
    listed = [f"{why} at frame {at[frame]}" for frame, why in timing.breaks.items()]
    more = f", and {len(listed) - _LISTED_BREAKS} more" if len(listed) > _LISTED_BREAKS else ""
    first = "; ".join(listed[:_LISTED_BREAKS])
    return [f"{source.name} has breaks: {first}{more}. No pair of frames spans a break."]
