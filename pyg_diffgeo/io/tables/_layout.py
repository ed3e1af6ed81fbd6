"""Which rows of a table are its header, its data, and neither."""

import itertools
import re

from pyg_diffgeo.io.tables._cells import NUMBER, Row, numeric, usual_width
from pyg_diffgeo.io.tables._table import CLOCK, COUNTERS

_UNIT = re.compile(r"[(\[].*[)\]]|\S{0,6}")
_SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum(me)?|gesamt|mean|average|avg|median|std(ev)?|s\.?d\.?"
)
_LABEL = re.compile(r"|(\w+[ _])?(name|id|label|sample|country|region|gene|item|key|index|time)")
_YEARS = range(1800, 2200)


def uncommented(rows: list[Row]) -> tuple[list[Row], list[int]]:
    """Without comments, and the lines of those that look like data. A label may start with #."""
    plain = [row for row in rows if not row.comment]
    marked = [row for row in rows if row.comment and len(row.cells[0]) > 1 and numeric(row.cells)]
    data = [row for row in plain if numeric(row.cells)] or [
        row
        for row in marked
        if row.comment[1] not in " !" and numeric(row.cells) == len(row.cells) - 1
    ]
    width = usual_width(data)
    last = next((row.cells for row in reversed(data) if len(row.cells) == width), [])

    def fits(row: Row) -> bool:
        pairs = zip(row.cells[1:], last[1:], strict=True) if len(row.cells) == width > 1 else None
        return pairs is not None and all(numeric([a]) == numeric([b]) for a, b in pairs)

    alike = [row for row in marked if fits(row)]
    if last and not all(numeric(row.cells[:1]) for row in data[-20:-1] or data):
        return sorted(plain + alike), []
    return plain, [row.line for row in alike]


def _is_unit(cell: str) -> bool:
    """Short words may be units, unless they name a column that must not pass for data."""
    label = cell.lower()
    return bool(_UNIT.fullmatch(cell)) and not (
        CLOCK.fullmatch(label) or (label and label in COUNTERS)
    )


def _repeats(head: list[str]) -> bool:
    """Whether it cannot name the columns by itself."""
    return "" in head[1:] or len(set(head)) < len(head)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """A group's name stands for the blanks after it."""

    def carried(last: str, name: str) -> str:
        return name or last

    groups = itertools.accumulate(upper, carried)
    return [
        f"{a} {b}".strip() if b else own for a, own, b in zip(groups, upper, lower, strict=True)
    ]


def _names_columns(row: list[str], rest: list[Row]) -> bool:
    """Whether numbers head the columns: pandas's own, years, or a ladder beside a label's name."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if len(numbers) < 2 or not rest or not all(map(str.isdigit, numbers)):
        return False
    values, below = [*map(int, numbers)], rest[0].cells[-len(numbers) :]
    if not all(a < b for a, b in itertools.pairwise(values)):
        return False
    if all(value in _YEARS for value in values):
        return not all(cell.isdigit() and int(cell) in _YEARS for cell in below)
    if not NUMBER.fullmatch(row[0]) and _LABEL.fullmatch(row[0].lower()) and rest[0].cells[0]:
        return True
    return [*filter(None, row)] == [*map(str, range(len(values)))] and "." in "".join(below)


def head_and_body(rows: list[Row], width: int) -> tuple[list[str], list[Row]]:
    """Titles are skipped, and a row of units joins the names. A damaged row of data stays data."""
    head: list[str] = []
    above: list[str] = []
    for place, (_, row, _) in enumerate(rows):
        numbers, filled, rest = numeric(row), sum(map(bool, row)), rows[place + 1 : place + 2]
        upper = head or above
        grouped = (
            len(upper) == len(row) == width
            and _repeats(upper)
            and len(set(upper) - {""}) > (upper is above)
        )
        if not head and not grouped and _names_columns(row, rest):
            head = row
        elif (
            grouped
            and numbers
            and all(c.isdigit() or not numeric([c]) for c in row)
            and any("." in "".join(later.cells) for later in rows[place + 1 : place + 3])
            and len(set(_joined(upper, row))) == width
        ):
            head = _joined(upper, row)
        elif numbers and (
            2 * numbers >= filled >= width - 1
            or numbers == filled > 1
            or (head and len(row) == width)
        ):
            return head, [entry for entry in rows[place:] if entry.cells != head]
        elif head and filled == 1 and row[0] and len(row) == width > 1:
            head = ["", *head[1:]]  # pandas gives the name of its index a row of its own
        elif grouped and filled > 1:
            head = _joined(upper, row)
        elif len(head) == len(row) == width and all(map(_is_unit, row)):
            units = (unit.strip("()[]") for unit in row)
            head = [
                f"{n} ({unit})" if CLOCK.fullmatch(f"{n} ({unit})".lower()) else n
                for n, unit in zip(head, units, strict=True)
            ]
        elif filled >= width - 1 and len(row) <= width + 1 and (filled > 1 or width <= 2):
            head = row if len(row) == width or len(head) != width else head
        elif filled > 1 and 2 * filled == width and len(row) < width:
            head = row  # decimal commas have doubled the cells, which is refused later
        above = row
    return head, []


def summaries(body: list[Row]) -> list[Row]:
    """The last rows, if they are totals or means of the others."""

    def sums_up(row: Row) -> bool:
        return any(_SUMMARY.fullmatch(cell.lower().rstrip(":")) for cell in row.cells[:2])

    found = list(itertools.takewhile(sums_up, reversed(body)))
    return (
        []
        if any(map(sums_up, body[: len(body) - len(found)])) or len(found) == len(body)
        else found
    )
