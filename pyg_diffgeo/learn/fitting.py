"""From data to a trained Γ_θ in one call."""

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
from pyg_diffgeo.learn.objectives.hidden_points import Clouds, are_clouds, holds_data, read_clouds
from pyg_diffgeo.learn.objectives.noise_level import RANGE, noise_level
from pyg_diffgeo.learn.objectives.noisy_points import NoisyPoints
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.learn.training import defaults
from pyg_diffgeo.learn.training.defaults import LEARNING_RATE, describe_time
from pyg_diffgeo.nn import CloudGNN, StiffnessGNN
from pyg_diffgeo.nn.backbones.cloud_gnn import NEIGHBORS
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.molecule import Molecule, from_coordinates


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
    each = pairs is not None and np.ndim(dt) > 0
    step = 1.0 if dt is None or each else as_positive(dt, "dt")
    arrays = _arrays.as_runs(runs if pairs is None else pairs, "runs" if pairs is None else "pairs")
    shape, molecule = tuple(arrays[0].shape[1:]), _molecule_of(arrays[0], molecule)
    if (others or not isinstance(validation, float | int)) and (each or times is not None):
        raise InputError("others and validation runs need one dt. Give validation as a share.")
    if pairs is not None:
        spans = _arrays.as_steps(dt, "dt", [len(arrays[0])])[0] if each else step
        found = LaggedPairs.explicit(arrays, spans, molecule is not None)
    else:
        clocks = None if times is None else _arrays.as_steps(times, "times", [*map(len, arrays)])
        stamps = step if clocks is None else np.concatenate(clocks)
        found = _lagged(arrays, "runs", lag, stamps, molecule)
    for theirs, function in others:
        mapped = [_arrays.mapped(run, function) for run in _arrays.as_runs(theirs, "others")]
        seen = _arrays.as_runs(mapped, "others, once mapped", shape)
        found = found.joined(_lagged(seen, "others", lag, step, molecule))
    if isinstance(validation, float | int):
        training, held = found.split(_share(validation))
    else:
        training = found
        held = _lagged(
            _arrays.as_runs(validation, "validation", shape), "validation", lag, step, molecule
        )
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    source = Source.of(training, held, molecule, batch_size)
    usual = float(np.median(found.t)) / (1 if pairs else lag)
    info = describe_time(lag, None if dt is None and times is None else usual, molecule is not None)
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
    share, times = _share(validation), None if t is None else _range(t)
    source: Source | Clouds
    info: dict[str, Any]
    if _are_clouds(points, molecule, backbone):
        if center != "mean":
            raise InputError("RMM over many clouds learns the mean. Leave center out.")
        k = backbone.options["k"] if isinstance(backbone, CloudGNN) else NEIGHBORS
        clouds = read_clouds(points)
        source, usual = Clouds.of(clouds, times, share, batch_size, k), _median_time(clouds)
        info = {"clouds": "given times" if times else "own times"}
    else:
        arrays = _point_arrays(points)
        frames, molecule = Frames(arrays), _molecule_of(arrays[0], molecule)
        sigma, dim = noise_level(frames, molecule is not None)
        usual, info = sigma**2 / 2, {}
        noisy = NoisyPoints(
            frames,
            first=np.arange(len(frames)),
            times=times or _range_about(usual),
            dim=dim,
            centered=center == "mean",
            rigid=molecule is not None,
        )
        source = Source.of(*noisy.split(share), molecule, batch_size)
    noise = {
        "t": math.sqrt(math.prod(times)) if times else usual,
        "t_range": list(times or _range_about(usual)),
    }
    info = {"objective": "rmm", **info, **noise, "center": center, "units": "no unit"}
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
    """Make the model, in the units of the first source, and train it on all in turn.

    Every fit goes through here. The sources are all ``Source`` or all ``Clouds``.
    """
    from pyg_diffgeo.learn.training.loop import Schedule, train

    seed, is_igm = as_count(seed, "seed", least=0), info["objective"] == "igm"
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
    """Whether each sample is a cloud, and not one point or one conformation."""
    if not holds_data(points) or molecule is not None:
        return False
    return are_clouds(points) if backbone is None else isinstance(backbone, CloudGNN)


def _median_time(clouds: list[Cloud]) -> float:
    return float(np.median([cloud.t for cloud in clouds]))


def _point_arrays(points: Any) -> list[Any]:
    if holds_data(points):
        points = _arrays.rows_of(points)
    listed = isinstance(points, list | tuple)
    several = listed and np.ndim(points[0]) > 1 and not isinstance(points[0], list)
    return _arrays.as_runs(points if several else [points], "points")


def _range_about(t: float) -> tuple[float, float]:
    return t * RANGE[0] ** 2, t * RANGE[1] ** 2


def _range(t: Any) -> tuple[float, float]:
    low, high = sorted(as_positive(x, "t") for x in (t if isinstance(t, tuple | list) else (t, t)))
    return low, high


def _share(validation: float) -> float:
    if not 0 < validation < 1:
        raise InputError(f"validation must be a share in (0, 1), not {validation}.")
    return validation


def _molecule_of(run: Any, molecule: Molecule | None) -> Molecule | None:
    shape = tuple(run.shape[1:])
    if molecule is None and len(shape) == 2 and shape[1] == 3:
        return from_coordinates(np.asarray(as_tensor(run[:100], "runs").detach().cpu()))
    if molecule is not None and shape != (len(molecule), 3):
        raise InputError(
            f"runs must have shape [frames, {len(molecule)}, 3] to match the molecule, but their "
            f"frames have shape {list(shape)}."
        )
    return molecule


def _lagged(
    arrays: list[Any], name: str, lag: int, dt: float | np.ndarray, molecule: Molecule | None
) -> LaggedPairs:
    short = [number for number, run in enumerate(arrays) if len(run) <= lag]
    if len(short) == len(arrays):
        raise InputError(f"None of {name} is longer than the lag of {lag} frames. Lower the lag.")
    if short:
        message = f"Runs {short} of {name} are no longer than the lag of {lag} frames, and unused."
        warnings.warn(message, DiffGeoWarning, stacklevel=3)
    return LaggedPairs.of(arrays, lag, dt, molecule is not None)
