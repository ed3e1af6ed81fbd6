"""What the coordinates say about the clock: steps that are too large for it, and jumps."""

import numpy as np

from pyg_diffgeo.series.spacing import spaced

PROBES = 32  # atoms, which tell as much as all of them
_LEAST_STEPS, _CHECKED = 8, 200
_LONGEST_CHECKED = 20.0  # ps. In longer steps a flexible chain can move any distance
# In lower quartiles of the steps. Thermal steps tail off smoothly past the first, and jumps lie far
# beyond it: most of them past the second, or a lone one past the third.
_SUSPECT, _APART, _ALONE = 3.5, 6.0, 8.0
_RIGID = 2.0  # a jump turns the molecule this much more than it bends it; a transition does not


def _reach(dt: float) -> float:
    """In Å: about twice what the median atom of a peptide moves within it in ``dt`` ps."""
    return 0.9 * max(dt, 0.1) ** 0.3


def _bends(x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How far each atom moves in those steps of centred frames, once they are superposed."""
    before, after = x[steps].astype(float), x[steps + 1].astype(float)
    u, _, v = np.linalg.svd(after.mT @ before)
    u[..., 2] *= np.sign(np.linalg.det(u @ v))[:, None]
    return np.linalg.norm(after @ u @ v - before, axis=2)


def too_fast(frames: np.ndarray, dt: float) -> float | None:
    """The usual move of an atom ``[T, atoms, 3]`` in a step, if it cannot go so far in ``dt``."""
    if dt > _LONGEST_CHECKED or len(frames) < 3 or frames.shape[1] < 3:
        return None
    x = frames - frames.mean(1, keepdims=True)
    usual = float(np.median(_bends(x, spaced(len(x) - 1, _CHECKED))))
    return usual if usual > _reach(dt) else None


def jumps(frames: np.ndarray, dt: float | None) -> np.ndarray:
    """The frames that do not follow from the last, as where replicas swap or runs are joined."""
    if len(frames) <= _LEAST_STEPS or frames.shape[1] < 3:
        return np.zeros(0, int)
    center = frames.mean(1, keepdims=True)
    x = frames - center
    size = np.sqrt(np.square(np.diff(x, axis=0)).sum(2).mean(1))
    usual = max(float(np.quantile(size, 0.25)), 0.1)
    suspects = np.flatnonzero(size > _SUSPECT * usual)
    if len(suspects) == 0:
        return suspects
    bends = _bends(x, suspects)
    rigid = size[suspects] > _RIGID * np.sqrt(np.square(bends).mean(1))
    if rigid.mean() > 0.5 and np.median(size[suspects]) > _APART * usual:
        shift = np.linalg.norm(np.diff(center[:, 0], axis=0), axis=1)
        calm = np.delete(shift, suspects)
        moved = shift > max(_APART * np.median(calm), usual)  # a jump that chanced not to turn
        return (
            np.union1d(
                suspects, np.flatnonzero(moved) if len(suspects) > _LEAST_STEPS else []
            ).astype(int)
            + 1
        )
    far = np.median(bends, 1) > (2 * _reach(dt) if dt and dt <= _LONGEST_CHECKED else np.inf)
    return suspects[far | (rigid & (size[suspects] > _ALONE * usual))] + 1
