"""Files of ours that no manifest lists, known by their content.

The first release kept no lists, and its ``path`` wrote no manifest at all. ``plot.report`` adds a
page to a folder after its manifest is written.
"""

import csv
import re
from pathlib import Path

_FIRST_RELEASE = r"model/.*|states/state_\d+\.(pdb|nmd)|\w+\.(npz|json|safetensors)"
_PAGE = re.compile(rb'<!DOCTYPE html>.*href="data:,">.*color: #20262b', re.DOTALL)
_PAGE_START_BYTES = 1000
_LEAST_PATH_STEPS = 3


def is_our_page(path: Path) -> bool:
    """Whether a file starts as our reports do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_PAGE.match(file.read(_PAGE_START_BYTES)))


def first_release_files(folder: Path, present: set[str]) -> set[str]:
    """Those of the ``present`` files that belong to a manifest with no list."""
    named = {name for name in present if re.fullmatch(_FIRST_RELEASE, name)}
    return named | first_release_path(folder)


def first_release_path(folder: Path) -> set[str]:
    """``path.csv`` and ``path.pdb``, if they are exactly as the first release wrote them."""
    table = folder / "path.csv"
    structure = folder / "path.pdb"
    if not table.is_file():
        return set()
    with table.open(encoding="utf-8", errors="replace", newline="") as file:
        if file.read(len("free_energy_kT")) != "free_energy_kT":
            return set()
        file.seek(0)
        header, *rows = csv.reader(file)
    if not _is_profile(header, rows):
        return set()
    if set(header) - {"free_energy_kT", "committor"}:  # a table's path, which has no structure
        return {table.name}
    if not structure.is_file():
        return set()
    lines = structure.read_text(encoding="ascii", errors="replace").splitlines()
    remarks = [line for line in lines if re.match(r"REMARK 250 MODEL \d+ free_energy_kT=", line)]
    # Later releases end each chain with TER, and list their files.
    return (
        {table.name, structure.name} if len(remarks) == len(rows) and "TER" not in lines else set()
    )


def _is_profile(header: list[str], rows: list[list[str]]) -> bool:
    """Whether all cells are numbers of eight digits, and the lowest free energy is 0."""
    if len(rows) < _LEAST_PATH_STEPS or any(len(row) != len(header) for row in rows):
        return False
    try:
        as_written = all(cell == f"{float(cell):.8g}" for row in rows for cell in row)
    except ValueError:
        return False
    longest = max(len(row[0]) for row in rows)
    return as_written and longest >= 8 and min(float(row[0]) for row in rows) == 0
