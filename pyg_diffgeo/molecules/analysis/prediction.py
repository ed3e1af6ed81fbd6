"""For frames with no usable time order: the Γ that sets their clock, and their slow axes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics import generator
from pyg_diffgeo.kinetics.basis import SMOOTH, Microstates, most_axes, sample_weights, stratified
from pyg_diffgeo.kinetics.dynamics import Diffusion
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.estimator import Estimator
from pyg_diffgeo.learn.model import LearnedCometric, pretrained
from pyg_diffgeo.metric import pushforward
from pyg_diffgeo.molecules.projection import Projection, TicaFit
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.runs import Runs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.descriptors import LEVER
from pyg_diffgeo.structure.molecule import Molecule

SHORT_PS, _STILL_SHORT_PS = 1.0, 5.0  # at a longer lag Γ measures spread, and not diffusion
_MEAN_ATOMS, _LOCAL_ATOMS = 10_000, 100_000  # in all the frames of a mean Γ, and of local ones
_LEAST_MEAN, _LEAST_LOCAL, _MOST_LOCAL, _TABLE_ROWS = 16, 600, 6000, 20_000
_FOLDS, _FOLD_FRAMES, _LEAST_RESIDUES = 4, 5000, 6
_HALF_TURN = 0.6 * np.pi  # a length's range stays well short of a circle, so its ends never meet
_TABLE_AXES = 64
_CHUNK_ENTRIES = 2**15


def clock(model: LearnedCometric, molecule: Molecule | None, own: bool) -> LearnedCometric | None:
    """A Γ at a short lag: the model's if it has one, and else for a molecule the pretrained one.

    A model that is the analysis's ``own`` was tuned at one lag alone.
    """
    info, stepped = model.info, model.info["objective"] == "igm"
    if molecule is None:
        return model if stepped else None
    if stepped and info["dt"] and info["lag"] * info["dt"] <= _STILL_SHORT_PS:
        return model
    if stepped and info["dt"] and model.lag_ps is not None and not own:
        return model.for_molecule(molecule, SHORT_PS)
    return shipped(model, molecule)


def shipped(model: LearnedCometric, molecule: Molecule) -> LearnedCometric:
    """The pretrained Γ at a short lag, on the device of ``model``."""
    return pretrained().to(model.rate.device).for_molecule(molecule, SHORT_PS)


def _gamma_of(
    model: LearnedCometric,
    function: Callable[[Tensor], Tensor],
    frames: Frames,
    rows: np.ndarray,
    progress: bool = False,
) -> np.ndarray:
    """Γ of a function's values at these frames, ``[rows, F, F]``."""
    parts = np.array_split(
        rows, min(1 + len(rows) * int(np.prod(frames.shape)) // _CHUNK_ENTRIES, len(rows))
    )
    with progress_bar("Diffusion", len(rows), progress) as advance:
        found = []
        for part in parts:
            found.append(pushforward(model, function, frames.take(part)).detach().numpy())
            advance(len(part))
    return np.concatenate(found)


def _axes(
    unfitted: Projection,
    principal: np.ndarray,
    model: LearnedCometric,
    frames: Frames,
    weight: np.ndarray,
) -> tuple[Projection, np.ndarray | None]:
    """The projection on the slow axes, and for a molecule the energy of unseen frames."""
    most = most_axes(len(frames))
    if model.molecule is None:
        rows = spaced(len(frames), _TABLE_ROWS)
        x = frames.take(rows).flatten(1).numpy()
        wide = principal if x.shape[1] > _TABLE_AXES else np.diag(1 / x.std(0).clip(min=1e-300))
        gamma = _gamma_of(
            model, replace(unfitted, axes=wide), frames, rows[spaced(len(rows), 1000)]
        )
        slow = generator.linear_axes(x @ wide, weight[rows], gamma.mean(0), most)
        return replace(unfitted, axes=wide @ slow), None
    angular = replace(
        unfitted,
        folds=_folds(unfitted, model.molecule, frames.take(spaced(len(frames), _FOLD_FRAMES))),
    )
    rows = spaced(len(frames), max(_MEAN_ATOMS // len(model.molecule), _LEAST_MEAN))
    gamma = _gamma_of(model, angular.angles, frames, rows).mean(0)
    found = generator.angular_axes(
        lambda some: frames.map(angular.angles, some), weight, gamma, most
    )
    return replace(angular, mean=LEVER * found.mean, axes=found.matrix / LEVER), found.unseen


def _folds(unfitted: Projection, molecule: Molecule, x: Tensor) -> np.ndarray:
    """The main directions of distances and contacts. Torsions alone describe a short peptide."""
    lengths = unfitted.descriptors.lengths(x)
    long = len(set(molecule.residue_ids)) >= _LEAST_RESIDUES
    if len(unfitted.torsions) and not len(unfitted.contacts) and not long:
        return np.zeros((lengths.shape[1] + 1, 0))
    main = torch.linalg.eigh(torch.atleast_2d(lengths.T.cov())).eigenvectors[:, -_FOLDS:]
    low, high = (lengths @ main).aminmax(dim=0)
    scale = 2 * _HALF_TURN / (high - low).clamp(min=1e-6)
    return torch.cat([main * scale, -(scale * (low + high) / 2)[None]]).numpy()


def predicted_ensemble(
    tica: TicaFit,
    model: LearnedCometric,
    runs: Runs,
    weight: np.ndarray | None,
    sample_size: int,
    progress: bool,
) -> tuple[Projection, Ensemble]:
    """The axes that are slow under a short-lag Γ, and the frames on them with that Γ."""
    frames = tica.frames
    weights = runs.usable * (1.0 if weight is None else weight)
    projection, unseen = _axes(
        tica.projection, tica.reduction.principal, model, frames, weights / weights.sum()
    )
    reduced = projection.of_frames(frames)
    microstates = Microstates.of(reduced, partial(_gamma_of, model, projection, frames))
    count = _TABLE_ROWS
    if model.molecule is None:
        microstates = replace(microstates, spread=SMOOTH)
    else:
        count = int(np.clip(_LOCAL_ATOMS // len(model.molecule), _LEAST_LOCAL, _MOST_LOCAL))
    ensemble = Ensemble.of(runs, reduced, microstates, 0, weight, sample_size)
    rows = stratified(ensemble.microstate, count)
    gamma = _gamma_of(model, projection, frames, rows, progress)
    if unseen is None:
        unseen = generator.bridges(microstates, gamma.mean(0), ensemble.weight)
    shares = sample_weights(ensemble.microstate, ensemble.weight, rows)
    diffusion = Diffusion(rows, shares, gamma, unseen)
    return projection, replace(ensemble, linear=model.molecule is not None, diffusion=diffusion)


def calibrated(
    estimator: Estimator, projection: Projection, unbiased: Trajectory
) -> tuple[Estimator, float]:
    """With Γ scaled so that the predicted times are those of some unbiased runs; and the factor."""
    ensemble, processes = estimator.ensemble, estimator.processes
    assert ensemble.diffusion is not None
    assert processes.implied is not None
    assert unbiased.dt is not None
    frames = Frames(unbiased.runs)
    slow = ensemble.functions.values(projection.of_frames(frames)) @ processes.eigenvectors
    run = frames.run_of(np.arange(len(frames)))
    factor = generator.calibration(processes.implied.timescales, slow, run, unbiased.dt)
    faster = replace(ensemble, diffusion=ensemble.diffusion.faster(factor))
    return Estimator.of(faster, estimator.dt, estimator.seed), factor
