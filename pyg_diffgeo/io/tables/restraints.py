"""A list of umbrella windows, as the metadata file of Grossfield's WHAM has it."""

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
        count = 0
        while count < len(words) - 1 and NUMBER.fullmatch(words[-1 - count]):
            count += 1
        name = " ".join(words[: len(words) - count])
        table = next((x for x in (file.parent / name, Path(name)) if x.is_file()), None)
        is_title = not windows and table is None and count < _LEAST_NUMBERS
        if comment or is_title:
            continue
        numbers = tuple(float(word.replace(",", ".")) for word in words[len(words) - count :])
        if count < _LEAST_NUMBERS or (windows and count != len(windows[0].numbers)):
            raise InputError(
                f"{file}, line {line}, has {count} number(s). Each line needs a file, a centre and "
                "a force constant, and all lines need as many numbers."
            )
        windows.append(ListedWindow(table or file.parent / name, numbers))
    if not windows:
        raise InputError(
            f"{file} lists no window. Give a file, a centre and a force constant in each line."
        )
    return windows
