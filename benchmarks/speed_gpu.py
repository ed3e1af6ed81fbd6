"""The same work on a machine's CPU and on its GPU."""

import functools
import os

import torch
from harness import header, row, seconds
from speed_layers import graphs, steps
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg

SPHERE = torch.nn.functional.normalize(torch.randn(100_000, 3, generator=torch.manual_seed(0)))


def kernel(device):
    return functools.partial(pdg.MarkovKernel.from_points, SPHERE.to(device), k=32)


def gamma(device):
    x, built = SPHERE.to(device), kernel(device)()
    graph, layer = (
        (built.edge_index, built.edge_weight, built.diffusion_time),
        pdg.nn.CarreDuChamp(),
    )
    features = torch.randn(len(x), 64, device=device, requires_grad=True)
    return lambda: layer(x, features, *graph).sum().backward()


def cdc_net(device):
    return steps(pdg.nn.CDCNet(10, 32, 4, 3, "graph").to(device), graphs(8, 2048).to(device))


def operator_net(device):
    shape = pdg.transforms.AddOperators(128)(Data(pos=pdg.datasets.torus(15_000).pos))
    operators = pdg.nn.Operators.of(Batch.from_data_list([shape]).to(device))
    net = pdg.nn.OperatorNet(0, 128, 8).to(device)
    return lambda: net(None, operators).square().mean().backward()


def noise_matching(device):
    return functools.partial(pdg.learn.fit_rmm, SPHERE, steps=200, device=device, progress=False)


def finished(work):
    work()
    torch.cuda.synchronize()


WORKS = {
    "A kernel of 100,000 points, k = 32": kernel,
    "Γ(x, F) on it, 64 channels, with backward": gamma,
    "10 steps of `CDCNet`, 8 clouds of 2,048 points": cdc_net,
    "`OperatorNet`, 15,000 points, 128 channels, with backward": operator_net,
    "200 steps of `fit_rmm`": noise_matching,
}

if __name__ == "__main__" and torch.cuda.is_available():
    header("Seconds", f"{os.cpu_count()} CPU cores", torch.cuda.get_device_name())
    for name, prepare in WORKS.items():
        row(name, *(seconds(functools.partial(finished, prepare(on)), 3) for on in ("cpu", "cuda")))
