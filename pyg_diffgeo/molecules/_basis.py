"""Functions of a conformation in which slow motions are sought: soft cells of the learned metric.

Conformations are first reduced to the few directions that spread far compared with one step. Cells
about landmarks are then measured there by Γ_θ, pushed forward at each landmark.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.datasets._molecule import Molecule
from pyg_diffgeo.kernel._sampling import farthest_points
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn._objectives import Frames, LaggedPairs, spaced
from pyg_diffgeo.metric import pushforward
from pyg_diffgeo.metric._eigen import fix_signs
from pyg_diffgeo.metric._rigid import best_rotation, centered, mean_structure

_PLACED_ATOMS, _PAIRED_ATOMS = 200, 24  # whose positions, and whose distances, describe a frame
_FITTED_PAIRS, _PAIRS_PER_AXIS = 20_000, 30  # more axes than this would fit noise as slow motion
_LEAST_AXES, _MOST_AXES, _SLOW = 2, 6, 0.25  # an axis is kept if its autocorrelation is above this
_FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS = 100, 8, 300
# A cell that is seen in fewer parts of the time would pass for a slow state.
_PERIODS, _LEAST_PERIODS = 300, 4
_WIDTH = 0.6  # of the distance between landmarks
_SHRINK = 0.25  # share of the mean metric in each landmark's, against errors of Γ_θ in rare places
_OVERLAP = 12
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class Projection:
    """From frames to reduced coordinates. ``reference`` is empty if they are no conformations."""

    reference: np.ndarray
    atoms: np.ndarray
    pairs: np.ndarray
    mean: np.ndarray
    axes: np.ndarray

    def aligned(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x
        return centered(x) @ best_rotation(x.detach(), torch.from_numpy(self.reference))

    def describe(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x.flatten(1)
        distances = (x[:, self.pairs[:, 0]] - x[:, self.pairs[:, 1]]).norm(dim=2)
        return torch.cat([self.aligned(x)[:, self.atoms].flatten(1), distances], 1)

    def __call__(self, x: Tensor) -> Tensor:
        return (self.describe(x) - torch.from_numpy(self.mean)) @ torch.from_numpy(self.axes)

    def of_frames(self, frames: Frames, index: np.ndarray | None = None) -> np.ndarray:
        index = np.arange(len(frames)) if index is None else index
        return np.concatenate([self(frames.take(rows)).numpy() for rows in parts(index, frames)])


def parts(index: np.ndarray, frames: Frames) -> list[np.ndarray]:
    """Frame numbers in pieces of a bounded size in memory."""
    return np.array_split(index, 1 + len(index) * int(np.prod(frames.shape)) // _CHUNK_ENTRIES)


@dataclass(frozen=True)
class Reduction:
    """The slow projection, the plain principal one, and whether the frames have a time order."""

    slow: Projection
    principal: Projection
    ordered: bool


def reduce(pairs: LaggedPairs, molecule: Molecule | None) -> Reduction:
    """Solve Cov v = κ E[δδᵀ] v. The axes are scaled so that one step has length 1 along each."""
    frames, rows = pairs.frames, spaced(len(pairs), _FITTED_PAIRS)
    reference, atoms, paired = np.zeros((0, 3)), np.zeros(0, int), np.zeros((0, 2), int)
    if molecule is not None:
        trace = np.flatnonzero(np.array(molecule.names) == "CA")
        chosen = (
            trace if len(molecule) > _PAIRED_ATOMS and len(trace) >= 6 else np.arange(len(molecule))
        )
        reference = mean_structure(frames.take(spaced(len(frames), 1000))).numpy()
        atoms = chosen[spaced(len(chosen), _PLACED_ATOMS)]
        paired = chosen[spaced(len(chosen), _PAIRED_ATOMS)]
        paired = paired[np.stack(np.triu_indices(len(paired), 1), 1)]
    plain = Projection(reference, atoms, paired, np.zeros(0), np.zeros(0))
    x, y = (
        np.concatenate(
            [plain.describe(frames.take(part)).numpy() for part in parts(ends[rows], frames)]
        )
        for ends in (pairs.first, pairs.second)
    )
    mean, unit = (x.mean(0) + y.mean(0)) / 2, np.ones(x.shape[1]) if molecule else x.std(0) + 1e-300
    for values in (x, y):
        values -= mean
        values /= unit
    variance, axes = linalg.eigh((x.T @ x + y.T @ y) / (2 * len(x)))
    count = min(
        int((variance > 1e-9 * variance[-1]).sum()), max(len(x) // _PAIRS_PER_AXIS, _LEAST_AXES + 1)
    )
    white = fix_signs(
        torch.from_numpy(axes[:, ::-1][:, :count] / variance[::-1][:count] ** 0.5)
    ).numpy()
    x, y, white = x @ white, y @ white, white / unit[:, None]
    memory, turn = linalg.eigh((x.T @ y + y.T @ x) / (2 * len(x)))
    ordered = bool((x * y).mean(0)[:10].max() > 4 / len(x) ** 0.5)  # four standard errors
    kept = np.clip((memory > _SLOW).sum(), _LEAST_AXES, _MOST_AXES)
    slow = fix_signs(
        torch.from_numpy(white @ (turn / (2 - 2 * memory).clip(min=1e-9) ** 0.5)[:, ::-1][:, :kept])
    ).numpy()
    principal = (
        white[:, :_MOST_AXES] * (variance[::-1][: min(count, _MOST_AXES)] / variance[-1]) ** 0.5
    )
    first, second = (Projection(reference, atoms, paired, mean, a) for a in (slow, principal))
    return Reduction(first, second, ordered)


@dataclass(frozen=True)
class Cells:
    """Landmarks ``[L, m]``, and matrices ``[L, m, m]`` that turn a step there into cell widths."""

    centers: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(
        cls, reduced: np.ndarray, frames: Frames, projection: Projection, model: LearnedCometric
    ) -> Cells:
        count = int(np.clip(len(reduced) // _FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS))
        index = _landmarks(reduced, count)
        centers, local = reduced[index], pushforward(model, projection, frames.take(index)).numpy()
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
        found = [
            (part @ linear - offset)
            .view(len(part), count, dim)
            .square_()
            .sum(2)
            .topk(min(_OVERLAP, count), largest=False)
            for part in torch.from_numpy(reduced).double().split(_CHUNK_ENTRIES // (count * dim))
        ]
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
        centers = (
            np.stack([np.bincount(cell, axis)[sizes > 0] for axis in sample.T], 1)
            / sizes[sizes > 0, None]
        )
    period = np.arange(len(points)) * _PERIODS // len(points)
    visit = cKDTree(centers).query(points)[1] * _PERIODS + period
    periods = np.bincount(np.unique(visit) // _PERIODS, minlength=len(centers))
    kept = periods >= min(_LEAST_PERIODS, np.sort(periods)[-_LEAST_CELLS:][0])
    return pool[np.unique(cKDTree(sample).query(centers[kept])[1])]
