"""What the comments of a table say about its columns."""

import re
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables._cells import numeric, split
from pyg_diffgeo.io.tables._table import CLOCK, Table

_MICRO = re.compile(r"\\mu\s?|\\xm\\f\{\w*\}|\\8m\\4")  # as Grace and GROMACS spell µ


def declared(
    comments: list[tuple[int, str]], first_row: int, width: int, separator: str, file: Path
) -> Table:
    """Names, periods and the unit of time, from the header of PLUMED, Grace, Colvars or a user."""
    text, empty = "\n".join(line for _, line in comments), np.zeros((0, 0))
    if fields := re.findall(r"^#!\s*FIELDS\s+(.*)$", text, re.MULTILINE):
        names = fields[0].split()
        if len(names) != width or any(other.split() != names for other in fields):
            raise InputError(
                f"The FIELDS of {file} change, or do not match its {width} columns. Split it where "
                "they change."
            )
        found = re.findall(r"^#!\s*SET\s+(min|max)_(\S+)\s+(\S+)", text, re.MULTILINE)
        bounds = {(end, name): _bound(value, file) for end, name, value in found}
        angles = [n for n in names if {("min", n), ("max", n)} <= set(bounds)]
        periods = {n: bounds["max", n] - bounds["min", n] for n in angles}
        # PLUMED's default unit of time is the ps.
        return Table(empty, names, ps_per_unit=1.0, periods=periods, program="PLUMED")
    if axis := re.search(r'^@\s*xaxis\s+label\s+"(.*)"', text, re.MULTILINE):
        if re.search(r"^&\s*\n", text + "\n", re.MULTILINE) and text.count("&") > 1:
            raise InputError(
                f"{file} holds several data sets. Write them as columns (gmx -xvg with -nxy)."
            )
        legends = dict(re.findall(r'^@\s*s(\d+)\s+legend\s+"(.*)"', text, re.MULTILINE))
        return Table(
            empty,
            [
                _MICRO.sub("µ", axis[1]) or "1",
                *(legends.get(str(i), str(i + 2)) for i in range(width - 1)),
            ],
        )
    if headers := _colvars_headers(text, file):
        if len(headers[0]) != width or any(other != headers[0] for other in headers):
            raise InputError(
                f"The header of {file} changes, or does not match its {width} columns. Split it "
                "where it changes, and print no variable that is a vector."
            )
        return Table(empty, headers[0], program="Colvars")
    before = [line.lstrip("#%/ ") for number, line in comments if number == first_row - 1]
    names = split(before[0], separator) if before and before[0] else []
    named = len(names) == width and not numeric(names) and (width > 1 or CLOCK.fullmatch(names[0]))
    return Table(empty, names if named else [])


def _colvars_headers(comments: str, file: Path) -> list[list[str]]:
    """Colvars repeats its header. That starts with ``step``, padded to the width of its column."""
    lines = re.findall(r"^#( +step +\S.*)$", comments, re.MULTILINE)
    named = "colvars" in file.name.lower()
    return [line.split() for line in lines if named or re.match(" {4,}step| step {4,}", line)]


def _bound(text: str, file: Path) -> float:
    match = re.fullmatch(r"([-+]?)(\d*\.?\d*(?:e[-+]?\d+)?)\*?(pi)?", text.lower())
    if not match or not (match[2] or match[3]):
        raise InputError(f"{file} declares a period with the bound {text!r}. Write it as a number.")
    return float(match[1] + (match[2] or "1")) * (np.pi if match[3] else 1)
