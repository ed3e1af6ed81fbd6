"""Splitting a text file into rows of cells, with its encoding and its separator detected."""

import csv
import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyg_diffgeo.errors import InputError

# A number may have a decimal comma, and Fortran's exponent D.
NUMBER = re.compile(
    r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?|[-+]?(?:nan|inf|infinity)", re.IGNORECASE
)
_NOT_PART_OF_NUMBER = re.compile(r"[^\W\deEdD]|^\D*$")  # a letter but an exponent's, or no digit
_COMMENT_MARKS = ("#", "@", "%", "//", "&", '"#', "sep=")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # such as #DIV/0!, which is no comment
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # in the order of preference
_GZIP_MAGIC = b"\x1f\x8b"
_CHECKED_CHARACTERS = 4096  # a null among the first so many shows a binary file
_SAMPLE_LINES = 200  # from which the separator is detected
_MOST_LINES_IN_CELL = 100  # a quotation that is not closed within these is taken as never closed
_PREFERRED_SEPARATORS = ";\t|"  # these win over a comma, which may then be a decimal mark
# Other spaces and the wide forms of ASCII become ASCII. End-of-file and byte-order marks go.
_TO_ASCII = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (0xA0, 0x202F, 0x3000, *range(0x2000, 0x200B), *range(0xFF01, 0xFF5F))
} | {0x1A: "", 0xFEFF: ""}


class Row(NamedTuple):
    """One row of a text table.

    Attributes:
        line: the number of the line on which it starts, from 1.
        cells: its cells, without the spaces around them.
        comment: the whole line if it starts with a comment mark, and otherwise empty.
    """

    line: int
    cells: list[str]
    comment: str = ""


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def usual_width(rows: list[Row]) -> int:
    """The most common number of cells among the rows that hold a number; 0 if none does."""
    widths = Counter(len(row.cells) for row in rows if any(map(NUMBER.fullmatch, row.cells)))
    return widths.most_common(1)[0][0] if widths else 0


def read_rows(file: Path) -> tuple[list[Row], str]:
    """The rows of a file that are not empty, comments included, and the separator of its cells."""
    lines = re.split(r"\r\n?|\n", _decoded_text(file).translate(_TO_ASCII))
    try:
        separator = _detect_separator(lines)
        return list(_parse_rows(lines, separator)), separator
    except csv.Error as error:
        raise InputError(f"{file} is damaged ({error}). Check its quotation marks.") from error


def split_line(line: str, separator: str) -> list[str]:
    return next(_parse_rows([line], separator), Row(0, [])).cells


