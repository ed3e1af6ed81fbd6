"""Several analyses of one molecule or its mutants, on shared states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import COMPARISON
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.kinetics.resampling import Blocks, interval
from pyg_diffgeo.molecules._changes import Changes, changes_among, circle, state_descriptions
from pyg_diffgeo.molecules._matching import common_atoms
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.molecules.wording import percent
from pyg_diffgeo.structure import ligands
from pyg_diffgeo.structure.descriptors import Descriptors, waves
from pyg_diffgeo.structure.molecule import (
    Molecule,
    first_atoms,
    residue_rmsf,
    residue_titles,
    residues,
)
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on
from pyg_diffgeo.structure.torsions import torsions

_SHRINK = 0.01  # of the mean variance, added to each feature's within the states
_NAMED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What :func:`compare` found.

    Attributes:
        summary: the content of ``summary.json``; ``docs/file-formats.md`` lists its keys.
        populations: of the shared states in each analysis, ``[analyses, states]``.
        differences: by name, arrays ``[analyses, residues]``, or ``[analyses, columns]``.
        molecule: the atoms that all have; None for tables.
    """

    summary: dict[str, Any]
    populations: np.ndarray
    differences: dict[str, np.ndarray]
    molecule: Molecule | None

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything but the page, which ``pdg.plot.report`` adds."""
        with staged(folder, COMPARISON.entries, overwrite) as scratch:
            write(self, scratch)


def compare(
    analyses: Sequence[Analysis | PathLike], names: Sequence[str] | None = None
) -> Comparison:
    """Shared states with their populations, and differences by residue from the first analysis.

    States of two analyses are one if no torsion, stretch of residues or ligand tells them apart.

    Args:
        analyses: two or more, or their folders. Mutants must number their residues alike.
        names: one for each; by default their folders.
    """
    if (
        not isinstance(analyses, list | tuple)
        or len(analyses) < 2
        or (names and len(names) != len(analyses))
    ):
        raise InputError("Give a list of at least two analyses, and if any, one name for each.")
    names = list(
        names
        or (
            f"analysis {n}" if isinstance(a, Analysis) else str(a)
            for n, a in enumerate(analyses, 1)
        )
    )
    found = [each if isinstance(each, Analysis) else Analysis.load(each) for each in analyses]
    molecule, x = _pooled(found, names)
    columns, owner = (
        found[0].summary["columns"],
        np.repeat(np.arange(len(found)), [len(a.kept_frames) for a in found]),
    )
    weight = np.concatenate([each._terrain.kept_weight for each in found])
    own = np.concatenate([each.features["state"][each.kept_frames] for each in found])
    changes = changes_among(molecule, columns, x)
    label = _claimed(
        _features(molecule, x), weight, owner, _shared(changes, found, weight, owner, own)
    )
    sizes = np.bincount(label, weight)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    masks = weight[:, None] * (label[:, None] == order)
    samples = [
        _populations(each, masks[owner == n], own[owner == n]) for n, each in enumerate(found)
    ]
    populations = np.array([masks[owner == n].sum(0) for n in range(len(found))])
    states = [
        {
            "description": text,
            "populations": populations[:, state].tolist(),
            "population_intervals": [
                interval(each[:, state]).tolist() if each is not None and share > 0 else None
                for each, share in zip(samples, populations[:, state], strict=True)
            ],
        }
        for state, text in enumerate(state_descriptions(changes, masks))
    ]
    labels, differences = _differences(
        molecule, columns, x, weight * (owner == np.arange(len(found))[:, None])
    )
    summary = {
        "findings": _findings(names, states, labels, differences),
        "warnings": [
            f"{name} is not sampled enough for intervals, so its populations are not converged."
            for name, each in zip(names, samples, strict=True)
            if each is None
        ],
        "analyses": names,
        "states": states,
        "labels": labels,
    }
    return Comparison(summary, populations, differences, molecule)


def _pooled(found: list[Analysis], names: list[str]) -> tuple[Molecule | None, np.ndarray]:
    """The kept frames of all, with the same atoms, on one reference."""
    for name, each in zip(names, found, strict=True):
        if each.summary["columns"] != found[0].summary["columns"]:
            kinds = (a.summary["columns"] or "a molecule" for a in (each, found[0]))
            raise InputError(
                f"{name} takes {next(kinds)}, but {names[0]} takes {next(kinds)}. "
                "Compare like with like."
            )
    molecules = [each.molecule for each in found if each.molecule is not None]
    if not molecules:
        return None, np.concatenate([each._atlas.sample for each in found])
    atoms = common_atoms(molecules, names)
    x = torch.from_numpy(
        np.concatenate(
            [each._atlas.sample[:, some] for each, some in zip(found, atoms, strict=True)]
        )
    )
    molecule, some, chosen = (
        molecules[0].take(atoms[0]),
        x[:: 1 + len(x) // 500],
        found[0]._atlas.projection.anchor,
    )
    anchor = np.flatnonzero(np.isin(atoms[0], chosen if chosen is not None else []))
    anchor = anchor if len(anchor) >= 3 else ligands.parts(molecule, some).polymer
    return molecule, superpose_on(x, anchor, mean_structure(some[:, anchor])).numpy()


def _shared(
    changes: Changes, found: list[Analysis], weight: np.ndarray, owner: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """For each kept frame, the shared state that its own state joins."""
    label = np.full(len(own), -1)
    for number, each in enumerate(found):
        for state in np.unique(own[owner == number]):
            group = (owner == number) & (own == state)
            taken = (
                label[owner == number]
                if each.summary["timescales_frames"] or each.summary["rates"]
                else []
            )
            gaps = {
                other: changes.separation(weight * (label == other), weight * group)
                for other in np.setdiff1d(np.arange(label.max() + 1), taken)
            }
            best = min(gaps, key=gaps.__getitem__, default=None)
            label[group] = best if best is not None and gaps[best] < 1 else label.max() + 1
    return label


def _features(molecule: Molecule | None, x: np.ndarray) -> np.ndarray:
    if molecule is None:
        return x / x.std(0).clip(min=1e-300)
    frames = torch.from_numpy(x)
    some = frames[:: 1 + len(x) // 1000]
    found = Descriptors.of(molecule, ligands.parts(molecule, some), some, side_chains=False)
    return (
        torch.cat(
            [
                torch.cat([waves(found.angles(part), 1), found.lengths(part)], 1)
                for part in frames.split(500)
            ]
        )
        .double()
        .numpy()
    )


def _claimed(
    features: np.ndarray, weight: np.ndarray, owner: np.ndarray, label: np.ndarray
) -> np.ndarray:
    """Move the frames that look most like a state which their own analysis did not find."""
    shares = (weight + 1e-300)[:, None] * (label[:, None] == np.arange(label.max() + 1))
    shares /= shares.sum(0)
    centers = shares.T @ features
    offsets = (features - centers[label]) * shares.mean(1, keepdims=True) ** 0.5
    within = offsets.T @ offsets
    pull = np.linalg.solve(
        within + _SHRINK * within.diagonal().mean() * np.eye(len(within)), centers.T
    )
    best = (features @ pull - (centers.T * pull).sum(0) / 2).argmax(1)
    has = np.zeros((owner.max() + 1, len(centers)), bool)
    has[owner, label] = True
    return np.where(has[owner, best], label, best)


def _populations(analysis: Analysis, masks: np.ndarray, own: np.ndarray) -> np.ndarray | None:
    """Resamples of its own states' populations, each divided among the shared states."""
    network, terrain, state = analysis._atlas.network, analysis._terrain, analysis.features["state"]
    blocks, count = Blocks(len(state)), len(analysis.summary["states"])
    if network is not None:
        samples = network.populations
    elif terrain.lag and not terrain.biased and not analysis.summary["timescales_frames"]:
        return None
    else:
        samples = blocks.shares(
            np.arange(len(state)), terrain.weight[:, None] * np.eye(count)[state], 0
        )
    parts = (
        samples[:, [s]] * blocks.shares(analysis.kept_frames[own == s], masks[own == s] + 1e-300, 1)
        for s in np.unique(own)
    )
    return np.sum([*parts], 0)


