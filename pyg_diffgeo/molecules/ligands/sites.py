"""Finds binding sites as the peaks in the density of a ligand's centre, around the polymer.

The density is estimated on voxels and divided by a watershed. A peak is kept if it is significantly
denser than its surroundings.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo.kinetics.barriers import LEAST_BARRIER, SIGNIFICANCE, significance

_VOXEL = 0.75  # the edge of a voxel in Å
_BLUR = 0.8  # Å: about how far a bound ligand's centre rattles
_NEIGHBORHOOD = 1.7  # Å within which voxels count towards each other's density
_DEPTH = 3.0  # kT below its peak at which a site ends
_SHELL = 3.0  # Å: the thickness of the surroundings that a site must stand out from
_OPEN_SHARE = 0.25  # of that shell, which a free ligand is sure to have room in
# A site must hold so many frames, and this share of them all.
_LEAST_FRAMES = 15
_LEAST_SHARE = 0.002
MOST_SITES = 30


@dataclass(frozen=True, eq=False)
class Sites:
    """Binding sites, as sets of voxels.

    Attributes:
        voxels: the centres ``[V, 3]`` in Å of the voxels that belong to any site.
        site: the number of each voxel's site, ``[V]``.
    """

    voxels: np.ndarray
    site: np.ndarray

    def __len__(self) -> int:
        return int(self.site.max(initial=-1)) + 1

    def of_points(self, centers: np.ndarray) -> np.ndarray:
        """The site that each of the points ``[..., 3]`` is in, or −1."""
        if not len(self.site):
            return np.full(centers.shape[:-1], -1)
        nearest = cKDTree(self.voxels).query(centers, distance_upper_bound=_VOXEL)[1]
        return np.r_[self.site, -1][nearest]


def find_sites(
    centers: np.ndarray, touching: np.ndarray, weight: np.ndarray, first: np.ndarray
) -> Sites:
    """The sites of identical ligands, the most occupied first.

    A peak is a site if it stands out from its surroundings by more than a freely diffusing ligand
    would by chance. As for states, chance counts independent frames only.

    Args:
        centers: the centre of each copy in each frame in Å, ``[frames, copies, 3]``.
        touching: whether it is in contact with the polymer, ``[frames, copies]``.
        weight: the weight of each frame.
        first: the frames that have a successor in their run.
    """
    if not touching.any():
        return Sites(np.zeros((0, 3)), np.zeros(0, int))
    cells, counts = np.unique(np.floor(centers[touching] / _VOXEL), axis=0, return_counts=True)
    voxels = (cells + 0.5) * _VOXEL
    peak = _peaks(voxels, counts)
    labels, sizes = np.unique(np.repeat(peak, counts), return_counts=True)
    large = labels[(labels >= 0) & (sizes >= max(_LEAST_FRAMES, _LEAST_SHARE * len(centers)))]
    inside = np.isin(peak, large)
    candidates = Sites(voxels[inside], np.searchsorted(large, peak[inside]))

    site = candidates.of_points(centers)
    outside = cKDTree(centers[site < 0])
    kept = [
        number
        for number in range(len(candidates))
        if _stands_out(centers, site == number, outside, first)
    ]
    kept.sort(key=lambda number: -weight @ (site == number).sum(1))
    renumbered = np.full(len(candidates), -1)
    renumbered[kept[:MOST_SITES]] = np.arange(len(kept[:MOST_SITES]))
    numbers = renumbered[candidates.site]
    return Sites(candidates.voxels[numbers >= 0], numbers[numbers >= 0])


def _peaks(voxels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The index of each voxel's density peak, or −1 far below it, by a watershed.

    Peaks with no barrier between them are merged.
    """
    a, b = cKDTree(voxels).query_pairs(_NEIGHBORHOOD, output_type="ndarray").T
    itself = np.arange(len(voxels))
    a, b = np.r_[a, b, itself], np.r_[b, a, itself]  # neighbours, both ways round
    kernel = np.exp(-np.square(voxels[a] - voxels[b]).sum(1) / (2 * _BLUR**2))
    density = np.bincount(a, kernel * counts[b])
    height = np.argsort(np.argsort(density, kind="stable")) + 1  # the density's rank, with no ties
    highest_neighbour = np.asarray(sparse.csr_matrix((height[b], (a, b))).argmax(1)).ravel()
    peak = _roots(highest_neighbour)

    # Borders are taken from the highest down, as a water level falls.
    border = np.flatnonzero((peak[a] != peak[b]) & (height[a] < height[b]))
    lower_peak = np.minimum(density[peak[a[border]]], density[peak[b[border]]])
    border = border[lower_peak > np.exp(LEAST_BARRIER)]  # lone frames have no peak to speak of
    border = border[np.argsort(-height[a[border]])]
    basins = np.sort(np.c_[peak[a[border]], peak[b[border]]], axis=1)
    saddles = np.sort(np.unique(basins, axis=0, return_index=True)[1])
    for pair, saddle_density in zip(basins[saddles], density[a[border[saddles]]], strict=True):
        low, high = sorted((_root(peak, voxel) for voxel in pair), key=height.__getitem__)
        if density[low] < np.exp(LEAST_BARRIER) * saddle_density:
            peak[low] = high
    peak = _roots(peak)
    return np.where(density > np.exp(-_DEPTH) * density[peak], peak, -1)


def _roots(parent: np.ndarray) -> np.ndarray:
    """The root of every node of a forest, in which a root is its own parent."""
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent


def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        node = parent[node]
    return node


def _stands_out(
    centers: np.ndarray, inside: np.ndarray, outside: cKDTree, first: np.ndarray
) -> bool:
    """Whether the points ``inside`` are significantly denser than those in a shell around them."""
    points = centers[inside]
    middle = points.mean(0)
    variance = np.square(points - middle).sum(1).mean()
    radius = max(np.sqrt(5 / 3 * variance), _VOXEL)  # that of a uniform ball with this variance
    inner_count, outer_count = (
        outside.query_ball_point(middle, reach, return_length=True)
        for reach in (radius, radius + _SHELL)
    )
    shell_volume = (1 + _SHELL / radius) ** 3 - 1  # in units of the ball's
    density_ratio = min((outer_count - inner_count) / (_OPEN_SHARE * shell_volume) / len(points), 1)

    stays = inside[first] & inside[first + 1]
    independent_frames = float(len(points))
    if stays.any() and variance > 0:
        steps = np.square(centers[first + 1][stays] - centers[first][stays]).sum(1)
        decorrelation = min(steps.mean() / (2 * variance), 1)  # 1 less the autocorrelation
        independent_frames *= decorrelation / (2 - decorrelation)
    has_barrier = density_ratio < np.exp(-LEAST_BARRIER)
    return has_barrier and significance(independent_frames, density_ratio) >= SIGNIFICANCE
