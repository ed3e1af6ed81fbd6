"""What the biases of several runs are: each run's own restraints, and a part that all share.

Frames of several runs can be weighted together only if every run's bias is known at the frames of
the others. A harmonic restraint is known everywhere. A bias that all runs share needs no more than
its printed values. Anything else is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables.weights import WeightTable, grows
from pyg_diffgeo.molecules.reweighting.restraints import (
    EXACT,
    Restraint,
    matches,
    recovered,
    total_energy,
    undeclared_period,
)
from pyg_diffgeo.series.spacing import spaced

_COMPARED_ROWS = 500  # of each run
# One function of the coordinates changes little between neighbouring frames of different runs.
# Two different functions change by about as much as they vary, or more.
_SAME_FUNCTION = 0.25
_SAME_RESTRAINT = 0.05  # of its energy; a list may round its numbers


@dataclass(frozen=True, eq=False)
class BiasedRuns:
    """Runs with their biases in kT.

    Attributes:
        tables: the rows of each run's frames.
        coordinates: for each run, the values of the coordinates that all runs have.
        periods: of those coordinates that are angles.
    """

    tables: Sequence[WeightTable]
    coordinates: list[dict[str, np.ndarray]]
    periods: dict[str, float]

    @classmethod
    def of(cls, tables: Sequence[WeightTable]) -> BiasedRuns:
        all_columns = [
            dict(zip(run.table.names, run.table.values.T, strict=True)) for run in tables
        ]
        names = [name for name in all_columns[0] if all(name in run for run in all_columns)]
        coordinates = [{name: run[name].astype(float) for name in names} for run in all_columns]
        periods = {}
        for name in names:
            period = tables[0].table.periods.get(name)
            if tables[0].table.program != "PLUMED":  # only PLUMED says which are angles
                period = undeclared_period([run[name] for run in coordinates])
            if period:
                periods[name] = period
        return cls(tables, coordinates, periods)

    def split(
        self, listed: list[list[Restraint]] | None, *, same_bias: bool
    ) -> tuple[list[list[Restraint]], list[np.ndarray]]:
        """Each run's restraints, and the values of the bias that it shares with the others."""
        restraints: list[list[Restraint]] = [[] for _ in self.tables]
        others = []
        for name in dict.fromkeys(name for run in self.tables for name in run.columns):
            fitted = self._recovered(name)
            if fitted is None:
                others.append(name)
            else:
                restraints = [old + new for old, new in zip(restraints, fitted, strict=True)]
        if listed is not None:
            restraints = [self._with_listed(n, restraints[n], own) for n, own in enumerate(listed)]
            others = [name for name in others if not self._is_listed(name, listed)]
        if not same_bias:
            self._refuse_unshared(others, restraints)
        shared = [
            sum((self._column(name, run) for name in others), np.zeros(len(run)))
            for run in self.tables
        ]
        return restraints, shared

    @staticmethod
    def _column(name: str, run: WeightTable) -> np.ndarray:
        return run.columns.get(name, np.zeros(len(run)))

    def _recovered(self, name: str) -> list[list[Restraint]] | None:
        """The restraints behind a column in each run; None unless it is harmonic in all."""
        fitted = []
        for run, coordinates in zip(self.tables, self.coordinates, strict=True):
            restraints = recovered(self._column(name, run), coordinates, self.periods)
            if restraints is None:
                return None
            fitted.append(restraints)
        return fitted

    def _with_listed(
        self, number: int, fitted: list[Restraint], listed: list[Restraint]
    ) -> list[Restraint]:
        """The listed restraints, and those on other coordinates. Refuses a contradiction."""
        names = {restraint.coordinate for restraint in listed}
        same = [restraint for restraint in fitted if restraint.coordinate in names]
        run = self.tables[number]
        coordinates = self.coordinates[number]
        printed, stated = (total_energy(group, coordinates, len(run)) for group in (same, listed))
        if same and (printed - stated).std() > _SAME_RESTRAINT * printed.std() + EXACT:
            raise InputError(
                f"The bias in {run.name} is not the listed restraint: its centre is "
                f"{same[0].center:.4g} for the listed {listed[0].center:.4g}, and its force "
                f"constant is {same[0].force_constant / max(listed[0].force_constant, 1e-300):.3g} "
                "times the listed one. The list takes k in ½k(x − c)², in the unit of the bias. "
                "Mend it, or leave --restraints out."
            )
        return listed + [restraint for restraint in fitted if restraint not in same]

    def _is_listed(self, name: str, listed: list[list[Restraint]]) -> bool:
        runs = zip(self.tables, listed, self.coordinates, strict=True)
        return all(
            name not in run.columns or matches(run.columns[name], own, coordinates)
            for run, own, coordinates in runs
        )

    def _refuse_unshared(self, names: list[str], restraints: list[list[Restraint]]) -> None:
        """Walkers of metadynamics or OPES pass as they are, since each samples all states."""
        adaptive = [name for name in names if self._is_adaptive(name)]
        if adaptive and len(set(window_of_each_run(restraints))) == 1:
            return
        for name in names:
            if name in adaptive:
                cause = "is built during each run"
            elif not self._is_one_function(name):
                printed = ", ".join(self.coordinates[0]) or "there are none"
                cause = (
                    f"is no harmonic restraint on the printed coordinates ({printed}), and is not "
                    "one function of them in all runs"
                )
            else:
                continue
            raise InputError(
                f"The bias {name!r} {cause}. So it cannot be evaluated in the other windows, and "
                "they cannot be joined. Print the coordinates that it acts on. If all runs had one "
                "and the same bias there, say so with --same-bias."
            )

    def _is_adaptive(self, name: str) -> bool:
        runs = [run for run in self.tables if name in run.columns]
        return all(name in run.adaptive or grows(run.columns[name], run.table) for run in runs)

    def _is_one_function(self, name: str) -> bool:
        """Whether a frame's bias is that of the nearest frame of another run.

        Nearness is tried in each coordinate alone, and in all together.
        """
        rows = [spaced(len(run), _COMPARED_ROWS) for run in self.tables]
        owner = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        runs = zip(self.tables, rows, strict=True)
        bias = np.concatenate([self._column(name, run)[kept] for run, kept in runs])
        allowed = _SAME_FUNCTION * np.abs(bias - np.median(bias)).mean() + EXACT
        columns = [
            np.concatenate(
                [run[key][kept] for run, kept in zip(self.coordinates, rows, strict=True)]
            )
            for key in self.coordinates[0]
        ]
        scaled = [column[:, None] / max(column.std(), 1e-300) for column in columns]
        candidates = [*scaled, np.hstack(scaled)] if len(scaled) > 1 else scaled
        return any(_change_between_runs(bias, points, owner) <= allowed for points in candidates)


