"""The basis functions in which slow processes are sought.

Where a Markov state model has crisp microstates, these are soft ones: normalised Gaussians about
cluster centres, which sum to 1 at every point. Their values at the frames are a sparse matrix with
equally many entries in each row, the largest first.

Shapes throughout this package count n frames, m reduced coordinates, L basis functions χ, r slow
processes and k states. Γ is the cometric: the covariance of one small step, over twice its time.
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
_WIDTH = 0.6  # of a Gaussian, as a share of the distance between neighbouring centres
_SHRINK = 0.25  # share of the mean Γ in each centre's, against a learned Γ's errors in rare places
_OVERLAP = 12  # functions that count at one point
SMOOTH = 2.0  # the spread for Γ's energy, which feels ripples that a finite step passes over
_AXES_EXPONENT = 0.4  # the number of reduced coordinates grows as this power of the microstates'
_AXES_ALWAYS_ALLOWED = 4
_CHUNK_ENTRIES = 2**18  # frames times microstates that are evaluated at once
_SLOPE_CHUNK_ENTRIES = 2**22  # entries of the microstates' metrics that are gathered at once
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
        """Cluster the frames ``[n, m]``. ``gamma`` gives Γ at some rows, to shape each Gaussian."""
        rows = _cluster_centers(reduced, microstate_count(len(reduced)))
        centers = reduced[rows]
        identity = np.tile(np.eye(reduced.shape[1]), (len(rows), 1, 1))
        shapes = identity if gamma is None else gamma(rows)
        variances, axes = np.linalg.eigh((1 - _SHRINK) * shapes + _SHRINK * shapes.mean(0))
        roots = axes / np.sqrt(variances.clip(min=1e-12 * variances.max()))[:, None]
        distances = np.linalg.norm((centers - centers[:, None]) @ roots, axis=2)
        # A centre's spacing is its mean distance to the two nearest others.
        spacing = np.sort(distances, 1)[:, 1:3].mean(1) if len(centers) > 1 else np.ones(1)
        return cls(centers, roots / (_WIDTH * np.median(spacing)))

    @property
    def _metrics(self) -> np.ndarray:
        """The inverse covariance of each Gaussian, ``[L, m, m]``."""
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
        return _as_csr(shares, columns, count)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        """The functions' derivatives along ``directions`` ``[n, d, m]``, as ``[n·d, L]``."""
        columns, shares = row_entries(self.values(reduced))
        metrics = self._metrics
        pieces = 1 + columns.size * metrics[0].size // _SLOPE_CHUNK_ENTRIES
        parts = []
        for rows in np.array_split(np.arange(len(reduced)), pieces):
            offsets = reduced[rows, None] - self.centers[columns[rows]]
            gradients = (offsets[:, :, None] @ metrics[columns[rows]])[:, :, 0]
            parts.append(-directions[rows] @ gradients.mT)
        log_slopes = np.concatenate(parts)  # of the Gaussians, before they are normalised
        slopes = shares[:, None] * (log_slopes - log_slopes @ shares[..., None])
        columns = np.repeat(columns, directions.shape[1], 0)
        return _as_csr(slopes.reshape(columns.shape), columns, len(self.centers))


class LinearBasis:
    """The reduced coordinates themselves as a basis, after a function that makes the sum 1."""

    def values(self, reduced: np.ndarray) -> sparse.csr_matrix:
        return self._rows(reduced, total=1)

    def slopes(self, reduced: np.ndarray, directions: np.ndarray) -> sparse.csr_matrix:
        return self._rows(directions.reshape(-1, reduced.shape[1]), total=0)

    @staticmethod
    def _rows(x: np.ndarray, total: int) -> sparse.csr_matrix:
        values = np.c_[total - x.sum(1), x]
        return _as_csr(values, np.tile(np.arange(values.shape[1]), (len(x), 1)), values.shape[1])


def microstate_count(frames: int) -> int:
    return int(np.clip(frames // _FRAMES_PER_MICROSTATE, _LEAST_MICROSTATES, _MOST_MICROSTATES))


def most_axes(frames: int) -> int:
    """The number of reduced coordinates that so many frames can fill with microstates."""
    return max(round(microstate_count(frames) ** _AXES_EXPONENT), _AXES_ALWAYS_ALLOWED)


def row_entries(basis: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of the entries in each row, both ``[n, entries]``."""
    return basis.indices.reshape(basis.shape[0], -1), basis.data.reshape(basis.shape[0], -1)


def discretized(basis: sparse.csr_matrix) -> np.ndarray:
    """The discrete trajectory: each frame's nearest microstate."""
    return row_entries(basis)[0][:, 0].astype(np.int64)


def stratified(microstate: np.ndarray, count: int) -> np.ndarray:
    """A sample of rows, equally many from each microstate, so that rare ones keep all theirs."""
    order = np.random.default_rng(0).permutation(len(microstate))
    order = order[np.argsort(microstate[order].astype(np.int16), kind="stable")]
    rank_in_microstate = np.arange(len(order)) - np.searchsorted(
        microstate[order], microstate[order]
    )
    return np.sort(order[np.argsort(rank_in_microstate, kind="stable")[:count]])


def sample_weights(microstate: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Weights for the frames ``rows`` alone, with which each microstate keeps its total."""
    count = microstate.max() + 1
    total = np.bincount(microstate, weight, count)
    sampled = np.bincount(microstate[rows], weight[rows], count)
    return weight[rows] * (total / np.where(sampled > 0, sampled, 1))[microstate[rows]]


def products(basis: sparse.csr_matrix, weight: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    """The correlation matrix Σ weight · χ(x) χ(y)ᵀ of the basis, ``[L, L]``.

    ``ends`` are two arrays, with the rows of x and of y. By default x = y, for every row.
    """
    total = np.zeros((basis.shape[1],) * 2)
    rows = np.arange(len(weight))
    first, second = ends or (rows, rows)
    _add_products(total, *row_entries(basis), first, second, weight)
    return total


def _monomials(x: np.ndarray) -> np.ndarray:
    """1, the coordinates, and their products in the order of ``triu_indices``."""
    i, j = np.triu_indices(x.shape[1])
    return np.concatenate([np.ones((len(x), 1)), x, x[:, i] * x[:, j]], 1)


def _as_csr(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_matrix:
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(values), count))


def _cluster_centers(points: np.ndarray, count: int) -> np.ndarray:
    """The rows of the centres: a farthest-point sample, moved by a few rounds of k-means."""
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
    """For each row of squared distances d², find the smallest, and softmax(−d²/2) among them.

    Their places go into ``columns``, by insertion sort. ``shares`` holds their d² at first, and
    then the softmax.
    """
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
    """Add weight · (row ``first``)ᵀ (row ``second``) to ``out``, for each pair of sparse rows."""
    for pair in range(len(first)):
        x = first[pair]
        y = second[pair]
        for a in range(columns.shape[1]):
            row = out[columns[x, a]]
            scaled = weight[pair] * values[x, a]
            for b in range(columns.shape[1]):
                row[columns[y, b]] += scaled * values[y, b]
