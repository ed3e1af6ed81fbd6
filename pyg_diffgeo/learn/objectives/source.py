"""RMM or IGM on the points of one space, with the scales that make the loss of size 1."""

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

_SAMPLE_ENTRIES = 2**22  # numbers from which the sizes of points and of increments are measured
_POOL_ENTRIES = 2**23
_LEAST_RATE = 0.05  # in many dimensions, errors of the learned mean leave this much of the noise
_VALIDATION_BATCHES = 16
_ATOMS_PER_BATCH, _NUMBERS_PER_BATCH = 480, 25_000


def default_batch_size(coordinates: int, molecule: Molecule | None) -> int:
    if molecule is not None:
        return min(max(_ATOMS_PER_BATCH // len(molecule), 1), 128)
    return min(max(_NUMBERS_PER_BATCH // coordinates, 16), 512)


@dataclass(frozen=True)
class Source:
    """``rate`` is the mean of Γ's diagonal, and ``fourth_moment`` that of |δ|⁴ / rate².

    A ``StiffnessGNN`` is told ``lag_ps``, and ``gain`` turns its output into Γ / rate.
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
        size = math.prod(training.frames.shape)
        rows = spaced(len(training), min(8192, max(_SAMPLE_ENTRIES // size, 64)))
        points = training.frames.take(training.first[rows])
        if isinstance(training, NoisyPoints) and training.centered:
            rate = max(training.dim / size, _LEAST_RATE)
            fourth_moment = size**2 * (1 + 2 / training.dim)
        else:
            sample = training.steps(rows, np.random.default_rng(0))
            if float(sample.increment.abs().max()) <= 1e-6 * float(points.std()):
                raise InputError(
                    "Nothing moves between frames (apart from rigid motion): no Γ to learn."
                )
            rate = float(sample.delta.square().mean())
            fourth_moment = float((sample.delta.square().sum(1) / rate).square().mean())
        center = points.mean(0)
        spread = (points - center).square().mean().sqrt().clamp(min=1e-300)
        batch_size = batch_size or default_batch_size(size, molecule)
        return cls(training, validation, molecule, batch_size, center, spread, rate, fourth_moment)

    def untrained(self, backbone: nn.Module) -> LearnedCometric:
        """A model in the units of this data."""
        model = LearnedCometric(backbone, self.center.shape, self.molecule)
        model.lag_ps = self.lag_ps
        model.rate = torch.tensor(self.rate * self.gain, dtype=torch.float64)
        if self.molecule is None:
            model.center, model.spread = self.center, self.spread
        return model

    @property
    def identity(self) -> str:
        sizes = len(self.training), self.batch_size, self.spread, self.rate, self.fourth_moment
        return " ".join(f"{float(size):.9g}" for size in sizes)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.training), len(self.validation)

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> Steps:
        count = math.ceil(self.batch_size / ranks)
        if self.lag_ps is None:
            return self.training.steps(rng.integers(len(self.training), size=count), rng)
        pool, odds = self._odds
        marks = (np.arange(count) + rng.random(count)) / count * len(odds)
        drawn = np.searchsorted(odds.cumsum(), marks).clip(max=len(odds) - 1)
        return replace(self._both_ways(pool[drawn]), weight=torch.from_numpy(1 / odds[drawn]))

    def _both_ways(self, samples: np.ndarray) -> Steps:
        """The step back in time has the same Γ, and costs no second pass through the network."""
        assert isinstance(self.training, LaggedPairs)
        return replace(self.training.steps(samples), back=self.training.back(samples).delta)

    @functools.cached_property
    def _odds(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs, and how much more often than the mean each is drawn.

        A molecule's rare large steps carry most of the gradient, so they are drawn more often and
        weigh less.
        """
        size = math.prod(self.training.frames.shape)
        pool = spaced(len(self.training), _POOL_ENTRIES // size)
        parts = np.array_split(pool, 1 + len(pool) * size // _SAMPLE_ENTRIES)
        squares = torch.cat([self._both_ways(part).deltas.square().mean((1, 2)) for part in parts])
        odds = 0.25 + (squares / squares.mean()).numpy()
        return pool, odds / odds.mean()

    def held_out(self) -> Iterator[Steps]:
        held, rng = (
            spaced(len(self.validation), _VALIDATION_BATCHES * self.batch_size),
            np.random.default_rng(0),
        )
        for part in np.array_split(held, math.ceil(len(held) / self.batch_size)):
            yield self.validation.steps(part, rng)

    def loss(self, model: LearnedCometric, steps: Steps) -> Tensor:
        """At each of the steps."""
        at, t, delta = (x.to(model.rate.device) for x in (steps.at, steps.t, steps.delta))
        gamma, shift = model._unscaled(at, t, self.molecule, self.lag_ps)
        extra: Tensor | float = 0.0
        if shift is not None and isinstance(self.training, NoisyPoints):
            error = delta - shift / (2 * t[:, None]).sqrt()
            extra = error.square().mean(1) / (self.rate if self.training.centered else 1)
            delta = error.detach() if self.training.centered else delta
        delta = delta if steps.back is None else steps.deltas.to(delta)
        scaled = (delta / self.rate**0.5).to(next(model.parameters()))
        gamma = gamma * self.gain if self.lag_ps else gamma
        loss = mismatch.combined(gamma, scaled, self.fourth_moment) + extra
        return loss if steps.weight is None else loss * steps.weight.to(loss)
