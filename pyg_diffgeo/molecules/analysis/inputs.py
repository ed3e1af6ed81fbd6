"""Prepares a trajectory for analysis.

The runs are put in a canonical order, screened for faults, and reduced by time-lagged independent
component analysis (TICA). ``Inputs`` holds the outcome, and derives from it the slow axes, the
kinetic estimator and the ligands' poses.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from pyg_diffgeo._inputs import Array
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.basis import Microstates, most_axes
from pyg_diffgeo.kinetics.ensemble import SAMPLE_FRAMES, Ensemble
from pyg_diffgeo.kinetics.estimator import Estimator
from pyg_diffgeo.kinetics.tica import PAIRS_PER_AXIS, in_steps
from pyg_diffgeo.learn.limits import unknown_kinds
from pyg_diffgeo.molecules.analysis import arguments
from pyg_diffgeo.molecules.ligands.poses import Ligand, LigandPositions, PoseSearch
from pyg_diffgeo.molecules.projection import Projection, TicaFit, unfitted_projection
from pyg_diffgeo.molecules.records import Reference
from pyg_diffgeo.molecules.reweighting.weights import Weights, resampling_of
from pyg_diffgeo.molecules.slow import axes
from pyg_diffgeo.molecules.slow.gamma import feature_gamma
from pyg_diffgeo.series import screening
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.resampling import WindowBlocks
from pyg_diffgeo.series.runs import Runs, canonical_order
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure import ligands

_SURVEYED_FRAMES = 1000  # from which ligands, the mean structure and the descriptors are chosen
_AVERAGED_FRAMES = 5000  # at most, for fluctuations and for the covariance of unordered frames
_ENOUGH_AXES = 100  # TICA needs no help once it has the pairs to search so many principal axes
_GAMMA_EFFORT = 0.4  # an analysis has Γ to factor for much else, so it averages fewer frames
_LEAST_SAMPLE = 500
_SAMPLE_ENTRIES = 2**22  # coordinates in the conformations that an analysis keeps


@dataclass(frozen=True, eq=False)
class Inputs:
    """A prepared trajectory. All frames here are in the canonical order of ``runs``.

    Attributes:
        weight: the weight of each frame of a biased run; otherwise None.
        windows: the resampling blocks, if the weights come from joining umbrella windows.
        parts: the atoms of the polymer and of the ligands; None for a table.
        ligand_positions: where the ligands are in each frame; None if there are none.
        warnings: those of the reader and of the screening.
        first_frame: the first frame of the run that the user listed first.
    """

    trajectory: Trajectory
    runs: Runs
    pairs: LaggedPairs
    weight: np.ndarray | None
    windows: WindowBlocks | None
    parts: ligands.Parts | None
    tica: TicaFit
    ligand_positions: LigandPositions | None
    warnings: list[str]
    first_frame: Tensor

    @classmethod
    def of(
        cls,
        listed: Trajectory,
        lag: int | str,
        weights: Array | Weights | None,
        align: str | None,
        *,
        side_chains: bool,
    ) -> Inputs:
        """Prepare ``listed``, whose runs are in the user's order. The rest is as in ``analyze``."""
        lengths = [len(run) for run in listed.runs]
        runs = Runs.of(lengths, canonical_order(listed.runs))
        trajectory = replace(listed, runs=[listed.runs[number] for number in runs.order])
        pairs = arguments.lagged_pairs(trajectory, lag)
        weight, windows = _canonical_weights(weights, listed, runs)
        warnings = [*listed.warnings]
        if warning := screening.short_run_warning(listed.names, lengths, pairs.lag):
            warnings.append(warning)
        if listed.molecule is None:
            table = np.concatenate(trajectory.runs)
            strays = screening.stray_values(table)
            if strays.rows.any():
                warnings.append(screening.stray_warning(_stray_places(listed, runs, strays)))
                runs = replace(runs, usable=~strays.rows)
                mended = np.split(
                    screening.forward_filled(table, strays.rows), pairs.frames.starts[1:-1]
                )
                trajectory = replace(trajectory, runs=mended)
                pairs = _usable_pairs(pairs, Frames(mended), runs)

        frames = pairs.frames
        surveyed = frames.take(spaced(len(frames), _SURVEYED_FRAMES))
        if not np.ptp(surveyed.numpy(), axis=0).any():
            raise InputError("All frames are the same, so there is nothing to analyse.")
        if listed.molecule is None and (align is not None or side_chains):
            raise InputError("A table has no atoms, so leave out --align and --side-chains.")
        anchor = partial(arguments.anchor, align, trajectory)
        projection, parts = unfitted_projection(
            listed.molecule, surveyed, anchor, side_chains=side_chains
        )
        tica = TicaFit.of(projection, pairs)
        if len(lengths) > 1:
            screening.refuse_repeated_runs(tica.slow, runs, listed.names)
        ligand_positions = None
        if parts is not None and parts.ligands:
            assert listed.molecule is not None
            ligand_positions = LigandPositions.of(
                frames, projection.aligned, listed.molecule, parts
            )
        return cls(
            trajectory=trajectory,
            runs=runs,
            pairs=pairs,
            weight=weight,
            windows=windows,
            parts=parts,
            tica=tica,
            ligand_positions=ligand_positions,
            warnings=warnings,
            first_frame=Frames(listed.runs).take(np.zeros(1, int))[0],
        )

    @property
    def is_ordered(self) -> bool:
        """Whether successive frames are more alike than any two, in the polymer or in a ligand."""
        if self.tica.reduction.ordered:
            return True
        return self.ligand_positions is not None and self.ligand_positions.is_ordered(self.runs)

    @property
    def free_ligands(self) -> list[np.ndarray]:
        """The atoms of each ligand that unbinds."""
        return [] if self.parts is None else self.parts.free_ligands

    @property
    def sample_size(self) -> int:
        """How many conformations the analysis keeps."""
        size = _SAMPLE_ENTRIES // int(np.prod(self.pairs.frames.shape))
        return int(np.clip(size, _LEAST_SAMPLE, SAMPLE_FRAMES))

    def ordered_axes(self, *, with_gamma: bool) -> TicaFit:
        """Slow axes by TICA, regularised by the pretrained Γ if the runs are too short."""
        features = self.tica.features
        pairs = self.pairs
        if features is None or len(pairs) >= PAIRS_PER_AXIS * min(features.shape[1], _ENOUGH_AXES):
            return self.tica
        gamma = self._pretrained_gamma(features) if with_gamma else None
        if gamma is None:
            return self.tica
        starts, ends = features[pairs.first], features[pairs.second]
        slow = axes.with_order(starts, ends, gamma, most_axes(len(features)), pairs.lag)
        correlations = ((starts - slow.mean) @ slow.axes * ((ends - slow.mean) @ slow.axes)).mean(0)
        scaled_axes = in_steps(slow.axes, correlations)
        return self.tica.with_axes(slow.mean, scaled_axes, axes.evidence(slow.weight))

    def unordered_axes(self, *, with_gamma: bool) -> TicaFit:
        """The axes whose variance is largest relative to Γ, or with no Γ the principal axes."""
        frames = self.pairs.frames
        features = frames.map(self.tica.projection.describe, spaced(len(frames), _AVERAGED_FRAMES))
        gamma = self._pretrained_gamma(features) if with_gamma else None
        if gamma is None:
            return self.tica.principal
        slow = axes.without_order(features, gamma, most_axes(len(frames)))
        return self.tica.with_axes(slow.mean, slow.axes, axes.evidence(slow.weight))

    def _pretrained_gamma(self, features: np.ndarray) -> np.ndarray | None:
        """The mean Γ ``[F, F]`` of the descriptors; None if the pretrained model does not apply."""
        molecule = self.trajectory.molecule
        if molecule is None or self.parts is None or unknown_kinds(molecule):
            return None
        return feature_gamma(
            self.tica.projection,
            molecule,
            self.parts.bound_atoms,
            self.pairs.frames,
            features,
            _GAMMA_EFFORT,
        )

    def estimator(self, fit: TicaFit, lag: int, seed: int) -> Estimator:
        """The kinetic estimator on the axes of ``fit``. A ``lag`` of 0 uses only the density."""
        reduced = fit.slow
        microstates = Microstates.of(reduced)
        ensemble = Ensemble.of(
            self.runs, reduced, microstates, lag, self.weight, self.sample_size, self.windows
        )
        return Estimator.of(ensemble, self.trajectory.dt or 1.0, seed)

    def ligands(self, *, timed: bool) -> tuple[tuple[Ligand, ...], np.ndarray]:
        """Each kind of ligand, and the pose ``[frames, copies]`` of every copy.

        On and off rates are counted only if the frames are ``timed``: in order, and unbiased.
        """
        trajectory = self.trajectory
        runs = self.runs
        if self.ligand_positions is None or self.parts is None or trajectory.molecule is None:
            return (), np.zeros((len(runs), 0), int)
        places = np.stack(trajectory.window.numbers(runs.listed_lengths.tolist()), 1)
        return PoseSearch(
            molecule=trajectory.molecule,
            parts=self.parts,
            ligand_positions=self.ligand_positions,
            conformations=self._superposed,
            runs=runs,
            places=runs.as_canonical(places),
            weight=np.full(len(runs), 1 / len(runs)) if self.weight is None else self.weight,
            dt=(trajectory.dt or 1.0) if timed else None,
            volume=trajectory.volume if trajectory.dt else None,
        ).ligands()

    def reference(self, projection: Projection, ensemble: Ensemble) -> Reference:
        """The conformations that the analysis keeps, and what it knows of their atoms."""
        trajectory = self.trajectory
        if trajectory.molecule is None or self.parts is None:
            sample = self.pairs.frames.take(ensemble.sample).numpy()
            return Reference(projection, sample, molecule=None)
        rmsf = self._rmsf(ensemble.weight)
        indices = None
        if len(trajectory.indices) == len(rmsf):
            indices = np.r_[trajectory.indices, trajectory.topology_atoms]
        return Reference(
            projection=projection,
            sample=self._superposed(ensemble.sample),
            molecule=trajectory.molecule,
            rmsf=rmsf,
            indices=indices,
            held=self.parts.bound_atoms if self.parts.free_ligands else None,
        )

    def _rmsf(self, weight: np.ndarray) -> np.ndarray:
        """Each atom's root mean square fluctuation in Å. Long runs are resampled by weight."""
        rows = np.arange(len(self.pairs.frames))
        if len(rows) > _AVERAGED_FRAMES:
            quantiles = (np.arange(_AVERAGED_FRAMES) + 0.5) / _AVERAGED_FRAMES
            rows, counts = np.unique(
                np.searchsorted(weight.cumsum(), quantiles), return_counts=True
            )
            weight = counts / _AVERAGED_FRAMES
        x = self._superposed(rows)
        mean = np.tensordot(weight.astype(x.dtype), x, 1)
        return np.sqrt(weight @ np.square(x - mean).sum(2))

    def _superposed(self, rows: np.ndarray) -> np.ndarray:
        return self.pairs.frames.map(lambda x: self.tica.projection.aligned(x).float(), rows)


