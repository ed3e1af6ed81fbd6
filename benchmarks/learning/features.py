"""Measure how much `AddLearnedGeometry` helps a small graph network to predict B-factors.

The network reads C-alpha traces. The score is the correlation with the crystal's B-factors within a
protein, averaged over the held-out proteins of five folds, and then over three seeds.
"""

import warnings

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import degree

import pyg_diffgeo as pdg
from benchmarks.molecules.flexibility import correlation, crystals
from benchmarks.support.harness import header, public_data, row

SEEDS = range(7000, 7003)
FOLDS = 5
EPOCHS = 12
WIDTH = 32
REACH = 8.0  # Å, within which two C-alpha atoms are joined


def standard(x):
    return (x - x.mean(0)) / (x.std(0) + 1e-6)


def graphs():
    """Plain features are the number of contacts, and how far along the chain an end is."""
    transform = pdg.transforms.AddLearnedGeometry()
    for _, pos, b in crystals(public_data() / "proteins/test"):
        pos = torch.tensor(pos)
        place = torch.arange(len(b))
        data = Data(pos=pos, z=torch.full((len(b),), 6), y=standard(torch.tensor(b)))
        data.edge_index = pdg.kernel.radius_graph(pos, REACH)
        data = transform(ToUndirected()(data))
        end = 1 / (1 + torch.minimum(place, place.flip(0)))
        data.x = torch.stack([standard(degree(data.edge_index[0])), end], 1)
        data.ours = torch.cat([data.x, standard(data.mobility.log())], 1)
        yield data


class Network(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.first = nn.Linear(inputs, WIDTH)
        self.last = nn.Linear(WIDTH, 1)
        self.layers = nn.ModuleList(GCNConv(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x, edges):
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x.relu(), edges)
        return self.last(x.relu())[:, 0]


def score(dataset, key, seed):
    torch.manual_seed(seed)
    fold = torch.randperm(len(dataset)) % FOLDS
    correlations = []
    for held in range(FOLDS):
        train, test = (
            [d for d, f in zip(dataset, fold, strict=True) if (f == held) == out]
            for out in (False, True)
        )
        network = Network(train[0][key].shape[1])
        optimizer = torch.optim.Adam(network.parameters(), 0.005)
        for _ in range(EPOCHS):
            for batch in DataLoader(train, 8, shuffle=True):
                optimizer.zero_grad()
                (network(batch[key], batch.edge_index) - batch.y).square().mean().backward()
                optimizer.step()
        correlations += [
            correlation(network(d[key], d.edge_index).detach().numpy(), d.y.numpy()) for d in test
        ]
    return np.mean(correlations)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pdg.errors.DiffGeoWarning)
    dataset = list(graphs())
    header("GCN", "Correlation", "Half the range of the seeds")
    for name, key in (("Plain", "x"), ("With `AddLearnedGeometry()`", "ours")):
        scores = [score(dataset, key, seed) for seed in SEEDS]
        row(name, float(np.mean(scores)), float(np.ptp(scores) / 2))
