"""Writing results as CSV files that are safe to open in a spreadsheet."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo.structure.molecule import Molecule, first_atoms

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Iterable[tuple[str, Any]]) -> None:
    """Write named columns of numbers or text. Text that would pass for a formula gets a ``'``."""
    names, values = zip(*columns, strict=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = (names, *zip(*values, strict=True))
        csv.writer(file, lineterminator="\n").writerows([*map(_cell, row)] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    if isinstance(value, float | np.floating):
        return f"{value:.8g}" if math.isfinite(value) else ""
    return value


def residue_columns(molecule: Molecule) -> list[tuple[str, Any]]:
    """The columns that identify each residue: its chain, number, insertion code and name."""
    atom_labels = {
        "chain": molecule.chains,
        "residue": molecule.residue_ids,
        "insertion": molecule.insertions,
        "name": molecule.residue_names,
    }
    atoms = first_atoms(molecule)
    return [(name, [labels[atom] for atom in atoms]) for name, labels in atom_labels.items()]
