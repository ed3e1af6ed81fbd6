"""CSV files for spreadsheets."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo.structure.molecule import Molecule, first_atoms


def write_csv(path: Path, columns: Iterable[tuple[str, Any]]) -> None:
    """Named columns of numbers or text. Text that would pass for a formula starts with ``'``."""
    names, values = zip(*columns, strict=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = (names, *zip(*values, strict=True))
        csv.writer(file, lineterminator="\n").writerows([*map(_cell, row)] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" * value.startswith(tuple("=+-@\t\r")) + value
    if isinstance(value, float | np.floating):
        return f"{value:.8g}" if math.isfinite(value) else ""
    return value


def residue_columns(molecule: Molecule) -> list[tuple[str, Any]]:
    """What tells each residue from the others."""
    names = "chain", "residue", "insertion", "name"
    columns = molecule.chains, molecule.residue_ids, molecule.insertions, molecule.residue_names
    atoms = first_atoms(molecule)
    return [(name, [column[a] for a in atoms]) for name, column in zip(names, columns, strict=True)]
