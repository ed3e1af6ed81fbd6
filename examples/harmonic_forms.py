"""The harmonic forms of a torus, or of cyclo-octane's conformations if their file is given."""

from gallery import arguments, save
from scipy.io import loadmat

import pyg_diffgeo as pdg

options = arguments(__doc__, octane=(None, "pointsCycloOctane.mat, from the javaplex repository"))
if options.octane:
    geo = pdg.Geometry.from_points(loadmat(options.octane)["pointsCycloOctane"])
else:
    geo = pdg.Geometry.from_points(pdg.datasets.torus(5000).pos)
print("Betti numbers:", geo.betti())

loops, voids = geo.harmonic_forms(1), geo.harmonic_forms(2)
if len(loops) == 2:
    print("Cup product of α1 and α2:", geo.cup_product(*loops).tolist())
save(
    options.out / f"{'cyclo_octane' if options.octane else 'harmonic_forms'}.html",
    *(pdg.plot.form(geo.pos, a, title=f"α{i}") for i, a in enumerate(loops, 1)),
    *(pdg.plot.form(geo.pos, b, count=200, title=f"β{i}") for i, b in enumerate(voids, 1)),
    pdg.plot.topology(geo.topology()),
)
