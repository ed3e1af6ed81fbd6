"""A training step of CDCNet, beside an EdgeConv model with as many weights."""

import functools

import torch
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg
from benchmarks.learning.layers import Peer, size
from benchmarks.support.harness import header, row, side_by_side


def steps(model, batch):
    optimizer = torch.optim.AdamW(model.parameters())

    def work():
        for _ in range(10):
            optimizer.zero_grad()
            graph = batch.edge_index, batch.edge_weight, batch.diffusion_time
            model(batch.x, batch.pos, batch.batch, *graph).square().mean().backward()
            optimizer.step()

    return work


def models():
    ours = pdg.nn.CDCNet(10, 32, 4, 3, "graph")
    peers = (Peer("EdgeConv", 10, width, 4, "graph") for width in range(16, 128))
    return ours, min(peers, key=lambda peer: abs(size(peer) - size(ours)))


def graphs(count, nodes):
    samples = (Data(x=torch.randn(nodes, 10), pos=torch.randn(nodes, 3)) for _ in range(count))
    return Batch.from_data_list([*map(pdg.transforms.DiffusionKernel(16), samples)])


if __name__ == "__main__":
    header("Graphs", "Nodes in each", "CDCNet (ms)", "EdgeConv (ms)")
    for count, nodes in ((32, 10), (32, 25), (4, 256), (1, 2048)):
        works = map(functools.partial(steps, batch=graphs(count, nodes)), models())
        row(count, nodes, *(100 * each for each in side_by_side(*works, repeats=3)))
