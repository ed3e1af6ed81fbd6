"""Matching of a trajectory's frames to the rows of a table, such as one of biases, by time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.clock import SAME_TIME

NO_ROW = -1
_STEP_TOLERANCE = 0.01  # of a step; printing rounds a time by less, and a neighbour is far further


@dataclass(frozen=True, eq=False)
class FileClock:
    """When the frames or rows of one file were saved.

    Attributes:
        count: the number of frames in the file.
        numbers: the frames that were read, counted from 0.
        stamps: their times in each unit that the file gives: ``"ps"``, the integrator's ``"step"``,
            ``"frame"``, or ``"time"`` in a unit that is not stated.
        dt: the ps between two frames of the file, if that is known.
        has_origin: false if the stamps may start at 0 only because no start was stored.
    """

    name: str
    count: int
    numbers: np.ndarray
    stamps: dict[str, np.ndarray]
    dt: float | None = None
    has_origin: bool = True

    def part(self, rows: np.ndarray) -> FileClock:
        """The clock of some rows of a table, as if they were a file of their own."""
        stamps = {unit: times[rows] for unit, times in self.stamps.items()}
        return replace(self, count=len(rows), numbers=np.arange(len(rows)), stamps=stamps)


def matched_rows(frames: FileClock, table: FileClock) -> np.ndarray:
    """For each frame that was read, its row in the table.

    Engines differ on whether they save the first and the last step, so a file's first or last frame
    may have ``NO_ROW``. Any other frame with no row is refused. Where the two files have no clock
    in common, they must have the same length.
    """
    times = _comparable_times(frames, table)
    if times is None:
        return _rows_in_order(frames, table)
    frame_times, row_times = times
    tolerance = _tolerance(frame_times, row_times)
    if table.count == frames.count:
        offsets = row_times[frames.numbers] - frame_times
        if not frames.has_origin:
            offsets = offsets - offsets[0]
        if (np.abs(offsets) <= tolerance).all():
            return frames.numbers
    if (np.diff(frame_times) < 0).any():
        raise InputError(
            f"The time in {frames.name} goes back, so its frames cannot be found in {table.name}. "
            "Give each part a file and a table of its own."
        )
    rows = _nearest_rows(frame_times, row_times, tolerance)
    has_no_row = rows == NO_ROW
    needs_row = (frames.numbers > 0) & (frames.numbers < frames.count - 1)
    is_missing = has_no_row & needs_row
    if is_missing.any() or has_no_row.all():
        raise InputError(
            f"{table.name} has no row at the time of {np.count_nonzero(has_no_row)} frames of "
            f"{frames.name}, first of frame {frames.numbers[is_missing.argmax()]}. The frames run "
            f"{_describe(frame_times)}, and the rows {_describe(row_times)}. Keep to the common "
            "times with --start, --stop and --stride. If the two clocks differ only in their unit "
            "or origin, remove the table's time, so that its rows are taken in order."
        )
    return rows


def separate_runs(table: FileClock) -> list[np.ndarray]:
    """The rows of each run in a table of joined runs. A run starts where the time starts again."""
    rows = np.arange(table.count)
    if not table.stamps:
        return [rows]
    times = next(iter(table.stamps.values()))
    starts_again = (np.diff(times) < 0) & (times[1:] <= times[0])
    return np.split(rows, 1 + np.flatnonzero(starts_again))


def is_one_series(files: list[FileClock], table: FileClock) -> bool:
    """Whether the files are successive parts of the table's run, so that times tell them apart."""
    spans = []
    for frames in files:
        if not (frames.stamps and frames.has_origin):
            return False
        times = _comparable_times(frames, table)
        if times is None:
            return False
        frame_times, _ = times
        spans.append((frame_times.min(), frame_times.max()))
    starts, ends = np.array(sorted(spans)).T
    return bool((starts[1:] >= ends[:-1]).all())


def _comparable_times(frames: FileClock, table: FileClock) -> tuple[np.ndarray, np.ndarray] | None:
    """The times of the frames and of the rows in one unit, or None if they have none in common."""
    for unit, stamps in table.stamps.items():
        if unit in frames.stamps:
            return frames.stamps[unit], stamps
    row_times = _physical_times(table)
    if row_times is None or len(row_times) == 0:
        return None
    same_length = table.count == frames.count

    frame_times = _physical_times(frames)
    if frame_times is not None:
        # One of the two has no unit. If their steps agree, it is in the other's.
        stride = frames.numbers[1] - frames.numbers[0] if len(frame_times) > 1 else 1
        expected_step = stride * _usual_step(row_times)
        same_step = np.isclose(_usual_step(frame_times), expected_step, rtol=SAME_TIME, atol=0)
        if same_length and not same_step:
            return None
        return frame_times, row_times

    if frames.dt and not same_length and "ps" in table.stamps:
        # With no stamps, frames and rows are known to start together only if they end together.
        intervals = (row_times[-1] - row_times[0]) / frames.dt
        if int(intervals + _STEP_TOLERANCE) + 1 == frames.count:
            return row_times[0] + frames.dt * frames.numbers, row_times
    return None


def _physical_times(clock: FileClock) -> np.ndarray | None:
    """The stamps in ps, or else those in a unit of time that is not stated."""
    return clock.stamps.get("ps", clock.stamps.get("time"))


def _rows_in_order(frames: FileClock, table: FileClock) -> np.ndarray:
    """Match by position. The table needs a row for each frame of the file, or for each one read."""
    if table.count == frames.count:
        return frames.numbers
    if table.count == len(frames.numbers):
        return np.arange(table.count)
    raise InputError(
        f"The weights have the wrong length: {table.name} has {table.count} rows and {frames.name} "
        f"has {frames.count} frames, with no times in common to match them by. Give one row for "
        "each frame."
    )


def _usual_step(times: np.ndarray) -> float:
    """The median of the steps forward in time; infinite if there is none."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def _tolerance(frame_times: np.ndarray, row_times: np.ndarray) -> float:
    """The largest difference between two stamps of the same moment.

    Many formats keep time in float32, which rounds a late stamp by more than printing does.
    """
    step = min(_usual_step(frame_times), _usual_step(row_times))
    rounding = float(np.spacing(np.abs(frame_times).max().astype(np.float32)))
    return max(_STEP_TOLERANCE * step, rounding)


def _nearest_rows(frame_times: np.ndarray, row_times: np.ndarray, tolerance: float) -> np.ndarray:
    """The row nearest in time to each frame, or ``NO_ROW`` if none is within the tolerance.

    Of several rows with one time the last counts, as after a restart.
    """
    times, from_the_end = np.unique(row_times[::-1], return_index=True)
    midpoints = (times[1:] + times[:-1]) / 2
    nearest = np.searchsorted(midpoints, frame_times)
    rows = len(row_times) - 1 - from_the_end[nearest]
    return np.where(np.abs(times[nearest] - frame_times) <= tolerance, rows, NO_ROW)


def _describe(times: np.ndarray) -> str:
    return f"from {times.min():g} to {times.max():g} in steps of {_usual_step(times):g}"
