"""Prepare a dataset of point clouds with PyG transforms, batch it, and pass it to a model.

Each cloud gets a diffusion kernel, features of its local geometry, and its Betti numbers.

    python examples/transform_a_dataset.py
"""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

import pyg_diffgeo as pdg
from pyg_diffgeo import transforms

# 1. The transforms compose like PyG's own.
transform = Compose(
    [
        transforms.DiffusionKernel(k=16),  # sets edge_index, edge_weight and diffusion_time
        transforms.AddLocalGeometry(cat=True),  # puts Γ's spectrum, dimension and curvature in x
        transforms.AddBettiNumbers(),  # sets betti: the numbers of pieces, loops and voids
    ]
)

# 2. Apply them to two spheres and two tori. A dataset on disk would take them as pre_transform.
dataset = []
for seed in range(2):
    for make_shape in (pdg.datasets.sphere, pdg.datasets.torus):
        shape = make_shape(1500, seed=seed)
        dataset.append(transform(Data(pos=shape.pos)))

# 3. PyG's own loader batches the new attributes. A sphere has [1, 0, 1], and a torus [1, 2, 1].
batch = next(iter(DataLoader(dataset, batch_size=4)))
print("Betti numbers:", batch.betti.tolist())

# 4. CDCNet runs on the kernel's edges, and gives one row of logits per cloud. It is not trained.
model = pdg.nn.CDCNet(
    in_channels=batch.x.shape[1], hidden_channels=32, out_channels=2, level="graph"
)
with torch.no_grad():
    logits = model(
        batch.x, batch.pos, batch.batch, batch.edge_index, batch.edge_weight, batch.diffusion_time
    )
print("Logits:", list(logits.shape))
