"""Which row of a table belongs to each frame of a trajectory, by their times."""

from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.clock import SAME_TIME

NO_ROW = -1
_NEAR = 0.01  # of a step; printing rounds a time by less, and a neighbour is far further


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

    def part(self, rows: np.ndarray) -> "FileClock":
        """Some rows of a table, as a file of their own."""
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
    wanted, offered = times
    tolerance = _tolerance(wanted, offered)
    if table.count == frames.count:
        shift = offered[frames.numbers] - wanted
        if not frames.has_origin:
            shift = shift - shift[0]
        if (np.abs(shift) <= tolerance).all():
            return frames.numbers
    if (np.diff(wanted) < 0).any():
        raise InputError(
            f"The time in {frames.name} goes back, so its frames cannot be found in {table.name}. "
            "Give each part a file and a table of its own."
        )
    rows = _rows_at(wanted, offered, tolerance)
    inner = (frames.numbers > 0) & (frames.numbers < frames.count - 1)
    missing = (rows == NO_ROW) & inner
    if missing.any() or (rows == NO_ROW).all():
        raise InputError(
            f"{table.name} has no row at the time of {np.count_nonzero(rows == NO_ROW)} frames of "
            f"{frames.name}, first of frame {frames.numbers[missing.argmax()]}. The frames run "
            f"{_span(wanted)}, and the rows {_span(offered)}. Keep to the common times with "
            "--start, --stop and --stride. If the two clocks differ only in their unit or origin, "
            "remove the table's time, so that its rows are taken in order."
        )
    return rows


def separate_runs(table: FileClock) -> list[np.ndarray]:
    """The rows of each run in a table of joined runs. A run starts where the time starts again."""
    rows = np.arange(table.count)
    for times in table.stamps.values():
        return np.split(rows, 1 + np.flatnonzero((np.diff(times) < 0) & (times[1:] <= times[0])))
    return [rows]


def is_one_series(files: list[FileClock], table: FileClock) -> bool:
    """Whether the files are successive parts of the table's run, so that times tell them apart."""
    spans = []
    for frames in files:
        times = _comparable_times(frames, table) if frames.stamps and frames.has_origin else None
        if times is None:
            return False
        spans.append((times[0].min(), times[0].max()))
    starts, ends = np.array(sorted(spans)).T
    return bool((starts[1:] >= ends[:-1]).all())


def _comparable_times(frames: FileClock, table: FileClock) -> tuple[np.ndarray, np.ndarray] | None:
    """The frames' times and the rows', in one unit; None if they have none in common."""
    for unit, offered in table.stamps.items():
        if unit in frames.stamps:
            return frames.stamps[unit], offered
    offered = table.stamps.get("ps", table.stamps.get("time", np.zeros(0)))
    if not len(offered):
        return None
    same_length = table.count == frames.count
    wanted = frames.stamps.get("ps", frames.stamps.get("time"))
    if wanted is not None:  # one of the two has no unit; with the same step it is the other's
        stride = frames.numbers[1] - frames.numbers[0] if len(wanted) > 1 else 1
        same_step = np.isclose(_step(wanted), stride * _step(offered), rtol=SAME_TIME, atol=0)
        return None if same_length and not same_step else (wanted, offered)
    if frames.dt and not same_length and "ps" in table.stamps:
        # With no stamps, frames and rows are known to start together only if they end together.
        intervals = (offered[-1] - offered[0]) / frames.dt
        if int(intervals + _NEAR) + 1 == frames.count:
            return offered[0] + frames.dt * frames.numbers, offered
    return None


def _rows_in_order(frames: FileClock, table: FileClock) -> np.ndarray:
    if table.count == frames.count:
        return frames.numbers
    if table.count == len(frames.numbers):
        return np.arange(table.count)
    raise InputError(
        f"The weights have the wrong length: {table.name} has {table.count} rows and {frames.name} "
        f"has {frames.count} frames, with no times in common to match them by. Give one row for "
        "each frame."
    )


def _step(times: np.ndarray) -> float:
    """The usual step forward; infinite if there is none."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def _tolerance(wanted: np.ndarray, offered: np.ndarray) -> float:
    """Many formats keep time in float32, which rounds a late stamp by more than printing does."""
    step = min(_step(wanted), _step(offered))
    rounding = float(np.spacing(np.abs(wanted).max().astype(np.float32)))
    return max(_NEAR * step, rounding)


def _rows_at(wanted: np.ndarray, offered: np.ndarray, tolerance: float) -> np.ndarray:
    """The row nearest each time. Of rows with one time the last counts, as after a restart."""
    times, from_the_end = np.unique(offered[::-1], return_index=True)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    rows = len(offered) - 1 - from_the_end[nearest]
    return np.where(np.abs(times[nearest] - wanted) <= tolerance, rows, NO_ROW)


def _span(times: np.ndarray) -> str:
    return f"from {times.min():g} to {times.max():g} in steps of {_step(times):g}"
