"""The sentences that report an analysis's timescales, states, rates, paths and ligand poses."""

import numpy as np

from pyg_diffgeo.kinetics.crossings import LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.timescales import LEAST_REPEATS
from pyg_diffgeo.molecules.ligands.poses import Ligand, Pose
from pyg_diffgeo.molecules.ligands.residence import LEAST_EVENTS, Rate
from pyg_diffgeo.molecules.records import Results
from pyg_diffgeo.molecules.report import phrases
from pyg_diffgeo.molecules.report.phrases import counted, percent, times
from pyg_diffgeo.series.clock import duration

_LISTED_TIMES = 5
_NAMED_PROCESSES = 4
_NAMED_POSES = 2  # the most occupied, and as many in which the ligand stays longest
_NOVEL_SHARE = 0.02  # fewer novel frames are the tails of what was seen, unless they come in a row
_NOVEL_STRETCH = 20  # frames in such a row
_LEAST_EXTENSION = 2  # the smallest factor by which runs are advised to be longer


def sentences(results: Results) -> list[str]:
    """All findings that depend on the states, with the headline first."""
    texts = [headline(results), *_needed_sampling(results), *_processes(results)]
    texts.append(f"These coordinates come from {phrases.EVIDENCE[results.study.evidence]}.")
    texts.append(_states(results))
    if results.rare_states:
        texts.append(f"Poorly sampled: {phrases.numbered('state', results.rare_states)}.")
    texts += _rates(results)
    texts += _routes(results)
    ps_per_unit = 1.0 if results.study.settings.dt else None
    for ligand in results.study.ligands:
        texts += _ligand(ligand, ps_per_unit)
    return texts


def headline(results: Results) -> str:
    """The slowest timescale and how well it is known, or why there is none."""
    if results.kinetics.predicted:
        return _predicted_headline(results)
    if not results.study.estimator.is_measured:
        return "No kinetics are claimed; the warnings say why."
    if not len(results.kinetics.timescales):
        return _no_timescale_headline(results)
    return _measured_headline(results)


def _no_timescale_headline(results: Results) -> str:
    kinetics = results.kinetics
    if not kinetics.unsampled:
        lag = duration(kinetics.lag_time, results.study.ps_per_unit)
        return f"No motion outlasts the lag of {lag}, so no timescale is resolved."
    crossed = int(kinetics.transitions[0])
    if crossed == 0:
        reason = "no run crosses it"
    elif crossed == 1:
        reason = "it happens once, in one direction, so it has no rate"
    else:
        reason = f"it was crossed {times(crossed)}, and does not recur as in an equilibrium"
    return f"The slowest motion is not sampled enough for a timescale: {reason}."


def _measured_headline(results: Results) -> str:
    kinetics = results.kinetics
    unit = results.study.ps_per_unit
    lag = duration(kinetics.lag_time, unit)
    first, *rest = (duration(time, unit) for time in kinetics.timescales[:_LISTED_TIMES])
    low, high = (duration(time, unit) for time in kinetics.timescale_intervals[0])
    estimate = f"{first} (95% interval {low} to {high}, at a lag of {lag})"
    crossed = int(kinetics.transitions[0])
    text = "The slowest motion"
    if kinetics.unsampled:
        text = (
            "The slowest changes are not sampled enough for a timescale: they were seen too "
            "seldom, or in one direction only. The slowest motion that does recur"
        )
    if crossed < LEAST_TRANSITIONS:
        seen = f"crossed only {times(crossed)}"
        if crossed % 2 == 0:
            seen = f"seen {times(crossed // 2)}, there and back"
        text += f" takes about {estimate}, but is poorly sampled: it was {seen}."
    elif len(kinetics.states) == 1 and kinetics.has_barriers:
        text += f" takes {estimate}. It is a relaxation within one state."
    else:
        text += f" takes {estimate}, and was crossed {crossed} times."
    return f"{text} Next: {', '.join(rest)}." if rest else text


