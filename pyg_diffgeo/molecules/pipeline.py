"""The whole job: from a trajectory to a Γ, slow motions, states, rates, paths and poses."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.estimator import Estimator, as_state_count
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.learn.fitting import fit
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.learn.training.defaults import describe_time
from pyg_diffgeo.molecules.analysis import arguments, prediction
from pyg_diffgeo.molecules.analysis import geometry as geometries
from pyg_diffgeo.molecules.analysis import surfaces as coordinates
from pyg_diffgeo.molecules.analysis.geometry import Learned
from pyg_diffgeo.molecules.analysis.inputs import Inputs
from pyg_diffgeo.molecules.analysis.result import Analysis, concluded
from pyg_diffgeo.molecules.projection import Projection
from pyg_diffgeo.molecules.records import Clock, Remarks, Settings, Study
from pyg_diffgeo.molecules.report import remarks
from pyg_diffgeo.molecules.reweighting.weights import Weights, reweighted
from pyg_diffgeo.series.spacing import spaced

_TOPOLOGY_FRAMES = 1500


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
        objective: ``"igm"`` learns from time steps, and ``"rmm"`` from added noise, with no
            kinetics. ``"auto"`` takes IGM if the frames are in time order. If not, a molecule
            gets the pretrained model unless ``steps`` is given, and anything else RMM.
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
    choice = geometries.Choice(geometry, objective, model, steps, checkpoint, weights is not None)
    count = None if states is None else as_state_count(states)
    named_weights = weights if isinstance(weights, Weights) else None
    if named_weights is not None:
        trajectory = reweighted(trajectory, named_weights)
    inputs = Inputs.of(trajectory, lag, weights, align, side_chains=side_chains)
    titles, named = coordinates.named(
        surfaces, trajectory.molecule, list(trajectory.columns), inputs.first_frame
    )
    ordered = inputs.is_ordered and not unordered
    measurable = ordered and weights is None
    arguments.check_calibration(calibration, trajectory, predicted=not measurable)

    # Measured kinetics need no training. They come first, so that a refusal precedes the training.
    with_gamma = geometry != "none"
    measured = None
    if measurable and objective != "rmm":
        axes = inputs.ordered_axes(with_gamma=with_gamma)
        measured = inputs.estimator(axes, inputs.pairs.lag, seed)
        if count is not None and with_gamma:
            measured.fit(count)
    options: dict[str, Any] = {"steps": steps, "seed": seed, "device": device}
    options |= {"checkpoint": checkpoint, "progress": progress}
    learned = geometries.learned(
        inputs.trajectory, inputs.pairs, ordered, inputs.loose, choice, options
    )

    clock = None
    evidence = "Γ"
    stepped = ordered and learned.objective == "igm"
    short_lag_model = None
    if not measurable and objective != "rmm":
        short_lag_model = _short_lag_model(learned, inputs, ordered)
    if short_lag_model is not None:
        projection, estimator, clock = _predicted(
            inputs, short_lag_model, learned, calibration, seed, progress
        )
    elif calibration is not None:
        raise InputError("There is no Γ from time steps to calibrate. Give one with --geometry.")
    else:
        if not stepped:
            axes = inputs.unordered_axes(with_gamma=with_gamma)
            estimator = inputs.estimator(axes, 0, seed)
        elif measured is None:
            axes = inputs.ordered_axes(with_gamma=with_gamma)
            estimator = inputs.estimator(axes, inputs.pairs.lag, seed)
        else:
            estimator = measured
        projection, evidence = axes.projection, axes.evidence

    frames = inputs.pairs.frames
    mobility = None
    if learned.model is not None:
        mobility = frame_features(
            learned.model, frames, progress, projection.anchor, exact_mobility
        )
    features = mobility.arrays() if mobility else {}
    ligands, pose = inputs.ligands(timed=measurable)
    if ligands:
        features["pose"] = pose
    for name, function in named.items():
        values = frames.map(function, np.arange(len(frames)))
        features[coordinates.STORED + name] = values.astype(np.float32)

    settings = Settings(
        objective=learned.objective if ordered or learned.objective != "igm" else "igm, unordered",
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
        units=learned.model.info["units"] if learned.model else None,
        seed=seed,
        surfaces=arguments.existing_surfaces(titles, estimator.processes.eigenvectors.shape[1]),
    )
    study = Study(
        settings=settings,
        reference=inputs.reference(projection, estimator.ensemble),
        estimator=estimator,
        ligands=ligands,
        remarks=Remarks([], []),
        clock=clock,
        evidence=evidence,
        umbrella=named_weights.umbrella if named_weights else None,
        scores=learned.scores,
        betti=_visited_topology(estimator.ensemble.reduced) if learned.model else None,
    )
    doubts = remarks.order_warnings(
        study, inputs.trajectory, inputs.pairs, ordered, learned.trained
    )
    doubts += remarks.model_warnings(study, learned.model, len(inputs.pairs), learned.trained)
    notes = Remarks(remarks.findings(study, mobility), [*inputs.warnings, *doubts])
    run, frame = trajectory.window.numbers([*map(len, trajectory.runs)])
    listed = {name: inputs.runs.as_listed(values) for name, values in features.items()}
    listed = {"run": run, "frame": frame} | listed
    return concluded(replace(study, remarks=notes), learned.model, listed, count)


def _short_lag_model(learned: Learned, inputs: Inputs, ordered: bool) -> LearnedCometric | None:
    """The Γ that predicts kinetics, if there is one and the frames are enough."""
    frames = len(inputs.runs) if inputs.weight is None else effective_frames(inputs.weight)
    if learned.model is None or frames < arguments.LEAST_EFFECTIVE_FRAMES:
        return None
    molecule = inputs.trajectory.molecule
    own_steps = learned.trained and learned.objective == "igm"
    if own_steps and (not ordered or remarks.measures_spread(inputs.trajectory, inputs.pairs)):
        return prediction.shipped(learned.model, molecule) if molecule else None
    return prediction.clock(learned.model, molecule, learned.trained)


def _predicted(
    inputs: Inputs,
    model: LearnedCometric,
    learned: Learned,
    calibration: Trajectory | None,
    seed: int,
    progress: bool,
) -> tuple[Projection, Estimator, Clock]:
    projection, ensemble = prediction.predicted_ensemble(
        inputs.tica, model, inputs.runs, inputs.weight, inputs.sample_size, progress
    )
    estimator = Estimator.of(replace(ensemble, windows=inputs.windows), 1.0, seed)
    factor = None
    if calibration is not None:
        estimator, factor = prediction.calibrated(estimator, projection, calibration)
    if model is learned.model and learned.trained:
        source = "the Γ of the run's own steps"
    elif is_untuned(model):
        source = "the pretrained Γ"
    else:
        source = "the given model's Γ"
    unit = "ps" if model.info["dt"] or calibration else "frames"
    return projection, estimator, Clock(source, unit, factor)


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

    ``for_molecule`` takes it to the others. The other arguments are those of ``analyze``.
    """
    if not trajectories or any(trajectory.molecule is None for trajectory in trajectories):
        raise InputError("trajectories must be a list of molecular trajectories from read().")
    every = [arguments.lagged_pairs(trajectory, lag) for trajectory in trajectories]
    sources = [
        Source.of(*pairs.split(geometries.TEST_SHARE), trajectory.molecule, None)
        for pairs, trajectory in zip(every, trajectories, strict=True)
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


def _visited_topology(reduced: np.ndarray) -> list[int] | None:
    """Betti numbers in the first reduced coordinates, if two samples of the frames agree."""
    rows = spaced(len(reduced), 2 * _TOPOLOGY_FRAMES)
    if len(np.unique(reduced[rows], axis=0)) < _TOPOLOGY_FRAMES // 3:
        return None
    with warnings.catch_warnings(record=True) as doubts:  # their remedies are not for a trajectory
        warnings.simplefilter("always", DiffGeoWarning)
        a, b = (Geometry.from_points(reduced[rows[start::2], :3]).topology() for start in (0, 1))
    sure = a.stable and b.stable and all(each.category is not DiffGeoWarning for each in doubts)
    return list(a.betti) if sure and a.betti == b.betti else None
