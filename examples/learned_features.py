"""Give molecules node features from the pretrained model, with no training.

The model predicts the diffusion tensor Γ of a conformation, which says how each atom can move. It
serves molecules of any size; here it takes the bundled alanine dipeptide.

    python examples/learned_features.py
"""

from torch_geometric.loader import DataLoader

import pyg_diffgeo as pdg

BATCH_SIZE = 32

# 1. Read the runs. By default only the heavy atoms are kept.
files, topology = pdg.datasets.alanine_dipeptide()
trajectory = pdg.molecules.read(files, topology)

# 2. Make a PyG dataset with one graph per frame. The transform adds attributes such as `mobility`
# and `modes`, and cat=True also puts the invariant ones in `x`.
transform = pdg.transforms.AddLearnedGeometry(cat=True)
dataset = pdg.molecules.TrajectoryDataset(trajectory, transform=transform)

# 3. Batch every 500th frame with PyG's own loader.
batch = next(iter(DataLoader(dataset[::500], batch_size=BATCH_SIZE)))
print(batch)

# 4. `mobility` holds the three eigenvalues of each atom's own block of Γ. Print their sum,
# averaged over the frames.
eigenvalues = batch.mobility.view(BATCH_SIZE, -1, 3)  # [frames, atoms, 3]
mean_mobility = eigenvalues.sum(2).mean(0)
for atom_name, mobility in zip(trajectory.molecule.names, mean_mobility, strict=True):
    print(f"{atom_name:4}{mobility:.3f} Å²/ps")
