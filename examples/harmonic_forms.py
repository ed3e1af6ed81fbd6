"""Find the loops and voids of a point cloud: its Betti numbers and its harmonic forms.

With no options it takes a torus, and draws in harmonic_forms.html. With --octane it takes the
conformations of cyclo-octane, and draws in cyclo_octane.html.

    python examples/harmonic_forms.py
    python examples/harmonic_forms.py --octane pointsCycloOctane.mat
"""

from gallery import parse_options, save_page
from scipy.io import loadmat

import pyg_diffgeo as pdg

options = parse_options(
    __doc__, octane=(None, "pointsCycloOctane.mat, from the javaplex repository")
)

# 1. Build the geometry from the points.
if options.octane:
    points = loadmat(options.octane)["pointsCycloOctane"]
    page = "cyclo_octane.html"
else:
    points = pdg.datasets.torus(5000).pos
    page = "harmonic_forms.html"
geo = pdg.Geometry.from_points(points)

# 2. The Betti numbers count connected pieces, loops and voids. A torus has (1, 2, 1).
print("Betti numbers:", geo.betti())

# 3. There is one harmonic 1-form for each loop, and one harmonic 2-form for each void.
one_forms = geo.harmonic_forms(1)
two_forms = geo.harmonic_forms(2)

# 4. The cup product is not zero on a torus, which tells it from a sphere with two circles attached.
if len(one_forms) == 2:
    print("Cup product of α1 and α2:", geo.cup_product(*one_forms).tolist())

# 5. Draw the forms, and the evidence for the Betti numbers at each resolution.
figures = []
for number, form in enumerate(one_forms, start=1):
    figures.append(pdg.plot.form(geo.pos, form, title=f"α{number}"))
for number, form in enumerate(two_forms, start=1):
    figures.append(pdg.plot.form(geo.pos, form, count=200, title=f"β{number}"))
figures.append(pdg.plot.topology(geo.topology()))
save_page(options.out / page, *figures)
