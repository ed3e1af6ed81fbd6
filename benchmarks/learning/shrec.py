"""Measure the accuracy of classifying SHREC11's 600 bent shapes into 30 classes, over three seeds.

To run only some parts, name them: faces, vertices, resampled. With the argument "validate", four
training shapes of each class replace the test shapes; all design choices were made that way. SEEDS
in the environment sets the seeds.
"""

import functools
import os
import statistics
import sys
import time
import warnings

import numpy as np
import torch
import trimesh
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import pyg_diffgeo as pdg
from benchmarks.learning.layers import Peer
from benchmarks.support.harness import header, public_data, row
from benchmarks.support.scans import noisy_sample, shrec
from pyg_diffgeo.nn import OperatorNet

SEEDS = [*map(int, os.environ.get("SEEDS", "7000 7001 7002").split())]
WIDTH = 64
VALIDATE = "validate" in sys.argv


@functools.cache
def shapes():
    """(class, whether it is for training, vertices, faces) of each."""
    meshes = [(name.split("/"), *rest) for name, *rest in shrec(public_data())]
    classes = sorted({path[1] for path, *_ in meshes})
    meshes = [(classes.index(path[1]), path[2] == "train", *rest) for path, *rest in meshes]
    if VALIDATE:
        meshes = [each for each in meshes if each[1]]
        return [(y, number % 4 > 0, *rest) for number, (y, _, *rest) in enumerate(meshes)]
    return meshes


def prepared(y, pos, face=None, count=64):
    data = Data(
        pos=torch.tensor(pos).float(), face=None if face is None else torch.tensor(face.T), y=y
    )
    with warnings.catch_warnings(action="ignore"):
        return pdg.transforms.AddOperators(count, dim=2)(data)


def trained(make, train, epochs, seed, batch_size=8, change=None):
    torch.manual_seed(seed)
    model = make()
    loader = DataLoader(train, batch_size, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, epochs * len(loader))
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            if change:
                change(batch)
            torch.nn.functional.cross_entropy(
                model(batch.x, batch), batch.y, label_smoothing=0.2
            ).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    return model.eval()


@torch.no_grad()
def accuracy(model, test):
    return (
        100
        * sum(int((model(b.x, b).argmax(1) == b.y).sum()) for b in DataLoader(test, 8))
        / len(test)
    )


def report(name, scores, start):
    spread = f"{min(scores):.1f} to {max(scores):.1f}"
    row(name, f"{statistics.mean(scores):.1f}", spread, round((time.time() - start) / len(scores)))


def ours(inputs=0, width=WIDTH, layers=3):
    return OperatorNet(inputs, width, 30, layers, "graph")


class OnEdges(Peer):
    """A peer on the same features and signature, with 16 neighbours and no coordinates."""

    def forward(self, x, data):
        return super().forward(
            torch.cat([x, data.signature], 1), 0 * data.pos, data.batch, data.edge_index
        )


def faces():
    """Each seed draws its own 10 training shapes of each class, and tests on the others."""
    everything = [prepared(y, x, f) for y, _, x, f in shapes()]
    scores = []
    start = time.time()
    for seed in SEEDS:
        groups = np.arange(len(everything)).reshape(30, -1)
        parts = np.split(np.random.default_rng(seed).permuted(groups, axis=1), [10], 1)
        train, test = ([everything[i] for i in part.ravel()] for part in parts)
        scores.append(accuracy(trained(ours, train, 30, seed), test))
    report("With faces, 10 shapes a class", scores, start)


def spreads(data):
    """How far diffusion spreads along each axis, at four scales, and each point's area: as logs."""
    kernels = [pdg.MarkovKernel.from_points(data.pos, k, center="mean") for k in (6, 12, 24, 48)]
    sizes = [2 * each.diffusion_time[:, None] * each.cometric().spectrum() for each in kernels]
    return (torch.cat([*sizes, data.volume[:, None]], 1) / data.time_unit + 1e-6).log()


def vertices():
    train, test = (
        [prepared(y, x) for y, kind, x, _ in shapes() if kind == wanted] for wanted in (True, False)
    )
    for data in train + test:
        data.edge_index = pdg.kernel.knn_graph(data.pos, 16)
        data.x = spreads(data)
        data.signature = OperatorNet.signature(data)
    known = torch.cat([data.x for data in train])
    for data in train + test:
        data.x = (data.x - known.mean(0)) / known.std(0)
    makers = {"OperatorNet": functools.partial(ours, known.shape[1])}
    for name in ("GCNConv", "EdgeConv"):
        makers[name] = functools.partial(OnEdges, name, 29, WIDTH, 30, "graph")
    for name, make in makers.items():
        start = time.time()
        epochs = 20
        report(
            f"Vertices alone, {name}",
            [accuracy(trained(make, train, epochs, s), test) for s in SEEDS],
            start,
        )


def jitter(batch):
    """By about as much as the eigenvalues of 2,000 points are off: together, and one by one."""
    noise = 0.15 * torch.randn(batch.num_graphs, 1) + 0.1 * torch.randn_like(batch.eigenvalues)
    batch.eigenvalues = batch.eigenvalues * noise.exp()


def resampled():
    """Each training shape is sampled twice."""

    def samples(wanted, points, first=0):
        return [
            prepared(
                y, noisy_sample(trimesh.Trimesh(x, f, process=False), points, 0, seed)[0], count=32
            )
            for seed, (y, kind, x, f) in enumerate(shapes(), first)
            if kind == wanted
        ]

    train = samples(True, 2000) + samples(True, 2000, 1000)
    tests = {n: samples(False, n) for n in (2000, 8000)}
    start = time.time()
    small = functools.partial(ours, 0, 32, 2)
    models = [trained(small, train, 8, seed, 4, jitter) for seed in SEEDS]
    for points, test in tests.items():
        report(
            f"Trained on 2,000 points, tested on {points:,}",
            [accuracy(m, test) for m in models],
            start,
        )


if __name__ == "__main__":
    header("SHREC11", "Accuracy (%)", "Range", "A run (s)")
    parts = [part for part in (faces, vertices, resampled) if part.__name__ in sys.argv]
    for part in parts or (faces, vertices, resampled):
        part()
