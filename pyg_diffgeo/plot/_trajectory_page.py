"""What the report of a trajectory shows: its figures, and the values that its template prints."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.molecules.analysis.paths import path_metric
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.report import findings, phrases
from pyg_diffgeo.plot import _analysis, _sketches, _umbrella
from pyg_diffgeo.plot._molecule import drawn, movie
from pyg_diffgeo.plot._style import COLORS
from pyg_diffgeo.series.clock import duration

_OPEN_STATES = 6  # cards that show at once; the others unfold
_OPEN_POSES = 10
_SHOWN_MOTIONS = 4


def _held(analysis: Analysis) -> np.ndarray:
    """The atoms that pictures show: a ligand that comes away would dwarf the rest."""
    held = results_of(analysis).study.reference.held
    return np.arange(len(analysis.molecule or ())) if held is None else held


def _process_sides(analysis: Analysis) -> list[np.ndarray]:
    results = results_of(analysis)
    count = min(len(results.process_descriptions), _SHOWN_MOTIONS)
    return [results.process_sides(process)[:, _held(analysis)] for process in range(count)]


def values(analysis: Analysis) -> dict[str, Any]:
    results = results_of(analysis)
    study, kinetics, molecule = results.study, results.kinetics, analysis.molecule
    held = _held(analysis)
    structures: list[Any] = [*map(analysis.structures, range(len(kinetics.states)))]
    pose_pictures = []
    motions = []
    if molecule is not None:
        structures = _sketches.structures(molecule.take(held), [x[:, held] for x in structures])
        if sides := _process_sides(analysis):
            motions = _sketches.motions(molecule.take(held), analysis.structure(0)[held], sides)
        pose_pictures = [
            _sketches.poses(molecule, held, ligand) if ligand.poses else []
            for ligand in study.ligands
        ]
    return {
        "results": results,
        "study": study,
        "settings": study.settings,
        "kinetics": kinetics,
        "molecule": molecule,
        "info": analysis.model and analysis.model.info,
        "network": _sketches.network(kinetics, study.ps_per_unit) if kinetics.has_rates else "",
        "labelled": len(kinetics.states) <= _sketches.LABELLED_STATES,
        "exchanging": np.flatnonzero(np.isfinite(kinetics.mfpt).sum(1) > 1).tolist(),
        "pathways": kinetics.pathways(*results.path_states)
        if findings.has_pathways(results)
        else [],
        "structures": structures,
        "pose_pictures": pose_pictures,
        "motions": motions,
        "path_in_gamma": path_metric(analysis.model, study) is not None,
        "open_states": _OPEN_STATES,
        "open_poses": _OPEN_POSES,
        "colors": COLORS,
        "passage": partial(phrases.passage, results),
        "timescale": partial(phrases.timescale, results),
        "residence": partial(phrases.residence, ps_per_unit=study.settings.dt and 1.0),
        "counted": phrases.counted,
        "duration": duration,
        "effective_frames": effective_frames(study.ensemble.weight),
        "reweighted": np.ptp(study.ensemble.weight[study.ensemble.weight > 0]) > 0,
    }


def figures(analysis: Analysis) -> dict[str, go.Figure]:
    results = results_of(analysis)
    model, kinetics, settings = analysis.model, results.kinetics, results.study.settings
    shown = {"map": _analysis.free_energy_map(analysis, results)}
    for number, names in enumerate(settings.surfaces):
        shown[f"surface-{number}"] = _analysis.surface(
            analysis.surface(names[0], names[1] if len(names) > 1 else None)
        )
    if (umbrella := analysis.umbrella) is not None:
        for number, profile in enumerate(umbrella.profiles):
            shown[f"umbrella-{number}"] = _umbrella.profile(profile, umbrella)
        shown["overlap"] = _umbrella.overlap(umbrella)
    if model and not is_untuned(model) and model.info.get("validation_loss"):
        shown["training"] = _analysis.training(model.info["validation_loss"])
    if results.study.ensemble.lag:
        shown["trace"] = _analysis.slow_trace(analysis, settings.dt)
    if len(kinetics.timescales) and not kinetics.predicted:
        shown["timescales"] = _analysis.implied_timescales(kinetics, settings.dt)
    if kinetics.chapman_kolmogorov is not None:
        shown["checks"] = _analysis.chapman_kolmogorov(kinetics.chapman_kolmogorov, settings.dt)
    if analysis.main_path is not None:
        shown["profile"] = _analysis.profile(analysis.main_path)
    for number, ligand in enumerate(analysis.ligands):
        if ligand.poses and ligand.on is not None:
            shown[f"poses-{number}"] = _analysis.pose_trace(analysis, settings.dt, ligand)
    return shown | _molecular_figures(analysis)


def _molecular_figures(analysis: Analysis) -> dict[str, go.Figure]:
    if analysis.molecule is None:
        return {}
    held = _held(analysis)
    molecule = analysis.molecule.take(held)
    shown = {}
    if analysis.main_path is not None:
        shown["movie"] = movie(molecule, analysis.main_path.frames[:, held])
    if sides := _process_sides(analysis):
        shown["shifts"] = _analysis.displacements(molecule, sides)
    if analysis.rmsf is not None:
        shown["rmsf"] = _analysis.rmsf(molecule, analysis.rmsf[held])
    if analysis.model is not None:
        states = [*map(analysis.motion, range(len(analysis.kinetics.states)))]
        first = replace(
            states[0], ellipsoids=states[0].ellipsoids[held], modes=states[0].modes[:, held]
        )
        shown["molecule"] = drawn(molecule, first.structure[held], first)
        units = analysis.model.info["units"]
        shown["residues"] = _analysis.residues(analysis.molecule, states, held, units)
    return shown
