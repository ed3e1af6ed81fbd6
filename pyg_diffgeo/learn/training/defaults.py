"""What a fit chooses when the user does not: the network, the lag it is told, and the steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from pyg_diffgeo.learn.limits import LAGS_PS, known_lag
from pyg_diffgeo.learn.model import pretrained
from pyg_diffgeo.learn.objectives.hidden_points import Clouds
from pyg_diffgeo.learn.objectives.noisy_points import NoisyPoints
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.nn import CloudGNN, MolecularGNN, ResidualMLP, StiffnessGNN, UNet
from pyg_diffgeo.nn.backbones.residual_mlp import mlp_for_noise
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import centered

_STEPS, _OTHER_STEPS = {MolecularGNN: 1200, UNet: 3500, CloudGNN: 500}, 1500
# A StiffnessGNN sees about so many atoms in all, and when it is tuned each pair about twice. Beyond
# a peptide each atom costs more, and there is less to gain on the pretrained model.
_WORK = {20: 576_000, 100: 320_000, math.inf: 115_000}  # up to so many atoms
_EPOCHS, _LEAST_STEPS = 2, 60
_QUICK_ATOMS, _QUICK_RATE = range(21, 101), 0.012  # a peptide's fewer steps are longer
_AXIS_POINTS = 10_000
_OTHER_UNITS = 30.0  # steps whose variance is this far from the network's are not in Å
_SMALLEST_IMAGE = 8
LEARNING_RATE = 0.007


def describe_time(lag: int, dt: float | None, molecular: bool) -> dict[str, Any]:
    """The entries of a model's info that say what its Γ is measured in."""
    time = "frame" if dt is None else "ps" if molecular else "time"
    units = f"{'Å' if molecular else 'length'}²/{time}"
    return {"objective": "igm", "lag": lag, "dt": None if dt is None else float(dt), "units": units}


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
def with_lags(sources: Sequence[Source], network: StiffnessGNN, timed: bool) -> list[Source]:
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


def default_backbone(source: Source | Clouds, t: float | None) -> nn.Module:
    """``t`` is RMM's usual diffusion time, or None for IGM."""
    if isinstance(source, Clouds):
        return CloudGNN(k=source.k)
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
    return mlp_for_noise(points / source.spread, (2 * t) ** 0.5 / float(source.spread), rank)