def _decoded_text(file: Path) -> str:
    """The text of a file, which may be gzipped, in the first of ``_ENCODINGS`` that fits it."""
    from charset_normalizer import from_bytes

    raw = file.read_bytes()
    if raw.startswith(_GZIP_MAGIC):
        try:
            raw = gzip.decompress(raw)
        except (OSError, EOFError) as error:
            raise InputError(f"{file} is damaged ({error}). Restore it.") from error
    # The threshold is so high that no decoding is rejected for looking unlike prose.
    decodings = from_bytes(raw, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    text = str(min(decodings, key=lambda match: _ENCODINGS.index(match.encoding), default=""))
    if "\0" in text[:_CHECKED_CHARACTERS]:
        raise InputError(f"{file} is not a text table. Save a spreadsheet as CSV, in UTF-8.")
    return text


def _is_comment(line: str) -> bool:
    return line.startswith(_COMMENT_MARKS) and not _SPREADSHEET_ERROR.match(line)


def _parse_rows(lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty. One CSV parser reads all lines, so a cell may span several."""
    row_lines: list[int] = []  # the indices of the lines that the parser has taken for this row

    def cleaned_lines() -> Iterator[str]:
        for index, line in enumerate(lines):
            if not row_lines:
                line = line.strip() if separator == " " else line.strip(" ")
                if line.count('"') % 2 and not _opens_multiline_cell(line, lines, index):
                    line = line.replace('"', "")
            if separator == " ":
                line = line.replace("\t", " ")
            row_lines.append(index)
            yield line + "\n"

    for raw_cells in csv.reader(cleaned_lines(), delimiter=separator, skipinitialspace=True):
        first_line = lines[row_lines[0]].strip()
        cells = [cell.strip().replace("−", "-") for cell in raw_cells]
        comment = first_line if _is_comment(first_line) else ""
        if " # " in first_line and not comment:
            cells = _without_trailing_comment(cells)
        if first_line.strip(',;\t|" ') or len(row_lines) > 1:
            yield Row(row_lines[0] + 1, cells, comment)
        row_lines.clear()


def _opens_multiline_cell(line: str, lines: list[str], index: int) -> bool:
    """Whether the unpaired quote in a line is closed in a later one. That of a comment never is."""
    following = lines[index + 1 : index + _MOST_LINES_IN_CELL]
    return not _is_comment(line) and any(later.count('"') % 2 for later in following)


def _without_trailing_comment(cells: list[str]) -> list[str]:
    """Drop a ``# comment`` that ends the line. A label that numbers follow keeps its ``#``."""
    for place, cell in enumerate(cells):
        if cell == "#" and 0 < place < len(cells) - 1:
            return cells[:place]
        before, mark, _ = cell.partition(" # ")
        if mark and (is_number(before.strip()) or not count_numbers(cells[place + 1 :])):
            return [*cells[:place], before.strip()]
    return cells


class _Score(NamedTuple):
    """How well a separator splits a sample of lines. A greater score is better.

    Attributes:
        is_rectangular: whether there are numbers, and all rows have the same width above 1.
        numbers: how many of the cells are numbers.
    """

    is_rectangular: bool
    numbers: int


def _score(rows: list[list[str]]) -> _Score:
    numbers = sum(map(count_numbers, rows))
    widths = {len(row) for row in rows}
    return _Score(numbers > 0 and len(widths) == 1 and len(rows[0]) > 1, numbers)


def _detect_separator(lines: list[str]) -> str:
    """Split the first lines by each possible separator, and choose by the cells that it gives.

    A semicolon, tab or bar that splits most rows is taken, unless it occurs only within the labels
    that a better separator gives.
    """
    samples = _split_samples(lines)
    for preferred in _PREFERRED_SEPARATORS:
        split_rows = sum(len(row) > 1 for row in samples[preferred])
        if 2 * split_rows > len(samples[preferred]):
            break
    else:
        return _comma_or_space(samples[","], samples[" "])
    candidates = [
        separator
        for separator in _PREFERRED_SEPARATORS + ","
        if separator == preferred or _occurs_only_in_labels(preferred, samples[separator])
    ]
    return max(candidates, key=lambda other: (_score(samples[other]), other == preferred))


def _split_samples(lines: list[str]) -> dict[str, list[list[str]]]:
    """For each possible separator, the cells of the first rows after the leading comments."""
    content_lines = (
        index for index, line in enumerate(lines) if line.strip() and not _is_comment(line.strip())
    )
    start = next(content_lines, 0)
    sample = lines[start : start + _SAMPLE_LINES]
    # If most lines start with a comment mark, those may be rows whose labels start with it.
    mostly_marked = sum(_is_comment(line.strip()) for line in sample) > len(sample) / 2
    return {
        separator: [
            row.cells
            for row in _parse_rows(sample, separator)
            if not row.comment or (mostly_marked and row.comment[1:2] not in " !")
        ]
        for separator in _PREFERRED_SEPARATORS + ", "
    }


def _occurs_only_in_labels(character: str, rows: list[list[str]]) -> bool:
    holders = (cell for row in rows for cell in row if character in cell)
    return all(_NOT_PART_OF_NUMBER.search(cell) for cell in holders)


def _comma_or_space(comma_rows: list[list[str]], space_rows: list[list[str]]) -> str:
    """Choose between the two, from the same lines split by each."""
    comma = _score(comma_rows)
    space = _score(space_rows)
    space_cells = sum(map(len, space_rows))
    if space.numbers == space_cells > len(space_rows):  # several columns, of nothing but numbers
        return " "
    if space.numbers > comma.numbers and (space.is_rectangular or not comma.is_rectangular):
        return " "
    return ","
