"""Builds ``summary.json`` from the typed results. ``docs/file-formats.md`` lists its keys."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.kinetics.crossings import LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.kinetics.timescales import ImpliedTimescales
from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov
from pyg_diffgeo.molecules.ligands.poses import Ligand, Pose
from pyg_diffgeo.molecules.ligands.residence import Rate
from pyg_diffgeo.molecules.records import Results, Route, Study
from pyg_diffgeo.molecules.report import cautions, findings, phrases
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella

Summary = dict[str, Any]


def build(results: Results) -> Summary:
    """The content of ``summary.json``, with its keys in the order of the format."""
    study = results.study
    kinetics = results.kinetics
    in_ps = study.ps_per_unit is not None
    timescales_ps = kinetics.timescales.tolist() if in_ps else []
    measured = None if kinetics.predicted else study.estimator.processes.implied
    state_findings = findings.sentences(results)
    state_warnings = cautions.sentences(results)
    summary = {
        "findings": state_findings + study.remarks.findings,
        "warnings": study.remarks.warnings + state_warnings,
        "timescales_ps": timescales_ps if measured else [],
        "timescales_frames": measured.timescales.tolist() if measured else [],
        "predicted_timescales_ps": timescales_ps if kinetics.predicted else [],
        "kinetics": _kinetics(results, measured) if measured else None,
        "prediction": _prediction(results),
        "processes": _processes(results),
        "excursions": [_excursion(results, state) for state in results.rare_states],
        "states": states(results),
        "has_barriers": kinetics.has_barriers,
        "mfpt_ps": _json_list(kinetics.mfpt) if kinetics.has_rates and in_ps else [],
        "rates": _rates(results) if kinetics.has_rates else None,
        "path_states": results.path_states,
        "channels": [*map(_channel, results.routes)],
        "ligands": [*map(_ligand, study.ligands)],
        "umbrella": _umbrella(study.umbrella) if study.umbrella else None,
        "betti": study.betti,
        "scores": asdict(study.scores) if study.scores else None,
        "state_notes": state_findings + state_warnings,
        **_settings(study),
    }
    return {key: summary[key] for key in ANALYSIS.keys.split()}


def unit(study: Study) -> str:
    """The unit of the kinetic model's times."""
    return "frames" if study.ps_per_unit is None else "ps"


def states(results: Results) -> list[Summary]:
    """The summary's entry for each state."""
    entries = []
    for number, state in enumerate(results.kinetics.states):
        structures = [
            {"sample": sample, "run": run, "frame": frame}
            for sample, (run, frame) in zip(
                results.structures[number], results.structure_places(number), strict=True
            )
        ]
        bounds = state.population_interval
        entries.append(
            {"description": results.state_descriptions[number]}
            | asdict(state)
            | {"population_interval": list(bounds) if bounds else None}
            | structures[0]
            | {"structures": structures}
        )
    return entries


