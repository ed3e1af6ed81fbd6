"""``compare``, its result ``Comparison``, and the folder that the result is saved in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import COMPARISON
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.comparing.differences import differences
from pyg_diffgeo.molecules.comparing.findings import findings
from pyg_diffgeo.molecules.comparing.pooling import Pool
from pyg_diffgeo.molecules.comparing.populations import Populations
from pyg_diffgeo.molecules.report.changes import changes_among, state_descriptions
from pyg_diffgeo.structure.molecule import Molecule, amino_acid, first_atoms, residue_titles


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of ``compare``: shared states with their populations, and differences by residue.

    Attributes:
        summary: the content of ``summary.json``; ``docs/file-formats.md`` lists its keys.
        populations: the population of each shared state in each analysis, ``[analyses, states]``.
        differences: by name, arrays ``[analyses, residues]``, or ``[analyses, columns]``.
        molecule: the atoms that all analyses have; None for tables.
        population_intervals: 95% intervals ``[analyses, states, 2]``; NaN where there is none.
        margins: for each of the ``differences``, half the width of the 95% interval of its change
            from the first analysis; NaN where there is none.
        names: the names of the analyses.
        descriptions: a sentence on each shared state.
        labels: the names of the residues, or of the columns.
    """

    summary: dict[str, Any]
    populations: np.ndarray
    differences: dict[str, np.ndarray]
    molecule: Molecule | None
    population_intervals: np.ndarray
    margins: dict[str, np.ndarray]
    names: list[str]
    descriptions: list[str]
    labels: list[str]

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the comparison to a folder. ``pdg.plot.report`` adds the HTML report."""
        with staged(folder, COMPARISON, overwrite=overwrite) as scratch:
            write(self, scratch)


def compare(
    analyses: Sequence[Analysis | PathLike], names: Sequence[str] | None = None
) -> Comparison:
    """Find the states that several analyses share, and how each differs from the first.

    States of two analyses are merged if no torsion or stretch of residues tells them apart. The
    findings claim only differences that lie beyond their 95% intervals.

    Args:
        analyses: two or more, or their folders. Mutants must number their residues alike. Other
            chains of the same length are compared on their backbone.
        names: one for each; by default their folders.
    """
    is_list = isinstance(analyses, list | tuple) and len(analyses) >= 2
    if not is_list or (names and len(names) != len(analyses)):
        raise InputError("Give a list of at least two analyses, and if any, one name for each.")
    default_names = (
        f"analysis {number}" if isinstance(item, Analysis) else str(item)
        for number, item in enumerate(analyses, 1)
    )
    names = list(names or default_names)
    loaded = (item if isinstance(item, Analysis) else Analysis.load(item) for item in analyses)
    pool = Pool.of([*map(results_of, loaded)], names)
    labels = columns = pool.analyses[0].study.settings.columns
    if pool.molecule is not None:
        titles = residue_titles(pool.molecule)
        labels = [titles[atom] for atom in first_atoms(pool.molecule)]

    changes = changes_among(pool.molecule, columns, pool.x)
    weights = pool.shared_states(changes)
    descriptions = state_descriptions(changes, weights)
    populations = [Populations.of(pool, number, weights) for number in range(len(names))]
    values = np.array([estimate.values for estimate in populations])
    intervals = np.array([estimate.intervals for estimate in populations])
    by_residue = differences(pool)
    summary = {
        "findings": findings(names, populations, labels, by_residue),
        "warnings": _warnings(pool, names, populations),
        "analyses": names,
        "states": [
            _state_entry(text, values[:, state], intervals[:, state])
            for state, text in enumerate(descriptions)
        ],
        "labels": labels,
    }
    return Comparison(
        summary=summary,
        populations=values,
        differences={kind: difference.values for kind, difference in by_residue.items()},
        molecule=pool.molecule,
        population_intervals=intervals,
        margins={kind: difference.margins for kind, difference in by_residue.items()},
        names=names,
        descriptions=descriptions,
        labels=labels,
    )


def _state_entry(
    description: str, populations: np.ndarray, intervals: np.ndarray
) -> dict[str, Any]:
    return {
        "description": description,
        "populations": populations.tolist(),
        "population_intervals": [
            None if np.isnan(bounds).any() else bounds.tolist() for bounds in intervals
        ],
    }


def _warnings(pool: Pool, names: list[str], populations: list[Populations]) -> list[str]:
    notes = [
        f"{name} is not sampled enough for intervals, so its populations are not converged."
        for name, estimate in zip(names, populations, strict=True)
        if np.isnan(estimate.intervals).all()
    ]
    molecules = (analysis.study.reference.molecule for analysis in pool.analyses)
    sequences = {
        tuple(amino_acid(molecule.residue_names[atom]) for atom in first_atoms(molecule))
        for molecule in molecules
        if molecule is not None
    }
    if len(sequences) > 1:
        notes.append(
            "The molecules differ. Where their residues do, only the backbone is compared, under "
            f"the names that it has in {names[0]}."
        )
    return notes


def write(comparison: Comparison, folder: Path) -> None:
    """Write a comparison into an empty folder."""
    write_csv(folder / "states.csv", _state_columns(comparison))
    values = _difference_columns(comparison)
    if comparison.molecule is None:
        write_csv(folder / "columns.csv", [("column", comparison.labels), *values])
    else:
        write_csv(folder / "residues.csv", [*residue_columns(comparison.molecule), *values])
    COMPARISON.write(folder, comparison.summary)


def _state_columns(comparison: Comparison) -> list[tuple[str, Any]]:
    columns: list[tuple[str, Any]] = [
        ("state", range(len(comparison.descriptions))),
        ("description", comparison.descriptions),
    ]
    for number, name in enumerate(comparison.names):
        low, high = comparison.population_intervals[number].T
        columns.append((f"population: {name}", comparison.populations[number]))
        columns.append((f"low: {name}", _blank_if_nan(low)))
        columns.append((f"high: {name}", _blank_if_nan(high)))
    return columns


def _difference_columns(comparison: Comparison) -> list[tuple[str, Any]]:
    names = comparison.names
    columns: list[tuple[str, Any]] = [
        (f"{kind}: {name}", row)
        for kind, rows in comparison.differences.items()
        for name, row in zip(names, rows, strict=True)
    ]
    columns += [
        (f"{kind} margin: {name}", _blank_if_nan(row))
        for kind, rows in comparison.margins.items()
        for name, row in zip(names[1:], rows[1:], strict=True)
    ]
    return columns


def _blank_if_nan(values: np.ndarray) -> list[float | str]:
    return ["" if np.isnan(value) else value for value in values]
