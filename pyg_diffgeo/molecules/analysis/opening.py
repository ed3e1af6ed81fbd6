"""Reads the folder of a saved analysis, in any released format.

This is the only place where ``summary.json`` is turned back into typed results.
"""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.io.formats import ANALYSIS, FEATURE_ARRAYS, MOBILITY_ARRAYS
from pyg_diffgeo.kinetics import pcca
from pyg_diffgeo.kinetics.basis import Microstates
from pyg_diffgeo.kinetics.dynamics import Diffusion, equal_weights
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.estimator import Estimator, Fit
from pyg_diffgeo.kinetics.states import Assignment
from pyg_diffgeo.kinetics.timescales import ImpliedTimescales, SlowProcesses
from pyg_diffgeo.kinetics.tpt import Network
from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov, verdict
from pyg_diffgeo.learn import LearnedCometric, load
from pyg_diffgeo.learn.scores import KernelScore, Score, Scores
from pyg_diffgeo.molecules.analysis.layout import MOTION_ARRAYS, PATH_PREFIXES
from pyg_diffgeo.molecules.ligands.poses import Ligand, Pose
from pyg_diffgeo.molecules.ligands.residence import Rate
from pyg_diffgeo.molecules.ligands.sites import Sites
from pyg_diffgeo.molecules.projection import Projection
from pyg_diffgeo.molecules.records import (
    Clock,
    Reference,
    Remarks,
    Results,
    Route,
    Settings,
    Study,
    TransitionPath,
)
from pyg_diffgeo.molecules.reweighting.umbrella import Profile, Umbrella, UmbrellaWindow
from pyg_diffgeo.molecules.reweighting.weights import WeightSource
from pyg_diffgeo.series.resampling import WindowBlocks
from pyg_diffgeo.series.runs import Runs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.series.window import Window
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

Arrays = dict[str, np.ndarray]
Summary = dict[str, Any]
# The fields of Settings that the summary holds under the same name.
_SETTINGS = "objective weighted selection select align columns units seed surfaces"
# What reading a damaged folder can raise.
_DAMAGE = (OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile)
_CHECKED_FRAMES = 20  # on which the two files of arrays are compared
_SAME_PLACE = 0.01  # of the coordinates' range; stored frames were rounded to float32
# Formats 1 and 2 do not list these sentences among those that a new cut into states rewrites.
_REWRITTEN = (
    "The slowest ",
    "No kinetics are claimed",
    "A rare excursion",
    "The summary lists",
    "Only ",
    "The frames are not in equilibrium",
    "Times are predicted",
    "Fewer than ",
)


@dataclass(frozen=True, eq=False)
class Stored:
    """The content of a folder, as the fields of an ``Analysis``."""

    model: LearnedCometric | None
    features: Arrays
    summary: Summary
    results: Results
    main_path: TransitionPath | None


def read(folder: Path) -> Stored:
    """Read an analysis. A folder whose files are damaged or do not agree raises ``FormatError``."""
    summary = ANALYSIS.read(folder)
    model = load(folder / "model") if summary["units"] else None
    try:
        features = dict(np.load(folder / "features.npz"))
        arrays = dict(np.load(folder / "landscape.npz"))
        names = FEATURE_ARRAYS.split() + (MOBILITY_ARRAYS.split() if model else [])
        if any(len(features[name]) != summary["frames"] for name in names):
            raise ValueError("features.npz has another number of frames than summary.json")
        results = _results(summary, arrays, _study(summary, arrays, features, model))
        _check_same_analysis(results, features)
        if model and model.molecule is not None:
            motions = np.load(folder / "motion.npz")
            states = zip(*(motions[f"state_{name}"] for name in MOTION_ARRAYS), strict=True)
            results = replace(results, motions=tuple(Motion(*state) for state in states))
    except _DAMAGE as error:
        raise FormatError(
            f"The analysis in {folder} is damaged ({error!r}). Restore it from a copy."
        ) from error
    main_path = results.routes[0].path if results.routes else None
    return Stored(model, features, summary, results, main_path)


def _check_same_analysis(results: Results, features: Arrays) -> None:
    """``landscape.npz`` must give the frames the coordinates and states in ``features.npz``."""
    ensemble = results.study.ensemble
    reference = results.study.reference
    places = spaced(len(ensemble.sample), _CHECKED_FRAMES)
    stored = ensemble.reduced[ensemble.sample[places]]
    reduced = reference.projection(torch.from_numpy(reference.sample[places])).numpy()
    same_frames = reduced.shape == stored.shape and np.allclose(
        reduced, stored, rtol=0, atol=_SAME_PLACE * np.ptp(stored)
    )
    states = {len(results.structures), len(results.fit.assignment), features["membership"].shape[1]}
    if not same_frames or len(states) > 1:
        raise ValueError("landscape.npz or features.npz belongs to another analysis")


