"""What an analysis keeps of its data: enough to place new frames and to draw new paths."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy import sparse

from pyg_diffgeo.learn._objectives import Frames, spaced
from pyg_diffgeo.molecules._basis import Cells, Projection
from pyg_diffgeo.molecules._kinetics import Processes

_MOST_KEPT, _KEPT_ENTRIES = 6000, 2**22
_DENSITY_FRAMES = 20_000
_STATE_GAP = 2.0  # a further state is made only if timescales fall by this factor after it


@dataclass(frozen=True)
class Landscape:
    """``modes`` ``[L, r]`` give slow coordinates; ``mixing`` ``[k, k]`` turns them into states.

    ``sample`` holds the aligned frames numbered ``sample_index``, spread evenly over the cells.
    """

    projection: Projection
    cells: Cells
    modes: np.ndarray
    mixing: np.ndarray
    sample: np.ndarray
    sample_index: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        parts = vars(self.projection) | vars(self.cells) | vars(self)
        return {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Landscape:
        def take(kind: type, skip: int = 0) -> list[np.ndarray]:
            return [arrays[part.name] for part in fields(kind)[skip:]]

        return cls(Projection(*take(Projection)), Cells(*take(Cells)), *take(cls, 2))

    def place(
        self, reduced: np.ndarray, basis: sparse.csr_matrix | None = None
    ) -> dict[str, np.ndarray]:
        """The features of frames that follow from their reduced coordinates."""
        slow = (self.cells.weights(reduced) if basis is None else basis) @ self.modes
        membership = memberships(slow, self.mixing)
        return {
            "reduced": reduced,
            "map": np.pad(reduced, ((0, 0), (0, 1)))[:, :2].astype(np.float32),
            "slow": slow.astype(np.float32),
            "membership": membership.astype(np.float32),
            "state": membership.argmax(1),
        }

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


def memberships(slow: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    shares = (mixing[0] + slow[:, : len(mixing) - 1] @ mixing[1:]).clip(min=0)
    return shares / shares.sum(1, keepdims=True)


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
        corners = [
            np.median(points[state == k], 0) if (state == k).any() else c
            for k, c in enumerate(corners)
        ]
    mixing = np.linalg.pinv(corners)
    return mixing[:, np.argsort(-mixing[0])]


def keep_sample(
    basis: sparse.csr_matrix, frames: Frames, projection: Projection
) -> tuple[np.ndarray, np.ndarray]:
    """Equally many frames from each cell, so that barriers keep all of theirs."""
    cell = np.asarray(basis.argmax(1)).ravel()
    order = np.random.default_rng(0).permutation(len(cell))
    order = order[np.argsort(cell[order], kind="stable")]
    turn = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    count = min(_MOST_KEPT, max(_KEPT_ENTRIES // int(np.prod(frames.shape)), 500))
    index = np.sort(order[np.argsort(turn, kind="stable")[:count]])
    sample = projection.aligned(frames.take(index))
    return (sample.float() if projection.reference.size else sample).numpy(), index


def committor(
    basis: sparse.csr_matrix,
    ends: tuple[np.ndarray, np.ndarray],
    start: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """Coefficients of the function that is 0 on ``start``, 1 on ``end``, and changes least in a
    step.
    """
    free = sparse.diags((~start & ~end).astype(float)) @ basis
    change, jump = free[ends[1]] - free[ends[0]], end[ends[1]].astype(float) - end[ends[0]]
    stiffness = (change.T @ change).toarray()
    # A cell that no step links to either end gets the undecided value, one half.
    ridge = 1e-6 * stiffness.diagonal().max() + 1e-12
    return np.linalg.solve(stiffness + ridge * np.eye(len(stiffness)), ridge / 2 - change.T @ jump)
