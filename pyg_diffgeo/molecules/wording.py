"""States, rates and paths in plain words, from a summary."""

from typing import Any

from pyg_diffgeo.kinetics.channels import RESOLVED_FRAMES
from pyg_diffgeo.series.clock import duration

_NAMED_PROCESSES = 4


def percent(share: float) -> str:
    return (
        f"{share:.0%}"
        if 0.095 <= share <= 0.9
        else f"{share:.1%}"
        if share >= 0.001
        else f"{share:.3%}"
    )


def passage(summary: dict[str, Any], start: int, end: int) -> str:
    """A mean first passage time with its interval, or as a bound."""
    rates, states = summary["rates"], summary["states"]
    bound = any(states[state]["lower_bound"] for state in {start, end} - {0})
    time, span = (rates[key][start][end] for key in ("mfpt", "mfpt_intervals"))
    return _timed(time, span, 1.0 if rates["unit"] == "ps" else None, bound)


def timescale(summary: dict[str, Any], process: int) -> str:
    """With its interval, or as a bound."""
    if found := summary["prediction"]:
        times, spans, size = (
            found["timescales"],
            found["intervals"],
            1.0 if found["unit"] == "ps" else None,
        )
    elif summary["timescales_frames"]:
        times, spans, size = (
            summary["timescales_frames"],
            summary["kinetics"]["intervals_frames"],
            summary["dt_ps"],
        )
    else:
        return "not known"
    return _timed(
        times[process], spans[process], size, bool(found) and found["lower_bound"][process]
    )


def _timed(time: float, span: list[float], size: float | None, bound: bool) -> str:
    middle, low, high = (duration(value, size) for value in (time, *span))
    return f"at least {middle}" if bound else f"{middle} ({low} to {high})"


def climb(height: float, lower_bound: bool) -> str:
    if lower_bound:
        return (
            f"climbs {height:.1f} kT or more in free energy from its lowest point. That is a lower "
            "bound, since almost no frames lie at its top"
        )
    return f"climbs {height:.1f} kT in free energy from its lowest point"


def findings(summary: dict[str, Any]) -> list[str]:
    states, rates, (start, end) = summary["states"], summary["rates"], summary["path_states"]
    kinetic = summary["kinetics"] or summary["prediction"]
    texts = [
        f"{'Slow process' if kinetic else 'Main axis'} {number}: {process['description']}."
        for number, process in enumerate(summary["processes"][:_NAMED_PROCESSES], 1)
    ]
    kind = "metastable states" if rates else "groups of frames, not known to be metastable,"
    shares = ", ".join(percent(state["population"]) for state in states)
    texts.append(f"There are {len(states)} {kind} with populations of {shares}.")
    if rates:
        texts.append(
            f"The {'predicted ' * rates['predicted']}mean first passage time from state {start} to "
            f"state {end} is {passage(summary, start, end)}, and back "
            f"{passage(summary, end, start)}."
        )
    if rates and len(states) > 2:
        ways = (
            f"{' → '.join(map(str, way['states']))} ({percent(way['share'])})"
            for way in rates["pathways"]
        )
        texts.append(f"The reactive flux takes the pathways {', '.join(ways)}.")
    for number, channel in enumerate(summary["channels"]):
        share = f" with {percent(channel['share'] or 0)} of the flux" * (
            len(summary["channels"]) > 1
        )
        where = f" It is halfway at {channel['halfway']}." * bool(channel["halfway"])
        name = "A further channel" if number else f"The path from state {start} to state {end}"
        texts.append(
            f"{name}{share} {climb(channel['barrier_kT'], channel['lower_bound'])}.{where}"
        )
    return texts


def cautions(summary: dict[str, Any]) -> list[str]:
    check = (summary["kinetics"] or {}).get("chapman_kolmogorov")
    failed = [
        str(state) for state, passed in enumerate(check["passed"] if check else ()) if not passed
    ]
    notes = [
        f"The Chapman–Kolmogorov test fails for state(s) {', '.join(failed)}: they have memory, or "
        "too few transitions. Try a longer lag, or another number of states."
    ] * bool(failed)
    frames = [
        channel["frames"] for channel in summary["channels"][:1] if channel["frames"] is not None
    ]
    return notes + [
        "Few frames lie halfway along the main transition, so its channel and its path are rough. "
        "Frames that are saved more often would resolve it."
    ] * any(count < RESOLVED_FRAMES for count in frames)
