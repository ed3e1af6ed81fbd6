"""The Γ_θ of an analysis: trained on its trajectory, pretrained, saved, or none."""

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
from pyg_diffgeo.learn.model import LearnedCometric, is_untuned, load, pretrained, with_loose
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
class Learned:
    """Γ_θ, whether this analysis ``trained`` it, and its held-out scores."""

    model: LearnedCometric | None
    objective: str
    trained: bool = False
    scores: Scores | None = None


@dataclass(frozen=True)
class IfTrained(os.PathLike[str]):
    """A folder for checkpoints that does not itself ask for a training, as a plain path does."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Choice:
    """The arguments of ``analyze`` that choose Γ_θ."""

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

    def settled(self, trajectory: Trajectory, ordered: bool) -> PathLike:
        """The geometry. It stays ``"auto"`` only where the held-out check is to decide."""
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


def learned(
    trajectory: Trajectory,
    pairs: LaggedPairs,
    ordered: bool,
    loose: list[np.ndarray],
    choice: Choice,
    options: dict[str, Any],
) -> Learned:
    """The network sees only the atoms that are not ``loose``. ``options`` are those of a fit."""
    if choice.geometry == "none":
        return Learned(None, "igm")
    if choice.model is not None:
        return Learned(choice.model, choice.model.info["objective"])
    molecule = trajectory.molecule
    geometry = choice.settled(trajectory, ordered)
    by_noise = choice.objective == "rmm" or (choice.objective == "auto" and not ordered)
    if geometry == "tune" and by_noise:
        return Learned(fit_rmm(list(trajectory.runs), molecule=molecule, **options), "rmm", True)
    held, steps = trajectory, pairs
    if loose and ordered and molecule:
        atoms = np.setdiff1d(np.arange(len(molecule)), np.concatenate(loose))
        runs: list[Any] = [Atoms(run, atoms) for run in trajectory.runs]
        held = replace(trajectory, runs=runs, molecule=molecule.take(atoms))
        steps = replace(pairs, frames=Frames(runs))

    result = None
    if geometry != "tune":
        result = _untrained(
            "pretrained" if geometry == "auto" else geometry, held, steps, ordered, options
        )
    if result is None or (geometry == "auto" and _is_poor(result.scores, held)):
        training, held_out = steps.split(TEST_SHARE)
        model = tuned(held, training, **options)
        result = Learned(
            model, "igm", True, held_out_scores(model, training, held_out, options["progress"])
        )
    if held is not trajectory and molecule and result.model:
        result = replace(result, model=with_loose(result.model, molecule, loose, pairs))
    return result


def _untrained(
    geometry: PathLike,
    trajectory: Trajectory,
    pairs: LaggedPairs,
    ordered: bool,
    options: dict[str, Any],
) -> Learned:
    """A pretrained or saved model, with its scores if it describes the trajectory's steps."""
    model = _ready(geometry, trajectory, pairs.lag, ordered).to(as_device(options["device"]))
    scores = None
    if model.info["objective"] == "igm" and ordered and _describes(model, trajectory, pairs.lag):
        split = pairs.split(TEST_SHARE)
        scores = held_out_scores(model, *split, options["progress"], quick=is_untuned(model))
    return Learned(model, model.info["objective"], False, scores)


def _is_poor(scores: Scores | None, trajectory: Trajectory) -> bool:
    """Whether Γ gains under half as much likelihood over an isotropic one as the baselines do."""
    if scores is None or trajectory.molecule is None:
        return False
    isotropic = max(3 * len(trajectory.molecule) - 6, 1) / 2  # the steps have a mean square of 1
    baseline = min(scores.constant.nll, scores.kernel.nll, isotropic)
    return scores.learned.nll > (isotropic + baseline) / 2


def tuned(trajectory: Trajectory, pairs: LaggedPairs, **options: Any) -> LearnedCometric:
    """Γ_θ by IGM on these of the trajectory's pairs."""
    source = Source.of(*pairs.split(_VALIDATION_SHARE), trajectory.molecule, None)
    info = describe_time(pairs.lag, trajectory.dt, pairs.rigid)
    columns = source.center.numel()
    if trajectory.molecule is None and columns > _NARROW_TABLE and options.get("steps") is None:
        options["steps"] = max(_TABLE_STEPS * _NARROW_TABLE // columns, _LEAST_TABLE_STEPS)
    return fit([source], info, learning_rate=tuning_rate(source), **options)


def _ready(geometry: PathLike, trajectory: Trajectory, lag: int, ordered: bool) -> LearnedCometric:
    """For the trajectory's molecule, and at its lag if the model can be told one."""
    if geometry != "pretrained" and not Path(geometry).is_dir():
        raise InputError(
            f"The geometry {str(geometry)!r} is no folder. Give auto, tune, pretrained, none, or "
            "the folder of a saved model or analysis."
        )
    model = pretrained() if geometry == "pretrained" else load(geometry)
    molecule, shape = trajectory.molecule, trajectory.runs[0].shape[1:]
    if (molecule is None) != (model.molecule is None) or (
        molecule is None and shape != model.shape
    ):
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


def _describes(model: LearnedCometric, trajectory: Trajectory, lag: int) -> bool:
    """Whether the model's Γ is that of the trajectory's steps, and can be scored on them."""
    mine, theirs = model.info["dt"], trajectory.dt
    times = model.info["lag"] * (mine or 1), lag * (theirs or 1)
    return (mine is None) == (theirs is None) and math.isclose(*times, rel_tol=SAME_TIME)
