"""The columns of NumPy's files, NPY and NPZ."""

import zipfile
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables._table import CLOCK, Table


def read_binary(file: Path) -> Table:
    """One array ``[rows, columns]`` with an optional time, or named columns of one length."""
    arrays = _named_arrays(file)
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    clocks = [name for name in arrays if CLOCK.fullmatch(name.lower())]
    used = {name: array for name, array in arrays.items() if not wide or name in (*wide, *clocks)}
    one_length = len({array.shape[:1] for array in used.values()}) == 1
    real = all(array.ndim in (1, 2) and array.dtype.kind in "fiub" for array in used.values())
    if len(wide) > 1 or not one_length or not real:
        shapes = {name: list(array.shape) for name, array in arrays.items()}
        raise InputError(
            f"{file} must hold one real array [rows, columns], or columns of one length, but holds "
            f"{shapes}."
        )
    names: list[str] = []
    for name, array in used.items():
        names += [name or "1"] if array.ndim == 1 else map(str, range(1, array.shape[1] + 1))
    notes = [f"{file}: the array {name!r} is not used." for name in arrays if name not in used]
    values = np.column_stack([*used.values()])
    return Table(values if values.dtype.kind == "f" else values.astype(float), names, notes=notes)


def _named_arrays(file: Path) -> dict[str, np.ndarray]:
    """Each field of a structured array counts as an array of its own."""
    try:
        loaded = np.load(file, allow_pickle=False)
        stored = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} is not a NumPy file of plain numbers. Save it again with np.save."
        ) from error
    arrays: dict[str, np.ndarray] = {}
    for name, array in stored.items():
        if array.dtype.names:
            arrays |= {field: array[field] for field in array.dtype.names}
        else:
            arrays[name] = array
    return arrays
