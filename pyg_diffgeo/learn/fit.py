"""From prepared data to a trained model, with the default network and schedule for it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pyg_diffgeo._inputs import as_device
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.learn._cloud import Cloud
from pyg_diffgeo.learn._objectives import NoisyPoints
from pyg_diffgeo.learn._scales import RANGE
from pyg_diffgeo.learn.clouds import Clouds
from pyg_diffgeo.learn.limits import LAGS_PS, known_lag
from pyg_diffgeo.learn.model import LearnedCometric, pretrained
from pyg_diffgeo.learn.source import Source
from pyg_diffgeo.nn import CloudGNN, MolecularGNN, ResidualMLP, StiffnessGNN, UNet
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import centered

_STEPS, _OTHER_STEPS = {MolecularGNN: 1200, UNet: 3500}, 1500
# A StiffnessGNN sees about so many atoms in all, and when it is tuned each pair about twice. Beyond
# a peptide each atom costs more, and there is less to gain on the pretrained model.
_WORK = {20: 576_000, 100: 320_000, math.inf: 115_000}  # up to so many atoms
_EPOCHS, _LEAST_STEPS = 2, 60
_QUICK_ATOMS, _QUICK_RATE = range(21, 101), 0.012  # a peptide's fewer steps are longer
_CLOUD_STEPS, _CLOUD_BATCH = 500, 256
_AXIS_POINTS = 10_000
_OTHER_UNITS = 30.0  # steps whose variance is this far from the network's are not in Å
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
    from pyg_diffgeo.learn.training import Schedule, train

    first, seed = sources[0], as_count(seed, "seed", least=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        tuned = backbone is None and first.molecule is not None and "t" not in info
        backbone = backbone or default_backbone(first, info.get("t"))
        if isinstance(backbone, StiffnessGNN) and "t" not in info:
            sources = _with_lags(sources, backbone, info["dt"] is not None)
        first, info = sources[0], info | ({"pretrained": "tuned"} if tuned else {})
        steps = default_steps(backbone, sources) if steps is None else as_count(steps, "steps")
        rate = as_positive(learning_rate, "learning_rate")
        folder = None if checkpoint is None else Path(checkpoint)
        schedule = Schedule(steps, rate, seed, as_device(device), folder, progress)
        model = LearnedCometric(backbone, first.center.shape, first.molecule)
        model.info, model.lag_ps = info, first.lag_ps
        model.rate = torch.tensor(first.rate * first.gain, dtype=torch.float64)
        if first.molecule is None:
            model.center, model.spread = first.center, first.spread
        train(model, sources, schedule)
    return model


def fit_clouds(
    clouds: list[Cloud],
    times: tuple[float, float] | None,
    share: float,
    backbone: nn.Module | None,
    steps: int | None,
    batch_size: int | None,
    learning_rate: float,
    seed: int,
    device: str | torch.device,
    checkpoint: PathLike | None,
    progress: bool,
) -> LearnedCometric:
    """One network for all the clouds, of which ``share`` are held out if there are several."""
    from pyg_diffgeo.learn.training import Schedule, train

    if backbone is not None and not isinstance(backbone, CloudGNN):
        raise InputError("For many clouds the backbone must be a CloudGNN, or be left out.")
    held = set(spaced(len(clouds), max(round(share * len(clouds)), 1)).tolist())
    training, validation = (
        [c for n, c in enumerate(clouds) if (n in held) == out] for out in (False, True)
    )
    usual = float(np.median([cloud.t for cloud in clouds]))
    low, high = times or (usual * factor**2 for factor in RANGE)
    steps, rate = (
        as_count(steps or _CLOUD_STEPS, "steps"),
        as_positive(learning_rate, "learning_rate"),
    )
    folder, seed = None if checkpoint is None else Path(checkpoint), as_count(seed, "seed", least=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = backbone or CloudGNN()
        model = LearnedCometric(network, clouds[0].pos.shape[1:])
        model.info = {
            "objective": "rmm",
            "clouds": "given times" if times else "own times",
            "t": (low * high) ** 0.5 if times else usual,
            "t_range": [low, high],
            "center": "mean",
            "units": "no unit",
        }
        source = Clouds(
            training or validation,
            validation,
            times,
            batch_size or _CLOUD_BATCH,
            network.options["k"],
        )
        train(model, [source], Schedule(steps, rate, seed, as_device(device), folder, progress))
    return model


def default_steps(backbone: nn.Module, sources: Sequence[Source]) -> int:
    if not isinstance(backbone, StiffnessGNN):
        return _STEPS.get(type(backbone), _OTHER_STEPS)
    return sum(
        molecular_steps(len(s.center), s.batch_size, s.lag_ps and s.sizes[0]) for s in sources
    )


def tuning_rate(source: Source) -> float:
    quick = source.molecule is not None and len(source.molecule) in _QUICK_ATOMS
    return _QUICK_RATE if quick else LEARNING_RATE


def molecular_steps(atoms: int, batch_size: int, pairs: float | None) -> int:
    frames = next(work for most, work in _WORK.items() if atoms <= most) / atoms
    return max(round(min(frames, _EPOCHS * (pairs or math.inf)) / batch_size), _LEAST_STEPS)


@torch.no_grad()
def _with_lags(sources: Sequence[Source], network: StiffnessGNN, timed: bool) -> list[Source]:
    """Tell the network each source's lag; without a clock, the one whose steps are of its size."""
    found, scale = [], None
    for source in sources:
        steps = source.training.steps(spaced(source.sizes[0], 3), np.random.default_rng(0))
        assert isinstance(source.training, LaggedPairs)
        time, x = float(np.median(source.training.t)), steps.at.to(next(network.parameters()))
        lags = [known_lag(time)] if timed else LAGS_PS
        sizes = {
            lag: float(network(centered(x), source.molecule, lag).diagonal().mean()) for lag in lags
        }
        variance = 2 * time * source.rate
        lag = min(sizes, key=lambda lag: abs(math.log(sizes[lag] / variance)))
        if scale is None:
            ratio = variance / sizes[lag]
            scale = 1.0 if 1 / _OTHER_UNITS < ratio < _OTHER_UNITS else ratio
        span = max(time, lag) if timed else time
        found.append(replace(source, lag_ps=lag, gain=scale / (2 * span * source.rate)))
    return found


def default_backbone(source: Source, t: float | None) -> nn.Module:
    shape, noisy, data = source.center.shape, t is not None, source.training
    if source.molecule is not None:
        return StiffnessGNN(noisy=True) if noisy else pretrained().backbone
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
