"""Joins umbrella windows, and gives their free energies, their overlap, and the profile.

The weights come from the multistate Bennett acceptance ratio (MBAR).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csgraph

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules.reweighting.biases import BiasedRuns, window_of_each_run
from pyg_diffgeo.molecules.reweighting.mbar import BLOCKS_PER_WINDOW, Mbar
from pyg_diffgeo.molecules.reweighting.restraints import Restraint, total_energy
from pyg_diffgeo.series.resampling import WindowBlocks, interval
from pyg_diffgeo.series.runs import canonical_order

# The error of a difference of free energies is about one over the root of the shared frames, in
# kT. With fewer than this it passes half a kT, even if the frames are independent.
_LEAST_SHARED_FRAMES = 4
GOOD_OVERLAP = 0.03  # Klimovich, Shirts and Mobley, J. Comput. Aided Mol. Des. 29, 397 (2015)
_LEAST_FRAMES = 2 * BLOCKS_PER_WINDOW
_BINS_PER_WINDOW = 4
_LEAST_BINS = 30
_MOST_BINS = 200
# Blocks are independent if their means vary far less than the frames do: by 1/n for n independent
# frames in a block. Above this share a block holds only about two.
_SLOW_BLOCKS = 0.4


@dataclass(frozen=True)
class UmbrellaWindow:
    """One window, whose bias is the sum of ½ k (x − c)² over its coordinates.

    Attributes:
        files: the tables of its runs.
        centers, force_constants: c and k by coordinate; k is in the unit of the weights' source.
        frames: how many were used.
        free_energy: that of the biased window in kT, above the first window's.
        free_energy_interval: its 95% interval.
    """

    files: list[str]
    centers: dict[str, float]
    force_constants: dict[str, float]
    frames: int
    free_energy: float
    free_energy_interval: list[float]

    def __str__(self) -> str:
        place = ", ".join(f"{name} = {center:.4g}" for name, center in self.centers.items())
        return f"{self.files[0]} ({place or 'no restraint'})"


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The free energy along one restrained coordinate, or potential of mean force.

    Attributes:
        coordinate: its name.
        centers: those of the bins.
        free_energy: in kT above the lowest bin; NaN in an empty bin.
        intervals: 95% intervals of the height above that bin, ``[bins, 2]``.
    """

    coordinate: str
    centers: np.ndarray
    free_energy: np.ndarray
    intervals: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Umbrella:
    """Umbrella windows, in the order of their centres.

    Attributes:
        windows: an ``UmbrellaWindow`` for each.
        overlap: MBAR's matrix. Entry (i, j) is the chance that a frame of window i could have come
            from window j; each row sums to 1.
        profiles: a ``Profile`` for each coordinate along which the centres differ.
    """

    windows: list[UmbrellaWindow]
    overlap: np.ndarray
    profiles: list[Profile]

    @property
    def weakest_link(self) -> tuple[int, int, float]:
        """Two windows and their overlap: the least on the best chain through all windows."""
        return _weakest_link(np.maximum(self.overlap, self.overlap.T))


@dataclass(frozen=True, eq=False)
class Joined:
    """The log weights and blocks of all runs' frames, end to end, with the windows and warnings."""

    log_weights: np.ndarray
    blocks: WindowBlocks
    umbrella: Umbrella
    warnings: list[str]


