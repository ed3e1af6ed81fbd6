"""Measure how well one network finds the tangent planes of point clouds that it has not seen.

It is trained by Riemannian metric matching (RMM) on 60 made-up noisy clouds, and compared with the
kernel estimate at its best number of neighbours. With the argument "time", the script also times
applying the network to a new cloud against fitting a network to that cloud.
"""

import statistics
import sys

import torch
from torch_geometric.data import Data

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, row, seconds

SEEDS = range(7000, 7003)  # of the initial weights and the batches
TRAIN_SEEDS = range(7100, 7160)  # one for each cloud
TEST_SEEDS = range(7200, 7210)
POINTS = 2000
NOISE = 0.02
KS = (16, 24, 32, 48, 64, 96, 128, 192)  # the numbers of neighbours that the kernel may take


def cloud(seed):
    """An ellipsoid or a torus of random shape and pose, and its normals."""
    draw = torch.Generator().manual_seed(seed)
    a, b, c = torch.rand(3, generator=draw).tolist()
    if seed % 2:
        ball = pdg.datasets.sphere(POINTS, seed=seed).pos
        axes = 0.5 + torch.tensor([a, b, c])
        pos = ball * axes
        normals = ball / axes
    else:
        pos = pdg.datasets.torus(POINTS, (0.7 + 0.3 * a, 0.3 + 0.2 * b), seed=seed).pos
        normals = pos - (0.7 + 0.3 * a) * torch.nn.functional.normalize(
            pos * torch.tensor([1, 1, 0])
        )
    turn = torch.linalg.qr(torch.randn(3, 3, generator=draw)).Q
    noise = NOISE * torch.randn(POINTS, 3, generator=draw)
    return pos @ turn + noise, torch.nn.functional.normalize(normals) @ turn


def error(field, clouds):
    """The mean angle between the found planes and the true ones, in degrees."""
    sines = [
        (normals[:, None] @ field(pos).cometric(pos).tangents(2)).norm(dim=2)
        for pos, normals in clouds
    ]
    return float(torch.cat(sines).clamp(max=1).asin().rad2deg().mean())


if __name__ == "__main__":
    train = [Data(pos=cloud(seed)[0]) for seed in TRAIN_SEEDS]
    test = [*map(cloud, TEST_SEEDS)]
    models = [pdg.learn.fit_rmm(train, seed=seed, progress=False) for seed in SEEDS]
    errors = [error(model.for_cloud, test) for model in models]
    header("Tangents of ten unseen clouds", "Error (°)", "Range")
    row("RMM over 60 clouds", statistics.mean(errors), f"{min(errors):.2f} to {max(errors):.2f}")
    for center in ("point", "mean"):
        error_by_k = {
            k: error(lambda x, k=k, c=center: pdg.MarkovKernel.from_points(x, k, center=c), test)
            for k in KS
        }
        row(
            f"Kernel about the {center}, best k = {min(error_by_k, key=error_by_k.get)}",
            min(error_by_k.values()),
            "",
        )
    if "time" in sys.argv:
        pos = test[0][0]
        reading = seconds(lambda: models[0].for_cloud(pos).cometric(pos))
        fitting = seconds(lambda: pdg.learn.fit_rmm(pos, progress=False).cometric(pos), 1, False)
        print(f"\nReading a cloud takes {reading:.2f} s, and fitting to it {fitting:.1f} s.")
