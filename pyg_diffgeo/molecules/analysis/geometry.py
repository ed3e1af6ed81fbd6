"""Chooses the learned cometric Γ_θ of an analysis: trained, pretrained, loaded, or none.

Training is by intrinsic geometry matching (IGM), which learns from time steps, or by Riemannian
metric matching (RMM), which learns from added noise.
"""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo._inputs import as_device
from pyg_diffgeo._options import check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.learn import fit_rmm
from pyg_diffgeo.learn.fitting import fit
from pyg_diffgeo.learn.limits import unknown_kinds
from pyg_diffgeo.learn.model import LearnedCometric, is_untuned, load, pretrained, with_free_ligands
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.learn.scores import Scores, held_out_scores
from pyg_diffgeo.learn.training.defaults import describe_time, tuning_rate
from pyg_diffgeo.molecules.analysis.prediction import SHORT_PS
from pyg_diffgeo.series.clock import SAME_TIME
from pyg_diffgeo.series.frames import Atoms, Frames
from pyg_diffgeo.series.pairs import LaggedPairs

TEST_SHARE = 0.1  # of the pairs, for the scores alone: early stopping never sees them
_VALIDATION_SHARE = 0.05
# The cost of a step grows with a table's width. A table beyond so many columns takes fewer than the
# usual steps, so that its training lasts about as long.
_NARROW_TABLE = 200
_TABLE_STEPS = 1500
_LEAST_TABLE_STEPS = 60


@dataclass(frozen=True)
class ChosenModel:
    """The Γ_θ of an analysis.

    Attributes:
        model: None for the geometry ``"none"``.
        objective: ``"igm"`` or ``"rmm"``.
        trained: whether this analysis trained it.
        scores: on held-out pairs of frames, if it describes the trajectory's steps.
    """

    model: LearnedCometric | None
    objective: str
    trained: bool = False
    scores: Scores | None = None


@dataclass(frozen=True)
class IfTrained(os.PathLike[str]):
    """A checkpoint folder that is used only if a model is trained anyway.

    An ordinary path, in contrast, makes the geometry ``"auto"`` train.
    """

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class ModelChoice:
    """The arguments of ``analyze`` that choose Γ_θ. Contradictory ones are refused."""

    geometry: PathLike
    objective: str
    model: LearnedCometric | None
    steps: int | None
    checkpoint: PathLike | None
    weighted: bool

    def __post_init__(self) -> None:
        check_choice(self.objective, "objective", ("auto", "igm", "rmm"))
        training = self.model is not None or self.objective != "auto" or self.steps is not None
        if self.geometry not in ("auto", "tune") and training:
            raise InputError(
                f"The geometry {str(self.geometry)!r} is not trained, so it takes no steps, "
                "objective or model. Leave those out, or use the geometry 'tune'."
            )
        if self.geometry == "tune" and self.model is not None:
            raise InputError(
                "A given model is used as it is. Leave it out, or the geometry 'tune'."
            )

    def resolved_geometry(self, trajectory: Trajectory, ordered: bool) -> PathLike:
        """The geometry to use. It stays ``"auto"`` only where the held-out check is to decide."""
        if self.geometry != "auto":
            return self.geometry
        if trajectory.molecule is None or self.objective != "auto" or self.steps is not None:
            return "tune"
        if not ordered:
            return "pretrained"
        resumable = self.checkpoint is not None and not isinstance(self.checkpoint, IfTrained)
        unusable = trajectory.dt is None or unknown_kinds(trajectory.molecule)
        # A biased run's rates are predicted from Γ, so they need the run's own.
        return "tune" if resumable or unusable or self.weighted else "auto"


def choose_model(
    trajectory: Trajectory,
    pairs: LaggedPairs,
    choice: ModelChoice,
    fit_options: dict[str, Any],
    *,
    ordered: bool,
    free_ligands: list[np.ndarray],
) -> ChosenModel:
    """Load or train the model that ``choice`` asks for.

    ``free_ligands`` holds the atoms of each ligand that unbinds. If the frames are ``ordered`` in
    time, the network does not see those atoms, and they are added to the model afterwards.
    """
    if choice.geometry == "none":
        return ChosenModel(None, "igm")
    if choice.model is not None:
        return ChosenModel(choice.model, choice.model.info["objective"])
    molecule = trajectory.molecule
    geometry = choice.resolved_geometry(trajectory, ordered)
    by_rmm = choice.objective == "rmm" or (choice.objective == "auto" and not ordered)
    if geometry == "tune" and by_rmm:
        model = fit_rmm(list(trajectory.runs), molecule=molecule, **fit_options)
        return ChosenModel(model, "rmm", trained=True)
    if not (free_ligands and ordered and molecule):
        return _load_or_tune(geometry, trajectory, pairs, fit_options, ordered=ordered)

    bound_atoms = np.setdiff1d(np.arange(len(molecule)), np.concatenate(free_ligands))
    runs: list[Any] = [Atoms(run, bound_atoms) for run in trajectory.runs]
    bound_part = replace(trajectory, runs=runs, molecule=molecule.take(bound_atoms))
    bound_pairs = replace(pairs, frames=Frames(runs))
    chosen = _load_or_tune(geometry, bound_part, bound_pairs, fit_options, ordered=ordered)
    assert chosen.model is not None
    return replace(chosen, model=with_free_ligands(chosen.model, molecule, free_ligands, pairs))


