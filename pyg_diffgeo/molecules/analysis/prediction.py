"""Predicts kinetics for frames that are biased or have no time order.

The dynamics are taken to be a diffusion whose equilibrium density is that of the frames, and whose
diffusion tensor is a Γ at a short lag. This module chooses that Γ, finds the axes that are slow
under it, and calibrates its speed on unbiased runs.
"""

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

# At a long lag Γ measures spread, and not diffusion.
SHORT_PS = 1.0  # the lag that is used where it can be chosen
_MAX_SHORT_PS = 5.0  # the longest lag at which a given model still serves

# A molecule's mean Γ is averaged over frames with so many atoms in all.
_MEAN_GAMMA_ATOMS = 10_000
_MIN_MEAN_GAMMA_FRAMES = 16
# Its local Γ is evaluated at frames with so many atoms in all.
_LOCAL_GAMMA_ATOMS = 100_000
_MIN_LOCAL_GAMMA_FRAMES = 600
_MAX_LOCAL_GAMMA_FRAMES = 6000

_TABLE_ROWS = 20_000  # that give a table's axes, and its local Γ
_TABLE_MEAN_GAMMA_ROWS = 1000
_TABLE_AXES = 64  # a wider table is first reduced to its principal axes

_FOLDS = 4  # principal components of the distances and contacts that become angles
_FOLD_FRAMES = 5000  # from which they are found
_MIN_FOLDING_RESIDUES = 6  # torsions alone describe a shorter peptide
_HALF_TURN = 0.6 * np.pi  # a length's range stays well short of a circle, so its ends never meet
_CHUNK_ENTRIES = 2**15


def at_short_lag(
    model: LearnedCometric, molecule: Molecule | None, *, tuned_here: bool
) -> LearnedCometric | None:
    """A Γ at a short lag: the model's if it has one, and else for a molecule the pretrained one.

    A model that was ``tuned_here`` knows one lag alone, so it cannot be set to a shorter one.
    """
    info = model.info
    from_time_steps = info["objective"] == "igm"
    if molecule is None:
        return model if from_time_steps else None
    if from_time_steps and info["dt"]:
        if info["lag"] * info["dt"] <= _MAX_SHORT_PS:
            return model
        if model.lag_ps is not None and not tuned_here:
            return model.for_molecule(molecule, SHORT_PS)
    return pretrained_at_short_lag(molecule, model.rate.device)


def pretrained_at_short_lag(molecule: Molecule, device: torch.device) -> LearnedCometric:
    return pretrained().to(device).for_molecule(molecule, SHORT_PS)


def predicted_ensemble(
    tica: TicaFit,
    model: LearnedCometric,
    runs: Runs,
    weight: np.ndarray | None,
    sample_size: int,
    progress: bool,
) -> tuple[Projection, Ensemble]:
    """The axes that are slow under a short-lag Γ, and the frames on them with their local Γ."""
    frames = tica.frames
    weights = runs.usable * (1.0 if weight is None else weight)
    weights = weights / weights.sum()
    if model.molecule is None:
        projection = _table_axes(tica, model, weights)
        unseen_energy = None
    else:
        projection, unseen_energy = _molecule_axes(tica, model, model.molecule, weights)
    reduced = projection.of_frames(frames)
    microstates = Microstates.of(reduced, partial(_gamma_of, model, projection, frames))
    if model.molecule is None:
        microstates = replace(microstates, spread=SMOOTH)
        count = _TABLE_ROWS
    else:
        affordable = _LOCAL_GAMMA_ATOMS // len(model.molecule)
        count = int(np.clip(affordable, _MIN_LOCAL_GAMMA_FRAMES, _MAX_LOCAL_GAMMA_FRAMES))
    ensemble = Ensemble.of(runs, reduced, microstates, 0, weight, sample_size)
    rows = stratified(ensemble.microstate, count)
    gamma = _gamma_of(model, projection, frames, rows, progress)
    if unseen_energy is None:
        unseen_energy = generator.bridges(microstates, gamma.mean(0), ensemble.weight)
    shares = sample_weights(ensemble.microstate, ensemble.weight, rows)
    diffusion = Diffusion(rows, shares, gamma, unseen_energy)
    return projection, replace(ensemble, linear=model.molecule is not None, diffusion=diffusion)


