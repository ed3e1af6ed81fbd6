"""States, free energy and committors, as functions of reduced coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics.cells import Cells
from pyg_diffgeo.kinetics.processes import Processes
from pyg_diffgeo.series.frames import Frames, spaced

_MOST_KEPT, _KEPT_ENTRIES = 6000, 2**22
_DENSITY_FRAMES = 20_000
_STATE_GAP = 2.0  # a further state is made only if timescales fall by this factor after it


@dataclass(frozen=True)
class Placement:
    """Where frames lie; ``docs/file-formats.md`` describes each array."""

    reduced: np.ndarray
    map: np.ndarray
    slow: np.ndarray
    membership: np.ndarray
    state: np.ndarray


@dataclass(frozen=True)
class Landscape:
    """``modes`` ``[L, r]`` give slow coordinates; ``mixing`` ``[k, k]`` turns them into states.

    The frames numbered ``sample_index`` are spread evenly over the cells.
    """

    cells: Cells
    modes: np.ndarray
    mixing: np.ndarray
    sample_index: np.ndarray

    def place(self, reduced: np.ndarray, basis: sparse.csr_matrix | None = None) -> Placement:
        slow = (self.cells.weights(reduced) if basis is None else basis) @ self.modes
        shares = (self.mixing[0] + slow[:, : len(self.mixing) - 1] @ self.mixing[1:]).clip(min=0)
        shares /= shares.sum(1, keepdims=True)
        plane = np.pad(reduced, ((0, 0), (0, 1)))[:, :2]
        a, b, c = (part.astype(np.float32) for part in (plane, slow, shares))
        return Placement(reduced, a, b, c, shares.argmax(1))

    def free_energy(self, at: np.ndarray, reduced: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """−log of the weight within one cell's width of each point, measured by Γ_θ, in kT."""
        rows = spaced(len(reduced), _DENSITY_FRAMES)
        data = torch.from_numpy(reduced[rows])
        share = torch.from_numpy(weight[rows] / weight[rows].sum()).float()
        cell, density = np.asarray(self.cells.weights(at).argmax(1)).ravel(), np.zeros(len(at))
        for number in np.unique(cell):
            root, center = (
                torch.from_numpy(part[number]) for part in (self.cells.roots, self.cells.centers)
            )
            here, there = (
                ((x - center) @ root).float() for x in (torch.from_numpy(at[cell == number]), data)
            )
            density[cell == number] = (
                torch.cdist(here, there).square_().mul_(-0.5).clamp_(min=-60).exp_() @ share
            ).numpy()
        return -np.log(density + 0.1 / len(rows))  # an empty place is as rare as can be seen


def state_mixing(slow: np.ndarray, found: Processes) -> np.ndarray:
    """Soft states as in PCCA+: the corners of the simplex that the slow coordinates fill."""
    times = -found.lag / np.log(found.correlations.clip(1e-9, 1 - 1e-15))
    gaps = times[:-1] / times[1:] * np.isfinite(found.timescales[:-1])
    rank = int(gaps.argmax()) + 1 if len(gaps) and gaps.max() > _STATE_GAP else 1
    points = np.c_[np.ones(len(slow)), slow[:, :rank]]
    rest, corners = points.copy(), []
    for _ in range(points.shape[1]):
        corners.append(points[np.square(rest).sum(1).argmax()])
        direction = rest[np.square(rest).sum(1).argmax()]
        rest = rest - np.outer(rest @ direction, direction) / (direction @ direction)
    for _ in range(3):  # move each corner in from the rim, to the bulk of its state
        state = (points @ np.linalg.pinv(corners)).argmax(1)
        for k in np.unique(state):
            corners[k] = np.median(points[state == k], 0)
    mixing = np.linalg.pinv(corners)
    return mixing[:, np.argsort(-mixing[0])]


def even_sample(basis: sparse.csr_matrix, frames: Frames) -> np.ndarray:
    """Equally many frames from each cell, so that barriers keep all of theirs."""
    cell = np.asarray(basis.argmax(1)).ravel()
    order = np.random.default_rng(0).permutation(len(cell))
    order = order[np.argsort(cell[order], kind="stable")]
    turn = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    count = min(_MOST_KEPT, max(_KEPT_ENTRIES // int(np.prod(frames.shape)), 500))
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def committor(
    basis: sparse.csr_matrix,
    ends: tuple[np.ndarray, np.ndarray],
    start: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """The function of frames that is 0 on ``start``, 1 on ``end``, and changes least in a step."""
    if not start.any() or not end.any() or (start & end).any():
        raise InputError(
            "start and end must each hold some frames, and share none. Choose ends further apart."
        )
    free = sparse.diags((~start & ~end).astype(float)) @ basis
    change, jump = free[ends[1]] - free[ends[0]], end[ends[1]].astype(float) - end[ends[0]]
    stiffness = (change.T @ change).toarray()
    # A cell that no step links to either end gets the undecided value, one half.
    ridge = 1e-6 * stiffness.diagonal().max() + 1e-12
    values = np.linalg.solve(
        stiffness + ridge * np.eye(len(stiffness)), ridge / 2 - change.T @ jump
    )
    return np.where(start | end, end, basis @ values).clip(0, 1)
