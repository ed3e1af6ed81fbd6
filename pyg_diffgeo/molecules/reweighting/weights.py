"""The weights of a biased trajectory, with where they came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pyg_diffgeo.io.tables.columns import BIASED
from pyg_diffgeo.io.trajectories.trajectory import Trajectory, kept_columns
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella
from pyg_diffgeo.series.resampling import WindowBlocks

_NAMED_COLUMNS = 3  # in a sentence; each window may have a label of its own


@dataclass(frozen=True)
class WeightSource:
    """What the weights were made from.

    Attributes:
        kind: what the columns hold: a ``"weight"``, a ``"log weight"`` or a ``"bias"``.
        columns: their names. Biases are added up.
        files: the tables that hold them.
        energy_unit: ``"kJ/mol"`` or ``"kcal/mol"`` for a bias, and otherwise None.
        temperature: in K for a bias, and otherwise None.
        restraints: the list of umbrella windows, if one was given.
    """

    kind: Literal["weight", "log weight", "bias"]
    columns: list[str]
    files: list[str]
    energy_unit: str | None = None
    temperature: float | None = None
    restraints: str | None = None

    def __str__(self) -> str:
        """Such as "the bias 'metad.rbias' of COLVAR, in kJ/mol at 300 K"."""
        parts = []
        if self.restraints:
            parts.append(f"the restraints listed in {Path(self.restraints).name}")
        if self.columns:
            names = " + ".join(map(repr, self.columns[:_NAMED_COLUMNS]))
            more = " + ..." if len(self.columns) > _NAMED_COLUMNS else ""
            files = Path(self.files[0]).name if len(self.files) == 1 else f"{len(self.files)} files"
            parts.append(f"the {self.kind} in column {names}{more} of {files}")
        unit = f", in {self.energy_unit} at {self.temperature:g} K" if self.temperature else ""
        return " and ".join(parts) + unit


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """What ``read_weights`` found. Give it to ``analyze`` as ``weights``.

    Attributes:
        values: the weight of each frame that was read, ``[frames]``. They sum to 1.
        source: the ``WeightSource``, which names the columns, their kind and their unit.
        umbrella: the ``Umbrella`` of the windows, if several were joined; otherwise None.
        warnings: what is in doubt.
    """

    values: np.ndarray
    source: WeightSource
    umbrella: Umbrella | None = None
    warnings: Sequence[str] = ()
    _blocks: WindowBlocks | None = None

    def __repr__(self) -> str:
        return f"Weights({len(self.values)} frames, from {self.source})"


def resampling_of(weights: Weights) -> WindowBlocks | None:
    """The blocks that carry the error of joined windows into an analysis's intervals."""
    return weights._blocks


def reweighted(trajectory: Trajectory, weights: Weights) -> Trajectory:
    """The trajectory as it is analysed with these weights.

    It has their warnings in place of the one that it is biased. A column of weights is no longer
    among a table's coordinates, unless it was selected by name.
    """
    notes = [note for note in trajectory.warnings if BIASED not in note]
    trajectory = replace(trajectory, warnings=[*notes, *weights.warnings])
    analysed = {Path(clock.name).resolve() for clock in trajectory.clocks}
    same_files = analysed & {Path(file).resolve() for file in weights.source.files}
    columns = [name for name in trajectory.columns if name not in weights.source.columns]
    if trajectory.select or not same_files or len(columns) in (0, len(trajectory.columns)):
        return trajectory
    kept = [list(trajectory.columns).index(name) for name in columns]
    in_the_file = (name.removeprefix("cos ").removeprefix("sin ") for name in columns)
    return replace(
        trajectory,
        runs=[run[:, kept] for run in trajectory.runs],
        columns=columns,
        select=",".join(dict.fromkeys(in_the_file)),
        selection=kept_columns(columns),
    )
