"""Tell bent shapes apart, and try the model on four times as many points as it was trained on.

The shapes are made up: a ball, a ring, a dumbbell and a three-armed star, each bent at random.
"""

import torch
from gallery import arguments, save
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg

NAMES = ("ball", "ring", "dumbbell", "star")
options = arguments(__doc__, steps=(150, "optimiser steps"))
torch.manual_seed(0)


def shape(seed, points):
    kind, ball = seed % 4, pdg.datasets.sphere(points, seed=seed).pos
    x, y, _ = ball.T
    pos = (
        ball,
        pdg.datasets.torus(points, (1.0, 0.45), seed=seed).pos,
        ball * (0.6 + x**2)[:, None],
        ball * (1 + 0.4 * (x**3 - 3 * x * y**2))[:, None],
    )[kind]
    pos = pos @ torch.linalg.qr(torch.randn(3, 3)).Q
    pos[:, 2] += 0.1 * torch.randn(()) * pos[:, 0] ** 2
    return pdg.transforms.AddOperators(32, dim=2)(Data(pos=(0.5 + torch.rand(())) * pos, y=kind))


train = [shape(seed, 600) for seed in range(16)]
model = pdg.nn.OperatorNet(0, 16, len(NAMES), num_layers=2, level="graph")
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(options.steps):
    batch = Batch.from_data_list([train[i] for i in torch.randperm(16)[:8]])
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(None, batch), batch.y).backward()
    optimizer.step()

test = [shape(seed, 2400) for seed in range(100, 108)]
found = model(None, Batch.from_data_list(test)).argmax(1).tolist()
print(
    "Right of 8 finer shapes:", sum(data.y == kind for data, kind in zip(test, found, strict=True))
)
figures = (
    pdg.plot.scalar(
        data.pos, model.signature(data)[:, 8], title=f"Heat signature; called a {NAMES[kind]}"
    )
    for data, kind in zip(test[:4], found, strict=False)
)
save(options.out / "classify_shapes.html", *figures)
