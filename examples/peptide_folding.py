"""Slow motions of a peptide from its files alone, checked against a coordinate that it never saw.

With no options it takes the bundled alanine dipeptide, and checks against ψ. Chignolin:
--files 'chignolin/*.dcd' --top chignolin/traj_0.pdb --dt 5ns
"""

import glob

import numpy as np
from gallery import arguments

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, dihedrals, distances, read

options = arguments(
    __doc__,
    files=("", "a pattern for the trajectory files"),
    top=(None, "the topology"),
    dt=("", "the time between frames, if the files have it wrong"),
    steps=(0, "optimiser steps"),
)
files, top = pdg.datasets.alanine_dipeptide()
trajectory = read(
    sorted(glob.glob(options.files)) or files[:1], options.top or top, dt=options.dt or None
)
analysis = analyze(trajectory, steps=options.steps or None)
print(*analysis.summary["findings"], *analysis.summary["warnings"], sep="\n")
analysis.save(options.out / "peptide", overwrite=True)
pdg.plot.report(analysis, options.out / "peptide" / "report.html")

frames, names = np.concatenate(trajectory.runs), np.array(trajectory.molecule.names)
alpha = np.flatnonzero(names == "CA")
if len(alpha) > 4:
    turns = distances(frames, np.c_[alpha[:-4], alpha[4:]]) < 7
    across = distances(frames, np.c_[alpha[:3], alpha[:-4:-1]])
    known = {"helix content": turns.float().mean(1), "the hairpin's width": across.mean(1)}
else:
    known = {"cos ψ": dihedrals(frames, [3, 4, 6, 8])[:, 0].cos()}
for name, values in known.items():
    print(
        f"Correlation of the slowest coordinate with {name}: "
        f"{abs(np.corrcoef(values, analysis.features['slow'][:, 0])[0, 1]):.2f}"
    )
