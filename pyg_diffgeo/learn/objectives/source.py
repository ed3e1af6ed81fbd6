"""The training objective for points of one space, with the scales that make its loss of size 1.

It serves intrinsic geometry matching (IGM), whose samples are lagged pairs, and Riemannian metric
matching (RMM), whose samples are noisy points.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import mismatch
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.objectives.noisy_points import NoisyPoints
from pyg_diffgeo.series.pairs import LaggedPairs, Steps
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule

# The sample from which the sizes of points and of increments are measured:
_SAMPLE_ENTRIES = 2**22
_LEAST_SAMPLES = 64
_MOST_SAMPLES = 8192
_LEAST_MOTION = 1e-6  # of the points' spread; smaller increments count as no motion
_LEAST_SPREAD = 1e-300  # avoids a division by 0
_LEAST_RATE = 0.05  # in many dimensions, errors of the learned mean leave this much of the noise

# Importance sampling of a molecule's pairs:
_POOL_ENTRIES = 2**23  # coordinates in the pairs that are drawn from
_BASE_IMPORTANCE = 0.25  # added to each step's relative squared size, so that all are drawn

_VALIDATION_BATCHES = 16
_ATOMS_PER_BATCH = 480
_MOST_CONFORMATIONS_PER_BATCH = 128
_COORDINATES_PER_BATCH = 25_000
_LEAST_POINTS_PER_BATCH = 16
_MOST_POINTS_PER_BATCH = 512


def default_batch_size(coordinates: int, molecule: Molecule | None) -> int:
    if molecule is not None:
        return min(max(_ATOMS_PER_BATCH // len(molecule), 1), _MOST_CONFORMATIONS_PER_BATCH)
    points = _COORDINATES_PER_BATCH // coordinates
    return min(max(points, _LEAST_POINTS_PER_BATCH), _MOST_POINTS_PER_BATCH)


@dataclass(frozen=True)
class Source:
    """One source of training data, as an ``Objective``. Below, δ is an increment over √(2t).

    Attributes:
        training: the samples to train on.
        validation: the held-out samples.
        molecule: the molecule whose conformations the points are, or None.
        batch_size: samples in each step, over all processes.
        center: the mean point.
        spread: the root mean square of a coordinate about that mean.
        rate: the mean of Γ's diagonal.
        fourth_moment: the mean of |δ|⁴ / rate².
        lag_ps: the lag that a ``StiffnessGNN`` is told, or None for another network.
        gain: the factor that turns that network's output into Γ / rate.
    """

    training: LaggedPairs | NoisyPoints
    validation: LaggedPairs | NoisyPoints
    molecule: Molecule | None
    batch_size: int
    center: Tensor
    spread: Tensor
    rate: float
    fourth_moment: float
    lag_ps: float | None = None
    gain: float = 1.0

    @classmethod
    def of(
        cls,
        training: LaggedPairs | NoisyPoints,
        validation: LaggedPairs | NoisyPoints,
        molecule: Molecule | None,
        batch_size: int | None,
    ) -> Source:
        """Measure the scales on a sample of the training data."""
        size = math.prod(training.frames.shape)
        count = min(_MOST_SAMPLES, max(_SAMPLE_ENTRIES // size, _LEAST_SAMPLES))
        rows = spaced(len(training), count)
        points = training.frames.take(training.first[rows])
        if isinstance(training, NoisyPoints) and training.centered:
            rate = max(training.dim / size, _LEAST_RATE)
            fourth_moment = size**2 * (1 + 2 / training.dim)
        else:
            sample = training.steps(rows, np.random.default_rng(0))
            if float(sample.increment.abs().max()) <= _LEAST_MOTION * float(points.std()):
                raise InputError(
                    "Nothing moves between frames (apart from rigid motion): no Γ to learn."
                )
            rate = float(sample.delta.square().mean())
            fourth_moment = float((sample.delta.square().sum(1) / rate).square().mean())
        center = points.mean(0)
        spread = (points - center).square().mean().sqrt().clamp(min=_LEAST_SPREAD)
        batch_size = batch_size or default_batch_size(size, molecule)
        return cls(training, validation, molecule, batch_size, center, spread, rate, fourth_moment)

    def untrained(self, backbone: nn.Module) -> LearnedCometric:
        """Wrap a backbone in a model with the units of this data."""
        model = LearnedCometric(backbone, self.center.shape, self.molecule)
        model.lag_ps = self.lag_ps
        model.rate = torch.tensor(self.rate * self.gain, dtype=torch.float64)
        if self.molecule is None:
            model.center = self.center
            model.spread = self.spread
        return model

    @property
    def identity(self) -> str:
        sizes = len(self.training), self.batch_size, self.spread, self.rate, self.fourth_moment
        return " ".join(f"{float(size):.9g}" for size in sizes)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.training), len(self.validation)

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> Steps:
        """Draw training steps: uniformly, or for a ``StiffnessGNN`` by importance sampling."""
        count = math.ceil(self.batch_size / ranks)
        if self.lag_ps is None:
            return self.training.steps(rng.integers(len(self.training), size=count), rng)
        pool, importance = self._importance
        # Stratified sampling: one draw from each of `count` equal parts of the total importance.
        quantiles = (np.arange(count) + rng.random(count)) / count * len(importance)
        drawn = np.searchsorted(importance.cumsum(), quantiles).clip(max=len(importance) - 1)
        weight = torch.from_numpy(1 / importance[drawn])
        return replace(self._forward_and_back(pool[drawn]), weight=weight)

    def _forward_and_back(self, samples: np.ndarray) -> Steps:
        """Return the samples' steps, each with the step back in time from the same frame.

        That step has the same Γ, and costs no second pass through the network.
        """
        assert isinstance(self.training, LaggedPairs)
        return replace(self.training.steps(samples), back=self.training.back(samples).delta)

    @functools.cached_property
    def _importance(self) -> tuple[np.ndarray, np.ndarray]:
        """A pool of pairs, and how much more often than the mean each is drawn.

        A molecule's rare large steps carry most of the gradient, so they are drawn more often and
        weigh less.
        """
        size = math.prod(self.training.frames.shape)
        pool = spaced(len(self.training), _POOL_ENTRIES // size)
        chunks = np.array_split(pool, 1 + len(pool) * size // _SAMPLE_ENTRIES)
        squares = torch.cat(
            [self._forward_and_back(chunk).deltas.square().mean((1, 2)) for chunk in chunks]
        )
        importance = _BASE_IMPORTANCE + (squares / squares.mean()).numpy()
        return pool, importance / importance.mean()

    def held_out(self) -> Iterator[Steps]:
        samples = spaced(len(self.validation), _VALIDATION_BATCHES * self.batch_size)
        rng = np.random.default_rng(0)
        for batch in np.array_split(samples, math.ceil(len(samples) / self.batch_size)):
            yield self.validation.steps(batch, rng)

    def loss(self, model: LearnedCometric, steps: Steps) -> Tensor:
        """Compute the matching loss at each step, plus for RMM the error of the learned mean."""
        at, t, delta = (x.to(model.rate.device) for x in (steps.at, steps.t, steps.delta))
        gamma, shift = model._unscaled(at, t, self.molecule, self.lag_ps)

        mean_loss: Tensor | float = 0.0
        if shift is not None and isinstance(self.training, NoisyPoints):
            error = delta - shift / (2 * t[:, None]).sqrt()
            mean_loss = error.square().mean(1)
            if self.training.centered:
                mean_loss = mean_loss / self.rate
                delta = error.detach()
        if steps.back is not None:
            delta = steps.deltas.to(delta)

        scaled = (delta / self.rate**0.5).to(next(model.parameters()))
        if self.lag_ps:
            gamma = gamma * self.gain
        loss = mismatch.combined(gamma, scaled, self.fourth_moment) + mean_loss
        return loss if steps.weight is None else loss * steps.weight.to(loss)