def up_to_date(study: Study) -> Study:
    """Estimate the timescales again if a folder of format 1 or 2 left out a rare visit."""
    if not study.sets_visits_aside:
        return study
    ensemble = study.ensemble
    all_frames = replace(ensemble, weight=equal_weights(ensemble.runs, ensemble.lag))
    estimator = Estimator.of(all_frames, study.estimator.dt, study.estimator.seed)
    return replace(study, estimator=estimator, sets_visits_aside=False)


def _from_arrays(kind: type, arrays: Arrays, prefix: str = "", **defaults: Any) -> Any:
    """Build the dataclass ``kind`` from the arrays that are named ``prefix`` + a field's name.

    Returns None if there is a prefix and no array has it.
    """
    values = {}
    for field in fields(kind):
        if prefix + field.name in arrays:
            array = arrays[prefix + field.name]
            values[field.name] = array if array.ndim else array.item()
    if prefix and not values:
        return None
    return kind(**(defaults | values))


def _study(
    summary: Summary, arrays: Arrays, features: Arrays, model: LearnedCometric | None
) -> Study:
    settings = _settings(summary)
    molecule = model.molecule if model else _from_arrays(Molecule, arrays, "molecule_")
    projection = _from_arrays(Projection, arrays)
    prediction = summary["prediction"]
    kinetics = summary["kinetics"]
    dt = 1.0 if prediction else settings.dt or 1.0
    ensemble = _ensemble(summary, arrays, features)
    return Study(
        settings=settings,
        reference=_from_arrays(Reference, arrays, projection=projection, molecule=molecule),
        estimator=Estimator(ensemble, _processes(summary, arrays["modes"]), dt, settings.seed),
        ligands=tuple(
            _ligand(entry, arrays, f"ligand{number}_")
            for number, entry in enumerate(summary["ligands"])
        ),
        remarks=Remarks(_remarks(summary, "findings"), _remarks(summary, "warnings")),
        clock=_clock(prediction) if prediction else None,
        scores=_scores(summary["scores"]) if summary["scores"] else None,
        betti=summary["betti"],
        evidence=_evidence(summary, ensemble),
        umbrella=_umbrella(summary["umbrella"]) if summary["umbrella"] else None,
        sets_visits_aside=bool(kinetics and kinetics["excursions"] and "unsampled" not in kinetics),
    )


def _settings(summary: Summary) -> Settings:
    return Settings(
        run_names=[run["name"] for run in summary["runs"]],
        window=Window(**summary["window"]),
        dt=summary["dt_ps"],
        lag=summary["lag_frames"],
        weights=WeightSource(**summary["weights"]) if summary["weights"] else None,
        **{key: summary[key] for key in _SETTINGS.split()},
    )


def _remarks(summary: Summary, key: str) -> list[str]:
    """The sentences under ``key`` that do not depend on the states."""
    return [
        text
        for text in summary[key]
        if text not in summary["state_notes"] and not text.startswith(_REWRITTEN)
    ]


def _clock(prediction: Summary) -> Clock:
    return Clock(prediction["source"], prediction["unit"], prediction["calibration"])


def _scores(entry: Summary) -> Scores:
    return Scores(
        entry["pairs"],
        Score(**entry["learned"]),
        Score(**entry["constant"]),
        KernelScore(**entry["kernel"]),
    )


def _evidence(summary: Summary, ensemble: Ensemble) -> str:
    """What found the slow axes. Where the summary does not say, the kind of kinetics tells."""
    processes = summary["processes"]
    if processes and processes[0].get("evidence"):
        return processes[0]["evidence"]
    if summary["prediction"]:
        return "Γ"
    return "time" if ensemble.lag else "spread"


def _ensemble(summary: Summary, arrays: Arrays, features: Arrays) -> Ensemble:
    runs = Runs.of([run["frames"] for run in summary["runs"]], arrays.get("run_order"))
    runs = replace(runs, usable=arrays.get("usable", runs.usable))
    diffusion = _from_arrays(Diffusion, arrays, "diffusion_")
    if bool(diffusion) != bool(summary["prediction"]):
        raise ValueError("landscape.npz lacks the prediction that summary.json has")
    is_measured = summary["objective"] == "igm" and not summary["prediction"]
    return Ensemble(
        runs=runs,
        reduced=runs.as_canonical(features["reduced"]),
        microstates=_from_arrays(Microstates, arrays),
        weight=runs.as_canonical(features["weight"]),
        sample=arrays["sample_index"],
        lag=summary["lag_frames"] if is_measured else 0,
        biased=summary["weighted"],
        linear=bool(arrays.get("linear", False)),
        diffusion=diffusion,
        windows=_window_blocks(arrays) if summary["umbrella"] else None,
    )


def _window_blocks(arrays: Arrays) -> WindowBlocks:
    block = arrays["windows_block"]
    factors = arrays["windows_factors"]
    return WindowBlocks(len(block), factors.shape[1], block=block, factors=factors)


