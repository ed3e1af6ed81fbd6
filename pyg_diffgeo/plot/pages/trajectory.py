"""The page of a trajectory's analysis: its figures, and the values that its template prints."""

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
from pyg_diffgeo.plot._molecule import molecule_with_motion, movie
from pyg_diffgeo.plot._style import ACCENT, COLORS, figure
from pyg_diffgeo.plot.pages import (
    _free_energy,
    _kinetics,
    _network,
    _residues,
    _sketches,
    _umbrella,
)
from pyg_diffgeo.series.clock import duration

# So many cards show at once; the others unfold.
_OPEN_STATES = 6
_OPEN_POSES = 10
_MOST_MOTIONS = 4  # slow processes that get a picture


def template_values(analysis: Analysis) -> dict[str, Any]:
    """What the template prints besides the figures, and the functions that it words them with."""
    results = results_of(analysis)
    study = results.study
    kinetics = results.kinetics
    weight = study.ensemble.weight
    pathways = kinetics.pathways(*results.path_states) if findings.has_pathways(results) else []
    return {
        "results": results,
        "study": study,
        "settings": study.settings,
        "kinetics": kinetics,
        "molecule": analysis.molecule,
        "info": analysis.model and analysis.model.info,
        "network": _network.network(kinetics, study.ps_per_unit) if kinetics.has_rates else "",
        "labelled": len(kinetics.states) <= _network.MOST_LABELLED_STATES,
        "exchanging": np.flatnonzero(np.isfinite(kinetics.mfpt).sum(1) > 1).tolist(),
        "pathways": pathways,
        "path_in_gamma": path_metric(analysis.model, study) is not None,
        "effective_frames": effective_frames(weight),
        "reweighted": np.ptp(weight[weight > 0]) > 0,
        "open_states": _OPEN_STATES,
        "open_poses": _OPEN_POSES,
        "colors": COLORS,
        "passage": partial(phrases.passage, results),
        "timescale": partial(phrases.timescale, results),
        "residence": partial(phrases.residence, ps_per_unit=1.0 if study.settings.dt else None),
        "counted": phrases.counted,
        "duration": duration,
        **_pictures(analysis),
    }


def _pictures(analysis: Analysis) -> dict[str, list[Any]]:
    """Sketches of the states, slow motions and poses. With no molecule, states stay arrays."""
    results = results_of(analysis)
    states = [analysis.structures(state) for state in range(len(results.kinetics.states))]
    if analysis.molecule is None:
        return {"structures": states, "motions": [], "pose_pictures": []}
    atoms = _drawn_atoms(analysis)
    molecule = analysis.molecule.take(atoms)
    process_sides = _process_sides(analysis)
    motions = []
    if process_sides:
        motions = _sketches.motions(molecule, analysis.structure(0)[atoms], process_sides)
    return {
        "structures": _sketches.structures(molecule, [frames[:, atoms] for frames in states]),
        "motions": motions,
        "pose_pictures": [
            _sketches.poses(analysis.molecule, atoms, ligand) if ligand.poses else []
            for ligand in results.study.ligands
        ],
    }


def figures(analysis: Analysis) -> dict[str, go.Figure]:
    """The figures that this analysis has, by the names that the template uses."""
    return (
        _free_energy_figures(analysis)
        | _training_figures(analysis)
        | _kinetic_figures(analysis)
        | _molecular_figures(analysis)
    )


def _free_energy_figures(analysis: Analysis) -> dict[str, go.Figure]:
    results = results_of(analysis)
    named = {"map": _free_energy.frame_map(analysis, results)}
    for number, names in enumerate(results.study.settings.surfaces):
        surface = analysis.surface(names[0], names[1] if len(names) > 1 else None)
        named[f"surface-{number}"] = _free_energy.over_coordinates(surface)
    umbrella = analysis.umbrella
    if umbrella is not None:
        for number, profile in enumerate(umbrella.profiles):
            named[f"umbrella-{number}"] = _umbrella.free_energy(profile, umbrella)
        named["overlap"] = _umbrella.overlap(umbrella)
    if analysis.main_path is not None:
        named["profile"] = _free_energy.along_path(analysis.main_path)
    return named


def _training_figures(analysis: Analysis) -> dict[str, go.Figure]:
    """The validation loss against the steps, if a model was trained."""
    model = analysis.model
    if not model or is_untuned(model) or not model.info.get("validation_loss"):
        return {}
    steps, losses = zip(*model.info["validation_loss"], strict=True)
    curve = go.Scatter(x=steps, y=losses, mode="lines+markers", line_color=ACCENT)
    result = figure([curve], height=300)
    result.update_layout(xaxis_title="Optimiser steps", yaxis_title="Validation loss (no unit)")
    return {"training": result}


def _kinetic_figures(analysis: Analysis) -> dict[str, go.Figure]:
    results = results_of(analysis)
    kinetics = results.kinetics
    dt = results.study.settings.dt
    named = {}
    if results.study.ensemble.lag:
        named["trace"] = _kinetics.slow_trace(analysis, dt)
    if len(kinetics.timescales) and not kinetics.predicted:
        named["timescales"] = _kinetics.implied_timescales(kinetics, dt)
    if kinetics.chapman_kolmogorov is not None:
        named["checks"] = _kinetics.chapman_kolmogorov(kinetics.chapman_kolmogorov, dt)
    for number, ligand in enumerate(analysis.ligands):
        if ligand.poses and ligand.on is not None:
            named[f"poses-{number}"] = _kinetics.pose_trace(analysis, dt, ligand)
    return named


def _molecular_figures(analysis: Analysis) -> dict[str, go.Figure]:
    if analysis.molecule is None:
        return {}
    atoms = _drawn_atoms(analysis)
    molecule = analysis.molecule.take(atoms)
    named = {}
    if analysis.main_path is not None:
        named["movie"] = movie(molecule, analysis.main_path.frames[:, atoms])
    process_sides = _process_sides(analysis)
    if process_sides:
        named["shifts"] = _residues.shifts(molecule, process_sides)
    if analysis.rmsf is not None:
        named["rmsf"] = _residues.rmsf(molecule, analysis.rmsf[atoms])
    if analysis.model is not None:
        motions = [analysis.motion(state) for state in range(len(analysis.kinetics.states))]
        first = motions[0]
        drawn = replace(first, ellipsoids=first.ellipsoids[atoms], modes=first.modes[:, atoms])
        named["molecule"] = molecule_with_motion(molecule, first.structure[atoms], drawn)
        named["residues"] = _residues.mobility_and_coupling(
            analysis.molecule, motions, atoms, analysis.model.info["units"]
        )
    return named


def _drawn_atoms(analysis: Analysis) -> np.ndarray:
    """The atoms that pictures show: a ligand that comes away would dwarf the rest."""
    held = results_of(analysis).study.reference.held
    return np.arange(len(analysis.molecule or ())) if held is None else held


def _process_sides(analysis: Analysis) -> list[np.ndarray]:
    """The mean structures ``[2, atoms, 3]`` on the two sides of each of the slowest processes."""
    results = results_of(analysis)
    count = min(len(results.process_descriptions), _MOST_MOTIONS)
    return [results.process_sides(process)[:, _drawn_atoms(analysis)] for process in range(count)]
