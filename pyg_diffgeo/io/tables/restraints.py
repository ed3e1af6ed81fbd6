"""A list of umbrella windows, as the metadata file of Grossfield's WHAM has it."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.tables._cells import NUMBER, read_rows

_LEAST_NUMBERS = 2  # a centre and a force constant


@dataclass(frozen=True)
class ListedWindow:
    """One line of a list: a window's table, and the numbers after its name.

    Those are the centres, the force constants, and perhaps a correlation time and a temperature.
    """

    file: Path
    numbers: tuple[float, ...]


def read_restraint_list(file: Path) -> list[ListedWindow]:
    """A table's name is relative to the list or, failing that, to the working folder."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Check the path.")
    windows: list[ListedWindow] = []
    for line, cells, comment in read_rows(file)[0]:
        words = [cell for cell in cells if cell]
        if not words:
            continue
        count = 0
        while count < len(words) - 1 and NUMBER.fullmatch(words[-1 - count]):
            count += 1
        name = " ".join(words[: len(words) - count])
        is_title = not windows and count < _LEAST_NUMBERS and not _existing(words[0], file)
        if comment or is_title:
            continue
        numbers = tuple(float(word.replace(",", ".")) for word in words[len(words) - count :])
        same_count = not windows or count == len(windows[0].numbers)
        if count < _LEAST_NUMBERS or not same_count or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"{file}, line {line}, cannot be read. Each line needs a file and then finite "
                "numbers, as many as in the other lines: a centre and a force constant."
            )
        windows.append(ListedWindow(_existing(name, file) or file.parent / name, numbers))
    if not windows:
        raise InputError(
            f"{file} lists no window. Give a file, a centre and a force constant in each line."
        )
    return windows


def _existing(name: str, list_file: Path) -> Path | None:
    return next(
        (path for path in (list_file.parent / name, Path(name)) if os.path.isfile(path)), None
    )
