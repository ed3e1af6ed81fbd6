"""Trajectories as whole molecules in Å, in runs of evenly spaced frames."""

import itertools
import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from MDAnalysis.lib.mdamath import triclinic_vectors

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.datasets._molecule import Molecule, from_coordinates
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import _clock, _sources, _topology
from pyg_diffgeo.molecules._periodic import Unwrapper, usable_box

_CHUNK_ATOMS = 2**19  # atom positions handled at once
_IN_MEMORY_BYTES = 2**28  # larger selections stay in a temporary file
_CLASH_SHARE = 0.005  # of bonds read from a rough structure, this many may be mere clashes
_LISTED_BREAKS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Trajectory:
    """Frames of one molecule, as :func:`read` gives them.

    Attributes:
        runs: one array ``[frames, atoms, 3]`` in Å per run. A break in a file starts a new run.
        dt: ps between frames, or None when the files do not say.
        molecule: the atoms kept, and their bonds.
        names: where each run came from.
        selection: what was kept and what was dropped, in words.
        warnings: what was repaired or is in doubt.
    """

    runs: Sequence[np.ndarray]
    dt: float | None
    molecule: Molecule
    names: Sequence[str]
    selection: str
    warnings: Sequence[str]

    def __repr__(self) -> str:
        frames = [len(run) for run in self.runs]
        return f"Trajectory(frames={frames}, atoms={len(self.molecule)}, dt={self.dt})"


def read(
    files: Any,
    top: Any = None,
    select: str | None = None,
    dt: float | str | None = None,
    *,
    progress: bool = False,
) -> Trajectory:
    """Read runs of one system, and make its molecules whole.

    Args:
        files: one run or a list of them: trajectory files, MDAnalysis Universes or AtomGroups,
            mdtraj Trajectories, or arrays ``[frames, atoms, 3]`` in Å.
        top: the topology file; not needed if the first run names its atoms.
        select: the atoms to keep, in MDAnalysis syntax. By default the solute's heavy atoms.
        dt: the time between frames, in ps or as text such as ``"5ns"``. It overrides the files.
        progress: show progress on standard error.
    """
    items = list(files) if isinstance(files, list | tuple) else [files]
    if not items:
        raise InputError("files is empty; give at least one trajectory.")
    given = None if dt is None else _clock.duration_ps(dt, "dt")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="MDAnalysis")  # what matters is reported below
        system = _System(items[0], top, select, stack)
        sources = [_sources.open_source(x, n, system.atoms, stack) for n, x in enumerate(items)]
        for source in sources:
            if source.atoms != system.atoms:
                raise InputError(
                    f"{source.name} has {source.atoms} atoms, but the topology has {system.atoms}. "
                    "Give the topology that was written with this trajectory."
                )
        total = sum(source.count or math.nan for source in sources)
        cache = stack.enter_context(tempfile.TemporaryFile())
        with progress_bar("Reading", total if total > 0 else None, progress) as advance:  # type: ignore[arg-type]
            results = [_copy_frames(source, system, cache, advance) for source in sources]
        frames = _open_cache(cache, len(system.molecule))
    notes = [note for source in sources for note in source.notes]
    step = _common_step(sources, [timing for _, timing in results], given, notes)
    runs, names, start = [], [], 0
    for source, (count, timing) in zip(sources, results, strict=True):
        for first, end in itertools.pairwise([0, *timing.breaks, count]):
            runs.append(frames[start + first : start + end])
            names.append(source.name + (f" (frames {first} to {end - 1})" if timing.breaks else ""))
        notes += _describe_breaks(source, timing)
        start += count
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return Trajectory(runs, step, system.molecule, names, system.selection, notes)