def join_windows(
    runs: BiasedRuns, restraints: list[list[Restraint]], shared: np.ndarray, kt: float
) -> Joined:
    """Join runs with different ``restraints``. ``shared`` is the rest of each frame's bias."""
    run_window = window_of_each_run(restraints)
    count = max(run_window) + 1
    # Results must not depend on the order of the files, so runs are taken in an order of their own.
    order = canonical_order([run.table.values for run in runs.tables])
    ends = np.cumsum([len(run) for run in runs.tables])
    rows = np.concatenate([np.arange(ends[n] - len(runs.tables[n]), ends[n]) for n in order])
    members = [[n for n in order.tolist() if run_window[n] == number] for number in range(count)]
    own = [restraints[numbers[0]] for numbers in members]
    window = np.repeat(run_window, np.diff(ends, prepend=0))[rows]
    names = dict.fromkeys(restraint.coordinate for group in own for restraint in group)
    values = {name: np.concatenate([runs.coordinates[n][name] for n in order]) for name in names}

    def biases(chunk: np.ndarray) -> np.ndarray:
        coordinates = {name: column[chunk] for name, column in values.items()}
        return np.stack([total_energy(group, coordinates, len(chunk)) for group in own], 1)

    frames = np.bincount(window)
    if frames.min() < _LEAST_FRAMES:
        raise InputError(
            f"The window of {runs.tables[members[frames.argmin()][0]].name} has {frames.min()} "
            f"frames, and at least {_LEAST_FRAMES} are needed. Read more of it, or leave it out."
        )
    mbar = Mbar.solve(biases, window)
    windows = [
        UmbrellaWindow(
            files=sorted({runs.tables[n].name for n in members[number]}),
            centers={x.coordinate: float(x.center) for x in own[number]},
            force_constants={x.coordinate: float(kt * x.force_constant) for x in own[number]},
            frames=int(frames[number]),
            free_energy=float(mbar.free_energy[number]),
            free_energy_interval=[],
        )
        for number in range(count)
    ]
    _refuse_gaps(mbar.shared_frames, windows)

    blocks, energies = mbar.resampled(seed=0)
    windows = [
        replace(entry, free_energy_interval=bounds)
        for entry, bounds in zip(windows, interval(energies).tolist(), strict=True)
    ]
    log_weights = mbar.log_weights + shared[rows]
    weight = np.exp(log_weights - log_weights.max())
    blocks = blocks.normalized(weight)
    bins = int(np.clip(_BINS_PER_WINDOW * count, _LEAST_BINS, _MOST_BINS))
    varied = [name for name in names if _is_varied(name, own)] or names
    profiles = [_profile(name, values[name], weight, blocks, bins) for name in varied]
    umbrella = Umbrella(windows, mbar.shared_frames / frames[:, None], profiles)
    notes = _overlap_warnings(umbrella) + _memory_warnings(umbrella, own, values, blocks.block)
    listed_order = np.argsort(rows)
    return Joined(log_weights[listed_order], blocks.take(listed_order), umbrella, notes)


def _is_varied(name: str, windows: list[list[Restraint]]) -> bool:
    on_it = [[x for x in window if x.coordinate == name] for window in windows]
    return max(window_of_each_run(on_it)) > 0


def _weakest_link(strength: np.ndarray) -> tuple[int, int, float]:
    """The weakest edge of the strongest spanning tree of a symmetric matrix."""
    costs = 1 + np.log(strength.max()) - np.log(strength.clip(min=1e-300))
    tree = csgraph.minimum_spanning_tree(np.triu(costs, 1)).toarray()
    first, second = map(int, np.unravel_index(tree.argmax(), tree.shape))
    return first, second, float(strength[first, second])


def _refuse_gaps(shared_frames: np.ndarray, windows: list[UmbrellaWindow]) -> None:
    first, second, frames = _weakest_link(shared_frames)
    if frames >= _LEAST_SHARED_FRAMES:
        return
    linked = shared_frames >= _LEAST_SHARED_FRAMES
    groups = csgraph.connected_components(linked, directed=False)[0]
    raise InputError(
        f"The windows do not overlap: they fall into {groups} groups, whose free energies cannot "
        f"be compared. The widest gap is between {windows[first]} and {windows[second]}, which "
        f"share {frames:.1f} frames where {_LEAST_SHARED_FRAMES} are needed. Add windows in the "
        "gaps, or use softer restraints."
    )


def _profile(
    name: str, values: np.ndarray, weight: np.ndarray, blocks: WindowBlocks, bins: int
) -> Profile:
    edges = np.linspace(values.min(), values.max(), bins + 1)
    place = np.digitize(values, edges[1:-1])
    masses = blocks.histograms(place, weight, bins)
    energies = -np.log(np.where(masses > 0, masses, np.nan))
    energies -= energies[:, [masses[0].argmax()]]
    return Profile(name, (edges[1:] + edges[:-1]) / 2, energies[0], interval(energies))


def _overlap_warnings(umbrella: Umbrella) -> list[str]:
    first, second, overlap = umbrella.weakest_link
    if overlap >= GOOD_OVERLAP:
        return []
    return [
        f"The windows {umbrella.windows[first]} and {umbrella.windows[second]} overlap by only "
        f"{overlap:.1%}, where {GOOD_OVERLAP:.0%} is advised. Add a window between them."
    ]


def _memory_warnings(
    umbrella: Umbrella,
    restraints: list[list[Restraint]],
    values: dict[str, np.ndarray],
    block: np.ndarray,
) -> list[str]:
    """Name the windows whose restrained coordinates drift from block to block."""
    slow = []
    for number, window in enumerate(umbrella.windows):
        own = block // BLOCKS_PER_WINDOW == number
        within = block[own] % BLOCKS_PER_WINDOW
        for restraint in restraints[number]:
            offsets = restraint.offsets(values)[own]
            means = np.bincount(within, offsets) / np.bincount(within)
            if means.var() > _SLOW_BLOCKS * offsets.var():
                slow.append(window)
                break
    if not slow:
        return []
    return [
        f"{len(slow)} window(s), first {slow[0]}, have few independent frames or still drift, so "
        "the intervals are too narrow. Run them for longer, or leave out their start with --start."
    ]
