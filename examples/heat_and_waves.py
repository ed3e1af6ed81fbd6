"""Solve the heat equation and the wave equation on point clouds.

One cloud is a torus. The other is a sphere with a tail, which is not a manifold, and needs no
special care. The animations go to heat_and_waves.html.

    python examples/heat_and_waves.py
"""

import torch
from gallery import parse_options, save_page

import pyg_diffgeo as pdg

options = parse_options(__doc__)

cases = [  # a name, a shape, and the place where the heat and the wave start
    ("a torus", pdg.datasets.torus(5000), [1.4, 1.4, 1.0]),
    ("a sphere with a tail", pdg.datasets.sphere_with_tail(5000), [0.5, 0.5, 0.7]),
]
heat_times = torch.linspace(0.3, 1.5, 20)
wave_times = 4 * heat_times

figures = []
for name, shape, source in cases:
    # 1. Build the geometry from the points, and put a Gaussian bump [N] at the source.
    geo = pdg.Geometry.from_points(shape.pos)
    squared_distance = (geo.pos - torch.tensor(source)).square().sum(1)
    bump = (-squared_distance / 0.1).exp()

    # 2. Solve u' = −Δu and u'' = −Δu from the bump. Each solution is [times, N].
    heat = geo.heat(bump, heat_times)
    wave = geo.wave(bump, wave_times)

    # 3. Heat is conserved, so its integral over the shape should not change.
    initial_total = geo.integrate(bump)
    final_total = geo.integrate(heat[-1])
    print(f"On {name}, the heat totals {initial_total:.4f}, then {final_total:.4f}.")

    figures.append(pdg.plot.animation(geo.pos, heat, heat_times, title=f"Heat on {name}"))
    figures.append(pdg.plot.animation(geo.pos, wave, wave_times, title=f"A wave on {name}"))
save_page(options.out / "heat_and_waves.html", *figures)
