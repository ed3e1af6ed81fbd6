"""Riemannian metric matching (RMM) over many point clouds.

The network reads the cloud about each noisy query, so one model serves clouds that it has not seen.
"""

import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.data import Dataset

from pyg_diffgeo._inputs import as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import mismatch
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.model.cloud import Cloud, CloudCometric
from pyg_diffgeo.learn.objectives.noise_level import time_range_about
from pyg_diffgeo.series.spacing import spaced

_BATCH_SIZE = 256  # queries
_CLOUDS_IN_BATCH = 8
_VALIDATION_BATCHES = 8

# Samples are conformations of a molecule if most points keep the distance to their nearest one.
_BOND_LENGTHS = (0.9, 4.0)  # Å, from a bond to hydrogen to the distance between C-alpha atoms
_BOND_TOLERANCE = 0.2  # the relative change of a distance that still counts as kept
_LEAST_KEPT_SHARE = 0.8


class _Batch(NamedTuple):
    """M noisy queries. Lengths are in standard deviations of the noise."""

    steps: Tensor  # [M, k, D], to the nearest points of the cloud
    present: Tensor  # [M, k], False for the hidden point and for padding
    target: Tensor  # [M, D], the step to the hidden point


def holds_pyg_data(samples: Any) -> bool:
    """Tell whether ``samples`` is a list or dataset of PyG ``Data``, without importing PyG."""
    is_sequence = isinstance(samples, list | tuple | Dataset) and isinstance(samples, Sized)
    return is_sequence and len(samples) > 0 and hasattr(samples[0], "edge_stores")


def are_clouds(samples: Sequence[Any]) -> bool:
    """Tell whether each ``Data`` is a cloud, and not a single point or a conformation."""
    first = getattr(samples[0], "pos", None)
    last = getattr(samples[len(samples) - 1], "pos", None)
    if first is None or last is None or first.shape != last.shape:
        return True
    if first.dim() != 2 or len(first) == 1:
        return False
    if len(samples) == 1 or first.shape[1] != 3:
        return True
    return not _are_conformations(first, last, has_elements="z" in samples[0])


def _are_conformations(first: Tensor, last: Tensor, *, has_elements: bool) -> bool:
    """Tell whether the points are bonded atoms, whose bonds keep their lengths in both samples."""
    steps, pairs = Cloud(first, t=0.0).steps(first, k=2)
    before = steps.norm(dim=2).amax(1)
    after = (last[pairs[:, 0]] - last[pairs[:, 1]]).norm(dim=1)
    is_bonded = has_elements or _BOND_LENGTHS[0] < before.median() < _BOND_LENGTHS[1]
    is_kept = (after - before).abs() <= _BOND_TOLERANCE * before
    return bool(is_bonded and is_kept.float().mean() > _LEAST_KEPT_SHARE)


def read_clouds(samples: Sequence[Any]) -> list[Cloud]:
    """Check the ``pos`` of each sample, and choose a diffusion time for it."""
    clouds: list[Cloud] = []
    for number in range(len(samples)):
        name = f"pos of sample {number}"
        pos = getattr(samples[number], "pos", None)
        if pos is None:
            raise InputError(f"Sample {number} has no pos. RMM needs each cloud's points there.")
        points = as_points(pos, name, clouds[0].pos.shape[1] if clouds else None)
        clouds.append(Cloud.of(points.detach().cpu().double(), name))
    return clouds


@dataclass(frozen=True)
class CloudObjective:
    """The objective of RMM over clouds.

    The point X that a query was drawn from is hidden. Otherwise the best answer would be that
    cloud's own kernel; now it is the covariance under the surface that the other points imply.

    Attributes:
        times: the range of diffusion times, or None for a range about each cloud's own.
        batch_size: queries in each step.
        k: neighbours of each query.
    """

    training: list[Cloud]
    validation: list[Cloud]
    times: tuple[float, float] | None
    batch_size: int
    k: int

    @classmethod
    def of(
        cls,
        clouds: list[Cloud],
        times: tuple[float, float] | None,
        share: float,
        batch_size: int | None,
        k: int,
    ) -> "CloudObjective":
        """Hold out a ``share`` of the clouds. A single cloud serves both purposes."""
        held_out = set(spaced(len(clouds), max(round(share * len(clouds)), 1)).tolist())
        training = [cloud for number, cloud in enumerate(clouds) if number not in held_out]
        validation = [cloud for number, cloud in enumerate(clouds) if number in held_out]
        return cls(training or validation, validation, times, batch_size or _BATCH_SIZE, k)

    def untrained(self, backbone: nn.Module) -> LearnedCometric:
        return CloudCometric(backbone, self.training[0].pos.shape[1:])

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.training), len(self.validation)

    @property
    def identity(self) -> str:
        total_points = sum(len(cloud.pos) for cloud in self.training)
        total_time = sum(cloud.t for cloud in self.training)
        return f"{self.sizes} {self.times} {self.batch_size} {total_points} {total_time:.9g}"

    def _draw(self, clouds: list[Cloud], count: int, rng: np.random.Generator) -> _Batch:
        """Draw at least ``count`` queries, evenly from a few random clouds."""
        per_cloud = math.ceil(count / _CLOUDS_IN_BATCH)
        parts = [
            self._draw_queries(clouds[number], per_cloud, rng)
            for number in rng.integers(len(clouds), size=_CLOUDS_IN_BATCH)
        ]
        return _Batch(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    def _draw_queries(self, cloud: Cloud, count: int, rng: np.random.Generator) -> _Batch:
        """Add noise to random points of a cloud, at times drawn evenly on a log scale."""
        low, high = self.times or time_range_about(cloud.t)
        hidden = torch.from_numpy(rng.integers(len(cloud.pos), size=count))
        sigma = torch.from_numpy(2 * low * (high / low) ** rng.random((count, 1))).sqrt()
        noise = torch.from_numpy(rng.standard_normal(cloud.pos[hidden].shape))
        steps, neighbors = cloud.steps(cloud.pos[hidden] + sigma * noise, self.k)
        missing = self.k - neighbors.shape[1]  # in a cloud of fewer than k points
        return _Batch(
            steps=pad(steps / sigma[:, None], (0, 0, 0, missing)),
            present=pad(neighbors != hidden[:, None], (0, missing)),
            target=-noise,
        )

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> _Batch:
        return self._draw(self.training, math.ceil(self.batch_size / ranks), rng)

    def held_out(self) -> Iterator[_Batch]:
        rng = np.random.default_rng(0)
        return (
            self._draw(self.validation, self.batch_size, rng) for _ in range(_VALIDATION_BATCHES)
        )

    def loss(self, model: LearnedCometric, batch: _Batch) -> Tensor:
        """Fit the shift to the hidden point, and Γ to the outer product of the shift's error."""
        weight = next(model.parameters())
        gamma, shift = model.backbone(batch.steps.to(weight), batch.present.to(weight.device))
        error = batch.target.to(weight) - shift
        ambient = shift.shape[1]
        matching = mismatch.combined(gamma, error.detach(), fourth_moment=4 * ambient**2)
        return matching + error.square().mean(1)
