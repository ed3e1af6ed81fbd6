"""The functions in which slow motions are sought: soft cells about landmarks, measured by Γ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo.kernel.sampling import farthest_points
from pyg_diffgeo.kinetics import _loops
from pyg_diffgeo.series.spacing import spaced

_FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS = 100, 8, 300
_POOL = 20_000
_WIDTH = 0.6  # of the distance between landmarks
_SHRINK = 0.25  # share of the mean metric in each landmark's, against errors of Γ_θ in rare places
_OVERLAP = 12
SMOOTH = 2.0  # the spread for Γ's energy, which feels ripples that a finite step passes over
_CHUNK_ENTRIES = 2**18


@dataclass(frozen=True)
class Cells:
    """Landmarks ``[L, m]``, and matrices ``[L, m, m]`` that turn a step there into cell widths.

    Their functions reach ``spread`` times as far as that.
    """

    centers: np.ndarray
    roots: np.ndarray
    spread: float = 1.0

    @classmethod
    def of(cls, reduced: np.ndarray, gamma: Callable[[np.ndarray], np.ndarray] | None) -> Cells:
        """``gamma`` gives Γ of the ``reduced`` coordinates at some rows. None takes it to be I."""
        index = _landmarks(reduced, _count(len(reduced)))
        centers, same = reduced[index], np.eye(reduced.shape[1])
        local = np.tile(same, (len(index), 1, 1)) if gamma is None else gamma(index)
        values, axes = np.linalg.eigh((1 - _SHRINK) * local + _SHRINK * local.mean(0))
        roots = axes / np.sqrt(values.clip(min=1e-12 * values.max()))[:, None]
        gaps = np.linalg.norm((centers - centers[:, None]) @ roots, axis=2)
        spacing = np.sort(gaps, 1)[:, 1:3].mean(1) if len(centers) > 1 else np.ones(1)
        return cls(centers, roots / (_WIDTH * np.median(spacing)))

    def polynomials(self) -> np.ndarray:
        """Squared distances to the landmarks, as coefficients of :func:`monomials`."""
        metric = self.roots @ self.roots.mT / self.spread**2
        pull = (metric @ self.centers[..., None])[..., 0]
        i, j = np.triu_indices(self.centers.shape[1])
        squares = metric[:, i, j] * np.where(i == j, 1, 2)
        return np.c_[(pull * self.centers).sum(1), -2 * pull, squares].T

    def weights(self, reduced: np.ndarray) -> sparse.csr_matrix:
        """The partition of unity at these points, ``[n, L]``. Each row starts with its largest."""
        count, coefficients = len(self.centers), self.polynomials()
        shape, step = (
            (len(reduced), min(round(_OVERLAP * self.spread**2), count)),
            _CHUNK_ENTRIES // count,
        )
        columns, shares = np.zeros(shape, np.int32), np.zeros(shape)
        for start in range(0, len(reduced), step):
            rows = slice(start, start + step)
            gaps = monomials(reduced[rows]) @ coefficients
            _loops.nearest_shares(gaps, columns[rows], shares[rows])
        return _packed(shares, columns, count)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        """The derivatives of ``weights`` along ``directions`` ``[n, d, m]``, as ``[n·d, L]``."""
        columns, shares = table(self.weights(reduced))
        metric, logs = self.roots @ self.roots.mT / self.spread**2, []
        for rows in np.array_split(
            np.arange(len(reduced)), 1 + columns.size * metric[0].size // 2**22
        ):
            offsets = reduced[rows, None] - self.centers[columns[rows]]
            logs.append(
                -directions[rows] @ (offsets[:, :, None] @ metric[columns[rows]])[:, :, 0].mT
            )
        rates = np.concatenate(logs)
        slopes = shares[:, None] * (rates - rates @ shares[..., None])
        columns = np.repeat(columns, directions.shape[1], 0)
        return _packed(slopes.reshape(columns.shape), columns, len(self.centers))


class Linear:
    """In place of cells: 1 less the sum of the reduced coordinates, and then each of those."""

    def weights(self, reduced: np.ndarray) -> sparse.csr_matrix:
        return self._rows(reduced, 1)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        return self._rows(directions.reshape(-1, reduced.shape[1]), 0)

    @staticmethod
    def _rows(x: np.ndarray, total: int) -> sparse.csr_matrix:
        values = np.c_[total - x.sum(1), x]
        return _packed(values, np.tile(np.arange(values.shape[1]), (len(x), 1)), values.shape[1])


def _count(frames: int) -> int:
    return int(np.clip(frames // _FRAMES_PER_CELL, _LEAST_CELLS, _MOST_CELLS))


def most_axes(frames: int) -> int:
    """More would be fitted to noise, and could not be filled with cells."""
    return max(round(_count(frames) ** 0.4), 3)


def monomials(x: np.ndarray) -> np.ndarray:
    """1, the coordinates, and their products in the order of ``triu_indices``."""
    i, j = np.triu_indices(x.shape[1])
    return np.concatenate([np.ones((len(x), 1)), x, x[:, i] * x[:, j]], 1)


def table(basis: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of each row."""
    return basis.indices.reshape(basis.shape[0], -1), basis.data.reshape(basis.shape[0], -1)


def own_cell(basis: sparse.csr_matrix) -> np.ndarray:
    return table(basis)[0][:, 0].astype(np.int64)


def thinned(cell: np.ndarray, count: int) -> np.ndarray:
    """Equally many rows from each cell, so that barriers keep all of theirs."""
    order = np.random.default_rng(0).permutation(len(cell))
    order = order[np.argsort(cell[order].astype(np.int16), kind="stable")]
    turn = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def carried(cell: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The weight that each of some ``rows`` stands for, so that every cell keeps its own."""
    whole, part = (
        np.bincount(c, w, cell.max() + 1) for c, w in ((cell, weight), (cell[rows], weight[rows]))
    )
    return weight[rows] * (whole / np.where(part > 0, part, 1))[cell[rows]]


def products(basis: sparse.csr_matrix, weight: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    """Σ weight · χ(x) χ(y)ᵀ over pairs of rows, or over each row with itself, ``[L, L]``."""
    total, rows = np.zeros((basis.shape[1],) * 2), np.arange(len(weight))
    _loops.add_products(total, *table(basis), *(ends or (rows, rows)), weight)
    return total


def _packed(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_matrix:
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(values), count))


def _landmarks(points: np.ndarray, count: int) -> np.ndarray:
    """Frames spread evenly over space, so that barriers get some, then drawn in from the rim."""
    pool = spaced(len(points), _POOL)
    sample = points[pool]
    centers = sample[np.unique(farthest_points(sample, count))]
    for _ in range(4):
        cell = cKDTree(centers).query(sample)[1]
        sizes = np.bincount(cell)
        sums = np.stack([np.bincount(cell, axis) for axis in sample.T], 1)
        centers = sums[sizes > 0] / sizes[sizes > 0, None]
    return pool[np.unique(cKDTree(sample).query(centers)[1])]
