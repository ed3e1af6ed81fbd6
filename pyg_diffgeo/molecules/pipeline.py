"""The whole job: from a trajectory to a trained Γ, slow motions, states and a path."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo._folders import PathLike
from pyg_diffgeo._inputs import Array, as_float, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.learn import LearnedCometric, fit_rmm
from pyg_diffgeo.learn._fit import describe_time, fit
from pyg_diffgeo.learn._objectives import Frames, LaggedPairs, spaced
from pyg_diffgeo.learn._source import Source
from pyg_diffgeo.molecules import (
    _basis,
    _clock,
    _features,
    _findings,
    _kinetics,
    _landscape,
    _scores,
)
from pyg_diffgeo.molecules._landscape import Landscape
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.molecules.reading import Trajectory

_TEST_SHARE = 0.1  # of the pairs, for the scores alone: early stopping never sees them
_VALIDATION_SHARE = 0.05
_LEAST_PAIRS = 10  # fewer leave nothing to validate or to score on
_TOPOLOGY_FRAMES = 1500


def analyze(
    trajectory: Trajectory,
    lag: int | str = 1,
    *,
    objective: str = "auto",
    weights: Array | None = None,
    model: LearnedCometric | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Analysis:
    """Train Γ_θ, score it on held-out time, and find slow motions, states and the main path.

    Args:
        trajectory: from :func:`read`.
        lag: the step that Γ describes, in frames or as text such as ``"10ps"``.
        objective: ``"igm"`` learns from time steps, and ``"rmm"`` from added noise, with no
            kinetics. ``"auto"`` takes RMM only if the frames show no time order.
        weights: one for each frame of a biased run. They apply to free energies and populations;
            no timescale is then reported.
        model: a Γ_θ trained on this system, to use in place of training. It stays on its device.
        steps, seed, device, checkpoint, progress: as in :func:`pyg_diffgeo.learn.fit_igm`.
    """
    check_choice(objective, "objective", ("auto", "igm", "rmm"))
    pairs, molecule = _pairs(trajectory, lag), trajectory.molecule
    frames, weight = pairs.frames, _frame_weights(weights, len(pairs.frames))
    if not np.ptp(frames.take(spaced(len(frames), 200)).numpy(), axis=0).any():
        raise InputError("All frames are the same, so there is nothing to analyse.")
    reduction = _basis.reduce(pairs, molecule)
    if model is not None:
        objective = model.info["objective"]
    elif objective == "auto":
        objective = "igm" if reduction.ordered else "rmm"
    options: dict[str, Any] = {
        "steps": steps,
        "seed": seed,
        "device": device,
        "checkpoint": checkpoint,
        "progress": progress,
    }
    scores = None
    if objective == "rmm":
        model = model or fit_rmm(list(trajectory.runs), molecule=molecule, **options)
    elif model is None:
        known, test = pairs.split(_TEST_SHARE)
        info = describe_time(pairs.lag, trajectory.dt, molecule is not None)
        model = fit([Source.of(*known.split(_VALIDATION_SHARE), molecule, None)], info, **options)
        scores = _scores.held_out_scores(model, known, test, progress)
    timed = objective == "igm" and reduction.ordered
    features = _features.frame_features(model, frames, progress)
    projection = reduction.slow if timed else reduction.principal
    landscape, kinetics = _survey(
        model, frames, projection, features, pairs.lag if timed else 0, seed
    )
    dt = trajectory.dt
    features |= {
        "weight": weight,
        "free_energy": _free_energy(landscape, features["reduced"], weight),
    }
    times = kinetics["timescales_frames"] if kinetics and weights is None else []
    summary = {
        "findings": [],
        "warnings": [],
        "timescales_ps": [dt * time for time in times] if dt else [],
        "timescales_frames": times,
        "kinetics": kinetics if weights is None else None,
        "states": _states(landscape, features),
        "betti": _visited_topology(features["reduced"]),
        "scores": scores,
        "objective": "igm" if timed else "rmm" if objective == "rmm" else "igm, unordered",
        "weighted": weights is not None,
        "selection": trajectory.selection,
        "select": trajectory.select,
        "columns": list(trajectory.columns),
        "runs": [
            {"name": name, "frames": len(run)}
            for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        ],
        "atoms": len(molecule) if molecule else 0,
        "frames": len(frames),
        "dt_ps": dt,
        "lag_frames": pairs.lag,
        "lag_ps": dt and dt * pairs.lag,
        "units": model.info["units"],
        "seed": seed,
    }
    analysis = Analysis(model, features, summary, landscape)
    notes = [
        *trajectory.warnings,
        *_findings.cautions(summary, trajectory, pairs, reduction.ordered),
    ]
    summary["path_states"] = _main_states(summary["states"], features)
    try:
        analysis = replace(analysis, main_path=analysis.path(*summary["path_states"]))
    except InputError as error:
        notes.append(f"There is no path between the main states. {error}")
    summary |= {"findings": _findings.findings(analysis), "warnings": notes}
    return analysis


def train(
    trajectories: Sequence[Trajectory],
    lag: int | str = 1,
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    """One Γ_θ for several molecules, in the first's units; ``for_molecule`` takes it to others.

    Each molecule's steps are scaled to size 1, so the model learns the shape of Γ and not its
    size. The other arguments are those of :func:`analyze`.
    """
    if not trajectories or any(trajectory.molecule is None for trajectory in trajectories):
        raise InputError("trajectories must be a list of molecular trajectories from read().")
    every = [_pairs(trajectory, lag) for trajectory in trajectories]
    sources = [
        Source.of(*pairs.split(_TEST_SHARE), t.molecule, None)
        for pairs, t in zip(every, trajectories, strict=True)
    ]
    info = describe_time(every[0].lag, trajectories[0].dt, True)
    return fit(
        sources,
        info,
        steps=steps,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
    )


def _pairs(trajectory: Trajectory, lag: int | str) -> LaggedPairs:
    apart = _clock.lag_frames(lag, trajectory.dt)
    pairs = LaggedPairs.of(
        trajectory.runs, apart, trajectory.dt or 1.0, trajectory.molecule is not None
    )
    if len(pairs) < _LEAST_PAIRS:
        raise InputError(
            f"There are {len(pairs)} pairs of frames {apart} apart, and at least {_LEAST_PAIRS} "
            "are needed. Give longer runs or a shorter lag."
        )
    return pairs


def _frame_weights(weights: Array | None, frames: int) -> np.ndarray:
    values = (
        np.ones(frames) if weights is None else as_float(weights, "weights").cpu().double().numpy()
    )
    if values.shape != (frames,) or (values < 0).any() or not values.any():
        raise InputError(
            f"weights must be one number of at least 0 for each of the {frames} frames, but has "
            f"shape {list(values.shape)}. Take the exponential of log weights."
        )
    return values / values.sum()


def _survey(
    model: LearnedCometric,
    frames: Frames,
    projection: _basis.Projection,
    features: dict[str, np.ndarray],
    lag: int,
    seed: int,
) -> tuple[Landscape, dict[str, Any] | None]:
    """Slow coordinates and states, added to ``features``. With no lag, the main axis stands in."""
    reduced = projection.of_frames(frames)
    cells = _basis.Cells.of(reduced, frames, projection, model)
    basis, kinetics = cells.weights(reduced), None
    if lag:
        tried, found, converged = _kinetics.scan(basis, frames, lag)
    else:
        found = _kinetics.Processes(
            1, cells.centers[:, :1], np.zeros(1), np.full(1, np.nan), np.zeros(1), 0
        )
    mixing = _landscape.state_mixing(basis @ found.modes, found)
    if lag:
        kinetics = _describe_kinetics(basis, frames, tried, found, mixing, seed) | {
            "converged": converged
        }
    landscape = Landscape(
        projection, cells, found.modes, mixing, *_landscape.keep_sample(basis, frames, projection)
    )
    features |= landscape.place(reduced, basis)
    return landscape, kinetics


def _describe_kinetics(
    basis: sparse.csr_matrix,
    frames: Frames,
    tried: list[_kinetics.Processes],
    found: _kinetics.Processes,
    mixing: np.ndarray,
    seed: int,
) -> dict[str, Any]:
    def entry(processes: _kinetics.Processes) -> dict[str, Any]:
        known = np.isfinite(processes.timescales)
        return {
            "lag_frames": processes.lag,
            "timescales_frames": processes.timescales[known].tolist(),
            "intervals_frames": _kinetics.intervals(basis, frames, processes, seed)[known].tolist(),
            "transitions": processes.transitions.tolist(),
        }

    check = (
        _kinetics.chapman_kolmogorov(basis, frames, found, mixing)
        if np.isfinite(found.timescales[0])
        else None
    )
    return entry(found) | {
        "scan": [*map(entry, tried)],
        "chapman_kolmogorov": check,
        "excursions": found.excursions,
    }


def _free_energy(landscape: Landscape, reduced: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """At every frame, from its closest kept frame."""
    kept = reduced[landscape.sample_index]
    energy = landscape.free_energy(kept, reduced, weight)
    return (energy - energy.min())[cKDTree(kept).query(reduced)[1]].astype(np.float32)


def _states(landscape: Landscape, features: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    states, index = [], landscape.sample_index
    for state, share in enumerate(features["membership"][index].T):
        best = int(
            np.where(share >= 0.8 * share.max(), features["free_energy"][index], np.inf).argmin()
        )
        place = {name: int(features[name][index[best]]) for name in ("run", "frame")}
        states.append(
            {
                "population": float(features["weight"][features["state"] == state].sum()),
                "sample": best,
                **place,
            }
        )
    return states


def _main_states(states: list[dict[str, Any]], features: dict[str, np.ndarray]) -> list[int]:
    """The most populated state, and the most populated on the other side of the slowest motion."""
    side = [np.sign(share @ features["slow"][:, 0]) for share in features["membership"].T]
    order = sorted(range(len(states)), key=lambda state: -states[state]["population"])
    return [order[0], next((state for state in order if side[state] != side[order[0]]), order[1])]


def _visited_topology(reduced: np.ndarray) -> list[int] | None:
    """Betti numbers in the first reduced coordinates, if two samples of the frames agree."""
    rows = spaced(len(reduced), 2 * _TOPOLOGY_FRAMES)
    if len(np.unique(reduced[rows], axis=0)) < _TOPOLOGY_FRAMES // 3:
        return None
    a, b = (Geometry.from_points(reduced[rows[start::2], :3]).topology() for start in (0, 1))
    return list(a.betti) if a.stable and b.stable and a.betti == b.betti else None
