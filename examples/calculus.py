"""Gradient arrows, the cometric, curvature and a flow, from points alone."""

import torch
from gallery import arguments, save

import pyg_diffgeo as pdg

options = arguments(__doc__)
shape = pdg.datasets.torus(5000)
geo = pdg.Geometry.from_points(shape.pos)
x, y, z = geo.pos.T

f = x.sin() + z
gradient, curvature = geo.grad(f), geo.scalar_curvature()
print(f"Largest error of the curvature: {(curvature - shape.scalar_curvature).abs().max():.3f}")
paths = geo.integral_curves(gradient, geo.pos[:80], torch.linspace(0, 4, 30))

angle = 2 * torch.pi * torch.rand(1500, generator=torch.Generator().manual_seed(0))
eight = (
    torch.stack([angle.sin(), angle.sin() * angle.cos()], 1)
    + 0.01 * pdg.datasets.sphere(1500, 1).pos
)
gamma = pdg.MarkovKernel.from_points(eight, k=100).cometric()

save(
    options.out / "calculus.html",
    pdg.plot.vectors(geo.pos, gradient, color=f, title="sin x + z and its gradient"),
    pdg.plot.curves(geo.pos, paths, color=f, title="Its gradient flow"),
    pdg.plot.scalar(geo.pos, curvature, title="Scalar curvature"),
    pdg.plot.ellipses(eight, gamma, count=41, title="Γ on a curve that crosses itself"),
)