def _load_or_tune(
    geometry: PathLike,
    trajectory: Trajectory,
    pairs: LaggedPairs,
    fit_options: dict[str, Any],
    *,
    ordered: bool,
) -> ChosenModel:
    """The geometry ``"auto"`` tries the pretrained model, and tunes it if it scores poorly."""
    if geometry != "tune":
        source = "pretrained" if geometry == "auto" else geometry
        loaded = _load_and_score(source, trajectory, pairs, fit_options, ordered=ordered)
        if geometry != "auto" or not _is_poor(loaded.scores, trajectory):
            return loaded
    training, held_out = pairs.split(TEST_SHARE)
    model = tuned(trajectory, training, **fit_options)
    scores = held_out_scores(model, training, held_out, fit_options["progress"])
    return ChosenModel(model, "igm", trained=True, scores=scores)


def _load_and_score(
    geometry: PathLike,
    trajectory: Trajectory,
    pairs: LaggedPairs,
    fit_options: dict[str, Any],
    *,
    ordered: bool,
) -> ChosenModel:
    """A pretrained or saved model, with its scores if it describes the trajectory's steps."""
    model = _load_for(geometry, trajectory, pairs.lag, ordered=ordered)
    model = model.to(as_device(fit_options["device"]))
    objective = model.info["objective"]
    scores = None
    if objective == "igm" and ordered and _has_same_lag(model, trajectory, pairs.lag):
        training, held_out = pairs.split(TEST_SHARE)
        scores = held_out_scores(
            model, training, held_out, fit_options["progress"], quick=is_untuned(model)
        )
    return ChosenModel(model, objective, trained=False, scores=scores)


def _is_poor(scores: Scores | None, trajectory: Trajectory) -> bool:
    """Whether Γ gains under half as much likelihood over an isotropic one as the baselines do."""
    if scores is None or trajectory.molecule is None:
        return False
    internal_dimensions = max(3 * len(trajectory.molecule) - 6, 1)
    isotropic_nll = internal_dimensions / 2  # the steps have a mean square of 1
    baseline_nll = min(scores.constant.nll, scores.kernel.nll, isotropic_nll)
    return scores.learned.nll > (isotropic_nll + baseline_nll) / 2


def tuned(trajectory: Trajectory, pairs: LaggedPairs, **options: Any) -> LearnedCometric:
    """Train Γ_θ by IGM on some ``pairs`` of the trajectory. ``options`` are those of ``fit``."""
    source = Source.of(*pairs.split(_VALIDATION_SHARE), trajectory.molecule, None)
    info = describe_time(pairs.lag, trajectory.dt, pairs.rigid)
    columns = source.center.numel()
    if trajectory.molecule is None and columns > _NARROW_TABLE and options.get("steps") is None:
        options["steps"] = max(_TABLE_STEPS * _NARROW_TABLE // columns, _LEAST_TABLE_STEPS)
    return fit([source], info, learning_rate=tuning_rate(source), **options)


def _load_for(
    geometry: PathLike, trajectory: Trajectory, lag: int, *, ordered: bool
) -> LearnedCometric:
    """Load a model, and set it to the trajectory's molecule and, if it takes one, to its lag."""
    if geometry != "pretrained" and not Path(geometry).is_dir():
        raise InputError(
            f"The geometry {str(geometry)!r} is no folder. Give auto, tune, pretrained, none, or "
            "the folder of a saved model or analysis."
        )
    model = pretrained() if geometry == "pretrained" else load(geometry)
    molecule = trajectory.molecule
    shape = trajectory.runs[0].shape[1:]
    same_kind = (molecule is None) == (model.molecule is None)
    if not same_kind or (molecule is None and shape != model.shape):
        kind = "molecules" if model.molecule else f"points of shape {list(model.shape)}"
        raise InputError(
            f"The geometry {str(geometry)!r} takes {kind}, but these frames have shape "
            f"{list(shape)}. Use the geometry 'auto'."
        )
    if molecule is None:
        return model
    if model.lag_ps is None or not model.info["dt"]:
        return model.for_molecule(molecule)
    if not ordered:
        return model.for_molecule(molecule, SHORT_PS if geometry == "pretrained" else None)
    if trajectory.dt is None:
        raise InputError(
            f"The geometry {str(geometry)!r} needs the time between frames, which the files do not "
            "give reliably. Give it with --dt."
        )
    return model.for_molecule(molecule, lag * trajectory.dt)


def _has_same_lag(model: LearnedCometric, trajectory: Trajectory, lag: int) -> bool:
    """Whether the model's Γ is that of the trajectory's steps, and so can be scored on them."""
    model_dt = model.info["dt"]
    if (model_dt is None) != (trajectory.dt is None):
        return False
    model_lag_time = model.info["lag"] * (model_dt or 1)
    return math.isclose(model_lag_time, lag * (trajectory.dt or 1), rel_tol=SAME_TIME)
