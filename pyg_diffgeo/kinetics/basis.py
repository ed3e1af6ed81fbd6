"""The basis functions in which slow processes are sought.

Where a Markov state model has crisp microstates, these are soft ones: normalised Gaussians about
cluster centres, which sum to 1 at every point. Their values at the frames are a sparse matrix with
equally many entries in each row, the largest first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.kernel.sampling import farthest_points
from pyg_diffgeo.series.spacing import spaced

_FRAMES_PER_MICROSTATE = 100
_LEAST_MICROSTATES = 8
_MOST_MICROSTATES = 300
_CLUSTERED_FRAMES = 20_000
_KMEANS_ROUNDS = 4  # few, so that centres leave the rim but stay on the barriers
_WIDTH = 0.6  # of the distance between centres
_SHRINK = 0.25  # share of the mean Γ in each centre's, against errors of Γ_θ in rare places
_OVERLAP = 12  # functions that count at one point
SMOOTH = 2.0  # the spread for Γ's energy, which feels ripples that a finite step passes over
_CHUNK_ENTRIES = 2**18
_compile = compiler(reorder=False)


@dataclass(frozen=True)
class Microstates:
    """Soft microstates in m reduced coordinates.

    Attributes:
        centers: ``[L, m]``.
        roots: matrices ``[L, m, m]`` that turn a step from each centre into widths of its Gaussian.
        spread: a factor on all widths.
    """

    centers: np.ndarray
    roots: np.ndarray
    spread: float = 1.0

    @classmethod
    def of(
        cls, reduced: np.ndarray, gamma: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> Microstates:
        """Cluster the frames. ``gamma`` gives Γ at some rows, to shape each Gaussian."""
        rows = _cluster_centers(reduced, microstate_count(len(reduced)))
        centers = reduced[rows]
        identity = np.tile(np.eye(reduced.shape[1]), (len(rows), 1, 1))
        local = identity if gamma is None else gamma(rows)
        values, axes = np.linalg.eigh((1 - _SHRINK) * local + _SHRINK * local.mean(0))
        roots = axes / np.sqrt(values.clip(min=1e-12 * values.max()))[:, None]
        gaps = np.linalg.norm((centers - centers[:, None]) @ roots, axis=2)
        spacing = np.sort(gaps, 1)[:, 1:3].mean(1) if len(centers) > 1 else np.ones(1)
        return cls(centers, roots / (_WIDTH * np.median(spacing)))

    @property
    def _metrics(self) -> np.ndarray:
        return self.roots @ self.roots.mT / self.spread**2

    def polynomials(self) -> np.ndarray:
        """Squared distances to the centres, as coefficients ``[terms, L]`` of ``_monomials``."""
        metrics = self._metrics
        linear = (metrics @ self.centers[..., None])[..., 0]
        i, j = np.triu_indices(self.centers.shape[1])
        quadratic = metrics[:, i, j] * np.where(i == j, 1, 2)
        return np.c_[(linear * self.centers).sum(1), -2 * linear, quadratic].T

    def values(self, reduced: np.ndarray) -> sparse.csr_matrix:
        """The functions at these points, ``[n, L]``."""
        count = len(self.centers)
        coefficients = self.polynomials()
        shape = len(reduced), min(round(_OVERLAP * self.spread**2), count)
        columns = np.zeros(shape, np.int32)
        shares = np.zeros(shape)
        step = _CHUNK_ENTRIES // count
        for start in range(0, len(reduced), step):
            rows = slice(start, start + step)
            _nearest_softmax(_monomials(reduced[rows]) @ coefficients, columns[rows], shares[rows])
        return _packed(shares, columns, count)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        """The functions' derivatives along ``directions`` ``[n, d, m]``, as ``[n·d, L]``."""
        columns, shares = row_entries(self.values(reduced))
        metrics = self._metrics
        pieces = 1 + columns.size * metrics[0].size // (16 * _CHUNK_ENTRIES)
        parts = []
        for rows in np.array_split(np.arange(len(reduced)), pieces):
            offsets = reduced[rows, None] - self.centers[columns[rows]]
            gradients = (offsets[:, :, None] @ metrics[columns[rows]])[:, :, 0]
            parts.append(-directions[rows] @ gradients.mT)
        log_slopes = np.concatenate(parts)
        slopes = shares[:, None] * (log_slopes - log_slopes @ shares[..., None])
        columns = np.repeat(columns, directions.shape[1], 0)
        return _packed(slopes.reshape(columns.shape), columns, len(self.centers))


