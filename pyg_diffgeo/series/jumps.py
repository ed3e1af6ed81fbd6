"""Checks of a trajectory's coordinates against its time stamps.

``too_fast`` detects a time step that is too short for how far the atoms move. ``jumps`` detects
discontinuities that the stamps do not show, as where replicas swap or runs were joined. Frames are
``[T, atoms, 3]`` in Å, and step i leads from frame i to frame i + 1.
"""

import numpy as np

from pyg_diffgeo.series.spacing import spaced

PROBES = 32  # so many atoms tell as much as all of them
_LEAST_ATOMS = 3  # that can be superposed
_LEAST_STEPS = 8  # of a run that is searched for jumps
_SAMPLED_STEPS = 200  # that are checked against the time step
_LONGEST_CHECKED_DT = 20.0  # ps. In longer steps a flexible chain can move any distance

# The furthest that an atom typically moves is a power law in the time step; see ``_reach``.
_REACH_IN_ONE_PS = 0.9  # Å
_REACH_EXPONENT = 0.3
_SHORTEST_REACH_DT = 0.1  # ps; shorter steps get the same reach
_JUMP_REACHES = 2  # a step that deforms the molecule by so many reaches is a jump

# The usual step is the lower quartile of the steps' sizes. Thermal steps tail off smoothly past the
# first of these multiples of it, and jumps lie far beyond.
_USUAL_QUANTILE = 0.25
_LEAST_USUAL_STEP = 0.1  # Å
_SUSPECT_FACTOR = 3.5
_REPEATED_JUMP_FACTOR = 6.0  # which most jumps exceed, if the large steps are jumps as a rule
_LONE_JUMP_FACTOR = 8.0  # which a jump exceeds otherwise
_RIGID_FACTOR = 2.0  # a jump turns the molecule this much more than it bends it; a transition not
_FEW_JUMPS = 8  # with more than so many, a large shift of the centre counts as a jump too


def too_fast(frames: np.ndarray, dt: float) -> float | None:
    """The median move of an atom in one step, in Å, if that is too far for ``dt`` ps; else None."""
    if dt > _LONGEST_CHECKED_DT or len(frames) < 3 or frames.shape[1] < _LEAST_ATOMS:
        return None
    centered = frames - frames.mean(1, keepdims=True)
    steps = spaced(len(frames) - 1, _SAMPLED_STEPS)
    median_move = float(np.median(_fitted_displacements(centered, steps)))
    return median_move if median_move > _reach(dt) else None


def jumps(frames: np.ndarray, dt: float | None) -> np.ndarray:
    """The numbers of the frames that do not follow from the frame before them."""
    if len(frames) <= _LEAST_STEPS or frames.shape[1] < _LEAST_ATOMS:
        return np.zeros(0, int)
    center = frames.mean(1, keepdims=True)
    centered = frames - center
    step_sizes = np.sqrt(np.square(np.diff(centered, axis=0)).sum(2).mean(1))
    usual_size = max(float(np.quantile(step_sizes, _USUAL_QUANTILE)), _LEAST_USUAL_STEP)
    suspects = np.flatnonzero(step_sizes > _SUSPECT_FACTOR * usual_size)
    if len(suspects) == 0:
        return suspects

    sizes = step_sizes[suspects]
    displacements = _fitted_displacements(centered, suspects)
    is_rotation = sizes > _RIGID_FACTOR * np.sqrt(np.square(displacements).mean(1))
    all_are_jumps = is_rotation.mean() > 0.5 and (
        np.median(sizes) > _REPEATED_JUMP_FACTOR * usual_size
    )
    if all_are_jumps:
        if len(suspects) > _FEW_JUMPS:
            suspects = np.union1d(suspects, _large_shifts(center[:, 0], suspects, usual_size))
        return suspects + 1

    is_jump = is_rotation & (sizes > _LONE_JUMP_FACTOR * usual_size)
    if dt and dt <= _LONGEST_CHECKED_DT:
        is_jump |= np.median(displacements, 1) > _JUMP_REACHES * _reach(dt)
    return suspects[is_jump] + 1


def _large_shifts(center: np.ndarray, known_jumps: np.ndarray, usual_size: float) -> np.ndarray:
    """The steps in which the centre ``[T, 3]`` moves far, as in a jump that chanced not to turn."""
    shifts = np.linalg.norm(np.diff(center, axis=0), axis=1)
    usual_shift = np.median(np.delete(shifts, known_jumps))
    return np.flatnonzero(shifts > max(_REPEATED_JUMP_FACTOR * usual_shift, usual_size))


def _reach(dt: float) -> float:
    """About twice the distance in Å that the median atom of a peptide moves in ``dt`` ps."""
    return _REACH_IN_ONE_PS * max(dt, _SHORTEST_REACH_DT) ** _REACH_EXPONENT


def _fitted_displacements(centered: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How far each atom moves in these steps after superposition (Kabsch), ``[steps, atoms]``."""
    before = centered[steps].astype(float)
    after = centered[steps + 1].astype(float)
    u, _, v = np.linalg.svd(after.mT @ before)
    u[..., 2] *= np.sign(np.linalg.det(u @ v))[:, None]  # a rotation, and never a reflection
    return np.linalg.norm(after @ u @ v - before, axis=2)
