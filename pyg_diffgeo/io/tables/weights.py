"""The columns of a table that weight its rows. They are found by name, and never guessed."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo._options import as_positive, check_choice
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.tables import _names
from pyg_diffgeo.io.tables._table import Table
from pyg_diffgeo.io.tables.columns import all_columns, column_number, column_roles
from pyg_diffgeo.series.matching import FileClock
from pyg_diffgeo.series.spacing import spaced

ColumnKind = Literal["weight", "log weight", "bias"]
BOLTZMANN = {"kJ/mol": 0.00831446262, "kcal/mol": 0.00198720426}  # per kelvin
_GROWTH = 1.0  # in kT; a bias that changes less than this leaves the weights about right
_START_SHARE = 0.2  # this share of a run is compared with the rest, to see if its bias has grown
_COMPARED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class WeightTable:
    """One file's weights, with the time and the coordinates of its rows.

    Attributes:
        columns: the columns that are used, by name. Biases are in units of kT, and add up.
        adaptive: the names of those biases that are built during the run.
        table: the time and the coordinates.
    """

    name: str
    kind: ColumnKind
    columns: dict[str, np.ndarray]
    adaptive: frozenset[str]
    table: Table

    def __len__(self) -> int:
        return len(self.table.values)

    @property
    def clock(self) -> FileClock:
        table = self.table
        stamps = {}
        if table.time is not None and table.time_unit:
            stamps[table.time_unit] = table.time * (table.ps_per_unit or 1)
        return FileClock(self.name, len(self), np.arange(len(self)), stamps)

    def log_weights(self) -> np.ndarray:
        """Each row's log weight, as if this file were the only run. A weight of 0 gives −inf."""
        total = sum(self.columns.values(), np.zeros(len(self)))
        with np.errstate(divide="ignore"):
            return np.log(total) if self.kind == "weight" else total

    def take(self, rows: np.ndarray) -> "WeightTable":
        time = None if self.table.time is None else self.table.time[rows]
        table = replace(self.table, values=self.table.values[rows], time=time)
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, table=table)


def as_energy_unit(unit: str) -> str:
    """``"kJ/mol"`` or ``"kcal/mol"``, from either in any letter case."""
    spelled = {name.lower(): name for name in BOLTZMANN}.get(str(unit).strip().lower(), unit)
    check_choice(spelled, "The energy unit", [*BOLTZMANN])
    return spelled


def thermal_energy(temperature: float, unit: str) -> float:
    """kT in a unit of energy, at a temperature in K."""
    return BOLTZMANN[unit] * as_positive(temperature, "temperature")


def log_weights(path: Path, temperature: float | None) -> np.ndarray:
    """A table's log weights. With a ``temperature`` in K they come from its bias, in kJ/mol."""
    kt = None if temperature is None else thermal_energy(temperature, "kJ/mol")
    weights = read_weight_table(path, kt)
    for note in growth_warnings(weights):
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return weights.log_weights()


def read_weight_table(
    file: Path, kt: float | None, column: str | None = None, *, needs_bias: bool = True
) -> WeightTable:
    """Read a table's biases if the thermal energy ``kt`` is given, and else its (log) weights.

    ``column`` names the one to take. A table may lack a bias only if not ``needs_bias``.
    """
    table = all_columns(file, None, finite=False)
    roles = column_roles(table, file, chosen_by_user=False)
    kind: ColumnKind = "bias"
    if column is not None:
        used = [column_number(table, column, file)]
        if kt is None:
            _refuse_biases([table.names[used[0]]], table.program, file)
            kind = "weight" if _names.is_weight(table.names[used[0]]) else "log weight"
    elif kt is None:
        place, kind = _weight_column(table, roles.time, file)
        used = [place]
    else:
        used = _bias_columns(table, file, needed=needs_bias)
    columns = {}
    for place in used:
        values = table.values[:, place].astype(float)
        _check_values(values, kind, table.names[place], file)
        columns[table.names[place]] = values / (kt or 1)
    if kind == "bias":
        _refuse_moving_restraints(table, file)
    finite = np.isfinite(table.values).all(0)
    coordinates = [place for place in roles.coordinates if place not in used and finite[place]]
    adaptive = frozenset(name for name in columns if _names.is_adaptive(name, list(table.names)))
    return WeightTable(str(file), kind, columns, adaptive, roles.select(table, coordinates))


