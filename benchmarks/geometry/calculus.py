"""Measure the errors of `Geometry` against closed forms, on random points of simple shapes.

Gradients, eigenvalues, heat, waves, distances and curvature are checked, and robust-laplacian is
the peer for eigenvalues. Each figure is a relative error in percent, the worst of three seeds.
"""

import math

import numpy as np
import robust_laplacian
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, row
from pyg_diffgeo.datasets import cube, sphere, torus

SEEDS = range(7000, 7003)
AMBIENT_NOISE = 0.002  # in each of the 100 coordinates, so 0.02 in all


def relative(value, exact):
    return float((value - exact).norm() / exact.norm())


def spectrum_error(values, shape):
    return float((torch.as_tensor(values[1:16]) / shape.eigenvalues(16)[1:] - 1).abs().mean())


def ours(n, seed, ambient):
    def geometry(shape):
        turn = torch.linalg.qr(torch.randn(ambient or 1, shape.pos.shape[1])).Q
        noise = AMBIENT_NOISE * torch.randn(n, ambient)
        return pdg.Geometry.from_points(shape.pos @ turn.T + noise if ambient else shape.pos), turn

    def eigenvalues(shape):
        return spectrum_error(geometry(shape)[0].eigenpairs(16)[0], shape)

    shape, ring = sphere(n, seed=seed), torus(n, seed=seed)
    geo, turn = geometry(shape)
    x, y, z = shape.pos.T
    gradient = shape.cometric(shape.pos).apply(torch.stack([3 * (3 * x).cos(), z, y], 1))
    arc = (shape.pos @ shape.pos[0]).clamp(-1, 1).acos()
    heat = math.exp(-0.4) * z + math.exp(-1.2) * x * y
    wave = math.cos(2**0.5) * z + math.cos(6**0.5) * x * y
    return {
        "Sphere, gradient of sin 3x + yz": relative(
            geo.grad((3 * x).sin() + y * z), gradient @ turn.T if ambient else gradient
        ),
        "Sphere, eigenvalues 1 to 15": spectrum_error(geo.eigenpairs(16)[0], shape),
        "The same, density varying fourfold": eigenvalues(sphere(n, uneven=4, seed=seed)),
        "The same, noise 0.03": eigenvalues(sphere(n, noise=0.03, seed=seed)),
        "Square, eigenvalues 1 to 15": eigenvalues(cube(n, seed=seed)),
        "3-sphere, eigenvalues 1 to 15": eigenvalues(sphere(n, 3, seed=seed)),
        "4-sphere, eigenvalues 1 to 15": eigenvalues(sphere(n, 4, seed=seed)),
        "Sphere, heat from z + xy to t = 0.2": relative(geo.heat(z + x * y, [0.2])[0], heat),
        "Sphere, wave from z + xy to t = 1": relative(geo.wave(z + x * y, [1.0])[0], wave),
        "Sphere, geodesic distance": float((geo.distance(0) - arc).abs().mean() / arc.mean()),
        "Torus, scalar curvature": relative(
            geometry(ring)[0].scalar_curvature(), ring.scalar_curvature
        ),
    }


def peer(n, seed):
    def eigenvalues(shape):
        points = np.pad(shape.pos.double().numpy(), ((0, 0), (0, 3 - shape.pos.shape[1])))
        stiffness, mass = robust_laplacian.point_cloud_laplacian(points)
        values = eigsh(stiffness, 16, sparse.csc_matrix(mass), sigma=-0.01)[0]
        return spectrum_error(np.sort(values), shape)

    return {
        "Sphere, eigenvalues 1 to 15": eigenvalues(sphere(n, seed=seed)),
        "The same, density varying fourfold": eigenvalues(sphere(n, uneven=4, seed=seed)),
        "The same, noise 0.03": eigenvalues(sphere(n, noise=0.03, seed=seed)),
        "Square, eigenvalues 1 to 15": eigenvalues(cube(n, seed=seed)),
    }


def worst(work):
    runs = [work(seed) for seed in SEEDS]
    return {name: f"{100 * max(run[name] for run in runs):.2g}" for name in runs[0]}


if __name__ == "__main__":
    torch.manual_seed(SEEDS[0])
    columns = {
        "1,250 points": worst(lambda seed: ours(1250, seed, 0)),
        "5,000": worst(lambda seed: ours(5000, seed, 0)),
        "5,000 in R^100, with noise": worst(lambda seed: ours(5000, seed, 100)),
        "robust-laplacian, 5,000": worst(lambda seed: peer(5000, seed)),
    }
    header("Error (%)", *columns)
    for name in columns["5,000"]:
        row(name, *(column.get(name, "") for column in columns.values()))
