"""RMM's samples. Like ``LaggedPairs``, which are IGM's, they turn sample numbers into steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import Steps, held_blocks
from pyg_diffgeo.structure.rigid import internal_increment

_BLOCKS_HELD_OUT, _NOISY_HELD_OUT = 64, 8192


@dataclass(frozen=True)
class NoisyPoints:
    """RMM: Y is the frame X plus noise, at a time drawn evenly on a log scale from ``times``."""

    frames: Frames
    first: np.ndarray
    times: tuple[float, float]
    dim: float  # of the data, roughly
    centered: bool
    rigid: bool

    def __len__(self) -> int:
        return len(self.first)

    def steps(self, samples: np.ndarray, rng: np.random.Generator) -> Steps:
        clean = self.frames.take(self.first[samples])
        low, high = self.times
        t = torch.from_numpy(low * (high / low) ** rng.random(len(samples)))
        noise = (2 * t[:, None]).sqrt() * torch.from_numpy(
            rng.standard_normal(clean.flatten(1).shape)
        )
        noisy = clean + noise.view_as(clean)
        return Steps(noisy, internal_increment(noisy, clean) if self.rigid else -noise, t)

    def split(self, share: float) -> tuple[NoisyPoints, NoisyPoints]:
        """The held-out points are repeated, since each can be seen under many noises."""
        out = held_blocks(len(self), share, max(1, min(_BLOCKS_HELD_OUT, int(len(self) * share))))
        held = np.tile(self.first[out], -(-_NOISY_HELD_OUT // int(out.sum())))
        return replace(self, first=self.first[~out]), replace(self, first=held)
