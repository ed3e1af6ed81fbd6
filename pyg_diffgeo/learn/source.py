"""One body of training data, with the scales that make its loss of size 1."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pyg_diffgeo.errors import ConvergenceError, InputError
from pyg_diffgeo.learn import _losses
from pyg_diffgeo.learn._objectives import NoisyPoints
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.series.frames import spaced
from pyg_diffgeo.series.pairs import LaggedPairs, Steps
from pyg_diffgeo.structure.molecule import Molecule

_SAMPLE_ENTRIES = 2**22  # numbers from which the sizes of points and of increments are measured
_LEAST_RATE = 0.05  # in many dimensions, errors of the learned mean leave this much of the noise
_ATOMS_PER_BATCH, _NUMBERS_PER_BATCH = 640, 25_000


def default_batch_size(coordinates: int, molecule: Molecule | None) -> int:
    if molecule is not None:
        return min(max(_ATOMS_PER_BATCH // len(molecule), 4), 128)
    return min(max(_NUMBERS_PER_BATCH // coordinates, 16), 512)


@dataclass(frozen=True)
class Source:
    """``rate`` is the mean of Γ's diagonal, and ``fourth_moment`` that of |δ|⁴ / rate²."""

    training: LaggedPairs | NoisyPoints
    validation: LaggedPairs | NoisyPoints
    molecule: Molecule | None
    batch_size: int
    center: Tensor
    spread: Tensor
    rate: float
    fourth_moment: float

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

    @property
    def identity(self) -> str:
        """Enough to tell whether a checkpoint was made on this data."""
        sizes = len(self.training), self.batch_size, self.spread, self.rate, self.fourth_moment
        return " ".join(f"{float(size):.9g}" for size in sizes)

    def loss(self, model: LearnedCometric, steps: Steps) -> Tensor:
        """At each of the steps."""
        at, t, delta = (x.to(model.rate.device) for x in (steps.at, steps.t, steps.delta))
        gamma, shift = model._unscaled(at, t, self.molecule)
        if not bool(gamma.diagonal().detach().sum() < 1e20):
            raise ConvergenceError("the network's output is no longer finite")
        extra: Tensor | float = 0.0
        if shift is not None and isinstance(self.training, NoisyPoints):
            error = delta - shift / (2 * t[:, None]).sqrt()
            extra = error.square().mean(1) / (self.rate if self.training.centered else 1)
            delta = error.detach() if self.training.centered else delta
        scaled = (delta / self.rate**0.5).to(next(model.parameters()))
        return _losses.combined(gamma, scaled, self.fourth_moment) + extra
