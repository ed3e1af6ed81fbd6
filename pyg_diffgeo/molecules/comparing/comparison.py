"""The comparison of several analyses, and its folder."""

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
    """What ``compare`` found.

    Attributes:
        summary: the content of ``summary.json``; ``docs/file-formats.md`` lists its keys.
        populations: of the shared states in each analysis, ``[analyses, states]``.
        differences: by name, arrays ``[analyses, residues]``, or ``[analyses, columns]``.
        molecule: the atoms that all have; None for tables.
        population_intervals: 95% intervals ``[analyses, states, 2]``; NaN where there is none.
        margins: for each of the ``differences``, half the width of the 95% interval of its change
            from the first analysis; NaN where there is none.
        names, descriptions, labels: those of the analyses, the shared states and the residues.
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
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, COMPARISON, overwrite=overwrite) as scratch:
            write(self, scratch)


def compare(
    analyses: Sequence[Analysis | PathLike], names: Sequence[str] | None = None
) -> Comparison:
    """Shared states with their populations, and differences by residue from the first analysis.

    States of two analyses are one if no torsion or stretch of residues tells them apart. The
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
        f"analysis {number}" if isinstance(each, Analysis) else str(each)
        for number, each in enumerate(analyses, 1)
    )
    names = list(names or default_names)
    opened = (each if isinstance(each, Analysis) else Analysis.load(each) for each in analyses)
    pool = Pool.of([*map(results_of, opened)], names)
    labels = columns = pool.analyses[0].study.settings.columns
    if pool.molecule is not None:
        titles = residue_titles(pool.molecule)
        labels = [titles[atom] for atom in first_atoms(pool.molecule)]

    changes = changes_among(pool.molecule, columns, pool.x)
    weights = pool.shared_states(changes)
    descriptions = state_descriptions(changes, weights)
    populations = [Populations.of(pool, number, weights) for number in range(len(names))]
    values = np.array([each.values for each in populations])
    intervals = np.array([each.intervals for each in populations])
    by_residue = differences(pool)
    summary = {
        "findings": findings(names, populations, labels, by_residue),
        "warnings": _warnings(pool, names, populations),
        "analyses": names,
        "states": [
            {
                "description": text,
                "populations": values[:, state].tolist(),
                "population_intervals": [
                    None if np.isnan(bounds).any() else bounds.tolist()
                    for bounds in intervals[:, state]
                ],
            }
            for state, text in enumerate(descriptions)
        ],
        "labels": labels,
    }
    return Comparison(
        summary=summary,
        populations=values,
        differences={kind: each.values for kind, each in by_residue.items()},
        molecule=pool.molecule,
        population_intervals=intervals,
        margins={kind: each.margins for kind, each in by_residue.items()},
        names=names,
        descriptions=descriptions,
        labels=labels,
    )


def _warnings(pool: Pool, names: list[str], populations: list[Populations]) -> list[str]:
    notes = [
        f"{name} is not sampled enough for intervals, so its populations are not converged."
        for name, each in zip(names, populations, strict=True)
        if np.isnan(each.intervals).all()
    ]
    molecules = (each.study.reference.molecule for each in pool.analyses)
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
    """Into an empty folder."""

    def cells(values: np.ndarray) -> list[float | str]:
        return ["" if np.isnan(value) else value for value in values]

    names = comparison.names
    table: list[tuple[str, Any]] = [
        ("state", range(len(comparison.descriptions))),
        ("description", comparison.descriptions),
    ]
    for number, name in enumerate(names):
        low, high = comparison.population_intervals[number].T
        table.append((f"population: {name}", comparison.populations[number]))
        table += [(f"low: {name}", cells(low)), (f"high: {name}", cells(high))]
    write_csv(folder / "states.csv", table)
    values: list[tuple[str, Any]] = [
        (f"{kind}: {name}", row)
        for kind, rows in comparison.differences.items()
        for name, row in zip(names, rows, strict=True)
    ]
    values += [
        (f"{kind} margin: {name}", cells(row))
        for kind, rows in comparison.margins.items()
        for name, row in zip(names[1:], rows[1:], strict=True)
    ]
    if comparison.molecule is None:
        write_csv(folder / "columns.csv", [("column", comparison.labels), *values])
    else:
        write_csv(folder / "residues.csv", [*residue_columns(comparison.molecule), *values])
    COMPARISON.write(folder, comparison.summary)
