"""From a text file to its comments and its rows of cells."""

import csv
import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyg_diffgeo.errors import InputError

NUMBER = re.compile(
    r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?|[-+]?(?:nan|inf|infinity)", re.IGNORECASE
)
_COMMENT_MARKS = ("#", "@", "%", "//", "&", '"#', "sep=")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # in the order of preference
_SAMPLE_LINES, _LONGEST_CELL = 200, 100  # lines
_PLAIN = {  # wide forms of ASCII, and other spaces
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (0xA0, 0x202F, 0x3000, *range(0x2000, 0x200B), *range(0xFF01, 0xFF5F))
} | {0x1A: "", 0xFEFF: ""}


class Row(NamedTuple):
    """Its first line's number, its cells, and that line if it starts as a comment does."""

    line: int
    cells: list[str]
    comment: str = ""


def numeric(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def usual_width(rows: list[Row]) -> int:
    """That of most rows with numbers; 0 if there is none."""
    widths = Counter(len(row.cells) for row in rows if any(map(NUMBER.fullmatch, row.cells)))
    return widths.most_common(1)[0][0] if widths else 0


def read_rows(file: Path) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator."""
    lines = re.split(r"\r\n?|\n", _text(file).translate(_PLAIN))
    try:
        separator = _separator(lines)
        return list(_records(lines, separator)), separator
    except csv.Error as error:
        raise InputError(f"{file} is damaged ({error}). Check its quotation marks.") from error


def split(line: str, separator: str) -> list[str]:
    return next(_records([line], separator), Row(0, [])).cells


def _text(file: Path) -> str:
    from charset_normalizer import from_bytes

    raw = file.read_bytes()
    try:
        raw = gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw
    except (OSError, EOFError) as error:
        raise InputError(f"{file} is damaged ({error}). Restore it.") from error
    found = from_bytes(raw, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    text = str(min(found, key=lambda match: _ENCODINGS.index(match.encoding), default=""))
    if "\0" in text[:4096]:
        raise InputError(f"{file} is not a text table. Save a spreadsheet as CSV, in UTF-8.")
    return text


def _is_comment(line: str) -> bool:
    return line.startswith(_COMMENT_MARKS) and not _SPREADSHEET_ERROR.match(line)


def _records(lines: list[str], separator: str) -> Iterator[Row]:
    """One parser reads all lines. A quote in a comment, or one that never closes, spans none."""
    starts: list[int] = []  # the lines of the record that is being read

    def fed() -> Iterator[str]:
        for number, line in enumerate(lines):
            if not starts:
                line = line.strip() if separator == " " else line.strip(" ")
                later = lines[number + 1 : number + _LONGEST_CELL] if line.count('"') % 2 else None
                if later is not None and (
                    _is_comment(line) or not any(x.count('"') % 2 for x in later)
                ):
                    line = line.replace('"', "")
            starts.append(number)
            yield (line.replace("\t", " ") if separator == " " else line) + "\n"

    for cells in csv.reader(fed(), delimiter=separator, skipinitialspace=True):
        first, cells = lines[starts[0]].strip(), [cell.strip().replace("−", "-") for cell in cells]
        comment = first if _is_comment(first) else ""
        if first.strip(',;\t|" ') or len(starts) > 1:
            yield Row(
                starts[0] + 1,
                _uncommented(cells) if " # " in first and not comment else cells,
                comment,
            )
        starts.clear()


def _uncommented(cells: list[str]) -> list[str]:
    """Without a remark that ends the line. A label before numbers keeps its ``#``."""
    for place, cell in enumerate(cells):
        if cell == "#" and 0 < place < len(cells) - 1:
            return cells[:place]
        before, mark, _ = cell.partition(" # ")
        if mark and (NUMBER.fullmatch(before.strip()) or not numeric(cells[place + 1 :])):
            return [*cells[:place], before.strip()]
    return cells


def _separator(lines: list[str]) -> str:
    """A semicolon, tab or bar wins over a comma, which may then be a decimal mark."""
    first = next(
        (n for n, line in enumerate(lines) if line.strip() and not _is_comment(line.strip())), 0
    )
    some = lines[first : first + _SAMPLE_LINES]
    marked = sum(_is_comment(line.strip()) for line in some) > len(some) / 2
    parsed = {
        mark: [
            row.cells
            for row in _records(some, mark)
            if not row.comment or (marked and row.comment[1:2] not in " !")
        ]
        for mark in ";\t|, "
    }

    def score(mark: str) -> tuple[bool, int]:
        """Whether all rows are of one width above 1, and the count of the numbers."""
        rows, numbers = parsed[mark], sum(map(numeric, parsed[mark]))
        return numbers > 0 and len({*map(len, rows)}) == 1 and len(rows[0]) > 1, numbers

    def in_labels(mark: str, other: str) -> bool:
        holders = (cell for row in parsed[other] for cell in row if mark in cell)
        return all(re.search(r"[^\W\deEdD]|^\D*$", cell) for cell in holders)

    found = [m for m in ";\t|" if 2 * sum(len(row) > 1 for row in parsed[m]) > len(parsed[m])]
    if found:
        rivals = [mark for mark in ";\t|," if mark == found[0] or in_labels(found[0], mark)]
        return max(rivals, key=lambda mark: (score(mark), mark == found[0]))
    by_comma, by_space = score(",")[1], score(" ")[1]
    cells = sum(map(len, parsed[" "]))
    spaced = by_space == cells > len(parsed[" "]) or (by_space > by_comma and not score(",")[0])
    return " " if spaced or (score(" ")[0] and by_space > by_comma) else ","
