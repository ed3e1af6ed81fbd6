"""The whole job: from a trajectory to a trained Γ, slow motions, states and a path."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyg_diffgeo._inputs import Array, as_device, as_float, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.cells import Cells
from pyg_diffgeo.kinetics.survey import survey
from pyg_diffgeo.learn import LearnedCometric, fit_rmm
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.learn.fit import LEARNING_RATE, describe_time, fit
from pyg_diffgeo.learn.limits import beyond_range
from pyg_diffgeo.learn.scores import held_out_scores
from pyg_diffgeo.learn.source import Source
from pyg_diffgeo.metric import pushforward
from pyg_diffgeo.molecules import _geometry, _summary
from pyg_diffgeo.molecules._projection import Atlas, projections
from pyg_diffgeo.molecules._results import Results
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.series import clock
from pyg_diffgeo.series.frames import spaced
from pyg_diffgeo.series.pairs import LaggedPairs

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
    geometry: PathLike = "auto",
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
        geometry: where Γ_θ comes from if no ``model`` is given. ``"auto"`` tunes the pretrained
            model on a molecule's steps, and trains a new one for a table or by RMM.
            ``"pretrained"`` trains nothing, and neither does the folder of a saved model.
        steps, seed, device, checkpoint, progress: as in :func:`pyg_diffgeo.learn.fit_igm`.
    """
    check_choice(objective, "objective", ("auto", "igm", "rmm"))
    pairs, molecule = _pairs(trajectory, lag), trajectory.molecule
    frames, weight = pairs.frames, _frame_weights(weights, len(pairs.frames))
    if not np.ptp(frames.take(spaced(len(frames), 200)).numpy(), axis=0).any():
        raise InputError("All frames are the same, so there is nothing to analyse.")
    slow, reduction = projections(pairs, molecule)
    if geometry != "auto":
        if model is not None or objective != "auto" or steps is not None:
            raise InputError(
                f"The geometry {str(geometry)!r} is not trained, so it takes no steps, objective "
                "or model. Leave those out, or use the geometry 'auto'."
            )
        model = _geometry.ready(geometry, trajectory, pairs.lag, reduction.ordered).to(
            as_device(device)
        )
    if model is not None:
        objective = model.info["objective"]
    elif objective == "auto":
        objective = "igm" if reduction.ordered else "rmm"
    options: dict[str, Any] = {"steps": steps, "seed": seed, "device": device}
    options |= {"checkpoint": checkpoint, "progress": progress}
    scores, trained = None, model is None
    if objective == "rmm":
        model = model or fit_rmm(list(trajectory.runs), molecule=molecule, **options)
    elif model is None:
        known, test = pairs.split(_TEST_SHARE)
        model = tuned(trajectory, known, **options)
        scores = held_out_scores(model, known, test, progress)
    timed = objective == "igm" and reduction.ordered
    if geometry != "auto" and timed and _geometry.describes(model, trajectory, pairs.lag):
        scores = held_out_scores(model, *pairs.split(_TEST_SHARE), progress)
    features = frame_features(model, frames, progress)
    projection = slow if timed else replace(slow, axes=reduction.principal)
    reduced = projection.of_frames(frames)
    cells = Cells.of(
        reduced, lambda rows: pushforward(model, projection, frames.take(rows)).numpy()
    )
    found = survey(reduced, cells, frames, weight, pairs.lag if timed else 0, seed)
    aligned = projection.aligned(frames.take(found.landscape.sample_index))
    sample = (aligned.float() if molecule else aligned).numpy()
    given = trajectory, pairs, reduction.ordered, objective, weight, weights is not None, seed
    results = Results(*given, trained, scores, features, found, _visited_topology(reduced))
    return _conclude(
        model, results, Atlas(**vars(found.landscape), projection=projection, sample=sample)
    )


def tuned(trajectory: Trajectory, pairs: LaggedPairs, **options: Any) -> LearnedCometric:
    """Γ_θ by IGM on these of the trajectory's pairs."""
    source = Source.of(*pairs.split(_VALIDATION_SHARE), trajectory.molecule, None)
    return fit([source], describe_time(pairs.lag, trajectory.dt, pairs.rigid), **options)


def _conclude(model: LearnedCometric, found: Results, kept: Atlas) -> Analysis:
    """Add the main path and each state's motion, which an analysis finds from what it keeps."""
    units = model.info["units"]
    if model.info.get("pretrained") == "untuned":
        found = replace(found, notes=(*beyond_range(model.molecule, model.info["dt"]),))
    draft = Analysis(model, _summary.features(found), _summary.summary(found, units), kept)
    try:
        found = replace(found, path=draft.path(*found.survey.ends))
    except InputError as error:
        note = f"There is no path between the main states. {error}"
        found = replace(found, notes=(*found.notes, note))
    for state in range(len(found.survey.states) if model.molecule else 0):
        draft.motion(state)
    return replace(draft, summary=_summary.summary(found, units), main_path=found.path)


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
    """One Γ_θ for several molecules, tuned from the pretrained one, at the first's lag.

    ``for_molecule`` takes it to the others. The other arguments are those of :func:`analyze`.
    """
    if not trajectories or any(trajectory.molecule is None for trajectory in trajectories):
        raise InputError("trajectories must be a list of molecular trajectories from read().")
    every = [_pairs(trajectory, lag) for trajectory in trajectories]
    both = zip(every, trajectories, strict=True)
    sources = [Source.of(*pairs.split(_TEST_SHARE), t.molecule, None) for pairs, t in both]
    info = describe_time(every[0].lag, trajectories[0].dt, True)
    return fit(sources, info, None, steps, LEARNING_RATE, seed, device, checkpoint, progress)


def _pairs(trajectory: Trajectory, lag: int | str) -> LaggedPairs:
    apart = clock.lag_frames(lag, trajectory.dt)
    pairs = LaggedPairs.of(
        trajectory.runs, apart, trajectory.dt or 1.0, trajectory.molecule is not None
    )
    if len(pairs.frames) == 1 and trajectory.molecule is not None:
        raise InputError(
            "This is one frame, and an analysis needs a trajectory. To predict how one structure "
            "moves, run `pyg-diffgeo flex FILE --out DIR` (pdg.molecules.flexibility in Python)."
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


def _visited_topology(reduced: np.ndarray) -> list[int] | None:
    """Betti numbers in the first reduced coordinates, if two samples of the frames agree."""
    rows = spaced(len(reduced), 2 * _TOPOLOGY_FRAMES)
    if len(np.unique(reduced[rows], axis=0)) < _TOPOLOGY_FRAMES // 3:
        return None
    a, b = (Geometry.from_points(reduced[rows[start::2], :3]).topology() for start in (0, 1))
    return list(a.betti) if a.stable and b.stable and a.betti == b.betti else None
