"""The defaults of a fit: the backbone, its lag, the learning rate and the number of steps.

IGM is intrinsic geometry matching, and RMM is Riemannian metric matching.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from pyg_diffgeo.learn.limits import LAGS_PS, known_lag
from pyg_diffgeo.learn.model import pretrained
from pyg_diffgeo.learn.objectives.clouds import CloudObjective
from pyg_diffgeo.learn.objectives.noisy_points import NoisyPoints
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.nn import CloudGNN, MolecularGNN, ResidualMLP, StiffnessGNN, UNet
from pyg_diffgeo.nn.backbones.residual_mlp import mlp_for_noise
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import centered

LEARNING_RATE = 0.007
# A peptide is tuned in fewer steps, so they are longer.
_PEPTIDE_ATOMS = range(21, 101)
_PEPTIDE_LEARNING_RATE = 0.012

_STEPS = {MolecularGNN: 1200, UNet: 3500, CloudGNN: 500}
_OTHER_STEPS = 1500
# The atoms that a StiffnessGNN sees in a whole training, for molecules of up to each size. Beyond
# a peptide each atom costs more, and there is less to gain on the pretrained model.
_ATOM_BUDGETS = {20: 576_000, 100: 320_000, math.inf: 115_000}
_MOST_TUNING_EPOCHS = 2
_LEAST_STEPS = 60

_LAG_PROBES = 3  # frames at which the network's step size is compared with the data's
_MOST_VARIANCE_RATIO = 30.0  # steps whose variance is further from the network's are not in Å

_SMALLEST_IMAGE = 8  # pixels on each side; a smaller array is taken as a plain point
_PCA_POINTS = 10_000  # from which the principal axes of an RMM network are found
_LEAST_RANK = 16  # of that network; between these it is twice the data's dimension
_MOST_RANK = 64


def describe_time(lag: int, dt: float | None, molecular: bool) -> dict[str, Any]:
    """Return the entries of an IGM model's info that give its lag, time step and units."""
    length_unit = "Å" if molecular else "length"
    if dt is None:
        time_unit = "frame"
    elif molecular:
        time_unit = "ps"
    else:
        time_unit = "time"
    return {
        "objective": "igm",
        "lag": lag,
        "dt": None if dt is None else float(dt),
        "units": f"{length_unit}²/{time_unit}",
    }


def default_steps(backbone: nn.Module, sources: Sequence[Source]) -> int:
    """Choose the number of optimiser steps."""
    if not isinstance(backbone, StiffnessGNN):
        return _STEPS.get(type(backbone), _OTHER_STEPS)
    return sum(_molecular_steps(source) for source in sources)


def tuning_rate(source: Source) -> float:
    """Choose the peak learning rate for tuning the pretrained model."""
    is_peptide = source.molecule is not None and len(source.molecule) in _PEPTIDE_ATOMS
    return _PEPTIDE_LEARNING_RATE if is_peptide else LEARNING_RATE


def _molecular_steps(source: Source) -> int:
    atoms = len(source.center)
    budget = next(budget for most_atoms, budget in _ATOM_BUDGETS.items() if atoms <= most_atoms)
    frames = budget / atoms
    if source.lag_ps:  # the objective is IGM, with a fixed set of pairs
        frames = min(frames, _MOST_TUNING_EPOCHS * len(source.training))
    return max(round(frames / source.batch_size), _LEAST_STEPS)


@torch.no_grad()
def with_lags(sources: Sequence[Source], network: StiffnessGNN, timed: bool) -> list[Source]:
    """Set each source's ``lag_ps`` and ``gain`` for a ``StiffnessGNN``.

    If the frames are ``timed``, the network is told their own lag. Otherwise it is told the lag at
    which its steps are closest in size to the data's. The first source decides whether lengths are
    in Å; if not, the gain converts them.
    """
    updated = []
    unit_factor = None
    for source in sources:
        assert isinstance(source.training, LaggedPairs)
        time = float(np.median(source.training.t))
        variance = 2 * time * source.rate
        predicted = _step_variances(network, source, [known_lag(time)] if timed else LAGS_PS)
        lag = min(predicted, key=lambda lag: abs(math.log(predicted[lag] / variance)))
        if unit_factor is None:
            ratio = variance / predicted[lag]
            is_in_angstrom = 1 / _MOST_VARIANCE_RATIO < ratio < _MOST_VARIANCE_RATIO
            unit_factor = 1.0 if is_in_angstrom else ratio
        step_time = max(time, lag) if timed else time
        gain = unit_factor / (2 * step_time * source.rate)
        updated.append(replace(source, lag_ps=lag, gain=gain))
    return updated


def _step_variances(
    network: StiffnessGNN, source: Source, lags: Sequence[float]
) -> dict[float, float]:
    """Predict the mean variance of a coordinate's step at each lag, on a few frames."""
    probes = spaced(len(source.training), _LAG_PROBES)
    steps = source.training.steps(probes, np.random.default_rng(0))
    x = centered(steps.at.to(next(network.parameters())))
    return {lag: float(network(x, source.molecule, lag).diagonal().mean()) for lag in lags}


def default_backbone(source: Source | CloudObjective, t: float | None) -> nn.Module:
    """Choose a network for the data. ``t`` is RMM's default diffusion time, or None for IGM."""
    if isinstance(source, CloudObjective):
        return CloudGNN(k=source.k)
    shape = source.center.shape
    noisy = t is not None
    if source.molecule is not None:
        return StiffnessGNN(noisy=True) if noisy else pretrained().backbone
    if len(shape) in (2, 3) and min(shape[-2:]) >= _SMALLEST_IMAGE:
        return UNet(colors=math.prod(shape[:-2]), noisy=noisy)
    data = source.training
    if t is None or not isinstance(data, NoisyPoints) or not data.centered:
        return ResidualMLP(shape.numel(), noisy=noisy)

    sample = data.frames.take(data.first[spaced(len(data), _PCA_POINTS)])
    points = (sample - source.center).flatten(1) / source.spread
    sigma = (2 * t) ** 0.5 / float(source.spread)
    rank = max(_LEAST_RANK, min(round(2 * data.dim), _MOST_RANK))
    return mlp_for_noise(points, sigma, rank)
