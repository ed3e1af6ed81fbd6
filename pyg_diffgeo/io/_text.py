"""Text tables: encodings, separators, headers and numbers. What is ambiguous is refused."""

import csv
import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io._table import CLOCK, COUNTERS, Table

_Row = tuple[int, list[str]]  # a line's number, and its cells
_COMMENT_MARKS = ("#", "@", "%", "//", "&", '"#', "sep=")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_UNIT = re.compile(r"[(\[].*[)\]]|\S{0,6}")
_NUMBER = re.compile(
    r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?|[-+]?(?:nan|inf|infinity)", re.IGNORECASE
)


def _decoded(file: Path) -> str:
    raw = file.read_bytes()
    try:
        raw = gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw
        if raw[:2] in (b"\xff\xfe", b"\xfe\xff"):
            return raw.decode("utf-16")
    except (OSError, EOFError, UnicodeError) as error:
        raise InputError(f"{file} is damaged ({error}). Restore it.") from error
    if b"\0" in raw[:4096]:
        raise InputError(f"{file} is not a text table. Save a spreadsheet as CSV, in UTF-8.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def _split(line: str, separator: str) -> list[str]:
    quoted = csv.reader([line], delimiter=separator, skipinitialspace=True)
    cells = line.split() if separator == " " else next(quoted)
    return [cell.strip().replace("−", "-") for cell in cells]


def _numeric(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _separator(lines: list[str]) -> str:
    """A semicolon, tab or bar wins over a comma, which may then be a decimal mark."""
    sample = lines[:: max(1, len(lines) // 40)]
    for separator in ";\t|":
        if 2 * sum(separator in line for line in sample) > len(sample):
            return separator
    by_comma, by_space = (sum(_numeric(_split(line, mark)) for line in sample) for mark in ", ")
    cells = sum(len(_split(line, " ")) for line in sample)
    return " " if by_space == cells > len(sample) or by_space > by_comma else ","


def _is_comment(line: str) -> bool:
    return line.startswith(_COMMENT_MARKS) and not _SPREADSHEET_ERROR.match(line)


def _is_unit(cell: str) -> bool:
    """Short words may be units, unless they name a column that must not pass for data."""
    label = cell.lower()
    return bool(_UNIT.fullmatch(cell)) and not (
        CLOCK.fullmatch(label) or (label and label in COUNTERS)
    )


def _head_and_body(rows: list[_Row], width: int) -> tuple[list[str], list[_Row]]:
    """Titles are skipped, and a row of units joins the names. A damaged row of data stays data."""
    head: list[str] = []
    for place, (_, row) in enumerate(rows):
        numbers, filled = _numeric(row), sum(map(bool, row))
        later = "".join(rows[place + 1][1]) if place + 1 < len(rows) else ""
        if (
            not head
            and numbers > 1
            and [*filter(None, row)] == [*map(str, range(numbers))]
            and "." in later
        ):
            head = row  # pandas numbers nameless columns
        elif numbers and (
            2 * numbers >= filled >= width - 1
            or numbers == filled > 1
            or (head and len(row) == width)
        ):
            return head, [entry for entry in rows[place:] if entry[1] != head]
        elif len(head) == len(row) == width and all(map(_is_unit, row)):
            units = (unit.strip("()[]") for unit in row)
            head = [
                f"{n} ({unit})" if CLOCK.fullmatch(f"{n} ({unit})".lower()) else n
                for n, unit in zip(head, units, strict=True)
            ]
        elif filled >= width - 1 and len(row) <= width + 1 and (filled > 1 or width <= 2):
            head = row if len(row) == width or len(head) != width else head
        elif filled > 1 and 2 * filled == width:
            head = row  # decimal commas have doubled the cells, which is refused below
    return head, []


def read_text(file: Path, wanted: Sequence[str] | None) -> Table:
    """All columns. One that holds words is NaN, and one that is not ``wanted`` is not parsed."""
    lines = unicodedata.normalize("NFKC", _decoded(file)).splitlines()
    numbered = [(number, line.strip(" \x1a\ufeff")) for number, line in enumerate(lines, 1)]
    comments = [(number, line) for number, line in numbered if _is_comment(line)]
    filled = ((n, line) for n, line in numbered if line.strip(',;\t|" '))
    rows = [(n, line.split(" # ")[0]) for n, line in filled if not _is_comment(line)]
    separator = _separator([line for _, line in rows]) if rows else ","
    cells = [(number, _split(line, separator)) for number, line in rows]
    while cells and not any(row[-1] for _, row in cells if len(row) > 1) and len(cells[-1][1]) > 1:
        cells = [(number, row[:-1] or row) for number, row in cells]  # a separator ends each row
    widths = Counter(len(row) for _, row in cells if _numeric(row)).most_common(1)
    head, body = _head_and_body(cells, widths[0][0]) if widths else ([], [])
    if not body:
        raise InputError(
            f"{file} holds no rows of numbers. Separate them by commas, semicolons, tabs or spaces."
        )
    width, notes = widths[0][0], []
    if 2 * len(head) == width > 2 and separator == ",":
        raise InputError(
            f"{file} has {width} cells a row under a header of {len(head)}. Decimal commas need "
            "semicolons between cells."
        )
    table = _declared(comments, body[0][0], width, separator, file)
    names = list(table.names)
    if not names and head and len(head) in (width - 1, width):
        names = ["", *head][-width:]  # R gives the row labels no name
    names = names or [str(i) for i in range(1, width + 1)]
    if len(body[-1][1]) < width and len(body) > 1:
        notes.append(f"{file} is cut off in line {body.pop()[0]}; the whole rows are used.")
    for number, row in body:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{file}, line {number}, has {len(row)} cells where other rows have {width}. Mend "
                "that row; decimal commas need semicolons between cells."
            )
    values = []
    parsed: np.ndarray | None
    for place, name in enumerate(names):
        column = [row[place] for _, row in body]
        if (
            wanted
            and not {name, str(place + 1)} & set(wanted)
            and not CLOCK.fullmatch(name.lower())
        ):
            parsed = np.zeros(len(column))
        elif (parsed := _column(column, [number for number, _ in body], name, file)) is None:
            notes += [f"{file}: column {name!r} holds no numbers, and is not used."] * bool(name)
            parsed = np.full(len(column), np.nan)
        values.append(parsed)
    return replace(table, values=np.stack(values, 1), names=names, notes=notes)


def _column(cells: list[str], lines: list[int], name: str, file: Path) -> np.ndarray | None:
    """None for a column of words."""
    if not any(_NUMBER.fullmatch(cell) for cell in cells[:: max(1, len(cells) // 200)]) and not any(
        re.match(r"[-+$€£(]?\s*\d[\d.,' \xa0\u202f]*\s*\S{0,3}$", cell) for cell in cells[:5]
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
        values[row] = float(plain) if _NUMBER.fullmatch(cell) else np.nan
        if not np.isfinite(values[row]):
            raise InputError(
                f"{file}, line {lines[row]}, column {name!r}: {cell!r} is not a finite number. "
                "Mend or remove that row, or leave the column out with --columns."
            )
    return values


def _declared(
    comments: list[tuple[int, str]], first_row: int, width: int, separator: str, file: Path
) -> Table:
    """Names, periods and the unit of time, from PLUMED's, Grace's or a plain commented header."""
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
        return Table(empty, names, ps_per_unit=1.0, periods=periods)  # PLUMED's default unit
    if axis := re.search(r'^@\s*xaxis\s+label\s+"(.*)"', text, re.MULTILINE):
        if re.search(r"^&\s*\n", text + "\n", re.MULTILINE) and text.count("&") > 1:
            raise InputError(
                f"{file} holds several data sets. Write them as columns (gmx -xvg with -nxy)."
            )
        legends = dict(re.findall(r'^@\s*s(\d+)\s+legend\s+"(.*)"', text, re.MULTILINE))
        return Table(
            empty, [axis[1] or "1", *(legends.get(str(i), str(i + 2)) for i in range(width - 1))]
        )
    before = [line.lstrip("#%/ ") for number, line in comments if number == first_row - 1]
    names = _split(before[0], separator) if before and before[0] else []
    named = len(names) == width and not _numeric(names) and (width > 1 or CLOCK.fullmatch(names[0]))
    return Table(empty, names if named else [])


def _bound(text: str, file: Path) -> float:
    match = re.fullmatch(r"([-+]?)(\d*\.?\d*(?:e[-+]?\d+)?)\*?(pi)?", text.lower())
    if not match or not (match[2] or match[3]):
        raise InputError(f"{file} declares a period with the bound {text!r}. Write it as a number.")
    return float(match[1] + (match[2] or "1")) * (np.pi if match[3] else 1)