def calibrated(
    estimator: Estimator, projection: Projection, unbiased: Trajectory
) -> tuple[Estimator, float]:
    """Scale Γ so that the predicted timescales match those of some unbiased runs.

    Returns the new estimator, and the factor on Γ.
    """
    ensemble = estimator.ensemble
    processes = estimator.processes
    assert ensemble.diffusion is not None
    assert processes.implied is not None
    assert unbiased.dt is not None
    frames = Frames(unbiased.runs)
    slow = ensemble.functions.values(projection.of_frames(frames)) @ processes.eigenvectors
    run = frames.run_of(np.arange(len(frames)))
    factor = generator.calibration(processes.implied.timescales, slow, run, unbiased.dt)
    faster = replace(ensemble, diffusion=ensemble.diffusion.faster(factor))
    return Estimator.of(faster, estimator.dt, estimator.seed), factor


def _gamma_of(
    model: LearnedCometric,
    function: Callable[[Tensor], Tensor],
    frames: Frames,
    rows: np.ndarray,
    progress: bool = False,
) -> np.ndarray:
    """Γ pushed forward by a function with F values, at some frames: ``[rows, F, F]``."""
    chunks = min(1 + len(rows) * int(np.prod(frames.shape)) // _CHUNK_ENTRIES, len(rows))
    gammas = []
    with progress_bar("Diffusion", len(rows), progress) as advance:
        for chunk in np.array_split(rows, chunks):
            gammas.append(pushforward(model, function, frames.take(chunk)).detach().numpy())
            advance(len(chunk))
    return np.concatenate(gammas)


def _table_axes(tica: TicaFit, model: LearnedCometric, weight: np.ndarray) -> Projection:
    """The projection on the slowest linear combinations of a table's columns."""
    frames = tica.frames
    rows = spaced(len(frames), _TABLE_ROWS)
    x = frames.take(rows).flatten(1).numpy()
    if x.shape[1] > _TABLE_AXES:
        basis = tica.reduction.principal
    else:
        basis = np.diag(1 / x.std(0).clip(min=1e-300))
    gamma_rows = rows[spaced(len(rows), _TABLE_MEAN_GAMMA_ROWS)]
    gamma = _gamma_of(model, replace(tica.projection, axes=basis), frames, gamma_rows).mean(0)
    slow = generator.linear_axes(x @ basis, weight[rows], gamma, most_axes(len(frames)))
    return replace(tica.projection, axes=basis @ slow)


def _molecule_axes(
    tica: TicaFit, model: LearnedCometric, molecule: Molecule, weight: np.ndarray
) -> tuple[Projection, np.ndarray | None]:
    """The projection on the slowest functions of the angles, and the energy of unseen frames."""
    frames = tica.frames
    folds = _folds(tica.projection, molecule, frames.take(spaced(len(frames), _FOLD_FRAMES)))
    angular = replace(tica.projection, folds=folds)
    rows = spaced(len(frames), max(_MEAN_GAMMA_ATOMS // len(molecule), _MIN_MEAN_GAMMA_FRAMES))
    gamma = _gamma_of(model, angular.angles, frames, rows).mean(0)
    angles_at = partial(frames.map, angular.angles)
    slow = generator.angular_axes(angles_at, weight, gamma, most_axes(len(frames)))
    return replace(angular, mean=LEVER * slow.mean, axes=slow.matrix / LEVER), slow.unseen


def _folds(projection: Projection, molecule: Molecule, x: Tensor) -> np.ndarray:
    """The affine map ``[lengths + 1, angles]`` from distances and contacts to further angles.

    Each angle is a principal component, scaled to cover a part of the circle.
    """
    lengths = projection.descriptors.lengths(x)
    is_short = len(set(molecule.residue_ids)) < _MIN_FOLDING_RESIDUES
    if is_short and len(projection.torsions) and not len(projection.contacts):
        return np.zeros((lengths.shape[1] + 1, 0))
    components = torch.linalg.eigh(torch.atleast_2d(lengths.T.cov())).eigenvectors[:, -_FOLDS:]
    low, high = (lengths @ components).aminmax(dim=0)
    scale = 2 * _HALF_TURN / (high - low).clamp(min=1e-6)
    return torch.cat([components * scale, -(scale * (low + high) / 2)[None]]).numpy()
