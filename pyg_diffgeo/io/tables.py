"""From a file to the columns that are coordinates."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_diffgeo._options import as_positive
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io._table import CLOCK, IDENTIFIER, Table, same_name
from pyg_diffgeo.io._text import read_text
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.series.clock import PS_PER_UNIT

_KJ_PER_MOL_K = 0.00831446  # PLUMED gives energies in kJ/mol unless told otherwise
_REPEATED = 0.2  # of the rows; restarts repeat far fewer times
ENDINGS = (".npy", ".npz", ".csv", ".tsv", ".txt", ".dat", ".xvg", ".colvar")
_MOLECULAR = (".xtc", ".trr", ".dcd", ".nc", ".ncdf", ".netcdf", ".h5", ".h5md", ".tng", ".gsd",
              ".mdcrd", ".trj", ".crd", ".pdb", ".cif", ".gro", ".xyz", ".lammpstrj")  # fmt: skip
_BIAS = re.compile(r".*\.(\w*_)?r?bias")
_BOOKKEEPING = re.compile(
    r".*\.((\w*_)?r?bias|force2|rct|work|zed|neff|nker|acc|sigma\w*)|log_?weights?"
)


def is_table(path: object) -> bool:
    """Whether a file's name says that it holds a table."""
    name = Path(path).name.lower().removesuffix(".gz") if isinstance(path, str | Path) else ""
    return name.endswith(ENDINGS) or ("colvar" in name and not name.endswith(_MOLECULAR))


def read_table(path: PathLike, columns: Sequence[str] | None = None) -> Table:
    """Read NPY, NPZ, CSV, TSV, PLUMED COLVAR or GROMACS XVG.

    ``columns`` chooses by name, or by number from 1. By default all are taken but the time, row
    counters, constant columns and PLUMED's biases. Anything ambiguous is refused.
    """
    file = Path(path)
    table = _chosen(_all_columns(file, columns), columns, file)
    for note in table.notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return table


def log_weights(path: Path, temperature: float | None) -> np.ndarray:
    """A table's log weights: its last column, or with a ``temperature`` in K its bias over kT."""
    table = _all_columns(path, None)
    labels = [name.lower().strip() for name in table.names]
    biases = {
        kind: [i for i, x in enumerate(labels) if x.endswith(f".{kind}")]
        for kind in ("rbias", "bias")
    }
    if temperature is None:
        named = [i for i, label in enumerate(labels) if re.fullmatch(r"log_?w(eights?)?", label)]
        if not named and (found := biases["rbias"] or biases["bias"]):
            raise InputError(
                f"{path} holds the bias {table.names[found[0]]!r}, which is an energy and no log "
                "weight. Give --temperature in K, so that it is divided by kT."
            )
        return table.values[:, named[0] if named else -1].astype(float)
    # An action's rbias is its bias without the offset that grows with time, so it replaces that.
    offset = {labels[i].removesuffix(".rbias") for i in biases["rbias"]}
    used = biases["rbias"] + [
        i for i in biases["bias"] if labels[i].removesuffix(".bias") not in offset
    ]
    if not used:
        raise InputError(
            f"{path} has no column such as metad.rbias or opes.bias, which a temperature is for. "
            f"It has: {', '.join(table.names)}. Give log weights without --temperature."
        )
    for name in (table.names[i] for i in used if re.match(r"meta.*\.bias", labels[i])):
        warnings.warn(
            f"{path}: {name!r} gives right weights only once it has stopped growing. Print rbias "
            "(CALC_RCT), or leave out the start of the run.",
            DiffGeoWarning,
            stacklevel=2,
        )
    return table.values[:, used].sum(1) / (_KJ_PER_MOL_K * as_positive(temperature, "temperature"))


def _all_columns(file: Path, wanted: Sequence[str] | None) -> Table:
    if not file.is_file():
        raise InputError(f"{file} is not a file. Check the path.")
    return _binary(file) if file.suffix.lower() in (".npy", ".npz") else read_text(file, wanted)


