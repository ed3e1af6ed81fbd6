"""Telling a text table's header and data from its comments, titles and rows of totals."""

import itertools
import re

from pyg_diffgeo.io.tables._cells import Row, count_numbers, is_number, usual_width
from pyg_diffgeo.io.tables._table import CLOCK, COUNTERS

_UNIT = re.compile(r"[(\[].*[)\]]|\S{0,6}")  # anything in brackets, or a short word
_TOTAL = re.compile(
    r"(grand |sub)?totals?|sum(me)?|gesamt|mean|average|avg|median|std(ev)?|s\.?d\.?"
)
_LABEL_COLUMN = re.compile(
    r"|(\w+[ _])?(name|id|label|sample|country|region|gene|item|key|index|time)"
)
_YEARS = range(1800, 2200)
_CHECKED_ROWS = 20  # the last rows of data, which show whether the first column holds labels


def drop_comments(rows: list[Row]) -> tuple[list[Row], list[int]]:
    """The rows that are no comments, and the line numbers of comments that look like data.

    If the first column holds labels, a label may start with ``#``. A comment that looks like data
    is then kept as data.
    """
    unmarked = [row for row in rows if not row.comment]
    marked = [
        row for row in rows if row.comment and len(row.cells[0]) > 1 and count_numbers(row.cells)
    ]
    data = [row for row in unmarked if count_numbers(row.cells)]
    if not data:  # every label may start with a comment mark
        data = [
            row
            for row in marked
            if row.comment[1] not in " !" and count_numbers(row.cells) == len(row.cells) - 1
        ]
    width = usual_width(data)
    example = next((row.cells for row in reversed(data) if len(row.cells) == width), [])
    like_data = [row for row in marked if _has_numbers_in_same_places(row.cells, example)]
    last_rows = data[-_CHECKED_ROWS:-1] or data
    if example and not all(is_number(row.cells[0]) for row in last_rows):
        return sorted(unmarked + like_data), []
    return unmarked, [row.line for row in like_data]


def _has_numbers_in_same_places(cells: list[str], example: list[str]) -> bool:
    """Compare two rows of one width, from their second cell on."""
    if len(cells) != len(example) or len(cells) < 2:
        return False
    return all(is_number(a) == is_number(b) for a, b in zip(cells[1:], example[1:], strict=True))


def split_header(rows: list[Row], width: int) -> tuple[list[str], list[Row]]:
    """The names of the columns, and the rows of data, in a table that is ``width`` cells wide.

    Rows are read from the top until one is data. Titles are skipped. A row of groups and a row of
    units are joined to the names. A damaged row of data stays data, so that it is refused later.
    """
    header: list[str] = []
    previous: list[str] = []
    for place, row in enumerate(rows):
        cells = row.cells
        following = rows[place + 1 : place + 3]
        upper = header or previous
        is_adjacent = upper is previous
        under_groups = len(cells) == width and _names_groups(upper, width, is_adjacent=is_adjacent)
        if not header and not under_groups and _is_header_of_numbers(cells, following):
            header = cells
        elif under_groups and _numbers_group_members(cells, upper, following):
            header = _join_groups(upper, cells)
        elif _is_data(cells, width, has_header=bool(header)):
            return header, [later for later in rows[place:] if later.cells != header]
        elif header and _is_index_name(cells, width):
            header = ["", *header[1:]]
        elif under_groups and _count_filled(cells) > 1:
            header = _join_groups(upper, cells)
        elif len(header) == len(cells) == width and all(map(_is_unit, cells)):
            header = _with_time_unit(header, cells)
        elif _could_be_header(cells, width):
            if len(cells) == width or len(header) != width:
                header = cells
        elif _is_half_as_wide(cells, width):
            header = cells  # decimal commas have doubled the cells below, which is refused later
        previous = cells
    return header, []


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_data(cells: list[str], width: int, *, has_header: bool) -> bool:
    numbers = count_numbers(cells)
    if not numbers:
        return False
    filled = _count_filled(cells)
    mostly_numbers = 2 * numbers >= filled >= width - 1
    only_numbers = numbers == filled > 1
    fits_header = has_header and len(cells) == width
    return mostly_numbers or only_numbers or fits_header


