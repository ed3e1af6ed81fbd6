"""Fits a learned cometric to data in one call.

``fit_igm`` uses intrinsic geometry matching (IGM), for time series. ``fit_rmm`` uses Riemannian
metric matching (RMM), for points with no order. Each builds an objective and hands it to ``fit``.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo._inputs import as_device, as_tensor
from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.learn import _arrays
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.model.cloud import Cloud
from pyg_diffgeo.learn.objectives.clouds import (
    CloudObjective,
    are_clouds,
    holds_pyg_data,
    read_clouds,
)
from pyg_diffgeo.learn.objectives.noise_level import noise_level, time_range_about
from pyg_diffgeo.learn.objectives.noisy_points import NoisyPoints
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.learn.training import defaults
from pyg_diffgeo.learn.training.defaults import LEARNING_RATE, describe_time
from pyg_diffgeo.nn import CloudGNN, StiffnessGNN
from pyg_diffgeo.nn.backbones.cloud_gnn import NEIGHBORS
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.molecule import Molecule, from_coordinates

_BOND_FRAMES = 100  # from which bonds are inferred, if no molecule is given


def fit_igm(
    runs: Any = None,
    lag: int = 1,
    dt: Any = None,
    *,
    times: Any = None,
    pairs: tuple[Any, Any] | None = None,
    others: Sequence[tuple[Any, Callable[[Tensor], Tensor]]] = (),
    molecule: Molecule | None = None,
    validation: Any = 0.1,
    backbone: nn.Module | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    r"""Learn a system's own geometry from its time steps (intrinsic geometry matching).

    With Y the frame a time t after X, Γ_θ(X) is fitted to $(Y - X)(Y - X)^T / 2t$. For a
    molecule, Y is first superposed on X. Under ``torchrun`` the processes train together.

    Args:
        runs: one tensor, memory-mapped array or dataset per run, of points ``[T, D]``, images
            ``[T, H, W]`` or ``[T, C, H, W]``, or conformations ``[T, atoms, 3]`` in Å.
        lag: frames from X to Y. No pair spans two runs.
        dt: the time between frames, in ps for molecules. Without it, Γ is per frame.
        times: the time of every frame of every run, in place of ``dt``, if steps are uneven.
        pairs: X and Y themselves, in place of ``runs``; ``dt`` may then be one number per pair.
        others: (runs, map) for each other space in which the same system was observed, at the
            same ``dt``. The map takes a batch of its points into the model's space.
        molecule: the atoms and bonds of the conformations. Without it, elements count as unknown
            and bonds are read from distances.
        validation: held-out runs, or the share of the pairs to hold out as time blocks. Training
            stops early when their loss no longer falls, and the best weights are kept.
        backbone: the network to train; by default a ``ResidualMLP`` or a ``UNet``, and for a
            molecule the pretrained network, which is then tuned.
            ``docs/geometry/learning.md`` says what one of your own must do.
        steps: the most optimiser steps to take.
        batch_size: samples per step; by default fewer for larger ones.
        learning_rate: the peak learning rate.
        seed: fixes the initial weights and the batches.
        device: where to train.
        checkpoint: a folder for checkpoints. The same call resumes from it after a kill.
        progress: show progress on standard error.
    """
    lag = as_count(lag, "lag")
    if (runs is None) == (pairs is None) or (
        times is not None and (dt is not None or pairs is not None)
    ):
        raise InputError("Give runs, with dt or times, or else pairs, with dt.")
    has_dt_per_pair = pairs is not None and np.ndim(dt) > 0
    frame_time = 1.0 if dt is None or has_dt_per_pair else as_positive(dt, "dt")
    arrays = _arrays.as_runs(runs, "runs") if pairs is None else _arrays.as_runs(pairs, "pairs")
    shape = tuple(arrays[0].shape[1:])
    molecule = _molecule_of(arrays[0], molecule)
    is_molecular = molecule is not None
    has_validation_runs = not isinstance(validation, float | int)
    if (others or has_validation_runs) and (has_dt_per_pair or times is not None):
        raise InputError("others and validation runs need one dt. Give validation as a share.")

    clock: float | np.ndarray = frame_time
    if has_dt_per_pair:
        clock = _arrays.as_row_values(dt, "dt", [len(arrays[0])])[0]
    elif times is not None:
        clock = np.concatenate(_arrays.as_row_values(times, "times", [len(run) for run in arrays]))
    if pairs is None:
        all_pairs = _lagged_pairs(arrays, "runs", lag, clock, molecule)
    else:
        all_pairs = LaggedPairs.explicit(arrays, clock, rigid=is_molecular)
    for other_runs, function in others:
        mapped = [_arrays.mapped(run, function) for run in _arrays.as_runs(other_runs, "others")]
        mapped = _arrays.as_runs(mapped, "others, once mapped", shape)
        all_pairs = all_pairs.joined(_lagged_pairs(mapped, "others", lag, frame_time, molecule))

    if has_validation_runs:
        training = all_pairs
        validation_runs = _arrays.as_runs(validation, "validation", shape)
        held_out = _lagged_pairs(validation_runs, "validation", lag, frame_time, molecule)
    else:
        training, held_out = all_pairs.split(_as_share(validation))
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    source = Source.of(training, held_out, molecule, batch_size)

    median_dt = None
    if dt is not None or times is not None:
        median_dt = float(np.median(all_pairs.t)) / (1 if pairs else lag)
    info = describe_time(lag, median_dt, molecular=is_molecular)
    return fit(
        [source],
        info,
        backbone=backbone,
        steps=steps,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
    )


def fit_rmm(
    points: Any,
    t: float | tuple[float, float] | None = None,
    *,
    center: str = "mean",
    molecule: Molecule | None = None,
    validation: float = 0.05,
    backbone: nn.Module | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    r"""Learn the geometry of data with no time order (Riemannian metric matching).

    With Y a data point X plus noise of variance 2t, Γ_θ(Y, t) is fitted to the covariance of X
    given Y, over 2t. That is the kernel's Γ, and it tends to the tangent projector.

    Args:
        points: a tensor, memory-mapped array or dataset, in a shape that ``fit_igm`` takes.
            A list or dataset of PyG ``Data`` holds one cloud in each ``pos``, and trains a
            ``CloudGNN`` that serves unseen clouds through ``model.for_cloud(pos)``. Samples that
            are conformations of one molecule count as its frames.
        t: the diffusion time, or a range for one model to serve. By default a range is chosen
            from the spacing of the points. ``model.cometric(x, t)`` takes any time in it.
        center: measure steps from a learned ``"mean"``, or from the noisy ``"point"``. The latter
            is the plain loss; in many dimensions it sees mostly the noise.
        validation: the share of the points to hold out.

    The other arguments are those of ``fit_igm``.
    """
    check_choice(center, "center", ("mean", "point"))
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    share = _as_share(validation)
    times = None if t is None else _as_time_range(t)

    source: Source | CloudObjective
    info: dict[str, Any] = {"objective": "rmm"}
    if _are_clouds(points, molecule, backbone):
        if center != "mean":
            raise InputError("RMM over many clouds learns the mean. Leave center out.")
        k = backbone.options["k"] if isinstance(backbone, CloudGNN) else NEIGHBORS
        clouds = read_clouds(points)
        source = CloudObjective.of(clouds, times, share, batch_size, k)
        default_time = _median_time(clouds)
        info["clouds"] = "given times" if times else "own times"
    else:
        arrays = _point_arrays(points)
        frames = Frames(arrays)
        molecule = _molecule_of(arrays[0], molecule)
        sigma, dim = noise_level(frames, rigid=molecule is not None)
        default_time = sigma**2 / 2
        noisy = NoisyPoints(
            frames,
            first=np.arange(len(frames)),
            times=times or time_range_about(default_time),
            dim=dim,
            centered=center == "mean",
            rigid=molecule is not None,
        )
        source = Source.of(*noisy.split(share), molecule, batch_size)
    info |= {
        "t": math.sqrt(math.prod(times)) if times else default_time,
        "t_range": list(times or time_range_about(default_time)),
        "center": center,
        "units": "no unit",
    }
    return fit(
        [source],
        info,
        backbone=backbone,
        steps=steps,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
    )


def fit(
    sources: Sequence[Any],
    info: dict[str, Any],
    *,
    backbone: nn.Module | None = None,
    steps: int | None = None,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    """Make a model in the units of the first source, and train it on all sources in turn.

    Every fit goes through here. The sources are all ``Source`` or all ``CloudObjective``. ``info``
    becomes the model's, and names the objective. The other arguments are those of ``fit_igm``.
    """
    from pyg_diffgeo.learn.training.loop import Schedule, train

    seed = as_count(seed, "seed", least=0)
    is_igm = info["objective"] == "igm"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = backbone or defaults.default_backbone(sources[0], info.get("t"))
        if is_igm and isinstance(network, StiffnessGNN):
            sources = defaults.with_lags(sources, network, timed=info["dt"] is not None)
            if backbone is None:
                info = info | {"pretrained": "tuned"}
        if steps is None:
            steps = defaults.default_steps(network, sources)
        schedule = Schedule(
            steps=as_count(steps, "steps"),
            learning_rate=as_positive(learning_rate, "learning_rate"),
            seed=seed,
            device=as_device(device),
            checkpoint=None if checkpoint is None else Path(checkpoint),
            progress=progress,
        )
        model = sources[0].untrained(network)
        model.info = info
        train(model, sources, schedule)
    return model


def _are_clouds(points: Any, molecule: Molecule | None, backbone: nn.Module | None) -> bool:
    """Tell whether each sample is a whole cloud, and not one point or one conformation."""
    if not holds_pyg_data(points) or molecule is not None:
        return False
    return are_clouds(points) if backbone is None else isinstance(backbone, CloudGNN)


def _median_time(clouds: list[Cloud]) -> float:
    return float(np.median([cloud.t for cloud in clouds]))


def _point_arrays(points: Any) -> list[Any]:
    """Return the points as a list of arrays, whether they came as one array or as several."""
    if holds_pyg_data(points):
        points = _arrays.dataset_as_array(points)
    is_list_of_arrays = (
        isinstance(points, list | tuple)
        and np.ndim(points[0]) > 1
        and not isinstance(points[0], list)
    )
    return _arrays.as_runs(points if is_list_of_arrays else [points], "points")


def _as_time_range(t: Any) -> tuple[float, float]:
    ends = t if isinstance(t, tuple | list) else (t, t)
    low, high = sorted(as_positive(end, "t") for end in ends)
    return low, high


def _as_share(validation: float) -> float:
    if not 0 < validation < 1:
        raise InputError(f"validation must be a share in (0, 1), not {validation}.")
    return validation


def _molecule_of(run: Any, molecule: Molecule | None) -> Molecule | None:
    """Check the molecule against the frames, or infer one if they have the shape ``[atoms, 3]``."""
    shape = tuple(run.shape[1:])
    if molecule is None and len(shape) == 2 and shape[1] == 3:
        return from_coordinates(np.asarray(as_tensor(run[:_BOND_FRAMES], "runs").detach().cpu()))
    if molecule is not None and shape != (len(molecule), 3):
        raise InputError(
            f"runs must have shape [frames, {len(molecule)}, 3] to match the molecule, but their "
            f"frames have shape {list(shape)}."
        )
    return molecule


def _lagged_pairs(
    arrays: list[Any], name: str, lag: int, dt: float | np.ndarray, molecule: Molecule | None
) -> LaggedPairs:
    """Pair the frames that are ``lag`` apart, and warn of runs that are too short to give any."""
    short_runs = [number for number, run in enumerate(arrays) if len(run) <= lag]
    if len(short_runs) == len(arrays):
        raise InputError(f"None of {name} is longer than the lag of {lag} frames. Lower the lag.")
    if short_runs:
        message = (
            f"Runs {short_runs} of {name} are no longer than the lag of {lag} frames, and unused."
        )
        warnings.warn(message, DiffGeoWarning, stacklevel=3)
    return LaggedPairs.of(arrays, lag, dt, rigid=molecule is not None)
