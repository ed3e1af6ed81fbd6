"""Binding sites: the peaks in the density of a ligand's centre, in the polymer's frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from pyg_diffgeo.kinetics.barriers import LEAST_BARRIER, SIGNIFICANCE, significance

_VOXEL = 0.75  # Å
_BLUR = 0.8  # Å: about how far a bound ligand's centre rattles
_NEIGHBORHOOD = 1.7  # Å within which voxels count towards each other's density
_DEPTH = 3.0  # kT below its peak at which a site ends
_SHELL = 3.0  # Å: the thickness of the surroundings that a site must stand out from
_OPEN_SHARE = 0.25  # of that shell, which a free ligand is sure to have room in
_LEAST_FRAMES = 15
_LEAST_SHARE = 0.002
MOST_SITES = 30


@dataclass(frozen=True, eq=False)
class Sites:
    """The centres ``[V, 3]`` of the ``voxels`` that belong to a site, and each one's ``site``."""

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
        centers: of each copy in each frame, ``[frames, copies, 3]``.
        touching: whether it is in contact with the polymer, ``[frames, copies]``.
        weight: that of each frame.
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
    """For each voxel the one at its peak, or −1 far below it. Peaks with no barrier are joined."""
    a, b = cKDTree(voxels).query_pairs(_NEIGHBORHOOD, output_type="ndarray").T
    own = np.arange(len(voxels))
    a, b = np.r_[a, b, own], np.r_[b, a, own]
    kernel = np.exp(-np.square(voxels[a] - voxels[b]).sum(1) / (2 * _BLUR**2))
    density = np.bincount(a, kernel * counts[b])
    height = np.argsort(np.argsort(density, kind="stable")) + 1  # the density's rank, with no ties
    uphill = np.asarray(sparse.csr_matrix((height[b], (a, b))).argmax(1)).ravel()
    while (uphill[uphill] != uphill).any():
        uphill = uphill[uphill]

    # Borders are taken from the highest down, as a water level falls.
    border = np.flatnonzero((uphill[a] != uphill[b]) & (height[a] < height[b]))
    lower_peak = np.minimum(density[uphill[a[border]]], density[uphill[b[border]]])
    border = border[lower_peak > np.exp(LEAST_BARRIER)]  # lone frames have no peak to speak of
    border = border[np.argsort(-height[a[border]])]
    basins = np.sort(np.c_[uphill[a[border]], uphill[b[border]]], axis=1)
    highest = np.sort(np.unique(basins, axis=0, return_index=True)[1])
    for pair, saddle in zip(basins[highest], density[a[border[highest]]], strict=True):
        low, high = sorted((_root(uphill, peak) for peak in pair), key=height.__getitem__)
        if density[low] < np.exp(LEAST_BARRIER) * saddle:
            uphill[low] = high
    while (uphill[uphill] != uphill).any():
        uphill = uphill[uphill]
    return np.where(density > np.exp(-_DEPTH) * density[uphill], uphill, -1)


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
    within, beyond = (
        outside.query_ball_point(middle, reach, return_length=True)
        for reach in (radius, radius + _SHELL)
    )
    volumes = (1 + _SHELL / radius) ** 3 - 1
    ratio = min((beyond - within) / (_OPEN_SHARE * volumes) / len(points), 1)
    stays = inside[first] & inside[first + 1]
    independent = float(len(points))
    if stays.any() and variance > 0:
        steps = np.square(centers[first + 1][stays] - centers[first][stays]).sum(1)
        forgetting = min(steps.mean() / (2 * variance), 1)  # 1 less the autocorrelation
        independent *= forgetting / (2 - forgetting)
    return ratio < np.exp(-LEAST_BARRIER) and significance(independent, ratio) >= SIGNIFICANCE
