"""From a study to its states: their structures and descriptions, paths between them, and Γ."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics import tpt
from pyg_diffgeo.kinetics.crossings import sides
from pyg_diffgeo.kinetics.estimator import Fit
from pyg_diffgeo.kinetics.states import as_probabilities
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import effort
from pyg_diffgeo.molecules._motion import motions
from pyg_diffgeo.molecules.analysis.paths import PathSearch, path_metric
from pyg_diffgeo.molecules.projection import map_plane
from pyg_diffgeo.molecules.records import Results, Route, Study
from pyg_diffgeo.molecules.report.changes import (
    Changes,
    changes_among,
    sentence,
    state_descriptions,
)
from pyg_diffgeo.series.spacing import spaced

_STRUCTURES = 5
_FAR = 0.7  # of the greatest distance along the slowest coordinate: the path may end from there on
_AVERAGED = 32  # frames that a state's Γ is averaged over
_AVERAGED_ATOMS = 10_000  # in all of those
_PATH_STEPS = 40


def with_states(
    study: Study, model: LearnedCometric | None, free_energy: np.ndarray, count: int | None
) -> Results:
    """``count`` states, or as many as have barriers. ``free_energy`` is that of the sample."""
    ensemble, reference = study.ensemble, study.reference
    fit = study.estimator.fit(count)
    changes = changes_among(reference.molecule, study.settings.columns, reference.sample)
    weights = ensemble.sample_weight[:, None] * fit.assignment.masks[ensemble.sample]
    processes = study.estimator.processes
    slow = ensemble.basis @ processes.eigenvectors[:, : processes.listed]
    process_sides = (sides(function, ensemble.weight) for function in slow.T)
    results = Results(
        study=study,
        fit=fit,
        state_descriptions=state_descriptions(changes, weights),
        process_descriptions=[
            sentence(
                changes.between(*(ensemble.sample_weight * side[ensemble.sample] for side in two))
            )
            for two in process_sides
        ],
        structures=[_structures(fit, state, free_energy) for state in range(len(fit.assignment))],
        path_states=_main_ends(fit, slow[:, 0]),
    )
    if model is not None and reference.molecule is not None:
        frames = [
            _motion_frames(results, model, state, free_energy)
            for state in range(len(fit.assignment))
        ]
        results = replace(results, motions=tuple(motions(model, frames)))
    if not results.path_states:
        return results
    try:
        return replace(results, routes=_main_routes(results, model, changes, weights))
    except InputError as error:
        return replace(results, no_route=str(error))


def placed(fit: Fit, reduced: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The slow coordinates and the states of some points, or of the ensemble's own frames."""
    ensemble = fit.estimator.ensemble
    basis = ensemble.basis if reduced is None else ensemble.functions.values(reduced)
    reduced = ensemble.reduced if reduced is None else reduced
    memberships = basis @ fit.assignment.coefficients
    return {
        "reduced": reduced,
        "map": map_plane(reduced),
        "slow": (basis @ fit.estimator.processes.eigenvectors).astype(np.float32),
        "membership": as_probabilities(memberships),
        "state": memberships.argmax(1),
    }


def _motion_frames(
    results: Results, model: LearnedCometric, state: int, free_energy: np.ndarray
) -> np.ndarray:
    """A state's structure, and frames from its more crowded half to average Γ_θ over."""
    sample = results.study.reference.sample
    rows = np.flatnonzero(results.fit.assignment.state[results.study.ensemble.sample] == state)
    crowded = rows[np.argsort(free_energy[rows])[: max(len(rows) // 2, 1)]]
    affordable = max(round(effort(model) * _AVERAGED_ATOMS / sample.shape[1]), 1)
    averaged = crowded[spaced(len(crowded), min(affordable, _AVERAGED))]
    return sample[np.r_[results.structures[state][0], averaged]]


def path_search(
    results: Results,
    model: LearnedCometric | None,
    ends: Tensor,
    regions: tuple[np.ndarray, np.ndarray],
    count: int,
    states: tuple[int, int] | None,
) -> PathSearch:
    """Between two conformations and the frames about them, which may be those of two ``states``."""
    ensemble, reference = results.study.ensemble, results.study.reference
    committor = None if ensemble.dynamics is None else tpt.committor(ensemble, *regions)
    stage = None
    fixed = np.zeros(0, int)
    if states is not None:
        if np.isfinite(results.kinetics.mfpt[states]):
            pathway = results.kinetics.pathways(*states)[0].states
            stages = np.full(len(results.structures), np.nan)
            stages[pathway] = np.arange(len(pathway))
            stage = stages[results.fit.assignment.state[ensemble.sample]]
        if reference.held is not None:
            fixed = np.setdiff1d(np.arange(ends.shape[1]), reference.held)
    ends = reference.projection.aligned(ends)
    return PathSearch(
        path_metric(model, results.study), results.study, ends, committor, stage, fixed, count
    )


def _main_routes(
    results: Results, model: LearnedCometric | None, changes: Changes, weights: np.ndarray
) -> tuple[Route, ...]:
    start, end = results.path_states
    sample, cores = results.study.reference.sample, results.fit.assignment.cores
    ends = torch.from_numpy(sample[[results.structures[start][0], results.structures[end][0]]])
    regions = cores[:, start], cores[:, end]
    search = path_search(results, model, ends.double(), regions, _PATH_STEPS, (start, end))
    changing = changes.between(weights[:, start], weights[:, end])
    routes = []
    for path, channel in search.routes():
        if channel is None:
            routes.append(Route(path, None, ""))
        else:
            gates = np.bincount(channel.gates, minlength=len(sample))
            routes.append(Route(path, channel.frames, changes.halfway(changing, gates)))
    return tuple(routes)


def _structures(fit: Fit, state: int, free_energy: np.ndarray) -> list[int]:
    """The most crowded frame of a core, and others from even steps of the time spent in it."""
    ensemble, assignment = fit.estimator.ensemble, fit.assignment
    rows = np.flatnonzero(assignment.cores[ensemble.sample, state])
    if not len(rows):
        rows = np.argsort(ensemble.basis[ensemble.sample] @ assignment.coefficients[:, state])[-1:]
    elapsed = ensemble.sample_weight[rows].cumsum()
    marks = (np.arange(_STRUCTURES - 1) + 0.5) / (_STRUCTURES - 1) * elapsed[-1]
    others = rows[np.searchsorted(elapsed, marks)]
    return list(dict.fromkeys([int(rows[free_energy[rows].argmin()]), *others.tolist()]))


def _main_ends(fit: Fit, slowest: np.ndarray) -> list[int]:
    """The most populated states at either end of the slowest motion, among those with rates."""
    assignment = fit.assignment
    if len(assignment) == 1:
        return []
    exchanging = np.isfinite(fit.model.mfpt).sum(1) > 1
    start = int(exchanging.argmax())
    others = np.flatnonzero(np.isfinite(fit.model.mfpt[start]) | ~exchanging.any())[1:]
    sums = np.bincount(assignment.state, fit.estimator.ensemble.weight * slowest, len(assignment))
    means = sums / assignment.populations.clip(min=1e-300)
    far = np.abs(means[others] - means[start])
    return [start, int(others[(far >= _FAR * far.max()).argmax()])]