def _json_list(values: np.ndarray) -> list[Any]:
    """An array as nested lists, with None for NaN and infinity, which JSON lacks."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


def _settings(study: Study) -> Summary:
    settings = study.settings
    ensemble = study.ensemble
    window = settings.window
    lengths = ensemble.runs.listed_lengths.tolist()
    return {
        "surfaces": settings.surfaces,
        "objective": settings.objective,
        "weighted": settings.weighted,
        "weights": asdict(settings.weights) if settings.weights else None,
        "effective_frames": effective_frames(ensemble.weight),
        "selection": settings.selection,
        "select": settings.select,
        "align": settings.align,
        "columns": settings.columns,
        "runs": [
            {"name": name, "frames": length}
            for name, length in zip(settings.run_names, lengths, strict=True)
        ],
        "window": {"start": window.start, "stop": window.stop, "stride": window.stride},
        "atoms": len(study.reference.molecule or ()),
        "frames": len(ensemble.runs),
        "dt_ps": settings.dt,
        "lag_frames": settings.lag,
        "lag_ps": None if settings.dt is None else settings.dt * settings.lag,
        "units": settings.units,
        "seed": settings.seed,
    }


def _implied(implied: ImpliedTimescales) -> Summary:
    return {
        "lag_frames": implied.lag,
        "timescales_frames": implied.timescales.tolist(),
        "intervals_frames": implied.intervals.tolist(),
        "transitions": implied.transitions.tolist(),
    }


def _kinetics(results: Results, implied: ImpliedTimescales) -> Summary:
    kinetics = results.kinetics
    test = kinetics.chapman_kolmogorov
    return _implied(implied) | {
        "scan": [*map(_implied, kinetics.implied_timescales)],
        "excursions": len(results.rare_states),
        "unsampled": kinetics.unsampled,
        "apparent_timescales_frames": list(results.study.estimator.processes.apparent),
        "converged": kinetics.converged,
        "well_sampled": kinetics.well_sampled,
        "chapman_kolmogorov": _chapman_kolmogorov(test) if test else None,
    }


def _chapman_kolmogorov(test: ChapmanKolmogorov) -> Summary:
    return {
        "lag_frames": test.lags.tolist(),
        "predicted": test.predicted.tolist(),
        "counted": test.counted.tolist(),
        "largest_gap": float(np.abs(test.predicted - test.counted).max()),
        "counted_intervals": test.counted_intervals.tolist(),
        "passed": [verdict == "passes" for verdict in test.verdicts],
        "verdicts": list(test.verdicts),
    }


def _prediction(results: Results) -> Summary | None:
    kinetics = results.kinetics
    clock = results.study.clock
    frames = results.study.estimator.processes.barrier_frames
    if clock is None or frames is None:
        return None
    return {
        "timescales": kinetics.timescales.tolist(),
        "intervals": kinetics.timescale_intervals.tolist(),
        "barrier_frames": frames.tolist(),
        "lower_bound": [phrases.is_lower_bound(results, number) for number in range(len(frames))],
        **asdict(clock),
    }


def _processes(results: Results) -> list[Summary]:
    kinetics = results.kinetics
    return [
        {
            "description": text,
            "evidence": results.study.evidence,
            "well_sampled": number < len(kinetics.timescales)
            and (kinetics.predicted or bool(kinetics.transitions[number] >= LEAST_TRANSITIONS)),
        }
        for number, text in enumerate(results.process_descriptions)
    ]


def _excursion(results: Results, state: int) -> Summary:
    return {
        "state": state,
        "description": results.state_descriptions[state],
        "stays": [
            {"run": run, "first": first, "last": last} for run, first, last in results.stays(state)
        ],
    }


def _rates(results: Results) -> Summary:
    kinetics = results.kinetics
    return {
        "unit": unit(results.study),
        "predicted": kinetics.predicted,
        "lag": kinetics.lag_time,
        "transition_matrix": kinetics.transition_matrix.tolist(),
        "rate_matrix": kinetics.rate_matrix.tolist(),
        "mfpt": _json_list(kinetics.mfpt),
        "transition_matrix_intervals": kinetics.transition_intervals.tolist(),
        "rate_matrix_intervals": kinetics.rate_intervals.tolist(),
        "mfpt_intervals": _json_list(kinetics.mfpt_intervals),
        "pathways": [*map(asdict, kinetics.pathways(*results.path_states))],
    }


def _channel(route: Route) -> Summary:
    path = route.path
    interval = path.barrier_interval
    return {
        "share": path.share,
        "frames": route.frames,
        "barrier_kT": float(path.free_energy.max()),
        "barrier_interval_kT": None if interval is None else _json_list(interval),
        "lower_bound": path.lower_bound,
        "halfway": route.halfway,
    }


def _umbrella(umbrella: Umbrella) -> Summary:
    profiles = [
        {
            "coordinate": profile.coordinate,
            "centers": profile.centers.tolist(),
            "free_energy": _json_list(profile.free_energy),
            "intervals": _json_list(profile.intervals),
        }
        for profile in umbrella.profiles
    ]
    windows = [*map(asdict, umbrella.windows)]
    return {"windows": windows, "overlap": umbrella.overlap.round(6).tolist(), "profiles": profiles}


def _ligand(ligand: Ligand) -> Summary:
    poses = [
        _entry(pose, without={"structure"}) | {"residence_time": pose.residence_time}
        for pose in ligand.poses
    ]
    return _entry(ligand, without={"sites", "poses"}) | {"poses": poses}


def _entry(item: Ligand | Pose, without: set[str]) -> Summary:
    """The fields of a ligand or a pose, with each ``Rate`` as a dictionary."""
    entry = {}
    for field in fields(item):
        if field.name not in without:
            value = getattr(item, field.name)
            entry[field.name] = asdict(value) if isinstance(value, Rate) else value
    return entry
