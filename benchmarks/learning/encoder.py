"""Measure what pretraining adds to the molecular encoder, on two supervised tasks.

The tasks are secondary structure from 60 labelled residues, and FreeSolv's hydration free energies.
The pretrained encoder is compared with the same network untrained, and with PyG's SchNet.
"""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy, mse_loss
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from benchmarks.support.encoder_tasks import (
    Ours,
    Peer,
    energies,
    freesolv,
    secondary_structures,
    step,
)
from benchmarks.support.harness import header, row

NETWORKS = {"Pretrained": Ours, "Untrained": partial(Ours, pretrained=False), "SchNet": Peer}
SEEDS = range(7000, 7003)
LEARNING_RATE = 2e-3
EPOCHS = 20
BATCH_SIZE = 32
LABELLED_RESIDUES = 60
RESIDUE_STEPS = 100


def optimized(network, steps):
    optimizer = torch.optim.Adam(network.parameters())
    return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps)


def hydration(kind, molecules, seed):
    """The test RMSE at the best epoch on validation, in a random split of 80, 10 and 10%."""
    order = np.random.default_rng(seed).permutation(len(molecules))
    parts = np.split(order, [len(order) * 8 // 10, len(order) * 9 // 10])
    train, *held = ([molecules[i] for i in part] for part in parts)
    held = [Batch.from_data_list(part) for part in held]
    network = kind(1)
    loader = DataLoader(train, BATCH_SIZE, shuffle=True, drop_last=True)
    optimizer, schedule = optimized(network, EPOCHS * len(loader))
    errors = []
    for _ in range(EPOCHS):
        for batch in loader:
            step(optimizer, mse_loss(energies(network, batch), batch.y))
            schedule.step()
        with torch.no_grad():
            errors.append([float(mse_loss(energies(network, x), x.y).sqrt()) for x in held])
    return min(errors)[1]


def secondary_structure(kind, traces, seed):
    """The percentage of residues right, from a few labels in three other proteins."""
    rng = np.random.default_rng(seed)
    shuffled = [traces[i] for i in rng.permutation(len(traces))]
    train, test = Batch.from_data_list(shuffled[:3]), Batch.from_data_list(shuffled[3:])
    labelled = rng.choice(train.num_nodes, LABELLED_RESIDUES, replace=False)
    network = kind(3)
    optimizer, schedule = optimized(network, RESIDUE_STEPS)
    for _ in range(RESIDUE_STEPS):
        step(optimizer, cross_entropy(network(train)[labelled], train.y[labelled]))
        schedule.step()
    with torch.no_grad():
        return 100 * float((network(test).argmax(1) == test.y).float().mean())


def compare(title, task, data):
    header(f"{title}, {len(data)} molecules", *(f"Seed {seed}" for seed in SEEDS), "Mean")
    for name, kind in NETWORKS.items():
        scores = []
        for seed in SEEDS:
            torch.manual_seed(seed)
            scores.append(task(kind, data, seed))
        row(name, *scores, float(np.mean(scores)))


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # or subnormal numbers in its Gaussians slow SchNet down
    compare("Secondary structure (%)", secondary_structure, secondary_structures())
    compare("FreeSolv, RMSE (kcal/mol)", hydration, freesolv())
