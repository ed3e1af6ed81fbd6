"""Reading the weights of a trajectory's frames from tables."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.tables import is_table
from pyg_diffgeo.io.tables.restraints import ListedWindow, read_restraint_list
from pyg_diffgeo.io.tables.weights import (
    WeightTable,
    as_energy_unit,
    growth_warnings,
    read_weight_table,
    thermal_energy,
)
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.molecules.reweighting.biases import BiasedRuns, window_of_each_run
from pyg_diffgeo.molecules.reweighting.restraints import Restraint, listed_restraints, total_energy
from pyg_diffgeo.molecules.reweighting.umbrella import join_windows
from pyg_diffgeo.molecules.reweighting.weights import Weights, WeightSource
from pyg_diffgeo.series.matching import (
    NO_ROW,
    FileClock,
    is_one_series,
    matched_rows,
    separate_runs,
)
from pyg_diffgeo.series.screening import merged_notes

_DEFAULT_UNIT = "kJ/mol"  # PLUMED's


def read_weights(
    trajectory: Trajectory,
    tables: PathLike | Sequence[PathLike] | None = None,
    *,
    temperature: float | None = None,
    energy_unit: str | None = None,
    column: str | None = None,
    restraints: PathLike | None = None,
    same_bias: bool = False,
) -> Weights:
    """Read the weights of a biased trajectory's frames, matching rows to frames by their time.

    Runs with different harmonic restraints are umbrella windows, and are joined by the multistate
    Bennett acceptance ratio (MBAR).

    Args:
        trajectory: from ``read``.
        tables: one table for all of its files, or one for each. By default they are the
            trajectory's own tables, or else those that ``restraints`` lists.
        temperature: in K. With it the tables' biases are used. Without it a column named as a
            weight or a log weight is.
        energy_unit: of biases and force constants: ``"kJ/mol"``, the default, or ``"kcal/mol"``.
        column: the one column to use, by name or by number from 1.
        restraints: a file with a line for each window: its table, its centre c, and its force
            constant k in ½k(x − c)². It is needed only if the tables hold no bias.
        same_bias: declare that any bias which is no harmonic restraint was the same in all runs.
    """
    files = WeightFiles.read(
        [clock.name for clock in trajectory.clocks],
        [tables] if isinstance(tables, str | os.PathLike) else tables or [],
        temperature=temperature,
        energy_unit=energy_unit,
        column=column,
        restraints=restraints,
    )
    weights = files.matched(trajectory, same_bias=same_bias)
    for note in weights.warnings:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return weights


@dataclass(frozen=True, eq=False)
class _Run:
    """The ``frames`` of a trajectory that one run of a table weights, and their ``rows``."""

    table: int
    frames: np.ndarray
    rows: WeightTable


@dataclass(frozen=True, eq=False)
class WeightFiles:
    """Tables of weights before they meet the frames. Their faults show before a long reading.

    Attributes:
        listed: for each table, the numbers of its line in the list of windows; or None.
        kt: the thermal energy in the source's unit; None unless the columns are biases.
    """

    tables: list[WeightTable]
    listed: np.ndarray | None
    source: WeightSource
    kt: float | None
    notes: list[str]

    @classmethod
    def read(
        cls,
        runs: Sequence[PathLike],
        tables: Sequence[PathLike],
        *,
        temperature: float | None,
        energy_unit: str | None,
        column: str | None,
        restraints: PathLike | None,
    ) -> WeightFiles:
        """``runs`` are the trajectory's files. The rest is as in ``read_weights``."""
        if temperature is None and (energy_unit or restraints):
            raise InputError("An energy unit or a list of restraints needs --temperature in K.")
        unit = as_energy_unit(energy_unit or _DEFAULT_UNIT)
        kt = None if temperature is None else thermal_energy(temperature, unit)
        windows = [] if restraints is None else read_restraint_list(Path(restraints))
        files = _table_of_each_run([*map(Path, runs)], [*map(Path, tables)], windows)
        read = [read_weight_table(file, kt, column, needs_bias=not windows) for file in files]
        if len({table.kind for table in read}) > 1:
            raise InputError("Some tables hold weights and some log weights. Give one kind in all.")
        source = WeightSource(
            kind=read[0].kind,
            columns=sorted({name for table in read for name in table.columns}),
            files=[table.name for table in read],
            energy_unit=None if kt is None else unit,
            temperature=None if temperature is None else float(temperature),
            restraints=None if restraints is None else str(restraints),
        )
        notes = []
        if kt and not energy_unit and any(table.table.program != "PLUMED" for table in read):
            notes.append(
                "The files do not give their unit of energy, and kJ/mol is assumed. NAMD and WHAM "
                "use kcal/mol. Say which with --energy-unit."
            )
        if kt is None and len(read) > 1:
            notes.append(
                f"The {source.kind}s of the {len(read)} tables are taken to be on one scale. For "
                "umbrella windows, give their biases with --temperature instead."
            )
        listed = np.array([_line_of(file, windows) for file in files]) if windows else None
        return cls(read, listed, source, kt, notes)

    def matched(self, trajectory: Trajectory, *, same_bias: bool) -> Weights:
        """The weights of the trajectory's frames."""
        count = sum(map(len, trajectory.runs))
        if count != sum(len(clock.numbers) for clock in trajectory.clocks):
            raise InputError(
                "The trajectory was changed after it was read, so its frames have no times. Choose "
                "frames with start, stop and stride, or give analyze an array of weights."
            )
        runs = self._runs(trajectory.clocks)
        frames = np.concatenate([run.frames for run in runs])
        notes = [*self.notes]
        if len(frames) < count:
            notes.append(
                f"{count - len(frames)} first or last frame(s) of the files have no row of weights "
                "at their time, and get no weight."
            )
        logs = np.concatenate([run.rows.log_weights() for run in runs])
        umbrella = None
        blocks = None
        if self.kt is not None and (len(runs) > 1 or self.listed is not None):
            biased = BiasedRuns.of([run.rows for run in runs])
            restraints, shared = biased.split(self._listed(runs, biased), same_bias=same_bias)
            if max(window_of_each_run(restraints)) > 0:
                windows = join_windows(biased, restraints, np.concatenate(shared), self.kt)
                logs = windows.log_weights
                umbrella = windows.umbrella
                notes += windows.warnings
                places = np.zeros(count, int)  # a frame with no weight may be in any block
                places[frames] = np.arange(len(frames))
                blocks = windows.blocks.take(places)
            elif self.listed is not None:
                parts = zip(restraints, biased.coordinates, shared, strict=True)
                logs = np.concatenate([total_energy(r, x, len(v)) + v for r, x, v in parts])
        if umbrella is None or same_bias:
            notes += merged_notes([(run.rows.name, growth_warnings(run.rows)) for run in runs])
        if not np.isfinite(logs).any():
            raise InputError(f"All weights are 0 in {self.source}. Check that it is the right one.")
        values = np.zeros(count)
        values[frames] = np.exp(logs - logs.max())
        return Weights(values / values.sum(), self.source, umbrella, notes, blocks)

    def _listed(self, runs: list[_Run], biased: BiasedRuns) -> list[list[Restraint]] | None:
        if self.listed is None:
            return None
        source = self.source
        assert self.kt is not None
        assert source.temperature is not None
        lines = self.listed[[run.table for run in runs]]
        return listed_restraints(
            lines,
            biased.coordinates,
            biased.periods,
            self.kt,
            source.temperature,
            str(source.restraints),
        )

    def _runs(self, files: Sequence[FileClock]) -> list[_Run]:
        """Match every frame to its row. A table of joined runs gives one ``_Run`` for each."""
        clocks = [table.clock for table in self.tables]
        if len(clocks) == len(files):
            rows = [matched_rows(*pair) for pair in zip(files, clocks, strict=True)]
        else:
            rows = [_rows_in_one_table(files, clocks[0])]
        runs = []
        start = 0
        for number, (table, own) in enumerate(zip(self.tables, rows, strict=True)):
            for part in separate_runs(table.clock):
                frames = np.flatnonzero((own >= part[0]) & (own <= part[-1]))
                frames = frames[np.argsort(own[frames], kind="stable")]
                if len(frames):
                    runs.append(_Run(number, start + frames, table.take(own[frames])))
            start += len(own)
        return runs


