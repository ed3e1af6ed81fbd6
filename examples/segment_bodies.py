"""Label each face of a mesh with its part, and draw unseen meshes beside their true labels.

With --bodies shapes/human_parts.npz it trains on the human bodies of Maron et al. (2017), in a few
minutes. Without it the meshes are made up: balls with a long arm and a short one.
"""

import numpy as np
import plotly.graph_objects as go
import torch
import trimesh
from gallery import arguments, save
from plotly.colors import qualitative
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from tqdm import tqdm

import pyg_diffgeo as pdg

options = arguments(__doc__, bodies=(None, "human_parts.npz"), steps=(2000, "optimiser steps"))
torch.manual_seed(0)


def bodies(split):
    with np.load(options.bodies) as arrays:
        for name in sorted({key.rpartition("/")[0] for key in arrays if key.startswith(split)}):
            pos, face, y = (torch.tensor(arrays[f"{name}/{x}"]) for x in ("pos", "face", "label"))
            yield Data(pos=pos, face=face.long().T, y=y.long())


def made_up(count):
    ball = trimesh.creation.icosphere(2)
    pos, face = torch.tensor(ball.vertices).float(), torch.tensor(ball.faces.T.copy())
    for _ in range(count):
        directions = torch.linalg.qr(torch.randn(3, 3)).Q[:, :2]
        nearness = (pos @ directions).clamp(min=0) ** 6
        radius = 1 + nearness @ (torch.tensor([2.5, 0.8]) + 0.3 * torch.rand(2))
        y = (nearness[face].mean(0) > 0.2).long() @ torch.tensor([1, 2])
        yield Data(pos=pos * radius[:, None], face=face, y=y)


def on_faces(model, data):
    return model(None, data)[data.face].mean(0)


def picture(data, labels, title):
    """Seen along the axis in which the mesh is thinnest, with part 0, a body's head, at the top."""
    centred = data.pos - data.pos.mean(0)
    z, x, y = (centred @ torch.linalg.svd(centred, full_matrices=False).Vh.T).T
    z = z if z[data.face[:, data.y == 0]].mean() > 0 else -z
    i, j, k = data.face
    colors = [qualitative.Safe[label] for label in labels]
    mesh = go.Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, facecolor=colors)
    scene = {f"{axis}axis": {"visible": False} for axis in "xyz"}
    scene |= {"aspectmode": "data", "camera": {"eye": {"x": 0, "y": 3.2, "z": 0}}}
    margin = {"l": 0, "r": 0, "t": 40, "b": 0}
    return go.Figure(mesh, {"title": title, "scene": scene, "height": 420, "margin": margin})


meshes = (bodies("train"), bodies("test")) if options.bodies else (made_up(12), made_up(3))
prepare = pdg.transforms.AddOperators(128 if options.bodies else 32)
train, test = ([prepare(data) for data in tqdm(list(each), "Operators")] for each in meshes)

model = pdg.nn.OperatorNet(0, 128 if options.bodies else 32, 8)
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.002, options.steps)
sampler = torch.utils.data.RandomSampler(train, num_samples=options.steps)
for batch in tqdm(DataLoader(train, sampler=sampler), "Training"):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(on_faces(model, batch), batch.y).backward()
    optimizer.step()
    schedule.step()

with torch.no_grad():
    predicted = [on_faces(model.eval(), data).argmax(1) for data in test]
right = [(labels == data.y).float() for labels, data in zip(predicted, test, strict=True)]
print(f"Share of unseen faces with the right label: {torch.cat(right).mean():.3f}")

ranked = sorted(range(len(test)), key=lambda number: -right[number].mean())
figures = []
for word, n in (("Best", ranked[0]), ("Median", ranked[len(test) // 2]), ("Worst", ranked[-1])):
    figures.append(picture(test[n], predicted[n], f"{word}: {right[n].mean():.0%} right"))
    figures.append(picture(test[n], test[n].y, "Its labels"))
save(options.out / "segment_bodies.html", *figures[::2], *figures[1::2], columns=3)
