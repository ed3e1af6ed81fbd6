"""A cheap stand-in for positive functions of a conformation that are known at some frames.

It is kernel ridge regression of their logarithms, on the main axes of the log distances.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced

_PAIRS, _AXES, _AXIS_FRAMES, _CANDIDATES = 1000, 96, 2000, 10_000
_SETTINGS = ((1.5, 1e-2), (4.0, 1e-4))  # widths over the usual distance, and ridges
_CHUNK_ENTRIES = 2**19
_FAR_SHARE = 4  # one known frame in so many is chosen to lie far from the others


@dataclass(frozen=True)
class Axes:
    """From conformations to invariant coordinates of total variance about 1."""

    pairs: Tensor
    mean: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, frames: Frames) -> Axes:
        pairs = _pairs(frames.shape[0])
        most = max(_CHUNK_ENTRIES * 32 // math.prod(frames.shape), 2 * _AXES)
        x = _log_distances(frames.take(spaced(len(frames), min(_AXIS_FRAMES, most))), pairs)
        mean = x.mean(0)
        variance, axes = torch.linalg.eigh(((x - mean).T @ (x - mean) / len(x)).double())
        size = variance[-_AXES:].sum().clamp(min=1e-30).sqrt()
        return cls(pairs, mean, (axes[:, -_AXES:] / size).float())

    def __call__(self, frames: Frames, rows: np.ndarray) -> Tensor:
        def of(part: np.ndarray) -> Tensor:
            return (_log_distances(frames.take(part), self.pairs) - self.mean) @ self.matrix

        width = self.pairs.shape[1] + math.prod(frames.shape)
        return torch.cat(each(of, np.array_split(rows, 1 + len(rows) * width // _CHUNK_ENTRIES)))

    def chosen(self, frames: Frames, count: int) -> tuple[np.ndarray, int]:
        """Frames to know: so many evenly spaced ones, and after them some of rare conformations."""
        even = spaced(len(frames), count - count // _FAR_SHARE)
        others = np.setdiff1d(spaced(len(frames), _CANDIDATES), even)
        x, far = self(frames, others), []
        gap, norms = torch.cdist(x, self(frames, even)).amin(1).square().numpy(), x.square().sum(1)
        points, lengths = x.numpy(), norms.numpy()
        for _ in range(min(count - len(even), len(others))):
            far.append(row := int(gap.argmax()))
            gap = np.minimum(gap, lengths + lengths[row] - 2 * points @ points[row])
            gap[row] = -np.inf
        return np.r_[even, others[far]], len(even)


@dataclass(frozen=True)
class Head:
    """``misses`` are the errors of the logarithms at the known points, each left out in turn."""

    points: Tensor
    width: float
    mean: Tensor
    weights: Tensor
    bounds: tuple[Tensor, Tensor]
    misses: Tensor

    @classmethod
    def fitted(cls, points: Tensor, values: Tensor) -> Head:
        logs = values.double().clamp(min=1e-30).log()
        mean, gaps = logs.mean(0), torch.cdist(points.double(), points.double())
        low, high = logs.aminmax(dim=0)
        bounds = (low - (high - low) / 4).float(), (high + (high - low) / 4).float()

        def tried(width: float, ridge: float) -> Head:
            gram = _kernel(gaps, width)
            gram.diagonal().add_(ridge)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
            weights = inverse @ (logs - mean)
            misses = weights / inverse.diagonal()[:, None]
            return cls(points, width, mean, weights, bounds, misses)

        return min((tried(*x) for x in _SETTINGS), key=lambda head: float(head.misses.norm()))

    def __call__(self, x: Tensor) -> Tensor:
        known = self.points.double()

        def of(part: Tensor) -> Tensor:
            logs = _kernel(torch.cdist(part.double(), known), self.width) @ self.weights + self.mean
            return logs.float().clamp(*self.bounds).exp()

        return torch.cat(each(of, x.split(1 + _CHUNK_ENTRIES // (4 * len(known)))))


def _kernel(distance: Tensor, width: float) -> Tensor:
    """Matérn's, of order 3/2."""
    scaled = distance / width
    return scaled.neg().exp_().mul_(scaled.add_(1))


def _pairs(atoms: int) -> Tensor:
    """All pairs, or a sample in which each scale of separation along the chain is as common."""
    if atoms * (atoms - 1) <= 2 * _PAIRS:
        return torch.triu_indices(atoms, atoms, 1)
    rng = np.random.default_rng(0)
    apart = (2 * (atoms / 2) ** rng.random(_PAIRS)).astype(int).clip(max=atoms - 1)
    first = rng.integers(atoms - apart)
    return torch.from_numpy(np.stack([first, first + apart]))


def _log_distances(x: Tensor, pairs: Tensor) -> Tensor:
    by_atom = x.float().permute(1, 2, 0).contiguous()
    step = by_atom.index_select(0, pairs[0]).sub_(by_atom.index_select(0, pairs[1]))
    return step.square_().sum(1).add_(1e-6).log_().T
