"""One CDCConv in a GCN, on a plain graph. The task: how rough is a signal about each node?"""

import torch
from torch_geometric.nn import GCNConv, Linear, Sequential
from torch_geometric.utils import erdos_renyi_graph, scatter

import pyg_diffgeo as pdg

torch.manual_seed(0)
edges = erdos_renyi_graph(500, 0.02)


def sample():
    x = torch.randn(500, 1)
    return x, scatter(
        (x[edges[0]] - x[edges[1]]).square(), edges[1], dim_size=500, reduce="mean"
    ).log1p()


for layer in (GCNConv(-1, 16), pdg.nn.CDCConv(-1, 16)):
    model = Sequential(
        "x, edges",
        [
            (layer, "x, edges -> skip"),
            (GCNConv(16, 16), "skip, edges -> x"),
            (lambda x, skip: (x + skip).relu(), "x, skip -> x"),
            Linear(16, 1),
        ],
    )
    model(sample()[0], edges)  # sets the lazy width
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        x, y = sample()
        loss = (model(x, edges) - y).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"With {type(layer).__name__} first, the error on fresh signals is {loss.item():.4f}")
