"""Numbers with their units and intervals, as the findings and the pages print them."""

from collections.abc import Sequence

import numpy as np

from pyg_diffgeo.kinetics.model import FEW_BARRIER_FRAMES
from pyg_diffgeo.molecules.ligands.poses import Pose
from pyg_diffgeo.molecules.records import Results, TransitionPath
from pyg_diffgeo.series.clock import duration

_LISTED = 3
EVIDENCE = {
    "time": "the time correlations of the frames",
    "Γ and time": "the pretrained Γ and the time correlations together, as the runs are short",
    "Γ": "the spread of the frames, set against how fast Γ says each direction moves",
    "spread": "the spread of the frames alone, so they are not known to be slow",
}


def percent(share: float) -> str:
    if 0.095 <= share <= 0.9 or share == 0 or share > 1 - 1e-9:
        return f"{share:.0%}"
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as ``1 state`` or ``3 states``."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def times(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number} times")


def listing(items: Sequence[object]) -> str:
    """Such as ``1, 2 and 4``."""
    *rest, last = map(str, items)
    return f"{', '.join(rest)} and {last}" if rest else last


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as ``state 1`` or ``states 1 and 2``."""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {listing(numbers)}"


def spanned(time: float, bounds: Sequence[float], ps_per_unit: float | None) -> str:
    middle, low, high = (duration(value, ps_per_unit) for value in (time, *bounds))
    return f"{middle} ({low} to {high})"


def passage(results: Results, start: int, end: int) -> str:
    """A mean first passage time with its interval, or as a bound."""
    kinetics, unit = results.kinetics, results.study.ps_per_unit
    time = kinetics.mfpt[start, end]
    if np.isnan(time):
        return "not known"
    if any(kinetics.states[state].lower_bound for state in {start, end} - {0}):
        return f"at least {duration(time, unit)}"
    return spanned(time, kinetics.mfpt_intervals[start, end], unit)


def is_lower_bound(results: Results, process: int) -> bool:
    """Whether too few frames lie on the barrier of a predicted process."""
    frames = results.study.estimator.processes.barrier_frames
    return frames is not None and bool(frames[process] < FEW_BARRIER_FRAMES)


def timescale(results: Results, process: int) -> str:
    """With its interval, or as a bound."""
    kinetics, unit = results.kinetics, results.study.ps_per_unit
    if process >= len(kinetics.timescales):
        return "not sampled enough" if kinetics.unsampled else "not known"
    if is_lower_bound(results, process):
        return f"at least {duration(kinetics.timescales[process], unit)}"
    return spanned(kinetics.timescales[process], kinetics.timescale_intervals[process], unit)


def climb(path: TransitionPath) -> str:
    """The barrier of a path, as the predicate of a sentence."""
    height, bounds = path.free_energy.max(), path.barrier_interval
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
    return "; ".join(places if len(places) <= _LISTED else [*places[:_LISTED], "…"])


def residence(pose: Pose, ps_per_unit: float | None) -> str:
    """A pose's residence time with its interval, or as a bound if few stays ended."""
    leaving = pose.leaving
    if leaving is None or leaving.interval is None:
        return "not known"
    slowest, fastest = leaving.interval
    if leaving.value is None:
        return f"at least {duration(1 / fastest, ps_per_unit)}"
    return spanned(1 / leaving.value, (1 / fastest, 1 / slowest), ps_per_unit)
