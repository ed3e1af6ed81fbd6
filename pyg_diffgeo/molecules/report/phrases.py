"""Formats numbers with their units and intervals, for the findings and the HTML reports.

``ps_per_unit`` is None wherever times are in frames.
"""

from collections.abc import Sequence

import numpy as np

from pyg_diffgeo.kinetics.model import FEW_BARRIER_FRAMES
from pyg_diffgeo.molecules.ligands.poses import Pose
from pyg_diffgeo.molecules.records import Results, TransitionPath
from pyg_diffgeo.series.clock import duration

_LISTED_VISITS = 3
# What found the slow axes, for each value of ``Study.evidence``.
EVIDENCE = {
    "time": "the time correlations of the frames",
    "Γ and time": "the pretrained Γ and the time correlations together, as the runs are short",
    "Γ": "the spread of the frames, set against how fast Γ says each direction moves",
    "spread": "the spread of the frames alone, so they are not known to be slow",
}
_WHOLE_PERCENT = (0.095, 0.9)  # the range of shares that need no decimal
_ONE_DECIMAL_FROM = 0.001
_ROUNDING_ERROR = 1e-9


def percent(share: float) -> str:
    """A share as a percentage, with decimals where it is close to 0 or to 1."""
    low, high = _WHOLE_PERCENT
    if low <= share <= high or share == 0 or share > 1 - _ROUNDING_ERROR:
        return f"{share:.0%}"
    return f"{share:.1%}" if share >= _ONE_DECIMAL_FROM else f"{share:.3%}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, such as ``1 state`` or ``3 states``."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def times(number: int) -> str:
    """A count of events, such as ``once``, ``twice`` or ``3 times``."""
    return {1: "once", 2: "twice"}.get(number, f"{number} times")


def listing(items: Sequence[object]) -> str:
    """Items joined as in ``1, 2 and 4``."""
    *rest, last = map(str, items)
    return f"{', '.join(rest)} and {last}" if rest else last


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """A noun with numbers, such as ``state 1`` or ``states 1 and 2``."""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {listing(numbers)}"


def with_interval(time: float, bounds: Sequence[float], ps_per_unit: float | None) -> str:
    """A time with its interval, such as ``5 ns (3 ns to 8 ns)``."""
    middle, low, high = (duration(value, ps_per_unit) for value in (time, *bounds))
    return f"{middle} ({low} to {high})"


def passage(results: Results, start: int, end: int) -> str:
    """A mean first passage time with its interval, or as a lower bound."""
    kinetics = results.kinetics
    unit = results.study.ps_per_unit
    time = kinetics.mfpt[start, end]
    if np.isnan(time):
        return "not known"
    if any(kinetics.states[state].lower_bound for state in {start, end} - {0}):
        return f"at least {duration(time, unit)}"
    return with_interval(time, kinetics.mfpt_intervals[start, end], unit)


def is_lower_bound(results: Results, process: int) -> bool:
    """Whether too few frames lie on the barrier of a predicted process."""
    frames = results.study.estimator.processes.barrier_frames
    return frames is not None and bool(frames[process] < FEW_BARRIER_FRAMES)


def timescale(results: Results, process: int) -> str:
    """The timescale of a slow process with its interval, or as a lower bound."""
    kinetics = results.kinetics
    unit = results.study.ps_per_unit
    if process >= len(kinetics.timescales):
        return "not sampled enough" if kinetics.unsampled else "not known"
    if is_lower_bound(results, process):
        return f"at least {duration(kinetics.timescales[process], unit)}"
    return with_interval(kinetics.timescales[process], kinetics.timescale_intervals[process], unit)


def climb(path: TransitionPath) -> str:
    """The barrier of a path, as the predicate of a sentence."""
    height = path.free_energy.max()
    bounds = path.barrier_interval
    if path.lower_bound:
        least = "" if bounds is None else f" (95% interval from {bounds[0]:.1f} kT up)"
        return (
            f"climbs {height:.1f} kT or more in free energy from its lowest point{least}. That is "
            "a lower bound, since almost no frames lie at its top"
        )
    spread = "" if bounds is None else f" (95% interval {bounds[0]:.1f} to {bounds[1]:.1f} kT)"
    return f"climbs {height:.1f} kT in free energy from its lowest point{spread}"


def stays(results: Results, state: int) -> str:
    """Where the first few visits to a state are."""
    places = [
        f"run {run}, frames {first} to {last}" if first < last else f"run {run}, frame {first}"
        for run, first, last in results.stays(state)
    ]
    return "; ".join(places if len(places) <= _LISTED_VISITS else [*places[:_LISTED_VISITS], "…"])


def residence(pose: Pose, ps_per_unit: float | None) -> str:
    """A pose's residence time with its interval, or as a bound if few stays ended."""
    leaving = pose.leaving
    if leaving is None or leaving.interval is None:
        return "not known"
    slowest, fastest = leaving.interval
    if leaving.value is None:
        return f"at least {duration(1 / fastest, ps_per_unit)}"
    return with_interval(1 / leaving.value, (1 / fastest, 1 / slowest), ps_per_unit)
