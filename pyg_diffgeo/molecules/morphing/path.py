"""Builds the path of a morph: both ends step towards each other, along the soft directions of Γ.

Γ moves the C-alpha trace. The other atoms are carried along, and each new frame is repaired to
valid geometry.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import cKDTree

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.repair import Restraints, TorsionRestraints, repair
from pyg_diffgeo.structure.repair.restraints import torsion_angles, wrapped
from pyg_diffgeo.structure.rigid import best_rotation, superpose_on

_LEAST_STEPS = 39  # a morph of fewer frames is taken from a finer one
_REFRESH_DISTANCE = 0.25  # Å of root mean square deviation, after which Γ is evaluated again
_DAMPING = 0.1  # directions that are stiffer than this, beside the gap's, are closed in a line
_TOLERANCE = 1e-3  # of the conjugate gradients
_NEIGHBOURS = 8  # C-alpha atoms that say how a residue's surroundings turn


def step_count(count: int) -> int:
    """The steps that are taken for a morph of ``count`` frames."""
    return (count - 1) * math.ceil(_LEAST_STEPS / (count - 1))


def meeting_path(
    field: LearnedCometric,
    molecule: Molecule,
    restraints: Sequence[Restraints],
    ends: np.ndarray,
    steps: int,
    advance: Callable[[int], None],
) -> np.ndarray:
    """Frames ``[steps + 1, atoms, 3]``, superposed on the start. ``field`` is the trace's Γ.

    Each half keeps the ``restraints`` of its end. The start's has ``steps // 2`` new frames.
    """
    trace = alpha_carbons(molecule)
    start = _Front(field, molecule, restraints[0], ends[0])
    end = _Front(field, molecule, restraints[1], _superposed(ends[1], ends[0], trace))
    for remaining in range(steps, 1, -2):
        here, there = start.frames[-1], end.frames[-1]
        directions = likeliest_steps([start.gamma, end.gamma], there[trace] - here[trace])
        moves = [
            partial(start.step, 2 * directions[0] / remaining, there, 1 / remaining),
            partial(end.step, 2 * directions[1] / remaining, here, 1 / remaining),
        ]
        if remaining == 2:  # the last two steps have only one frame between them
            moves.pop()
        parallel_map(operator.call, moves)
        advance(len(moves))
    advance(1)
    return _superposed(np.array(start.frames + end.frames[::-1]), ends[0], trace)


class _Front:
    """The half of a path that grows from one end, with Γ at its latest frame."""

    def __init__(
        self, field: LearnedCometric, molecule: Molecule, restraints: Restraints, x: np.ndarray
    ) -> None:
        self.field = field
        self.restraints = restraints
        self.frames = [x]
        self.trace = alpha_carbons(molecule)
        owner = residues(molecule)[0]
        trace_index = np.full(owner.max() + 1, -1)
        trace_index[owner[self.trace]] = np.arange(len(self.trace))
        nearest = cKDTree(x[self.trace]).query(x)[1]
        # Each atom moves with its residue's C-alpha atom, or else with the nearest one.
        self.carrier = np.where(trace_index[owner] < 0, nearest, trace_index[owner])
        self._evaluate(x[self.trace])

    def _evaluate(self, trace: np.ndarray) -> None:
        self.evaluated_at = trace
        self.gamma = self.field.cometric(torch.from_numpy(trace).float()[None])

    def step(self, shift: np.ndarray, goal: np.ndarray, share: float) -> None:
        """Add a frame: move the trace by ``shift``, and all else a ``share`` towards ``goal``."""
        x = self.frames[-1]
        rotatable = self.restraints.rotatable
        current_angles, goal_angles = torsion_angles(np.stack([x, goal]), rotatable)
        guides = TorsionRestraints(
            rotatable, current_angles + share * wrapped(goal_angles - current_angles)
        )
        target = self._carried(x, goal, x[self.trace] + shift, share)
        self.frames.append(repair(self.restraints, x, target, guides))
        trace = self.frames[-1][self.trace]
        if np.square(trace - self.evaluated_at).sum(1).mean() > _REFRESH_DISTANCE**2:
            self._evaluate(trace)

    def _carried(
        self, x: np.ndarray, goal: np.ndarray, moved: np.ndarray, share: float
    ) -> np.ndarray:
        """Place all atoms around the ``moved`` trace. Each turns with its residue's neighbours."""
        trace, goal_trace = x[self.trace], goal[self.trace]
        neighbours = cKDTree(trace).query(trace, min(_NEIGHBOURS, len(trace)))[1]

        def turned(offsets: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
            turns = best_rotation(
                torch.from_numpy(before[neighbours]), torch.from_numpy(after[neighbours])
            )
            return np.einsum("ai,aij->aj", offsets, turns.numpy()[self.carrier])

        wanted = turned(goal - goal_trace[self.carrier], goal_trace, trace)
        offsets = (1 - share) * (x - trace[self.carrier]) + share * wanted
        return moved[self.carrier] + turned(offsets, trace, moved)


def likeliest_steps(gammas: Sequence[Cometric], gap: np.ndarray) -> list[np.ndarray]:
    """The most likely steps from two ends that close the ``gap`` ``[R, 3]`` between them.

    They are C₁p and −C₂p, where (C₁ + C₂)p is the gap. Each C is that end's Γ, scaled to be 1
    along the gap, and damped. If a domain turns on a hinge, both are tangents of its arc.
    """
    if not gap.any():
        return [gap, gap]
    d = gap.ravel()

    def covariance(gamma: Cometric) -> LinearOperator:
        def multiply(v: np.ndarray) -> np.ndarray:
            return gamma.apply(torch.from_numpy(v)[None])[0].numpy()

        scale = d @ d / (d @ multiply(d))
        return LinearOperator(
            (d.size,) * 2, lambda v: scale * multiply(v) + _DAMPING * v, dtype=float
        )

    first, second = map(covariance, gammas)
    step = (first @ cg(first + second, d, rtol=_TOLERANCE)[0]).reshape(-1, 3)
    return [step, step - gap]


def _superposed(moving: np.ndarray, fixed: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """``moving``, superposed by its ``atoms`` on those of ``fixed``."""
    target = torch.from_numpy(fixed[atoms])
    return (superpose_on(torch.from_numpy(moving), atoms, target) + target.mean(0)).numpy()
