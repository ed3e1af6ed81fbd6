"""For frames with no usable time order: the Γ that sets their clock, and their slow axes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics import generator
from pyg_diffgeo.kinetics.cells import carried, most_axes, thinned
from pyg_diffgeo.kinetics.dynamics import Diffusion
from pyg_diffgeo.kinetics.survey import Survey
from pyg_diffgeo.kinetics.terrain import Terrain
from pyg_diffgeo.learn.model import LearnedCometric, pretrained
from pyg_diffgeo.metric import pushforward
from pyg_diffgeo.molecules._projection import Projection
from pyg_diffgeo.series.frames import Frames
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


def gamma_of(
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


def axes(
    plain: Projection,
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
        gamma = gamma_of(model, replace(plain, axes=wide), frames, rows[spaced(len(rows), 1000)])
        slow = generator.linear_axes(x @ wide, weight[rows], gamma.mean(0), most)
        return replace(plain, axes=wide @ slow), None
    angular = replace(
        plain, folds=_folds(plain, model.molecule, frames.take(spaced(len(frames), _FOLD_FRAMES)))
    )
    rows = spaced(len(frames), max(_MEAN_ATOMS // len(model.molecule), _LEAST_MEAN))
    gamma = gamma_of(model, angular.angles, frames, rows).mean(0)
    found = generator.angular_axes(
        lambda some: frames.map(angular.angles, some), weight, gamma, most
    )
    return replace(angular, mean=LEVER * found.mean, axes=found.matrix / LEVER), found.unseen


def _folds(plain: Projection, molecule: Molecule, x: Tensor) -> np.ndarray:
    """The main directions of distances and contacts. Torsions alone describe a short peptide."""
    lengths = plain.descriptors.lengths(x)
    long = len(set(molecule.residue_ids)) >= _LEAST_RESIDUES
    if len(plain.torsions) and not len(plain.contacts) and not long:
        return np.zeros((lengths.shape[1] + 1, 0))
    main = torch.linalg.eigh(torch.atleast_2d(lengths.T.cov())).eigenvectors[:, -_FOLDS:]
    low, high = (lengths @ main).aminmax(dim=0)
    scale = 2 * _HALF_TURN / (high - low).clamp(min=1e-6)
    return torch.cat([main * scale, -(scale * (low + high) / 2)[None]]).numpy()


def diffusion(
    model: LearnedCometric,
    projection: Projection,
    frames: Frames,
    terrain: Terrain,
    unseen: np.ndarray | None,
    progress: bool,
) -> Diffusion:
    count = _TABLE_ROWS
    if model.molecule is not None:
        count = int(np.clip(_LOCAL_ATOMS // len(model.molecule), _LEAST_LOCAL, _MOST_LOCAL))
    rows = thinned(terrain.cell, count)
    gamma = gamma_of(model, projection, frames, rows, progress)
    if unseen is None:
        unseen = generator.bridges(terrain.landscape.cells, gamma.mean(0), terrain.weight)
    return Diffusion(rows, carried(terrain.cell, terrain.weight, rows), gamma, unseen)


def calibration(found: Survey, projection: Projection, runs: Trajectory) -> float:
    """The factor on Γ with which the predicted times are those of some unbiased runs."""
    assert found.prediction is not None
    assert runs.dt is not None
    frames = Frames(runs.runs)
    landscape = found.terrain.landscape
    slow = landscape.functions.weights(projection.of_frames(frames)) @ landscape.modes
    run = frames.run_of(np.arange(len(frames)))
    return generator.calibration(np.array(found.prediction.timescales), slow, run, runs.dt)
