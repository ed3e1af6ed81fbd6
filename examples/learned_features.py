"""Train Γ_θ on a trajectory, and attach it to every conformation as PyG features."""

from gallery import arguments
from torch_geometric.loader import DataLoader

import pyg_diffgeo as pdg

options = arguments(__doc__, steps=(200, "optimiser steps"))
trajectory = pdg.molecules.read(*pdg.datasets.alanine_dipeptide())
model = pdg.learn.fit_igm(
    trajectory.runs, dt=trajectory.dt, molecule=trajectory.molecule, steps=options.steps
)

dataset = pdg.molecules.TrajectoryDataset(
    trajectory, transform=pdg.transforms.AddLearnedGeometry(model, cat=True)
)
batch = next(iter(DataLoader(dataset, batch_size=32, shuffle=True)))
print(batch)
for name, value in zip(
    trajectory.molecule.names, batch.mobility.view(32, -1, 3).sum(2).mean(0), strict=True
):
    print(f"{name:4}{value:.3f} Å²/ps")
