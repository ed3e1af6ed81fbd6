"""A cheap surrogate for positive functions of a conformation that are known at some frames.

It is kernel ridge regression of their logarithms, on the principal components of the log distances
between atoms. It stands in for a factorisation of Γ at every frame of a long trajectory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced

# Principal component analysis (PCA):
_MOST_PAIRS = 1000  # of atoms, whose distances are the features
_COMPONENTS = 96
_MOST_PCA_FRAMES = 2000
_PCA_ENTRIES = 2**24  # coordinates in those frames, which limits them for a large molecule
_LOG_SMOOTHING = 1e-6  # Å², added to a squared distance before its log is taken

# The choice of training frames:
_OUTLYING_ONE_IN = 4  # one in so many is chosen to lie far from the others
_CANDIDATES = 10_000  # frames among which those are sought

# The regression:
_WIDTHS_AND_RIDGES = ((1.5, 1e-2), (4.0, 1e-4))  # to try; widths are over the usual distance
_EXTRAPOLATION = 0.25  # predicted logs may leave the training range by this share of it

_CHUNK_ENTRIES = 2**19
TINY = 1e-30  # keeps logs and quotients finite


@dataclass(frozen=True)
class DistancePCA:
    """Maps conformations to principal components of their log distances, of total variance 1.

    The components are invariant to rigid motions.
    """

    pairs: Tensor  # [2, pairs], of atoms
    mean: Tensor  # [pairs]
    projection: Tensor  # [pairs, components]

    @classmethod
    def fit(cls, frames: Frames) -> DistancePCA:
        pairs = _atom_pairs(frames.shape[0])
        affordable = max(_PCA_ENTRIES // math.prod(frames.shape), 2 * _COMPONENTS)
        sample = frames.take(spaced(len(frames), min(_MOST_PCA_FRAMES, affordable)))
        x = _log_distances(sample, pairs)
        mean = x.mean(0)
        variance, axes = torch.linalg.eigh(((x - mean).T @ (x - mean) / len(x)).double())
        scale = variance[-_COMPONENTS:].sum().clamp(min=TINY).sqrt()
        return cls(pairs, mean, (axes[:, -_COMPONENTS:] / scale).float())

    def transform(self, frames: Frames, rows: np.ndarray) -> Tensor:
        """Return the components ``[len(rows), components]`` of the frames with these indices."""

        def project(chunk: np.ndarray) -> Tensor:
            return (_log_distances(frames.take(chunk), self.pairs) - self.mean) @ self.projection

        entries = len(rows) * (self.pairs.shape[1] + math.prod(frames.shape))
        return torch.cat(parallel_map(project, np.array_split(rows, 1 + entries // _CHUNK_ENTRIES)))


def training_frames(frames: Frames, pca: DistancePCA, count: int) -> tuple[np.ndarray, int]:
    """Choose the frames at which to compute the functions exactly.

    Most are evenly spaced in time. After them come rare conformations, by farthest-point sampling.

    Returns:
        The indices of up to ``count`` frames, and how many of them are the evenly spaced ones.
    """
    even = spaced(len(frames), count - count // _OUTLYING_ONE_IN)
    candidates = np.setdiff1d(spaced(len(frames), _CANDIDATES), even)
    x = pca.transform(frames, candidates)
    distance2 = torch.cdist(x, pca.transform(frames, even)).amin(1).square().numpy()
    points = x.numpy()
    norms2 = x.square().sum(1).numpy()
    outlying = []
    for _ in range(min(count - len(even), len(candidates))):
        farthest = int(distance2.argmax())
        outlying.append(farthest)
        distance2 = np.minimum(distance2, norms2 + norms2[farthest] - 2 * points @ points[farthest])
        distance2[farthest] = -np.inf
    return np.r_[even, candidates[outlying]], len(even)


@dataclass(frozen=True)
class LogKernelRidge:
    """Kernel ridge regression of the logarithms of F positive functions, known at n points.

    Attributes:
        points: ``[n, components]``.
        width: the length scale of the Matérn kernel.
        mean: of the logs, ``[F]``.
        weights: the dual coefficients, ``[n, F]``.
        bounds: the least and the largest log that may be predicted, each ``[F]``.
        leave_one_out_errors: of the logs, at each point when it is left out, ``[n, F]``.
    """

    points: Tensor
    width: float
    mean: Tensor
    weights: Tensor
    bounds: tuple[Tensor, Tensor]
    leave_one_out_errors: Tensor

    @classmethod
    def fit(cls, points: Tensor, values: Tensor) -> LogKernelRidge:
        """Fit ``values`` ``[n, F]``, with the width and ridge of least leave-one-out error."""
        logs = values.double().clamp(min=TINY).log()
        mean = logs.mean(0)
        distances = torch.cdist(points.double(), points.double())
        low, high = logs.aminmax(dim=0)
        margin = (high - low) * _EXTRAPOLATION
        bounds = (low - margin).float(), (high + margin).float()

        def fit_with(width: float, ridge: float) -> LogKernelRidge:
            gram = _matern(distances, width)
            gram.diagonal().add_(ridge)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
            weights = inverse @ (logs - mean)
            errors = weights / inverse.diagonal()[:, None]
            return cls(points, width, mean, weights, bounds, errors)

        fits = (fit_with(width, ridge) for width, ridge in _WIDTHS_AND_RIDGES)
        return min(fits, key=lambda fit: float(fit.leave_one_out_errors.norm()))

    def predict(self, x: Tensor) -> Tensor:
        """Predict the functions ``[M, F]`` at the points ``[M, components]``."""
        points = self.points.double()

        def predict_chunk(chunk: Tensor) -> Tensor:
            kernel = _matern(torch.cdist(chunk.double(), points), self.width)
            logs = kernel @ self.weights + self.mean
            return logs.float().clamp(*self.bounds).exp()

        return torch.cat(
            parallel_map(predict_chunk, x.split(1 + _CHUNK_ENTRIES // (4 * len(points))))
        )


def _matern(distance: Tensor, width: float) -> Tensor:
    """The Matérn kernel of order 3/2: (1 + r) e^−r, with r = distance / width."""
    scaled = distance / width
    return scaled.neg().exp_().mul_(scaled.add_(1))


def _atom_pairs(atoms: int) -> Tensor:
    """Return all pairs, or a sample whose separations along the chain are log-uniform."""
    if atoms * (atoms - 1) <= 2 * _MOST_PAIRS:
        return torch.triu_indices(atoms, atoms, 1)
    rng = np.random.default_rng(0)
    separation = (2 * (atoms / 2) ** rng.random(_MOST_PAIRS)).astype(int).clip(max=atoms - 1)
    first = rng.integers(atoms - separation)
    return torch.from_numpy(np.stack([first, first + separation]))


def _log_distances(x: Tensor, pairs: Tensor) -> Tensor:
    """Return the logs of the squared distances ``[M, pairs]`` in ``[M, atoms, 3]``."""
    by_atom = x.float().permute(1, 2, 0).contiguous()
    step = by_atom.index_select(0, pairs[0]).sub_(by_atom.index_select(0, pairs[1]))
    return step.square_().sum(1).add_(_LOG_SMOOTHING).log_().T
