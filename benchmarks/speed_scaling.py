"""What ten times the points cost. `speed_analysis.py` does the same for frames."""

import functools

import torch
from harness import header, peak_mb, row, side_by_side
from scipy.spatial import cKDTree
from speed_geometry import all_forms

import pyg_diffgeo as pdg


def cometric(pos):
    return lambda: pdg.MarkovKernel.from_points(pos, 32).cometric()


def gamma(pos):
    kernel, features = pdg.MarkovKernel.from_points(pos, 32), torch.randn(len(pos), 64)
    return lambda: kernel.gamma(pos, features)


def gamma_in_order(pos):
    return gamma(pos[cKDTree(pos.numpy()).indices])


def eigenpairs(pos):
    return lambda: pdg.Geometry.from_points(pos).eigenpairs(64)


def forms(pos):
    return functools.partial(all_forms, pos)


CASES = [
    ("Points to cometric", cometric, 100_000),
    ("Γ(x,F), 64 channels", gamma, 100_000),
    ("The same, points in a k-d tree's order", gamma_in_order, 100_000),
    ("64 eigenpairs", eigenpairs, 10_000),
    ("Betti numbers and harmonic forms", forms, 10_000),
    ("Betti numbers and harmonic forms", forms, 100_000),
]

if __name__ == "__main__":
    header(
        "Work on a torus", "Points", "Seconds", "Ten times as many", "Time ratio", "Memory ratio"
    )
    for name, prepare, n in CASES:
        works = [prepare(pdg.datasets.torus(count).pos) for count in (n, 10 * n)]
        (small, large), (less, more) = side_by_side(*works), map(peak_mb, works)
        row(name, f"{n:,}", small, large, large / small, more / less)
