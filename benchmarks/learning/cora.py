"""Measure the accuracy of our diffusion layers and of `GCNConv` in classifying Cora's papers.

The graph has 78 components, and the split is the usual one. All models are 64 wide, and share their
dropout, optimiser and stopping rule. Design choices were made on the validation nodes; the argument
"validate" scores those instead of the test nodes.
"""

import functools
import statistics
import sys

import numpy as np
import torch
from torch.nn.functional import cross_entropy, dropout, relu
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, Linear
from torch_geometric.transforms import NormalizeFeatures

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, public_data, row

SEEDS = range(7000, 7005)
WIDTH = 64
CLASSES = 7
EPOCHS = 200
DROPOUT = 0.5


class TwoLayers(torch.nn.Module):
    """Each `layer` is a linear map and then a diffusion."""

    def __init__(self, layer, features):
        super().__init__()
        self.first = layer(features, WIDTH)
        self.second = layer(WIDTH, CLASSES)

    def forward(self, data):
        words = data.x.coalesce()  # dropout of the few words that occur is far quicker
        kept = dropout(words.values(), DROPOUT, self.training)
        x = torch.zeros(words.shape).index_put_(tuple(words.indices()), kept)
        return self.second(dropout(relu(self.first(x, data)), DROPOUT, self.training), data)


class Convolution(torch.nn.Module):
    def __init__(self, *widths):
        super().__init__()
        self.conv = GCNConv(*widths, cached=True)

    def forward(self, x, data):
        return self.conv(x, data.edge_index)


class Steps(torch.nn.Module):
    def __init__(self, *widths, **options):
        super().__init__()
        self.conv = pdg.nn.HeatConv(*widths, **options)

    def forward(self, x, data):
        return self.conv(x, data.edge_index)


class Spectral(torch.nn.Module):
    def __init__(self, *widths):
        super().__init__()
        self.lin = Linear(*widths)
        self.heat = pdg.nn.HeatDiffusion(widths[1])

    def forward(self, x, data):
        return self.heat(self.lin(x), data.operators)


def cora():
    with np.load(public_data() / "graphs" / "cora.npz") as arrays:
        data = Data(**{name: torch.tensor(array) for name, array in arrays.items()})
    data.x = data.x.float()
    data = NormalizeFeatures()(data)
    data.operators = pdg.nn.Operators(pdg.transforms.AddOperators()(data))
    data.x = data.x.to_sparse()
    return data


def accuracy(layer, data, mask, seed):
    """At the epoch that is best on the validation nodes."""
    torch.manual_seed(seed)
    model = TwoLayers(layer, data.num_features)
    scores = []
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        cross_entropy(model.train()(data)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (model.eval()(data).argmax(1) == data.y).float()
        scores.append((float(right[data.val_mask].mean()), float(right[mask].mean())))
    return 100 * max(scores, key=lambda score: score[0])[1]


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    graph = cora()
    nodes = graph.val_mask if "validate" in sys.argv else graph.test_mask
    header("Two layers of", "Accuracy (%)", "Least", "Most")
    kinds = {
        "`GCNConv`": Convolution,
        "`HeatDiffusion`": Spectral,
        "`HeatConv`": Steps,
        "`HeatConv`, `initial_times=(1, 3)`": functools.partial(Steps, initial_times=(1, 3)),
    }
    for name, kind in kinds.items():
        accuracies = [accuracy(kind, graph, nodes, seed) for seed in SEEDS]
        row(name, *(f"{pick(accuracies):.1f}" for pick in (statistics.mean, min, max)))