def _umbrella(entry: Summary) -> Umbrella:
    arrays = "centers", "free_energy", "intervals"
    return Umbrella(
        windows=[UmbrellaWindow(**window) for window in entry["windows"]],
        overlap=np.array(entry["overlap"]),
        profiles=[
            Profile(profile["coordinate"], *(np.array(profile[key], float) for key in arrays))
            for profile in entry["profiles"]
        ],
    )


def _processes(summary: Summary, eigenvectors: np.ndarray) -> SlowProcesses:
    if prediction := summary["prediction"]:
        times = np.array(prediction["timescales"])
        bounds = np.array(prediction["intervals"])
        implied = ImpliedTimescales(0, times, bounds, np.zeros(len(times), int))
        frames = np.array(prediction["barrier_frames"])
        return SlowProcesses(eigenvectors, implied, barrier_frames=frames)
    kinetics = summary["kinetics"]
    if not kinetics:
        return SlowProcesses(eigenvectors)
    return SlowProcesses(
        eigenvectors=eigenvectors,
        implied=_implied(kinetics),
        unsampled=kinetics.get("unsampled", 0 if kinetics["timescales_frames"] else 1),
        apparent=tuple(kinetics.get("apparent_timescales_frames", ())),
        scan=tuple(map(_implied, kinetics["scan"])),
        converged=kinetics["converged"],
    )


def _implied(entry: Summary) -> ImpliedTimescales:
    return ImpliedTimescales(
        lag=entry["lag_frames"],
        timescales=np.array(entry["timescales_frames"], float),
        intervals=np.array(entry["intervals_frames"], float).reshape(-1, 2),
        transitions=np.array(entry["transitions"], int),
    )


def _results(summary: Summary, arrays: Arrays, study: Study) -> Results:
    coefficients = arrays.get("memberships")
    if coefficients is None:  # formats 1 and 2 keep the PCCA+ transformation
        coefficients = pcca.coefficients(arrays["modes"], arrays["mixing"])
    network = _from_arrays(Network, arrays, "network_")
    if bool(network) != bool(summary["rates"]):
        raise ValueError("landscape.npz lacks the rates that summary.json has")
    states = summary["states"]
    test = (summary["kinetics"] or {}).get("chapman_kolmogorov")
    fit = Fit(
        estimator=study.estimator,
        assignment=Assignment(study.ensemble, coefficients),
        has_barriers=bool(summary["has_barriers"]),
        network=network,
        chapman_kolmogorov=_chapman_kolmogorov(test) if test else None,
        lower_bounds=tuple(state.get("lower_bound", False) for state in states),
        well_sampled=tuple(state["well_sampled"] for state in states if "well_sampled" in state),
    )
    paths = (
        _from_arrays(TransitionPath, arrays, prefix, committor=None) for prefix in PATH_PREFIXES
    )
    channels = summary["channels"] or [{"frames": None, "halfway": ""}]
    return Results(
        study=study,
        fit=fit,
        state_descriptions=[state.get("description", "") for state in states],
        process_descriptions=[process["description"] for process in summary["processes"]],
        structures=[
            [structure["sample"] for structure in state.get("structures", [state])]
            for state in states
        ],
        path_states=summary["path_states"],
        routes=tuple(
            Route(path, channel["frames"], channel["halfway"])
            for path, channel in zip(filter(None, paths), channels, strict=False)
        ),
    )


def _chapman_kolmogorov(test: Summary) -> ChapmanKolmogorov:
    predicted = np.array(test["predicted"])
    counted = np.array(test["counted"])
    if "counted_intervals" not in test:  # format 1
        bounds = np.stack([counted, counted], -1)
        verdicts: list[Any] = ["inconclusive"] * len(counted)
    else:
        bounds = np.array(test["counted_intervals"])
        verdicts = test.get("verdicts") or list(map(verdict, predicted, counted, bounds))
    return ChapmanKolmogorov(np.array(test["lag_frames"]), predicted, counted, bounds, (*verdicts,))


def _ligand(entry: Summary, arrays: Arrays, prefix: str) -> Ligand:
    poses = tuple(
        _from_entry(Pose, pose, structure=structure)
        for pose, structure in zip(entry["poses"], arrays[prefix + "structures"], strict=True)
    )
    return _from_entry(Ligand, entry, poses=poses, sites=_from_arrays(Sites, arrays, prefix))


def _from_entry(kind: type, entry: Summary, **other_fields: Any) -> Any:
    """Build a ``Pose`` or a ``Ligand`` from its entry, in which each dictionary is a ``Rate``."""
    values = dict(other_fields)
    for field in fields(kind):
        if field.name not in other_fields:
            value = entry[field.name]
            values[field.name] = Rate(**value) if isinstance(value, dict) else value
    return kind(**values)
