"""A trajectory made ready for analysis: screened, in canonical order, and reduced by TICA."""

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
from pyg_diffgeo.molecules.ligands.poses import Ligand, PoseSearch, Whereabouts
from pyg_diffgeo.molecules.projection import Projection, TicaFit, described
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
_RMSF_FRAMES = 5000
_ENOUGH_AXES = 100  # TICA needs no help once it has the pairs to search so many principal axes
_GAMMA_EFFORT = 0.4  # an analysis has Γ to factor for much else, so it averages fewer frames
_LEAST_SAMPLE = 500
_SAMPLE_ENTRIES = 2**22  # coordinates in the conformations that an analysis keeps


@dataclass(frozen=True, eq=False)
class Inputs:
    """All frames here are in the canonical order of ``runs``.

    Attributes:
        weight: that of each frame of a biased run; else None.
        windows: the blocks of umbrella windows, if the weights come from joining such.
        parts: the polymer and the ligands; None for a table.
        whereabouts: where the ligands are; None if there are none.
        warnings: the reader's, and what the screening found.
        first_frame: that of the run which the user listed first.
    """

    trajectory: Trajectory
    runs: Runs
    pairs: LaggedPairs
    weight: np.ndarray | None
    windows: WindowBlocks | None
    parts: ligands.Parts | None
    tica: TicaFit
    whereabouts: Whereabouts | None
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
        lengths = [len(run) for run in listed.runs]
        runs = Runs.of(lengths, canonical_order(listed.runs))
        trajectory = replace(listed, runs=[listed.runs[number] for number in runs.order])
        pairs = arguments.lagged_pairs(trajectory, lag)
        weight = None
        windows = None
        if isinstance(weights, Weights):
            weight = runs.as_canonical(arguments.frame_weights(weights.values, listed))
            blocks = resampling_of(weights)
            windows = None if blocks is None else blocks.take(runs.listed_row)
        elif weights is not None:
            weight = runs.as_canonical(arguments.frame_weights(weights, listed))
        warnings = [*listed.warnings]
        if short := screening.short_run_warning(listed.names, lengths, pairs.lag):
            warnings.append(short)
        if listed.molecule is None:
            table = np.concatenate(trajectory.runs)
            strays = screening.stray_values(table)
            if strays.rows.any():
                warnings.append(screening.stray_warning(_stray_places(listed, runs, strays)))
                runs = replace(runs, usable=~strays.rows)
                mended = np.split(
                    screening.held_over(table, strays.rows), pairs.frames.starts[1:-1]
                )
                trajectory = replace(trajectory, runs=mended)
                first = runs.pairs(pairs.lag)
                times = pairs.t[: len(first)]
                pairs = LaggedPairs(
                    Frames(mended), first, first + pairs.lag, times, pairs.lag, False
                )

        frames = pairs.frames
        surveyed = frames.take(spaced(len(frames), _SURVEYED_FRAMES))
        if not np.ptp(surveyed.numpy(), axis=0).any():
            raise InputError("All frames are the same, so there is nothing to analyse.")
        if listed.molecule is None and (align is not None or side_chains):
            raise InputError("A table has no atoms, so leave out --align and --side-chains.")
        anchor = partial(arguments.anchor, align, trajectory)
        projection, parts = described(listed.molecule, surveyed, anchor, side_chains=side_chains)
        tica = TicaFit.of(projection, pairs)
        if len(lengths) > 1:
            screening.refuse_repeated_runs(tica.slow, runs, listed.names)
        whereabouts = None
        if parts is not None and parts.ligands:
            assert listed.molecule is not None
            whereabouts = Whereabouts.of(frames, projection.aligned, listed.molecule, parts)
        first_frame = Frames(listed.runs).take(np.zeros(1, int))[0]
        return cls(
            trajectory,
            runs,
            pairs,
            weight,
            windows,
            parts,
            tica,
            whereabouts,
            warnings,
            first_frame,
        )

    @property
    def is_ordered(self) -> bool:
        """Whether successive frames are more alike than any two, in the polymer or in a ligand."""
        if self.tica.reduction.ordered:
            return True
        return self.whereabouts is not None and self.whereabouts.is_ordered(self.runs)

    @property
    def loose(self) -> list[np.ndarray]:
        """The atoms of each ligand that comes away."""
        return [] if self.parts is None else self.parts.loose

    @property
    def sample_size(self) -> int:
        size = _SAMPLE_ENTRIES // int(np.prod(self.pairs.frames.shape))
        return int(np.clip(size, _LEAST_SAMPLE, SAMPLE_FRAMES))

    def ordered_axes(self, *, with_gamma: bool) -> TicaFit:
        """Those of TICA, joined with the pretrained Γ if the runs are too short for TICA alone."""
        features, pairs = self.tica.features, self.pairs
        if features is None or len(pairs) >= PAIRS_PER_AXIS * min(features.shape[1], _ENOUGH_AXES):
            return self.tica
        gamma = self._gamma(features) if with_gamma else None
        if gamma is None:
            return self.tica
        starts, ends = features[pairs.first], features[pairs.second]
        slow = axes.with_order(starts, ends, gamma, most_axes(len(features)), pairs.lag)
        correlations = ((starts - slow.mean) @ slow.axes * ((ends - slow.mean) @ slow.axes)).mean(0)
        return self.tica.on(
            slow.mean, in_steps(slow.axes, correlations), axes.evidence(slow.weight)
        )

    def unordered_axes(self, *, with_gamma: bool) -> TicaFit:
        """Those that spread furthest for the pretrained Γ, or without it the principal ones."""
        frames = self.pairs.frames
        features = frames.map(self.tica.projection.describe, spaced(len(frames), _RMSF_FRAMES))
        gamma = self._gamma(features) if with_gamma else None
        if gamma is None:
            return self.tica.principal
        slow = axes.without_order(features, gamma, most_axes(len(frames)))
        return self.tica.on(slow.mean, slow.axes, axes.evidence(slow.weight))

    def _gamma(self, features: np.ndarray) -> np.ndarray | None:
        molecule = self.trajectory.molecule
        if molecule is None or self.parts is None or unknown_kinds(molecule):
            return None
        projection, frames = self.tica.projection, self.pairs.frames
        return feature_gamma(projection, molecule, self.parts.held, frames, features, _GAMMA_EFFORT)

    def estimator(self, fit: TicaFit, lag: int, seed: int) -> Estimator:
        """From the frames' own steps; with a ``lag`` of 0, from their density alone."""
        reduced = fit.slow
        microstates = Microstates.of(reduced)
        ensemble = Ensemble.of(
            self.runs, reduced, microstates, lag, self.weight, self.sample_size, self.windows
        )
        return Estimator.of(ensemble, self.trajectory.dt or 1.0, seed)

    def ligands(self, *, timed: bool) -> tuple[tuple[Ligand, ...], np.ndarray]:
        """Each kind with its poses, and every copy's pose. Only ``timed`` frames give rates."""
        trajectory, runs = self.trajectory, self.runs
        if self.whereabouts is None or self.parts is None or trajectory.molecule is None:
            return (), np.zeros((len(runs), 0), int)
        places = np.stack(trajectory.window.numbers(runs.listed_lengths.tolist()), 1)
        return PoseSearch(
            molecule=trajectory.molecule,
            parts=self.parts,
            whereabouts=self.whereabouts,
            conformations=self._superposed,
            runs=runs,
            places=runs.as_canonical(places),
            weight=np.full(len(runs), 1 / len(runs)) if self.weight is None else self.weight,
            dt=(trajectory.dt or 1.0) if timed else None,
            volume=trajectory.volume if trajectory.dt else None,
        ).ligands()

    def reference(self, projection: Projection, ensemble: Ensemble) -> Reference:
        trajectory, frames = self.trajectory, self.pairs.frames
        if trajectory.molecule is None or self.parts is None:
            return Reference(projection, frames.take(ensemble.sample).numpy(), None)
        rows, share = np.arange(len(frames)), ensemble.weight
        if len(frames) > _RMSF_FRAMES:
            marks = (np.arange(_RMSF_FRAMES) + 0.5) / _RMSF_FRAMES
            rows, counts = np.unique(np.searchsorted(share.cumsum(), marks), return_counts=True)
            share = counts / _RMSF_FRAMES
        x = self._superposed(rows)
        rmsf = np.sqrt(share @ np.square(x - np.tensordot(share.astype(x.dtype), x, 1)).sum(2))
        numbered = len(trajectory.indices) == len(rmsf)
        return Reference(
            projection=projection,
            sample=self._superposed(ensemble.sample),
            molecule=trajectory.molecule,
            rmsf=rmsf,
            indices=np.r_[trajectory.indices, trajectory.topology_atoms] if numbered else None,
            held=self.parts.held if self.parts.loose else None,
        )

    def _superposed(self, rows: np.ndarray) -> np.ndarray:
        return self.pairs.frames.map(lambda x: self.tica.projection.aligned(x).float(), rows)


def _stray_places(table: Trajectory, runs: Runs, strays: screening.Strays) -> list[str]:
    """Each by its run, its row of numbers in the file counted from 1, and its column."""
    rows = np.flatnonzero(runs.as_listed(strays.rows))
    columns = runs.as_listed(strays.column)[rows]
    run, frame = (numbers[rows] for numbers in table.window.numbers(runs.listed_lengths.tolist()))
    if table.window.counts and len(read := table.window.rows()) == len(runs):
        starts = np.cumsum([0, *table.window.counts])  # a break in a file restarts its run's frames
        frame = read[rows] - starts[np.searchsorted(starts, read[rows], side="right") - 1]
    return [
        f"{table.names[number]}, row {row + 1} (frame {row}), column {table.columns[column]!r}"
        for number, row, column in zip(run, frame, columns, strict=True)
    ]