def _change_between_runs(bias: np.ndarray, points: np.ndarray, owner: np.ndarray) -> float:
    """The mean change of the bias from a frame to the nearest frame of any other run."""
    changes = []
    for number in range(owner.max() + 1):
        own = owner == number
        nearest = cKDTree(points[~own]).query(points[own])[1]
        changes.append(np.abs(bias[own] - bias[~own][nearest]))
    return float(np.concatenate(changes).mean())


def window_of_each_run(restraints: list[list[Restraint]]) -> list[int]:
    """Runs with the same restraints are one window. Windows are numbered by their centres."""

    def key(run: int) -> list[tuple[str, float, float]]:
        return sorted((x.coordinate, x.center, x.force_constant) for x in restraints[run])

    def same(first: int, second: int) -> bool:
        """To a hundredth of the restraint's width, and of its stiffness."""
        return len(key(first)) == len(key(second)) and all(
            name == other and abs(c - d) * k**0.5 <= EXACT and abs(k - m) <= EXACT * k
            for (name, c, k), (other, d, m) in zip(key(first), key(second), strict=True)
        )

    firsts: list[int] = []
    windows = [0] * len(restraints)
    for run in sorted(range(len(restraints)), key=key):
        windows[run] = next((n for n, first in enumerate(firsts) if same(first, run)), len(firsts))
        if windows[run] == len(firsts):
            firsts.append(run)
    return windows