def _differences(
    molecule: Molecule | None, columns: list[str], x: np.ndarray, weights: np.ndarray
) -> tuple[list[str], dict[str, np.ndarray]]:
    means = np.tensordot(weights, x, 1)
    spreads = np.sqrt(
        np.array(
            [
                np.tensordot(w, np.square(x - mean), 1)
                for w, mean in zip(weights, means, strict=True)
            ]
        )
    )
    if molecule is None:
        return columns, {"mean": means, "standard_deviation": spreads}
    sizes = {"rmsf_angstrom": spreads, "shift_angstrom": means - means[0]}
    found = {
        name: np.array([residue_rmsf(molecule, row) for row in np.linalg.norm(size, axis=2)])
        for name, size in sizes.items()
    }
    twists, turned = torsions(molecule, x[0]), np.zeros_like(found["rmsf_angstrom"])
    if len(atoms := twists.atoms[~twists.side]):
        angles = (
            Descriptors(atoms, atoms[:0, :2], atoms[:0, :2]).angles(torch.from_numpy(x)).numpy()
        )
        shapes = np.array([circle(angles, w) for w in weights])
        np.maximum.at(
            turned.T, residues(molecule)[0][atoms[:, 1]], np.abs(shapes - shapes[0]).sum(2).T / 2
        )
    titles = residue_titles(molecule)
    return [titles[atom] for atom in first_atoms(molecule)], found | {"backbone_change": turned}


