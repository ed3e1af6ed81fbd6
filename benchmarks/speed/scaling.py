"""What ten times the points cost. `benchmarks/speed/analysis.py` does the same for frames."""

import functools

import torch

import pyg_diffgeo as pdg
from benchmarks.speed.geometry import all_forms
from benchmarks.support.harness import header, peak_mb, row, side_by_side


def cometric(pos):
    return lambda: pdg.MarkovKernel.from_points(pos, 32).cometric()


def gamma(pos):
    kernel = pdg.MarkovKernel.from_points(pos, 32)
    features = torch.randn(len(pos), 64)
    return lambda: kernel.gamma(pos, features)


def eigenpairs(pos, count=64):
    return lambda: pdg.Geometry.from_points(pos).eigenpairs(count)


def forms(pos):
    return functools.partial(all_forms, pos)


def heat(pos):
    return lambda: pdg.Geometry.from_points(pos).heat(pos[:, 0], [0.01])


def betti(pos):
    return lambda: pdg.Geometry.from_points(pos).betti()


TORUS = pdg.datasets.torus
CUBE = functools.partial(pdg.datasets.cube, dim=3)
CASES = [
    ("Torus: points to cometric", TORUS, cometric, 100_000),
    ("Torus: Γ(x,F), 64 channels", TORUS, gamma, 100_000),
    ("Torus: 64 eigenpairs", TORUS, eigenpairs, 10_000),
    ("Torus: Betti numbers and harmonic forms", TORUS, forms, 10_000),
    ("Solid cube: 16 eigenpairs", CUBE, functools.partial(eigenpairs, count=16), 2000),
    ("Solid cube: heat", CUBE, heat, 2000),
    ("Solid cube: Betti numbers", CUBE, betti, 2000),
]

if __name__ == "__main__":
    header("Work", "Points", "Seconds", "Ten times as many", "Time ratio", "Memory ratio")
    for name, shape, prepare, n in CASES:
        works = [prepare(shape(count).pos) for count in (n, 10 * n)]
        small, large = side_by_side(*works)
        less, more = map(peak_mb, works)
        row(name, f"{n:,}", small, large, large / small, more / max(less, 1))