class LinearBasis:
    """The reduced coordinates themselves, after a first function that makes the sum 1."""

    def values(self, reduced: np.ndarray) -> sparse.csr_matrix:
        return self._rows(reduced, total=1)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        return self._rows(directions.reshape(-1, reduced.shape[1]), total=0)

    @staticmethod
    def _rows(x: np.ndarray, total: int) -> sparse.csr_matrix:
        values = np.c_[total - x.sum(1), x]
        return _packed(values, np.tile(np.arange(values.shape[1]), (len(x), 1)), values.shape[1])


def microstate_count(frames: int) -> int:
    return int(np.clip(frames // _FRAMES_PER_MICROSTATE, _LEAST_MICROSTATES, _MOST_MICROSTATES))


def most_axes(frames: int) -> int:
    """The number of reduced coordinates that so many frames can fill with microstates."""
    return max(round(microstate_count(frames) ** 0.4), 4)


def row_entries(basis: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values in each row."""
    return basis.indices.reshape(basis.shape[0], -1), basis.data.reshape(basis.shape[0], -1)


def discretized(basis: sparse.csr_matrix) -> np.ndarray:
    """The discrete trajectory: each frame's nearest microstate."""
    return row_entries(basis)[0][:, 0].astype(np.int64)


def stratified(microstate: np.ndarray, count: int) -> np.ndarray:
    """A sample of rows, equally many from each microstate, so that rare ones keep all theirs."""
    order = np.random.default_rng(0).permutation(len(microstate))
    order = order[np.argsort(microstate[order].astype(np.int16), kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(microstate[order], microstate[order])
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def sample_weights(microstate: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Weights for the frames ``rows`` alone, with which each microstate keeps its total."""
    count = microstate.max() + 1
    whole = np.bincount(microstate, weight, count)
    part = np.bincount(microstate[rows], weight[rows], count)
    return weight[rows] * (whole / np.where(part > 0, part, 1))[microstate[rows]]


def products(basis: sparse.csr_matrix, weight: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    """Σ weight · χ(x) χ(y)ᵀ ``[L, L]``, over two arrays of rows or over each row with itself."""
    total = np.zeros((basis.shape[1],) * 2)
    rows = np.arange(len(weight))
    _add_products(total, *row_entries(basis), *(ends or (rows, rows)), weight)
    return total


def _monomials(x: np.ndarray) -> np.ndarray:
    """1, the coordinates, and their products in the order of ``triu_indices``."""
    i, j = np.triu_indices(x.shape[1])
    return np.concatenate([np.ones((len(x), 1)), x, x[:, i] * x[:, j]], 1)


def _packed(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_matrix:
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(values), count))


def _cluster_centers(points: np.ndarray, count: int) -> np.ndarray:
    """Rows of ``points``: a farthest-point sample, moved by a few rounds of k-means."""
    pool = spaced(len(points), _CLUSTERED_FRAMES)
    sample = points[pool]
    centers = sample[np.unique(farthest_points(sample, count))]
    for _ in range(_KMEANS_ROUNDS):
        nearest = cKDTree(centers).query(sample)[1]
        sizes = np.bincount(nearest)
        sums = np.stack([np.bincount(nearest, axis) for axis in sample.T], 1)
        centers = sums[sizes > 0] / sizes[sizes > 0, None]
    return pool[np.unique(cKDTree(sample).query(centers)[1])]


@_compile
def _nearest_softmax(squares: Any, columns: Any, shares: Any) -> None:
    """For each row of squared distances: where the smallest are, and softmax(−d²/2) there."""
    width = columns.shape[1]
    for row in range(len(squares)):
        least = shares[row]
        where = columns[row]
        least[:] = np.inf
        for column in range(squares.shape[1]):
            square = squares[row, column]
            slot = width - 1
            if square < least[slot]:
                while slot > 0 and least[slot - 1] > square:
                    least[slot] = least[slot - 1]
                    where[slot] = where[slot - 1]
                    slot -= 1
                least[slot] = square
                where[slot] = column
        first = least[0]
        total = 0.0
        for slot in range(width):
            least[slot] = np.exp((first - least[slot]) / 2)
            total += least[slot]
        for slot in range(width):
            least[slot] /= total


@_compile
def _add_products(
    out: Any, columns: Any, values: Any, first: Any, second: Any, weight: Any
) -> None:
    """Adds weight · (row ``first``)ᵀ (row ``second``) for each pair."""
    for pair in range(len(first)):
        x, y = first[pair], second[pair]
        for a in range(columns.shape[1]):
            row = out[columns[x, a]]
            scaled = weight[pair] * values[x, a]
            for b in range(columns.shape[1]):
                row[columns[y, b]] += scaled * values[y, b]
