"""Parsing and formatting of durations such as ``10ps``, and the time step and breaks of a file.

``dt`` is always the time between frames in ps, or None if that is unknown.
"""

import math
import numbers
import re
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.errors import InputError

PS_PER_UNIT = {"fs": 1e-3, "ps": 1.0, "ns": 1e3, "ms": 1e9, "s": 1e12}
PS_PER_UNIT |= dict.fromkeys(("us", "µs", "μs"), 1e6)
# No frames are seconds apart, so "10s" is a slip for another unit.
_ARGUMENT_UNITS = {unit: size for unit, size in PS_PER_UNIT.items() if unit != "s"}
_FRAME_UNITS = ("", "frame", "frames")
# A number that is not negative, and then a unit of letters, which may be empty.
_QUANTITY = re.compile(r"\s*(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d]*)\s*")

SAME_TIME = 1e-3  # relative difference below which two durations are taken as equal
_SAME_FRAME = 0.01  # in frames: a time this near to a frame is taken as that frame's
_PRINTED_DIGITS = 3  # significant digits of a duration in a message
_TIME_STEP_DIGITS = 5  # significant digits of a time step that is read from stamps


def duration_ps(value: str | float, name: str) -> float:
    """Convert a duration to ps. A Python number is in ps already; text must name its unit."""
    number, unit = _parse(value, name)
    if isinstance(value, str) and unit not in _ARGUMENT_UNITS:
        raise InputError(f"{name} needs a unit of time, such as {number:g}ps or {number:g}ns.")
    return number * _ARGUMENT_UNITS.get(unit, 1.0)


def lag_frames(value: str | float, dt: float | None) -> int:
    """Convert a lag to frames, from a duration or from a bare number of frames."""
    number, unit = _parse(value, "lag")
    if unit in _FRAME_UNITS:
        if number != int(number):
            raise InputError(f"A lag with no unit counts frames, so it cannot be {number:g}.")
        return int(number)
    if dt is None:
        raise InputError(
            f"The lag is {value}, but the files give no reliable time step. Give it with --dt, or "
            "give the lag in frames."
        )
    frames = number * _ARGUMENT_UNITS[unit] / dt
    if abs(frames - round(frames)) > min(SAME_TIME * frames, _SAME_FRAME):
        nearest_lags = sorted({max(math.floor(frames), 1), math.ceil(frames)})
        choices = " or ".join(f"{count * dt:g}ps" for count in nearest_lags)
        raise InputError(
            f"The lag {value} is no multiple of the {dt:g} ps between frames. Use {choices}."
        )
    return round(frames)


def duration(frames: float, dt: float | None) -> str:
    """Format a number of frames as a duration, such as ``1.5 ns``, or as frames without ``dt``."""
    if dt is None:
        return f"{_rounded(frames, _PRINTED_DIGITS):g} frames"
    time_ps = frames * dt
    unit = next((unit for unit in ("ms", "µs", "ns") if time_ps >= PS_PER_UNIT[unit]), "ps")
    return f"{_rounded(time_ps / PS_PER_UNIT[unit], _PRINTED_DIGITS):g} {unit}"


def is_duration(value: object) -> bool:
    """Whether the value is text that ends in a unit of time."""
    return isinstance(value, str) and value.strip().lower().endswith(tuple(_ARGUMENT_UNITS))


def frame_number(value: str | int, name: str, dt: float | None) -> int:
    """Convert a frame's number, or a time since the first frame, to a frame's number.

    A time between two frames gives the later one.
    """
    match = _QUANTITY.fullmatch(str(value).lower())
    if match:
        number = float(match[1])
        unit = match[2]
        if unit in _ARGUMENT_UNITS:
            if dt is None:
                raise InputError(
                    f"{name} is {value}, but the files give no reliable time step. Give it with "
                    f"--dt, or give {name} in frames."
                )
            return math.ceil(number * _ARGUMENT_UNITS[unit] / dt - _SAME_FRAME)
        if not unit and number.is_integer():
            return int(number)
    raise InputError(
        f"{name} must be a frame's number from 0, or a time such as 5ns, not {value!r}."
    )


@dataclass(frozen=True)
class Timing:
    """What a file's time stamps say about its frames.

    Attributes:
        dt: the time step in ps, or None if the stamps give none.
        breaks: for each frame that does not follow from the one before it, the reason in words.
    """

    dt: float | None
    breaks: dict[int, str]


def read_stamps(times: np.ndarray, repeats: np.ndarray) -> Timing:
    """Find the time step of a file, and the frames at which its run is broken.

    Args:
        times: each frame's time in ps, or NaN if it has none.
        repeats: a mask of the frames whose coordinates repeat.
    """
    breaks = dict.fromkeys(np.flatnonzero(repeats).tolist(), "a repeated frame")
    intervals = np.diff(times)
    is_forward = intervals > 0
    if not is_forward.any():
        return Timing(None, breaks)
    step = np.quantile(intervals[is_forward], 0.5, method="lower")
    # Many formats keep time in float32, so late stamps are coarser than the step may be.
    stamp_error = 2 * np.spacing(np.abs(times).astype(np.float32)).astype(np.float64)
    interval_error = 2 * np.maximum(stamp_error[1:], stamp_error[:-1])
    is_regular = np.abs(intervals - step) <= interval_error + SAME_TIME * step
    for frame in (np.flatnonzero(~is_regular) + 1).tolist():
        kind = _kind_of_break(intervals[frame - 1], step)
        reason = f"{kind} in time, from {times[frame - 1]:g} to {times[frame]:g} ps"
        breaks.setdefault(frame, reason)
    dt = _rounded(intervals[is_regular].mean(), _TIME_STEP_DIGITS)
    return Timing(dt, dict(sorted(breaks.items())))


def _kind_of_break(interval: float, step: float) -> str:
    if interval > step:
        return "a gap"
    if interval < 0:
        return "a reset"
    return "a short step"


def _parse(value: str | float, name: str) -> tuple[float, str]:
    """Split a positive quantity into its number and its unit, which is of time or of frames."""
    text = repr(float(value)) if isinstance(value, numbers.Real) else str(value)
    match = _QUANTITY.fullmatch(text.lower())
    if match:
        number = float(match[1])
        unit = match[2]
        if 0 < number < math.inf and (unit in _ARGUMENT_UNITS or unit in _FRAME_UNITS):
            return number, unit
    raise InputError(
        f"{name} must be a positive number with a unit (fs, ps, ns, us or ms), such as 10ps or "
        f"0.5ns, but is {value!r}."
    )


def _rounded(value: float, digits: int) -> float:
    """Round to a number of significant digits."""
    return float(f"{value:.{digits}g}")