def _weight_column(table: Table, time: int | None, file: Path) -> tuple[int, ColumnKind]:
    """The column that is named as a weight, or else the only one that could be meant."""
    names = list(table.names)
    kinds: dict[ColumnKind, list[int]] = {
        "log weight": [place for place, name in enumerate(names) if _names.is_log_weight(name)],
        "weight": [place for place, name in enumerate(names) if _names.is_weight(name)],
    }
    for kind, places in kinds.items():
        if len(places) > 1:
            raise InputError(
                f"{file} has several columns of {kind}s: {', '.join(names[n] for n in places)}. "
                "Choose one with --weight-column."
            )
        if places:
            return places[0], kind
    _refuse_biases(names, table.program, file)
    others = [place for place in range(len(names)) if place != time]
    if len(others) == 1 and table.program is None and (len(names) == 1 or names[-1].isdigit()):
        return others[0], "log weight"
    raise InputError(
        f"{file} has no column named as a weight or a bias, such as weight, logweight or "
        f"metad.rbias. It has: {', '.join(names)}. Print the bias, or name the column of log "
        "weights with --weight-column."
    )


def _refuse_biases(names: list[str], program: str | None, file: Path) -> None:
    if biases := [name for name in names if _names.is_bias(name, program)]:
        raise InputError(
            f"{file} holds the bias {biases[0]!r}, which is an energy and no log weight. Give "
            "--temperature in K, so that it is divided by kT."
        )


def _bias_columns(table: Table, file: Path, *, needed: bool) -> list[int]:
    """The places of the biases. An action's rbias replaces its bias, whose offset grows in time."""
    names = [name.lower().strip() for name in table.names]
    used = [
        place
        for place, name in enumerate(table.names)
        if _names.is_bias(name, table.program)
        and not (names[place].endswith(".bias") and f"{_names.action_label(name)}.rbias" in names)
    ]
    if needed and not used:
        raise InputError(
            f"{file} has no column such as metad.rbias, restraint.bias or E_harmonic1, which a "
            f"temperature is for. It has: {', '.join(table.names)}. Name the bias with "
            "--weight-column, list umbrella windows with --restraints, or give weights without "
            "--temperature."
        )
    return used


def _check_values(values: np.ndarray, kind: ColumnKind, name: str, file: Path) -> None:
    allowed = np.isfinite(values)
    if kind == "log weight":
        allowed |= np.isneginf(values)
    if kind == "weight":
        allowed &= values >= 0
    if allowed.all():
        return
    row = int(allowed.argmin())
    remedies = {
        "weight": "Write 0 to leave a frame out, and name a column of logs logweight",
        "log weight": "Mend it, or write -inf to leave that frame out",
        "bias": "Mend it, or cut the run before it",
    }
    shown = "NaN or missing" if np.isnan(values[row]) else f"{values[row]:g}"
    raise InputError(
        f"{file}, row {row + 1}, column {name!r}: the {kind} is {shown}. {remedies[kind]}."
    )


def _refuse_moving_restraints(table: Table, file: Path) -> None:
    for name, values in zip(table.names, table.values.T, strict=True):
        if _names.is_restraint_center(name, table.program) and np.ptp(values) > 0:
            raise InputError(
                f"{file}: the restraint's centre {name!r} moves, so the frames are from no one "
                "biased ensemble. Give each fixed window a file of its own."
            )


def growth_warnings(weights: WeightTable) -> list[str]:
    """A warning for each bias that grows during the run and is not corrected for that."""
    if weights.kind != "bias":
        return []
    notes = []
    for name, bias in weights.columns.items():
        label = _names.action_label(name)
        if name.lower().endswith(".rbias") or "opes" in label:
            continue
        if "meta" in label or grows(bias, weights.table):
            notes.append(
                f"{weights.name}: the bias {name!r} grows with time, and gives right weights only "
                "once it has stopped growing. Print rbias (CALC_RCT), or leave out the start of "
                "the run with --start."
            )
    return notes


def grows(bias: np.ndarray, coordinates: Table) -> bool:
    """Whether a bias in kT is higher when the run returns to where it was at its start."""
    count = max(int(_START_SHARE * len(bias)), 1)
    early = spaced(count, _COMPARED_ROWS)
    late = count + spaced(len(bias) - count, _COMPARED_ROWS)
    if not len(late):
        return False
    if not coordinates.names:
        return bool(np.median(bias[late]) - np.median(bias[early]) > _GROWTH)
    points = coordinates.points
    points = points / points.std(0).clip(min=1e-300)
    distance, nearest = cKDTree(points[late]).query(points[early])
    revisited = distance <= np.median(distance)
    return bool(np.median((bias[late[nearest]] - bias[early])[revisited]) > _GROWTH)
