"""The functions in which slow motions are sought: soft cells about landmarks, measured by Γ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo.kernel.sampling import farthest_points
from pyg_diffgeo.series.frames import spaced

_FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS = 100, 8, 300
# A cell that is seen in fewer parts of the time would pass for a slow state.
_PERIODS, _LEAST_PERIODS = 300, 4
_WIDTH = 0.6  # of the distance between landmarks
_SHRINK = 0.25  # share of the mean metric in each landmark's, against errors of Γ_θ in rare places
_OVERLAP = 12
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class Cells:
    """Landmarks ``[L, m]``, and matrices ``[L, m, m]`` that turn a step there into cell widths."""

    centers: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(cls, reduced: np.ndarray, gamma: Callable[[np.ndarray], np.ndarray]) -> Cells:
        """``gamma`` gives Γ of the ``reduced`` coordinates at some of their rows."""
        count = int(np.clip(len(reduced) // _FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS))
        index = _landmarks(reduced, count)
        centers, local = reduced[index], gamma(index)
        values, axes = np.linalg.eigh((1 - _SHRINK) * local + _SHRINK * local.mean(0))
        roots = axes / np.sqrt(values.clip(min=1e-12 * values.max()))[:, None]
        gaps = np.linalg.norm(np.einsum("abm,amn->abn", centers - centers[:, None], roots), axis=2)
        spacing = np.sort(gaps, 1)[:, 1:3].mean(1) if len(centers) > 1 else np.ones(1)
        return cls(centers, roots / (_WIDTH * np.median(spacing)))

    def weights(self, reduced: np.ndarray) -> sparse.csr_matrix:
        """The partition of unity at these points, ``[n, L]``."""
        count, dim = self.centers.shape
        linear = torch.from_numpy(self.roots.transpose(1, 0, 2).reshape(dim, -1))
        offset = torch.from_numpy(np.einsum("am,amn->an", self.centers, self.roots).ravel())
        parts = torch.from_numpy(reduced).double().split(_CHUNK_ENTRIES // (count * dim))
        gaps = ((part @ linear - offset).view(-1, count, dim).square_().sum(2) for part in parts)
        found = [gap.topk(min(_OVERLAP, count), largest=False) for gap in gaps]
        values = (-0.5 * torch.cat([f.values for f in found])).softmax(1)
        columns = torch.cat([f.indices for f in found])
        starts = np.arange(0, values.numel() + 1, values.shape[1])
        return sparse.csr_matrix(
            (values.numpy().ravel(), columns.numpy().ravel(), starts), (len(reduced), count)
        )


def _landmarks(points: np.ndarray, count: int) -> np.ndarray:
    """Frames spread evenly over space, so that barriers get some, then drawn in from the rim."""
    pool = spaced(len(points), 20_000)
    sample = points[pool]
    centers = sample[np.unique(farthest_points(sample, count))]
    for _ in range(4):
        cell = cKDTree(centers).query(sample)[1]
        sizes = np.bincount(cell)
        sums = np.stack([np.bincount(cell, axis) for axis in sample.T], 1)
        centers = sums[sizes > 0] / sizes[sizes > 0, None]
    period = np.arange(len(points)) * _PERIODS // len(points)
    visit = cKDTree(centers).query(points)[1] * _PERIODS + period
    periods = np.bincount(np.unique(visit) // _PERIODS, minlength=len(centers))
    kept = periods >= min(_LEAST_PERIODS, np.sort(periods)[-_LEAST_CELLS:][0])
    return pool[np.unique(cKDTree(sample).query(centers[kept])[1])]