class _System:
    """What the topology says: the atoms to keep, how to make them whole, and how to check them."""

    def __init__(self, first: Any, top: Any, select: str | None, stack: ExitStack) -> None:
        self.unwrapper: Unwrapper | None = None
        if top is None and hasattr(first, "shape"):
            if select is not None:
                raise InputError("A bare array has no atom names to select by. Give top as well.")
            source = _sources.open_source(first, 0, None, stack)
            sample = [frame.positions for frame in itertools.islice(source.frames, 100)]
            self.molecule = from_coordinates(np.nan_to_num(np.array(sample)))
            self.atoms, self.selection = source.atoms, f"Kept all {source.atoms} atoms."
            return
        group = _sources.open_topology(first if top is None else top, stack)
        universe, self.atoms = group.universe, len(group.universe.atoms)
        _topology.complete_elements(universe)
        if not hasattr(universe, "trajectory") or not universe.atoms.positions.any():
            source = _sources.open_source(first, 0, self.atoms, stack)
            if source.atoms == self.atoms:
                frame = next(source.frames)
                universe.load_new(frame.positions[None].copy(), dimensions=frame.box)
            else:  # refused by the caller, with both counts
                universe.load_new(np.arange(3.0 * self.atoms).reshape(1, -1, 3))
        positions, box = universe.atoms.positions, usable_box(universe.dimensions)
        bonds = _topology.find_bonds(universe, positions, box)
        chosen = _topology.select_atoms(group, select, bonds)
        self.molecule = _topology.describe(chosen, bonds, positions, box)
        self.unwrapper = Unwrapper(chosen.indices, bonds, positions, box)
        bonds = bonds[np.isin(bonds[:, 0], self.unwrapper.atoms)]
        self.bonds = np.searchsorted(self.unwrapper.atoms, bonds)
        self.longest = _topology.longest_bonds(universe, bonds)
        self.labels = universe.atoms.names[self.unwrapper.atoms]
        dropped = (universe.residues - chosen.residues).atoms
        self.selection = (
            f"Kept {len(chosen)} of {self.atoms} atoms "
            f"({select or 'the solute, without hydrogens'})"
            f" in {_topology.residue_census(chosen)}."
        ) + (f" Dropped {_topology.residue_census(dropped)}." if len(dropped) else "")

    def check_bonds(self, frames: np.ndarray, source: _sources.Source) -> None:
        """Refuse frames in which the topology's bonds cannot be bonds."""
        steps = frames[:, self.bonds[:, 0]] - frames[:, self.bonds[:, 1]]
        length = np.median(np.linalg.norm(steps, axis=2), 0)
        wrong = (length > self.longest) | (length < 0.5)
        if not wrong.any():
            return
        worst = int(np.argmax(np.where(wrong, np.abs(length - self.longest), -1)))
        ends = " and ".join(f"{self.labels[atom]} (atom {atom + 1})" for atom in self.bonds[worst])
        fault = (
            f"{wrong.sum()} of the topology's {len(wrong)} bonds have impossible lengths in "
            f"{source.name}, such as {length[worst]:.2f} Å between {ends}."
        )
        if wrong.mean() > _CLASH_SHARE:
            raise InputError(
                f"{fault} The atoms are in another order, the units are not Å, or the molecule is "
                "split and the file has no box. Give the topology that was written with it."
            )
        source.notes.append(f"{fault} Check that the topology belongs to it.")


def _copy_frames(
    source: _sources.Source, system: _System, cache: IO[bytes], advance: Callable[..., None]
) -> tuple[int, _clock.Timing]:
    """Append the source's selected, whole frames to the cache. Gives their count and timing."""
    unwrapper = system.unwrapper
    atoms = np.arange(system.atoms) if unwrapper is None else unwrapper.atoms
    times: list[float] = []
    repeats, last = [], np.full((1, len(atoms), 3), np.nan, np.float32)
    while True:
        rows, cells = [], []
        for frame in itertools.islice(source.frames, max(1, _CHUNK_ATOMS // len(atoms))):
            box = usable_box(frame.box)
            rows.append(frame.positions[atoms])
            cells.append(np.zeros((3, 3)) if box is None else triclinic_vectors(box))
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
            chunk = unwrapper.whole(chunk, np.array(cells))
            if start == 0:
                system.check_bonds(chunk[:25], source)
            chunk = chunk[:, unwrapper.chosen]
        cache.write(chunk.tobytes())
        advance(len(chunk))
    if not times:
        raise InputError(f"{source.name} holds no frame with coordinates.")
    return len(times), _clock.read_stamps(np.array(times, np.float64), np.concatenate(repeats))


def _open_cache(cache: IO[bytes], atoms: int) -> np.ndarray:
    cache.flush()
    frames = np.memmap(cache, np.float32, "c").reshape(-1, atoms, 3)
    return frames if frames.nbytes > _IN_MEMORY_BYTES else np.array(frames)


def _common_step(
    sources: list[_sources.Source],
    timings: list[_clock.Timing],
    given: float | None,
    notes: list[str],
) -> float | None:
    """The one time step of all files."""
    stated = {s.name: t.dt for s, t in zip(sources, timings, strict=True) if t.dt is not None}
    step = given or next(iter(stated.values()), None)
    other = {k: v for k, v in stated.items() if step and abs(v / step - 1) > _clock.SAME_TIME}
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


def _describe_breaks(source: _sources.Source, timing: _clock.Timing) -> list[str]:
    if not timing.breaks:
        return []
    listed = [f"{why} at frame {frame}" for frame, why in timing.breaks.items()]
    more = f", and {len(listed) - _LISTED_BREAKS} more" if len(listed) > _LISTED_BREAKS else ""
    return [
        f"{source.name} has breaks: {'; '.join(listed[:_LISTED_BREAKS])}{more}. No pair of frames "
        "spans a break."
    ]
