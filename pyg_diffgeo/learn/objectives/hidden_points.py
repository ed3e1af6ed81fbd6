"""RMM over many clouds: the network reads the cloud about each noisy point."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from pyg_diffgeo._inputs import as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import mismatch
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.model.cloud import Cloud, CloudCometric
from pyg_diffgeo.learn.objectives.noise_level import RANGE
from pyg_diffgeo.series.spacing import spaced

_CLOUDS_IN_BATCH, _VALIDATION_BATCHES = 8, 8
_BATCH_SIZE = 256
_BOND = (0.9, 4.0)  # Å, from hydrogen's to that between C-alpha atoms
_Batch = tuple[Tensor, Tensor, Tensor]  # steps to the neighbours, which of them count, and to X


def holds_data(samples: Any) -> bool:
    listed = isinstance(samples, list | tuple | Dataset) and isinstance(samples, Sized)
    return listed and len(samples) > 0 and hasattr(samples[0], "edge_stores")


def are_clouds(samples: Sequence[Any]) -> bool:
    """False for single points, and for conformations, whose atoms keep their bonds' lengths."""
    first, last = (getattr(samples[n], "pos", None) for n in (0, len(samples) - 1))
    if first is None or last is None or first.shape != last.shape:
        return True
    if first.dim() != 2 or len(first) == 1:
        return False
    if len(samples) == 1 or first.shape[1] != 3:
        return True
    steps, table = Cloud(first, 0.0).steps(first, 2)
    before, after = steps.norm(dim=2).amax(1), (last[table[:, 0]] - last[table[:, 1]]).norm(dim=1)
    bonded = "z" in samples[0] or _BOND[0] < before.median() < _BOND[1]
    return not (bonded and ((after - before).abs() <= 0.2 * before).float().mean() > 0.8)


def read_clouds(samples: Sequence[Any]) -> list[Cloud]:
    clouds: list[Cloud] = []
    for number in range(len(samples)):
        name, pos = f"pos of sample {number}", getattr(samples[number], "pos", None)
        if pos is None:
            raise InputError(f"Sample {number} has no pos. RMM needs each cloud's points there.")
        points = as_points(pos, name, clouds[0].pos.shape[1] if clouds else None)
        clouds.append(Cloud.of(points.detach().cpu().double(), name))
    return clouds


@dataclass(frozen=True)
class Clouds:
    """The objective of RMM over clouds. Without ``times``, each cloud has its own.

    The point X that a query was drawn from is hidden. Otherwise the best answer would be that
    cloud's own kernel; now it is the covariance under the surface that the other points imply.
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
    ) -> "Clouds":
        """That ``share`` of the clouds is held out. A single cloud serves both purposes."""
        held = set(spaced(len(clouds), max(round(share * len(clouds)), 1)).tolist())
        training = [cloud for number, cloud in enumerate(clouds) if number not in held]
        validation = [cloud for number, cloud in enumerate(clouds) if number in held]
        return cls(training or validation, validation, times, batch_size or _BATCH_SIZE, k)

    def untrained(self, backbone: nn.Module) -> LearnedCometric:
        return CloudCometric(backbone, self.training[0].pos.shape[1:])

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.training), len(self.validation)

    @property
    def identity(self) -> str:
        sums = sum(len(c.pos) for c in self.training), sum(c.t for c in self.training)
        return f"{self.sizes} {self.times} {self.batch_size} {sums[0]} {sums[1]:.9g}"

    def _drawn(self, clouds: list[Cloud], count: int, rng: np.random.Generator) -> _Batch:
        parts = []
        for number in rng.integers(len(clouds), size=_CLOUDS_IN_BATCH):
            cloud = clouds[number]
            low, high = self.times or (cloud.t * factor**2 for factor in RANGE)
            rows = torch.from_numpy(
                rng.integers(len(cloud.pos), size=-(-count // _CLOUDS_IN_BATCH))
            )
            sigma = torch.from_numpy(2 * low * (high / low) ** rng.random((len(rows), 1))).sqrt()
            noise = torch.from_numpy(rng.standard_normal(cloud.pos[rows].shape))
            steps, table = cloud.steps(cloud.pos[rows] + sigma * noise, self.k)
            missing, pad = self.k - table.shape[1], torch.nn.functional.pad
            steps, present = (
                pad(steps / sigma[:, None], (0, 0, 0, missing)),
                pad(table != rows[:, None], (0, missing)),
            )
            parts.append((steps, present, -noise))
        return tuple(map(torch.cat, zip(*parts, strict=True)))  # type: ignore[return-value]

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> _Batch:
        return self._drawn(self.training, -(-self.batch_size // ranks), rng)

    def held_out(self) -> Iterator[_Batch]:
        rng = np.random.default_rng(0)
        return (
            self._drawn(self.validation, self.batch_size, rng) for _ in range(_VALIDATION_BATCHES)
        )

    def loss(self, model: LearnedCometric, batch: _Batch) -> Tensor:
        like = next(model.parameters())
        gamma, shift = model.backbone(batch[0].to(like), batch[1].to(like.device))
        error, ambient = batch[2].to(like) - shift, shift.shape[1]
        return mismatch.combined(gamma, error.detach(), 4 * ambient**2) + error.square().mean(1)
