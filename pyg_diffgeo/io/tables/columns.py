"""Reading a table, and telling its time and its coordinates from its other columns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.tables._binary import read_binary
from pyg_diffgeo.io.tables._names import is_bias, is_bookkeeping
from pyg_diffgeo.io.tables._table import CLOCK, IDENTIFIER, Table, canonical_name
from pyg_diffgeo.io.tables._text import read_text
from pyg_diffgeo.series.clock import PS_PER_UNIT

ENDINGS = (".npy", ".npz", ".csv", ".tsv", ".txt", ".dat", ".xvg", ".colvar")
BIASED = "so the run is biased"  # marks the note that weights make needless
_MOLECULAR = (".xtc", ".trr", ".dcd", ".nc", ".ncdf", ".netcdf", ".h5", ".h5md", ".tng", ".gsd",
              ".mdcrd", ".trj", ".crd", ".pdb", ".cif", ".gro", ".xyz", ".lammpstrj")  # fmt: skip
_REPEATED = 0.2  # a share of rows that repeat the time before them; restarts repeat far fewer
_NEARLY_ALL = 0.9  # the share of a clock's steps that go forward; the others are restarts
_LEAST_EVEN_STEPS = 9  # fewer may be equal by chance


def is_table(path: object) -> bool:
    """Whether a file's name says that it holds a table."""
    name = Path(path).name.lower().removesuffix(".gz") if isinstance(path, str | Path) else ""
    return name.endswith(ENDINGS) or ("colvar" in name and not name.endswith(_MOLECULAR))


def read_table(path: PathLike, columns: Sequence[str] | None = None) -> Table:
    """Read NPY, NPZ, CSV, TSV, PLUMED COLVAR, a Colvars trajectory or GROMACS XVG.

    ``columns`` chooses by name, or by number from 1. By default all are taken but the time, row
    counters, constant columns and the output of biases. Anything ambiguous is refused.
    """
    file = Path(path)
    table = all_columns(file, columns, finite=True)
    roles = column_roles(table, file, chosen_by_user=bool(columns))
    kept = [column_number(table, name, file) for name in columns or ()] or roles.coordinates
    if not kept:
        raise InputError(
            f"{file} has no column that varies, apart from the time. Choose some with --columns."
        )
    not_finite = np.argwhere(~np.isfinite(table.values[:, kept]))
    if len(not_finite):
        row, column = not_finite[0]
        raise InputError(
            f"{file}, row {row + 1}, column {table.names[kept[column]]!r}, is not a finite "
            "number. Remove that row."
        )
    table = roles.select(table, kept)
    for note in table.notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return table


def all_columns(file: Path, wanted: Sequence[str] | None, *, finite: bool) -> Table:
    """Every column of a file, the time among them. The other arguments are for a text file."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Check the path.")
    is_binary = file.suffix.lower() in (".npy", ".npz")
    table = read_binary(file) if is_binary else read_text(file, wanted, finite=finite)
    if len(table.values) < 2:
        raise InputError(
            f"{file} has {len(table.values)} row(s) of numbers. Give at least two, with one point "
            "in each row."
        )
    return table


def column_number(table: Table, name: str, file: Path) -> int:
    """The place of a column that is given by its name, or by its number from 1."""
    known = [*map(canonical_name, table.names)]
    if canonical_name(name) in known:
        return known.index(canonical_name(name))
    if name.isdigit() and 1 <= int(name) <= len(known):
        return int(name) - 1
    raise InputError(f"{file} has no column {name!r}. It has: {', '.join(table.names)}.")


@dataclass(frozen=True)
class Roles:
    """The places of a table's ``time`` and ``coordinates``, and ``notes`` on the other columns."""

    time: int | None
    coordinates: list[int]
    notes: list[str]

    def select(self, table: Table, kept: list[int]) -> Table:
        """The table of some columns, with the time apart."""
        names = [table.names[place] for place in kept]
        notes = [*table.notes, *self.notes]
        selected = replace(table, values=table.values[:, kept], names=names, notes=notes)
        if self.time is None:
            return replace(selected, ps_per_unit=None)
        name = table.names[self.time]
        unit = table.ps_per_unit
        if clock := CLOCK.fullmatch(name.lower().strip()):
            is_counter = clock[0].startswith(("frame", "step"))
            unit = None if is_counter else PS_PER_UNIT.get(clock[1], unit)
        time = table.values[:, self.time].astype(float)
        return replace(selected, time=time, time_name=name, ps_per_unit=unit)


def column_roles(table: Table, file: Path, *, chosen_by_user: bool) -> Roles:
    """Tell the time from the coordinates and from the rest, by each column's name and values."""
    names = list(table.names)
    has_header = names != [*map(str, range(1, len(names) + 1))]
    time = None
    coordinates = []
    notes = []
    for place, (name, column) in enumerate(zip(names, table.values.T, strict=True)):
        label = name.lower().strip()
        with np.errstate(invalid="ignore"):  # a log weight may be −inf in two rows running
            steps = np.diff(column)
        named_as_clock = len(names) > 1 and CLOCK.fullmatch(label)
        if is_bias(name, table.program) and steps.any():
            notes.append(
                f"{file}: column {name!r} is a bias that changes, {BIASED}. It is not used. Times "
                "and populations are physical only with weights, as --temperature gives them."
            )
        elif named_as_clock and _repeats_often(steps):
            notes.append(
                f"{file}: {np.count_nonzero(steps == 0)} rows repeat the time before them, first "
                f"{column[(steps == 0).argmax()]:g}, as when walkers are merged. Column {name!r} "
                "is not used. For kinetics, give each walker its own file."
            )
        elif named_as_clock and time is None and _runs_forward(label, steps):
            time = place
        elif chosen_by_user or np.isnan(column).all():
            continue
        elif place == 0 and len(names) > 1 and not has_header and _rises_evenly(steps):
            time = place
            notes.append(
                f"{file}: column 1 rises in equal steps, so it is taken as the time. To keep it, "
                "list it in --columns."
            )
        elif reason := _why_no_coordinate(name, place, column, steps, table.program):
            notes.append(f"{file}: column {name or place + 1!r} {reason}, and is not used.")
        else:
            coordinates.append(place)
    return Roles(time, coordinates, notes)


def _repeats_often(steps: np.ndarray) -> bool:
    never_back = (steps >= 0).mean() > _NEARLY_ALL
    return bool(never_back and (steps == 0).mean() > _REPEATED and steps.any())


def _runs_forward(label: str, steps: np.ndarray) -> bool:
    """A column named ``t`` may be a temperature, so it must rise at nearly every step."""
    return bool((steps > 0).mean() > (_NEARLY_ALL if label == "t" else 0.5))


def _rises_evenly(steps: np.ndarray) -> bool:
    enough = len(steps) >= _LEAST_EVEN_STEPS
    return bool(enough and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0))


def _why_no_coordinate(
    name: str, place: int, column: np.ndarray, steps: np.ndarray, program: str | None
) -> str | None:
    label = name.lower().strip()
    whole = (column == column.round()).all()
    if (not label and not place) or ((not label or IDENTIFIER.fullmatch(label)) and whole):
        return "labels the rows"
    if not steps.any():
        return "is constant"
    if CLOCK.fullmatch(label) and (steps >= 0).all():
        return "counts time"
    return "keeps the books of a bias" if is_bookkeeping(name, program) else None
