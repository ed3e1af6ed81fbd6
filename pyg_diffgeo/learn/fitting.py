"""From data to a trained Γ_θ in one call."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo._inputs import Array, as_count, as_positive, as_tensor
from pyg_diffgeo.datasets._molecule import Molecule, from_coordinates
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.learn._objectives import LaggedPairs, spaced
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.nn import MolecularGNN, ResidualMLP

_SCALE_SAMPLE = 8192  # steps from which the sizes of points and of increments are measured
_CHECKED_ENTRIES = 2**22  # numbers read at once while looking for NaN
_ATOMS_PER_BATCH = 640
_DEFAULT_STEPS = 1500


def fit_igm(
    runs: Sequence[Array] | Array,
    lag: int = 1,
    dt: float | None = None,
    *,
    molecule: Molecule | None = None,
    validation: float | Sequence[Array] = 0.1,
    backbone: nn.Module | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 0.007,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> LearnedCometric:
    r"""Learn a system's own geometry from its time steps (intrinsic geometry matching).

    With Y the frame a time t after X, Γ_θ(X) is fitted to :math:`(Y - X)(Y - X)^T / 2t`. For a
    molecule, Y is first superposed on X.

    Args:
        runs: one array per run: points ``[T, D]``, or conformations ``[T, atoms, 3]`` in Å.
        lag: frames from X to Y. No pair spans two runs.
        dt: the time between frames, in ps for molecules. Without it, Γ is per frame.
        molecule: the atoms and bonds of the conformations. Without it, elements count as unknown
            and bonds are read from distances.
        validation: held-out runs, or the share of the pairs to hold out as time blocks. Training
            stops early when their loss no longer falls, and the best weights are kept.
        backbone: the network to train; by default a ``MolecularGNN`` or a ``ResidualMLP``.
        steps: the most optimiser steps to take.
        batch_size: pairs per step; by default fewer for larger molecules.
        learning_rate: the peak learning rate.
        seed: fixes the initial weights and the batches.
        device: where to train.
        progress: show progress on standard error.
    """
    lag = as_count(lag, "lag")
    step = 1.0 if dt is None else as_positive(dt, "dt")
    arrays = _as_runs(runs, "runs", lag)
    shape = tuple(arrays[0].shape[1:])
    if molecule is None and len(shape) == 2 and shape[1] == 3:
        molecule = from_coordinates(np.asarray(as_tensor(arrays[0][:100], "runs").detach().cpu()))
    if molecule is not None and shape != (len(molecule), 3):
        raise InputError(
            f"runs must have shape [frames, {len(molecule)}, 3] to match the molecule, but their "
            f"frames have shape {list(shape)}."
        )
    pairs = LaggedPairs.of(arrays, lag, step, molecule is not None)
    if isinstance(validation, float | int):
        if not 0 < validation < 1:
            raise InputError(f"validation must be runs, or a share in (0, 1), not {validation}.")
        training, held = pairs.split(validation)
    else:
        held_runs = _as_runs(validation, "validation", lag, shape)
        training, held = pairs, LaggedPairs.of(held_runs, lag, step, pairs.rigid)
    model = fit_pairs(
        training, held, molecule, backbone, steps, batch_size, learning_rate, seed, device, progress
    )
    model.info |= describe_time(lag, dt, molecule is not None)
    return model


def describe_time(lag: int, dt: float | None, molecular: bool) -> dict[str, Any]:
    """The entries of a model's info that say what its Γ is measured in."""
    time = "frame" if dt is None else "ps" if molecular else "time"
    units = f"{'Å' if molecular else 'length'}²/{time}"
    return {"objective": "igm", "lag": lag, "dt": None if dt is None else float(dt), "units": units}


def fit_pairs(
    training: LaggedPairs,
    validation: LaggedPairs,
    molecule: Molecule | None,
    backbone: nn.Module | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 0.007,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> LearnedCometric:
    """Measure the data's scales, make the model and train it."""
    from pyg_diffgeo.learn._training import Schedule, train

    if batch_size is None:
        batch_size = (
            512 if molecule is None else min(max(_ATOMS_PER_BATCH // len(molecule), 4), 128)
        )
    schedule = Schedule(
        _DEFAULT_STEPS if steps is None else as_count(steps, "steps"),
        as_count(batch_size, "batch_size"),
        as_positive(learning_rate, "learning_rate"),
        as_count(seed, "seed", least=0),
    )
    target = as_device(device)
    sample = training.steps(spaced(len(training), _SCALE_SAMPLE))
    rate = sample.delta.square().mean()
    if float(sample.increment.abs().max()) <= 1e-6 * float(sample.at.std()):
        raise InputError("Nothing moves between frames (apart from rigid motion): no Γ to learn.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(schedule.seed)
        if backbone is None:
            backbone = MolecularGNN() if molecule else ResidualMLP(sample.at[0].numel())
        model = LearnedCometric(backbone, sample.at.shape[1:], molecule)
        model.rate = rate
        if molecule is None:
            model.center = sample.at.mean(0)
            model.spread = (sample.at - model.center).square().mean().sqrt()
        fourth_moment = float((sample.delta.square().sum(1) / rate).square().mean())
        train(model, training, validation, schedule, fourth_moment, target, progress)
    return model


def as_device(device: str | torch.device) -> torch.device:
    """A device that exists."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device={device!r} is not available ({error}). Use 'cpu'.") from error


def _as_runs(runs: Any, name: str, lag: int, shape: tuple[int, ...] | None = None) -> list[Any]:
    """Finite runs of one frame shape. A bare array is one run. Arrays on disk stay there."""
    given = [runs] if isinstance(runs, Tensor | np.ndarray) else list(runs)
    arrays = [x if isinstance(x, Tensor | np.ndarray) else as_tensor(x, name) for x in given]
    for number, run in enumerate(arrays):
        shape = shape or tuple(run.shape[1:])
        if run.ndim < 2 or tuple(run.shape[1:]) != shape or 0 in shape:
            raise InputError(
                f"Each of {name} must have shape [frames, ...] with frames of one shape, but run "
                f"{number} has shape {list(run.shape)}. For one coordinate use run[:, None]."
            )
        rows = max(1, _CHECKED_ENTRIES // int(np.prod(shape)))
        for start in range(0, len(run), rows):
            bad = (~as_tensor(run[start : start + rows], name).isfinite()).nonzero()
            if len(bad):
                raise InputError(
                    f"Run {number} of {name} holds NaN or infinity, first in frame "
                    f"{start + int(bad[0, 0])}. Cut the run there."
                )
    short = [number for number, run in enumerate(arrays) if len(run) <= lag]
    if len(short) == len(arrays):
        raise InputError(f"None of {name} is longer than the lag of {lag} frames. Lower the lag.")
    if short:
        message = f"Runs {short} of {name} are no longer than the lag of {lag} frames, and unused."
        warnings.warn(message, DiffGeoWarning, stacklevel=3)
    return arrays
