"""Eigenpairs beside robust-laplacian, and topology beside ripser. The long rows run once."""

import functools

import numpy as np
import robust_laplacian
from harness import header, once, row, seconds
from ripser import ripser
from scipy.sparse.linalg import eigsh

import pyg_diffgeo as pdg


def eigenpairs():
    shape, found = pdg.datasets.sphere(100_000), {}

    def ours(pos=shape.pos):
        found["ours"] = pdg.Geometry.from_points(pos).eigenpairs(64)[0].numpy()

    def peer():
        stiffness, mass = robust_laplacian.point_cloud_laplacian(shape.pos.double().numpy())
        found["robust-laplacian with eigsh"] = np.sort(eigsh(stiffness, 64, mass, sigma=1e-8)[0])

    ours(shape.pos[:2000])
    header("64 eigenpairs of 100k points", "Seconds", "MB", "Mean error (%)")
    for cost, (name, values) in zip([once(ours), once(peer)], found.items(), strict=True):
        row(
            name, *cost, float(100 * abs(values[1:] / shape.eigenvalues(64)[1:].numpy() - 1).mean())
        )


def all_forms(pos):
    geo = pdg.Geometry.from_points(pos)
    assert [len(geo.harmonic_forms(degree)) for degree in range(3)] == [1, 2, 1]


def topology():
    header("Torus", "Seconds", "MB")
    for n in (20_000, 100_000, 1_000_000):
        work = functools.partial(all_forms, pdg.datasets.torus(n).pos)
        small = seconds(work, 3) if n == 20_000 else None
        took, memory = once(work)
        row(f"Betti numbers and all harmonic forms, {n:,} points", small or took, memory)
    points = pdg.datasets.torus(20_000).pos.numpy()
    row(
        "ripser's barcode alone, on 400 landmarks of the 20,000",
        *once(lambda: ripser(points, 2, thresh=2.0, n_perm=400)),
    )


if __name__ == "__main__":
    eigenpairs()
    topology()