def _canonical_weights(
    weights: Array | Weights | None, listed: Trajectory, runs: Runs
) -> tuple[np.ndarray | None, WindowBlocks | None]:
    """The frames' weights, and the blocks of any umbrella windows, in canonical order."""
    if weights is None:
        return None, None
    if not isinstance(weights, Weights):
        return runs.as_canonical(arguments.frame_weights(weights, listed)), None
    weight = runs.as_canonical(arguments.frame_weights(weights.values, listed))
    blocks = resampling_of(weights)
    return weight, None if blocks is None else blocks.take(runs.listed_row)


def _usable_pairs(pairs: LaggedPairs, frames: Frames, runs: Runs) -> LaggedPairs:
    """A table's pairs at the same lag, on new ``frames``, without those that ``runs`` rules out."""
    first = runs.pairs(pairs.lag)
    times = pairs.t[: len(first)]
    return LaggedPairs(frames, first, first + pairs.lag, times, pairs.lag, rigid=False)


def _stray_places(table: Trajectory, runs: Runs, strays: screening.Strays) -> list[str]:
    """Where each outlier is: its run, its row of numbers in the file from 1, and its column."""
    window = table.window
    rows = np.flatnonzero(runs.as_listed(strays.rows))
    columns = runs.as_listed(strays.column)[rows]
    run, frame = (numbers[rows] for numbers in window.numbers(runs.listed_lengths.tolist()))
    if window.counts and len(window.rows()) == len(runs):
        # A break in a file restarts its run's frames, so count from the start of the file.
        file_rows = window.rows()[rows]
        starts = np.cumsum([0, *window.counts])
        frame = file_rows - starts[np.searchsorted(starts, file_rows, side="right") - 1]
    return [
        f"{table.names[number]}, row {row + 1} (frame {row}), column {table.columns[column]!r}"
        for number, row, column in zip(run, frame, columns, strict=True)
    ]
