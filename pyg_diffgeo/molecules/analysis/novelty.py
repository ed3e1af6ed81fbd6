"""Novelty detection: marks new frames that lie far from all those that an analysis has seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric.paths import nearest
from pyg_diffgeo.molecules.records import Study

_SHRINKAGE = 0.01  # of the mean variance, added to each direction's, since few frames hide some
_FOLDS = 8  # blocks of time, each of which is held out in turn
_HELD_OUT_FRAMES = 150  # at most, from each block
_CHUNK_FRAMES = 500
# A frame is novel this many times further beyond the median of the held-out distances than their
# upper decile is. Were they normal, that would be four standard deviations.
_MARGIN = 3.1
_LEAST_DISTANCE = 0.75  # standard deviations; in few dimensions the sample is far denser than that


@dataclass(frozen=True, eq=False)
class Novelty:
    """A test on the distance from a frame to its nearest neighbour in the analysis's sample.

    Distances are taken in all the descriptors, whitened. The slow axes alone would not do: they
    know only the motions that were seen.

    Attributes:
        sample: the whitened descriptors of the sample, ``[n, F]``.
        limit: the distance beyond which a frame is novel.
    """

    study: Study
    whitening: _Whitening
    sample: Tensor
    limit: float

    @classmethod
    def of(cls, study: Study) -> Novelty:
        """Set the limit by cross-validation, from the distances of held-out blocks of frames."""
        reference = study.reference
        chunks = torch.from_numpy(reference.sample).split(_CHUNK_FRAMES)
        features = torch.cat([reference.projection.describe(chunk.double()) for chunk in chunks])
        one_unit = reference.molecule is not None
        fold = torch.arange(len(features)) * _FOLDS // len(features)
        distances = []
        for number in fold.unique():
            training = features[fold != number]
            held_out = features[fold == number]
            held_out = held_out[:: 1 + len(held_out) // _HELD_OUT_FRAMES]
            whitening = _Whitening.of(training, one_unit=one_unit)
            distances.append(nearest(whitening(training), whitening(held_out), 1)[0])
        median, upper_decile = np.quantile(torch.cat(distances).numpy(), [0.5, 0.9])
        limit = max(median + _MARGIN * (upper_decile - median), _LEAST_DISTANCE)
        whitening = _Whitening.of(features, one_unit=one_unit)
        return cls(study, whitening, whitening(features), float(limit))

    def __call__(self, x: Tensor) -> Tensor:
        """Whether each of the frames is novel."""
        features = self.whitening(self.study.reference.projection.describe(x))
        return nearest(self.sample, features, 1)[0][:, 0] > self.limit


@dataclass(frozen=True, eq=False)
class _Whitening:
    mean: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, features: Tensor, *, one_unit: bool) -> _Whitening:
        """Fit to ``features`` ``[n, F]``. Unless they share ``one_unit``, standardise them."""
        spread = features.std(0, correction=0)
        unit = torch.ones_like(spread) if one_unit else torch.where(spread > 0, spread, 1)
        variances, axes = torch.linalg.eigh(torch.atleast_2d((features / unit).T.cov()))
        scale = (variances + _SHRINKAGE * variances.mean()).clamp(min=1e-300).rsqrt()
        return cls(features.mean(0), axes * scale / unit[:, None])

    def __call__(self, features: Tensor) -> Tensor:
        return ((features - self.mean) @ self.matrix).float()