def _findings(
    names: list[str],
    states: list[dict[str, Any]],
    labels: list[str],
    differences: dict[str, np.ndarray],
) -> list[str]:
    texts = [f"The {len(names)} analyses have {len(states)} shared state(s)."]
    for number, name in enumerate(names[1:], 1):
        clear = []
        for state, entry in enumerate(states):
            (a, b), spans = (
                (entry["populations"][n] for n in (0, number)),
                [entry["population_intervals"][n] for n in (0, number)],
            )
            # Two independent errors add in squares.
            errors = [
                span[int(low)] - p
                for span, p, low in zip(spans, (a, b), (a < b, b < a), strict=True)
                if span
            ]
            if (
                errors
                and abs(b - a) > np.linalg.norm(errors)
                and all(span or not p for span, p in zip(spans, (a, b), strict=True))
            ):
                clear.append(
                    f"state {state} goes from "
                    + " to ".join(percent(share) if share else "unseen" for share in (a, b))
                )
        texts.append(
            f"From {names[0]} to {name}, "
            + ("; ".join(clear) or "no population changes beyond its sampling error")
            + "."
        )
        if "rmsf_angstrom" in differences:
            rmsf, shift, turned = differences.values()
            a, b, c = (
                ", ".join(
                    f"{labels[i]} ({form.format(size[i])})"
                    for i in np.argsort(-np.abs(size))[:_NAMED]
                )
                for size, form in (
                    (rmsf[number] - rmsf[0], "{:+.2f} Å"),
                    (shift[number], "{:.2f} Å"),
                    (turned[number], "{:.0%}"),
                )
            )
            texts.append(
                f"In {name}, the RMSF changes most at {a}; the mean position at {b}; and the "
                f"backbone's torsions at {c}."
            )
    return texts


def write(found: Comparison, folder: Path) -> None:
    """Into an empty folder."""
    names, states = found.summary["analyses"], found.summary["states"]
    table = [
        ("state", range(len(states))),
        ("description", [state["description"] for state in states]),
    ]
    for number, name in enumerate(names):
        low, high = zip(
            *(state["population_intervals"][number] or ("", "") for state in states), strict=True
        )
        table += [
            (f"population: {name}", found.populations[number]),
            (f"low: {name}", low),
            (f"high: {name}", high),
        ]
    write_csv(folder / "states.csv", table)
    values = [
        (f"{kind}: {name}", row)
        for kind, rows in found.differences.items()
        for name, row in zip(names, rows, strict=True)
    ]
    if found.molecule is None:
        write_csv(folder / "columns.csv", [("column", found.summary["labels"]), *values])
    else:
        write_csv(folder / "residues.csv", [*residue_columns(found.molecule), *values])
    COMPARISON.write(folder, found.summary)
