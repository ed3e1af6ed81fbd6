"""Reading a text table. What is ambiguous is refused, and what is left out is noted."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables._cells import NUMBER, Row, is_number, read_rows, usual_width
from pyg_diffgeo.io.tables._comment_headers import read_comment_header
from pyg_diffgeo.io.tables._layout import drop_comments, split_header, trailing_totals
from pyg_diffgeo.io.tables._names import is_bias, is_bookkeeping
from pyg_diffgeo.io.tables._table import CLOCK, Table, canonical_name

_LISTED_LINES = 5  # in a note
_SAMPLED_CELLS = 200  # enough to tell a column of numbers from one of words
_AMOUNT_CELLS = 5  # the first cells of a column, which are searched for amounts
_LABEL_CELLS = 9  # the first cells of an unnamed first column, which show if it labels the rows
_AMOUNT = re.compile(r"[-+$€£(]?\s*\d[\d.,' ]*\s*\S{0,3}$")  # a number with a currency or a unit
_GROUPED = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d{1,3})")  # may have a thousands' comma
_TO_PYTHON = str.maketrans(",dD", ".ee")  # a decimal comma, and Fortran's exponent


def read_text(file: Path, wanted: Sequence[str] | None, *, finite: bool) -> Table:
    """All columns of a text table. A column of words is NaN.

    Args:
        file: the table, which may be gzipped.
        wanted: names or numbers of columns. If there are any, then only those, the time and the
            biases are parsed, and the other columns are 0.
        finite: refuse a coordinate that is missing, NaN or infinite, and name its line.
    """
    all_rows, separator = read_rows(file)
    rows, commented_out = drop_comments(all_rows)
    rows = _without_trailing_separators(rows)
    width = usual_width(rows)
    header, body = split_header(rows, width) if width else ([], [])
    if not body:
        raise InputError(
            f"{file} holds no rows of numbers. Separate them by commas, semicolons, tabs or spaces."
        )
    if 2 * len(header) == width > 2 and separator == ",":
        raise InputError(
            f"{file} has {width} cells a row under a header of {len(header)}. Decimal commas need "
            "semicolons between cells."
        )

    marked_data_lines = {row.line for row in body if row.comment}
    comments = [row for row in all_rows if row.comment and row.line not in marked_data_lines]
    table = read_comment_header(comments, body[0].line, width, separator, file)
    names = list(table.names) or _column_names(header, body, width)

    body, notes = _without_totals_and_cut_row(body, width, file)
    if commented_out:
        where = _list_lines(commented_out)
        notes.insert(0, f"{file}: the numbers in {where} are marked as a comment, and not used.")
    _check_widths(body, width, file)
    return _with_values(replace(table, names=names, notes=notes), body, file, wanted, finite=finite)


def _without_trailing_separators(rows: list[Row]) -> list[Row]:
    """Drop the last cell of each row for as long as it is empty in all of them."""
    while rows and len(rows[-1].cells) > 1:
        if any(row.cells[-1] for row in rows if len(row.cells) > 1):
            break
        rows = [row._replace(cells=row.cells[:-1] or row.cells) for row in rows]
    return rows


def _column_names(header: list[str], body: list[Row], width: int) -> list[str]:
    """The names in a header that fits the data, or else the columns' numbers from 1."""
    if len(header) == width:
        return header
    if header and len(header) == width - 1:  # R gives the column of row labels no name
        first_cells = (row.cells[0] for row in body[:_LABEL_CELLS])
        holds_measurements = any(is_number(cell) and not cell.isdigit() for cell in first_cells)
        return ["1" if holds_measurements else "", *header]
    return [str(number) for number in range(1, width + 1)]


def _without_totals_and_cut_row(
    body: list[Row], width: int, file: Path
) -> tuple[list[Row], list[str]]:
    """The rows without totals at the end and without an incomplete last one, and notes on those."""
    notes = []
    totals = trailing_totals(body)
    if totals:
        body = body[: -len(totals)]
        where = _list_lines([row.line for row in totals])
        notes.append(f"{file}: the totals in {where} are not used.")
    if len(body[-1].cells) < width and len(body) > 1:
        notes.append(f"{file} is cut off in line {body[-1].line}; the whole rows are used.")
        body = body[:-1]
    return body, notes


def _list_lines(numbers: list[int]) -> str:
    """Line numbers as text, such as "line 3" or "lines 3, 4, 5, 6, 7 and 2 more"."""
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    more = f" and {len(numbers) - _LISTED_LINES} more" if len(numbers) > _LISTED_LINES else ""
    return f"lines {', '.join(map(str, numbers[:_LISTED_LINES]))}{more}"


def _check_widths(body: list[Row], width: int, file: Path) -> None:
    for line, cells, _ in body:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{file}, line {line}, has {len(cells)} cells where other rows have {width}. Mend "
                "that row; decimal commas need semicolons between cells."
            )


def _with_values(
    table: Table, body: list[Row], file: Path, wanted: Sequence[str] | None, *, finite: bool
) -> Table:
    """The table with the numbers of its rows. The arguments are those of ``read_text``."""
    lines = [row.line for row in body]
    wanted_names = {canonical_name(name) for name in wanted or ()}
    notes = list(table.notes)
    columns = zip(*(row.cells for row in body), strict=False)
    values = []
    for place, (name, cells) in enumerate(zip(table.names, columns, strict=False)):
        if not _is_parsed(name, place, wanted_names, table.program):
            values.append(np.zeros(len(cells)))
            continue
        column = _parse_column(cells, lines, file)
        if column is None:
            notes.append(f"{file}: column {name or place + 1!r} holds no numbers, and is not used.")
            column = np.full(len(cells), np.nan)
        elif finite and not is_bookkeeping(name, table.program) and not np.isfinite(column).all():
            row = np.isfinite(column).argmin()
            raise InputError(
                f"{file}, line {lines[row]}, column {name!r}: {cells[row]!r} is not a finite "
                "number. Mend or remove that row, or leave the column out with --columns."
            )
        values.append(column)
    return replace(table, values=np.stack(values, 1), notes=notes)


def _is_parsed(name: str, place: int, wanted_names: set[str], program: str | None) -> bool:
    if CLOCK.fullmatch(name.lower()) or {canonical_name(name), str(place + 1)} & wanted_names:
        return True
    if place == 0 and not name:  # the labels of the rows
        return False
    return not wanted_names or is_bias(name, program)


def _parse_column(cells: Sequence[str], lines: list[int], file: Path) -> np.ndarray | None:
    """A column's numbers, with NaN for a cell that is no number. None for a column of words."""
    sample = cells[:: max(1, len(cells) // _SAMPLED_CELLS)]
    if not any(map(is_number, sample)) and not any(map(_AMOUNT.match, cells[:_AMOUNT_CELLS])):
        return None
    text = "\n".join(cells)
    if "," in text and ("." in text or all(map(_GROUPED.fullmatch, cells))):
        row = next(row for row, cell in enumerate(cells) if "," in cell)
        raise InputError(
            f"{file}, line {lines[row]}: the comma in {cells[row]!r} may mark decimals or "
            "thousands. Save the numbers with a decimal point and no grouping."
        )
    numbers = [cell if NUMBER.fullmatch(cell) else "nan" for cell in cells]
    return np.array("\n".join(numbers).translate(_TO_PYTHON).split("\n"), float)
