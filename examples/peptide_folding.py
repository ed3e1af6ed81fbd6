"""Find the slow motions of a peptide from its trajectory files, and write a report.

The slowest coordinate is then checked against ones that a chemist would choose. With no options
it takes the bundled alanine dipeptide, and checks against the backbone torsion ψ. A longer peptide,
such as chignolin, is checked against its helix content and its width as a hairpin. The analysis
and report.html go to the folder peptide.

    python examples/peptide_folding.py
    python examples/peptide_folding.py --files 'chignolin/*.dcd' \\
        --top chignolin/traj_0.pdb --dt 5ns
"""

import glob

import numpy as np
from gallery import parse_options

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, dihedrals, distances, read

PSI_ATOMS = [3, 4, 6, 8]  # N, CA, C and the next N, among the heavy atoms of alanine dipeptide
TURN_RESIDUES = 4  # a helical turn brings residue i close to residue i + 4
TURN_DISTANCE = 7  # Å; C-alpha atoms that are closer count as such a turn

options = parse_options(
    __doc__,
    files=("", "a pattern for the trajectory files"),
    top=(None, "the topology"),
    dt=("", "the time between frames, if the files have it wrong"),
    steps=(0, "optimiser steps"),
)


def known_coordinates(trajectory):
    """The usual coordinates of the peptide, by name, each with one value per frame."""
    frames = np.concatenate(trajectory.runs)  # [frames, atoms, 3] in Å
    c_alpha = np.flatnonzero(np.array(trajectory.molecule.names) == "CA")
    if len(c_alpha) <= TURN_RESIDUES:
        return {"cos ψ": dihedrals(frames, PSI_ATOMS)[:, 0].cos()}

    turn_pairs = np.column_stack([c_alpha[:-TURN_RESIDUES], c_alpha[TURN_RESIDUES:]])
    is_turn = distances(frames, turn_pairs) < TURN_DISTANCE
    # In a hairpin, the first three residues face the last three in reverse order.
    facing_pairs = np.column_stack([c_alpha[:3], c_alpha[::-1][:3]])
    return {
        "helix content": is_turn.float().mean(1),
        "the hairpin's width": distances(frames, facing_pairs).mean(1),
    }


# 1. Read the runs. By default only the heavy atoms are kept.
if options.files:
    files = sorted(glob.glob(options.files))
    topology = options.top
    if not files:
        raise SystemExit(f"No file matches {options.files}.")
else:
    files, topology = pdg.datasets.alanine_dipeptide()
    files = files[:1]
trajectory = read(files, topology, dt=options.dt or None)

# 2. One call finds the slow coordinates, the states and the rates. Its summary says them in words.
analysis = analyze(trajectory, steps=options.steps or None)
print(*analysis.summary["findings"], *analysis.summary["warnings"], sep="\n")

# 3. Save the analysis, and its report as one offline page.
analysis.save(options.out / "peptide", overwrite=True)
pdg.plot.report(analysis, options.out / "peptide" / "report.html")

# 4. Compare the slowest coordinate, whose sign is arbitrary, with the known ones.
slowest = analysis.features["slow"][:, 0]
for name, values in known_coordinates(trajectory).items():
    correlation = abs(np.corrcoef(values, slowest)[0, 1])
    print(f"Correlation of the slowest coordinate with {name}: {correlation:.2f}")
