"""Do calculus on a point cloud: a gradient, its flow, the curvature and the cometric Γ.

Only the points are given, with no mesh and no normals. The figures go to calculus.html.

    python examples/calculus.py
"""

import torch
from gallery import parse_options, save_page

import pyg_diffgeo as pdg

options = parse_options(__doc__)

# 1. Sample a torus, and build its geometry from the points.
torus = pdg.datasets.torus(5000)
geo = pdg.Geometry.from_points(torus.pos)

# 2. A function is one value at each point. Its gradient [N, 3] is tangent to the surface.
x, y, z = geo.pos.T
f = x.sin() + z
gradient = geo.grad(f)

# 3. Estimate the scalar curvature [N]. The dataset knows the exact answer.
curvature = geo.scalar_curvature()
print(f"Largest error of the curvature: {(curvature - torus.scalar_curvature).abs().max():.3f}")

# 4. Let 80 of the points flow along the gradient.
times = torch.linspace(0, 4, 30)
paths = geo.integral_curves(gradient, geo.pos[:80], times)

# 5. Γ is the covariance of one small step of diffusion, so it needs no manifold. On a figure of
# eight it points along the curve, and spans both branches where they cross.
angle = 2 * torch.pi * torch.rand(1500, generator=torch.Generator().manual_seed(0))
jitter = 0.01 * pdg.datasets.sphere(1500, dim=1).pos
figure_eight = torch.stack([angle.sin(), angle.sin() * angle.cos()], dim=1) + jitter
gamma = pdg.MarkovKernel.from_points(figure_eight, k=100).cometric()

save_page(
    options.out / "calculus.html",
    pdg.plot.vectors(geo.pos, gradient, color=f, title="sin x + z and its gradient"),
    pdg.plot.curves(geo.pos, paths, color=f, title="Its gradient flow"),
    pdg.plot.scalar(geo.pos, curvature, title="Scalar curvature"),
    pdg.plot.ellipses(figure_eight, gamma, count=41, title="Γ on a curve that crosses itself"),
)
