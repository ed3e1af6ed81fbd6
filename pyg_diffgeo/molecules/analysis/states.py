"""Finds a study's metastable states, with their structures, descriptions, Γ_θ and main path."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics import tpt
from pyg_diffgeo.kinetics.crossings import core_masks
from pyg_diffgeo.kinetics.estimator import Fit
from pyg_diffgeo.kinetics.states import as_probabilities
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import sampling_factor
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

_STRUCTURES = 5  # representative frames of each state
# The main path may end in a state that is this share of the greatest distance away, along the
# slowest coordinate.
_FAR_SHARE = 0.7
_AVERAGED_FRAMES = 32  # that a state's Γ is averaged over
_AVERAGED_ATOMS = 10_000  # in all of those
_PATH_STEPS = 40


def with_states(
    study: Study, model: LearnedCometric | None, free_energy: np.ndarray, count: int | None
) -> Results:
    """The results for ``count`` states, or for as many as have barriers between them.

    ``free_energy`` is that of each frame of the sample, in kT.
    """
    ensemble = study.ensemble
    reference = study.reference
    fit = study.estimator.fit(count)
    states = range(len(fit.assignment))
    changes = changes_among(reference.molecule, study.settings.columns, reference.sample)
    weights = ensemble.sample_weight[:, None] * fit.assignment.masks[ensemble.sample]
    processes = study.estimator.processes
    slow = ensemble.basis @ processes.eigenvectors[:, : processes.listed]
    results = Results(
        study=study,
        fit=fit,
        state_descriptions=state_descriptions(changes, weights),
        process_descriptions=[_describe_process(study, changes, values) for values in slow.T],
        structures=[_structures(fit, state, free_energy) for state in states],
        path_states=_main_ends(fit, slow[:, 0]),
    )
    if model is not None and reference.molecule is not None:
        frames = [_motion_frames(results, model, state, free_energy) for state in states]
        results = replace(results, motions=tuple(motions(model, frames)))
    if not results.path_states:
        return results
    try:
        return replace(results, routes=_main_routes(results, model, changes, weights))
    except InputError as error:
        return replace(results, no_route=str(error))


def _describe_process(study: Study, changes: Changes, eigenfunction: np.ndarray) -> str:
    """What differs between the frames at the two ends of an eigenfunction, in words."""
    ensemble = study.ensemble
    masks = core_masks(eigenfunction, ensemble.weight)
    before, after = (ensemble.sample_weight * mask[ensemble.sample] for mask in masks)
    return sentence(changes.between(before, after))


def state_features(fit: Fit, reduced: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The slow coordinates and states of ``reduced`` points, or of the ensemble's own frames."""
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
    """A state's structure, and then frames from its denser half to average Γ_θ over."""
    sample = results.study.reference.sample
    rows = np.flatnonzero(results.fit.assignment.state[results.study.ensemble.sample] == state)
    dense_half = rows[np.argsort(free_energy[rows])[: max(len(rows) // 2, 1)]]
    affordable = max(round(sampling_factor(model) * _AVERAGED_ATOMS / sample.shape[1]), 1)
    averaged = dense_half[spaced(len(dense_half), min(affordable, _AVERAGED_FRAMES))]
    return sample[np.r_[results.structures[state][0], averaged]]


def path_search(
    results: Results,
    model: LearnedCometric | None,
    ends: Tensor,
    regions: tuple[np.ndarray, np.ndarray],
    count: int,
    states: tuple[int, int] | None,
) -> PathSearch:
    """Set up the search for paths of ``count`` steps between the conformations ``ends``.

    ``regions`` are the masks of the frames that count as being at either end. ``states`` holds the
    numbers of the two states, if the ends are states.
    """
    ensemble = results.study.ensemble
    reference = results.study.reference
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
        model=path_metric(model, results.study),
        study=results.study,
        ends=ends,
        committor=committor,
        stage=stage,
        fixed=fixed,
        count=count,
    )


def _main_routes(
    results: Results, model: LearnedCometric | None, changes: Changes, weights: np.ndarray
) -> tuple[Route, ...]:
    """The paths between the two main states, each with a description of its transition state."""
    start, end = results.path_states
    sample = results.study.reference.sample
    cores = results.fit.assignment.cores
    ends = torch.from_numpy(sample[[results.structures[start][0], results.structures[end][0]]])
    regions = cores[:, start], cores[:, end]
    search = path_search(results, model, ends.double(), regions, _PATH_STEPS, (start, end))
    changing = changes.between(weights[:, start], weights[:, end])
    routes = []
    for path, channel in search.routes():
        if channel is None:
            routes.append(Route(path, frames=None, halfway=""))
        else:
            gates = np.bincount(channel.gates, minlength=len(sample))
            routes.append(Route(path, channel.frames, changes.values_in(changing, gates)))
    return tuple(routes)


def _structures(fit: Fit, state: int, free_energy: np.ndarray) -> list[int]:
    """The frame of a state's core with the lowest free energy, and others evenly spread in time."""
    ensemble = fit.estimator.ensemble
    assignment = fit.assignment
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
    return [start, int(others[(far >= _FAR_SHARE * far.max()).argmax()])]
