"""The path of a morph: both ends step towards each other, along what Γ finds soft."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.repair import Restraints, Torsions, repair
from pyg_diffgeo.structure.repair.restraints import torsion_angles, wrapped
from pyg_diffgeo.structure.rigid import best_rotation, superpose_on

_LEAST_STEPS = 39  # a morph of fewer frames is taken from a finer one
_STALE = 0.25  # Å of RMSD, after which Γ is evaluated again
_LEAST_COSINE = 0.7  # between a step and the straight line
_KRYLOV = 24  # products with Γ, which then serve for every damping
_DAMPINGS = 10.0 ** np.arange(2, -8, -0.1)  # times the top eigenvalue
_NEIGHBOURS = 8  # C-alpha atoms that say how a residue's surroundings turn


def step_count(count: int) -> int:
    """The steps that are taken for a morph of ``count`` frames."""
    return (count - 1) * math.ceil(_LEAST_STEPS / (count - 1))


def meeting_path(
    field: LearnedCometric,
    molecule: Molecule,
    restraints: Restraints,
    ends: np.ndarray,
    steps: int,
    advance: Callable[[], None],
) -> np.ndarray:
    """Frames ``[steps + 1, atoms, 3]``, superposed on the start. ``field`` is the trace's Γ."""
    start, end = (_Front(field, molecule, restraints, x) for x in ends)
    for left in range(steps, 1, -2):
        moves = [(start, end.frames[-1], left), (end, start.frames[-1], left)]
        for _ in each(lambda move: move[0].step(*move[1:]), moves[: left - 1]):
            advance()
    advance()
    frames = np.array(start.frames + end.frames[::-1])
    return _fitted(frames, ends[0], start.trace)


class _Front:
    """The frames so far, from one end."""

    def __init__(
        self, field: LearnedCometric, molecule: Molecule, restraints: Restraints, x: np.ndarray
    ) -> None:
        self.field, self.restraints, self.frames = field, restraints, [x]
        self.trace = alpha_carbons(molecule)
        owner = residues(molecule)[0]
        own = np.full(owner.max() + 1, -1)
        own[owner[self.trace]] = np.arange(len(self.trace))
        nearest = cKDTree(x[self.trace]).query(x)[1]
        self.carrier = np.where(own[owner] < 0, nearest, own[owner])  # each atom's C-alpha atom
        self._evaluate(x[self.trace])

    def _evaluate(self, trace: np.ndarray) -> None:
        self.evaluated_at = trace
        self.gamma = self.field.cometric(torch.from_numpy(trace).float()[None])

    def step(self, goal: np.ndarray, left: int) -> None:
        """Take one of the ``left`` steps to the ``goal``."""
        x = self.frames[-1]
        goal = _fitted(goal, x, self.trace)
        trace = x[self.trace]
        if np.square(trace - self.evaluated_at).sum(1).mean() > _STALE**2:
            self._evaluate(trace)
        difference = torch.from_numpy(goal[self.trace] - trace).flatten()
        moved = trace + soft_step(self.gamma, difference).view(-1, 3).numpy() / left
        turning = self.restraints.rotatable
        now, then = torsion_angles(np.stack([x, goal]), turning)
        guides = Torsions(turning, now + wrapped(then - now) / left)
        target = self._carried(x, goal, moved, 1 / left)
        self.frames.append(repair(self.restraints, x, target, guides))

    def _carried(
        self, x: np.ndarray, goal: np.ndarray, moved: np.ndarray, share: float
    ) -> np.ndarray:
        """All atoms about the ``moved`` trace, a ``share`` nearer to how the goal has them."""
        trace, aim = x[self.trace], goal[self.trace]
        near = cKDTree(trace).query(trace, min(_NEIGHBOURS, len(trace)))[1]

        def turned(offsets: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
            turns = best_rotation(torch.from_numpy(before[near]), torch.from_numpy(after[near]))
            return np.einsum("ai,aij->aj", offsets, turns.numpy()[self.carrier])

        wanted = turned(goal - aim[self.carrier], aim, trace)
        offsets = (1 - share) * (x - trace[self.carrier]) + share * wanted
        return moved[self.carrier] + turned(offsets, trace, moved)


def soft_step(gamma: Cometric, difference: Tensor) -> Tensor:
    """Γ(Γ + λ)⁻¹d, for the largest λ that keeps it near d, scaled to get as far along d as d does.

    A large λ leaves only the softest modes, and λ = 0 gives the straight line.
    """
    if not difference.any():
        return difference
    basis = (difference / difference.norm())[:, None]
    images = gamma.apply(basis[None])[0]
    for _ in range(min(_KRYLOV, len(difference)) - 1):
        new = torch.linalg.qr(torch.cat([basis, images[:, -1:]], 1)).Q[:, -1:]
        basis = torch.cat([basis, new], 1)
        images = torch.cat([images, gamma.apply(new[None])[0]], 1)
    values, vectors = torch.linalg.eigh(basis.T @ images)
    values, parts = values.clamp(min=0), vectors[0]
    filtered = parts * values / (values + values[-1] * torch.from_numpy(_DAMPINGS)[:, None])
    is_near = filtered @ parts > _LEAST_COSINE * filtered.norm(dim=1)
    chosen = torch.cat([filtered[is_near], parts[None]])[0]
    return basis @ vectors @ chosen * difference.norm() / (chosen @ parts)


def _fitted(moving: np.ndarray, fixed: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """``moving``, superposed by its ``atoms`` on those of ``fixed``."""
    target = torch.from_numpy(fixed[atoms])
    return (superpose_on(torch.from_numpy(moving), atoms, target) + target.mean(0)).numpy()
