"""The numbers of a text table. What is ambiguous is refused, and what is left out is noted."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables import _layout
from pyg_diffgeo.io.tables._cells import NUMBER, Row, read_rows, usual_width
from pyg_diffgeo.io.tables._declared import declared
from pyg_diffgeo.io.tables._names import is_bias, is_bookkeeping
from pyg_diffgeo.io.tables._table import CLOCK, Table, same_name

_LISTED = 5
_SAMPLED_CELLS = 200  # enough to tell a column of numbers from one of words
_AMOUNT = re.compile(r"[-+$€£(]?\s*\d[\d.,' ]*\s*\S{0,3}$")  # a number with a currency or a unit
_GROUPED = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d{1,3})")  # may have a thousands' comma
_TO_PYTHON = str.maketrans(",dD", ".ee")  # a decimal comma, and Fortran's exponent


def _lines(numbers: list[int]) -> str:
    """Such as "line 3" or "lines 3, 4, 5, 6, 7 and 2 more"."""
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    more = f" and {len(numbers) - _LISTED} more" if len(numbers) > _LISTED else ""
    return f"lines {', '.join(map(str, numbers[:_LISTED]))}{more}"


def read_text(file: Path, wanted: Sequence[str] | None, *, finite: bool) -> Table:
    """All columns. One that holds words is NaN, and one that is not ``wanted`` is not parsed.

    With ``finite``, a coordinate that is missing, NaN or infinite is refused by its line.
    """
    every, separator = read_rows(file)
    rows, hidden = _layout.uncommented(every)
    while (
        rows and len(rows[-1].cells) > 1 and not any(r.cells[-1] for r in rows if len(r.cells) > 1)
    ):
        rows = [row._replace(cells=row.cells[:-1] or row.cells) for row in rows]  # a last separator
    width = usual_width(rows)
    head, body = _layout.head_and_body(rows, width) if width else ([], [])
    if not body:
        raise InputError(
            f"{file} holds no rows of numbers. Separate them by commas, semicolons, tabs or spaces."
        )
    if 2 * len(head) == width > 2 and separator == ",":
        raise InputError(
            f"{file} has {width} cells a row under a header of {len(head)}. Decimal commas need "
            "semicolons between cells."
        )
    data = {row.line for row in body if row.comment}
    comments = [(row.line, row.comment) for row in every if row.comment and row.line not in data]
    table = declared(comments, body[0].line, width, separator, file)
    notes = []
    names = list(table.names)
    if not names and head and len(head) in (width - 1, width):
        firsts = (row.cells[0] for row in body[:9])
        measured = any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in firsts)
        names = ["1" if measured else "", *head][-width:]  # R gives the row labels no name
    names = names or [str(i) for i in range(1, width + 1)]
    if hidden:
        notes.append(
            f"{file}: the numbers in {_lines(hidden)} are marked as a comment, and not used."
        )
    if totals := _layout.summaries(body):
        body = body[: -len(totals)]
        notes.append(
            f"{file}: the totals in {_lines([row.line for row in totals[::-1]])} are not used."
        )
    if len(body[-1].cells) < width and len(body) > 1:
        notes.append(f"{file} is cut off in line {body.pop().line}; the whole rows are used.")
    for number, row, _ in body:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{file}, line {number}, has {len(row)} cells where other rows have {width}. Mend "
                "that row; decimal commas need semicolons between cells."
            )
    named = replace(table, names=names, notes=notes)
    return _with_values(named, body, file, wanted, finite=finite)


def _with_values(
    table: Table, body: list[Row], file: Path, wanted: Sequence[str] | None, *, finite: bool
) -> Table:
    """The table with the numbers of its rows."""
    lines = [row.line for row in body]
    asked = {*map(same_name, wanted or ())}
    notes = list(table.notes)
    columns = zip(*(row.cells for row in body), strict=False)
    values = []
    for place, (name, cells) in enumerate(zip(table.names, columns, strict=False)):
        needed = CLOCK.fullmatch(name.lower()) or {same_name(name), str(place + 1)} & asked
        bookkeeping = is_bookkeeping(name, table.program)
        labels_rows = not name and not place
        if not needed and (labels_rows or (asked and not is_bias(name, table.program))):
            values.append(np.zeros(len(cells)))
            continue
        column = _numbers(cells, lines, file)
        if column is None:
            notes.append(f"{file}: column {name or place + 1!r} holds no numbers, and is not used.")
            column = np.full(len(cells), np.nan)
        elif finite and not bookkeeping and not np.isfinite(column).all():
            row = np.isfinite(column).argmin()
            raise InputError(
                f"{file}, line {lines[row]}, column {name!r}: {cells[row]!r} is not a finite "
                "number. Mend or remove that row, or leave the column out with --columns."
            )
        values.append(column)
    return replace(table, values=np.stack(values, 1), notes=notes)


def _numbers(cells: Sequence[str], lines: list[int], file: Path) -> np.ndarray | None:
    """A column's numbers, with NaN for a cell that is none. None for a column of words."""
    sample = cells[:: max(1, len(cells) // _SAMPLED_CELLS)]
    if not any(map(NUMBER.fullmatch, sample)) and not any(map(_AMOUNT.match, cells[:_LISTED])):
        return None
    text = "\n".join(cells)
    if "," in text and ("." in text or all(map(_GROUPED.fullmatch, cells))):
        line, cell = next(pair for pair in zip(lines, cells, strict=True) if "," in pair[1])
        raise InputError(
            f"{file}, line {line}: the comma in {cell!r} may mark decimals or thousands. Save "
            "the numbers with a decimal point and no grouping."
        )
    numbers = [cell if NUMBER.fullmatch(cell) else "nan" for cell in cells]
    return np.array("\n".join(numbers).translate(_TO_PYTHON).split("\n"), float)
