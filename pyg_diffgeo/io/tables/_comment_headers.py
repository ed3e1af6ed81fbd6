"""Headers that are written as comments: those of PLUMED, GROMACS XVG, Colvars, or a user."""

import re
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables._cells import Row, count_numbers, split_line
from pyg_diffgeo.io.tables._table import CLOCK, Table

_MICRO = re.compile(r"\\mu\s?|\\xm\\f\{\w*\}|\\8m\\4")  # as Grace and GROMACS spell µ


def read_comment_header(
    comments: list[Row], first_data_line: int, width: int, separator: str, file: Path
) -> Table:
    """A table with no values yet, but with the names, periods and unit of time in the comments.

    It has no names if the comments give none. ``width`` is the number of cells in a row of data.
    """
    text = "\n".join(row.comment for row in comments)
    header = (
        _plumed_header(text, width, file)
        or _xvg_header(text, width, file)
        or _colvars_header(text, width, file)
    )
    return header or Table(_no_values(), _names_above(comments, first_data_line, width, separator))


def _no_values() -> np.ndarray:
    return np.zeros((0, 0))


def _plumed_header(text: str, width: int, file: Path) -> Table | None:
    """Names from ``#! FIELDS``, and periods from ``#! SET min_name`` and ``#! SET max_name``."""
    field_lines = re.findall(r"^#!\s*FIELDS\s+(.*)$", text, re.MULTILINE)
    if not field_lines:
        return None
    names = field_lines[0].split()
    if len(names) != width or any(line.split() != names for line in field_lines):
        raise InputError(
            f"The FIELDS of {file} change, or do not match its {width} columns. Split it where "
            "they change."
        )
    settings = re.findall(r"^#!\s*SET\s+(min|max)_(\S+)\s+(\S+)", text, re.MULTILINE)
    bounds = {(end, name): _parse_bound(value, file) for end, name, value in settings}
    periods = {
        name: bounds["max", name] - bounds["min", name]
        for name in names
        if ("min", name) in bounds and ("max", name) in bounds
    }
    # PLUMED's default unit of time is the ps.
    return Table(_no_values(), names, ps_per_unit=1.0, periods=periods, program="PLUMED")


def _parse_bound(text: str, file: Path) -> float:
    """A bound of a periodic variable, such as ``-pi``, ``2*pi`` or ``180``."""
    match = re.fullmatch(
        r"(?P<sign>[-+]?)(?P<number>\d*\.?\d*(?:e[-+]?\d+)?)\*?(?P<pi>pi)?", text.lower()
    )
    if not match or not (match["number"] or match["pi"]):
        raise InputError(f"{file} declares a period with the bound {text!r}. Write it as a number.")
    factor = float(match["sign"] + (match["number"] or "1"))
    return factor * np.pi if match["pi"] else factor


def _xvg_header(text: str, width: int, file: Path) -> Table | None:
    """Names from Grace's label of the x axis and its legends. Other columns get their numbers."""
    x_axis = re.search(r'^@\s*xaxis\s+label\s+"(.*)"', text, re.MULTILINE)
    if not x_axis:
        return None
    if re.search(r"^&\s*\n", text + "\n", re.MULTILINE) and text.count("&") > 1:
        raise InputError(
            f"{file} holds several data sets. Write them as columns (gmx -xvg with -nxy)."
        )
    legends = dict(re.findall(r'^@\s*s(\d+)\s+legend\s+"(.*)"', text, re.MULTILINE))
    x_name = _MICRO.sub("µ", x_axis[1]) or "1"
    y_names = [legends.get(str(series), str(series + 2)) for series in range(width - 1)]
    return Table(_no_values(), [x_name, *y_names])


def _colvars_header(text: str, width: int, file: Path) -> Table | None:
    """Colvars repeats its header. That starts with ``step``, padded to the width of its column."""
    lines = re.findall(r"^#( +step +\S.*)$", text, re.MULTILINE)
    if "colvars" not in file.name.lower():
        lines = [line for line in lines if re.match(" {4,}step| step {4,}", line)]
    if not lines:
        return None
    names = lines[0].split()
    if len(names) != width or any(line.split() != names for line in lines):
        raise InputError(
            f"The header of {file} changes, or does not match its {width} columns. Split it "
            "where it changes, and print no variable that is a vector."
        )
    return Table(_no_values(), names, program="Colvars")


def _names_above(
    comments: list[Row], first_data_line: int, width: int, separator: str
) -> list[str]:
    """The words of the comment just above the data, if there is one word for each column."""
    above = next((row.comment for row in comments if row.line == first_data_line - 1), "")
    names = split_line(above.lstrip("#%/ "), separator)
    if len(names) != width or count_numbers(names):
        return []
    return names if width > 1 or CLOCK.fullmatch(names[0]) else []
