"""Put one CDCConv in a graph convolutional network (GCN), on a graph with no positions.

The task is to say how rough a random signal is around each node. That takes squared differences
along edges, which a GCN's averages do not give. CDCConv forms them with the carré du champ (CDC).

    python examples/add_a_layer.py
"""

import torch
from torch_geometric.nn import GCNConv, Linear, Sequential
from torch_geometric.utils import erdos_renyi_graph, scatter

import pyg_diffgeo as pdg

NUM_NODES = 500
HIDDEN_CHANNELS = 16
STEPS = 150


def sample_signal(edge_index):
    """A random signal [N, 1], and its roughness: log(1 + mean squared difference to neighbours)."""
    x = torch.randn(NUM_NODES, 1)
    source, target = edge_index
    squared_differences = (x[source] - x[target]).square()
    roughness = scatter(squared_differences, target, dim_size=NUM_NODES, reduce="mean").log1p()
    return x, roughness


def build_model(first_layer):
    """The given layer, then a GCNConv with a skip connection, and a linear head."""
    return Sequential(
        "x, edge_index",
        [
            (first_layer, "x, edge_index -> skip"),
            (GCNConv(HIDDEN_CHANNELS, HIDDEN_CHANNELS), "skip, edge_index -> x"),
            (lambda x, skip: (x + skip).relu(), "x, skip -> x"),
            Linear(HIDDEN_CHANNELS, 1),
        ],
    )


def train(model, edge_index):
    """Train on a fresh signal at each step, and return the last mean squared error."""
    x, _ = sample_signal(edge_index)
    model(x, edge_index)  # the first call sets the input width that was given as -1
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(STEPS):
        x, roughness = sample_signal(edge_index)
        loss = (model(x, edge_index) - roughness).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(0)
edge_index = erdos_renyi_graph(NUM_NODES, edge_prob=0.02)

# CDCConv is built and called like GCNConv, so one can take the other's place.
for layer in (GCNConv(-1, HIDDEN_CHANNELS), pdg.nn.CDCConv(-1, HIDDEN_CHANNELS)):
    error = train(build_model(layer), edge_index)
    print(f"With {type(layer).__name__} first, the error on fresh signals is {error:.4f}")
