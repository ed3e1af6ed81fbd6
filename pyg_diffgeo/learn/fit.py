"""From prepared data to a trained model, with the default network and schedule for it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pyg_diffgeo._inputs import as_count, as_device, as_positive
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.learn._objectives import NoisyPoints
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.source import Source
from pyg_diffgeo.nn import MolecularGNN, ResidualMLP, UNet
from pyg_diffgeo.series.frames import spaced
from pyg_diffgeo.structure.molecule import Molecule

_STEPS, _OTHER_STEPS = {MolecularGNN: 1200, UNet: 3500}, 1500
_AXIS_POINTS = 10_000
_LARGE_MOLECULE = 150  # atoms
_SMALLEST_IMAGE = 8
LEARNING_RATE = 0.007


def describe_time(lag: int, dt: float | None, molecular: bool) -> dict[str, Any]:
    """The entries of a model's info that say what its Γ is measured in."""
    time = "frame" if dt is None else "ps" if molecular else "time"
    units = f"{'Å' if molecular else 'length'}²/{time}"
    return {"objective": "igm", "lag": lag, "dt": None if dt is None else float(dt), "units": units}


def fit(
    sources: Sequence[Source],
    info: dict[str, Any],
    backbone: nn.Module | None = None,
    steps: int | None = None,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    """Make the model, in the units of the first source, and train it on all in turn."""
    from pyg_diffgeo.learn._training import Schedule, train

    first, seed = sources[0], as_count(seed, "seed", least=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbone = backbone or _default_backbone(first, info.get("t"))
        steps = default_steps(backbone) if steps is None else as_count(steps, "steps")
        rate = as_positive(learning_rate, "learning_rate")
        folder = None if checkpoint is None else Path(checkpoint)
        schedule = Schedule(steps, rate, seed, as_device(device), folder, progress)
        model = LearnedCometric(backbone, first.center.shape, first.molecule)
        model.info, model.rate = info, torch.tensor(first.rate, dtype=torch.float64)
        if first.molecule is None:
            model.center, model.spread = first.center, first.spread
        train(model, sources, schedule)
    return model


def default_steps(backbone: nn.Module) -> int:
    return _STEPS.get(type(backbone), _OTHER_STEPS)


def default_gnn(molecule: Molecule, noisy: bool = False) -> MolecularGNN:
    """A large molecule gets a smaller network, since every frame has to pass through it."""
    size = (48, 2, 16, 12) if len(molecule) > _LARGE_MOLECULE else (64, 3, 24, 16)
    return MolecularGNN(*size, noisy)


def _default_backbone(source: Source, t: float | None) -> nn.Module:
    shape, noisy, data = source.center.shape, t is not None, source.training
    if source.molecule is not None:
        return default_gnn(source.molecule, noisy)
    if len(shape) in (2, 3) and min(shape[-2:]) >= _SMALLEST_IMAGE:
        return UNet(math.prod(shape[:-2]), noisy=noisy)
    if t is None or not isinstance(data, NoisyPoints) or not data.centered:
        return ResidualMLP(shape.numel(), noisy=noisy)
    points = (
        data.frames.take(data.first[spaced(len(data), _AXIS_POINTS)]) - source.center
    ).flatten(1)
    rank = max(16, min(round(2 * data.dim), 64))
    return ResidualMLP._for_noise(
        points / source.spread, (2 * t) ** 0.5 / float(source.spread), rank
    )