def _rows_in_one_table(files: Sequence[FileClock], table: FileClock) -> np.ndarray:
    """For files that are successive parts of its run, or whose tables were joined in order."""
    parts = separate_runs(table)
    counts = [file.count for file in files]
    if len(parts) == 1 and is_one_series(list(files), table):
        return np.concatenate([matched_rows(file, table) for file in files])
    if len(parts) == len(files):
        pairs = zip(files, parts, strict=True)
        matched = [(matched_rows(file, table.part(part)), part) for file, part in pairs]
        return np.concatenate(
            [np.where(rows == NO_ROW, NO_ROW, part[rows]) for rows, part in matched]
        )
    if table.count == sum(counts):
        starts = np.cumsum([0, *counts[:-1]])
        return np.concatenate([start + x.numbers for start, x in zip(starts, files, strict=True)])
    if table.count == sum(len(file.numbers) for file in files):
        return np.arange(table.count)
    raise InputError(
        f"The weights have the wrong length: {table.name} has {table.count} rows for the "
        f"{sum(counts)} frames of {len(files)} files, and their times do not tell which belong "
        "together. Repeat --log-weights, with one table for each file."
    )


def _table_of_each_run(
    runs: list[Path], tables: list[Path], windows: list[ListedWindow]
) -> list[Path]:
    """One table for all runs, or one for each in the runs' order."""
    if not tables and runs and all(map(is_table, runs)):
        return runs
    tables = tables or [window.file for window in windows]
    if not tables:
        raise InputError("--temperature needs a bias. Name PLUMED's COLVAR with --log-weights.")
    if len(tables) == 1:
        return tables
    if len(tables) != len(runs):
        raise InputError(
            f"There are {len(tables)} tables of weights for {len(runs)} files of frames. Give one "
            "for each file, or one for all."
        )
    # A shell sorts run10 before run2, and a list may not, so names go before the order.
    for key in (Path.resolve, _folder, _stem, _numbers):
        by_key = {key(table): table for table in tables}
        if len(by_key) == len(tables) and set(by_key) == set(map(key, runs)):
            return [by_key[key(run)] for run in runs]
    return tables


def _folder(file: Path) -> Path:
    return file.resolve().parent


def _stem(file: Path) -> str:
    return file.name.removesuffix("".join(x for x in file.suffixes if x[1:].isalpha()))


def _numbers(file: Path) -> tuple[int, ...]:
    """The last number in a file's path, if it has one."""
    return tuple(map(int, re.findall(r"\d+", str(file.with_name(_stem(file))))[-1:]))


def _line_of(file: Path, windows: list[ListedWindow]) -> tuple[float, ...]:
    """By the file itself, or else by its name, since a list is often moved from its tables."""
    for key in (Path.resolve, lambda path: path.name):
        lines = [window.numbers for window in windows if key(window.file) == key(file)]
        if len(lines) == 1:
            return lines[0]
    raise InputError(f"The list of restraints must name {file} exactly once. Mend the list.")
