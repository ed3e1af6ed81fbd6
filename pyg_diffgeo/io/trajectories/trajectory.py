"""The frames of one system, as the reader gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pyg_diffgeo.series.matching import FileClock
from pyg_diffgeo.series.window import Window
from pyg_diffgeo.structure.molecule import Molecule

_NAMED_COLUMNS = 30  # in a sentence


@dataclass(frozen=True, repr=False, eq=False)
class Trajectory:
    """Frames of one molecule, as ``read`` gives them.

    Attributes:
        runs: one array ``[frames, atoms, 3]`` in Å per run. A break in a file starts a new run.
        dt: ps between frames, or None when the files do not say.
        molecule: the atoms kept, and their bonds; None for a table.
        names: where each run came from.
        selection: what was kept and what was dropped, in words.
        warnings: what was repaired or is in doubt.
        select: the selection that was asked for, if any.
        columns: for a table of features, their names. Its runs are ``[frames, columns]``.
        window: the ``start``, ``stop`` and ``stride`` with which each file was read.
        indices: each atom's number in the topology, from 0.
        topology_atoms: how many atoms the topology has.
        volume: that of the periodic box in Å³, averaged over the frames; None if there is none.
        clocks: for each file, the times of the frames that were read. Weights are matched by them.
    """

    runs: Sequence[np.ndarray]
    dt: float | None
    molecule: Molecule | None
    names: Sequence[str]
    selection: str
    warnings: Sequence[str]
    select: str | None = None
    columns: Sequence[str] = ()
    window: Window = field(default_factory=Window)
    indices: Sequence[int] = ()
    topology_atoms: int = 0
    volume: float | None = None
    clocks: Sequence[FileClock] = ()

    def __repr__(self) -> str:
        frames = [len(run) for run in self.runs]
        return f"Trajectory(frames={frames}, shape={list(self.runs[0].shape[1:])}, dt={self.dt})"


def kept_columns(columns: Sequence[str]) -> str:
    """A table's ``selection``."""
    more = f", and {len(columns) - _NAMED_COLUMNS:,} more" if len(columns) > _NAMED_COLUMNS else ""
    return f"Kept the columns {', '.join(columns[:_NAMED_COLUMNS])}{more}."
