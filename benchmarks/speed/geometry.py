"""Eigenpairs beside robust-laplacian, and topology beside ripser. The long rows run once."""

import functools

import numpy as np
import robust_laplacian
from ripser import ripser
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from torch_geometric.data import Data

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, once, row, seconds, side_by_side
from pyg_diffgeo.calculus import spectrum
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.calculus.solvers.linear import factorize
from pyg_diffgeo.cloud.space import Space


def eigenpairs():
    shape = pdg.datasets.sphere(100_000)
    spectra = {}

    def ours(pos=shape.pos):
        spectra["ours"] = pdg.Geometry.from_points(pos).eigenpairs(64)[0].numpy()

    def peer():
        stiffness, mass = robust_laplacian.point_cloud_laplacian(shape.pos.double().numpy())
        spectra["robust-laplacian with eigsh"] = np.sort(eigsh(stiffness, 64, mass, sigma=1e-8)[0])

    ours(shape.pos[:2000])
    header("64 eigenpairs of 100k points", "Seconds", "MB", "Mean error (%)")
    for cost, (name, values) in zip([once(ours), once(peer)], spectra.items(), strict=True):
        row(
            name, *cost, float(100 * abs(values[1:] / shape.eigenvalues(64)[1:].numpy() - 1).mean())
        )


def eigensolvers():
    """Our block Lanczos beside ARPACK, on one matrix and with the same sparse factorisation."""
    header("Eigensolver alone", "Block Lanczos (s)", "eigsh (s)", "Largest difference")
    for n, count in ((2000, 16), (20_000, 64), (100_000, 64)):
        laplacian = Operators(Space.of(pdg.datasets.sphere(n).pos), 2).laplacian
        stiffness = laplacian.stiffness
        mass = sparse.diags(laplacian.mass)
        spectra = {}

        def ours(laplacian=laplacian, count=count, spectra=spectra):
            spectra["ours"] = spectrum.by_component(laplacian, count)[0][0]

        def arpack(stiffness=stiffness, mass=mass, count=count, spectra=spectra):
            inverse = LinearOperator(mass.shape, factorize(stiffness + mass).solve, dtype=float)
            values = eigsh(stiffness, count, mass, sigma=-1, OPinv=inverse, tol=1e-10)[0]
            spectra["eigsh"] = np.sort(values)

        times = side_by_side(ours, arpack)
        row(
            f"{count} of {n:,} points", *times, float(abs(spectra["ours"] - spectra["eigsh"]).max())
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


def signature():
    """Each call gets another cloud, since the transforms keep the last one's geometry."""
    clouds = (Data(pos=pdg.datasets.sphere(250, seed=seed).pos) for seed in range(51))
    transform = pdg.transforms.AddHeatKernelSignature()
    clouds = iter([*clouds])
    took = seconds(lambda: transform(next(clouds)), 50)
    print(f"\nThe heat signature of 250 points takes {took:.3f} s.")


if __name__ == "__main__":
    eigenpairs()
    eigensolvers()
    topology()
    signature()
