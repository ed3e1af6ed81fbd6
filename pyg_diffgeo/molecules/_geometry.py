"""A Γ_θ that is not trained on the trajectory: the pretrained one, or a saved one."""

import math
from pathlib import Path

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.learn.model import LearnedCometric, load, pretrained
from pyg_diffgeo.series.clock import SAME_TIME


def ready(geometry: PathLike, trajectory: Trajectory, lag: int, ordered: bool) -> LearnedCometric:
    """For the trajectory's molecule, and at its lag if the model can be told one."""
    if geometry != "pretrained" and not Path(geometry).is_dir():
        raise InputError(
            f"The geometry {str(geometry)!r} is no folder. Give auto, pretrained, or the folder of "
            "a saved model or analysis."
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
    if model.lag_ps is None or not model.info["dt"] or not ordered:
        return model.for_molecule(molecule)
    if trajectory.dt is None:
        raise InputError(
            f"The geometry {str(geometry)!r} needs the time between frames, which the files do not "
            "give reliably. Give it with --dt."
        )
    return model.for_molecule(molecule, lag * trajectory.dt)


def describes(model: LearnedCometric, trajectory: Trajectory, lag: int) -> bool:
    """Whether the model's Γ is that of the trajectory's steps, and can be scored on them."""
    mine, theirs = model.info["dt"], trajectory.dt
    times = model.info["lag"] * (mine or 1), lag * (theirs or 1)
    return (mine is None) == (theirs is None) and math.isclose(*times, rel_tol=SAME_TIME)