def _could_be_header(cells: list[str], width: int) -> bool:
    """Whether a row has about one name for each column, as a title does not."""
    filled = _count_filled(cells)
    return filled >= width - 1 and len(cells) <= width + 1 and (filled > 1 or width <= 2)


def _is_half_as_wide(cells: list[str], width: int) -> bool:
    filled = _count_filled(cells)
    return filled > 1 and 2 * filled == width and len(cells) < width


def _is_index_name(cells: list[str], width: int) -> bool:
    """Whether only the first cell is filled, as in the row that pandas gives its index's name."""
    return _count_filled(cells) == 1 and bool(cells[0]) and len(cells) == width > 1


def _is_header_of_numbers(cells: list[str], following: list[Row]) -> bool:
    """Whether rising integers name the columns.

    They do if they are years above other values, if they follow the name of a column of labels,
    or if they are pandas's default 0, 1, 2, ... above decimals.
    """
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < 2 or not following or not all(map(str.isdigit, numbers)):
        return False
    values = [int(number) for number in numbers]
    if not all(a < b for a, b in itertools.pairwise(values)):
        return False
    next_cells = following[0].cells
    below = next_cells[-len(numbers) :]
    if all(value in _YEARS for value in values):
        return not all(cell.isdigit() and int(cell) in _YEARS for cell in below)
    if not is_number(cells[0]) and _LABEL_COLUMN.fullmatch(cells[0].lower()) and next_cells[0]:
        return True
    counts_from_zero = [cell for cell in cells if cell] == [str(n) for n in range(len(values))]
    return counts_from_zero and "." in "".join(below)


def _names_groups(cells: list[str], width: int, *, is_adjacent: bool) -> bool:
    """Whether a row is the upper level of a header, whose blanks or repeats span several columns.

    The row that is adjacent to the lower level needs two names, since with one it may be a title.
    """
    spans_columns = "" in cells[1:] or len(set(cells)) < len(cells)
    least_names = 2 if is_adjacent else 1
    return len(cells) == width and spans_columns and len(set(cells) - {""}) >= least_names


def _numbers_group_members(cells: list[str], groups: list[str], following: list[Row]) -> bool:
    """Whether the integers in a row, above decimals, tell the columns of each group apart."""
    numbers = [cell for cell in cells if is_number(cell)]
    return (
        bool(numbers)
        and all(map(str.isdigit, numbers))
        and any("." in "".join(row.cells) for row in following)
        and len(set(_join_groups(groups, cells))) == len(cells)
    )


def _join_groups(upper: list[str], lower: list[str]) -> list[str]:
    """One name for each column of a two-level header. A group's name covers the blanks after it."""
    names = []
    group = ""
    for upper_name, lower_name in zip(upper, lower, strict=True):
        group = upper_name or group
        names.append(f"{group} {lower_name}".strip() if lower_name else upper_name)
    return names


def _is_unit(cell: str) -> bool:
    """Short words may be units, unless they name a time or a counter, which is no coordinate."""
    label = cell.lower()
    is_counter = bool(label) and label in COUNTERS
    return bool(_UNIT.fullmatch(cell)) and not CLOCK.fullmatch(label) and not is_counter


def _with_time_unit(header: list[str], units: list[str]) -> list[str]:
    """The names, with the unit added to that of the time, as in ``Time (ns)``."""
    names = []
    for name, unit in zip(header, units, strict=True):
        with_unit = f"{name} ({unit.strip('()[]')})"
        names.append(with_unit if CLOCK.fullmatch(with_unit.lower()) else name)
    return names


def trailing_totals(body: list[Row]) -> list[Row]:
    """The rows at the end of a table that are labelled as totals or means of the others.

    There are none if such labels also occur further up, or in every row.
    """
    start = len(body)
    while start > 0 and _is_total(body[start - 1]):
        start -= 1
    if start == 0 or any(map(_is_total, body[:start])):
        return []
    return body[start:]


def _is_total(row: Row) -> bool:
    return any(_TOTAL.fullmatch(cell.lower().rstrip(":")) for cell in row.cells[:2])