def _predicted_headline(results: Results) -> str:
    kinetics = results.kinetics
    unit = results.study.ps_per_unit
    first, *rest = (
        f"{'at least ' if phrases.is_lower_bound(results, number) else ''}{duration(time, unit)}"
        for number, time in enumerate(kinetics.timescales[:_LISTED_TIMES])
    )
    text = f"The slowest motion is predicted to take {first}"
    if not phrases.is_lower_bound(results, 0):
        low, high = (duration(time, unit) for time in kinetics.timescale_intervals[0])
        text += f" (95% interval of the sampling {low} to {high})"
    return f"{text}. Next: {', '.join(rest)}." if rest else f"{text}."


def _processes(results: Results) -> list[str]:
    kinetics = results.kinetics
    timescale_count = len(kinetics.timescales)
    descriptions = results.process_descriptions
    if not results.study.estimator.is_measured and not kinetics.predicted:
        kind = "Slow coordinate" if results.study.evidence == "Γ" else "Main axis"
        return [f"{kind} {number}: {text}." for number, text in enumerate(descriptions, 1)]
    texts = [
        f"Slow process {number}: {text}."
        for number, text in enumerate(descriptions[: min(timescale_count, _NAMED_PROCESSES)], 1)
    ]
    if kinetics.unsampled:
        unsampled = descriptions[timescale_count:][: max(_NAMED_PROCESSES - timescale_count, 1)]
        texts += [
            f"Slow process {number}, which has no timescale: {text}."
            for number, text in enumerate(unsampled, timescale_count + 1)
        ]
    return texts


def _needed_sampling(results: Results) -> list[str]:
    """How much longer the runs must be, if they give no timescale."""
    apparent = results.study.estimator.processes.apparent
    if len(results.kinetics.timescales) or not apparent:
        return []
    frames = len(results.study.ensemble.runs)
    dt = results.study.settings.dt
    memory = min(apparent[0], frames)
    needed = max(
        LEAST_REPEATS * memory / frames,
        LEAST_TRANSITIONS / max(results.kinetics.transitions[0], 1),
        _LEAST_EXTENSION,
    )
    return [
        f"The runs last {duration(frames, dt)} in all, and in them the slowest motion already "
        f"keeps its memory for {duration(memory, dt)}. To sample it would take at least "
        f"{needed:.0f} times as long, {duration(round(needed) * frames, dt)}, and perhaps far more."
    ]


def _states(results: Results) -> str:
    kinetics = results.kinetics
    count = len(kinetics.states)
    if count == 1 and kinetics.has_barriers:
        return "There is one state: these frames show no barrier that divides them."
    if count == 1:
        return "There is one state, as asked for."
    shares = ", ".join(map(percent, kinetics.populations))
    has_dynamics = results.study.estimator.is_measured or kinetics.predicted
    if not has_dynamics or not kinetics.has_barriers:
        kind = "groups of frames, not known to be metastable,"
        return f"There are {count} {kind} with populations of {shares}."
    if kinetics.unsampled or np.isnan(kinetics.mfpt).any():
        return (
            f"There are {count} metastable states with {shares} of the frames. The runs have not "
            "reached an equilibrium among them, so these are no equilibrium populations."
        )
    return f"There are {count} metastable states with populations of {shares}."


def _rates(results: Results) -> list[str]:
    kinetics = results.kinetics
    if not kinetics.has_rates:
        return []
    start, end = results.path_states
    texts = [
        f"The {'predicted ' if kinetics.predicted else ''}mean first passage time from state "
        f"{start} to state {end} is {phrases.passage(results, start, end)}, and back "
        f"{phrases.passage(results, end, start)}."
    ]
    if has_pathways(results):
        routes = (
            f"{' → '.join(map(str, pathway.states))} ({percent(pathway.share)})"
            for pathway in kinetics.pathways(start, end)
        )
        texts.append(f"The reactive flux takes the pathways {', '.join(routes)}.")
    return texts


