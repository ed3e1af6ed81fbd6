"""Heat and waves on a torus, and on a sphere with a tail, which is no manifold."""

import torch
from gallery import arguments, save

import pyg_diffgeo as pdg

options = arguments(__doc__)
figures = []
for name, shape, source in [
    ("a torus", pdg.datasets.torus(5000), [1.4, 1.4, 1.0]),
    ("a sphere with a tail", pdg.datasets.sphere_with_tail(5000), [0.5, 0.5, 0.7]),
]:
    geo = pdg.Geometry.from_points(shape.pos)
    bump = (-(geo.pos - torch.tensor(source)).square().sum(1) / 0.1).exp()
    times = torch.linspace(0.3, 1.5, 20)
    heat, wave = geo.heat(bump, times), geo.wave(bump, 4 * times)
    print(
        f"On {name}, the heat totals {geo.integrate(bump):.4f}, then {geo.integrate(heat[-1]):.4f}."
    )
    figures.append(pdg.plot.animation(geo.pos, heat, times, title=f"Heat on {name}"))
    figures.append(pdg.plot.animation(geo.pos, wave, 4 * times, title=f"A wave on {name}"))
save(options.out / "heat_and_waves.html", *figures)
