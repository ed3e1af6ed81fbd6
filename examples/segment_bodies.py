"""Segment meshes with OperatorNet: label each face with the part that it belongs to.

With no options the meshes are made up: balls with a long arm and a short one. With --bodies it
trains on the human bodies of Maron et al. (2017), in a few minutes. Unseen meshes are drawn above
their true labels in segment_bodies.html.

    python examples/segment_bodies.py
    python examples/segment_bodies.py --bodies shapes/human_parts.npz
"""

import numpy as np
import plotly.graph_objects as go
import torch
import torch.nn.functional as F
import trimesh
from gallery import parse_options, save_page
from plotly.colors import qualitative
from torch.utils.data import RandomSampler
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from tqdm import tqdm

import pyg_diffgeo as pdg

NUM_PARTS = 8  # of a human body; the made-up meshes use the first three labels

options = parse_options(__doc__, bodies=(None, "human_parts.npz"), steps=(2000, "optimiser steps"))
torch.manual_seed(0)


def read_bodies(path, split):
    """The meshes of the "train" or the "test" split, with a label for each face in `y`."""
    with np.load(path) as arrays:
        names = {key.rpartition("/")[0] for key in arrays if key.startswith(split)}
        for name in sorted(names):
            yield Data(
                pos=torch.tensor(arrays[f"{name}/pos"]),
                face=torch.tensor(arrays[f"{name}/face"]).long().T,
                y=torch.tensor(arrays[f"{name}/label"]).long(),
            )


def balls_with_arms(count):
    """Meshes whose faces are labelled 0 on the ball, 1 on the long arm and 2 on the short one."""
    ball = trimesh.creation.icosphere(subdivisions=2)
    pos = torch.tensor(ball.vertices).float()
    face = torch.tensor(ball.faces.T.copy())
    for _ in range(count):
        arm_directions = torch.linalg.qr(torch.randn(3, 3)).Q[:, :2]  # at right angles
        arm_lengths = torch.tensor([2.5, 0.8]) + 0.3 * torch.rand(2)
        bumps = (pos @ arm_directions).clamp(min=0) ** 6  # [vertices, 2], 1 at an arm's tip
        radius = 1 + bumps @ arm_lengths
        on_arm = bumps[face].mean(0) > 0.2  # [faces, 2]
        labels = on_arm.long() @ torch.tensor([1, 2])
        yield Data(pos=pos * radius[:, None], face=face, y=labels)


def face_logits(model, data):
    """The model gives logits at the vertices. A face takes the mean of its three corners."""
    vertex_logits = model(None, data)  # x is None, so it sees only the geometry
    return vertex_logits[data.face].mean(0)


def plot_parts(data, labels, title):
    """Draw a mesh as seen along its thinnest axis, with part 0, a body's head, at the top."""
    centered = data.pos - data.pos.mean(0)
    principal_axes = torch.linalg.svd(centered, full_matrices=False).Vh
    z, x, y = (centered @ principal_axes.T).T  # from the longest axis to the thinnest
    head_is_up = z[data.face[:, data.y == 0]].mean() > 0
    if not head_is_up:
        z = -z

    i, j, k = data.face
    colors = [qualitative.Safe[label] for label in labels]
    mesh = go.Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, facecolor=colors)
    scene = {
        "xaxis": {"visible": False},
        "yaxis": {"visible": False},
        "zaxis": {"visible": False},
        "aspectmode": "data",
        "camera": {"eye": {"x": 0, "y": 3.2, "z": 0}},
    }
    margin = {"l": 0, "r": 0, "t": 40, "b": 0}
    return go.Figure(mesh, {"title": title, "scene": scene, "height": 420, "margin": margin})


# 1. Choose the meshes, and the size of the model.
if options.bodies:
    train_meshes = read_bodies(options.bodies, "train")
    test_meshes = read_bodies(options.bodies, "test")
    num_eigenpairs = 128
    hidden_channels = 128
else:
    train_meshes = balls_with_arms(12)
    test_meshes = balls_with_arms(3)
    num_eigenpairs = 32
    hidden_channels = 32

# 2. AddOperators gives each mesh what the layers read: sparse operators, and eigenpairs of its
# Laplacian. They are computed once, before the training.
add_operators = pdg.transforms.AddOperators(count=num_eigenpairs)
train = [add_operators(data) for data in tqdm(list(train_meshes), desc="Operators")]
test = [add_operators(data) for data in tqdm(list(test_meshes), desc="Operators")]

# 3. Train on one mesh at each step.
model = pdg.nn.OperatorNet(in_channels=0, hidden_channels=hidden_channels, out_channels=NUM_PARTS)
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.002, total_steps=options.steps)
loader = DataLoader(train, sampler=RandomSampler(train, num_samples=options.steps))
for batch in tqdm(loader, desc="Training"):
    optimizer.zero_grad()
    loss = F.cross_entropy(face_logits(model, batch), batch.y)
    loss.backward()
    optimizer.step()
    scheduler.step()

# 4. Test on the unseen meshes.
model.eval()
with torch.no_grad():
    predictions = [face_logits(model, data).argmax(1) for data in test]
correct = [(labels == data.y).float() for labels, data in zip(predictions, test, strict=True)]
print(f"Share of unseen faces with the right label: {torch.cat(correct).mean():.3f}")

# 5. Draw the best, the median and the worst of them, each above its true labels.
accuracies = [faces.mean() for faces in correct]
ranking = sorted(range(len(test)), key=lambda index: -accuracies[index])
drawn = {"Best": ranking[0], "Median": ranking[len(test) // 2], "Worst": ranking[-1]}
top_row = []
bottom_row = []
for rank, index in drawn.items():
    data = test[index]
    top_row.append(plot_parts(data, predictions[index], f"{rank}: {accuracies[index]:.0%} right"))
    bottom_row.append(plot_parts(data, data.y, "Its labels"))
save_page(options.out / "segment_bodies.html", *top_row, *bottom_row, columns=3)
