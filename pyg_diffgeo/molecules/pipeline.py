"""``analyze``, which joins all the stages of a trajectory's analysis, and ``train``.

An analysis prepares the frames, chooses the learned cometric Γ_θ, estimates or predicts the
kinetics, and computes features for each frame. That gives a ``Study``, which is then divided into
metastable states. The stages are in ``analysis/``.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.cloud.patches import unfused
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.estimator import Estimator, as_state_count
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import FrameFeatures, frame_features
from pyg_diffgeo.learn.fitting import fit
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.learn.training.defaults import describe_time
from pyg_diffgeo.molecules.analysis import arguments, prediction
from pyg_diffgeo.molecules.analysis.geometry import (
    TEST_SHARE,
    ChosenModel,
    ModelChoice,
    choose_model,
)
from pyg_diffgeo.molecules.analysis.inputs import Inputs
from pyg_diffgeo.molecules.analysis.result import Analysis, analysis_from_study
from pyg_diffgeo.molecules.analysis.surfaces import FEATURE_PREFIX, Coordinate, parse_surfaces
from pyg_diffgeo.molecules.projection import Projection
from pyg_diffgeo.molecules.records import Clock, Remarks, Settings, Study
from pyg_diffgeo.molecules.report import remarks
from pyg_diffgeo.molecules.reweighting.weights import Weights, reweighted
from pyg_diffgeo.series.spacing import spaced

_TOPOLOGY_FRAMES = 1500  # in each of the two samples whose Betti numbers must agree
_MIN_DISTINCT_FRAMES = 500  # with fewer, no topology is claimed
_TOPOLOGY_AXES = 3


@dataclass(frozen=True, eq=False)
class _Kinetics:
    """A kinetic estimator and its axes. ``evidence`` and ``clock`` are as in ``Study``."""

    projection: Projection
    estimator: Estimator
    evidence: str
    clock: Clock | None = None


def analyze(
    trajectory: Trajectory,
    lag: int | str = 1,
    *,
    objective: str = "auto",
    weights: Array | Weights | None = None,
    model: LearnedCometric | None = None,
    geometry: PathLike = "auto",
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
    states: int | None = None,
    align: str | None = None,
    side_chains: bool = False,
    surfaces: Sequence[str] = (),
    unordered: bool = False,
    calibration: Trajectory | None = None,
    exact_mobility: bool | None = None,
) -> Analysis:
    """Find slow motions, states, rates, paths and ligand poses, and the Γ_θ that measures them.

    Kinetics are measured if the frames are in time order and have no weights. Otherwise they are
    predicted, from the density of the frames and a Γ at a short lag. The order of the runs changes
    nothing.

    Args:
        trajectory: from ``read``.
        lag: the step that Γ describes, and the shortest lag of the kinetics. It is in frames, or
            text such as ``"10ps"``.
        objective: ``"igm"`` (intrinsic geometry matching) learns from time steps, and ``"rmm"``
            (Riemannian metric matching) from added noise, with no kinetics. ``"auto"`` takes IGM if
            the frames are in time order. If not, a molecule gets the pretrained model unless
            ``steps`` is given, and anything else RMM.
        weights: those of a biased run, from ``read_weights``. An array will also do, with a
            weight for each frame that was read or for each frame of the files.
        model: a Γ_θ trained on this system, to use in place of training. It stays on its device.
        geometry: where Γ_θ comes from if no ``model`` is given. ``"tune"`` tunes the pretrained
            model on a molecule's steps, and trains a new one for a table or by RMM. ``"auto"``
            takes the pretrained model as it is, unless a quick held-out check finds it poor. It
            does as ``"tune"`` where that model cannot serve, for a biased run, and if ``steps``,
            ``objective`` or ``checkpoint`` is given.
            ``"pretrained"`` trains nothing, and neither does the folder of a saved model.
            ``"none"`` uses no network, and gives no mobilities.
        steps, seed, device, checkpoint, progress: as in ``pyg_diffgeo.learn.fit_igm``.
        states: their number; by default as many as have barriers between them, which may be one.
        align: the atoms to superpose on, in MDAnalysis syntax; by default all but ligands.
        side_chains: seek slow motions in the side chains' torsions too.
        surfaces: coordinates for free energies, such as ``["Ala2 phi, Ala2 psi"]``.
            ``Analysis.surface`` lists the names.
        unordered: ignore the order of the frames, as for one temperature of a replica exchange.
        calibration: a few short unbiased runs, which set the speed of predicted kinetics.
        exact_mobility: factor Γ_θ at every frame, or else fit a molecule's mobilities to a sample,
            with an error that the findings give. By default only long trajectories are fitted.
    """
    choice = ModelChoice(
        geometry, objective, model, steps, checkpoint, weighted=weights is not None
    )
    state_count = None if states is None else as_state_count(states)
    named_weights = weights if isinstance(weights, Weights) else None
    if named_weights is not None:
        trajectory = reweighted(trajectory, named_weights)
    inputs = Inputs.of(trajectory, lag, weights, align, side_chains=side_chains)
    surface_titles, coordinates = parse_surfaces(
        surfaces, trajectory.molecule, list(trajectory.columns), inputs.first_frame
    )
    ordered = inputs.is_ordered and not unordered
    measurable = ordered and weights is None
    arguments.check_calibration(calibration, trajectory, predicted=not measurable)

    # Measured kinetics need no training. They come first, so that a refusal precedes the training.
    with_gamma = geometry != "none"
    measured = None
    if measurable and objective != "rmm":
        measured = _from_time_steps(inputs, seed, with_gamma=with_gamma)
        if state_count is not None and with_gamma:
            measured.estimator.fit(state_count)
    fit_options: dict[str, Any] = {
        "steps": steps,
        "seed": seed,
        "device": device,
        "checkpoint": checkpoint,
        "progress": progress,
    }
    chosen = choose_model(
        inputs.trajectory,
        inputs.pairs,
        choice,
        fit_options,
        ordered=ordered,
        free_ligands=inputs.free_ligands,
    )

    short_lag_model = None
    if not measurable and objective != "rmm":
        short_lag_model = _short_lag_model(chosen, inputs, ordered=ordered)
    if short_lag_model is not None:
        kinetics = _predicted(inputs, short_lag_model, chosen, calibration, seed, progress)
    elif calibration is not None:
        raise InputError("There is no Γ from time steps to calibrate. Give one with --geometry.")
    elif ordered and chosen.objective == "igm":
        kinetics = measured or _from_time_steps(inputs, seed, with_gamma=with_gamma)
    else:
        kinetics = _from_density(inputs, seed, with_gamma=with_gamma)
    estimator = kinetics.estimator

    mobility = None
    if chosen.model is not None:
        mobility = frame_features(
            chosen.model, inputs.pairs.frames, progress, kinetics.projection.anchor, exact_mobility
        )
    features = mobility.arrays() if mobility else {}
    ligands, pose = inputs.ligands(timed=measurable)
    if ligands:
        features["pose"] = pose
    features |= _coordinate_features(inputs, coordinates)

    slow_count = estimator.processes.eigenvectors.shape[1]
    settings = Settings(
        objective=chosen.objective if ordered or chosen.objective != "igm" else "igm, unordered",
        weighted=weights is not None,
        weights=named_weights.source if named_weights else None,
        selection=trajectory.selection,
        select=trajectory.select,
        align=align,
        columns=list(trajectory.columns),
        run_names=list(trajectory.names),
        window=trajectory.window,
        dt=trajectory.dt,
        lag=inputs.pairs.lag,
        units=chosen.model.info["units"] if chosen.model else None,
        seed=seed,
        surfaces=arguments.existing_surfaces(surface_titles, slow_count),
    )
    study = Study(
        settings=settings,
        reference=inputs.reference(kinetics.projection, estimator.ensemble),
        estimator=estimator,
        ligands=ligands,
        remarks=Remarks([], []),
        clock=kinetics.clock,
        evidence=kinetics.evidence,
        umbrella=named_weights.umbrella if named_weights else None,
        scores=chosen.scores,
        betti=_visited_topology(estimator.ensemble.reduced) if chosen.model else None,
    )
    study = replace(study, remarks=_remarks(study, inputs, chosen, mobility, ordered=ordered))

    run, frame = trajectory.window.numbers([*map(len, trajectory.runs)])
    in_listed_order = {name: inputs.runs.as_listed(values) for name, values in features.items()}
    features = {"run": run, "frame": frame} | in_listed_order
    return analysis_from_study(study, chosen.model, features, state_count)


def _from_time_steps(inputs: Inputs, seed: int, *, with_gamma: bool) -> _Kinetics:
    """Kinetics that are measured on the lagged pairs of frames."""
    axes = inputs.ordered_axes(with_gamma=with_gamma)
    return _Kinetics(axes.projection, inputs.estimator(axes, inputs.pairs.lag, seed), axes.evidence)


def _from_density(inputs: Inputs, seed: int, *, with_gamma: bool) -> _Kinetics:
    """Axes and an estimator with no dynamics, from the density of the frames alone."""
    axes = inputs.unordered_axes(with_gamma=with_gamma)
    return _Kinetics(axes.projection, inputs.estimator(axes, lag=0, seed=seed), axes.evidence)


def _short_lag_model(
    chosen: ChosenModel, inputs: Inputs, *, ordered: bool
) -> LearnedCometric | None:
    """The Γ that predicts kinetics, if there is one and there are enough frames."""
    frames = len(inputs.runs) if inputs.weight is None else effective_frames(inputs.weight)
    if chosen.model is None or frames < arguments.LEAST_EFFECTIVE_FRAMES:
        return None
    molecule = inputs.trajectory.molecule
    from_own_steps = chosen.trained and chosen.objective == "igm"
    if from_own_steps and (not ordered or remarks.measures_spread(inputs.trajectory, inputs.pairs)):
        # Those steps were no diffusion, so the model that was trained on them cannot serve.
        if not molecule:
            return None
        return prediction.pretrained_at_short_lag(molecule, chosen.model.rate.device)
    return prediction.at_short_lag(chosen.model, molecule, tuned_here=chosen.trained)


def _predicted(
    inputs: Inputs,
    model: LearnedCometric,
    chosen: ChosenModel,
    calibration: Trajectory | None,
    seed: int,
    progress: bool,
) -> _Kinetics:
    """Kinetics that are predicted from the density of the frames and a short-lag ``model``."""
    projection, ensemble = prediction.predicted_ensemble(
        inputs.tica, model, inputs.runs, inputs.weight, inputs.sample_size, progress
    )
    estimator = Estimator.of(replace(ensemble, windows=inputs.windows), 1.0, seed)
    factor = None
    if calibration is not None:
        estimator, factor = prediction.calibrated(estimator, projection, calibration)
    if model is chosen.model and chosen.trained:
        source = "the Γ of the run's own steps"
    elif is_untuned(model):
        source = "the pretrained Γ"
    else:
        source = "the given model's Γ"
    unit = "ps" if model.info["dt"] or calibration else "frames"
    return _Kinetics(projection, estimator, evidence="Γ", clock=Clock(source, unit, factor))


def _coordinate_features(
    inputs: Inputs, coordinates: dict[str, Coordinate]
) -> dict[str, np.ndarray]:
    """The value of each named coordinate at every frame."""
    frames = inputs.pairs.frames
    rows = np.arange(len(frames))
    return {
        FEATURE_PREFIX + name: frames.map(function, rows).astype(np.float32)
        for name, function in coordinates.items()
    }


def _remarks(
    study: Study,
    inputs: Inputs,
    chosen: ChosenModel,
    mobility: FrameFeatures | None,
    *,
    ordered: bool,
) -> Remarks:
    """The findings and warnings that do not depend on the states."""
    order_warnings = remarks.order_warnings(
        study, inputs.trajectory, inputs.pairs, ordered=ordered, trained=chosen.trained
    )
    model_warnings = remarks.model_warnings(
        study, chosen.model, len(inputs.pairs), trained=chosen.trained
    )
    return Remarks(
        findings=remarks.findings(study, mobility),
        warnings=[*inputs.warnings, *order_warnings, *model_warnings],
    )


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
    """Train one Γ_θ on several molecules, starting from the pretrained model.

    The model records the first trajectory's molecule and lag, and its ``for_molecule`` takes it to
    the others. The other arguments are those of ``analyze``.
    """
    if not trajectories or any(trajectory.molecule is None for trajectory in trajectories):
        raise InputError("trajectories must be a list of molecular trajectories from read().")
    all_pairs = [arguments.lagged_pairs(trajectory, lag) for trajectory in trajectories]
    sources = [
        Source.of(*pairs.split(TEST_SHARE), trajectory.molecule, None)
        for pairs, trajectory in zip(all_pairs, trajectories, strict=True)
    ]
    info = describe_time(all_pairs[0].lag, trajectories[0].dt, molecular=True)
    return fit(
        sources,
        info,
        steps=steps,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
    )


def _visited_topology(reduced: np.ndarray) -> list[int] | None:
    """The Betti numbers in the first reduced coordinates, if two samples of the frames agree."""
    rows = spaced(len(reduced), 2 * _TOPOLOGY_FRAMES)
    if len(np.unique(reduced[rows], axis=0)) < _MIN_DISTINCT_FRAMES:
        return None
    points = reduced[rows, :_TOPOLOGY_AXES]
    # The warnings of a cloud are not passed on: their remedies are not for a trajectory.
    with unfused(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DiffGeoWarning)
        even, odd = (Geometry.from_points(points[start::2].copy()).topology() for start in (0, 1))
    warned = any(warning.category is DiffGeoWarning for warning in caught)
    if warned or not even.stable or not odd.stable or even.betti != odd.betti:
        return None
    return list(even.betti)
