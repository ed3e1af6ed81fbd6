"""Puts predicted fluctuations into sentences, and builds their ``summary.json``.

RMSF is the root mean square fluctuation, and pLDDT the confidence of a predicted structure.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pyg_diffgeo.molecules._residue_names import ResidueNames, shortened
from pyg_diffgeo.molecules.flex.confidence import LOW_PLDDT
from pyg_diffgeo.molecules.flex.evidence import Evidence
from pyg_diffgeo.molecules.flex.fluctuations import Fluctuations, Origin
from pyg_diffgeo.molecules.flex.removal import Removal
from pyg_diffgeo.series.clock import duration
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues

MAX_RESPONSE_RESIDUES = 1000  # above it the response and the movies cost more than all the rest
_MOBILE = 1.5  # a residue counts as mobile above so many times the median RMSF
_CHANGED = 0.1  # the share by which a removal must change a residue's RMSF to be named


def includes_response(flex: Fluctuations) -> bool:
    """Whether the saved files and the report have the response matrix and the movies."""
    return len(flex.residues) <= MAX_RESPONSE_RESIDUES


def summary(flex: Fluctuations, origin: Origin) -> dict[str, Any]:
    """The content of ``summary.json``."""
    names = ResidueNames(flex.molecule)
    ligands = names.of_each(np.flatnonzero(names.is_ligand))
    hinges = [*map(names.of_each, flex.hinges)]
    effectors = sensors = None
    if includes_response(flex):
        effectors, sensors = names.of_each(flex.effectors), names.of_each(flex.sensors)
    findings = [
        *_fluctuations(flex, names, origin.lag),
        *_ligands(flex, names),
        *_removal(flex.without, names),
        *(_evidence(evidence, names) for evidence in flex.evidence),
        _hinges(hinges),
        _response(effectors, sensors),
    ]
    warnings = list(origin.warnings)
    if ligands:
        warnings.append(
            "No ligand was in the training data. How a ligand moves, and how it holds the protein, "
            "follow from packing alone: charges and binding strength play no part."
        )

    return {
        "findings": findings,
        "warnings": warnings,
        "file": origin.file,
        "selection": origin.selection,
        "atoms": len(flex.molecule),
        "residues": len(flex.residues),
        "lag_ps": origin.lag,
        "ligands": ligands,
        "hinges": hinges,
        "effectors": effectors,
        "sensors": sensors,
        "without": flex.without.selection if flex.without else None,
        "evidence": [_evidence_entry(evidence) for evidence in flex.evidence],
    }


def _evidence_entry(evidence: Evidence) -> dict[str, Any]:
    return {
        "residues": len(evidence.residues),
        "source": evidence.source,
        "kind": evidence.kind,
        "frames": evidence.frames,
        "correlation": evidence.correlation,
        "overlap": evidence.overlap,
    }


def low_confidence(molecule: Molecule, core: np.ndarray) -> str:
    """The warning for a predicted structure, from the mask of its confident atoms."""
    low = np.flatnonzero(~core[first_atoms(molecule)])
    return (
        f"This looks like a predicted structure, with a pLDDT below {LOW_PLDDT:g} at {len(low)} "
        f"residues: {ResidueNames(molecule).listed(low)}. Their motion is a guess, and no part of "
        "the modes. The rest moves as if they were not there. To leave them out, give --select "
        "'protein and prop tempfactor > 50', or 0.5 if the file's pLDDT is from 0 to 1."
    )


def _fluctuations(flex: Fluctuations, names: ResidueNames, lag: float) -> list[str]:
    rmsf = flex.residue_rmsf * flex.core
    median = np.median(rmsf[flex.core])
    mobile = np.flatnonzero((rmsf > _MOBILE * median) | (rmsf == rmsf.max()))
    in_modes = flex.modes.any((0, 2))
    shares = flex.eigenvalues / np.square(flex.rmsf[in_modes]).sum()
    return [
        f"Over {duration(lag, 1.0)}, the median residue has an RMSF of {median:.2f} Å.",
        "The most mobile parts, with their peak RMSF: "
        f"{names.top_stretches(mobile, rmsf, ' ({:.1f} Å)')}.",
        f"The softest mode holds {shares[0]:.0%} of the variance, and the first {len(shares)} "
        f"hold {shares.sum():.0%}.",
    ]


def _ligands(flex: Fluctuations, names: ResidueNames) -> list[str]:
    """The ligands with their RMSF, the one with the most atoms first."""
    members = np.flatnonzero(names.is_ligand)
    atom_counts = np.bincount(residues(flex.molecule)[0])[members]
    members = members[np.argsort(-atom_counts, kind="stable")]
    sizes = zip(names.of_each(members), flex.residue_rmsf[members], strict=True)
    listed = shortened([f"{name} ({rmsf:.1f} Å)" for name, rmsf in sizes])
    return [f"Ligands, with their RMSF: {listed}."] if listed else []


def _on_all_residues(values: np.ndarray, members: np.ndarray, names: ResidueNames) -> np.ndarray:
    """An array ``[residues]`` with the ``values`` at the ``members``, and 0 elsewhere."""
    padded = np.zeros(len(names.labels))
    padded[members] = values
    return padded


def _removal(removal: Removal | None, names: ResidueNames) -> list[str]:
    if removal is None:
        return []
    change = _on_all_residues(removal.rmsf_change, removal.residues, names)
    relative = removal.rmsf_change / removal.rmsf_with
    looser = names.top_stretches(removal.residues[relative > _CHANGED], change, " (+{:.2f} Å)")
    tighter = names.top_stretches(removal.residues[relative < -_CHANGED], -change, " (−{:.2f} Å)")
    text = f"Without {removal.selection!r}, the median RMSF changes by {np.median(relative):+.0%}."
    if looser:
        text += f" It rises most at {looser}."
    if tighter:
        text += f" It falls most at {tighter}."
    if not looser and not tighter:
        return [f"{text} No residue's changes by over {_CHANGED:.0%}."]
    sizes = np.abs(removal.coupling_change)
    pair = np.array(np.unravel_index(sizes.argmax(), sizes.shape))
    first, second = names.of_each(removal.residues[pair])
    largest = removal.coupling_change[*pair]
    return [f"{text} The coupling of {first} and {second} changes most, by {largest:+.2f}."]


def _evidence(evidence: Evidence, names: ResidueNames) -> str:
    subject = {
        "B-factors": f"The B-factors of {evidence.source} correlate with the predicted ones",
        "ensemble": f"The RMSF of the {evidence.frames:,} conformations of {evidence.source} "
        "correlates with the predicted one",
        "conformation": f"The change to the conformation of {evidence.source} correlates with the "
        "predicted RMSF",
    }[evidence.kind]
    text = f"{subject} at {evidence.correlation:.2f}, over {len(evidence.residues)} residues."
    if evidence.kind == "ensemble":
        text += f" It is {np.median(evidence.observed / evidence.predicted):.2g} times as large."
    if evidence.overlap is not None:
        rmsd = np.sqrt(np.mean(evidence.observed**2))
        text += (
            f" It has an RMSD of {rmsd:.1f} Å, and the five softest modes explain "
            f"{evidence.overlap**2:.0%} of it (an overlap of {evidence.overlap:.2f})."
        )
    for sign, word in ((1, "more"), (-1, "less")):
        excess = _on_all_residues(sign * evidence.disagreement, evidence.residues, names)
        places = names.top_stretches(np.flatnonzero(excess > 0), excess)
        if places:
            text += f" Beside the rest, these move {word} than predicted: {places}."
    return text


def _hinges(hinges: list[list[str]]) -> str:
    listed = [f"mode {n} at {shortened(places)}" for n, places in enumerate(hinges, 1) if places]
    if not listed:
        return "None of the softest modes bends a chain at a hinge between two rigid bodies."
    return f"Hinges: {'; '.join(listed)}."


def _response(effectors: list[str] | None, sensors: list[str] | None) -> str:
    if effectors is None or sensors is None:
        return (
            f"Above {MAX_RESPONSE_RESIDUES:,} residues, the response and the movies are left out "
            "for their cost. Ask for flex.response and flex.movie in Python, or select a part."
        )
    return (
        f"The strongest effectors, whose push moves the rest: {', '.join(effectors)}. The "
        f"strongest sensors, which a push elsewhere moves: {', '.join(sensors)}."
    )
