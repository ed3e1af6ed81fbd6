"""Validation of the arguments of ``analyze``, which comes before any long computation."""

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

LEAST_EFFECTIVE_FRAMES = 50  # the smallest effective sample size that weights may leave
_MIN_ALIGNED_ATOMS = 3  # fewer do not fix a rotation


def lagged_pairs(trajectory: Trajectory, lag: int | str) -> LaggedPairs:
    """All pairs of frames that lie ``lag`` apart within a run. Too few are refused."""
    lag_frames = clock.lag_frames(lag, trajectory.dt)
    is_molecule = trajectory.molecule is not None
    pairs = LaggedPairs.of(trajectory.runs, lag_frames, trajectory.dt or 1.0, rigid=is_molecule)
    if len(pairs) >= LEAST_PAIRS:
        return pairs
    files_hold_one_frame = max(trajectory.window.counts, default=1) == 1
    if is_molecule and len(pairs.frames) == 1 and files_hold_one_frame:
        raise InputError(
            "This is one frame, and an analysis needs a trajectory. To predict how one structure "
            "moves, run `pyg-diffgeo flex FILE --out DIR` (pdg.molecules.flexibility in Python)."
        )
    raise InputError(
        f"There are {len(pairs)} pairs of frames {lag_frames} apart, and at least {LEAST_PAIRS} "
        f"are needed. Give {', or '.join(_remedies(trajectory, lag_frames))}."
    )


def _remedies(trajectory: Trajectory, lag_frames: int) -> list[str]:
    """The ways to get enough pairs, with the range of lags and of strides that would do."""
    window = trajectory.window
    lengths = np.array([len(run) for run in trajectory.runs])
    unstrided = np.array([len(range(count)[window.start : window.stop]) for count in window.counts])

    def pairs_at_lag(lag: int) -> int:
        return (lengths - lag).clip(min=0).sum()

    def pairs_at_stride(stride: int) -> int:
        strided_lengths = -(-unstrided // stride)  # rounded up
        return (strided_lengths - lag_frames).clip(min=0).sum()

    longest_lag = _largest_with_enough_pairs(pairs_at_lag, lengths.max())
    widest_stride = _largest_with_enough_pairs(pairs_at_stride, window.stride)
    remedies = ["longer runs"]
    if longest_lag:
        time = f" ({clock.duration(longest_lag, trajectory.dt)})" if trajectory.dt else ""
        remedies.append(f"a lag from 1 to {longest_lag} frames{time}")
    if widest_stride and window.stride > 1:
        remedies.append(f"a stride from 1 to {widest_stride}")
    return remedies


def _largest_with_enough_pairs(pair_count: Callable[[int], int], limit: int) -> int:
    """The largest value from 1 to ``limit`` at which ``pair_count`` is enough, or 0 if none."""
    candidates = range(1, limit + 1)
    return bisect.bisect(candidates, False, key=lambda value: pair_count(value) < LEAST_PAIRS)


def frame_weights(weights: Array, trajectory: Trajectory) -> np.ndarray:
    """The weights ``[frames]`` of the frames that were read, checked and normalised to sum to 1.

    ``weights`` may have an entry for each frame that was read, or for each frame of the files.
    """
    window = trajectory.window
    frames = sum(map(len, trajectory.runs))
    stored = sum(window.counts)
    values = as_tensor(weights, "weights").detach().cpu().double().numpy()
    covers_whole_files = stored != frames and values.shape == (stored,)
    if covers_whole_files and len(window.rows()) == frames:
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
    effective = effective_frames(values)
    if effective < LEAST_EFFECTIVE_FRAMES:
        raise InputError(
            f"The weights leave {effective:.1f} effective frames of {frames}, and at least "
            f"{LEAST_EFFECTIVE_FRAMES} are needed. Check that they are logs in units of kT, leave "
            "out the start of the run, or sample for longer."
        )
    return values / values.sum()


def anchor(align: str | None, trajectory: Trajectory, parts: Parts) -> np.ndarray:
    """The atoms to superpose on: the polymer, or those of ``align`` outside unbinding ligands."""
    if align is None or trajectory.molecule is None:
        return parts.polymer
    chosen = selected(trajectory.molecule, align)
    atoms = np.setdiff1d(chosen, np.concatenate([[], *parts.free_ligands]))
    if len(atoms) < _MIN_ALIGNED_ATOMS:
        raise InputError(
            f"The alignment {align!r} keeps {len(atoms)} of the analysed atoms, apart from ligands "
            f"that come away, and a fit needs at least 3. {trajectory.selection}"
        )
    return atoms


def check_calibration(runs: Trajectory | None, trajectory: Trajectory, predicted: bool) -> None:
    """Refuse calibration runs if the kinetics are measured, or if the runs cannot serve."""
    if runs is None:
        return
    if not predicted:
        raise InputError(
            "These frames are in time order and have no weights, so their kinetics are measured. "
            "Analyse the calibration runs with them, or give weights or --unordered."
        )
    if _atoms_and_columns(runs) != _atoms_and_columns(trajectory):
        raise InputError(
            f"The calibration runs must hold the same atoms or columns. There: {runs.selection} "
            f"Here: {trajectory.selection}"
        )
    if runs.dt is None:
        raise InputError("The calibration runs have no reliable time step. Give it with --dt.")


def _atoms_and_columns(trajectory: Trajectory) -> tuple[object, list[str]]:
    return trajectory.molecule and trajectory.molecule.names, list(trajectory.columns)


def existing_surfaces(surfaces: list[list[str]], slow_count: int) -> list[list[str]]:
    """The surfaces that name no slow coordinate beyond the first ``slow_count``.

    That count is known only after the analysis, so the others are dropped with a warning.
    """
    kept = [
        names for names in surfaces if all((slow_number(name) or 0) < slow_count for name in names)
    ]
    if kept != surfaces:
        message = (
            f"There are only {slow_count} slow coordinate(s), so surfaces on later ones are "
            "left out."
        )
        warnings.warn(message, DiffGeoWarning, stacklevel=3)
    return kept
