"""From the frames of several files to runs of evenly spaced frames with one time step."""

import itertools
import warnings
from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.trajectories.sources import Source
from pyg_diffgeo.io.trajectories.trajectory import Trajectory
from pyg_diffgeo.series import clock, jumps
from pyg_diffgeo.series.matching import FileClock
from pyg_diffgeo.series.screening import merged_notes
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.series.window import Window
from pyg_diffgeo.structure.molecule import Molecule, heavy_atoms

_LISTED_BREAKS = 5
_SWAP_SHARE = 0.002  # jumps in a greater share of the frames are no mere joins of runs


@dataclass(frozen=True, eq=False)
class ReadFile:
    """A source after reading.

    Attributes:
        stamps: the time of each frame that was read, or NaN.
        timing: the time step and the breaks.
        steps: the integrator's step at each of those frames, or NaN; None for a table.
    """

    source: Source
    stamps: np.ndarray
    timing: clock.Timing
    steps: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.stamps)


def checked_against_motion(
    files: list[ReadFile], frames: np.ndarray, molecule: Molecule, given_dt: float | None
) -> list[ReadFile]:
    """The files with a break at each jump of the atoms. A clock that is too slow gets a note."""
    heavy = heavy_atoms(molecule)
    probes = heavy[spaced(len(heavy), jumps.PROBES)]
    checked = []
    start = 0
    for file in files:
        source, timing = file.source, file.timing
        x = np.asarray(frames[start : start + len(file)][:, probes])
        start += len(file)
        if given_dt is None and timing.dt and (distance := jumps.too_fast(x, timing.dt)):
            source.notes.append(
                f"The clock of {source.name} is not plausible: atoms move {distance:.1f} Å between "
                f"frames, too far for {timing.dt:g} ps. Give the real step with --dt."
            )
        jumped = jumps.jumps(x, given_dt or timing.dt).tolist()
        jumped = [frame for frame in jumped if frame not in timing.breaks]
        if len(jumped) > max(_SWAP_SHARE * len(file), _LISTED_BREAKS):
            source.notes.append(
                f"{source.name} jumps {len(jumped)} times, as one slot of a replica exchange does. "
                "Slow kinetics need its frames sorted by replica, or else --unordered."
            )
        breaks = dict.fromkeys(jumped, "a jump in the coordinates") | timing.breaks
        checked.append(replace(file, timing=replace(timing, breaks=dict(sorted(breaks.items())))))
    return checked


def assembled(
    files: list[ReadFile], frames: np.ndarray, given_dt: float | None, empty: Trajectory
) -> Trajectory:
    """Cut the frames of all files into runs, and warn of what was noted on the way."""
    notes = merged_notes([(file.source.name, file.source.notes) for file in files])
    step = _common_step(files, given_dt, notes)
    runs = []
    names = []
    start = 0
    for file in files:
        numbers = empty.window.numbers([len(file)])[1]
        for first, end in itertools.pairwise([0, *file.timing.breaks, len(file)]):
            runs.append(frames[start + first : start + end])
            part = f" (frames {numbers[first]} to {numbers[end - 1]})" if file.timing.breaks else ""
            names.append(file.source.name + part)
        if file.timing.breaks:
            notes.append(_break_note(file, numbers))
        start += len(file)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=3)
    clocks = tuple(_file_clock(file, empty.window, step) for file in files)
    return replace(empty, runs=runs, dt=step, names=names, warnings=notes, clocks=clocks)


def _file_clock(file: ReadFile, window: Window, dt: float | None) -> FileClock:
    """The times and steps of a file's frames, without stamps that the given step overrules."""
    source = file.source
    numbers = window.numbers([len(file)])[1]
    step = dt and dt / window.stride
    overruled = dt and file.timing.dt and abs(file.timing.dt / dt - 1) > clock.SAME_TIME
    stamps = {}
    if source.time_unit and not overruled and np.isfinite(file.stamps).all():
        stamps[source.time_unit] = file.stamps
    # A converter writes the frames' numbers in place of the steps, and those rise by one.
    if file.steps is not None and np.abs(np.diff(file.steps)).max(initial=0) > window.stride:
        stamps["step"] = file.steps
    if source.steps is not None:
        first, interval = source.steps
        stamps["step"] = first + interval * numbers.astype(float)
        if step:
            stamps["ps"] = step * stamps["step"] / interval
    has_origin = source.has_origin or bool(source.steps and source.steps[0])
    return FileClock(source.name, source.count or len(file), numbers, stamps, step, has_origin)


def _common_step(files: list[ReadFile], given_dt: float | None, notes: list[str]) -> float | None:
    """The ps between frames in all files, or None if one does not say. It may add to ``notes``."""
    stated = {file.source.name: file.timing.dt for file in files if file.timing.dt is not None}
    step = given_dt or next(iter(stated.values()), None)
    for name, value in stated.items():
        if step and abs(value / step - 1) > clock.SAME_TIME:
            if given_dt is None:
                raise InputError(
                    f"{next(iter(stated))} has {step:g} ps between frames, but {name} has "
                    f"{value:g}. Analyse them apart or stride them to one step; if the stamps are "
                    "wrong, give --dt."
                )
            notes.append(f"{name} says {value:g} ps between frames; the given {step:g} ps is used.")
            break
    sources = (file.source for file in files)
    silent = [source.name for source in sources if source.name not in stated and source.count != 1]
    if silent and given_dt is None:
        notes.append(
            f"{silent[0]} gives no reliable time step, so times are in frames. Give the real step "
            "with --dt."
        )
        return None
    return step


def _break_note(file: ReadFile, numbers: np.ndarray) -> str:
    listed = [f"{why} at frame {numbers[frame]}" for frame, why in file.timing.breaks.items()]
    more = f", and {len(listed) - _LISTED_BREAKS} more" if len(listed) > _LISTED_BREAKS else ""
    first = "; ".join(listed[:_LISTED_BREAKS])
    return f"{file.source.name} has breaks: {first}{more}. No pair of frames spans a break."
