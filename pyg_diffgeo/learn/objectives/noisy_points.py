"""The samples of Riemannian metric matching (RMM): data points with Gaussian noise added.

They have the interface of ``LaggedPairs``, which are the samples of intrinsic geometry matching.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import Steps, held_blocks
from pyg_diffgeo.structure.rigid import internal_increment

_MOST_HELD_OUT_BLOCKS = 64  # of consecutive points
_LEAST_HELD_OUT_SAMPLES = 8192


@dataclass(frozen=True)
class NoisyPoints:
    """Draws Y as a frame X plus noise of variance 2t, and gives the step from Y back to X.

    Attributes:
        frames: all the data.
        first: the frame that each sample starts from.
        times: the range from which t is drawn, evenly on a log scale.
        dim: the rough dimension of the data.
        centered: whether steps are measured from a learned mean, and not from Y.
        rigid: whether the frames are conformations, whose steps are freed of rigid motion.
    """

    frames: Frames
    first: np.ndarray
    times: tuple[float, float]
    dim: float
    centered: bool
    rigid: bool

    def __len__(self) -> int:
        return len(self.first)

    def steps(self, samples: np.ndarray, rng: np.random.Generator) -> Steps:
        """Draw a time and a noise for each of the samples with these indices."""
        clean = self.frames.take(self.first[samples])
        low, high = self.times
        t = torch.from_numpy(low * (high / low) ** rng.random(len(samples)))
        unit_noise = torch.from_numpy(rng.standard_normal(clean.flatten(1).shape))
        noise = (2 * t[:, None]).sqrt() * unit_noise
        noisy = clean + noise.view_as(clean)
        return Steps(noisy, internal_increment(noisy, clean) if self.rigid else -noise, t)

    def split(self, share: float) -> tuple[NoisyPoints, NoisyPoints]:
        """Split into training samples and a held-out ``share``.

        The held-out points are repeated, since each can be seen under many noises.
        """
        blocks = max(1, min(_MOST_HELD_OUT_BLOCKS, int(len(self) * share)))
        is_held_out = held_blocks(len(self), share, blocks)
        repeats = math.ceil(_LEAST_HELD_OUT_SAMPLES / int(is_held_out.sum()))
        training = replace(self, first=self.first[~is_held_out])
        return training, replace(self, first=np.tile(self.first[is_held_out], repeats))
