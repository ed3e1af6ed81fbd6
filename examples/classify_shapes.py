"""Classify point clouds with OperatorNet, and test it on clouds with four times as many points.

The shapes are made up: a ball, a ring, a dumbbell and a three-armed star, each turned, bent and
scaled at random. No layer sees an edge, so the model carries over to the finer sampling. The
figures go to classify_shapes.html.

    python examples/classify_shapes.py
"""

import torch
import torch.nn.functional as F
from gallery import parse_options, save_page
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg

CLASSES = ("ball", "ring", "dumbbell", "star")
BATCH_SIZE = 8

options = parse_options(__doc__, steps=(150, "optimiser steps"))
torch.manual_seed(0)


def sample_surface(name, num_points, seed):
    """Points [num_points, 3] on the named shape, in its standard pose."""
    if name == "ring":
        return pdg.datasets.torus(num_points, radii=(1.0, 0.45), seed=seed).pos
    ball = pdg.datasets.sphere(num_points, seed=seed).pos
    x, y, _ = ball.T
    if name == "dumbbell":
        return ball * (0.6 + x**2)[:, None]
    if name == "star":
        return ball * (1 + 0.4 * (x**3 - 3 * x * y**2))[:, None]
    return ball


def random_shape(seed, num_points):
    """A labelled cloud. Consecutive seeds go through the classes in turn."""
    label = seed % len(CLASSES)
    pos = sample_surface(CLASSES[label], num_points, seed)
    pos = pos @ torch.linalg.qr(torch.randn(3, 3)).Q  # turn
    pos[:, 2] += 0.1 * torch.randn(()) * pos[:, 0] ** 2  # bend
    pos = (0.5 + torch.rand(())) * pos  # scale
    return Data(pos=pos, y=label)


# 1. AddOperators gives each cloud what the layers read: sparse operators, and 32 eigenpairs of
# its Laplacian.
add_operators = pdg.transforms.AddOperators(count=32, dim=2)
train = [add_operators(random_shape(seed, num_points=600)) for seed in range(16)]

# 2. Train. The clouds have no node features, so x is None and the model sees only their geometry.
model = pdg.nn.OperatorNet(
    in_channels=0, hidden_channels=16, out_channels=len(CLASSES), num_layers=2, level="graph"
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(options.steps):
    indices = torch.randperm(len(train))[:BATCH_SIZE]
    batch = Batch.from_data_list([train[index] for index in indices])
    optimizer.zero_grad()
    loss = F.cross_entropy(model(None, batch), batch.y)
    loss.backward()
    optimizer.step()

# 3. Test on new shapes, which are sampled more finely.
test = [add_operators(random_shape(seed, num_points=2400)) for seed in range(100, 108)]
predictions = model(None, Batch.from_data_list(test)).argmax(1).tolist()
correct = sum(data.y == label for data, label in zip(test, predictions, strict=True))
print(f"Right of {len(test)} finer shapes: {correct}")

# 4. Draw one shape of each class, coloured by a feature that the model starts from.
figures = []
for data, label in zip(test[:4], predictions[:4], strict=True):
    signature = model.signature(data)  # the heat kernel signature, [N, 16]
    title = f"Heat signature; called a {CLASSES[label]}"
    figures.append(pdg.plot.scalar(data.pos, signature[:, 8], title=title))
save_page(options.out / "classify_shapes.html", *figures)
