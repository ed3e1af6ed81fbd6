"""Measure the accuracy of `OperatorNet` and DiffusionNet in segmenting human bodies into 8 parts.

Both have the same width and schedule. The accuracy is the share of test faces that get the right
label. With the argument "validate", the 41 bodies of the Adobe set leave the training set and
replace the test bodies; all design choices were made that way. Name "ours" or "peer" to run one
network alone. SEEDS and EPOCHS in the environment set the seeds and the number of epochs.
"""

import os
import statistics
import sys

import numpy as np
import torch

from benchmarks.support.harness import header, public_data, row
from benchmarks.support.segmenters import Ours, Peer

SEEDS = [*map(int, os.environ.get("SEEDS", "7000 7001 7002").split())]
EPOCHS = int(os.environ.get("EPOCHS", "8"))
PEAK_RATE = 2e-3


def bodies(kind, validate):
    """For training and for testing, lists of (what `kind` prepared, faces, labels)."""
    train, test = [], []
    with np.load(public_data() / "shapes" / "human_parts.npz") as arrays:
        for name in sorted({key.rpartition("/")[0] for key in arrays}):
            if validate and name.startswith("test"):
                continue
            pos, face, label = (
                torch.tensor(arrays[f"{name}/{x}"]) for x in ("pos", "face", "label")
            )
            face = face.long().T
            is_test = name.startswith("train/adobe" if validate else "test")
            (test if is_test else train).append((kind.prepare(pos, face), face, label.long()))
    return train, test


def trained(net, train):
    optimizer = torch.optim.Adam(net.model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_RATE, EPOCHS * len(train))
    for _ in range(EPOCHS):
        for number in torch.randperm(len(train)):
            prepared, face, label = train[number]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(prepared)[face].mean(0), label).backward()
            optimizer.step()
            schedule.step()
    net.model.eval()
    return net


@torch.no_grad()
def accuracy(net, test):
    right = [net(prepared)[face].mean(0).argmax(1) == label for prepared, face, label in test]
    return 100 * float(torch.cat(right).float().mean())


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # or DiffusionNet would be slower
    header(f"After {EPOCHS} epochs", "Accuracy (%)", "Least", "Most")
    named = [kind for kind in (Ours, Peer) if kind.__name__.lower() in sys.argv]
    for kind in named or (Ours, Peer):
        train, test = bodies(kind, "validate" in sys.argv)
        scores = []
        for seed in SEEDS:
            torch.manual_seed(seed)
            scores.append(accuracy(trained(kind(), train), test))
        row(kind.name, *(f"{pick(scores):.2f}" for pick in (statistics.mean, min, max)))
