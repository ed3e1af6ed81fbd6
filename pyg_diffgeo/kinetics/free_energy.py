"""Free energy, from the weight within one microstate's width of a point."""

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

_FRAMES = 8000
_EMPTY = 0.1  # frames; an empty place is as rare as can be seen
LEAST_FRAMES = 3.0  # within a microstate's width; with fewer, a free energy is only a lower bound


@dataclass(frozen=True)
class Density:
    """A kernel density estimate from a sample of frames.

    Attributes:
        rows, points: the sample's frames and their reduced coordinates.
        amounts: the weight and the number of frames that each stands for, ``[rows, 2]``.
        single: the weight of one frame in each microstate.
        blocks: the blocks of time that are resampled.
    """

    microstates: Microstates
    rows: np.ndarray
    points: np.ndarray
    amounts: np.ndarray
    single: np.ndarray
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
        rows = stratified(microstate, _FRAMES)
        count = len(microstates.centers)
        amounts = [sample_weights(microstate, each, rows) for each in (weight, 1.0 * (weight > 0))]
        sizes = np.bincount(microstate, minlength=count).clip(min=1)
        single = (np.bincount(microstate, weight, count) / sizes).clip(min=weight[weight > 0].min())
        return cls(microstates, rows, reduced[rows], np.stack(amounts, 1), single, blocks)

    def at(
        self, points: np.ndarray, microstate: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The free energy in kT, and the number of frames that it rests on."""
        if microstate is None:
            microstate = discretized(self.microstates.values(points))
        totals = np.zeros((len(points), 2))
        scale = self.amounts.max(0)
        amounts = torch.from_numpy(self.amounts / scale).float()
        for number in np.unique(microstate):
            own = microstate == number
            totals[own] = (self._kernel(points[own], number) @ amounts).numpy() * scale
        return -np.log(totals[:, 0] + _EMPTY * self.single[microstate]), totals[:, 1]

    def along(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As ``at``, but blended over the nearby microstates, so that a profile has no steps."""
        nearby, share = row_entries(self.microstates.values(points))
        energy, frames = self.at(np.repeat(points, nearby.shape[1], 0), nearby.ravel())
        energy, frames = ((share * each.reshape(share.shape)).sum(1) for each in (energy, frames))
        return energy, frames

    def rise_interval(self, ends: np.ndarray, seed: int) -> np.ndarray:
        """The 95% interval of the rise in ``along`` from the first of two points to the second."""
        energies = []
        for point, nearby, share in zip(
            ends, *row_entries(self.microstates.values(ends)), strict=True
        ):
            kernels = torch.cat([self._kernel(point[None], number) for number in nearby]).numpy()
            totals = self.blocks.sums(self.rows, kernels.T * self.amounts[:, :1], seed)
            energies.append(-np.log(totals + _EMPTY * self.single[nearby]) @ share)
        return interval(energies[1] - energies[0])

    def _kernel(self, points: np.ndarray, microstate: int) -> torch.Tensor:
        """``[points, rows]``, with the width that one microstate has."""
        root = self.microstates.roots[microstate]
        center = self.microstates.centers[microstate]
        here, there = (torch.from_numpy((x - center) @ root).float() for x in (points, self.points))
        return torch.cdist(here, there).square_().mul_(-0.5).clamp_(min=-60).exp_()


def nearest_in_sample(reduced: np.ndarray, microstate: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each frame, the place in ``rows`` of the nearest one in its microstate."""
    nearest = np.zeros(len(microstate), int)
    order = np.argsort(microstate.astype(np.int16), kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(microstate[order])) + 1):
        candidates = np.flatnonzero(microstate[rows] == microstate[members[0]])
        for part in np.array_split(members, 1 + len(members) * len(candidates) // 2**22):
            x, y = (torch.from_numpy(reduced[some]) for some in (part, rows[candidates]))
            nearest[part] = candidates[torch.cdist(x, y).argmin(1).numpy()]
    return nearest
