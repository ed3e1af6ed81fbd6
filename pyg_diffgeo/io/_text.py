"""The numbers of a text table. What is ambiguous is refused, and what is left out is noted."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io import _layout
from pyg_diffgeo.io._cells import NUMBER, read_rows, usual_width
from pyg_diffgeo.io._declared import declared
from pyg_diffgeo.io._table import CLOCK, Table, same_name

_LISTED = 5


def _lines(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LISTED} more" * (len(numbers) > _LISTED)
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_LISTED]))}{more}"


def read_text(file: Path, wanted: Sequence[str] | None) -> Table:
    """All columns. One that holds words is NaN, and one that is not ``wanted`` is not parsed."""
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
    table, notes = declared(comments, body[0].line, width, separator, file), []
    names = list(table.names)
    if not names and head and len(head) in (width - 1, width):
        measured = any(NUMBER.fullmatch(c := row.cells[0]) and not c.isdigit() for row in body[:9])
        names = ["1" * measured, *head][-width:]  # R gives the row labels no name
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
    values, lines, asked = [], [row.line for row in body], {*map(same_name, wanted or ())}
    parsed: np.ndarray | None
    for place, name in enumerate(names):
        column, label = [row.cells[place] for row in body], name.lower()
        needed = CLOCK.fullmatch(label) or {same_name(name), str(place + 1)} & asked
        if (asked and not needed and not label.endswith("bias")) or (
            not name and not place and not needed
        ):
            parsed = np.zeros(len(column))
        elif (parsed := _column(column, lines, name, file)) is None:
            notes.append(f"{file}: column {name or place + 1!r} holds no numbers, and is not used.")
            parsed = np.full(len(column), np.nan)
        values.append(parsed)
    return replace(table, values=np.stack(values, 1), names=names, notes=notes)


def _column(cells: list[str], lines: list[int], name: str, file: Path) -> np.ndarray | None:
    """None for a column of words."""
    if not any(NUMBER.fullmatch(cell) for cell in cells[:: max(1, len(cells) // 200)]) and not any(
        re.match(r"[-+$€£(]?\s*\d[\d.,' ]*\s*\S{0,3}$", cell) for cell in cells[:5]
    ):
        return None
    text = "\n".join(cells)
    if "," in text:
        grouped = all(
            re.fullmatch(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d{1,3})", cell) for cell in cells
        )
        if "." in text or grouped:
            line, cell = next(
                (n, cell) for n, cell in zip(lines, cells, strict=True) if "," in cell
            )
            raise InputError(
                f"{file}, line {line}: the comma in {cell!r} may mark decimals or thousands. Save "
                "the numbers with a decimal point and no grouping."
            )
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        plain = cell.replace(",", ".").lower().replace("d", "e")
        values[row] = float(plain) if NUMBER.fullmatch(cell) else np.nan
        if not np.isfinite(values[row]):
            raise InputError(
                f"{file}, line {lines[row]}, column {name!r}: {cell!r} is not a finite number. "
                "Mend or remove that row, or leave the column out with --columns."
            )
    return values
