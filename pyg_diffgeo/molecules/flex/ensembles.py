"""Draws conformations from a covariance, and makes movies of its modes.

Gaussian steps in Cartesian coordinates distort bonds, so every conformation is then repaired.
"""

import numpy as np

from pyg_diffgeo._options import as_count
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import LimitError
from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.repair import Restraints, repair

_MOST_POSITIONS = 50_000_000  # 600 MB
_TRIALS = 8  # each is compared with its own repair, so a few give the factor within 2%
_MOST_AMPLITUDE = 1.4  # a rigid molecule has no way to make up for its bonds
_BATCH = 32  # samples that are drawn at once


def checked_count(
    count: int, name: str, atoms: int, least: int = 1, most: int | None = None
) -> int:
    """Validate a number of conformations, and refuse more than would fit in memory."""
    count = as_count(count, name, least, most)
    if count * atoms > _MOST_POSITIONS:
        raise LimitError(
            f"{count:,} conformations of {atoms:,} atoms are over the limit of "
            f"{_MOST_POSITIONS:,} positions. Ask for at most {_MOST_POSITIONS // atoms:,} at once."
        )
    return count


def amplitude(covariance: Marginal, restraints: Restraints) -> float:
    """The factor on Gaussian steps that gives the median atom its fluctuation after the repair.

    A part of each step only stretches bonds, and the repair takes that part away.
    """
    x = covariance.x.numpy()
    core = covariance.core.numpy()
    steps = covariance.sample(_TRIALS, np.random.default_rng(0)).numpy()
    frames = np.array(parallel_map(lambda step: repair(restraints, x, x + step), steps))
    before, after = (part[:, core].var(0).sum(1) for part in (steps, frames))
    return min(float(np.median(before / after)) ** 0.5, _MOST_AMPLITUDE)


def samples(
    covariance: Marginal,
    restraints: Restraints,
    factor: float,
    count: int,
    seed: int,
    progress: bool,
) -> np.ndarray:
    """Conformations ``[count, atoms, 3]`` in Å, from Gaussian steps times ``factor``.

    The structure is moved towards each Gaussian sample, as far as its geometry allows.
    """
    x = covariance.x.numpy()
    rng = np.random.default_rng(seed)
    frames = np.empty((count, *x.shape), np.float32)
    with progress_bar("Samples", count, progress) as advance:

        def repaired(step: np.ndarray) -> np.ndarray:
            frame = repair(restraints, x, x + factor * step)
            advance()
            return frame

        for start in range(0, count, _BATCH):
            steps = covariance.sample(min(_BATCH, count - start), rng).numpy()
            frames[start : start + _BATCH] = parallel_map(repaired, steps)
    return frames


def along_mode(restraints: Restraints, x: np.ndarray, step: np.ndarray, count: int) -> np.ndarray:
    """``count`` frames from x − step to x + step. Each is repaired from its neighbour nearer x."""

    def outwards(shares: np.ndarray) -> list[np.ndarray]:
        frames = [x]
        for share in shares:
            frames.append(repair(restraints, frames[-1], x + share * step))
        return frames[1:]

    shares = np.linspace(-1, 1, count)
    before, after = parallel_map(outwards, [shares[shares < 0][::-1], shares[shares >= 0]])
    return np.array([*before[::-1], *after], np.float32)
