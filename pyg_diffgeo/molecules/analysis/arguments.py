"""Checks of what ``analyze`` is given. All come before its long work."""

import bisect
import warnings
from collections.abc import Callable

import numpy as np

from pyg_diffgeo._inputs import Array, as_tensor
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.selections import selected
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.estimator import LEAST_PAIRS
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.molecules.analysis.surfaces import slow_number
from pyg_diffgeo.series import clock
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.ligands import Parts

LEAST_EFFECTIVE_FRAMES = 50


def lagged_pairs(trajectory: Trajectory, lag: int | str) -> LaggedPairs:
    apart, window = clock.lag_frames(lag, trajectory.dt), trajectory.window
    pairs = LaggedPairs.of(
        trajectory.runs, apart, trajectory.dt or 1.0, trajectory.molecule is not None
    )
    if len(pairs) >= LEAST_PAIRS:
        return pairs
    if (
        len(pairs.frames) == 1
        and trajectory.molecule is not None
        and max(window.counts, default=1) == 1
    ):
        raise InputError(
            "This is one frame, and an analysis needs a trajectory. To predict how one structure "
            "moves, run `pyg-diffgeo flex FILE --out DIR` (pdg.molecules.flexibility in Python)."
        )
    lengths = np.array([*map(len, trajectory.runs)])
    spans = np.array([len(range(count)[window.start : window.stop]) for count in window.counts])
    longest = _largest(lambda lag: (lengths - lag).clip(min=0).sum(), lengths.max())
    widest = _largest(lambda stride: (-(-spans // stride) - apart).clip(min=0).sum(), window.stride)
    remedies = ["longer runs"]
    if longest:
        time = f" ({clock.duration(longest, trajectory.dt)})" if trajectory.dt else ""
        remedies.append(f"a lag from 1 to {longest} frames{time}")
    remedies += [f"a stride from 1 to {widest}"] * bool(widest and window.stride > 1)
    raise InputError(
        f"There are {len(pairs)} pairs of frames {apart} apart, and at least {LEAST_PAIRS} are "
        f"needed. Give {', or '.join(remedies)}."
    )


def _largest(pairs: Callable[[int], int], most: int) -> int:
    """The largest number up to ``most`` that leaves enough ``pairs``, or 0."""
    return bisect.bisect(range(1, most + 1), False, key=lambda number: pairs(number) < LEAST_PAIRS)


def frame_weights(weights: Array, trajectory: Trajectory) -> np.ndarray:
    """One for each frame that was read; they sum to 1."""
    frames, window = sum(map(len, trajectory.runs)), trajectory.window
    values, stored = (
        as_tensor(weights, "weights").detach().cpu().double().numpy(),
        sum(window.counts),
    )
    if values.shape == (stored,) != (frames,) and len(window.rows()) == frames:
        values = values[window.rows()]
    if values.shape != (frames,):
        raise InputError(
            f"The weights have the wrong length: their shape is {list(values.shape)}, and there "
            f"are {stored or frames} frames. Give one weight for each frame, at the same times."
        )
    if not np.isfinite(values).all():
        raise InputError(
            f"The weights are not finite (NaN or infinity), first at frame "
            f"{np.isfinite(values).argmin()}. Subtract the largest log weight before taking the "
            "exponential, and mend any missing value."
        )
    if (values < 0).any() or not values.any():
        raise InputError(
            "weights must be at least 0, and not all 0. Take the exponential of log weights."
        )
    values = values / values.max()
    if (effective := effective_frames(values)) < LEAST_EFFECTIVE_FRAMES:
        raise InputError(
            f"The weights leave {effective:.1f} effective frames of {frames}, and at least "
            f"{LEAST_EFFECTIVE_FRAMES} are needed. Check that they are logs in units of kT, leave "
            "out the start of the run, or sample for longer."
        )
    return values / values.sum()


def anchor(align: str | None, trajectory: Trajectory, parts: Parts) -> np.ndarray:
    if align is None or trajectory.molecule is None:
        return parts.polymer
    chosen = selected(trajectory.molecule, align)
    atoms = np.setdiff1d(chosen, np.concatenate([[], *parts.loose]))
    if len(atoms) < 3:
        raise InputError(
            f"The alignment {align!r} keeps {len(atoms)} of the analysed atoms, apart from ligands "
            f"that come away, and a fit needs at least 3. {trajectory.selection}"
        )
    return atoms


def check_calibration(runs: Trajectory | None, trajectory: Trajectory, predicted: bool) -> None:
    if runs is None:
        return
    if not predicted:
        raise InputError(
            "These frames are in time order and have no weights, so their kinetics are measured. "
            "Analyse the calibration runs with them, or give weights or --unordered."
        )
    kinds = [(t.molecule and t.molecule.names, list(t.columns)) for t in (runs, trajectory)]
    if kinds[0] != kinds[1]:
        raise InputError(
            f"The calibration runs must hold the same atoms or columns. There: {runs.selection} "
            f"Here: {trajectory.selection}"
        )
    if runs.dt is None:
        raise InputError("The calibration runs have no reliable time step. Give it with --dt.")


def existing_surfaces(surfaces: list[list[str]], slow: int) -> list[list[str]]:
    """Only the analysis tells how many slow coordinates there are, so this one warns."""
    found = [names for names in surfaces if all((slow_number(name) or 0) < slow for name in names)]
    if found != surfaces:
        message = (
            f"There are only {slow} slow coordinate(s), so surfaces on later ones are left out."
        )
        warnings.warn(message, DiffGeoWarning, stacklevel=3)
    return found
