"""Free energy in kT, from a kernel density estimate whose Gaussians are the microstates'."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from pyg_diffgeo.kinetics.basis import (
    Microstates,
    discretized,
    row_entries,
    sample_weights,
    stratified,
)
from pyg_diffgeo.series.resampling import Blocks, interval

_SAMPLE_FRAMES = 8000
_PSEUDOCOUNT = 0.1  # frames that are added everywhere, so that an empty place has a finite energy
_LEAST_EXPONENT = -60  # of a Gaussian, which keeps it well within the range of float32
_CHUNK_ENTRIES = 2**22
LEAST_FRAMES = 3.0  # within a microstate's width; with fewer, a free energy is only a lower bound


@dataclass(frozen=True)
class Density:
    """A kernel density estimate from a sample of frames.

    Attributes:
        rows, points: the sample's frames and their reduced coordinates.
        amounts: the weight and the number of frames that each stands for, ``[rows, 2]``.
        frame_weight: the mean weight of one frame in each microstate.
        blocks: the blocks of time that are resampled.
    """

    microstates: Microstates
    rows: np.ndarray
    points: np.ndarray
    amounts: np.ndarray
    frame_weight: np.ndarray
    blocks: Blocks

    @classmethod
    def of(
        cls,
        microstates: Microstates,
        reduced: np.ndarray,
        microstate: np.ndarray,
        weight: np.ndarray,
        blocks: Blocks,
    ) -> Density:
        rows = stratified(microstate, _SAMPLE_FRAMES)
        count = len(microstates.centers)
        weights = sample_weights(microstate, weight, rows)
        frames = sample_weights(microstate, (weight > 0).astype(float), rows)
        sizes = np.bincount(microstate, minlength=count).clip(min=1)
        mean_weight = np.bincount(microstate, weight, count) / sizes
        return cls(
            microstates=microstates,
            rows=rows,
            points=reduced[rows],
            amounts=np.stack([weights, frames], 1),
            frame_weight=mean_weight.clip(min=weight[weight > 0].min()),
            blocks=blocks,
        )

    def at(
        self, points: np.ndarray, microstate: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The free energy in kT at ``points`` ``[p, m]``, and the number of frames it rests on.

        Each point takes the kernel of its ``microstate``, which by default is the nearest.
        """
        if microstate is None:
            microstate = discretized(self.microstates.values(points))
        totals = np.zeros((len(points), 2))
        scale = self.amounts.max(0)
        amounts = torch.from_numpy(self.amounts / scale).float()
        for number in np.unique(microstate):
            own = microstate == number
            totals[own] = (self._kernel(points[own], number) @ amounts).numpy() * scale
        return -np.log(totals[:, 0] + _PSEUDOCOUNT * self.frame_weight[microstate]), totals[:, 1]

    def along(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As ``at``, but blended over the nearby microstates, so that a profile has no steps."""
        nearby, share = row_entries(self.microstates.values(points))
        energy, frames = self.at(np.repeat(points, nearby.shape[1], 0), nearby.ravel())
        blended_energy = (share * energy.reshape(share.shape)).sum(1)
        blended_frames = (share * frames.reshape(share.shape)).sum(1)
        return blended_energy, blended_frames

    def rise_interval(self, ends: np.ndarray, seed: int) -> np.ndarray:
        """The 95% interval of the rise in ``along`` from the first of two points to the second."""
        energies = []
        for point, nearby, share in zip(
            ends, *row_entries(self.microstates.values(ends)), strict=True
        ):
            kernels = torch.cat([self._kernel(point[None], number) for number in nearby]).numpy()
            totals = self.blocks.sums(self.rows, kernels.T * self.amounts[:, :1], seed)
            energies.append(-np.log(totals + _PSEUDOCOUNT * self.frame_weight[nearby]) @ share)
        return interval(energies[1] - energies[0])

    def _kernel(self, points: np.ndarray, microstate: int) -> torch.Tensor:
        """The Gaussian of one microstate, from the points to the sample, ``[p, rows]``."""
        root = self.microstates.roots[microstate]
        center = self.microstates.centers[microstate]
        queries = torch.from_numpy((points - center) @ root).float()
        sample = torch.from_numpy((self.points - center) @ root).float()
        return torch.cdist(queries, sample).square_().mul_(-0.5).clamp_(min=_LEAST_EXPONENT).exp_()


def nearest_in_sample(reduced: np.ndarray, microstate: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each frame, the place in ``rows`` of the nearest one in its microstate."""
    nearest = np.zeros(len(microstate), int)
    order = np.argsort(microstate.astype(np.int16), kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(microstate[order])) + 1):
        candidates = np.flatnonzero(microstate[rows] == microstate[members[0]])
        for chunk in np.array_split(members, 1 + len(members) * len(candidates) // _CHUNK_ENTRIES):
            queries = torch.from_numpy(reduced[chunk])
            sample = torch.from_numpy(reduced[rows[candidates]])
            nearest[chunk] = candidates[torch.cdist(queries, sample).argmin(1).numpy()]
    return nearest
