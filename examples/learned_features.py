"""Attach the pretrained Γ_θ to molecules of any size as PyG features, with no training."""

from torch_geometric.loader import DataLoader

import pyg_diffgeo as pdg

trajectory = pdg.molecules.read(*pdg.datasets.alanine_dipeptide())
dataset = pdg.molecules.TrajectoryDataset(
    trajectory, transform=pdg.transforms.AddLearnedGeometry(cat=True)
)
batch = next(iter(DataLoader(dataset[::500], batch_size=32)))
print(batch)
mobility = batch.mobility.view(32, -1, 3).sum(2).mean(0)
for name, value in zip(trajectory.molecule.names, mobility, strict=True):
    print(f"{name:4}{value:.3f} Å²/ps")
