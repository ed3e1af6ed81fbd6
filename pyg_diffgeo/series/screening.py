"""Screening of runs for faults that would silently change their kinetics, and messages about them.

The faults are stray values (outliers, such as a mark for missing data), runs that are shorter than
the lag, and runs that were given twice.
"""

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
_LISTED_ROWS = 5  # that a warning names
_SAME_FRAME = 0.1  # of a step: the rounding of a file is smaller, and any other run is further
_MATCHED_FRAMES = 3  # successive frames by which the start of a run is looked up
_MATCHED_COORDINATES = 2  # of each of those frames
_CANDIDATES = 4  # nearest matches of each start that are compared in full


@dataclass(frozen=True)
class Strays:
    """The stray values of a table.

    Attributes:
        rows: a mask of the rows that hold one, ``[frames]``.
        column: for each of those rows, the first column that does, ``[frames]``.
    """

    rows: np.ndarray
    column: np.ndarray


def stray_values(table: np.ndarray) -> Strays:
    """Find the values of a table ``[frames, columns]`` that lie far from all their column."""
    rows = np.zeros(len(table), bool)
    first_column = np.zeros(len(table), int)
    for number, column in enumerate(table.T):
        low, high = _plausible_range(np.unique(column))
        stray = (column < low) | (column > high)
        first_column[stray & ~rows] = number
        rows |= stray
    return Strays(rows, first_column)


def _plausible_range(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest of a column's sorted, distinct values, without those beyond a gap."""
    if len(values) < _LEAST_DIFFERENT:
        return values[0], values[-1]
    bulk = values[_MOST_STRAY_VALUES:-_MOST_STRAY_VALUES].astype(float)
    gaps = np.flatnonzero(np.diff(values.astype(float)) > _STRAY_GAP * np.ptp(bulk))
    # No gap can lie within the bulk. Gap i is between values i and i + 1.
    lowest = gaps[gaps < _MOST_STRAY_VALUES].max(initial=-1) + 1
    highest = gaps[gaps >= _MOST_STRAY_VALUES].min(initial=len(values) - 1)
    return values[lowest], values[highest]


def forward_filled(table: np.ndarray, stray: np.ndarray) -> np.ndarray:
    """Forward-fill a table: replace each row in the mask ``stray`` by the last sound row.

    Stray rows at the very start take the first sound row.
    """
    first_sound = np.argmin(stray)
    source = np.where(stray, first_sound, np.arange(len(table)))
    return table[np.maximum.accumulate(source)]


def stray_warning(places: Sequence[str]) -> str:
    """One warning for all stray values, given in words where each one is."""
    listed = "; ".join(places[:_LISTED_ROWS])
    if len(places) > _LISTED_ROWS:
        listed += f"; and {len(places) - _LISTED_ROWS} more"
    return (
        f"{len(places)} row(s) hold a value far from all the rest of its column, as a mark for "
        f"missing data is, and count in no estimate: {listed}."
    )


def merged_notes(notes_by_file: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Join the notes of several files. Those that differ only in the file's name are given once."""
    notes_by_text: dict[str, list[str]] = {}
    for name, notes in notes_by_file:
        for note in notes:
            notes_by_text.setdefault(note.removeprefix(f"{name}: "), []).append(note)
    merged = []
    for text, (note, *repeats) in notes_by_text.items():
        if repeats:
            note = note.replace(f": {text}", f" and {len(repeats)} more file(s): {text}")
        merged.append(note)
    return merged


def short_run_warning(names: Sequence[str], lengths: Sequence[int], lag: int) -> str | None:
    """One warning for all runs that give no pair of frames at this lag, or None if all do."""
    short_runs = [
        (name, length) for name, length in zip(names, lengths, strict=True) if length <= lag
    ]
    if not short_runs:
        return None
    name, length = short_runs[0]
    text = f"{name} has {length} frames, too few for the lag of {lag}"
    if len(short_runs) == 1:
        return f"{text}. It gives no pairs, and counts in no population."
    return (
        f"{text}, and so have {len(short_runs) - 1} more runs. They give no pairs, and count in no "
        "population."
    )


def refuse_repeated_runs(points: np.ndarray, runs: Runs, names: Sequence[str]) -> None:
    """Refuse a run that repeats another, or a part of one. Its steps would be counted twice.

    ``points`` are a few coordinates of the frames, in canonical order. ``names`` are as listed.
    """
    if len(runs.order) < 2:
        return
    run_ends = np.cumsum(runs.lengths)
    frames_left = run_ends[runs.run] - np.arange(len(runs))  # in its run, from each frame on
    starts = (run_ends - runs.lengths)[runs.lengths >= _LEAST_DIFFERENT]
    if len(starts) < 2:
        return
    searched = np.flatnonzero(frames_left >= _LEAST_DIFFERENT)
    for start, candidates in zip(starts, _similar_frames(points, starts, searched), strict=True):
        for match in candidates[runs.run[candidates] != runs.run[start]]:
            shared = min(frames_left[start], frames_left[match])
            if _same_frames(points[start : start + shared], points[match : match + shared]):
                copy = names[runs.order[runs.run[start]]]
                original = names[runs.order[runs.run[match]]]
                raise InputError(
                    f"{copy} repeats {shared} frames of {original}, so their transitions would "
                    "count twice. Give each run once, and no copy or part of it."
                )


def _similar_frames(points: np.ndarray, queries: np.ndarray, searched: np.ndarray) -> np.ndarray:
    """For each frame of ``queries``, those of ``searched`` that begin the nearest stretches."""

    def stretches(first: np.ndarray) -> np.ndarray:
        delays = range(_MATCHED_FRAMES)
        return np.hstack([points[first + delay, :_MATCHED_COORDINATES] for delay in delays])

    tree = cKDTree(stretches(searched), balanced_tree=False)
    _, nearest = tree.query(stretches(queries), k=min(_CANDIDATES, len(searched)))
    return searched[nearest]


def _same_frames(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two stretches agree up to rounding, and vary too much to do so by chance."""
    mean_step = np.linalg.norm(np.diff(first, axis=0), axis=1).mean()
    mean_difference = np.linalg.norm(first - second, axis=1).mean()
    if mean_difference >= _SAME_FRAME * mean_step:
        return False
    return len(np.unique(first, axis=0)) >= _LEAST_DIFFERENT
