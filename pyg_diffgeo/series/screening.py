"""Faults in runs that would silently change their kinetics: stray values and repeated runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.runs import Runs

# A column has at most this many different stray values at each end. A real state has more, since
# its values fluctuate, while a mark for missing data such as −999 is one value however often it is.
_MOST_STRAY_VALUES = 3
_STRAY_GAP = 5  # in ranges of the column's other values; no thermal motion leaves such a gap
_LEAST_DIFFERENT = 20  # values; fewer may be labels or counts, which repeat and have gaps by nature
_LISTED_ROWS = 5
_SAME_FRAME = 0.1  # of a step: the rounding of a file is smaller, and any other run is further
_MATCHED_FRAMES = 3  # successive frames by which the start of a run is looked up
_CANDIDATES = 4  # nearest matches of each start that are compared in full


@dataclass(frozen=True)
class Strays:
    """``rows`` is a mask of a table's rows that hold a stray value, first in ``column``."""

    rows: np.ndarray
    column: np.ndarray


def stray_values(table: np.ndarray) -> Strays:
    """The rows of ``[frames, columns]`` with a value that lies alone, far from its whole column."""
    rows = np.zeros(len(table), bool)
    first_column = np.zeros(len(table), int)
    for number, column in enumerate(table.T):
        low, high = _plausible_range(np.unique(column))
        stray = (column < low) | (column > high)
        first_column[stray & ~rows] = number
        rows |= stray
    return Strays(rows, first_column)


def _plausible_range(values: np.ndarray) -> tuple[float, float]:
    """The ends of a column's sorted, distinct values, without those beyond a wide gap."""
    if len(values) < _LEAST_DIFFERENT:
        return values[0], values[-1]
    bulk = values[_MOST_STRAY_VALUES:-_MOST_STRAY_VALUES].astype(float)
    gaps = np.flatnonzero(np.diff(values.astype(float)) > _STRAY_GAP * np.ptp(bulk))
    below = gaps[gaps < _MOST_STRAY_VALUES]
    above = gaps[gaps >= _MOST_STRAY_VALUES]
    return values[below.max(initial=-1) + 1], values[above.min(initial=len(values) - 1)]


def held_over(table: np.ndarray, stray: np.ndarray) -> np.ndarray:
    """The table with each stray row replaced by the last sound row, so that it has a place."""
    sound = np.where(stray, np.argmin(stray), np.arange(len(table)))
    return table[np.maximum.accumulate(sound)]


def stray_warning(places: Sequence[str]) -> str:
    """One sentence for all stray values, given where each one is."""
    listed = "; ".join(places[:_LISTED_ROWS])
    if len(places) > _LISTED_ROWS:
        listed += f"; and {len(places) - _LISTED_ROWS} more"
    return (
        f"{len(places)} row(s) hold a value far from all the rest of its column, as a mark for "
        f"missing data is, and count in no estimate: {listed}."
    )


def merged_notes(notes_by_file: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """The notes of several files. One that differs only in the file's name is given once."""
    files: dict[str, list[str]] = {}
    for name, notes in notes_by_file:
        for note in notes:
            files.setdefault(note.removeprefix(f"{name}: "), []).append(note)
    return [
        same[0].replace(f": {text}", f" and {len(same) - 1} more file(s): {text}")
        if len(same) > 1
        else same[0]
        for text, same in files.items()
    ]


def short_run_warning(names: Sequence[str], lengths: Sequence[int], lag: int) -> str | None:
    """One sentence for all runs that give no pair of frames at this lag."""
    short = [(name, length) for name, length in zip(names, lengths, strict=True) if length <= lag]
    if not short:
        return None
    name, length = short[0]
    text = f"{name} has {length} frames, too few for the lag of {lag}"
    if len(short) == 1:
        return f"{text}. It gives no pairs, and counts in no population."
    return (
        f"{text}, and so have {len(short) - 1} more runs. They give no pairs, and count in no "
        "population."
    )


def refuse_repeated_runs(points: np.ndarray, runs: Runs, names: Sequence[str]) -> None:
    """Refuse a run that repeats another, or a part of one. Its steps would be counted twice.

    ``points`` are a few coordinates of the frames, in canonical order. ``names`` are as listed.
    """
    if len(runs.order) < 2:
        return
    ends = np.cumsum(runs.lengths)
    starts = (ends - runs.lengths)[runs.lengths >= _LEAST_DIFFERENT]
    rows = np.flatnonzero(np.arange(len(runs)) + _LEAST_DIFFERENT <= ends[runs.run])
    if len(starts) < 2:
        return

    def stretches(first: np.ndarray) -> np.ndarray:
        return np.hstack([points[first + later, :2] for later in range(_MATCHED_FRAMES)])

    tree = cKDTree(stretches(rows), balanced_tree=False)
    nearest = rows[tree.query(stretches(starts), min(_CANDIDATES, len(rows)))[1]]
    for start, candidates in zip(starts, nearest, strict=True):
        for match in candidates[runs.run[candidates] != runs.run[start]]:
            shared = min(ends[runs.run[row]] - row for row in (start, match))
            if _same_frames(points[start : start + shared], points[match : match + shared]):
                copy, original = (names[runs.order[runs.run[row]]] for row in (start, match))
                raise InputError(
                    f"{copy} repeats {shared} frames of {original}, so their transitions would "
                    "count twice. Give each run once, and no copy or part of it."
                )


def _same_frames(first: np.ndarray, second: np.ndarray) -> bool:
    step = np.linalg.norm(np.diff(first, axis=0), axis=1).mean()
    if np.linalg.norm(first - second, axis=1).mean() >= _SAME_FRAME * step:
        return False
    return len(np.unique(first, axis=0)) >= _LEAST_DIFFERENT
