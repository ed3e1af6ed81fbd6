"""Puts a morph into sentences, and builds its ``summary.json``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyg_diffgeo.molecules._residue_names import ResidueNames
from pyg_diffgeo.molecules.morphing.ends import Ends
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residue_rmsf, residues
from pyg_diffgeo.structure.repair import Restraints, strain, strain_notes
from pyg_diffgeo.structure.repair.restraints import ISOMER

_FAR = 1.5  # residues that move so many times the RMSD are named
_JUMP = 3.8  # Å in one step, which is enough to pass through another chain


def rmsd(frames: np.ndarray) -> float:
    """The root mean square deviation (RMSD) between the first frame and the last, as they lie."""
    return float(np.sqrt(np.square(frames[-1] - frames[0]).sum(1).mean()))


def cautions(molecule: Molecule, restraints: Sequence[Restraints], path: np.ndarray) -> list[str]:
    """Warnings on where a ``path`` in fine steps has invalid geometry, or jumps.

    ``restraints`` are those of the start and of the end. Each applies to its half of the path.
    """
    names = ResidueNames(molecule)
    owner = residues(molecule)[0]
    trace = alpha_carbons(molecule)
    halves = zip(restraints, np.array_split(path[1:-1], 2), strict=True)
    notes = strain_notes([strain(own, x) for own, half in halves for x in half])
    fixed_torsions = restraints[0].torsions
    isomers = fixed_torsions.atoms[fixed_torsions.excess(path[-1]) > ISOMER]
    if len(isomers):
        notes.append(
            "The two structures differ by cis and trans, or by handedness, at "
            f"{names.listed(np.unique(owner[isomers[:, 2]]))}. No valid conformation lies between, "
            "so the morph switches there at its middle."
        )
    watched = np.union1d(trace, np.flatnonzero(~np.isin(owner, owner[trace])))  # with ligands
    steps = np.linalg.norm(np.diff(path[:, watched], axis=0), axis=2).max(0)
    if steps.max() > _JUMP:
        notes.append(
            f"The morph jumps by up to {steps.max():.0f} Å between two frames, at "
            f"{names.listed(np.unique(owner[watched[steps > _JUMP]]))}. These residues refold or "
            "turn over, or other atoms are in their way. Leave them out with --select, or ask for "
            "more frames."
        )
    return notes


def summary(
    ends: Ends, frames: np.ndarray, overlap: np.ndarray, warnings: list[str]
) -> dict[str, Any]:
    """The content of ``summary.json``. ``overlap`` is as in ``Morph``."""
    names = ResidueNames(ends.molecule)
    change = rmsd(frames[:, alpha_carbons(ends.molecule)])
    findings = [
        f"The two structures share {len(ends.molecule):,} atoms in {len(names.labels):,} residues, "
        f"with a C-alpha RMSD of {change:.2f} Å."
    ]
    if np.isnan(overlap).any():
        findings.append(
            "Their backbones have the same conformation, so there is no change to explain."
        )
    else:
        distances = residue_rmsf(ends.molecule, np.linalg.norm(frames[-1] - frames[0], axis=1))
        far = np.flatnonzero(distances >= min(_FAR * change, distances.max()))
        findings.append(
            f"These move furthest: {names.top_stretches(far, distances, ' ({:.1f} Å)')}."
        )
        findings += [
            f"The softest mode of the {which} explains {shares[0]:.0%} of the change, and its "
            f"first {len(shares)} explain {shares[-1]:.0%}."
            for which, shares in zip(("start", "end"), overlap**2, strict=True)
        ]
    return {
        "findings": findings + (ends.left_out or ["Nothing was left out of either."]),
        "warnings": warnings,
        "start": ends.names[0],
        "end": ends.names[1],
        "atoms": len(ends.molecule),
        "residues": len(names.labels),
        "frames": len(frames),
        "rmsd": change,
        "overlap": None if np.isnan(overlap).any() else overlap.tolist(),
        "left_out": ends.left_out,
    }
