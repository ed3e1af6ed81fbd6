"""Time: durations as users write them, and the steps and breaks in a file's time stamps."""

import math
import numbers
import re
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.errors import InputError

PS_PER_UNIT = {"fs": 1e-3, "ps": 1.0, "ns": 1e3, "ms": 1e9, "s": 1e12}
PS_PER_UNIT |= dict.fromkeys(("us", "µs", "μs"), 1e6)
# No frames are seconds apart, so "10s" is a slip for another unit.
_PS_PER_UNIT = {unit: size for unit, size in PS_PER_UNIT.items() if unit != "s"}
_QUANTITY = re.compile(r"\s*(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d]*)\s*")
SAME_TIME = 1e-3  # relative difference below which two durations are taken as equal


def _parse(value: str | float, name: str) -> tuple[float, str]:
    text = repr(float(value)) if isinstance(value, numbers.Real) else str(value)
    match = _QUANTITY.fullmatch(text.lower())
    units = (*_PS_PER_UNIT, "", "frame", "frames")
    if match and 0 < float(match[1]) < math.inf and match[2] in units:
        return float(match[1]), match[2]
    raise InputError(
        f"{name} must be a positive number with a unit (fs, ps, ns, us or ms), such as 10ps or "
        f"0.5ns, but is {value!r}."
    )


def duration_ps(value: str | float, name: str) -> float:
    """A duration in ps. A Python number is in ps; text must name its unit."""
    number, unit = _parse(value, name)
    if isinstance(value, str) and unit not in _PS_PER_UNIT:
        raise InputError(f"{name} needs a unit of time, such as {number:g}ps or {number:g}ns.")
    return number * _PS_PER_UNIT.get(unit, 1.0)


def lag_frames(value: str | float, dt: float | None) -> int:
    """A lag in frames, from a duration or from a bare number of frames."""
    number, unit = _parse(value, "lag")
    if unit not in _PS_PER_UNIT:
        if number != int(number):
            raise InputError(f"A lag with no unit counts frames, so it cannot be {number:g}.")
        return int(number)
    if dt is None:
        raise InputError(
            f"The lag is {value}, but the files give no reliable time step. Give it with --dt, or "
            "give the lag in frames."
        )
    frames = number * _PS_PER_UNIT[unit] / dt
    if abs(frames - round(frames)) > min(SAME_TIME * frames, 0.01):
        near = sorted({max(math.floor(frames), 1), math.ceil(frames)})
        raise InputError(
            f"The lag {value} is no multiple of the {dt:g} ps between frames. Use "
            f"{' or '.join(f'{count * dt:g}ps' for count in near)}."
        )
    return round(frames)


def duration(frames: float, dt: float | None) -> str:
    """A number of frames in a fitting unit of time."""
    if dt is None:
        return f"{float(f'{frames:.3g}'):g} frames"
    unit, size = next(
        (u, s)
        for u, s in (("ms", 1e9), ("µs", 1e6), ("ns", 1e3), ("ps", 1))
        if frames * dt >= s or s == 1
    )
    return f"{float(f'{frames * dt / size:.3g}'):g} {unit}"


def is_duration(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(tuple(_PS_PER_UNIT))


def frame_number(value: str | int, name: str, dt: float | None) -> int:
    """A frame's number, from itself or from a time after the first frame."""
    match = _QUANTITY.fullmatch(str(value).lower())
    if match and match[2] in _PS_PER_UNIT:
        if dt is None:
            raise InputError(
                f"{name} is {value}, but the files give no reliable time step. Give it with --dt, "
                f"or give {name} in frames."
            )
        return math.ceil(float(match[1]) * _PS_PER_UNIT[match[2]] / dt - 0.01)
    if match and not match[2] and float(match[1]).is_integer():
        return int(float(match[1]))
    raise InputError(
        f"{name} must be a frame's number from 0, or a time such as 5ns, not {value!r}."
    )


@dataclass(frozen=True)
class Timing:
    """A file's time step in ps (None if it does not say), and the frames that follow a break."""

    dt: float | None
    breaks: dict[int, str]


def read_stamps(times: np.ndarray, repeats: np.ndarray) -> Timing:
    """The step and the breaks, from stamps (NaN if absent) and flags on repeated coordinates."""
    breaks = dict.fromkeys(np.flatnonzero(repeats).tolist(), "a repeated frame")
    gaps = np.diff(times)
    forward = gaps > 0
    if not forward.any():
        return Timing(None, breaks)
    # Many formats keep time in float32, so late stamps are coarser than the step may be.
    rounding = 2 * np.spacing(np.abs(times).astype(np.float32)).astype(np.float64)
    slack = np.maximum(rounding[1:], rounding[:-1])
    step = np.quantile(gaps[forward], 0.5, method="lower")
    regular = np.abs(gaps - step) <= 2 * slack + SAME_TIME * step
    for frame in (np.flatnonzero(~regular) + 1).tolist():
        gap = gaps[frame - 1]
        kind = "a gap" if gap > step else "a reset" if gap < 0 else "a short step"
        breaks.setdefault(
            frame, f"{kind} in time, from {times[frame - 1]:g} to {times[frame]:g} ps"
        )
    return Timing(float(f"{gaps[regular].mean():.5g}"), dict(sorted(breaks.items())))
