"""Give a dataset of clouds a kernel, local geometry and Betti numbers, and batch it."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

import pyg_diffgeo as pdg
from pyg_diffgeo import transforms

transform = Compose(
    [
        transforms.DiffusionKernel(k=16),
        transforms.AddLocalGeometry(cat=True),
        transforms.AddBettiNumbers(),
    ]
)
shapes = [
    make(1500, seed=seed) for seed in range(2) for make in (pdg.datasets.sphere, pdg.datasets.torus)
]
dataset = [transform(Data(pos=shape.pos)) for shape in shapes]  # or pass it as pre_transform

batch = next(iter(DataLoader(dataset, batch_size=4)))
print("Betti numbers:", batch.betti.tolist())
model = pdg.nn.CDCNet(batch.x.shape[1], 32, 2, level="graph")
with torch.no_grad():
    logits = model(
        batch.x, batch.pos, batch.batch, batch.edge_index, batch.edge_weight, batch.diffusion_time
    )
print("Logits:", list(logits.shape))
