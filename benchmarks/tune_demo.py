"""Tune the pretrained Γ on the bundled runs of alanine dipeptide, and save it for `demo`.

It trains as `analyze --geometry tune` does, so it never sees the steps that `demo` scores it on.
"""

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import DEMO_MODEL

trajectory = pdg.molecules.read(*pdg.datasets.alanine_dipeptide())
analysis = pdg.molecules.analyze(trajectory, geometry="tune")
analysis.model.save(DEMO_MODEL, overwrite=True)
print(*analysis.summary["findings"], *analysis.summary["warnings"], sep="\n")
