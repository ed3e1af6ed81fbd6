"""Free energy, from the weight within one cell's width of a point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from pyg_diffgeo.kinetics.cells import Cells, carried, own_cell, table, thinned

_FRAMES = 8000
_EMPTY = 0.1  # frames; an empty place is as rare as can be seen
LEAST_FRAMES = 3.0  # within a cell's width; with fewer, a free energy is only a lower bound


@dataclass(frozen=True)
class Density:
    """Some ``points`` with the weight and the number of frames that each stands for, ``[s, 2]``.

    ``single`` is the weight of one frame in each cell.
    """

    cells: Cells
    points: np.ndarray
    amounts: np.ndarray
    single: np.ndarray

    @classmethod
    def of(cls, cells: Cells, reduced: np.ndarray, cell: np.ndarray, weight: np.ndarray) -> Density:
        rows, count = thinned(cell, _FRAMES), len(cells.centers)
        amounts = np.stack([carried(cell, w, rows) for w in (weight, np.ones(len(cell)))], 1)
        single = np.bincount(cell, weight, count) / np.bincount(cell, minlength=count).clip(min=1)
        return cls(cells, reduced[rows], amounts, single.clip(min=weight[weight > 0].min()))

    def along(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As ``at``, but blended over the nearby cells, so that a profile has no steps."""
        cell, share = table(self.cells.weights(points))
        energy, frames = self.at(np.repeat(points, cell.shape[1], 0), cell.ravel())
        return (share * energy.reshape(share.shape)).sum(1), (
            share * frames.reshape(share.shape)
        ).sum(1)

    def at(
        self, points: np.ndarray, cell: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The free energy in kT, and the number of frames that it rests on."""
        cell = own_cell(self.cells.weights(points)) if cell is None else cell
        totals = np.zeros((len(points), 2))
        scale = self.amounts.max(0)
        amounts = torch.from_numpy(self.amounts / scale).float()
        for number in np.unique(cell):
            root, center = self.cells.roots[number], self.cells.centers[number]
            here, there = (
                torch.from_numpy((x - center) @ root).float()
                for x in (points[cell == number], self.points)
            )
            kernel = torch.cdist(here, there).square_().mul_(-0.5).clamp_(min=-60).exp_()
            totals[cell == number] = (kernel @ amounts).numpy() * scale
        return -np.log(totals[:, 0] + _EMPTY * self.single[cell]), totals[:, 1]


def from_nearest(reduced: np.ndarray, cell: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each frame, the place in ``rows`` of the nearest one of its cell."""
    found, order = np.zeros(len(cell), int), np.argsort(cell.astype(np.int16), kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        near = np.flatnonzero(cell[rows] == cell[members[0]])
        for part in np.array_split(members, 1 + len(members) * len(near) // 2**22):
            x, y = (torch.from_numpy(reduced[some]) for some in (part, rows[near]))
            found[part] = near[torch.cdist(x, y).argmin(1).numpy()]
    return found