def _binary(file: Path) -> Table:
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} is not a NumPy file of plain numbers. Save it again with np.save."
        ) from error
    arrays = {
        key: part
        for name, x in arrays.items()
        for key, part in ([(n, x[n]) for n in x.dtype.names] if x.dtype.names else [(name, x)])
    }
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    clocks = [name for name in arrays if CLOCK.fullmatch(name.lower())]
    used = {name: x for name, x in arrays.items() if not wide or name in (*wide, *clocks)}
    if (
        len(wide) > 1
        or len({array.shape[:1] for array in used.values()}) != 1
        or any(a.ndim not in (1, 2) or a.dtype.kind not in "fiub" for a in used.values())
    ):
        raise InputError(
            f"{file} must hold one real array [rows, columns], or columns of one length, but holds "
            f"{shapes}."
        )
    names = [
        label
        for name, array in used.items()
        for label in ([name or "1"] if array.ndim == 1 else map(str, range(1, array.shape[1] + 1)))
    ]
    notes = [f"{file}: the array {name!r} is not used." for name in arrays if name not in used]
    values = np.column_stack([*used.values()])
    return Table(values if values.dtype.kind == "f" else values.astype(float), names, notes=notes)


def _chosen(table: Table, wanted: Sequence[str] | None, file: Path) -> Table:
    names, values, notes = list(table.names), table.values, list(table.notes)
    if len(values) < 2:
        raise InputError(
            f"{file} has {len(values)} row(s) of numbers. Give at least two, with one point in "
            "each row."
        )
    time, unit, kept = None, table.ps_per_unit, []
    for place, (name, column) in enumerate(zip(names, values.T, strict=True)):
        label, steps = name.lower().strip(), np.diff(column)
        clock = CLOCK.fullmatch(label) if len(names) > 1 else None
        rising = place == 0 and len(names) > 1 and len(steps) > 8 and steps[0] > 0
        even = rising and np.allclose(steps, steps[0], rtol=1e-4, atol=0)
        repeats = (
            clock and (steps >= 0).mean() > 0.9 and (steps == 0).mean() > _REPEATED and steps.any()
        )
        if _BIAS.fullmatch(label) and steps.any():
            notes.append(
                f"{file}: column {name!r} is a bias that changes, so the run is biased. Its times "
                "and populations are physical only with weights, as --temperature gives them."
            )
        elif repeats:
            notes.append(
                f"{file}: {np.count_nonzero(steps == 0)} rows repeat the time before them, first "
                f"{column[(steps == 0).argmax()]:g}, as when walkers are merged. Column {name!r} "
                "is not used. For kinetics, give each walker its own file."
            )
        elif clock and time is None and (steps > 0).mean() > (0.9 if label == "t" else 0.5):
            time = column.astype(float)
            unit = PS_PER_UNIT.get(clock[1], unit) if label[:4] not in ("fram", "step") else None
        elif wanted or np.isnan(column).all():
            continue
        elif even and label.isdigit() and names == [*map(str, range(1, len(names) + 1))]:
            time = column.astype(float)
            notes.append(
                f"{file}: column 1 rises in equal steps, so it is taken as the time. To keep it, "
                "list it in --columns."
            )
        elif kind := _no_coordinate(label, place, column):
            notes.append(f"{file}: column {name or place + 1!r} {kind}, and is not used.")
        else:
            kept.append(place)
    known = [*map(same_name, names)]
    for name in wanted or ():
        if same_name(name) not in known and not (name.isdigit() and 1 <= int(name) <= len(names)):
            raise InputError(f"{file} has no column {name!r}. It has: {', '.join(names)}.")
        kept.append(known.index(same_name(name)) if same_name(name) in known else int(name) - 1)
    if not kept:
        raise InputError(
            f"{file} has no column that varies, apart from the time. Choose some with --columns."
        )
    bad = np.argwhere(~np.isfinite(values[:, kept]))
    if len(bad):
        raise InputError(
            f"{file}, row {bad[0, 0] + 1}, column {names[kept[bad[0, 1]]]!r}, is not a finite "
            "number. Remove that row."
        )
    unit = None if time is None else unit
    return Table(values[:, kept], [names[i] for i in kept], time, unit, table.periods, notes)


def _no_coordinate(label: str, place: int, column: np.ndarray) -> str | None:
    """Why a column is none, if it is none."""
    steps, whole = np.diff(column), (column == column.round()).all()
    if (not label and not place) or ((not label or IDENTIFIER.fullmatch(label)) and whole):
        return "labels the rows"
    if not steps.any():
        return "is constant"
    if CLOCK.fullmatch(label) and (steps >= 0).all():
        return "counts time"
    return "keeps the books of a bias" if _BOOKKEEPING.fullmatch(label) else None
