"""Measure the test error of `CDCNet` and of GCN, EdgeConv and PointNet models of equal size.

The tasks are "surfaces", the curvature of made-up surfaces, and "conformations", the dihedrals of
alanine dipeptide; name one to run it alone. Test data are rotated at random, and the peers train
with rotation augmentation. All models get the same number of steps, graph and optimiser.
"""

import copy
import functools
import statistics
import sys
import time

import torch
from MDAnalysis.lib.distances import calc_dihedrals
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MLP, EdgeConv, GCNConv, PointNetConv, global_mean_pool

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, public_data, row

SEEDS = range(7000, 7003)  # of the initial weights and the batches; the first draws the data too
STEPS = 400
LAYERS = 3
K = 16


def rotated(batch):
    turn = torch.linalg.matrix_exp(
        torch.linalg.cross(10 * torch.randn(batch.num_graphs, 1, 3), torch.eye(3)[None])
    )
    moved = copy.copy(batch)
    moved.pos = torch.einsum("ni,nij->nj", batch.pos, turn[batch.batch])
    return moved


def surfaces():
    """Per point: asinh of the Gaussian curvature, on noisy ellipsoids and tori of random shape."""
    samples = []
    for seed in range(SEEDS[0], SEEDS[0] + 240):
        if seed % 2:
            axes = 0.5 + torch.rand(3)
            pos = pdg.datasets.sphere(256, seed=seed).pos * axes
            curvature = (axes.prod() * (pos.square() / axes**4).sum(1)) ** -2
        else:
            ring = pdg.datasets.torus(
                256,
                (0.7 + 0.3 * float(torch.rand(())), 0.35 + 0.15 * float(torch.rand(()))),
                seed=seed,
            )
            pos = ring.pos
            curvature = ring.scalar_curvature / 2
        pos = pos + 0.01 * torch.randn_like(pos)
        samples.append(Data(x=torch.ones(256, 1), pos=pos, y=curvature.asinh()[:, None]))
    local = pdg.transforms.AddLocalGeometry(["spectrum", "curvature"], dim=2, cat=True)
    return samples[:200], samples[200:], "node", 4, local


def conformations():
    """Per graph: cos and sin of φ and ψ, of alanine dipeptide, tested on runs 5 and 6."""
    folder = public_data() / "md" / "ala2"
    trajectory = pdg.molecules.read(sorted(folder.glob("*.dcd")), folder / "ala2.pdb")
    place = {
        key: i
        for i, key in enumerate(
            zip(trajectory.molecule.residue_names, trajectory.molecule.names, strict=True)
        )
    }
    chain = [
        place[key]
        for key in (("ACE", "C"), ("ALA", "N"), ("ALA", "CA"), ("ALA", "C"), ("NME", "N"))
    ]

    def sample(pos):
        angles = torch.tensor([calc_dihedrals(*pos[chain[i : i + 4]]) for i in (0, 1)]).float()
        return Data(
            x=torch.eye(10),
            pos=torch.tensor(pos - pos.mean(0)),
            y=torch.cat([angles.cos(), angles.sin()])[None],
        )

    parts = (
        [sample(pos) for run in runs for pos in run[::40]]
        for runs in (trajectory.runs[:5], trajectory.runs[5:])
    )
    model = pdg.learn.fit_igm(
        trajectory.runs[:5],
        molecule=trajectory.molecule,
        backbone=pdg.nn.MolecularGNN(),
        batch_size=64,
        steps=200,
        seed=SEEDS[0],
        progress=False,
    )
    return *parts, "graph", 32, pdg.transforms.AddLearnedGeometry(model, cat=True)


class Peer(nn.Module):
    def __init__(self, kind, inputs, width, outputs, level):
        super().__init__()
        make = {
            "GCNConv": lambda: GCNConv(width, width),
            "EdgeConv": lambda: EdgeConv(MLP([2 * width, width, width], norm=None)),
            "PointNetConv": lambda: PointNetConv(
                MLP([width + 3, width, width], norm=None), add_self_loops=False
            ),
        }[kind]
        self.kind = kind
        self.level = level
        self.embed = nn.Linear(inputs + 3, width)
        self.convs = nn.ModuleList(make() for _ in range(LAYERS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(LAYERS))
        self.hidden = nn.Linear(width, width)
        self.head = nn.Linear(width, outputs)

    def forward(self, x, pos, batch, edges, *_):
        h = self.embed(torch.cat([x, pos], 1))
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = (
                h
                + (
                    conv(norm(h), pos, edges)
                    if self.kind == "PointNetConv"
                    else conv(norm(h), edges)
                ).relu()
            )
        h = self.hidden(h).relu()
        return self.head(global_mean_pool(h, batch) if self.level == "graph" else h)


def size(model):
    return sum(weight.numel() for weight in model.parameters())


def trial(make, train, test, batch_size, seed):
    """The test error over that of the mean, and the median milliseconds of a step."""
    torch.manual_seed(seed)
    model = make()
    times = []
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)

    def error(b):
        return (
            (model(b.x, b.pos, b.batch, b.edge_index, b.edge_weight, b.diffusion_time) - b.y)
            .square()
            .mean()
        )

    for _ in range(STEPS):
        batch = rotated(
            Batch.from_data_list([train[i] for i in torch.randint(len(train), (batch_size,))])
        )
        start = time.perf_counter()
        optimizer.zero_grad()
        error(batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        times.append(time.perf_counter() - start)
    with torch.no_grad():
        batch = rotated(Batch.from_data_list(test))
        return float((error(batch) / batch.y.var(0).mean()).sqrt()), 1000 * statistics.median(times)


def compare(task):
    torch.manual_seed(SEEDS[0])
    train, test, level, batch_size, extra = task()
    with_kernel = [
        [pdg.transforms.DiffusionKernel(K)(data) for data in part] for part in (train, test)
    ]
    enriched = [[extra(data) for data in part] for part in with_kernel]
    known = torch.cat([data.x for data in enriched[0]]).asinh()
    for data in (*enriched[0], *enriched[1]):
        data.x = (data.x.asinh() - known.mean(0)) / known.std(0).clamp(min=1e-6)
    outputs = train[0].y.shape[1]
    ours = functools.partial(pdg.nn.CDCNet, train[0].x.shape[1], 32, outputs, LAYERS, level)
    print(f"\n{task.__doc__}")
    header("Model", "Weights", "Relative RMSE", "Range", "Step (ms)")
    for name in ("CDCNet", "GCNConv", "EdgeConv", "PointNetConv", "GCNConv + features"):
        parts = enriched if "+" in name else with_kernel
        make = ours
        if name != "CDCNet":
            options = (
                functools.partial(Peer, name.split()[0], parts[0][0].x.shape[1], w, outputs, level)
                for w in range(16, 128)
            )
            make = min(options, key=lambda option: abs(size(option()) - size(ours())))
        errors, times = zip(*(trial(make, *parts, batch_size, seed) for seed in SEEDS), strict=True)
        row(
            name,
            size(make()),
            statistics.mean(errors),
            f"{min(errors):.3f} to {max(errors):.3f}",
            statistics.median(times),
        )


if __name__ == "__main__":
    for task in (surfaces, conformations):
        if task.__name__ in (sys.argv[1:] or [task.__name__]):
            compare(task)