def has_pathways(results: Results) -> bool:
    """Whether the main transition has other states to go through, and was seen often enough."""
    kinetics = results.kinetics
    if not kinetics.has_rates:
        return False
    reachable = np.isfinite(kinetics.mfpt[results.path_states[0]]).sum()
    if reachable <= len(results.path_states):
        return False
    return all(kinetics.states[state].well_sampled for state in results.path_states)


def _routes(results: Results) -> list[str]:
    texts = []
    for number, route in enumerate(results.routes):
        start, end = results.path_states
        text = "A further channel" if number else f"The path from state {start} to state {end}"
        if len(results.routes) > 1:
            text += f" with {percent(route.path.share or 0)} of the flux"
        text += f" {phrases.climb(route.path)}."
        texts.append(f"{text} It is halfway at {route.halfway}." if route.halfway else text)
    return texts


def _ligand(ligand: Ligand, ps_per_unit: float | None) -> list[str]:
    name = ligand.copies[0]
    if len(ligand.copies) > 1:
        name = f"{ligand.name} ({len(ligand.copies)} interchangeable copies)"
    away = f"is away from the polymer {percent(ligand.free)} of the time"
    if not ligand.poses:
        return [f"{name} stays in no pose for longer than diffusion would keep it, and {away}."]
    texts = [f"{name} has {counted(len(ligand.poses), 'pose')}, and {away}."]
    by_occupancy = range(len(ligand.poses))
    by_stay = sorted(by_occupancy, key=lambda number: -_mean_stay(ligand.poses[number]))
    for number in sorted({*by_occupancy[:_NAMED_POSES], *by_stay[:_NAMED_POSES]}):
        pose = ligand.poses[number]
        text = (
            f"Pose {number} of {ligand.name}, by {phrases.listing(pose.residues)}, is occupied in "
            f"{percent(pose.share)} of the frames"
        )
        if pose.leaving is not None:
            text += (
                f", in {counted(pose.stays, 'stay')}; its residence time is "
                f"{phrases.residence(pose, ps_per_unit)}"
            )
        texts.append(f"{text}.")
    if ligand.on is None or ligand.off is None:
        return [*texts, f"{ligand.name} has no on or off rate, since the frames give no times."]
    on = _binding_rate(ligand.on, "goes from the solvent into a pose", "on", ps_per_unit)
    if ligand.on_per_molar_second:
        on += f", which in this box is a k_on of {ligand.on_per_molar_second:.1e} /(M s)"
    off = _binding_rate(ligand.off, "goes from a pose into the solvent", "off", ps_per_unit)
    return [*texts, f"{ligand.name} {on}. It {off}. These rates are of all its poses together."]


def _mean_stay(pose: Pose) -> float:
    return pose.leaving.time / max(pose.leaving.events, 1) if pose.leaving else 0


def _binding_rate(rate: Rate, passage: str, kind: str, ps_per_unit: float | None) -> str:
    """The predicate of a sentence on a ligand's ``"on"`` or ``"off"`` rate."""
    if rate.value is None or rate.interval is None:
        seen = f"{passage} only {times(rate.events)}" if rate.events else f"never {passage}"
        return f"{seen}, and an {kind} rate needs {LEAST_EVENTS} such events"
    bounds = [1 / value for value in reversed(rate.interval)]
    wait = phrases.with_interval(1 / rate.value, bounds, ps_per_unit)
    return f"{passage} {rate.events} times, after {wait} on average"


def novelty_warning(features: dict[str, np.ndarray]) -> str | None:
    """A warning if the ``features`` from ``apply`` have many novel frames, or a long stretch."""
    novel = features["novel"]
    longest_stretch = np.diff(np.flatnonzero(np.r_[True, ~novel, True])).max() - 1
    if novel.mean() <= _NOVEL_SHARE and longest_stretch < _NOVEL_STRETCH:
        return None
    first = novel.argmax()
    return (
        f"{novel.sum()} of the {len(novel)} frames are unlike any that the analysis has seen, "
        f"first frame {features['frame'][first]} of run {features['run'][first]}. They are marked "
        "as novel, and their states mean nothing. Analyse the old and the new runs together."
    )
